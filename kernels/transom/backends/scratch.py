"""Where a program's scratch operands live: in a few buffers that they take turns in."""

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
    births: list[list[Scratch]]
    deaths: list[list[int]]


def lay_out(program: Program, call: Call[Any]) -> Layout:
    """Shared buffers if they take little more than the operands that live at once, or else none."""
    layout = _share(program, call)
    if sum(layout.sizes) <= min(_MOST_SHARED_BYTES, 4 * program.peak_scratch_bytes(call)):
        return layout
    births = [[each._replace(buffer=None) for each in phase] for phase in layout.births]
    return Layout([], births, layout.deaths)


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
    for operand, span in program.lifetimes(call).items():  # in the order of their births
        for deaths in layout.deaths[ended : span.start]:
            free += [buffers[each] for each in deaths]
        ended = span.start
        if not free:
            free.append(len(layout.sizes))
            layout.sizes.append(0)
        spec = program.scratch[operand - first]
        buffer = free.pop()  # the last to be freed is the likeliest in cache
        layout.sizes[buffer] = max(layout.sizes[buffer], spec.nbytes)
        layout.births[span.start].append(Scratch(operand, spec.shape, spec.dtype.dtype, buffer))
        layout.deaths[span[-1]].append(operand)
        buffers[operand] = buffer
    return layout
