"""The launches of the kernels that find edges and corners, describe them and track them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from transom.backends.opencl.layout import View, ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.operation import Call
from transom.ops.vision.features.canny import Candidates, Hysteresis
from transom.ops.vision.features.detectors import Detector, Surroundings
from transom.ops.vision.features.flow import Level, Track
from transom.ops.vision.features.harris import HarrisResponse
from transom.ops.vision.features.hog import (
    Blocks,
    Cells,
    HogBlocks,
    HogCells,
    polar_table,
    softening,
)

_DETECTORS = {
    kernel.name: kernel
    for kernel in (
        *declare("corners", "fast_score", "harris_response", "suppress_non_maxima"),
        *declare("canny", "canny_candidates"),
    )
}
PLANT, JOIN, LIGHT = declare("canny", "plant_trees", "join_trees", "light_trees")
CELLS, FACTORS, BLOCKS = declare("hog", "hog_cells", "hog_factors", "hog_blocks")
[TRACK] = declare("flow", "track_points", group_sizes=(64,))


@RECORDERS.register(Detector)
def _detector(script: Script, call: Call[Surroundings], inputs: Views, outputs: Views) -> None:
    _launch_detector(script, call, inputs, outputs, call.params.settings._asdict())


@RECORDERS.register(HarrisResponse)
def _harris(script: Script, call: Call[Surroundings], inputs: Views, outputs: Views) -> None:
    weights = call.params.settings
    fields = {"rows": max(call.params.rows.size, 4), "scale": weights.scale, "k": weights.k}
    _launch_detector(script, call, inputs, outputs, fields)


@RECORDERS.register(Candidates)
def _candidates(script: Script, call: Call[Surroundings], inputs: Views, outputs: Views) -> None:
    fields = call.params.settings._asdict()
    fields |= {name: (fields[name], fields[name] >> 32) for name in ("low", "high")}
    _launch_detector(script, call, inputs, outputs, fields)


def _launch_detector(
    script: Script,
    call: Call[Surroundings],
    inputs: Views,
    outputs: Views,
    fields: dict[str, Any],
) -> None:
    """A work-item takes one result, or the field `rows` of them down a column."""
    params, images = call.params, [dense(script, view) for view in inputs]
    height, width, channels = outputs[0].shape[-3:]
    items = ceil_div(height, fields.get("rows", 1)), width
    rows, columns = (
        {
            "length": images[0].shape[axis],
            "outputs": outputs[0].shape[axis],
            "items": divisor(count),
            "before": halo.before,
            "first": inner.start,
            "stop": inner.stop,
        }
        for axis, count, halo, inner in zip(
            (-3, -2), items, (params.rows, params.columns), params.inner, strict=True
        )
    )
    with dense_output(script, outputs[0]) as out:
        count = out.size // height * items[0]
        every = {
            "count": count,
            "channels": divisor(channels),
            "rows": rows,
            "columns": columns,
            "size": params.rows.size,
            "border": params.border.kind.upper(),
            "out_offset": out.offset,
            "offsets": [view.offset for view in images],
        }
        kernel = _DETECTORS[call.operation.name]
        script.launch_items(kernel, count, [out, *images], all=every, type=images[0].type, **fields)


@RECORDERS.register(Hysteresis)
def _hysteresis(script: Script, call: Call[None], inputs: Views, outputs: Views) -> None:
    classes = dense(script, inputs[0])
    parents, (_, height, width, _) = script.scratch(classes.shape, np.uint32), classes.shape
    with dense_output(script, outputs[0]) as out:
        fields = {
            "count": out.size,
            "width": divisor(width),
            "height": divisor(height),
            "x_offset": classes.offset,
            "out_offset": out.offset,
        }
        for kernel, results in ((PLANT, []), (JOIN, []), (LIGHT, [out])):
            script.launch_items(kernel, out.size, [*results, parents, classes], **fields)


@RECORDERS.register(HogCells)
def _hog_cells(script: Script, call: Call[Cells], inputs: Views, outputs: Views) -> None:
    x, shape = dense(script, inputs[0]), outputs[0].shape
    table = script.table(polar_table(call.params.signed))
    tallies, count = script.scratch(shape, np.int64), math.prod(shape[:-1])
    with dense_output(script, outputs[0]) as out:
        fields = _hog_fields(call, x, out) | {
            "border": call.params.border.kind.upper(),
            "value": call.params.border.value,
            "bins": divisor(shape[-1]),
            "turn": divisor(call.params.turn),
            "scale": call.params.scale,
        }
        script.launch_items(CELLS, count, [out, tallies, x, table], count=count, **fields)


@RECORDERS.register(HogBlocks)
def _hog_blocks(script: Script, call: Call[Blocks], inputs: Views, outputs: Views) -> None:
    cells, (*blocks, length) = dense(script, inputs[0]), outputs[0].shape
    factors, count = script.scratch((*blocks, 2), np.float32), math.prod(blocks)
    with dense_output(script, outputs[0]) as out:
        fields = _hog_fields(call, cells, out) | {
            "bins": divisor(cells.shape[-1]),
            "length": divisor(length),
            "block_row": divisor(length // call.params.rows.size),
            "norm": call.params.norm.upper(),
            "softening": softening(length),
            "clip": call.params.clip,
        }
        script.launch_items(FACTORS, count, [factors, cells], count=count, **fields)
        script.launch_items(BLOCKS, out.size, [out, factors, cells], count=out.size, **fields)


def _hog_fields(call: Call[Cells] | Call[Blocks], x: View, out: View) -> dict[str, Any]:
    rows, columns = (
        {"length": x.shape[axis], "outputs": divisor(out.shape[axis]), **halo._asdict()}
        for axis, halo in ((1, call.params.rows), (2, call.params.columns))
    )
    return {"rows": rows, "columns": columns, "out_offset": out.offset, "x_offset": x.offset}


@RECORDERS.register(Track)
def _track(script: Script, call: Call[Level], inputs: Views, outputs: Views) -> None:
    (height, width), sources = inputs[0].shape, [dense(script, view) for view in inputs]
    fields = call.params._asdict() | {"size": divisor(call.params.size)}
    with dense_output(script, outputs[0]) as tracked, dense_output(script, outputs[1]) as status:
        buffers = [tracked, status, *sources]
        fields |= {"height": height, "width": width, "offsets": [view.offset for view in buffers]}
        script.launch(TRACK, status.size, buffers, **fields)
