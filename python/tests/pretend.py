"""A temporary folder that the mount table calls a Larder mount, and a daemon that takes notes."""

import os
import struct
import tempfile
import unittest
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from larder import _control, _mounts

END = 2**64 - 1


class Call(NamedTuple):
    inode: int
    operation: int
    tier: int
    flags: int
    number: int
    items: list


def answer(status=_control.ACCEPTED, ticket=0, item=0, message=""):
    return _control.Answer(status, item, ticket, 0, 0, message)


class Mounted(unittest.TestCase):
    """`self.data` is mounted. `self.answers` are given, or raised, in turn; then all is taken."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name).resolve()
        self.data = self.root / "my data"
        self.data.mkdir()
        self.calls, self.answers = [], []
        self.patch(_mounts, "_TABLE", self.root / "table")
        self.patch(_mounts, "_latest", None)
        self.patch(_control, "call", self._call)
        self.mount(self.data)

    def patch(self, *arguments):
        patch = mock.patch.object(*arguments)
        self.addCleanup(patch.stop)
        return patch.start()

    def mount(self, point, kind="fuse.larder", device=None):
        device = device or point.stat().st_dev
        point = str(point).replace(" ", r"\040")
        with open(_mounts._TABLE, "a") as table:
            print(
                f"2 1 {os.major(device)}:{os.minor(device)} / {point} ro - {kind} b ro", file=table
            )
        _mounts._latest = None

    def unmount_all(self):
        os.remove(_mounts._TABLE)
        _mounts._latest = None

    def items(self):
        return [item for call in self.calls for item in call.items]

    def names(self):
        return [os.fsdecode(path) for path, _, _ in self.items()]

    def _call(self, descriptor, request):
        self.assertEqual(len(request), _control.SIZE)
        _, operation, tier, flags, count, number = struct.unpack_from("<BBBBH2xQ", request)
        items, at = [], 16
        for _ in range(count):
            offset, length, size = struct.unpack_from("<QQH", request, at)
            at += 18 + size
            items.append((bytes(request[at - size : at]), offset, length))
        self.calls.append(Call(os.fstat(descriptor).st_ino, operation, tier, flags, number, items))
        result = self.answers.pop(0) if self.answers else answer()
        if isinstance(result, BaseException):
            raise result
        return result
