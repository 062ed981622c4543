"""Matrix products and convolutions, each laid out as a batch of multiplications."""

from __future__ import annotations

import math
from typing import Any

from transom.backends.opencl.layout import View, round_up
from transom.backends.opencl.recorders.depthwise import depthwise
from transom.backends.opencl.recorders.finish import finish
from transom.backends.opencl.recorders.movement import copy, dense_output
from transom.backends.opencl.recorders.multiplication import (
    CHUNK_BYTES,
    WORD_BYTES,
    Layout,
    Patches,
    multiplication_for,
    numbering,
)
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.core.window import whole
from transom.ops.linalg.gemmlowp import IntegerProduct
from transom.ops.linalg.matmul import Matmul, Product
from transom.ops.nn.convolution import Conv2d, Convolution
from transom.ops.operation import Call


def _padded_channels(script: Script, x: View) -> View:
    """`x`, or a copy: dense, with its last axis padded to whole words or, if long, whole chunks.

    What the padding holds does not matter, because it meets zeros in the right operand.
    """
    *outer, depth = x.shape
    alignment = 1
    if x.dtype.itemsize == 1:
        alignment = CHUNK_BYTES if depth > CHUNK_BYTES else WORD_BYTES
    if x.is_dense and depth % alignment == 0 and x.offset % alignment == 0:
        return x.reshape(x.shape)
    padded = script.scratch((*outer, round_up(depth, alignment)), x.dtype)
    copy(script, x, padded.select(whole(x.shape)))
    return padded


@RECORDERS.register(Matmul)
def _matmul(script: Script, call: Call[Product], inputs: Views, outputs: Views) -> None:
    params, a, b = call.params, _padded_channels(script, inputs[0]), inputs[1]
    *b_batch, first, second = range(len(b.shape))
    b = b.take([*b_batch, first, second] if params.transpose_b else [*b_batch, second, first])
    b = b.split(second, (1, 1, b.shape[-1]))
    cells = outputs[0].shape[:-1]
    if math.prod(b.shape[:-4]) == 1:  # one b for all: the batch is just more rows
        cells = (*[1] * len(b_batch), math.prod(cells))
        a = a.reshape((cells[-1], a.shape[-1]))
    rows, depth = a.shape[-2:]
    starts = a.take(range(len(a.shape) - 2)).broadcast(cells[:-1])
    patches = Patches(a, call.inputs[0].zero_point, depth, starts, 1, rows, depth, 1, rows)
    layout = Layout(numbering(cells), numbering(()))
    stage = params.stage if isinstance(params, IntegerProduct) else None
    product = multiplication_for(a)(
        script, patches, b, call.inputs[1].zero_point, params.transpose_b, layout
    )
    with dense_output(script, outputs[0]) as out:
        product.record(out, finish(script, out, inputs[2:], stage))


def is_depthwise(call: Call[Any]) -> bool:
    """Whether it is a convolution whose groups have one input channel, too few to fill a tile."""
    return (
        isinstance(call.params, Convolution) and 1 < call.params.groups == call.inputs[0].shape[3]
    )


@RECORDERS.register(Conv2d)
def _conv2d(script: Script, call: Call[Convolution], inputs: Views, outputs: Views) -> None:
    params, groups = call.params, call.params.groups
    if is_depthwise(call):
        depthwise(script, call, [inputs[0], inputs[1].take([1, 2, 0]), *inputs[2:]], outputs)
        return
    _, height, width, channels = inputs[0].shape
    images, out_height, out_width, filters = outputs[0].shape
    x = _padded_channels(script, inputs[0].split(3, (groups, channels // groups)))
    depth, starts = x.shape[-1], x.take([3]).broadcast((groups,))
    patches = Patches(
        x,
        call.inputs[0].zero_point,
        depth,
        starts,
        height,
        width,
        groups * depth,
        out_height,
        out_width,
        params.rows,
        params.columns,
    )
    cells = numbering((images * out_height * out_width, groups)).take([1, 0])
    layout = Layout(cells, numbering((groups, filters // groups)).take([0]))
    weights = inputs[1].split(0, (groups, filters // groups))
    product = multiplication_for(x)(
        script, patches, weights, call.inputs[1].zero_point, "conv2d", layout
    )
    with dense_output(script, outputs[0]) as out:
        ending = finish(script, out, inputs[2:], params.stage, low=params.low, high=params.high)
        product.record(out, ending)
