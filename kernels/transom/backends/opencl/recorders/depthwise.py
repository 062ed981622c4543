"""Convolutions in which each filter reads one channel."""

from __future__ import annotations

from transom.backends.opencl.layout import divisor
from transom.backends.opencl.recorders.finish import finish
from transom.backends.opencl.recorders.images import launch_on_images
from transom.backends.opencl.recorders.movement import dense
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.nn.convolution import Convolution, DepthwiseConv2d
from transom.ops.operation import Call

[DEPTHWISE] = declare("depthwise", "depthwise")


@RECORDERS.register(DepthwiseConv2d)
def depthwise(script: Script, call: Call[Convolution], inputs: Views, outputs: Views) -> None:
    params, x, weights, [out] = call.params, inputs[0], dense(script, inputs[1]), outputs
    ending = finish(script, out, inputs[2:], params.stage, low=params.low, high=params.high)
    launch_on_images(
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
