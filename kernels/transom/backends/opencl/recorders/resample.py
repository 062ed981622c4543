"""Resampling: a filter along each axis in turn, or up to four taps at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from transom.backends.opencl.layout import View, ceil_div, divisor, stored_range
from transom.backends.opencl.recorders.images import launch_on_images
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.operation import Call
from transom.ops.vision.resample import Resample, Resampling
from transom.ops.vision.separable import Filtering

[SAMPLE] = declare("sample", "sample")
[FILTER_AXIS] = declare("separable", "filter_axis")


@RECORDERS.register(Resample)
def _resample(script: Script, call: Call[Any], inputs: Views, outputs: Views) -> None:
    (_separable if isinstance(call.params, Filtering) else _sample)(script, call, inputs, outputs)


def _separable(script: Script, call: Call[Filtering], inputs: Views, outputs: Views) -> None:
    params, x = call.params, dense(script, inputs[0])

    def filter_axis(source: View, target: View, axis: int) -> None:
        table = (params.rows if axis == -3 else params.columns).table(params.sums)
        entries = np.column_stack([table.first, table.counts, table.weights.view(np.int32)])
        inner = math.prod(target.shape[axis + 1 :])
        count = target.size // max(inner, 1) * ceil_div(inner, 4)
        script.launch_items(
            FILTER_AXIS,
            count,
            [target, source, script.table(entries)],
            count=count,
            x_type=source.type,
            x_offset=source.offset,
            out_type=target.type,
            out_offset=target.offset,
            length=source.shape[axis],
            outputs=divisor(target.shape[axis]),
            inner=inner,
            quads=divisor(ceil_div(inner, 4)),
            entry_size=entries.shape[1],
            sums=params.sums.upper(),
            scale=params.scale,
            range=stored_range(call.output),
        )

    first, second = (-3, -2) if params.rows_first else (-2, -3)
    with dense_output(script, outputs[0]) as out:
        shape = (*x.shape[:first], out.shape[first], *x.shape[first + 1 :])
        between = script.scratch(shape, params.between.dtype)
        filter_axis(x, between, first)
        filter_axis(between, out, second)


def _sample(script: Script, call: Call[Resampling], inputs: Views, outputs: Views) -> None:
    params = call.params
    per_axis = [
        np.stack([taps.first, taps.second, taps.weights.view(np.int32)], axis=1)
        for taps in (params.rows, params.columns)
    ]
    table, bounds = script.table(np.concatenate(per_axis)), stored_range(call.output)
    launch_on_images(
        script, SAMPLE, inputs[0], outputs[0], [table], (), bilinear=params.bilinear, range=bounds
    )
