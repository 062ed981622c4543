"""Cutting long work into windows, since a job can stop only between launches."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from transom.backends.device import Device, Launch, Memos
from transom.core.cache import Memo
from transom.core.stopping import checkpoint
from transom.core.window import Part
from transom.ops.operation import Call, Window

STEP_SECONDS = 0.1
_LARGEST_WINDOW_ELEMENTS = 1 << 25
"""Bounds the harm of an estimate that is far too low, as it is for very thin shapes."""


def windows_to_last(seconds: float, device: Device, call: Call[Any], scratch: int = 0) -> float:
    """How many windows `call` needs for each to last about `seconds`; under 1 for a short call.

    It follows from the specs and not from measurements, so it is the same at any load.
    """
    traffic, ops = call.operation.traffic(call) + scratch, call.operation.ops(call)
    by_time = device.roofline_seconds(traffic, ops) / seconds
    elements = max(spec.size for spec in call.outputs) if device.shares_cpu else 0
    return max(by_time, elements / _LARGEST_WINDOW_ELEMENTS)


def part_memo(memo: Memo | None, part: Part) -> Memo | None:
    """The memo for a part of an operand, if the operand is a constant."""
    return Memo(memo, part.steps) if memo is not None and part.steps else memo


def window_arguments(
    window: Window, operands: Sequence[Any], memos: Memos
) -> tuple[list[Any], list[Any], Memos]:
    """The inputs, outputs and memos for a window's launch, from those of its whole call."""
    return (
        [part.view(operands[part.operand]) for part in window.inputs],
        [part.view(operands[part.operand]) for part in window.outputs],
        [part_memo(memos[part.operand], part) for part in window.inputs],
    )


def compile_step(
    device: Device, call: Call[Any], compile_call: Callable[[Call[Any]], Launch]
) -> tuple[Launch, float]:
    """A launch that can stop every `STEP_SECONDS`, and how many times that long it takes."""
    whole, count = compile_call(call), windows_to_last(STEP_SECONDS, device, call)
    if count <= 1:
        return whole, count

    def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
        """Windows are cut and compiled only now, which costs little and keeps plans small."""
        operands, widest = [*inputs, *outputs], 1
        for window in call.operation.windows(call, math.ceil(count)):
            checkpoint()
            own = whole if window.call is call else compile_call(window.call)
            widest = max(widest, own.run(*window_arguments(window, operands, memos)))
            device.synchronize()
        return widest

    return whole._replace(run=run), count
