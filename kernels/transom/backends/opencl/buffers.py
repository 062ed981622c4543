"""Device buffers, pooled because drivers take far longer to allocate one than to run a kernel."""

from __future__ import annotations

import contextlib
import threading
from collections import OrderedDict, deque

import pyopencl as cl

from transom.backends.opencl.timeline import Stretch
from transom.core.memory import size_class

_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)
_MOST_BUSY_BUFFERS = 6
"""Of one size, waiting for their kernels. Uploads that are further ahead than this wait too."""


class Block:
    """A lease on a buffer, which returns to the pool when the last view of it has gone."""

    __slots__ = ("_pool", "buffer", "last_use", "nbytes")

    def __init__(
        self, pool: BufferPool, nbytes: int, buffer: cl.Buffer, last_use: Stretch | None
    ) -> None:
        self._pool = pool
        self.buffer = buffer
        self.nbytes = nbytes
        self.last_use = last_use
        """When a kernel was last queued on it, perhaps under an earlier lease."""

    def settle(self) -> None:
        """Wait until no kernel that has been queued so far uses the buffer."""
        if self.last_use is not None:
            self.last_use.wait()

    def __del__(self) -> None:
        self._pool.give_back(self.buffer, self.nbytes, self.last_use)


class BufferPool:
    """Hands out buffers up to `capacity` bytes in all, and keeps `idle_limit` bytes for reuse.

    A buffer comes with arbitrary contents. Taking one that does not fit raises `MemoryError`.
    """

    def __init__(
        self, queue: cl.CommandQueue, capacity: int, largest: int, idle_limit: int
    ) -> None:
        self.capacity = capacity
        self.largest = largest
        self.idle_limit = idle_limit
        self.held_bytes = 0
        """Leased and idle together."""
        self.idle_bytes = 0
        self._queue = queue
        self._idle: OrderedDict[int, deque[tuple[cl.Buffer, Stretch | None]]] = OrderedDict()
        self._returned: deque[tuple[cl.Buffer, int, Stretch | None]] = deque()
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> Block:
        """A buffer for kernels, which run in order, so earlier ones may still be using it."""
        size = self._size(nbytes)
        with self._lock:
            self._shelve_returned()
            if shelf := self._idle.get(size):
                self.idle_bytes -= size
                return Block(self, size, *shelf.pop())
            return self._make_room_and_create(size)

    def take_unused(self, nbytes: int) -> Block:
        """A buffer that no kernel uses: a new one rather than a wait, so that uploads overlap."""
        size = self._size(nbytes)
        with self._lock:
            self._shelve_returned()
            block = self._oldest_or_new(size)
        with contextlib.suppress(cl.Error):  # another job's failed kernel is no concern of this one
            block.settle()
        block.last_use = None
        return block

    def give_back(self, buffer: cl.Buffer, size: int, last_use: Stretch | None) -> None:
        # The garbage collector may call this while the same thread holds the lock.
        self._returned.append((buffer, size, last_use))
        if not self._lock.locked():
            with self._lock:
                self._shelve_returned()

    def _size(self, nbytes: int) -> int:
        if nbytes > self.largest:
            raise MemoryError(f"{nbytes:,} bytes do not fit one buffer of {self.largest:,}")
        return min(size_class(nbytes), self.largest)

    def _oldest_or_new(self, size: int) -> Block:
        shelf = self._idle.get(size)
        if not shelf:
            return self._make_room_and_create(size)
        may_grow = len(shelf) < _MOST_BUSY_BUFFERS and self.idle_bytes + size <= self.idle_limit
        _, last_use = shelf[0]
        if may_grow and last_use is not None and last_use.is_pending():
            with contextlib.suppress(MemoryError):
                return self._create(size)
        self.idle_bytes -= size
        return Block(self, size, *shelf.popleft())

    def _make_room_and_create(self, size: int) -> Block:
        self._trim(self.capacity - size - (self.held_bytes - self.idle_bytes))
        try:
            return self._create(size)
        except MemoryError:
            self._trim(0)
            return self._create(size)

    def _create(self, size: int) -> Block:
        if self.held_bytes + size > self.capacity:
            raise MemoryError(
                f"{size:,} bytes do not fit: {self.held_bytes:,} of {self.capacity:,} are taken"
            )
        try:
            buffer = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size)
            # Drivers allocate on first use, which would make a full device look like a failed one.
            placing = cl.enqueue_migrate_mem_objects(
                self._queue, [buffer], flags=cl.mem_migration_flags.CONTENT_UNDEFINED
            )
            placing.wait()
        except cl.Error as error:
            if error.code in _OUT_OF_MEMORY:
                raise MemoryError(f"the device has no room for {size:,} bytes") from error
            raise
        self.held_bytes += size
        return Block(self, size, buffer, None)

    def _shelve_returned(self) -> None:
        while self._returned:
            buffer, size, last_use = self._returned.popleft()
            if size not in self._idle:
                self._idle[size] = deque()
            self._idle[size].append((buffer, last_use))
            self._idle.move_to_end(size)
            self.idle_bytes += size
            if self.idle_bytes > self.idle_limit:
                self._trim(self.idle_limit)

    def _trim(self, limit: int) -> None:
        """Free idle buffers, of the sizes longest unused first, until `limit` bytes are left."""
        for size, shelf in self._idle.items():
            while shelf and self.idle_bytes > limit:
                shelf.popleft()
                self.idle_bytes -= size
                self.held_bytes -= size
