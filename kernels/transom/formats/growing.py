"""A buffer whose memory follows the bytes that have arrived."""

from __future__ import annotations

import mmap

from transom.core import memory

_MOST_ON_HEAP_BYTES = 32 << 10


class GrowingBuffer:
    """A bytearray would leave its outgrown blocks on the heap, where no budget counts them.

    This has a mapping of its own, which grows without copying and takes a page once it is written.
    """

    __slots__ = ("_pages", "_start", "size")

    def __init__(self) -> None:
        self._start = b""
        self._pages: mmap.mmap | None = None
        self.size = 0

    def append(self, piece: bytes) -> None:
        self.size += len(piece)
        if self.size <= _MOST_ON_HEAP_BYTES:
            self._start += piece
            return
        if self._pages is None:
            # A huge page would hold up to 2 MiB that have not arrived.
            self._pages = memory.map_pages(2 * self.size, huge=False)
            self._pages.write(self._start)
            self._start = b""
        if self.size > len(self._pages):
            _resize(self._pages, 2 * self.size)
        self._pages.write(piece)

    def finish(self, size: int | None = None) -> memoryview:
        """The bytes. With a larger `size`, they are followed by room for the caller to fill."""
        size = size or self.size
        if self._pages is not None:
            _resize(self._pages, size)
            return memoryview(self._pages)
        if size == self.size:
            return memoryview(self._start)
        block = memory.POOL.take(size).data
        block[: self.size] = self._start
        return block


def _resize(pages: mmap.mmap, size: int) -> None:
    try:
        pages.resize(size)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
