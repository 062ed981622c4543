"""Host memory for tensors. Large blocks are reused, since faulting pages in costs more than most
kernels do."""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray

SMALLEST_POOLED_BYTES = 128 << 10
"""Below this, malloc reuses memory by itself."""
_HUGE_PAGE_BYTES = 2 << 20
_STALE_SECONDS = 1.0
_BYTE = np.dtype(np.uint8)


class _Lease(weakref.ref[HostArray]):
    __slots__ = ("block",)

    block: mmap.mmap


class HostPool:
    """Hands out arrays, and takes each one's block back only when its last view has gone.

    It has no lock for an interrupt or a fork to leave taken: each change is one atomic step.
    """

    def __init__(self, idle_limit_bytes: int) -> None:
        self.idle_limit_bytes = idle_limit_bytes
        self._idle: defaultdict[int, deque[tuple[float, mmap.mmap]]] = defaultdict(deque)
        """By size, oldest first, each with the time at which it came back."""
        self._idle_bytes = 0
        """`_trim` counts afresh, so an error in this does not last."""
        self._leases: dict[int, _Lease] = {}

    def limit_idle(self, nbytes: int) -> None:
        self.idle_limit_bytes = nbytes
        if self._idle_bytes > nbytes:
            self._trim()

    def take(self, nbytes: int) -> HostArray:
        """`nbytes` of page-aligned memory, holding whatever it last held."""
        return self.lease(_block_size(nbytes), (nbytes,), _BYTE)

    def lease(self, size: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
        """An array at the start of a block of one of the `_block_size` sizes."""
        try:
            _, block = self._idle[size].pop()  # the newest is likeliest in cache
            self._idle_bytes -= size
        except IndexError:
            self._trim(stale=monotonic() - _STALE_SECONDS)
            block = map_pages(size)
        array = np.ndarray(shape, dtype, block)  # its views refer to it, and not to the block
        lease = _Lease(array, self._give_back)
        lease.block, self._leases[id(lease)] = block, lease
        return array

    def _give_back(self, lease: _Lease) -> None:
        size = len(self._leases.pop(id(lease)).block)
        if size <= self.idle_limit_bytes:
            self._idle_bytes += size
            self._idle[size].append((monotonic(), lease.block))
        if self._idle_bytes > self.idle_limit_bytes:
            self._trim()

    def _trim(self, stale: float = -math.inf) -> None:
        """Drop the oldest blocks: those past the limit, and those that came back before `stale`."""
        shelves = self._idle.copy().items()
        self._idle_bytes = sum(size * len(shelf) for size, shelf in shelves)
        with contextlib.suppress(IndexError):  # another thread has just emptied a shelf
            while oldest := min(((s[0][0], size) for size, s in shelves if s), default=None):
                returned, size = oldest
                if returned >= stale and self._idle_bytes <= self.idle_limit_bytes:
                    break
                self._idle[size].popleft()
                self._idle_bytes -= size


def size_class(nbytes: int) -> int:
    """Eight sizes per doubling: near sizes share blocks, and at most an eighth goes unused."""
    step = max(mmap.PAGESIZE, 1 << max(nbytes.bit_length() - 4, 0))
    return max(-(-nbytes // step), 1) * step


def _block_size(nbytes: int) -> int:
    """Small pages are slow to fault in and cost nothing untouched, so small sizes only double.

    A graph's new shapes then seldom need a new block.
    """
    is_small = nbytes < _HUGE_PAGE_BYTES // 2
    return size_class(1 << (nbytes - 1).bit_length() if is_small else nbytes)


def map_pages(size: int, *, huge: bool = True) -> mmap.mmap:
    try:
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    if (size >= _HUGE_PAGE_BYTES or not huge) and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # only advice, and some kernels lack it
            block.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
    return block


POOL = HostPool(idle_limit_bytes=512 << 20)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """A dense array whose contents are arbitrary: the caller must write all of it."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_POOLED_BYTES:
        return np.empty(shape, dtype)
    return POOL.lease(_block_size(nbytes), shape, dtype)


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], HostArray]:
    """`allocate` for one shape and type. For a small array it runs no Python."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_POOLED_BYTES:
        return functools.partial(np.empty, shape, dtype)
    size = _block_size(nbytes)
    return lambda: POOL.lease(size, shape, dtype)
