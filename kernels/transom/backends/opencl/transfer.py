"""Copies between any host array and a dense stretch of a device buffer.

They run on queues of their own, so they overlap kernels, and return when they are done. A GPU
reads and writes pinned memory several times faster than ordinary memory, so large arrays pass
through pinned pieces: the host fills or empties one while another is on the bus.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from transom import _native
from transom.core.dtypes import HostArray
from transom.core.locks import cached_property
from transom.core.stopping import checkpoint

PIECE_BYTES = 16 << 20
"""Large, because the driver takes about as long over each piece as the bus does over 8 MiB."""
_CHANNELS = 4
_SMALLEST_STAGED_BYTES = 64 << 10
_COPYING_ISAS = ("avx2", "neon", "scalar")
"""Higher ones copy no faster, and looking for them would ask the system for AMX."""


class Piece(NamedTuple):
    array: HostArray
    offset: int
    """In the buffer, in bytes."""


class HostCopier:
    """Copies on the native threads.

    It takes several cores to fill the bus, and Python's threads lose much of that to the GIL.
    """

    def __init__(self, threads: int) -> None:
        self._target = _native.Target(next(filter(_native.has_isa, _COPYING_ISAS)), threads)
        self._turn = threading.Lock()  # whoever finds the threads busy would copy alone

    def copy(self, source: HostArray, target: HostArray) -> None:
        rank = source.ndim
        kernel = _native.StridedCopy(self._target, range(rank), [0] * rank, [1] * rank)
        with self._turn:
            kernel.run([source], [target], ())


class Channel:
    """A queue and two pinned pieces, for one thread at a time."""

    def __init__(self, context: cl.Context, copier: HostCopier) -> None:
        self.queue = cl.CommandQueue(context)
        self._copier = copier

    @cached_property
    def _staging(self) -> HostArray:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        pinned = cl.Buffer(self.queue.context, flags, 2 * PIECE_BYTES)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        mapping: Any = cl.enqueue_map_buffer  # pyopencl's annotations are wrong for this one
        mapped: HostArray = mapping(self.queue, pinned, access, 0, (2, PIECE_BYTES), np.uint8)[0]
        return mapped

    def _stage(self, turn: int, piece: Piece) -> HostArray:
        return np.ndarray(piece.array.shape, piece.array.dtype, self._staging[turn % 2])

    def write(self, buffer: cl.Buffer, pieces: Sequence[Piece]) -> None:
        sent: list[cl.Event] = []
        for turn, piece in enumerate(pieces):
            checkpoint()
            if turn >= 2:
                sent[turn - 2].wait()
            stage = self._stage(turn, piece)
            self._copier.copy(piece.array, stage)
            sent.append(
                cl.enqueue_copy(
                    self.queue, buffer, stage, dst_offset=piece.offset, is_blocking=False
                )
            )
            self.queue.flush()
        sent[-1].wait()

    def read(self, buffer: cl.Buffer, pieces: Sequence[Piece]) -> None:
        def request(turn: int) -> cl.Event:
            stage, offset = self._stage(turn, pieces[turn]), pieces[turn].offset
            event = cl.enqueue_copy(self.queue, stage, buffer, src_offset=offset, is_blocking=False)
            self.queue.flush()
            return event

        arriving = request(0)
        for turn, piece in enumerate(pieces):
            checkpoint()
            arriving.wait()
            if turn + 1 < len(pieces):
                arriving = request(turn + 1)
            self._copier.copy(self._stage(turn, piece), piece.array)


class Transfers:
    """A device's channels. With `shared_memory` there is no bus, so staging would gain nothing."""

    def __init__(self, context: cl.Context, threads: int, shared_memory: bool) -> None:
        self._shared_memory = shared_memory
        self._channels: queue.LifoQueue[Channel] = queue.LifoQueue()
        copier = HostCopier(threads)
        for _ in range(_CHANNELS):
            self._channels.put(Channel(context, copier))

    def write(self, buffer: cl.Buffer, source: HostArray) -> None:
        with self._channel() as channel:
            if self._needs_staging(source):
                channel.write(buffer, list(cut(source, 0)))
            else:
                # A blocking write need only have copied `source`, and kernels use another queue.
                cl.enqueue_copy(channel.queue, buffer, source).wait()

    def read(self, buffer: cl.Buffer, offset: int, target: HostArray) -> None:
        with self._channel() as channel:
            if self._needs_staging(target):
                channel.read(buffer, list(cut(target, offset)))
            else:
                cl.enqueue_copy(channel.queue, target, buffer, src_offset=offset)

    def _needs_staging(self, array: HostArray) -> bool:
        gains = not self._shared_memory and array.nbytes >= _SMALLEST_STAGED_BYTES
        return gains or not array.flags.c_contiguous

    @contextlib.contextmanager
    def _channel(self) -> Iterator[Channel]:
        channel = self._channels.get()
        try:
            yield channel
        except BaseException:
            channel.queue.finish()  # a copy under way must end before its memory is used again
            raise
        finally:
            self._channels.put(channel)


def cut(array: HostArray, offset: int) -> Iterator[Piece]:
    """Views of at most `PIECE_BYTES` that follow each other in C order."""
    if array.nbytes <= PIECE_BYTES:
        yield Piece(array, offset)
        return
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    row_bytes = array.nbytes // len(array)
    rows = PIECE_BYTES // row_bytes
    for start in range(0, len(array), max(rows, 1)):
        yield from cut(
            array[start : start + rows] if rows else array[start], offset + start * row_bytes
        )
