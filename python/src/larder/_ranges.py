"""The ways to name what is fetched, and their one parsed form."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Optional, Union

TO_THE_END = 2**64 - 1

AnyPath = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]


class ByteRange(NamedTuple):
    """`length` bytes of a file from `offset` on, or the rest of it. A plain tuple serves too."""

    path: AnyPath
    offset: int = 0
    length: int | None = None


_One = Union[AnyPath, tuple[AnyPath, int, Optional[int]]]
Paths = Union[_One, Iterable[_One]]
"""A file, a folder or a `ByteRange`, or any number of them."""

Wish = tuple[bytes, int, int]
"""A path, an offset and a length."""


def is_path(value: object) -> bool:
    return isinstance(value, (str, bytes)) or hasattr(value, "__fspath__")


def bounds(offset: int, length: int | None) -> tuple[int, int]:
    offset = operator.index(offset)
    length = TO_THE_END if length is None else operator.index(length)
    if offset < 0 or length < 0:
        raise ValueError("an offset or a length is negative. For the rest of a file, give None")
    return min(offset, TO_THE_END), min(length, TO_THE_END)


def wishes(paths: Any, offset: int = 0, length: int = TO_THE_END) -> Iterator[Wish]:
    """`offset` and `length` are for the paths that bring none of their own."""
    for one in (paths,) if is_path(paths) or _is_range(paths) else paths:
        if is_path(one):
            yield os.fsencode(one), offset, length
        elif _is_range(one):
            yield (os.fsencode(one[0]), *bounds(one[1], one[2]))
        else:
            raise TypeError(f"{one!r} is neither a path nor a (path, offset, length)")


def _is_range(value: Any) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == 3 and hasattr(value[1], "__index__")
