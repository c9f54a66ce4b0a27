"""`prefetch`: a hint, or a request that is checked and may be waited for."""

from __future__ import annotations

import errno
import logging
import os
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Literal

from . import _control, _mounts, _ranges
from ._control import Answer, PrefetchError
from ._mounts import Mount
from ._ranges import Paths, Wish

Tier = Literal["regional", "disk", "memory"]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02
# Restarts of the daemon in a row that may cut short the sending of paths.
_MAX_ATTEMPTS = 20
# Pods have the same process ids, and share a mount.
_SALT = int.from_bytes(os.urandom(8), "little")

log = logging.getLogger("larder")


def prefetch(
    paths: Paths,
    offset: int = 0,
    length: int | None = None,
    *,
    wait: bool = False,
    tier: Tier | None = None,
    timeout: float | None = None,
) -> None:
    """Has Larder fetch files, folders or byte ranges. Paths outside a Larder mount are ignored.

    With neither `wait` nor `tier` this is a hint that the paths are read soon, in this order. It
    returns at once, and only a wrong argument raises.

    Args:
        paths: A path or a `(path, offset, length)`, or any number of them.
        offset: Where to start in each file that is given as a plain path.
        length: How many bytes of each to fetch. `None` is the rest.
        wait: Return only once all is cached. An exception, such as Ctrl-C, cancels the rest.
        tier: Where to put it. `None` is the node's disk, and then its memory.
        timeout: The most seconds to wait.

    Raises:
        FileNotFoundError: With `wait` or `tier`, the mount has no such path.
        PrefetchError: With `wait` or `tier`, there is no room, or a fetch failed.
        TimeoutError: `timeout` has passed.
    """
    if tier not in _control.TIERS:
        raise ValueError(f"there is no tier {tier!r}. Choose 'regional', 'disk' or 'memory'")
    if timeout is not None and not wait:
        raise ValueError("a timeout needs wait=True")
    wishes = _ranges.wishes(paths, *_ranges.bounds(offset, length))
    is_hint = not wait and tier is None
    mounts = _mounts.current(fresh=not is_hint)
    if not mounts:
        return
    if is_hint:
        stream = hash((_SALT, os.getpid(), threading.get_ident())) % 2**64
        try:
            _control.announce(mounts.group(wishes, thorough=True), stream)
        except OSError as error:
            log.debug("a hint was lost: %s", error)
        return

    deadline = None if timeout is None else time.monotonic() + timeout
    with ExitStack() as stack:
        jobs = []
        for mount, group in mounts.group(wishes, thorough=True).items():
            descriptor = stack.enter_context(_control.opened(mount))
            if descriptor is not None:
                flags = 0 if wait else _control.DETACH
                job = _Job(mount, descriptor, group, _control.TIERS[tier], flags)
                stack.callback(job.cancel)
                job.start()
                jobs.append(job)
        _wait(jobs, deadline)


class _Job:
    """One mount's part of a prefetch. Its ticket is 0 once there is nothing to wait for."""

    def __init__(
        self, mount: Mount, descriptor: int, wishes: list[Wish], tier: int, flags: int
    ) -> None:
        self._mount = mount
        self._descriptor = descriptor
        self._wishes = wishes
        self._tier = tier
        self._flags = flags
        self.ticket = 0

    def start(self) -> None:
        for path, _, _ in self._wishes:
            if len(path) > _control.LONGEST_PATH:
                raise self._path_error(errno.ENAMETOOLONG, path)
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            lost = self._send()
            if lost is None:
                return
            if not attempts_left:
                self._take(lost)

    def _send(self) -> Answer | None:
        """Returns the refusal if the daemon lost the ticket on the way."""
        self.ticket = 0
        batches = list(_control.batches(self._wishes))
        for batch in batches:
            flags = self._flags | (0 if batch is batches[-1] else _control.MORE)
            request = _control.encode(_control.PREFETCH, self.ticket, batch, self._tier, flags)
            answer = _control.call(self._descriptor, request)
            if answer.status == _control.UNKNOWN_TICKET:
                return answer
            if answer.status == _control.NO_SUCH_PATH:
                raise self._path_error(errno.ENOENT, batch[answer.item][0])
            self._take(answer)
        return None

    def poll(self) -> None:
        """A daemon that has restarted knows no ticket, and is asked again."""
        answer = _control.call(self._descriptor, _control.encode(_control.PROGRESS, self.ticket))
        if answer.status == _control.UNKNOWN_TICKET:
            self.start()
        else:
            self._take(answer)

    def cancel(self) -> None:
        if self.ticket:
            with suppress(OSError):
                _control.call(self._descriptor, _control.encode(_control.CANCEL, self.ticket))

    def _take(self, answer: Answer) -> None:
        self.ticket = answer.ticket
        if answer.status not in (_control.ACCEPTED, _control.DONE):
            point = os.fsdecode(self._mount.point)
            raise PrefetchError(f"cannot prefetch in {point!r}: {answer.message}")

    def _path_error(self, code: int, path: bytes) -> OSError:
        return OSError(code, os.strerror(code), os.fsdecode(self._mount.point + b"/" + path))


def _wait(jobs: Iterable[_Job], deadline: float | None) -> None:
    pause = _FIRST_PAUSE
    while jobs := [job for job in jobs if job.ticket]:
        if deadline is not None and time.monotonic() >= deadline:
            raise TimeoutError("the prefetch did not end in time, and is cancelled")
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE)
        for job in jobs:
            job.poll()
