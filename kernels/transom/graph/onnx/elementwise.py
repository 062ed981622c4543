"""Operators that work element by element, or along one axis."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.spec import Spec
from transom.graph.onnx.context import Context, common_order
from transom.graph.onnx.model import Live, Operand, Operator, require, sizes_of
from transom.graph.onnx.shapes import flattened, require_inference, reshaped
from transom.graph.onnx.table import MANY, Only, rule
from transom.ops.params import normalise_axis

_LARGEST_F32 = float(np.finfo(np.float32).max)
_KERNELS = {"Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply"}
_FUNCTIONS = {
    "HardSigmoid": "hard_sigmoid",
    "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}


@rule("Add Sub Mul", (2, 2), folds=True)
@rule("Sum", (1, MANY))
def arithmetic(context: Context, operator: Operator, *terms: Operand) -> Operand:
    target = context.target(operator, *terms) if len(terms) == 2 else None
    kernel = _KERNELS[operator.op_type]
    for x, gate in itertools.permutations(terms) if kernel == "multiply" else ():
        if isinstance(x, Live) and isinstance(gate, Live) and _is_sigmoid_of(context, gate, x):
            return _unary(context, x, None, "activation", function="silu")
    return functools.reduce(lambda a, b: combine(context, kernel, a, b, target), terms)


def _is_sigmoid_of(context: Context, gate: Live, x: Live) -> bool:
    return context.sigmoids.get(gate.value) is x.value and gate.order == x.order


def combine(
    context: Context, kernel: str, a: Operand, b: Operand, target: Spec | None = None
) -> Operand:
    """A binary kernel of two operands, or its result if both are constants."""
    if not isinstance(a, Live) and not isinstance(b, Live):
        a, b = context.constant(a, "its input"), context.constant(b, "its input")
        context.spend(
            np.result_type(a, b).itemsize * math.prod(np.broadcast_shapes(a.shape, b.shape))
        )
        return np.asarray(getattr(np, kernel)(a, b))
    order = common_order([a, b])
    policy = {} if kernel in ("minimum", "maximum") else {"policy": "wrap"}
    operands = context.operands([a, b], target, order)
    value = context.apply(kernel, *operands, out=target or operands[0].spec.dtype, **policy)
    return context.live(value, order)


@rule("HardSwish Sigmoid Tanh")
@rule("LeakyRelu", alpha=0.01)
@rule("HardSigmoid", alpha=0.2, beta=0.5)
def activation(context: Context, operator: Operator, x: Operand) -> Operand:
    source, function = context.as_live(x), _FUNCTIONS[operator.op_type]
    target = context.target(operator, source)
    made = _unary(context, source, target, "activation", function=function, **operator.attributes)
    if function == "sigmoid" and source.value.spec.dtype is DType.F32:
        context.sigmoids[made.value] = source.value
    return made


@rule("Relu", commutes=True)
@rule("Clip", (1, 3), commutes=True, min=-_LARGEST_F32, max=_LARGEST_F32)
def clip(context: Context, operator: Operator, x: Operand, *limits: Operand | None) -> Operand:
    if operator.outputs[0] in context.absorbed:
        return x
    bounds = constant_bounds(operator, limits)
    source = context.as_live(x)
    if bounds is None or not (source.real or source.value.spec.dtype is DType.F32):
        limits = limits if operator.op_type == "Clip" else (np.zeros((), source.value.spec.dtype),)
        for kernel, limit in zip(("maximum", "minimum"), limits, strict=False):
            x = x if limit is None else combine(context, kernel, x, limit)
        return x
    low, high = bounds
    if source.real and _covers(source.value.spec, low, high):
        return x
    target = context.target(operator, source)
    return _unary(context, source, target, "activation", function="clamp", min=low, max=high)


def constant_bounds(
    operator: Operator, limits: Sequence[Operand | None]
) -> tuple[float, float] | None:
    """The range of a Relu or a Clip, if its inputs after the first are plain numbers."""
    if operator.op_type == "Relu":
        return 0.0, math.inf
    bounds = [operator.attributes["min"], operator.attributes["max"]]
    for side, limit in enumerate(limits):
        if isinstance(limit, np.ndarray) and limit.size == 1 and limit.dtype.kind == "f":
            bounds[side] = float(limit.item())
        elif limit is not None:
            return None
    return min(bounds), bounds[1]  # ONNX lets max win over a larger min


@rule("Softmax", axis=int)
def softmax(context: Context, operator: Operator, x: Operand) -> Operand:
    source, axis, by_axis = context.as_live(x), operator.attributes["axis"], operator.opset >= 13
    axis = normalise_axis((-1 if by_axis else 1) if axis is None else axis, len(source.sizes))
    target = context.target(operator, source)
    if target is not None:
        # The kernel adds the zero point before it rounds, so an odd one would move ties. No result
        # is negative, so the even one below loses nothing, and QuantizeLinear then corrects it.
        target = Spec(target.dtype, None, target.scale, target.zero_point // 2 * 2)
    if by_axis or all(size == 1 for size in source.sizes[axis + 1 :]):
        return _unary(context, source, target, "softmax", axis=source.order.index(axis))
    rows = _unary(context, flattened(context, source, axis), target, "softmax")
    return reshaped(context, rows, source.sizes)


@rule(
    "BatchNormalization",
    (5, 5),
    epsilon=1e-5,
    momentum=0.9,
    spatial=Only(1),
    is_test=Only(1),
    training_mode=Only(0),
)
def batch_normalization(
    context: Context, operator: Operator, x: Operand, *statistics: Operand
) -> Operand:
    # Before opset 14, further outputs are what asks for the batch's own statistics.
    require_inference(trains=any(operator.outputs[1:]))
    rank = len(sizes_of(x))
    scale, bias, mean, variance = (
        context.constant(each, "each statistic").astype(np.float64).reshape(-1, *[1] * (rank - 2))
        for each in statistics
    )
    require(scale.shape == bias.shape == mean.shape == variance.shape, "statistics differ in size")
    factor = scale / np.sqrt(variance + operator.attributes["epsilon"])
    source = context.as_live(x)
    dtype = np.float32 if source.real else source.value.spec.dtype.dtype
    require(dtype != np.float16, "float16 values are not supported")  # a mean would cancel badly
    scaled = combine(context, "multiply", source, factor.astype(dtype))
    return combine(context, "add", scaled, (bias - mean * factor).astype(dtype))


def _unary(context: Context, x: Operand, target: Spec | None, kernel: str, **params: Any) -> Live:
    source = context.as_live(x)
    [value] = context.operands([source], target, source.order)
    result = context.apply(kernel, value, out=target, **params)
    return context.live(result, source.order, source.sizes)


def _covers(spec: Spec, low: float, high: float) -> bool:
    """Whether no value of a quantized spec lies outside the bounds."""
    steps = np.array(spec.dtype.bounds, np.float32) - spec.zero_point
    lowest, highest = steps * np.asarray(spec.scale, np.float32)
    return bool(low <= lowest and highest <= high)
