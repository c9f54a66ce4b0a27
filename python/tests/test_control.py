"""The bytes of the ioctl. `proto/src/control/tests.rs` pins the same ones."""

import subprocess
import sys
import unittest

from larder import _control

REQUEST = b"\1\1\2\2\1\0\0\0\7\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\3\0a/\xff"
ANSWER = b"\1\3\x09\0\2\0\0\0\7\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\5\0\0\0\0\0\0\0no"


class Control(unittest.TestCase):
    def test_version_1_has_these_bytes(self):
        self.assertEqual((_control.COMMAND, _control.SIZE), (0xDFF84CA0, 8184))
        request = _control.encode(
            _control.PREFETCH, 7, [(b"a/\xff", 5, 256)], _control.TIERS["disk"], _control.DETACH
        )
        self.assertEqual(request, REQUEST.ljust(8184, b"\0"))
        self.assertEqual(
            _control.decode(bytearray(ANSWER + b"left over")),
            (_control.NO_SUCH_PATH, 9, 7, 256, 5, "no"),
        )

    def test_a_call_holds_exactly_the_paths_that_fit(self):
        wishes = [(b"x" * 9000, 0, 1)] + [(b"x" * 1003, 0, 1)] * 20
        self.assertEqual([len(batch) for batch in _control.batches(wishes)], [8, 8, 4])

    def test_the_package_needs_neither_torch_nor_what_only_unix_has(self):
        script = """
import os, sys
sys.modules["fcntl"] = sys.modules["torch"] = sys.modules["numpy"] = None
del os.makedev
import larder
larder._mounts._TABLE = ""
larder.prefetch("C:/data", wait=True)
print(list(larder.PrefetchSampler([1, 0], ["a", "b"])))
"""
        self.assertEqual(subprocess.check_output([sys.executable, "-c", script]), b"[1, 0]\n")
