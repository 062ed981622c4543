"""Buffers that are reused, since making one means waiting for the context's thread."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections import OrderedDict
from dataclasses import dataclass

from transom.backends.gles.context import Context
from transom.backends.gles.worker import Worker
from transom.core.memory import size_class


@dataclass(slots=True)
class Contents:
    """All that queued work keeps of a buffer. The context works in order, so the buffer may be
    handed out again while that work still waits."""

    name: int
    failure: Exception | None = None
    """Why the work that should have filled it did not."""

    def check(self) -> None:
        if self.failure is not None:
            raise copy.copy(self.failure)  # the original would keep the frames of every reader


class Buffer:
    """The use of a GL buffer, which goes back to its pool with the last reference to this."""

    __slots__ = ("_pool", "_size", "contents")

    def __init__(self, pool: BufferPool, name: int, size: int) -> None:
        self._pool = pool
        self._size = size
        self.contents = Contents(name)

    def __del__(self) -> None:
        self._pool.give_back(self.contents.name, self._size)


class BufferPool:
    """Buffers of one usage. Past `idle_limit` bytes, the sizes unused for longest are deleted."""

    def __init__(
        self, worker: Worker, context: Context, usage: int, largest_bytes: int, idle_limit: int
    ) -> None:
        self.idle_bytes = 0
        self._worker = worker
        self._context = context
        self._usage = usage
        self._largest_bytes = largest_bytes
        self._idle_limit = idle_limit
        self._idle: OrderedDict[int, list[int]] = OrderedDict()
        self._lock = threading.RLock()  # the garbage collector may give back while it is held

    def take(self, nbytes: int) -> Buffer:
        """A buffer of at least `nbytes`, holding whatever it last held."""
        if nbytes > self._largest_bytes:
            raise MemoryError(
                f"a tensor of {nbytes:,} bytes does not fit a GLES buffer, "
                f"which holds {self._largest_bytes:,} on this device"
            )
        self._worker.require_own_process()  # a fork may have copied the lock while it was held
        # Both are multiples of 16, so a shader may read the whole vector around any byte.
        size = min(size_class(nbytes), self._largest_bytes)
        with self._lock:
            if names := self._idle.get(size):
                self.idle_bytes -= size
                return Buffer(self, names.pop(), size)
        with contextlib.suppress(MemoryError):
            return self._create(size)
        self.trim(0)
        return self._create(size)

    def give_back(self, name: int, size: int) -> None:
        if not self._worker.is_in_own_process:
            return
        with self._lock:
            self._idle.setdefault(size, []).append(name)
            self._idle.move_to_end(size)
            self.idle_bytes += size
            if self.idle_bytes > self._idle_limit:
                self.trim(self._idle_limit)

    def trim(self, idle_bytes: int) -> None:
        """Delete idle buffers until they take no more than this."""
        with self._lock:
            for size, names in self._idle.copy().items():
                while names and self.idle_bytes > idle_bytes:
                    self.idle_bytes -= size
                    self._worker.post_cleanup(self._context.delete_buffer, names.pop())

    def _create(self, size: int) -> Buffer:
        return Buffer(self, self._worker.call(self._context.create_buffer, size, self._usage), size)
