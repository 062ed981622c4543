"""Large read-only data in mapped temporary files, whose pages need not stay in memory.

A caller's own file is copied, never mapped: rewriting it would change results, and shortening it
would kill the process. A temporary file has no name by which anything could do either.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.locks import SHARED_STATE
from transom.core.progress import Chunks

IN_MEMORY_BYTES = 32 << 20
"""So much of what a spool is offered is not worth a file."""
CHUNK_BYTES = 8 << 20
_LEAST_SPOOLED_BYTES = 64 << 10
_SEGMENT_BYTES = 1 << 30
"""A file is sparse, and holds many items, since each mapping takes a file descriptor."""
_ALIGNMENT = 64
_SEARCH_BYTES = 128 << 10

_alive: weakref.WeakSet[Pages] = weakref.WeakSet()


class Pages(mmap.mmap):
    """A temporary file's mapping."""

    def release(self) -> None:
        """Take the pages out of this process's memory. Reading one brings it back."""
        with contextlib.suppress(OSError):  # locked pages stay
            self.madvise(mmap.MADV_DONTNEED)


def pages_of(data: object) -> Pages | None:
    """The mapping that an array or a memoryview lies in."""
    while isinstance(data, np.ndarray | memoryview):
        data = data.base if isinstance(data, np.ndarray) else data.obj
    return data if isinstance(data, Pages) else None


def slices(pieces: Iterable[bytes | memoryview], size: int = CHUNK_BYTES) -> Iterator[memoryview]:
    """The same bytes as views of at most `size`. Mapped ones leave memory behind the reader."""
    for piece in pieces:
        pages = pages_of(piece)
        try:
            for start in range(0, len(piece), size):
                yield memoryview(piece)[start : start + size]
                if pages is not None and (start + size) % CHUNK_BYTES < size:
                    pages.release()
        finally:
            if pages is not None:
                pages.release()


def find(data: memoryview, wanted: bytes, start: int = 0) -> int:
    """As `bytes.find`, without holding all of `data` in memory."""
    for chunk in slices([data[start:]], _SEARCH_BYTES):
        found = bytes(data[start : start + len(chunk) + len(wanted)]).find(wanted)
        if found >= 0:
            return start + found
        start += len(chunk)
    return -1


def file_chunks(file: BinaryIO, nbytes: int) -> Iterator[bytes]:
    """The next `nbytes` of a file, or as many as it has."""
    while chunk := file.read(min(nbytes, CHUNK_BYTES)):
        nbytes -= len(chunk)
        yield chunk


class Spool:
    """Takes items one after another, and gives each back as a read-only view.

    An item goes to memory if no temporary file has room for it.
    """

    def __init__(self) -> None:
        self._offered = self._start = self._end = 0
        self._pages: Pages | None = None
        self._descriptor = -1
        self._overflow: bytearray | None = None

    def takes(self, nbytes: int) -> bool:
        """Count an item, and say whether it is worth spooling."""
        self._offered += nbytes
        return self._offered > IN_MEMORY_BYTES and nbytes >= _LEAST_SPOOLED_BYTES

    def keep(self, chunks: Chunks, most: int) -> memoryview:
        self.begin(most)
        for chunk in chunks:
            self.write(chunk)
        return self.finish()

    def keep_array(self, array: HostArray) -> HostArray:
        """A dense, aligned copy; or the array itself, if it is such and is mapped already."""
        is_laid_out = array.flags.c_contiguous and not array.ctypes.data % _ALIGNMENT
        if not (is_laid_out and pages_of(array)):
            runs = np.nditer(
                [array],
                flags=("external_loop", "buffered"),
                order="C",
                buffersize=CHUNK_BYTES // array.itemsize,
            )
            chunks = (np.ascontiguousarray(run).view(np.uint8).data for run in runs)
            array = np.frombuffer(self.keep(chunks, array.nbytes), array.dtype).reshape(array.shape)
        with SHARED_STATE:  # it may have been computed from any of them
            for pages in _alive:
                pages.release()
        return array

    def begin(self, most: int) -> None:
        """Start an item of at most `most` bytes."""
        self._start = self._end = self._end + -self._end % _ALIGNMENT
        if self._pages is None or self._start + most > len(self._pages):
            self._start = self._end = 0
            self._open(max(most, _SEGMENT_BYTES))
        self._overflow = bytearray() if self._pages is None else None

    def write(self, chunk: bytes | bytearray | memoryview) -> None:
        rest = memoryview(chunk)
        while rest and self._overflow is None:
            try:  # not through the mapping, where a full disk would be a signal
                count = os.pwrite(self._descriptor, rest, self._end)
                self._end, rest = self._end + count, rest[count:]
            except OSError:
                self._overflow = bytearray(self.finish())
        if self._overflow is not None:
            self._overflow += rest

    def finish(self) -> memoryview:
        if self._overflow is not None:
            return memoryview(self._overflow).toreadonly()
        assert self._pages is not None
        return memoryview(self._pages)[self._start : self._end]

    def _open(self, size: int) -> None:
        self._pages = None
        # /tmp is often memory itself.
        for folder in (os.environ.get("TMPDIR") or "/var/tmp", None):
            with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
                file.truncate(size)
                pages = Pages(file.fileno(), size, access=mmap.ACCESS_READ)
                self._pages, self._descriptor = pages, os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor).atexit = False
                with SHARED_STATE:
                    _alive.add(pages)
                return
