"""The host's CPU as a device."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transom import _native
from transom.backends.cpu import fusion, replay
from transom.backends.cpu.fft import is_short_convolution
from transom.backends.cpu.groups import is_of_images
from transom.backends.cpu.launches import BUILDERS
from transom.backends.device import Device, HostDevice, Launch, Replay
from transom.core.tensor import HOST_DEVICE
from transom.core.threads import thread_budget
from transom.errors import InvalidParamsError, quote
from transom.ops.nn.quantize_dynamic import QuantizeDynamic
from transom.ops.operation import Call
from transom.ops.reduce.phases import is_simple_reduction
from transom.ops.vision.box_decoding import DecodeBoxes


class CpuDevice(HostDevice):
    id = HOST_DEVICE
    backend = "cpu"

    def __init__(self, isa: str, threads: int) -> None:
        self.name = _processor_name()
        self.target = _native.Target(isa, threads)

    def takes_whole(self, call: Call[Any]) -> bool:
        """One launch for all the steps spares passes over memory, and Python between them."""
        return (
            is_simple_reduction(call)
            or isinstance(call.operation, (DecodeBoxes, QuantizeDynamic))
            or is_of_images(call)
            or is_short_convolution(call)
        )

    def join(
        self, first: Call[Any], second: Call[Any], position: int, is_dense: bool
    ) -> Call[Any] | None:
        return fusion.join(first, second, position, is_dense)

    def replayer(self, steps: Sequence[tuple[int, int, Sequence[int]]]) -> Replay:
        return functools.partial(replay.play, _native.Tape(steps))

    def prepare(self, call: Call[Any]) -> Launch:
        return BUILDERS.find(call.operation)(self.target, call)

    def describe(self) -> dict[str, Any]:
        return {"isa": self.target.isa, "threads": self.target.threads}


def open_devices(isa: str | None = None) -> list[Device]:
    """The CPU, with `isa`, or else `TRANSOM_ISA`, or else the best ISA that it has.

    A wrong setting is an error, since running slowly on another backend would hide it.
    """
    # Listing the ISAs asks the system for AMX, which a process that names another is spared.
    chosen = isa or os.environ.get("TRANSOM_ISA", "").strip().lower()
    if chosen and not _native.has_isa(chosen):
        raise InvalidParamsError(
            f"this CPU has no ISA {quote(chosen)}; "
            f"set TRANSOM_ISA to one of {', '.join(_native.supported_isas())}, or leave it unset"
        )
    return [CpuDevice(chosen or _native.supported_isas()[-1], thread_budget())]


def _processor_name() -> str:
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
