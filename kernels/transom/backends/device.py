"""The contract between the scheduler and a backend.

A backend is a module whose `open_devices()` returns its devices, or raises `UnavailableError`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.core import memory
from transom.core.cache import Memo
from transom.core.dtypes import HostArray
from transom.core.spec import Shape
from transom.core.storage import Array, DeviceArray, Memory, to_host
from transom.ops.operation import Call

Memos: TypeAlias = Sequence[Memo | None]
"""One per input: where to remember what is derived from a constant, or None for other data."""


class UnavailableError(Exception):
    """The backend has no device on this machine; the message says why."""


class UnsupportedError(Exception):
    """The device cannot run this call and keep its promise; the message says why."""


class Launch(NamedTuple):
    """A call made ready for one device. It keeps no caller's data, so any thread may reuse it.

    `run(inputs, outputs, memos)` writes every element of the outputs and nothing else, and returns
    how many windows it worked in. The arrays are the device's own, match the call's specs and may
    be any strided views; no output overlaps an input. Some output has elements, but an input may
    have none. It may return once the work is queued. It raises `transom.Error` if the data has no
    result, and that goes to the caller; any other exception but `MemoryError` counts as a failure
    of the device.
    """

    implementation: str
    run: Callable[[Sequence[Any], Sequence[Any], Memos], int]


class Device(Memory):
    """Something that runs calls. Every method may be called from any thread."""

    backend: str
    name: str
    is_host = False
    """Its arrays are NumPy's, so nothing is transferred."""
    shares_cpu = False
    """It runs on the host's cores, so `auto` gains nothing by using it."""
    memory_bytes = 1 << 62
    """What the operands of one window may take together; larger jobs are split."""
    buffer_bytes = 1 << 62
    """What one operand may take."""

    @abstractmethod
    def prepare(self, call: Call[Any]) -> Launch:
        """A launch for `call`, or `UnsupportedError`. Quick: validating a request calls it."""

    def takes_whole(self, call: Call[Any]) -> bool:
        """Whether `prepare` gets `call` itself, and not the windows that it lowers to."""
        return False

    def describe(self) -> dict[str, Any]:
        """What the device list says beyond its id, backend and name."""
        return {}

    def warm_up(self) -> None:
        """Build whatever a first call would otherwise wait for."""

    def fetch(self, array: Array, memo: Memo | None = None) -> Any:
        """`array` as one of this device's own, transferred if it lives elsewhere."""
        if isinstance(array, DeviceArray) and array.memory is self:
            return array
        if memo is None:
            return self.upload(to_host(array))
        return memo.get(("copy", self.id), lambda: self.upload(to_host(array)))


class HostDevice(Device):
    """A device that works in place on the host's memory."""

    is_host = True
    shares_cpu = True

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> HostArray:
        return memory.allocate(shape, dtype)

    def upload(self, source: HostArray) -> HostArray:
        return source

    def download(self, source: HostArray, target: HostArray) -> None:
        np.copyto(target, source)

    def synchronize(self) -> None:
        """Host launches return only when they are done."""

    def fetch(self, array: Array, memo: Memo | None = None) -> HostArray:
        return to_host(array)
