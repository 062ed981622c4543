"""Buffers that are reused, since making one means waiting for the context's thread."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict

from transom.backends.gles.context import Context
from transom.backends.gles.worker import Worker

_SMALLEST_BYTES = 256
"""Also a multiple of 16, so that a shader may read the whole vector around any byte."""


class Buffer:
    """The use of a GL buffer, which goes back to its pool with the last reference to this."""

    __slots__ = ("_pool", "failure", "name", "nbytes")

    def __init__(self, pool: BufferPool, name: int, nbytes: int) -> None:
        self._pool = pool
        self.name = name
        self.nbytes = nbytes
        self.failure: Exception | None = None
        """Why the work that should have filled it did not."""

    def __del__(self) -> None:
        self._pool.give_back(self.name, self.nbytes)


class BufferPool:
    """Buffers of one usage. The context works in order, so a returned one is free at once."""

    def __init__(
        self, worker: Worker, context: Context, usage: int, largest_bytes: int, idle_limit: int
    ) -> None:
        self._worker = worker
        self._context = context
        self._usage = usage
        self._largest_bytes = largest_bytes
        self._idle_limit = idle_limit
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self.idle_bytes = 0
        self._lock = threading.RLock()  # the garbage collector may give back while it is held

    def take(self, nbytes: int) -> Buffer:
        """A buffer of at least `nbytes`, holding whatever it last held."""
        if nbytes > self._largest_bytes:
            raise MemoryError(
                f"a tensor of {nbytes:,} bytes does not fit a GLES buffer, "
                f"which holds {self._largest_bytes:,} on this device"
            )
        self._worker.require_own_process()  # a fork may have copied the lock while it was held
        step = max(_SMALLEST_BYTES, 1 << nbytes.bit_length() >> 4)  # eight sizes per doubling
        size = min(max(-(-nbytes // step), 1) * step, self._largest_bytes)
        with self._lock:
            if idle := self._idle[size]:
                self.idle_bytes -= size
                return Buffer(self, idle.pop(), size)
        if self.idle_bytes + size > self._idle_limit:
            self.release_idle()  # the sizes in use have changed
        with contextlib.suppress(MemoryError):
            return self._create(size)
        self.release_idle()
        return self._create(size)

    def give_back(self, name: int, nbytes: int) -> None:
        if not self._worker.is_in_own_process:
            return
        with self._lock:
            if self.idle_bytes + nbytes <= self._idle_limit:
                self.idle_bytes += nbytes
                self._idle[nbytes].append(name)
            else:
                self._worker.post_cleanup(self._context.delete_buffer, name)

    def release_idle(self) -> None:
        with self._lock:
            for size, names in list(self._idle.items()):
                while names:
                    self.idle_bytes -= size
                    self._worker.post_cleanup(self._context.delete_buffer, names.pop())

    def _create(self, size: int) -> Buffer:
        return Buffer(self, self._worker.call(self._context.create_buffer, size, self._usage), size)
