"""Running a stretch of a program's launches with no Python between them.

After a layer has been through the caches, the Python for the next takes about 10 microseconds, in
which every other thread waits.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from transom import _native
from transom.backends.device import Arguments, Launch, Memos
from transom.core.dtypes import HostArray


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


def is_native(launch: Launch) -> bool:
    owner = getattr(launch.run, "__self__", None)
    return isinstance(launch.run, Resolving) or isinstance(owner, _native.Kernel)


def resolve(launch: Launch, arguments: Arguments) -> NativeCall | None:
    """The native call for a launch that `is_native`."""
    if isinstance(launch.run, Resolving):
        return launch.run.resolve(*arguments)
    return NativeCall(launch.run.__self__, *arguments[:2])  # type: ignore[attr-defined]


class _Tape(NamedTuple):
    pieces: list[_native.Recording | int]
    """A number stands for a launch that could not be recorded."""
    owners: list[weakref.ref[Any]]
    """Of the memory that the recordings point into. Packed weights may leave their cache."""


class Replay:
    """A `Launch.run` for several launches, whose outputs are the program's buffers.

    It records them on its second run, since many programs have only one.
    """

    def __init__(
        self, launches: Sequence[Launch], arguments: Callable[[Sequence[Any]], Sequence[Arguments]]
    ) -> None:
        self._launches, self._arguments = launches, arguments
        self._tape = self._unrecorded = _Tape(list(range(len(launches))), [])
        self._has_run = False

    def __call__(self, inputs: Sequence[Any], buffers: Sequence[HostArray], memos: Memos) -> int:
        tape = self._tape
        held = [owner() for owner in tape.owners]
        if (self._has_run and tape is self._unrecorded) or any(each is None for each in held):
            tape = self._tape = self._record(buffers, held)
        self._has_run = True
        widest, arguments = 1, None
        for piece in tape.pieces:
            if isinstance(piece, int):
                arguments = arguments or self._arguments(buffers)
                widest = max(widest, self._launches[piece].run(*arguments[piece]))
            else:
                widest = max(widest, piece.run(buffers))
        return widest

    def _record(self, buffers: Sequence[HostArray], held: list[Any]) -> _Tape:
        """Adds what the tape points into to `held`."""
        tape, moving = _Tape([], []), {id(_owner(buffer)) for buffer in buffers}
        for index, arguments in enumerate(self._arguments(buffers)):
            launch = self._launches[index]
            first = resolve(launch, arguments)
            call = resolve(launch, arguments)
            # An operand that is made anew each time is a copy, which a replay would not make.
            if first is None or call is None or _identities(first) != _identities(call):
                tape.pieces.append(index)
                continue
            if not tape.pieces or isinstance(recording := tape.pieces[-1], int):
                tape.pieces.append(recording := _native.Recording())
            recording.add(*call, buffers)
            fixed = [owner for owner in map(_owner, call.inputs) if id(owner) not in moving]
            held += fixed
            tape.owners.extend(map(weakref.ref, fixed))
        return tape


def _identities(call: NativeCall) -> list[int]:
    return [id(_owner(each)) for each in (*call.inputs, *call.outputs)]


def _owner(array: HostArray) -> HostArray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
