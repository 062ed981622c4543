"""Where a program's scratch operands live: in a few buffers, which they share over time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from transom.core.spec import Shape
from transom.core.storage import Array, DeviceArray
from transom.ops.operation import Call, Program

_MOST_SHARED_BYTES = 64 << 20
"""Sharing saves an allocation per step. Past this the steps dwarf that, and memory matters more."""


class Scratch(NamedTuple):
    operand: int
    shape: Shape
    dtype: np.dtype[Any]
    buffer: int | None
    """None if it is allocated by itself, and released after its last use."""


class Layout(NamedTuple):
    """The shared buffers' sizes, and the operands that each phase is the first and last to use."""

    sizes: list[int]
    first_uses: list[list[Scratch]]
    last_uses: list[list[int]]


def lay_out(program: Program, call: Call[Any]) -> Layout:
    """Shared buffers if they take little more than the operands that live at once, or else none."""
    layout = _share(program, call)
    if sum(layout.sizes) <= min(_MOST_SHARED_BYTES, 4 * program.peak_scratch_bytes(call)):
        return layout
    first_uses = [[each._replace(buffer=None) for each in phase] for phase in layout.first_uses]
    return Layout([], first_uses, layout.last_uses)


def view_of(buffer: Any, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A dense array at the start of a buffer, which is a fresh array of bytes."""
    if isinstance(buffer, DeviceArray):
        return DeviceArray.dense(buffer.memory, buffer.buffer, shape, dtype)
    return np.ndarray(shape, dtype, buffer)


def _share(program: Program, call: Call[Any]) -> Layout:
    first = len(call.inputs) + len(call.outputs)
    layout = Layout([], [[] for _ in program.phases], [[] for _ in program.phases])
    free: list[int] = []
    buffers: dict[int, int] = {}
    ended = 0
    for operand, span in program.lifetimes(call).items():  # in the order of first use
        for last_uses in layout.last_uses[ended : span.start]:
            free += [buffers[each] for each in last_uses]
        ended = span.start
        if not free:
            free.append(len(layout.sizes))
            layout.sizes.append(0)
        spec = program.scratch[operand - first]
        buffer = free.pop()  # the last to be freed is the likeliest in cache
        layout.sizes[buffer] = max(layout.sizes[buffer], spec.nbytes)
        layout.first_uses[span.start].append(Scratch(operand, spec.shape, spec.dtype.dtype, buffer))
        layout.last_uses[span[-1]].append(operand)
        buffers[operand] = buffer
    return layout
