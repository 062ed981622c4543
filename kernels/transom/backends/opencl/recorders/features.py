"""The launches of the kernels that find edges and corners."""

from __future__ import annotations

from typing import Any

import numpy as np

from transom.backends.opencl.layout import ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.operation import Call
from transom.ops.vision.features.canny import Candidates, Hysteresis
from transom.ops.vision.features.detectors import Detector, Surroundings
from transom.ops.vision.features.harris import HarrisResponse

_DETECTORS = {
    kernel.name: kernel
    for kernel in (
        *declare("corners", "fast_score", "harris_response", "suppress_non_maxima"),
        *declare("canny", "canny_candidates"),
    )
}
PLANT, JOIN, LIGHT = declare("canny", "plant_trees", "join_trees", "light_trees")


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
