"""`PrefetchSampler`: draws from a sampler early, and announces the files of what it drew."""

from __future__ import annotations

import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Any, Generic, Protocol, TypeVar

from . import _control, _mounts, _ranges
from ._prefetch import log
from ._ranges import Paths, Wish

T = TypeVar("T")

# Samples to an announcement. That many paths of 100 bytes fit one call.
_STEP = 64


class _Indexed(Protocol):
    def __getitem__(self, index: Any, /) -> Paths | None: ...


class PrefetchSampler(Generic[T]):
    """Yields what `sampler` yields, and tells Larder which files come next.

    Give it to a `DataLoader` as `sampler` or as `batch_sampler`, whichever it wraps. Its length and
    its attributes, such as `set_epoch`, are those of the wrapped sampler, which is `__wrapped__`.

    Where Larder is mounted, the wrapped sampler runs up to `ahead` samples, rounded up to a batch,
    before what has been yielded. A position that it keeps itself is that far on.

    Args:
        sampler: Any iterable of indices or of batches. It may be endless.
        paths: What an index reads, as a sequence, a mapping or a function: a path, a
            `(path, offset, length)`, several of those, or `None`.
        ahead: How many samples to announce before they are yielded.
        batched: Whether `sampler` yields batches. By default a list, a range or an array is a
            batch, and so is a tuple unless `paths` is a function.
    """

    __wrapped__: Iterable[T]
    _paths: _Indexed | Callable[[Any], Paths | None]
    _ahead: int
    _batched: bool | None

    def __init__(
        self,
        sampler: Iterable[T],
        paths: _Indexed | Callable[[Any], Paths | None],
        *,
        ahead: int = 1024,
        batched: bool | None = None,
    ) -> None:
        if operator.index(ahead) < 1:
            raise ValueError(f"ahead is {ahead}, but must be at least 1")
        if _ranges.is_path(paths) or not (callable(paths) or hasattr(paths, "__getitem__")):
            raise TypeError("paths must be a sequence or a function that gives each index's path")
        vars(self).update(__wrapped__=sampler, _paths=paths, _ahead=ahead, _batched=batched)

    def __iter__(self) -> Iterator[T]:
        # A DataLoader makes iterators that it never uses. So, as without the wrapper, the sampler's
        # `__iter__` runs now, and nothing is drawn before the first `next`.
        source = iter(self.__wrapped__)
        return self._look_ahead(source) if _mounts.current(fresh=True) else source

    def __len__(self) -> int:
        return len(self.__wrapped__)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        # pickle and copy look for their hooks on an instance that is still empty.
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def _look_ahead(self, source: Iterator[T]) -> Iterator[T]:
        stream = _Stream(self._paths)
        step = min(_STEP, max(1, self._ahead // 4))
        drawn: deque[tuple[T, int]] = deque()
        samples = 0
        end: Exception | None = None
        while True:
            while end is None and samples + step <= self._ahead:
                goal = samples + step
                try:
                    while samples < goal:
                        item = next(source)
                        # A batch sampler may fill the same list again.
                        if type(item) is list:
                            item = copy(item)
                        count = max(1, stream.add(item, self._is_batch(item)))
                        drawn.append((item, count))
                        samples += count
                except Exception as error:  # noqa: BLE001 (raised after what came before it)
                    end = error
                stream.flush()
            if not drawn:
                break
            item, count = drawn.popleft()
            samples -= count
            yield item
        if end is not None and not isinstance(end, StopIteration):
            raise end

    def _is_batch(self, item: object) -> bool:
        if self._batched is not None:
            return self._batched
        if isinstance(item, tuple):
            return not callable(self._paths)
        return isinstance(item, (list, range)) or getattr(item, "ndim", 0) > 0


class _Stream:
    """The announcements of one pass. What goes wrong is logged once, and costs only speed."""

    def __init__(self, paths: _Indexed | Callable[[Any], Paths | None]) -> None:
        self._paths_of = paths if callable(paths) else paths.__getitem__
        # Not from `random`, whose state is the job's.
        self._id = int.from_bytes(os.urandom(8), "little")
        self._wishes: list[Wish] = []
        self._has_warned = False

    def add(self, item: Any, is_batch: bool) -> int:
        """Returns how many samples `item` is."""
        # Going through a batch that is an iterator would leave nothing of it to yield.
        if is_batch and not hasattr(item, "__len__"):
            self._warn(TypeError(f"a batch is a {type(item).__name__}, which has no length"))
            return 1
        indices = item if is_batch else (item,)
        for index in indices:
            try:
                paths = self._paths_of(index)
                if paths is not None:
                    self._wishes.extend(_ranges.wishes(paths))
            except Exception as error:  # noqa: BLE001
                self._warn(error)
        return len(indices)

    def flush(self) -> None:
        wishes, self._wishes = self._wishes, []
        try:
            _control.announce(_mounts.current().group(wishes, thorough=False), self._id)
        except Exception as error:  # noqa: BLE001
            self._warn(error)

    def _warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning("Larder cannot fetch some samples ahead, so they read slower: %r", error)
