"""filter2d, blur, sobel and rank_filter. What is separable takes a pass down and one across."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from transom.backends.opencl.layout import View, ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint, Fields, declare
from transom.core.dtypes import BY_STORAGE
from transom.ops.operation import Call
from transom.ops.vision.borders import Border, Halo
from transom.ops.vision.filters import Neighbourhoods
from transom.ops.vision.linear_filters import (
    Division,
    LinearFilter,
    Weighing,
    border_across,
    sums_floats,
)
from transom.ops.vision.rank_filter import RankFilter, Ranking, of_no_cells

WEIGH, FOLD_RUNS, RANK_CELLS, SMALL_MEDIAN, RUNNING_MEDIAN = declare(
    "filters", "weigh", "fold_runs", "rank_cells", "small_median", "running_median"
)
_ITSELF = Halo(1, 0)
_LONGEST_RUN = 16
"""As in filters.cl."""
_LEAST_MEDIAN_RUN = 16
_MOST_COUNTED_CELLS = 16


def _launch(
    script: Script,
    kernel: EntryPoint,
    window: Neighbourhoods,
    operands: Views,
    runs: tuple[int, int] = (1, 1),
    /,
    **fields: Any,
) -> None:
    """The operands are the output, x, and any weights or mask. An item makes `runs` of outputs."""
    target, (x, *cells) = operands[0], (dense(script, each) for each in operands[1:])
    if cells:
        fields |= {"cells_type": cells[0].type, "cells_offset": cells[0].offset}
    rows, columns = (
        halo._replace(stride=halo.stride * run)._asdict()
        | {"length": x.shape[axis], "outputs": target.shape[axis], "run": run}
        for halo, run, axis in zip((window.rows, window.columns), runs, (-3, -2), strict=True)
    )
    down, across = map(ceil_div, target.shape[-3:-1], runs)
    quads = ceil_div(across * x.shape[-1], 4)
    count = math.prod(x.shape[:-3]) * down * quads
    with dense_output(script, target) as out:
        neighbourhoods = {
            "count": count,
            "quads": divisor(quads),
            "elements": across * x.shape[-1],
            "places_down": divisor(down),
            "channels": divisor(x.shape[-1]),
            "type": x.type,
            "out_type": out.type,
            "x_offset": x.offset,
            "out_offset": out.offset,
            "border": window.border.kind.upper(),
            "border_value": _decoded(window.border, x),
            "rows": rows,
            "columns": columns,
        }
        script.launch_items(kernel, count, [out, x, *cells], n=neighbourhoods, **fields)


def _decoded(border: Border, view: View) -> int:
    return border.bits(BY_STORAGE[view.dtype]) if view.dtype.kind == "f" else int(border.value)


def _ending(division: Division, out: View) -> Fields:
    low, high = (0, 0) if out.dtype.kind == "f" else BY_STORAGE[out.dtype].bounds
    reciprocal = np.float32(1) / np.float32(division.divisor)
    fields = {"rounding": division.rounding.upper(), "reciprocal": reciprocal}
    return division._asdict() | fields | {"low": low, "high": high}


def _passes(params: Neighbourhoods) -> tuple[Neighbourhoods, Neighbourhoods]:
    return replace(params, columns=_ITSELF), replace(params, rows=_ITSELF)


def _fold(script: Script, window: Neighbourhoods, out: View, x: View, **fields: Any) -> None:
    runs = min(window.rows.size, _LONGEST_RUN), min(window.columns.size, _LONGEST_RUN)
    _launch(script, FOLD_RUNS, window, [out, x], runs, **fields)


@RECORDERS.register(LinearFilter)
def _linear_filter(script: Script, call: Call[Weighing], inputs: Views, outputs: Views) -> None:
    params, x, [out], is_float = call.params, inputs[0], outputs, sums_floats(call)
    if not params.down:
        ending = _ending(params.division, out)
        _launch(script, WEIGH, params, [out, *inputs], sums_floats=is_float, **ending)
        return
    wide = np.float32 if is_float else np.int32
    narrow = np.int16 if min(params.down) < 0 else np.uint16
    shape = (*out.shape[:-2], *x.shape[-2:])
    sums, (down, across) = (
        script.scratch(shape, narrow if x.dtype.itemsize == 1 else wide),
        _passes(params),
    )
    passes = (
        (down, params.down, Division(), sums, x),
        (replace(across, border=border_across(call)), params.across, params.division, out, sums),
    )
    for (window, taps, division, target, source), group in zip(passes, params.groups, strict=True):
        fields = {**_ending(division, target), "sums_floats": is_float}
        if group > 1:
            fields |= {"group": group, "grouped": len(taps) // group * group}
        if params.slides and params.rows.stride == 1:
            _fold(script, window, target, source, op="SUM", **fields)
        else:
            weights = script.table(np.array(taps, wide))
            _launch(script, WEIGH, window, [target, source, weights], **fields)


@RECORDERS.register(RankFilter)
def _rank_filter(script: Script, call: Call[Ranking], inputs: Views, outputs: Views) -> None:
    params, (x, *masks), [out], op = call.params, inputs, outputs, call.params.op.upper()
    height, width = params.rows.size, params.columns.size
    if not masks and op != "MEDIAN":
        folded, (down, across) = script.scratch(x.shape, x.dtype), _passes(params)
        _fold(script, down, folded, x, op=op)
        _fold(script, across, out, folded, op=op)
    elif not masks and height == width in (3, 5):
        _launch(script, SMALL_MEDIAN, params, [out, x], op=op)
    elif not masks and x.dtype.itemsize == 1 and height * width > _MOST_COUNTED_CELLS:
        _launch(script, RUNNING_MEDIAN, params, [out, x], (max(height, _LEAST_MEDIAN_RUN), 1))
    else:
        empty = _decoded(of_no_cells(params.op, call.output.dtype), out)
        mask = masks[0] if masks else script.table(np.ones((height, width), np.uint8))
        _launch(script, RANK_CELLS, params, [out, x, mask], op=op, of_no_cells=empty)
