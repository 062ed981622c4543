"""Running a program's launches with no Python between them.

After a layer has been through the caches, the Python for the next takes about 10 microseconds, in
which every other thread waits.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from transom import _native
from transom.backends.deadlines import part_memo
from transom.backends.device import Alike, Launch, Memos
from transom.backends.reference import raise_fault
from transom.core.dtypes import HostArray
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.ops.operation import Call


class NativeCall(NamedTuple):
    kernel: _native.Kernel
    inputs: Sequence[HostArray]
    outputs: Sequence[HostArray]


@dataclass(frozen=True, slots=True)
class Resolving:
    """A `Launch.run` that comes down to one native call, chosen by layouts and constants alone."""

    resolve: Callable[[Sequence[HostArray], Sequence[HostArray], Memos], NativeCall | None]
    otherwise: Callable[[Sequence[HostArray], Sequence[HostArray], Memos], int] | None = None
    """Runs the operands for which `resolve` gives None."""

    def __call__(
        self, inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos
    ) -> int:
        if (call := self.resolve(inputs, outputs, memos)) is not None:
            return call.kernel.run(call.inputs, call.outputs, ())
        assert self.otherwise is not None
        return self.otherwise(inputs, outputs, memos)


@dataclass(frozen=True, slots=True)
class Checking:
    """A `Launch.run` whose native code may fail on a value, with the error that names the value."""

    call: Call[Any]
    launch: Launch

    def __call__(
        self, inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos
    ) -> int:
        try:
            return self.launch.run(inputs, outputs, memos)
        except _native.ValueFault:
            raise_fault(self.call, inputs)


def resolve(
    launch: Launch, inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos
) -> NativeCall | None:
    """The one native call that a launch comes down to, if it does."""
    if isinstance(launch.run, Resolving):
        return launch.run.resolve(inputs, outputs, memos)
    if isinstance(launch.run, Checking):
        return resolve(launch.run.launch, inputs, outputs, memos)
    kernel = getattr(launch.run, "__self__", None)
    return NativeCall(kernel, inputs, outputs) if isinstance(kernel, _native.Kernel) else None


class _Recorded(NamedTuple):
    recording: _native.Recording | None
    derived: Sequence[weakref.ref[Any]] = ()
    """What it points into beside the constants. Packed weights may leave their cache."""


def play(
    tape: _native.Tape,
    kinds: Sequence[Alike],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    run_step: Callable[[int], int],
) -> int:
    """With its tape, a `Replay`."""
    recordings, held = [], list[object]()
    for each in kinds:
        recorded = each.recorded
        if recorded is None or (recorded.derived and not _hold(recorded.derived, held)):
            recorded = each.recorded = _record(each, held)
        recordings.append(recorded.recording)
    return tape.run(recordings, inputs, outputs, run_step)


def _hold(references: Sequence[weakref.ref[Any]], held: list[object]) -> bool:
    """Keeps arrays alive by adding them to `held`, and says whether they all still were."""
    held += (arrays := list(map(operator.call, references)))
    return id(None) not in map(id, arrays)


def _record(alike: Alike, held: list[object]) -> _Recorded:
    if alike.windows > 1:  # it runs in windows
        return _Recorded(None)
    stand_ins: list[Any] = [
        np.empty(spec.shape, spec.dtype.dtype) if constant is None else None
        for spec, constant in zip(alike.specs, alike.constants[0], strict=True)
    ]
    recording, operands = _native.Recording(stand_ins), stand_ins.copy()
    count, derived = len(alike.call.inputs), list[weakref.ref[Any]]()
    fixed = [position for position, each in enumerate(stand_ins) if each is None]
    fixed_parts = [part for part in alike.parts if part.operand in fixed]
    for part in alike.parts:
        if part.operand not in fixed:
            operands[part.operand] = part.view(stand_ins[part.operand])
    memos: list[Any] = [None] * count
    for constants in alike.constants:
        checkpoint()
        for position in fixed:
            constant = cast(Tensor, constants[position])
            operands[position], memos[position] = constant._data, constant._memo
        for part in fixed_parts:
            operands[part.operand] = part.view(operands[part.operand])
            memos[part.operand] = part_memo(memos[part.operand], part)
        if (call := resolve(alike.launch, operands[:count], operands[count:], memos)) is None:
            return _Recorded(None)
        recording.add(*call)
        given = {*map(id, operands), *map(id, stand_ins)}
        owners = [_owner(array) for array in call.inputs if id(array) not in given]
        made = [weakref.ref(owner) for owner in owners if id(owner) not in given]
        del call, owners
        if not _hold(made, held):  # nothing keeps it, so it is a copy that each run has to make
            return _Recorded(None)
        derived += made
    return _Recorded(recording, derived)


def _owner(array: HostArray) -> HostArray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
