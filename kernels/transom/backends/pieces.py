"""Keeping the steps of a program short, since a job can stop only between launches."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from transom.backends.device import Device, Launch, Memos
from transom.core.cache import Memo
from transom.core.stopping import checkpoint
from transom.core.window import Part
from transom.ops.operation import Call

_OPS_PER_THREAD = 1 << 32
_ELEMENTS_PER_THREAD = 1 << 24
"""Either takes a core some tens of milliseconds, and a few seconds in the most awkward shapes."""
_GPU_THREADS = 256
"""The cores that a real accelerator counts as."""


def part_memo(memo: Memo | None, part: Part) -> Memo | None:
    """The memo for a part of an operand, if the operand is a constant."""
    return Memo(memo, part.steps) if memo is not None and part.steps else memo


class Pacer:
    """Compiles a program's steps in order, so that little work lies between two checkpoints."""

    def __init__(self, device: Device, compile_call: Callable[[Device, Call[Any]], Launch]) -> None:
        self.device = device
        self._compile_whole = functools.partial(compile_call, device)
        self._threads = device.describe().get("threads", 1) if device.shares_cpu else _GPU_THREADS
        self._queued = 0.0
        """In pieces: what a device whose launches return early may still have to do."""

    def compile(self, call: Call[Any]) -> Launch:
        launch = self._compile_whole(call)
        elements = max(spec.size for spec in call.inputs + call.outputs)
        work = max(call.operation.ops(call) / _OPS_PER_THREAD, elements / _ELEMENTS_PER_THREAD)
        pieces = work / self._threads
        self._queued += pieces
        if (pieces if self.device.is_host else self._queued) <= 1:
            return launch
        self._queued = 0
        return Launch(launch.implementation, functools.partial(self._run, call, launch, pieces))

    def _run(
        self,
        call: Call[Any],
        whole: Launch,
        pieces: float,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        memos: Memos,
    ) -> int:
        """Pieces are cut and compiled only now, which costs little and keeps plans small."""
        operands, widest = [*inputs, *outputs], 1
        for piece in call.operation.windows(call, math.ceil(pieces)):
            checkpoint()
            launch = whole if piece.call is call else self._compile_whole(piece.call)
            windows = launch.run(
                [part.view(operands[part.operand]) for part in piece.inputs],
                [part.view(operands[part.operand]) for part in piece.outputs],
                [part_memo(memos[part.operand], part) for part in piece.inputs],
            )
            self.device.synchronize()
            widest = max(widest, windows)
        return widest
