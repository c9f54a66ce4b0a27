"""One shuffled epoch of a PyTorch DataLoader, for the `sampler` case. Prints its seconds.

usage: loader.py MANIFEST WORKERS BATCH plain|wrapped

MANIFEST is a JSON list of pairs: a file to read, and a local file with the bytes that it must have.
"""

import functools
import json
import sys
import time
import zlib
from pathlib import Path

import larder
import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler


def checksum(path):
    return zlib.crc32(Path(path).read_bytes())


class Checksums(Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return index, checksum(self.paths[index])


def main(manifest, workers, batch, mode):
    paths, originals = zip(*json.loads(Path(manifest).read_text()), strict=True)
    dataset = Checksums(paths)
    sampler = RandomSampler(dataset, generator=torch.Generator().manual_seed(1))
    if mode == "wrapped":
        sampler = larder.PrefetchSampler(sampler, paths)
    loader = DataLoader(dataset, batch_size=int(batch), sampler=sampler, num_workers=int(workers))

    seen = []
    start = time.perf_counter()
    for indices, sums in loader:
        seen.extend(zip(indices.tolist(), sums.tolist(), strict=True))
    seconds = time.perf_counter() - start

    if sorted(seen) != list(enumerate(map(functools.cache(checksum), originals))):
        sys.exit("it gave wrong bytes, or not each file once")
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
