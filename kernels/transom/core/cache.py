"""Bounded caches: a general one, and the memo of what is derived from a constant tensor."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar, cast

from transom.core.locks import SHARED_STATE
from transom.core.mapped import Pages

Value = TypeVar("Value")


@dataclass(slots=True, eq=False)
class _Entry(Generic[Value]):
    key: Hashable
    value: Value
    weight: int


class BoundedCache(Generic[Value]):
    """A thread-safe map that forgets its least recently used entries past a total weight."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.extra = 0
        """Room beyond `capacity`, which is accounted for elsewhere."""
        self.weight = 0
        self.entries: dict[Hashable, _Entry[Value]] = {}
        """Reading this leaves the ages as they are."""
        self._by_age: OrderedDict[_Entry[Value], None] = OrderedDict()
        """By identity, so that a hit hashes its key only once, and needs no lock."""

    def __len__(self) -> int:
        return len(self.entries)

    def get(self, key: Hashable) -> Value | None:
        try:
            entry = self.entries[key]
            self._by_age.move_to_end(entry)
        except KeyError:  # unknown, or dropped by another thread just now
            return None
        return entry.value

    def put(self, key: Hashable, value: Value, weight: int = 1) -> Value:
        """Keep `value` if it fits at all, and return it."""
        if weight > self.capacity + self.extra:
            return value
        with SHARED_STATE:
            self.discard(key)
            entry = self.entries[key] = _Entry(key, value, weight)
            self._by_age[entry] = None
            self.weight += weight
            while self.weight > self.capacity + self.extra and self._by_age:
                self.discard(self._by_age.popitem(last=False)[0].key)
        return value

    def discard(self, key: Hashable) -> None:
        with SHARED_STATE:
            entry = self.entries.get(key)
            if entry is not None:
                del self.entries[key]  # no call, so no interrupt comes before the next line
                self.weight -= entry.weight
                self._by_age.pop(entry, None)

    def discard_where(self, condition: Callable[[Hashable], bool]) -> None:
        with SHARED_STATE:
            for key in [key for key in self.entries if condition(key)]:
                self.discard(key)


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Derived = TypeVar("Derived", bound=Sized)

DERIVED: BoundedCache[Sized] = BoundedCache(capacity=1 << 30)
"""Packed weights and device copies of every constant, weighed in bytes.

Those of a mapped constant take its place in memory, so each such constant adds its size as room.
"""
_ENTRY_OVERHEAD_BYTES = 1024
_serials = itertools.count()
_dead: deque[tuple[int, int]] = deque()
"""The serial of each constant that has gone, and the room that it had added."""


class Memo:
    """Remembers what backends derive from one constant tensor, or from one part of it.

    Entries are keyed by a serial number, never an address, so they cannot outlive their data.
    """

    __slots__ = ("__weakref__", "_pages", "_path", "_whole")

    def __init__(
        self,
        whole: Memo | None = None,
        part: Hashable = None,
        *,
        pages: Pages | None = None,
        nbytes: int = 0,
    ) -> None:
        """`pages` and `nbytes` are the mapping and the size of a constant that is mapped."""
        self._whole = whole
        self._pages: Pages | None = pages if whole is None else whole._pages
        if whole is None:
            self._path: tuple[Hashable, ...] = (serial := next(_serials),)
            room = 0 if pages is None else nbytes
            with SHARED_STATE:
                DERIVED.extra += room
            weakref.finalize(self, _dead.append, (serial, room)).atexit = False
        else:
            self._path = (*whole._path, part)

    def peek(self, key: Hashable) -> Sized | None:
        """What is remembered under `key`, without deriving it."""
        return DERIVED.get((*self._path, key))

    def get(self, key: Hashable, derive: Callable[[], Derived]) -> Derived:
        """The result of `derive`, computed once. `key` must name all else that it depends on."""
        known = self.peek(key)
        if known is not None:
            return cast(Derived, known)
        _forget_dead_constants()
        value = derive()
        if self._pages is not None:
            self._pages.release()
        DERIVED.put((*self._path, key), value, value.nbytes + _ENTRY_OVERHEAD_BYTES)
        return value


def _forget_dead_constants() -> None:
    dead = set()
    with SHARED_STATE:
        while _dead:
            serial, room = _dead.popleft()
            dead.add(serial)
            DERIVED.extra -= room
    if dead:
        DERIVED.discard_where(lambda key: cast(tuple[int], key)[0] in dead)
