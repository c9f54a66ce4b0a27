"""What `prefetch` sends, and to whom."""

import errno
import os

from pretend import END, Mounted, answer

import larder
from larder._control import ANNOUNCE, CANCEL, DETACH, DONE, MORE, NO_SUCH_PATH, PREFETCH, PROGRESS


class Hints(Mounted):
    def test_paths_and_ranges_of_any_kind_go_in_one_announcement(self):
        file = self.data / "a"
        raw = os.fsencode(self.data) + b"/\xff"
        larder.prefetch([file, raw, (file, 5, 6), larder.ByteRange(str(file), 7), self.data])
        self.assertEqual([call.operation for call in self.calls], [ANNOUNCE])
        self.assertEqual(
            self.items(),
            [(b"a", 0, END), (b"\xff", 0, END), (b"a", 5, 6), (b"a", 7, END), (b"", 0, END)],
        )

    def test_one_range_is_not_taken_for_three_paths(self):
        file = self.data / "a"
        larder.prefetch((file, 1, 2))
        larder.prefetch(file, offset=3, length=4)
        larder.prefetch((file, file, file))
        self.assertEqual(self.items(), [(b"a", 1, 2), (b"a", 3, 4)] + [(b"a", 0, END)] * 3)

    def test_every_way_to_a_file_leads_to_its_name_in_the_mount(self):
        (self.root / "folder").symlink_to(self.data / "a")
        (self.root / "file").symlink_to("folder/b")
        (self.root / "loop").symlink_to("loop")
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.root)
        inside = ["my data//a/./b", "folder/b", "file", "folder/../a/b", "my data/../file"]
        larder.prefetch([*inside, "my database/a", "my data/../a", "loop/a", ""])
        self.assertEqual(self.names(), ["a/b"] * len(inside))

    def test_each_path_goes_to_its_nearest_mount_which_may_be_a_file(self):
        file, scratch = self.root / "weights", self.data / "scratch"
        file.touch()
        scratch.mkdir()
        self.mount(file)
        self.mount(scratch, kind="tmpfs")
        larder.prefetch([file, scratch / "a", self.data / "b"])
        self.assertEqual(
            [(call.inode, call.items[0][0]) for call in self.calls],
            [(file.stat().st_ino, b""), (self.data.stat().st_ino, b"b")],
        )
        self.assertEqual(len(self.items()), 2)

    def test_nothing_is_sent_to_what_is_not_larder(self):
        larder.prefetch(self.root / "missing", wait=True)
        self.mount(self.data, device=os.makedev(0, 999_999))
        larder.prefetch(self.data / "a")
        larder.prefetch(self.data / "a", wait=True)
        self.mount(self.data, kind="fuse.rclone")
        larder.prefetch(self.data / "a", tier="disk")
        self.unmount_all()
        larder.prefetch(self.data / "a", wait=True)
        self.assertEqual(self.calls, [])

    def test_a_broken_mount_costs_only_its_own_hint(self):
        other = self.root / "other"
        other.mkdir()
        self.mount(other)
        self.answers = [OSError(errno.ENOTCONN, "gone")]
        larder.prefetch([self.data / "a", other / "b"])
        self.assertEqual(self.names(), ["a", "b"])

    def test_a_wrong_option_raises_on_any_machine(self):
        self.unmount_all()
        for options in [{"tier": "ssd"}, {"offset": -1}, {"length": -1}, {"timeout": 1}]:
            with self.subTest(options), self.assertRaises(ValueError):
                larder.prefetch("a", **options)


class Requests(Mounted):
    def steps(self):
        return [(call.operation, call.flags, call.number) for call in self.calls]

    def test_many_paths_are_one_prefetch_that_is_asked_about_until_it_is_done(self):
        names = [f"{number:0100}" for number in range(150)]
        self.answers = [answer(ticket=7)] * 4 + [answer(DONE)]
        larder.prefetch((self.data / name for name in names), wait=True)
        self.assertEqual(self.names(), names)
        start = [(PREFETCH, MORE, 0), (PREFETCH, MORE, 7), (PREFETCH, 0, 7)]
        self.assertEqual(self.steps(), start + [(PROGRESS, 0, 7)] * 2)

    def test_a_prefetch_that_a_restart_lost_is_asked_for_again(self):
        lost = answer(4)
        self.answers = [answer(ticket=7), lost, answer(ticket=8), lost]
        self.answers += [answer(ticket=9), answer(ticket=9), lost]
        self.answers += [answer(ticket=5), answer(ticket=5), answer(DONE)]
        larder.prefetch((self.data / f"{number:0100}" for number in range(100)), wait=True)
        self.assertEqual([ticket for _, _, ticket in self.steps()], [0, 7, 0, 8, 0, 9, 9, 0, 5, 5])

    def test_a_tier_without_waiting_is_detached(self):
        larder.prefetch(self.data, tier="memory")
        self.assertEqual((self.steps(), self.calls[0].tier), ([(PREFETCH, DETACH, 0)], 3))

    def test_a_missing_path_is_named(self):
        self.answers = [answer(NO_SUCH_PATH, item=1)]
        with self.assertRaises(FileNotFoundError) as raised:
            larder.prefetch([self.data / "a", self.data / "b"], wait=True)
        self.assertEqual(raised.exception.filename, str(self.data / "b"))

    def test_any_other_status_raises_with_the_daemons_words(self):
        self.answers = [answer(ticket=7), answer(200, message="no room")]
        with self.assertRaisesRegex(larder.PrefetchError, "no room"):
            larder.prefetch(self.data, wait=True)

    def test_ctrl_c_cancels(self):
        self.answers = [answer(ticket=7), KeyboardInterrupt()]
        with self.assertRaises(KeyboardInterrupt):
            larder.prefetch(self.data, wait=True)
        self.assertEqual(self.steps()[-1], (CANCEL, 0, 7))

    def test_a_timeout_cancels(self):
        self.answers = [answer(ticket=7)]
        with self.assertRaises(TimeoutError):
            larder.prefetch(self.data, wait=True, timeout=0)
        self.assertEqual(self.steps()[-1], (CANCEL, 0, 7))
