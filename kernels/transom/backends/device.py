"""The contract between the scheduler and a backend.

A backend is a module whose `open_devices()` returns its devices, or raises `UnavailableError`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.core import memory
from transom.core.cache import Memo
from transom.core.dtypes import HostArray
from transom.core.locks import cached_property
from transom.core.spec import Shape, TensorSpec
from transom.core.storage import Array, DeviceArray, Memory, to_host
from transom.core.window import Part
from transom.ops.operation import Call

Memos: TypeAlias = Sequence[Memo | None]
"""One per input: where to remember what is derived from a constant, or None for other data."""


class UnsupportedError(Exception):
    """The device cannot give this call's defined bits; the message says why."""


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


@dataclass(eq=False, slots=True)
class Alike:
    """Steps of a program that differ only in where their operands lie, and in their constants."""

    call: Call[Any]
    launch: Launch
    windows: float
    """How many stretches between two checkpoints a step takes; under 1 for most."""
    specs: Sequence[TensorSpec]
    """Of the array that each operand is, or is a view of."""
    parts: Sequence[Part]
    """The operands that are views, numbered by their positions."""
    constants: Sequence[Sequence[tuple[int, Any, Memo | None]]]
    """Each set that the steps have: the position, data and memo of each constant."""
    recorded: Any = None
    """Whatever the device's `Replay` keeps."""


Replay: TypeAlias = Callable[
    [Sequence[Alike], Sequence[Any], Sequence[Any], Callable[[int], int]], int
]
"""Takes a program's `Alike`s, its inputs, its outputs and buffers, and a function that runs any
step by its index, which is used at least for the steps that read an input given as None."""


class Device(Memory):
    """Something that runs calls. Every method may be called from any thread."""

    backend: str
    name: str
    is_host = False
    """Its arrays are NumPy's, so nothing is transferred."""
    shares_cpu = False
    """It runs on the host's cores, so `auto` gains nothing by using it."""
    shares_memory = True
    """What it holds takes the host's memory."""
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

    def join(
        self, first: Call[Any], second: Call[Any], position: int, is_dense: bool
    ) -> Call[Any] | None:
        """One call for two steps of a program, as `outline.Join` describes them, if there is one.

        Its inputs are the first's, and then the second's other ones.
        """
        return None

    def replayer(self, steps: Sequence[tuple[int, int, Sequence[int]]]) -> Replay | None:
        """A way to run a program's steps without Python in between, if the device has one.

        Each step is the number of its `Alike`, that of its constants there, and for each operand
        that of its array among the inputs and outputs, or -1 for a constant.
        """
        return None

    def describe(self) -> dict[str, Any]:
        """What the device list says beyond its id, backend and name."""
        return {}

    def roofline_seconds(self, nbytes: int, ops: int) -> float:
        """A first estimate of some work's time, from round figures for the kind of device."""
        bytes_per_second, ops_per_second = self._peak_rates
        return max(nbytes / bytes_per_second, ops / ops_per_second)

    @cached_property
    def _peak_rates(self) -> tuple[float, float]:
        if self.backend == "reference":
            return 5e7, 5e9
        if self.is_host:
            return 2e10, 5e10 * int(self.describe().get("threads", 1))
        return (2e9, 5e9) if self.shares_cpu else (2e11, 1e13)

    @property
    def most_idle_bytes(self) -> int:
        """What its pool may keep of freed buffers. No budget of a server counts those."""
        return 16 << 20 if self.shares_cpu else 256 << 20 if self.shares_memory else 4 << 30

    def warm_up(self) -> None:
        """Build whatever a first call would otherwise wait for."""

    def fetch(self, array: Array, memo: Memo | None = None) -> Any:
        """`array` as one of this device's own, transferred if it lives elsewhere."""
        if isinstance(array, DeviceArray) and array.memory is self:
            return array
        if memo is None:
            return self.upload(to_host(array))
        return memo.get(("copy", self), lambda: self.upload(to_host(array)))

    def run(
        self, launch: Launch, inputs: Sequence[Array], outputs: Sequence[Array], memos: Memos
    ) -> int:
        """`launch.run` for operands that may live elsewhere. Outputs are here or on the host."""
        if self.is_host:
            return launch.run(list(map(to_host, inputs)), outputs, memos)
        arrays = list(map(self.fetch, inputs, memos))
        staged = [
            out if isinstance(out, DeviceArray) else self.allocate(out.shape, out.dtype)
            for out in outputs
        ]
        windows = launch.run(arrays, staged, memos)
        for result, out in zip(staged, outputs, strict=True):
            if isinstance(out, np.ndarray):
                self.download(result, out)
        return windows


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
