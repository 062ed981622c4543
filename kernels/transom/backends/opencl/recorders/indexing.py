"""The launches of gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.backends.opencl.layout import Axis, Space, View, divisor
from transom.backends.opencl.recorders.movement import copy, elements_per_unit
from transom.backends.opencl.recorders.top_k import sort_lines
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import Fields, declare
from transom.core.dtypes import DType
from transom.core.spec import Shape
from transom.ops.indexing.addressing import Addressing
from transom.ops.indexing.gather import Gather
from transom.ops.indexing.scatter import Scatter
from transom.ops.operation import Call

GATHER, FIND_TARGETS, APPLY_UPDATES = declare(
    "indexing", "gather_units", "find_targets", "apply_updates"
)


@RECORDERS.register(Gather)
def _gather(script: Script, call: Call[Addressing], inputs: Views, outputs: Views) -> None:
    (x, indices), [out], addressing = inputs, outputs, call.params
    space, width = Space.of(_aligned(addressing, out, x, indices)), 1
    if space.row.strides == (1, 1, 0):
        outer = [stride for axis in space.axes[1:] for stride in axis.strides[:2]]
        indexed = [x.strides[axis] for axis in addressing.indexed]
        width = elements_per_unit(out, space.row.length, out.offset, x.offset, *outer, *indexed)
        rows = (Axis(n, _in_units(strides, width)) for n, strides in space.axes[1:])
        row = space.row._replace(length=space.row.length // width)
        space = Space((row, *rows), _in_units(space.offsets, width))
    script.launch_items(
        GATHER,
        space.size,
        [out, x, indices, None if addressing.ignores else script.fault_flag()],
        unit=width * out.dtype.itemsize,
        fill=np.full(16 // out.dtype.itemsize, call.output.zero_point, out.dtype).view("<u4"),
        **_fields(addressing, space, x, indices, width),
    )


@RECORDERS.register(Scatter)
def _scatter(script: Script, call: Call[Addressing], inputs: Views, outputs: Views) -> None:
    (x, indices, updates), [out], addressing = inputs, outputs, call.params
    copy(script, x, out)
    if not updates.size:
        return
    # A site is one use of an index, and its columns are the slice of x that the index selects.
    views, axes = _aligned(addressing, updates, out, indices), range(len(updates.shape))
    site_axes = [axis for axis in axes if addressing.index_axes[axis] is not None]
    column_axes = [axis for axis in axes if axis not in site_axes]
    sites = Space.of([view.take(site_axes) for view in views], in_order=True)
    columns = Space.of([view.take(column_axes)._replace(offset=0) for view in views[:2]])
    may_overflow = call.output.dtype is DType.S64 and addressing.op != "replace"
    fault = script.fault_flag() if may_overflow or not addressing.ignores else None

    targets = script.scratch((sites.size,), np.uint32)
    fields = _fields(addressing, sites, out, indices)
    script.launch_items(FIND_TARGETS, sites.size, [targets, indices, fault], **fields)
    script.launch_items(
        APPLY_UPDATES,
        updates.size,
        [out, updates, *sort_lines(script, targets, largest=False), fault],
        count=updates.size,
        op=addressing.op.upper(),
        type=out.type,
        sites=sites.size,
        site_walk=sites.walk(),
        columns=divisor(columns.size),
        column_walk=columns.walk(),
    )


def _aligned(addressing: Addressing, selection: View, x: View, indices: View) -> list[View]:
    """The three operands, each with the selection's axes."""

    def along(view: View, axes: Sequence[int | None]) -> View:
        strides = tuple(0 if axis is None else view.strides[axis] for axis in axes)
        return view._replace(shape=selection.shape, strides=strides)

    return [selection, along(x, addressing.x_axes), along(indices, addressing.index_axes)]


def _in_units(counts: Shape, width: int) -> Shape:
    """Offsets or strides of the three operands, of which the indices have no units."""
    return counts[0] // width, counts[1] // width, counts[2]


def _fields(addressing: Addressing, space: Space, x: View, indices: View, width: int = 1) -> Fields:
    """As `Addressing`."""
    return {
        "count": space.size,
        "walk": space.walk(),
        "index_type": indices.type,
        "depth": len(addressing.indexed),
        "coordinate_step": indices.strides[-1] if indices.shape else 0,
        "extents": [x.shape[axis] for axis in addressing.indexed],
        "strides": [x.strides[axis] // width for axis in addressing.indexed],
        "ignores": addressing.ignores,
    }
