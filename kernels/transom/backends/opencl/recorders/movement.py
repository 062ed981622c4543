"""Copies between layouts: transpose, slice and tile, and what other recorders need made dense."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from transom.backends.opencl.layout import Axis, Space, View, ceil_div, divisor
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.indexing.extension import Extend, Extension
from transom.ops.indexing.movement import Copy, StridedCopy
from transom.ops.operation import Call

COPY, COPY_WORDS, TRANSPOSE = declare("copy", "copy", "copy_words", "transpose")
[EXTEND] = declare("extend", "extend")
_UNITS_PER_ITEM = 4
_UNITS = (16, 8, 4, 2, 1)
_TILE_SIDE = 64
_LONG_ROW = 64
"""From here on, the two part-filled quads at a row's ends hardly count."""


def copy(script: Script, source: View, target: View, flip: int = 0) -> None:
    """`target = source ^ flip`, for elements of one size."""
    space, size = Space.of([target, source]), target.dtype.itemsize
    pattern = np.array(flip, f"u{size}").tobytes()
    down = next((axis for axis in space.axes[1:] if axis.strides[1] == 1), None)
    if down and space.row.strides[0] == 1 and size <= 4 and _fills_tiles(space.row, down):
        _transpose(script, space, down, [target, source], pattern)
    elif size == 4 and _has_ragged_rows(space):
        _copy_words(script, space, [target, source], flip)
    else:
        _move(script, space, [target, source], pattern)


def fill(script: Script, target: View, value: float) -> None:
    _move(script, Space.of([target]), [target, None], np.array(value, target.dtype).tobytes())


def dense(script: Script, view: View, alignment: int = 1) -> View:
    """`view`, or a copy if it has gaps or does not start at a multiple of `alignment` elements."""
    if view.is_dense and view.offset % alignment == 0:
        return view
    packed = script.scratch(view.shape, view.dtype)
    copy(script, view, packed)
    return packed


@contextlib.contextmanager
def dense_output(script: Script, view: View) -> Iterator[View]:
    """`view`, or if it has gaps a stand-in that is copied to it afterwards."""
    packed = view if view.is_dense else script.scratch(view.shape, view.dtype)
    yield packed
    if packed is not view:
        copy(script, packed, view)


def elements_per_unit(view: View, *counts: int) -> int:
    """The most that one aligned move can take, given a row's length and all offsets and strides."""
    return math.gcd(_UNITS[0] // view.dtype.itemsize, *counts)


def _fills_tiles(*sides: Axis) -> bool:
    return all(side.length >= _TILE_SIDE // 4 for side in sides)


def _has_ragged_rows(space: Space) -> bool:
    """Whether its rows are long and contiguous, but cannot be moved in aligned quads."""
    quads, _ = space.split_units(4)
    return space.row.strides == (1, 1) and space.row.length >= _LONG_ROW and not quads.size


def _copy_words(script: Script, space: Space, buffers: Views, pattern: int) -> None:
    padded = space._replace(axes=(Axis(space.row.length + 3, (1, 1)), *space.axes[1:]))
    quads = {**padded.runs(4), "row_length": space.row.length}
    script.launch_items(COPY_WORDS, quads["count"], buffers, pattern=pattern, quads=quads)


def _move(script: Script, space: Space, buffers: list[View | None], element: bytes) -> None:
    """Moves rows in the widest units that they allow."""
    pattern = np.frombuffer(element * (_UNITS[0] // len(element)), "<u4")
    parts = {}
    for unit in _UNITS[: _UNITS.index(len(element))]:
        parts[unit], space = space.split_units(unit // len(element))
    for unit, units in {**parts, len(element): space}.items():
        script.launch_items(
            COPY,
            units.size if unit == _UNITS[0] else ceil_div(units.size, _UNITS_PER_ITEM),
            buffers,
            count=units.size,
            unit=unit,
            reads=buffers[1] is not None,
            pattern=pattern,
            walk=units.walk(),
        )


def _transpose(script: Script, space: Space, down: Axis, buffers: Views, pattern: bytes) -> None:
    planes = Space(tuple(axis for axis in space.axes[1:] if axis is not down), space.offsets)
    row_tiles, column_tiles = (ceil_div(axis.length, _TILE_SIDE) for axis in (down, space.row))
    script.launch(
        TRANSPOSE,
        planes.size * row_tiles * column_tiles,
        buffers,
        unit=len(pattern),
        pattern=int.from_bytes(pattern, "little"),
        rows=down.length,
        columns=space.row.length,
        target_pitch=down.strides[0],
        source_pitch=space.row.strides[1],
        row_tiles=divisor(row_tiles),
        column_tiles=divisor(column_tiles),
        planes=planes.walk(),
    )


@RECORDERS.register(Extend)
def _extend(script: Script, call: Call[Extension], inputs: Views, outputs: Views) -> None:
    [x], [out], axes, width = inputs, outputs, call.params.axes(call.inputs[0]), 1
    x = x.broadcast(tuple(axis.size for axis in axes))
    if axes and (axes[-1][:2], x.strides[-1], out.strides[-1]) == ((out.shape[-1], 0), 1, 1):
        counts = out.shape[-1], x.offset, out.offset, *x.strides[:-1], *out.strides[:-1]
        width = elements_per_unit(out, *counts)
    fields = [
        {
            **axis._asdict(),
            "length": divisor(length),
            "cycle": divisor(min(axis.period, length)),
            "strides": [stride // width for stride in strides],
        }
        for axis, length, *strides in zip(axes, out.shape, out.strides, x.strides, strict=True)
    ]
    if width > 1:  # the last axis is copied as it is
        units = out.shape[-1] // width
        fields[-1] = {"length": divisor(units), "size": units, "strides": (1, 1)}
    script.launch_items(
        EXTEND,
        out.size // width,
        [out, x],
        count=out.size // width,
        unit=width * out.dtype.itemsize,
        offsets=(out.offset // width, x.offset // width),
        rank=len(fields),
        axes=fields[::-1],
    )


@RECORDERS.register(Copy)
def _strided_copy(script: Script, call: Call[StridedCopy], inputs: Views, outputs: Views) -> None:
    [x], [out] = inputs, outputs
    skipped, strides = call.params.layout(x.strides)
    copy(script, x._replace(shape=out.shape, strides=strides, offset=x.offset + skipped), out)
