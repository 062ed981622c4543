"""Kernels that work on the cells of `regions.cl`."""

from __future__ import annotations

from typing import Any

from transom.backends.opencl.layout import View, ceil_div, divisor
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint, Fields, declare
from transom.ops.nn.argmax_pool import ArgmaxPool2d, IndexedFootprints
from transom.ops.operation import Call
from transom.ops.vision.boxes import Boxes, BoxKernel
from transom.ops.vision.grid_sample import Grid, GridSample
from transom.ops.vision.remap import Mapping, MappingKernel

[GRID_SAMPLE] = declare("grid_sample", "grid_sample")
[REMAP] = declare("remap", "remap")
[ARGMAX_POOL2D] = declare("argmax_pool2d", "argmax_pool2d")
OF_BOXES = {each.name: each for each in declare("boxes", "roi_align", "roi_pool", "crop_resize")}


@RECORDERS.register(GridSample)
def _grid_sample(script: Script, call: Call[Grid], inputs: Views, outputs: Views) -> None:
    params = call.params
    _launch(
        script,
        GRID_SAMPLE,
        *outputs,
        *inputs,
        grid=_strided(inputs[1]),
        rows=params.rows._asdict(),
        columns=params.columns._asdict(),
        bilinear=params.bilinear,
        replicate=params.replicate,
    )


@RECORDERS.register(MappingKernel)
def _remap(script: Script, call: Call[Mapping], inputs: Views, outputs: Views) -> None:
    params, x, [out] = call.params, inputs[0], outputs
    first, second = (v.broadcast((out.shape[0], *v.shape[1:])) for v in (inputs[1], inputs[-1]))
    _launch(
        script,
        REMAP,
        out,
        x,
        first,
        second,
        outside=params.border.value,
        first=_strided(first),
        second=_strided(second),
        matrix_rows=0 if call.has(2) else first.shape[1],
        first_row=params.first_row,
        first_column=params.first_column,
        reading=params.reading.upper(),
        border=params.border.kind.upper(),
    )


@RECORDERS.register(BoxKernel)
def _boxes(script: Script, call: Call[Boxes], inputs: Views, outputs: Views) -> None:
    params, options, (x, boxes) = call.params, call.params.options, inputs[:2]
    images = inputs[2] if call.has(2) else None
    _launch(
        script,
        OF_BOXES[call.operation.name],
        outputs[0],
        x,
        boxes,
        images,
        None if params.ignores_bad else script.fault_flag(),
        outside=options.get("value", 0),
        boxes=_strided(boxes),
        images=_strided(images) if images else {},
        has_images=call.has(2),
        rows=params.rows._asdict(),
        columns=params.columns._asdict(),
        first=params.first,
        ignores_bad=params.ignores_bad,
        share=divisor(params.share),
        own_images=x.shape[0] // params.callers,
        zero=call.output.zero_point,
        samples=options.get("samples", 0),
        aligned=options.get("aligned", False),
        disjoint=options.get("bins") == "disjoint",
        bilinear=options.get("interpolation") == "bilinear",
    )


@RECORDERS.register(ArgmaxPool2d)
def _argmax_pool2d(
    script: Script, call: Call[IndexedFootprints], inputs: Views, outputs: Views
) -> None:
    params, (values, indices) = call.params, outputs
    rows, columns = (
        {"size": axis.size, "stride": axis.stride, "before": axis.before}
        for axis in (params.rows, params.columns)
    )
    _launch(
        script,
        ARGMAX_POOL2D,
        values,
        *inputs,
        indices,
        indices=_strided(indices),
        rows=rows,
        columns=columns,
        first_index=params.first_index,
        index_pitch=params.index_pitch,
    )


def _launch(
    script: Script,
    kernel: EntryPoint,
    out: View,
    x: View,
    /,
    *others: View | None,
    outside: float = 0,
    **fields: Any,
) -> None:
    count, height, width, channels = out.shape
    quads = ceil_div(channels, 4)
    count *= height * width * quads
    regions = {
        "count": count,
        "x": _strided(x),
        "out": _strided(out),
        "height": x.shape[1],
        "width": x.shape[2],
        "channels": channels,
        "out_height": divisor(height),
        "out_width": divisor(width),
        "quads": divisor(quads),
        "outside": outside,
    }
    script.launch_items(kernel, count, [out, x, *others], regions=regions, **fields)


def _strided(view: View) -> Fields:
    return {"type": view.type, "offset": view.offset, "strides": view.strides}
