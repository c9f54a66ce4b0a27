"""One process of a training job, to be killed: does what each line says, and answers it.

usage: rank.py FOLDER POOL

Every order may be given again after a kill.
"""

import os
import stat
import sys

ROOT, POOL = sys.argv[1], os.open(sys.argv[2], os.O_RDONLY)


def save(path, pieces, sync):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for piece in pieces:
        assert os.write(file, piece) == len(piece)
    if sync == "true":
        os.fsync(file)
    os.close(file)


def write(path, start, size, sync):
    start, end = int(start), int(start) + int(size)
    step = (end - start) // 8 + 1
    save(path, (os.pread(POOL, min(step, end - at), at) for at in range(start, end, step)), sync)


def text(path, words, sync):
    save(path, [words.encode()], sync)


def exists(path):
    """`os.path.lexists` would take a dead mount for an empty one."""
    try:
        return bool(os.lstat(path))
    except FileNotFoundError:
        return False


def link(path, target):
    if not exists(path):
        os.symlink(target, path)


def rename(path, to):
    if exists(path) or not exists(f"{ROOT}/{to}"):
        os.rename(path, f"{ROOT}/{to}")


def remove(path):
    """A folder goes in the order of its listing, as with `shutil.rmtree`."""
    if not exists(path):
        return
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        return os.unlink(path)
    for name in os.listdir(path):
        os.unlink(f"{path}/{name}")
    os.rmdir(path)


print("ready", flush=True)
for line in sys.stdin:
    order, name, *rest = line.split()
    try:
        globals()[order](f"{ROOT}/{name}", *rest)
    except OSError as error:
        print(error, flush=True)
    else:
        print("done", flush=True)
