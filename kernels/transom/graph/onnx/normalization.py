"""Normalization by batch, instance, group, neighbouring channels or length."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.graph.onnx import maths
from transom.graph.onnx.footprints import channels_last
from transom.graph.onnx.model import Operator, require
from transom.graph.onnx.shapes import require_inference
from transom.graph.onnx.table import Only
from transom.graph.onnx.terms import Term, composed, compute, where
from transom.graph.sizes import product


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
