"""Writes a dataset with the libraries that training jobs use, and reads it back with them.

usage: formats.py write|read FOLDER SAMPLES SAMPLE_BYTES

Both commands derive the content from seeds, so a read is checked against what was meant.
"""

import os
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
import safetensors.torch
import torch
from numpy.testing import assert_array_equal
from torch.utils.data import DataLoader, Dataset

# About 10 MB, so that each file spans several blocks and ends inside a page.
ROWS, COLUMNS = 2503, 1001
COMMAND, ROOT, SAMPLES, SAMPLE_BYTES = sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])


def matrix(seed):
    return np.random.default_rng(seed).random((ROWS, COLUMNS), dtype=np.float32)


def shuffled(count):
    return np.random.default_rng(0).permutation(count).tolist()


def forget_worker(_):
    """OpenMP leaves a file behind for each process that ends the way a worker does."""
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}").unlink(missing_ok=True)


def load_all(dataset):
    """Two shuffled epochs through forked workers, each of which must yield every item once."""
    loader = DataLoader(
        dataset,
        batch_size=8,
        shuffle=True,
        num_workers=2,
        multiprocessing_context="fork",
        worker_init_fn=forget_worker,
    )
    for _ in range(2):
        seen = []
        for indexes, items in loader:
            seen += indexes.tolist()
            yield from zip(indexes.tolist(), items.numpy(), strict=True)
        assert sorted(seen) == list(range(len(dataset)))


class Samples(Dataset):
    """One file for each sample, found by listing, as in an image folder."""

    def __init__(self):
        self.paths = sorted(ROOT.glob("samples/*/*.npy"), key=lambda path: int(path.stem))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return index, np.load(self.paths[index])

    @staticmethod
    def expected(index):
        return np.random.default_rng(index).integers(0, 256, SAMPLE_BYTES, dtype=np.uint8)


class Rows(Dataset):
    """Rows of an array that was mapped before the workers forked."""

    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array) // 10

    def __getitem__(self, index):
        return index, np.array(self.array[index * 10])


def write_samples():
    for index in range(SAMPLES):
        folder = ROOT / "samples" / f"class {index % 7}"
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", Samples.expected(index))


def read_samples():
    samples = Samples()
    assert len(samples) == SAMPLES
    for index, item in load_all(samples):
        assert_array_equal(item, Samples.expected(index))


def write_memmap():
    matrix(1).tofile(ROOT / "shared.f32")
    np.save(ROOT / "private.npy", matrix(2))


def read_memmap():
    expected = matrix(1)
    shared = np.memmap(ROOT / "shared.f32", np.float32, "r", shape=expected.shape)
    for index, item in load_all(Rows(shared)):
        assert_array_equal(item, expected[index * 10])
    assert_array_equal(shared, expected)

    private = np.load(ROOT / "private.npy", mmap_mode="c")
    assert_array_equal(private[::-1], matrix(2)[::-1])
    private[:] = 0
    assert_array_equal(np.load(ROOT / "private.npy"), matrix(2))


def tensors():
    return {f"layer.{i}": part for i, part in enumerate(torch.from_numpy(matrix(3)).chunk(9))}


def write_safetensors():
    apart = {name: tensor.clone() for name, tensor in tensors().items()}
    safetensors.torch.save_file(apart, ROOT / "model.safetensors")


def read_safetensors():
    path, expected = ROOT / "model.safetensors", tensors()
    with safetensors.safe_open(path, "pt") as file:
        assert torch.equal(file.get_slice("layer.7")[5:9], expected["layer.7"][5:9])
    torch.testing.assert_close(safetensors.torch.load_file(path), expected, rtol=0, atol=0)


def write_checkpoint():
    torch.save(torch.from_numpy(matrix(4)), ROOT / "checkpoint.pt")


def read_checkpoint():
    for mmap in (True, False):
        assert_array_equal(torch.load(ROOT / "checkpoint.pt", mmap=mmap).numpy(), matrix(4))


def table():
    return pa.table({"id": range(ROWS), "row": [row.tobytes() for row in matrix(5)]})


def write_parquet():
    pq.write_table(table(), ROOT / "table.parquet", row_group_size=200)


def read_parquet():
    path, expected = ROOT / "table.parquet", table()
    assert pq.ParquetFile(path).read_row_group(7).equals(expected.slice(1400, 200))
    assert pq.read_table(path, columns=["id"]).equals(expected.select(["id"]))
    for memory_map in (False, True):
        assert pq.read_table(path, memory_map=memory_map).equals(expected)


def write_hdf5():
    with h5py.File(ROOT / "arrays.h5", "w") as file:
        file.create_dataset("train/x", data=matrix(6), chunks=(64, 256), fletcher32=True)


def read_hdf5():
    expected = matrix(6)
    # Locking is asked for, so that HDF5 does not quietly go on without it.
    with h5py.File(ROOT / "arrays.h5", "r", locking=True) as file:
        for row in shuffled(ROWS)[:100]:
            assert_array_equal(file["train/x"][row], expected[row])
        assert_array_equal(file["train/x"][:], expected)


def records():
    return {b"%06d" % index: row.tobytes() for index, row in enumerate(matrix(7)[:1200])}


def write_lmdb():
    for name in ("with-lock-file", "without-lock-file"):
        with lmdb.open(str(ROOT / name), map_size=1 << 30) as env, env.begin(write=True) as txn:
            txn.cursor().putmulti(records().items())
    (ROOT / "without-lock-file/lock.mdb").unlink()


def read_lmdb():
    expected = records()
    for name in ("with-lock-file", "without-lock-file"):
        # First with the default, which locks.
        for options in ({}, {"lock": False, "readahead": False}):
            with lmdb.open(str(ROOT / name), readonly=True, **options) as env, env.begin() as txn:
                for key in (b"%06d" % index for index in shuffled(len(expected))):
                    assert txn.get(key) == expected[key], key
                assert dict(txn.cursor()) == expected


def members():
    return {f"{i:04}.bin": part.tobytes() for i, part in enumerate(np.array_split(matrix(8), 90))}


def write_tar():
    with tarfile.open(ROOT / "shard.tar", "w") as archive:
        for name, content in members().items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, BytesIO(content))


def read_tar():
    path, expected = ROOT / "shard.tar", members()

    def tar(*arguments):
        return subprocess.run(["tar", *arguments, path], check=True, stdout=subprocess.PIPE).stdout

    assert tar("-tf").decode().split() == list(expected)
    assert tar("-xOf") == b"".join(expected.values())
    # As a stream, the way WebDataset reads.
    with tarfile.open(path, "r|") as archive:
        assert {item.name: archive.extractfile(item).read() for item in archive} == expected


FORMATS = {
    "memmap": (write_memmap, read_memmap),
    "dataloader": (write_samples, read_samples),
    "safetensors": (write_safetensors, read_safetensors),
    "checkpoint": (write_checkpoint, read_checkpoint),
    "parquet": (write_parquet, read_parquet),
    "hdf5": (write_hdf5, read_hdf5),
    "lmdb": (write_lmdb, read_lmdb),
    "tar": (write_tar, read_tar),
}

for format_name, (write, read) in FORMATS.items():
    {"write": write, "read": read}[COMMAND]()
    print(format_name, flush=True)
