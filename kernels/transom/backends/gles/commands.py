"""A command list: the dispatches that do one call on operands of one layout, worked out once."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from transom.backends.gles.programs import GROUP_SIZE, Program
from transom.backends.gles.view import Axis, View, ceil_div, merge_axes
from transom.core.dtypes import HostArray
from transom.core.spec import Box, Shape
from transom.core.storage import dense_strides
from transom.core.window import replace_axis, whole

MAX_OPERANDS = 4
"""The storage blocks that every ES 3.1 device lets a shader have."""
VECTOR_BYTES = 16
_WORD_BYTES = 4
_MOST_ROUNDS = 64
"""Units per invocation. NVIDIA's speed halves on tensors of hundreds of megabytes unless each
work group covers a long run, probably because groups that share a page each miss it in a TLB."""

Uniform: TypeAlias = int | Sequence[int]
"""Words. A negative one wraps, and a float goes in as `float_bits`."""


class Limits(NamedTuple):
    """The most that the backend asks of a device; the device's own limits lower these."""

    buffer_bytes: int = (1 << 31) - 4096
    """Shaders hold byte counts in signed words."""
    groups: int = (1 << 31) - 1
    """Work groups in one dispatch."""
    busy_groups: int = 2048
    """Enough work groups to fill any device; element-wise work beyond that makes them longer."""
    scratch_bytes: int = 128 << 20
    """For one array of intermediate sums; a larger call is done in blocks."""
    product_depth: int = 16384
    """The K of one dispatch, and by far the longest loop. llvmpipe ends an
    invocation's loops, without an error, after 65,535 iterations in all; this takes under half."""


class Dispatch(NamedTuple):
    program: Program
    slots: tuple[int, ...]
    """The buffer for each binding. All are bound whole, so no offset has to be aligned."""
    uniforms: Mapping[str, bytes]
    groups: int


class CommandList:
    """Slots number the buffers: the call's operands, then scratch and tables as they are added."""

    def __init__(self, operands: int, limits: Limits) -> None:
        self.limits = limits
        self.dispatches: list[Dispatch] = []
        self.extras: list[int | HostArray] = []
        """For each slot after the operands: the bytes of scratch, or a table's values."""
        self._operands = operands
        self._scratch: dict[Hashable, tuple[int, int]] = {}

    def scratch(self, name: Hashable, shape: Shape, itemsize: int) -> View:
        """A dense array. Those of one name share a buffer, so each replaces the last."""
        index, nbytes = self._scratch.get(name, (len(self.extras), 0))
        nbytes = max(nbytes, math.prod(shape) * itemsize)
        self._scratch[name] = index, nbytes
        self.extras[index : index + 1] = [nbytes]
        return View(self._operands + index, itemsize, shape, dense_strides(shape, itemsize))

    def table(self, values: HostArray) -> View:
        """A constant array, uploaded once; the view is of its first element."""
        self.extras.append(values)
        return View(self._operands + len(self.extras) - 1, values.itemsize, (), ())

    def blocks(self, shape: Shape, scratch_per_element: int) -> Iterator[Box]:
        """Boxes that cover `shape`, each with no more elements than the scratch limit allows."""
        return _cut(whole(shape), 0, max(self.limits.scratch_bytes // scratch_per_element, 1))

    def dispatch(
        self,
        program: Program,
        views: Sequence[View],
        axes: Sequence[Axis],
        invocations: int,
        **uniforms: Uniform,
    ) -> None:
        """Run a shader that finds its way in `views` with grid.glsl. The output comes first."""
        values: dict[str, Uniform] = {
            "grid_size": invocations,
            "origin": _per_operand([view.offset for view in views]),
            "last_axis": len(axes) - 1,
            "sizes": [axis.size for axis in axes],
            "strides": [stride for axis in axes for stride in _per_operand(axis.strides)],
            **uniforms,
        }
        packed = {name: _pack(value) for name, value in values.items()}
        slots = tuple(view.slot for view in views if view.slot is not None)
        groups = ceil_div(invocations, GROUP_SIZE)
        for first in range(0, groups, self.limits.groups):
            count = min(groups - first, self.limits.groups)
            self.dispatches.append(
                Dispatch(program, slots, {**packed, "first_group": _pack(first)}, count)
            )

    def map_vectors(
        self, program: Program, out: View, inputs: Sequence[View], **uniforms: Uniform
    ) -> None:
        """Run a shader built on map_vectors.glsl. The inputs broadcast to the output."""
        self._map(program, VECTOR_BYTES, out, inputs, uniforms)

    def map_elements(
        self, program: Program, out: View, inputs: Sequence[View], **uniforms: Uniform
    ) -> None:
        """Run a shader built on map_elements.glsl. The inputs broadcast to the output."""
        uniforms["wide_output"] = out.itemsize == 2 * _WORD_BYTES
        if uniforms["wide_output"]:
            out = out.append(2, _WORD_BYTES)._replace(itemsize=_WORD_BYTES)
            inputs = [view.append(1) for view in inputs]
        self._map(program, _WORD_BYTES, out, inputs, uniforms)

    def copy(self, source: View, target: View) -> None:
        self.map_vectors(Program.COPY, target.as_bytes(), [source.as_bytes()])

    def _map(
        self,
        program: Program,
        unit_bytes: int,
        out: View,
        inputs: Sequence[View],
        uniforms: Mapping[str, Uniform],
    ) -> None:
        views = [out, *(view.broadcast(out.shape) for view in inputs)]
        row, *outer = merge_axes(views)
        itemsizes = tuple(view.itemsize for view in views)
        reads_runs = all(step in (0, n) for step, n in zip(row.strides, itemsizes, strict=True))
        if row.strides[0] != out.itemsize or not (reads_runs or unit_bytes == _WORD_BYTES):
            row, outer = Axis(1, itemsizes), [row, *outer]
        # Every row starts a multiple of this many bytes after the first.
        spacing = math.gcd(unit_bytes, *(axis.strides[0] for axis in outer))
        latest_start = unit_bytes - spacing + out.offset % spacing
        units = ceil_div(latest_start + row.size * out.itemsize, unit_bytes)
        total = units * math.prod(axis.size for axis in outer)
        rounds = min(max(total // (GROUP_SIZE * self.limits.busy_groups), 1), _MOST_ROUNDS)
        self.dispatch(
            program,
            views,
            outer or [row],
            ceil_div(total, rounds),
            grid_size=total,
            units_per_group=rounds * GROUP_SIZE,
            units_per_row=units,
            row_length=row.size,
            steps=_per_operand(row.strides),
            element_log2=out.itemsize.bit_length() - 1,
            **uniforms,
        )


def float_bits(value: float) -> int:
    """The bits of the nearest f32."""
    return int.from_bytes(struct.pack("<f", value), "little")


def _per_operand(values: Sequence[int]) -> list[int]:
    return [*values, *[0] * (MAX_OPERANDS - len(values))]


def _pack(value: Uniform) -> bytes:
    words = [value] if isinstance(value, int) else value
    return struct.pack(f"{len(words)}I", *[word & 0xFFFFFFFF for word in words])


def _cut(box: Box, axis: int, most: int) -> Iterator[Box]:
    if math.prod(map(len, box)) <= most:
        yield box
        return
    span = box[axis]
    step = max(most // math.prod(map(len, box[axis + 1 :])), 1)
    for start in range(0, len(span), step):
        yield from _cut(replace_axis(box, axis, span[start : start + step]), axis + 1, most)
