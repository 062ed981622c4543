"""Host memory for tensors. Large blocks are reused, since faulting pages in costs more than most
kernels do."""

from __future__ import annotations

import contextlib
import functools
import math
import mmap
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray

SMALLEST_POOLED_BYTES = 128 << 10
"""Below this, malloc reuses memory by itself."""
_HUGE_PAGE_BYTES = 2 << 20
_STALE_SECONDS = 1.0


class HostPool:
    """Hands out byte arrays, and takes each back only when its last view has gone."""

    def __init__(self, idle_limit_bytes: int) -> None:
        self.idle_limit_bytes = idle_limit_bytes
        self._idle: list[tuple[float, mmap.mmap]] = []  # oldest first
        self._idle_bytes = 0
        self._returned: deque[mmap.mmap] = deque()
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> HostArray:
        """`nbytes` of page-aligned memory, holding whatever it last held."""
        size = size_class(nbytes)
        with self._lock:
            self._shelve_returned()
            block = self._reuse(size)
            if block is None:
                self._drop_older_than(time.monotonic() - _STALE_SECONDS)
        if block is None:
            block = _map(size)
        lease = np.frombuffer(block, np.uint8, nbytes)
        weakref.finalize(lease, self._give_back, block).atexit = False
        return lease

    def _give_back(self, block: mmap.mmap) -> None:
        # The garbage collector may call this while the same thread holds the lock.
        self._returned.append(block)
        if self._lock.acquire(blocking=False):
            try:
                self._shelve_returned()
            finally:
                self._lock.release()

    def _shelve_returned(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            if len(block) <= self.idle_limit_bytes:
                self._idle.append((time.monotonic(), block))
                self._idle_bytes += len(block)
        while self._idle_bytes > self.idle_limit_bytes:
            self._remove(0)

    def _reuse(self, size: int) -> mmap.mmap | None:
        for position in reversed(range(len(self._idle))):  # the newest is likeliest in cache
            if len(self._idle[position][1]) == size:
                return self._remove(position)
        return None

    def _drop_older_than(self, moment: float) -> None:
        while self._idle and self._idle[0][0] < moment:
            self._remove(0)

    def _remove(self, position: int) -> mmap.mmap:
        _, block = self._idle.pop(position)
        self._idle_bytes -= len(block)
        return block


def size_class(nbytes: int) -> int:
    """Eight sizes per doubling: near sizes share blocks, and at most an eighth goes unused."""
    step = max(mmap.PAGESIZE, 1 << max(nbytes.bit_length() - 4, 0))
    return max(-(-nbytes // step), 1) * step


def _map(size: int) -> mmap.mmap:
    try:
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    if size >= _HUGE_PAGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # only advice, and some kernels lack it
            block.madvise(mmap.MADV_HUGEPAGE)
    return block


POOL = HostPool(idle_limit_bytes=512 << 20)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
    """A dense array whose contents are arbitrary: the caller must write all of it."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_POOLED_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, POOL.take(nbytes))


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], HostArray]:
    """`allocate` for one shape and type. For a small array it runs no Python."""
    is_small = math.prod(shape) * dtype.itemsize < SMALLEST_POOLED_BYTES
    return functools.partial(np.empty if is_small else allocate, shape, dtype)
