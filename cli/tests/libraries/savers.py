"""Saves checkpoints with the libraries that training jobs use, and loads them with those.

usage: savers.py FIRST_MOUNT SECOND_MOUNT SCRATCH

It saves, and then loads from each folder that a line of its input names. That is one process,
since the imports take most of the time.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter
from transformers import GPT2Config, GPT2LMHeadModel

FIRST, SECOND, SCRATCH = map(Path, sys.argv[1:])
# In no order of their names or numbers, so that only the folders' times tell which are the last.
STEPS = [900, 1000, 80, 7, 500]


def weights(seed, rows=100):
    """With 2,500 rows it is 10 MB, which uploads in parts."""
    return torch.rand(rows, 1001, generator=torch.Generator().manual_seed(seed))


def save_rank(rank, mount):
    store = f"file://{SCRATCH}/rendezvous"
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    dcp.save({f"rank{rank}": weights(rank), "both": weights(2)}, checkpoint_id=mount / "dcp")
    torch.distributed.destroy_process_group()
    # OpenMP leaves this behind for a process that ends the way a forked one does.
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}").unlink(missing_ok=True)


def save_distributed():
    fork = multiprocessing.get_context("fork").Process
    ranks = [fork(target=save_rank, args=it, daemon=True) for it in enumerate([FIRST, SECOND])]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0


def load_distributed(root):
    assert sorted(os.listdir(root / "dcp")) == [".metadata", "__0_0.distcp", "__1_0.distcp"]
    state = {name: torch.zeros(100, 1001) for name in ["rank0", "rank1", "both"]}
    dcp.load(state, checkpoint_id=root / "dcp", no_dist=True)
    assert all(torch.equal(tensor, weights(seed)) for seed, tensor in enumerate(state.values()))


def save_torch():
    for seed in [3, 4]:
        torch.save({"weights": weights(seed, 2500)}, FIRST / "model.pt")


def load_torch(root):
    for mmap in [False, True]:
        assert torch.equal(torch.load(root / "model.pt", mmap=mmap)["weights"], weights(4, 2500))


def save_safetensors():
    for seed in [5, 6]:
        safetensors.torch.save_file({"weights": weights(seed, 2500)}, FIRST / "model.safetensors")


def load_safetensors(root):
    loaded = safetensors.torch.load_file(root / "model.safetensors")
    assert torch.equal(loaded["weights"], weights(6, 2500))


def model():
    torch.manual_seed(7)
    sizes = {"vocab_size": 500, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes))


def save_pretrained():
    model().save_pretrained(FIRST / "pretrained", max_shard_size="70KB")


def load_pretrained(root):
    assert len(list(root.glob("pretrained/*.safetensors"))) > 1
    loaded = GPT2LMHeadModel.from_pretrained(root / "pretrained").state_dict()
    torch.testing.assert_close(loaded, model().state_dict(), rtol=0, atol=0)


def save_tensorboard():
    with SummaryWriter(FIRST / "logs") as writer:
        for step in range(50):
            writer.add_scalar("loss", step / 4, step)
            if step == 20:
                writer.flush()
                assert losses(SECOND) == [step / 4 for step in range(21)]


def losses(root):
    return [event.value for event in EventAccumulator(str(root / "logs")).Reload().Scalars("loss")]


def load_tensorboard(root):
    assert losses(root) == [step / 4 for step in range(50)]


def save_rotation():
    for step in STEPS:
        folder = FIRST / f"run/checkpoint-{step}"
        os.makedirs(folder)
        for name in ["model.pt", "optimizer.pt"]:
            torch.save(weights(step), folder / name)
        for old in sorted(SECOND.glob("run/checkpoint-*"), key=os.path.getmtime)[:-2]:
            shutil.rmtree(old)


def load_rotation(root):
    assert set(os.listdir(root / "run")) == {f"checkpoint-{step}" for step in STEPS[-2:]}
    for step in STEPS[-2:]:
        for name in ["model.pt", "optimizer.pt"]:
            assert torch.equal(torch.load(root / f"run/checkpoint-{step}" / name), weights(step))


def run(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def save_cp():
    tree = SCRATCH / "tree"
    os.makedirs(tree / "deep/er")
    os.makedirs(tree / "hollow")
    for number, name in enumerate(["empty", "a b+c", "deep/é", "deep/er/tool", "deep/stale"]):
        (tree / name).write_bytes(os.urandom(number * 300_001))
        os.utime(tree / name, (0, 1_500_000_000 + number))
    (tree / "deep/er/tool").chmod(0o750)
    (tree / "latest").symlink_to("deep/er")
    run("rsync", "-a", f"{tree}/", FIRST / "rsync")
    (tree / "deep/stale").unlink()
    (tree / "a b+c").write_bytes(os.urandom(1000))
    run("cp", "-r", tree, FIRST / "cp")


def save_rsync():
    """The second run, over what the first has left."""
    run("rsync", "-a", "--delete", f"{SCRATCH}/tree/", FIRST / "rsync")


def assert_copy(copy):
    run("diff", "-r", "--exclude=latest", SCRATCH / "tree", copy)
    # In the bucket, a symlink is an object that holds its target.
    link = copy / "latest"
    assert (os.readlink(link) if copy.parent == SECOND else link.read_text()) == "deep/er"


def load_cp(root):
    assert_copy(root / "cp")


def load_rsync(root):
    assert_copy(root / "rsync")
    if root == SECOND:
        changes = run("rsync", "-ai", "--dry-run", f"{SCRATCH}/tree/", root / "rsync")
        assert not changes, f"modes or times differ:\n{changes}"


# The ranks are forked first, while there are no threads.
SAVERS = [
    "distributed",
    "torch",
    "safetensors",
    "pretrained",
    "tensorboard",
    "rotation",
    "cp",
    "rsync",
]

for saver in SAVERS:
    globals()[f"save_{saver}"]()
for line in sys.stdin:
    for saver in SAVERS:
        globals()[f"load_{saver}"](Path(line.strip()))
    print(*SAVERS, flush=True)
