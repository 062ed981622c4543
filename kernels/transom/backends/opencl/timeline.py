"""Launching kernels without events, and finding out all the same when they are done.

On NVIDIA's driver every event keeps the device idle for more than a microsecond. So the queue gets
a marker only when somebody needs one, and that speaks for all launches since the last.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from ctypes import c_int32, c_size_t, c_uint32, c_void_p
from typing import TypeAlias

import pyopencl as cl

Sizes: TypeAlias = tuple[int, int, int]

_ENQUEUE = "clEnqueueNDRangeKernel"
_Sizes = c_size_t * 3
_Enqueue = ctypes.CFUNCTYPE(
    c_int32, c_void_p, c_void_p, c_uint32, *[c_void_p] * 3, c_uint32, c_void_p, c_void_p
)


class Stretch:
    """The launches between two markers."""

    __slots__ = ("_timeline", "marker")

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.marker: cl.Event | None = None

    def wait(self) -> None:
        self._end().wait()

    def is_pending(self) -> bool:
        return self._end().command_execution_status > cl.command_execution_status.COMPLETE

    def _end(self) -> cl.Event:
        if self.marker is None:
            self._timeline.mark()
        assert self.marker is not None
        return self.marker


class Timeline:
    """An in-order queue. Whoever launches holds `lock`, and notes the `current` stretch."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.lock = threading.Lock()
        self._queue = queue
        self._open: Stretch | None = None

    def current(self) -> Stretch:
        if self._open is None:
            self._open = Stretch(self)
        return self._open

    def mark(self) -> None:
        """End the current stretch, so that waiting for it will not wait for later launches."""
        with self.lock:
            if self._open is not None:
                self._open.marker, self._open = cl.enqueue_marker(self._queue), None
                self._queue.flush()

    def launcher(
        self, kernel: cl.Kernel, grid: Sizes, group: Sizes, offset: Sizes | None = None
    ) -> Callable[[], None]:
        """A call that queues `kernel` with the arguments that it then has."""
        queue, enqueue = self._queue, _find_enqueue()
        sizes = offset and _Sizes(*offset), _Sizes(*grid), _Sizes(*group)
        arguments = queue.int_ptr, kernel.int_ptr, len(grid), *sizes, 0, None, None

        def launch() -> None:
            if enqueue(*arguments):  # pyopencl meets the refusal again, and raises its own error
                cl.enqueue_nd_range_kernel(queue, kernel, grid, group, offset)

        return launch


@functools.cache
def _find_enqueue() -> Callable[..., int]:
    """The function behind pyopencl's launches, which always ask for an event."""
    process = ctypes.CDLL(None)  # a preloaded library comes first, as it does for pyopencl
    library = process if hasattr(process, _ENQUEUE) else ctypes.CDLL(cl._cl.__file__)
    return _Enqueue((_ENQUEUE, library))
