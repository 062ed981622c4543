"""Normalization by batch, layer, instance, group, neighbouring channels or length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.graph.onnx import maths
from transom.graph.onnx.footprints import channels_last
from transom.graph.onnx.model import Operator, require, require_inference
from transom.graph.onnx.table import Only
from transom.graph.onnx.terms import Term, composed, compute, where
from transom.graph.sizes import product

_OF_LAYERS: dict[str, Any] = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
_DOUBLE = 11


@composed(
    "BatchNormalization",
    (5, 5),
    widens=True,
    epsilon=1e-5,
    momentum=0.9,
    spatial=Only(1),
    is_test=Only(1),
    training_mode=Only(0),
)
def batch_normalization(operator: Operator, x: Term, *statistics: Term) -> Term:
    # Before opset 14, further outputs are what asks for the batch's own statistics.
    require_inference(trains=any(operator.outputs[1:]))
    require(len({each.shape for each in statistics}) == 1, "statistics differ in size")
    scale, bias, mean, variance = (each.to(np.float64).along(1, x.ndim) for each in statistics)
    factor = scale / (variance + float(operator.attributes["epsilon"])).sqrt()
    return x * factor.to(x.dtype) + (bias - mean * factor).to(x.dtype)


@composed("LayerNormalization", (2, 3), **_OF_LAYERS)
@composed("RMSNormalization SimplifiedLayerNormalization", (2, 2), **_OF_LAYERS)
def layer_normalization(
    operator: Operator, x: Term, scale: Term, bias: Term | None = None
) -> list[Term]:
    axes, epsilon = (
        range(x.axis(operator.attributes["axis"]), x.ndim),
        operator.attributes["epsilon"],
    )
    op = "layer" if operator.op_type == "LayerNormalization" else "rms"
    fits_kernel = x.dtype == scale.dtype != np.float64
    if fits_kernel and not any(x.context.uses(operator, output) for output in (1, 2)):
        return [normalized(x, scale, bias, op, axes, epsilon)]
    wide = x.to(np.promote_types(x.dtype, np.float32))
    means = [wide.reduce("mean", axes, keep=True)] if op == "layer" else []
    centred = wide - means[0] if means else wide
    inverse = 1 / ((centred * centred).reduce("mean", axes, keep=True) + epsilon).sqrt()
    out = (centred * inverse).to(scale.dtype) * scale
    stashed = np.float64 if operator.attributes["stash_type"] == _DOUBLE else np.float32
    return [out if bias is None else out + bias, *(each.to(stashed) for each in (*means, inverse))]


def normalized(
    x: Term, weights: Term | None, bias: Term | None, op: str, axes: Sequence[int], epsilon: float
) -> Term:
    """By the kernel, in the layout that `x` has if the axis is the last one there."""
    order = x.order if tuple(axes) == x.order[-1:] else tuple(range(x.ndim))

    def stored(each: Term) -> Term:
        require(each.ndim <= x.ndim, "its weights or its bias have more axes than its input")
        return each[(None,) * (x.ndim - each.ndim)].transpose(order)

    terms = {"weights": weights and stored(weights), "bias": bias and stored(bias)}
    axis = sorted(map(order.index, axes))
    return compute("normalize", stored(x), op=op, axis=axis, epsilon=epsilon, **terms).untranspose(
        order
    )


@composed("InstanceNormalization", (3, 3), epsilon=1e-5)
def instance_normalization(operator: Operator, x: Term, scale: Term, bias: Term) -> Term:
    scale, bias = scale.along(1, x.ndim), bias.along(1, x.ndim)
    return _standardized(x, range(2, x.ndim), scale, bias, operator.attributes["epsilon"])


@composed("GroupNormalization", (3, 3), epsilon=1e-5, num_groups=int, stash_type=1)
def group_normalization(operator: Operator, x: Term, scale: Term, bias: Term) -> Term:
    order, groups = channels_last(x.ndim), operator.attributes["num_groups"]
    batch, channels, *sides = x.shape
    grouped = x.transpose(order).reshape([batch, product(sides), groups, channels // groups])
    # Before opset 21 they have a value for each group, not each channel.
    scale, bias = scale.reshape([groups, -1]), bias.reshape([groups, -1])
    result = _standardized(grouped, (1, 3), scale, bias, operator.attributes["epsilon"])
    return result.reshape([batch, *sides, channels]).untranspose(order)


def _standardized(x: Term, axes: Sequence[int], scale: Term, bias: Term, epsilon: float) -> Term:
    if x.dtype == np.float64:
        centred = x - x.reduce("mean", axes, keep=True)
        deviation = ((centred * centred).reduce("mean", axes, keep=True) + epsilon).sqrt()
        return centred / deviation * scale + bias
    inputs = (each[(None,) * (x.ndim - each.ndim)].transpose(x.order) for each in (x, scale, bias))
    stored = sorted(map(x.order.index, axes))
    return compute("normalize", *inputs, axis=stored, epsilon=epsilon).untranspose(x.order)


@composed("LpNormalization", widens=True, axis=-1, p=2)
def lp_normalization(operator: Operator, x: Term) -> Term:
    p, axes = operator.attributes["p"], [operator.attributes["axis"]]
    require(p in (1, 2), "p must be 1 or 2")
    total = (abs(x) if p == 1 else x * x).reduce("sum", axes, keep=True)
    return x / where(total.equals(0), 1, total if p == 1 else total.sqrt())


@composed("LRN", widens=True, alpha=1e-4, beta=0.75, bias=1.0, size=int)
def local_response_normalization(operator: Operator, x: Term) -> Term:
    alpha, beta, bias, size = (operator.attributes[n] for n in ("alpha", "beta", "bias", "size"))
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    squares = (x * x).pad(widths)
    total = squares.cut(1, 0, x.shape[1])
    for first in range(1, size):
        total += squares.cut(1, first, first + x.shape[1])
    return x * maths.float_power(total * (alpha / size) + bias, x.like(-beta))
