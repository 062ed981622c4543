"""A decoded list of very many numbers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any


class LongList:
    """Numbers, or rows of them, in runs that are tuples.

    A list of millions would hold up every thread whenever the garbage collector walked it, and
    again when it was freed. The collector leaves tuples of numbers alone.
    """

    __slots__ = ("_runs", "_size")

    def __init__(self, runs: list[tuple[Any, ...]]) -> None:
        self._runs = runs
        self._size = sum(map(len, runs))

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._runs.copy())

    def map(self, change: Callable[[Any], Any]) -> LongList:
        return LongList([tuple(map(change, run)) for run in self._runs])

    def __repr__(self) -> str:
        return f"a list of {self._size:,}"

    def __del__(self) -> None:
        while self._runs:
            self._runs.pop()
