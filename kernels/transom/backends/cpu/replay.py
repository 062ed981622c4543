"""Running a program's launches with no Python between them.

After a layer has been through the caches, the Python for the next takes about 10 microseconds, in
which every other thread waits.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from transom import _native
from transom.backends.deadlines import part_memo
from transom.backends.device import Alike, Launch, Memos
from transom.backends.reference import raise_fault
from transom.core.dtypes import HostArray
from transom.core.stopping import CHECKPOINT
from transom.core.storage import owner
from transom.ops.operation import Call


class NativeCall(NamedTuple):
    kernel: _native.Kernel
    inputs: Sequence[HostArray]
    outputs: Sequence[HostArray]


@dataclass(frozen=True, slots=True)
class Resolving:
    """A `Launch.run` that comes down to one native call, chosen by layouts and constants alone.

    The call has as many inputs as the launch.
    """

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

    @property
    def unchecked(self) -> object:
        """For a caller that answers a `ValueFault` by calling this object instead."""
        return self.launch.run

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
    fixed = [position for position, _, _ in alike.constants[0]]
    stand_ins: list[Any] = [
        None if position in fixed else np.empty(spec.shape, spec.dtype.dtype)
        for position, spec in enumerate(alike.specs)
    ]
    recording, operands, fixed_parts = _native.Recording(stand_ins), stand_ins.copy(), []
    for part in alike.parts:
        if part.operand in fixed:
            fixed_parts.append(part)
        else:
            operands[part.operand] = part.view(stand_ins[part.operand])
    count, stop = len(alike.call.inputs), CHECKPOINT.get()
    inputs, outputs, memos = operands[:count], operands[count:], list[Any]([None] * count)
    owners: list[HostArray] = []
    for constants in alike.constants:
        stop()
        for position, data, memo in constants:
            inputs[position], memos[position] = data, memo
        for part in fixed_parts:
            inputs[part.operand] = part.view(inputs[part.operand])
            memos[part.operand] = part_memo(memos[part.operand], part)
        if (call := resolve(alike.launch, inputs, outputs, memos)) is None:
            return _Recorded(None)
        recording.add(*call)
        if call.inputs is not inputs:
            owners += [owner(x) for x, own in zip(call.inputs, inputs, strict=True) if x is not own]
    if not owners:
        return _Recorded(recording)
    moving = set(map(id, stand_ins))
    derived = [weakref.ref(each) for each in owners if id(each) not in moving]
    del call, owners
    # What nothing else keeps is a copy, which each run has to make.
    return _Recorded(recording, derived) if _hold(derived, held) else _Recorded(None)
