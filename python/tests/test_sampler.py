"""`PrefetchSampler` changes nothing that a job sees, and announces ahead of it."""

import copy
import errno
import itertools
import os
import pickle
import random
from unittest import mock

from pretend import END, Mounted

from larder import PrefetchSampler, _mounts


class Shuffled:
    """Like `DistributedSampler`, it picks its order in `__iter__`."""

    def __init__(self, size):
        self.size, self.epoch = size, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(self.size), self.size))


class Sampler(Mounted):
    def path(self, index):
        return f"{self.data}/{index}"

    def announced(self):
        return [int(name) for name in self.names()]

    def test_each_index_is_yielded_and_announced_once_in_order(self):
        for size, ahead in itertools.product([0, 1, 5, 1000], [1, 2, 7, 1024]):
            with self.subTest(size=size, ahead=ahead):
                self.calls.clear()
                expected = list(Shuffled(size))
                sampler = PrefetchSampler(Shuffled(size), self.path, ahead=ahead)
                self.assertEqual((list(sampler), self.announced()), (expected, expected))

    def test_an_endless_sampler_stays_the_given_distance_ahead_in_few_calls(self):
        indices = iter(PrefetchSampler(itertools.count(), self.path, ahead=256))
        for position in range(1000):
            self.assertEqual(next(indices), position)
            self.assertIn(len(self.items()) - position, range(256 - 64, 256 + 1))
        self.assertEqual({len(call.items) for call in self.calls}, {64})

    def test_batches_are_yielded_whole_even_if_their_list_is_used_again(self):
        def batches():
            batch = []
            for start in range(0, 12, 3):
                batch[:] = range(start, start + 3)
                yield batch

        seen = list(PrefetchSampler(batches(), self.path))
        self.assertEqual(seen, [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]])
        self.assertEqual(self.announced(), list(range(12)))

    def test_endless_empty_batches_do_not_hang_it(self):
        self.assertEqual(next(iter(PrefetchSampler(itertools.repeat([]), self.path))), [])

    def test_a_tuple_is_an_index_for_a_function_and_a_batch_for_a_sequence(self):
        list(PrefetchSampler([(0, 1)], lambda pair: self.path(sum(pair) + 10)))
        list(PrefetchSampler([(0, 1)], [self.path(20), self.path(21)]))
        list(PrefetchSampler([(0, 1)], self.path, batched=True))
        self.assertEqual(self.announced(), [11, 20, 21, 0, 1])

    def test_an_index_may_read_a_range_or_several_files_or_nothing(self):
        a, b = self.data / "a", self.data / "b"
        list(PrefetchSampler(range(3), [(a, 1, 2), None, [a, (b, 3, None)]]))
        self.assertEqual(self.items(), [(b"a", 1, 2), (b"a", 0, END), (b"b", 3, END)])

    def test_an_unused_iterator_draws_nothing_but_has_its_epoch(self):
        sampler = PrefetchSampler(Shuffled(50), self.path)
        first = iter(sampler)
        self.assertEqual(self.calls, [])
        sampler.set_epoch(1)
        self.assertNotEqual(list(sampler), list(Shuffled(50)))
        self.assertEqual(list(first), list(Shuffled(50)))
        self.assertEqual(len({call.number for call in self.calls}), 2)

    def test_its_length_and_attributes_are_the_wrapped_samplers(self):
        inner = Shuffled(7)
        sampler = PrefetchSampler(inner, self.path)
        sampler.epoch = 3
        self.assertEqual((len(sampler), sampler.size, inner.epoch), (7, 7, 3))
        self.assertIs(sampler.__wrapped__, inner)
        endless = PrefetchSampler(itertools.count(), self.path)
        self.assertTrue(endless)
        self.assertFalse(hasattr(endless, "set_epoch"))
        self.assertRaises(TypeError, len, endless)

    def test_it_is_pickled_and_copied_in_mid_epoch(self):
        sampler = PrefetchSampler(Shuffled(9), [self.path(index) for index in range(9)])
        next(iter(sampler))
        for twin in [pickle.loads(pickle.dumps(sampler)), copy.deepcopy(sampler)]:
            self.calls.clear()
            self.assertEqual((list(twin), self.announced()), (list(Shuffled(9)),) * 2)

    def test_the_samplers_own_error_comes_in_its_turn(self):
        indices = iter(PrefetchSampler((6 // n for n in [3, 2, 0]), self.path))
        self.assertEqual([next(indices), next(indices)], [2, 3])
        self.assertRaises(ZeroDivisionError, next, indices)

    def test_a_dead_mount_or_a_bad_path_is_one_warning(self):
        self.answers = [OSError(errno.ENOTCONN, "gone")] * 5
        for paths in [self.path, [], lambda index: 5, lambda index: (self.data, -1, 0)]:
            with self.assertLogs("larder") as logs:
                self.assertEqual(list(PrefetchSampler(range(500), paths)), list(range(500)))
            self.assertEqual(len(logs.records), 1)

    def test_no_file_is_looked_up_in_a_mount_or_outside(self):
        (self.root / "link").symlink_to(self.data)
        for index in range(500):
            (self.root / str(index)).touch()
        lstat = self.patch(os, "lstat", mock.Mock(wraps=os.lstat))
        self.patch(_mounts, "_FRESH_SECONDS", 1e9)

        def paths(index):
            return [f"{self.root}/link/{index}/a", f"{self.root}/{index}"]

        list(PrefetchSampler(range(500), paths))
        self.assertEqual(self.names(), [f"{index}/a" for index in range(500)])
        self.assertLess(lstat.call_count, 100)

    def test_a_folder_of_links_into_a_mount_is_followed(self):
        for index in range(3):
            (self.root / str(index)).symlink_to(self.path(index + 10))
        list(PrefetchSampler(range(3), lambda index: self.root / str(index)))
        self.assertEqual(self.announced(), [10, 11, 12])

    def test_with_no_mount_it_is_the_samplers_own_iterator(self):
        self.unmount_all()
        endless = itertools.count()
        self.assertIs(iter(PrefetchSampler(endless, self.path)), endless)

    def test_a_folder_is_refused_as_paths(self):
        self.assertRaises(TypeError, PrefetchSampler, range(3), str(self.data))
        self.assertRaises(ValueError, PrefetchSampler, range(3), self.path, ahead=0)
