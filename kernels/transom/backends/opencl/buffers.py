"""Device buffers, pooled because drivers take far longer to allocate one than to run a kernel."""

from __future__ import annotations

import contextlib
import threading
from collections import OrderedDict, deque

import pyopencl as cl

from transom.memory import size_class

_OUT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)


class Block:
    """A lease on a buffer, which returns to the pool when the last view of it has gone."""

    __slots__ = ("_pool", "buffer", "last_use", "nbytes")

    def __init__(
        self, pool: BufferPool, buffer: cl.Buffer, nbytes: int, last_use: cl.Event | None
    ) -> None:
        self._pool = pool
        self.buffer = buffer
        self.nbytes = nbytes
        self.last_use = last_use
        """The latest kernel queued on it, perhaps under an earlier lease."""

    def settle(self) -> None:
        """Wait until no kernel that has been queued so far uses the buffer."""
        if self.last_use is not None:
            self.last_use.wait()

    def outlast_earlier_leases(self) -> None:
        """Like `settle`, for a new lease, which another job's failed kernel does not concern."""
        with contextlib.suppress(cl.Error):
            self.settle()
        self.last_use = None

    def __del__(self) -> None:
        self._pool.give_back(self.buffer, self.nbytes, self.last_use)


class BufferPool:
    """Hands out buffers up to `capacity` bytes in all, and keeps `idle_limit` bytes for reuse."""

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
        self._idle: OrderedDict[int, deque[tuple[cl.Buffer, cl.Event | None]]] = OrderedDict()
        self._returned: deque[tuple[cl.Buffer, int, cl.Event | None]] = deque()
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> Block:
        """A buffer with arbitrary contents, or `MemoryError`."""
        if nbytes > self.largest:
            raise MemoryError(f"{nbytes:,} bytes do not fit one buffer of {self.largest:,}")
        size = min(size_class(nbytes), self.largest)
        with self._lock:
            self._shelve_returned()
            if size in self._idle:
                buffer, last_use = self._unshelve(size, newest=True)
                return Block(self, buffer, size, last_use)
            self._trim(self.capacity - size - (self.held_bytes - self.idle_bytes))
            try:
                return self._create(size)
            except MemoryError:
                self._trim(0)
                return self._create(size)

    def give_back(self, buffer: cl.Buffer, size: int, last_use: cl.Event | None) -> None:
        # The garbage collector may call this while the same thread holds the lock.
        self._returned.append((buffer, size, last_use))
        if self._lock.acquire(blocking=False):
            try:
                self._shelve_returned()
            finally:
                self._lock.release()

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
        return Block(self, buffer, size, None)

    def _shelve_returned(self) -> None:
        while self._returned:
            buffer, size, last_use = self._returned.popleft()
            self._idle.setdefault(size, deque()).append((buffer, last_use))
            self._idle.move_to_end(size)
            self.idle_bytes += size
            if self.idle_bytes > self.idle_limit:
                self._trim(self.idle_limit)

    def _unshelve(self, size: int, *, newest: bool) -> tuple[cl.Buffer, cl.Event | None]:
        shelf = self._idle[size]
        entry = shelf.pop() if newest else shelf.popleft()
        if not shelf:
            del self._idle[size]
        self.idle_bytes -= size
        return entry

    def _trim(self, limit: int) -> None:
        """Free idle buffers, of the sizes longest unused first, until `limit` bytes are left."""
        while self._idle and self.idle_bytes > limit:
            size = next(iter(self._idle))
            self._unshelve(size, newest=False)
            self.held_bytes -= size
