"""Copies between any host array and a dense stretch of a device buffer.

They run on queues of their own, so they overlap kernels, and return when they are done. A GPU
reads and writes pinned memory several times faster than ordinary memory, so large arrays pass
through pinned pieces: the host fills or empties one while another is on the bus.
"""

from __future__ import annotations

import contextlib
import functools
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from transom.dtypes import HostArray

PIECE_BYTES = 4 << 20
_MOST_CHANNELS = 8
"""One core copies less than 10 GB/s, so it takes several to fill the bus."""
_PIECES_PER_HELPER = 2
_SMALLEST_STAGED_BYTES = 64 << 10


class Piece(NamedTuple):
    array: HostArray
    offset: int
    """In the buffer, in bytes."""


class Channel:
    """A queue and two pinned pieces, for one thread at a time."""

    def __init__(self, context: cl.Context, writes: cl.CommandQueue | None) -> None:
        self.queue = cl.CommandQueue(context)
        self._writes = writes or self.queue

    @functools.cached_property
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
            if turn >= 2:
                sent[turn - 2].wait()
            stage = self._stage(turn, piece)
            np.copyto(stage, piece.array)
            sent.append(
                cl.enqueue_copy(
                    self._writes, buffer, stage, dst_offset=piece.offset, is_blocking=False
                )
            )
            self._writes.flush()
        sent[-1].wait()

    def read(self, buffer: cl.Buffer, pieces: Sequence[Piece]) -> None:
        def request(turn: int) -> cl.Event:
            stage, offset = self._stage(turn, pieces[turn]), pieces[turn].offset
            event = cl.enqueue_copy(self.queue, stage, buffer, src_offset=offset, is_blocking=False)
            self.queue.flush()
            return event

        arriving = request(0)
        for turn, piece in enumerate(pieces):
            arriving.wait()
            if turn + 1 < len(pieces):
                arriving = request(turn + 1)
            np.copyto(piece.array, self._stage(turn, piece))


class Transfers:
    """A device's channels. With `shared_memory` there is no bus, so staging would gain nothing."""

    def __init__(self, context: cl.Context, threads: int, shared_memory: bool) -> None:
        self._threads = min(threads, _MOST_CHANNELS)
        self._shared_memory = shared_memory
        self._helpers = ThreadPoolExecutor(_MOST_CHANNELS - 1, "transom-transfer")
        self._channels: queue.LifoQueue[Channel] = queue.LifoQueue()
        # OpenCL leaves it undefined what two queues do when they write one buffer at once, even
        # in different places. Only NVIDIA's driver has been seen to keep both.
        writes = None if "CUDA" in context.devices[0].platform.name else cl.CommandQueue(context)
        for _ in range(_MOST_CHANNELS):
            self._channels.put(Channel(context, writes))

    def write(self, buffer: cl.Buffer, source: HostArray) -> None:
        if self._needs_staging(source):
            self._share(Channel.write, buffer, list(cut(source, 0)))
        else:
            with self._channel() as channel:
                # A blocking write need only have copied `source`, and kernels use another queue.
                cl.enqueue_copy(channel.queue, buffer, source).wait()

    def read(self, buffer: cl.Buffer, offset: int, target: HostArray) -> None:
        if self._needs_staging(target):
            self._share(Channel.read, buffer, list(cut(target, offset)))
        else:
            with self._channel() as channel:
                cl.enqueue_copy(channel.queue, target, buffer, src_offset=offset)

    def _needs_staging(self, array: HostArray) -> bool:
        gains = not self._shared_memory and array.nbytes >= _SMALLEST_STAGED_BYTES
        return gains or not array.flags.c_contiguous

    @contextlib.contextmanager
    def _channel(self) -> Iterator[Channel]:
        channel = self._channels.get()
        try:
            yield channel
        finally:
            self._channels.put(channel)

    def _share(
        self,
        move: Callable[[Channel, cl.Buffer, Sequence[Piece]], None],
        buffer: cl.Buffer,
        pieces: Sequence[Piece],
    ) -> None:
        threads = max(1, min(self._threads, len(pieces) // _PIECES_PER_HELPER))

        def work(turn: int) -> None:
            with self._channel() as channel:
                move(channel, buffer, pieces[turn::threads])

        helping = [self._helpers.submit(work, turn) for turn in range(1, threads)]
        try:
            work(0)
        finally:
            wait(helping)  # nothing may touch the caller's array after this returns
        for helper in helping:
            helper.result()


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
