"""Kernels of `images.cl`: depthwise convolution, pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends.opencl.layout import View, ceil_div, divisor, stored_range
from transom.backends.opencl.recorders.finish import finish
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.recorders.reduce import team_bits
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import Kernel, declare
from transom.ops.nn.convolution import Convolution, DepthwiseConv2d
from transom.ops.nn.pooling import Pool2d, Pooling
from transom.ops.nn.sliding import Sliding
from transom.ops.operation import Call
from transom.ops.vision.resize import Resampling, Resize

DEPTHWISE, POOL, RESIZE = declare("images", "depthwise", "pool", "resize")


def _launch(
    script: Script,
    kernel: Kernel,
    x: View,
    target: View,
    others: Sequence[View | None],
    slidings: Sequence[Sliding],
    /,
    **fields: Any,
) -> None:
    x, quads = dense(script, x), ceil_div(target.shape[3], 4)
    count = math.prod(target.shape[:3]) * quads
    rows, columns = ({"length": x.shape[i], "outputs": divisor(target.shape[i])} for i in (1, 2))
    for slide, sliding in zip((rows, columns), slidings, strict=False):
        slide.update(sliding._asdict())
    with dense_output(script, target) as out:
        images = {
            "count": count,
            "type": x.type,
            "x_offset": x.offset,
            "x_channels": x.shape[3],
            "out_offset": out.offset,
            "out_channels": out.shape[3],
            "quads": divisor(quads),
            "rows": rows,
            "columns": columns,
        }
        items = count << fields.get("team_bits", 0)
        script.launch_items(kernel, items, [out, x, *others], images=images, **fields)


@RECORDERS.register(DepthwiseConv2d)
def _depthwise(script: Script, call: Call[Convolution], inputs: Views, outputs: Views) -> None:
    params, x, weights, [out] = call.params, inputs[0], dense(script, inputs[1]), outputs
    ending = finish(script, out, inputs[2:], params.stage, low=params.low, high=params.high)
    _launch(
        script,
        DEPTHWISE,
        x,
        out,
        [weights, ending.bias, ending.factors],
        (params.rows, params.columns),
        weights=weights.type,
        weights_offset=weights.offset,
        multiplier=divisor(out.shape[3] // x.shape[3]),
        x_zero_point=call.inputs[0].zero_point,
        weights_zero_point=call.inputs[1].zero_point,
        finish=ending.fields,
    )


@RECORDERS.register(Pool2d)
def _pool(script: Script, call: Call[Pooling], inputs: Views, outputs: Views) -> None:
    params = call.params
    bits = team_bits(
        script.group_size(POOL), params.rows.size * params.columns.size, along_rows=True
    )
    summing = "FLOAT_SUM" if call.output.dtype.is_float else "INTEGER_SUM"
    _launch(
        script,
        POOL,
        inputs[0],
        outputs[0],
        [],
        (params.rows, params.columns),
        tally=summing if params.op == "average" else "HIGHEST",
        team_bits=bits,
        across_bits=min(bits, params.columns.size.bit_length() - 1),
        counts_padding=not params.exclude_padding,
        x_zero_point=call.inputs[0].zero_point,
        ratio=params.ratio,
        offset=params.offset,
        divides=params.divides,
        range=stored_range(call.output),
    )


@RECORDERS.register(Resize)
def _resize(script: Script, call: Call[Resampling], inputs: Views, outputs: Views) -> None:
    params = call.params
    per_axis = [
        np.stack([taps.first, taps.second, taps.weights.view(np.int32)], axis=1)
        for taps in (params.rows, params.columns)
    ]
    table, bounds = script.table(np.concatenate(per_axis)), stored_range(call.output)
    _launch(
        script, RESIZE, inputs[0], outputs[0], [table], (), bilinear=params.bilinear, range=bounds
    )
