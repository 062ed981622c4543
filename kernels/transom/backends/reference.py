"""The backend that runs each definition's NumPy reference: slow, and the standard for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from transom.backends.device import Device, HostDevice, Launch, Memos
from transom.core.dtypes import HostArray
from transom.core.storage import Array, to_host
from transom.ops.operation import Call

_WORKING_BYTES_PER_ELEMENT = 64
"""The definitions compute in 64 bits, and keep several such arrays at once."""
_PIECE_ELEMENTS = 1 << 18


def working_bytes(call: Call[Any]) -> int:
    """The most memory that running `call` here takes, beyond its operands and scratch."""
    if (program := call.operation.lower(call)) is None:
        return _WORKING_BYTES_PER_ELEMENT * sum(spec.size for spec in call.inputs + call.outputs)
    return max((working_bytes(step.call) for phase in program.phases for step in phase), default=0)


def evaluate(call: Call[Any], inputs: Sequence[HostArray]) -> list[HostArray]:
    """The outputs that the definition gives."""
    if any(spec.size for spec in call.outputs) and (limit := call.operation.limit(call)):
        limit.check(inputs[limit.position])
    with np.errstate(all="ignore"):  # overflow and NaN are defined results here
        return [np.asarray(result) for result in call.operation.reference(call, inputs)]


def raise_fault(call: Call[Any], arrays: Sequence[Array]) -> NoReturn:
    """Raise the definition's error for data on which a device's check failed."""
    call.operation.check_values(call, lambda position: to_host(arrays[position]))
    inputs = [to_host(array) for array in arrays]
    pieces = max(spec.size for spec in call.inputs + call.outputs) // _PIECE_ELEMENTS + 1
    for window in call.operation.windows(call, pieces):
        evaluate(window.call, [part.view(inputs[part.operand]) for part in window.inputs])
    raise RuntimeError(f"{call.operation.name} failed a check that its definition passes")


class ReferenceDevice(HostDevice):
    id = "reference:0"
    backend = "reference"
    name = f"NumPy {np.__version__}"

    def prepare(self, call: Call[Any]) -> Launch:
        def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
            for target, result in zip(outputs, evaluate(call, inputs), strict=True):
                np.copyto(target, result, casting="no")
            return 1

        return Launch(f"{call.operation.name}_numpy", run)


def open_devices() -> list[Device]:
    return [ReferenceDevice()]
