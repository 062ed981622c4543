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
from transom.graph.onnx import maths
from transom.graph.onnx.context import Context, common_order
from transom.graph.onnx.footprints import as_row, from_row
from transom.graph.onnx.model import Live, Operand, Operator, dtype_of, require
from transom.graph.onnx.reductions import peak_and_log_sum, softmax_lines
from transom.graph.onnx.shapes import converted
from transom.graph.onnx.table import MANY, rule
from transom.graph.onnx.terms import Term, composed, elementwise, where

_LARGEST_F32 = float(np.finfo(np.float32).max)
_KERNELS = {"Add": "add", "Sum": "add", "Sub": "subtract", "Mul": "multiply"}
_FUNCTIONS = {
    "Elu": "elu",
    "HardSigmoid": "hard_sigmoid",
    "HardSwish": "hard_swish",
    "LeakyRelu": "leaky_relu",
    "Mish": "mish",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Swish": "silu",
    "Tanh": "tanh",
}
_IN_F64 = {"sigmoid": maths.sigmoid, "tanh": maths.tanh}
"""ONNX defines the other activations by function bodies."""


@rule("Cast", folds=True, to=np.dtype, saturate=1, round_mode="up")
def cast_(context: Context, operator: Operator, x: Operand) -> Operand:
    return converted(context, x, operator.attributes["to"])


@rule("CastLike", (2, 2), folds=True, saturate=1, round_mode="up")
def cast_like(context: Context, operator: Operator, x: Operand, like: Operand) -> Operand:
    return converted(context, x, dtype_of(like))


@rule("Add Sub Mul", (2, 2), folds=True)
@rule("Sum", (1, MANY))
def arithmetic(context: Context, operator: Operator, *terms: Operand) -> Operand:
    target = context.target(operator, *terms) if len(terms) == 2 else None
    kernel = _KERNELS[operator.op_type]
    for x, gate in itertools.permutations(terms) if kernel == "multiply" else ():
        if isinstance(x, Live) and isinstance(gate, Live) and _is_sigmoid_of(context, gate, x):
            return _unary(context, x, None, "activation", function="silu")
    if operator.op_type == "Add" and target is None and _ends_convolution(context, terms):
        a, b = (as_row(context, each) for each in terms)
        return from_row(context, combine(context, kernel, a, b))
    return functools.reduce(lambda a, b: combine(context, kernel, a, b, target), terms)


def _ends_convolution(context: Context, terms: Sequence[Operand]) -> bool:
    """Whether one is from a 1-D convolution, which can take on a sum only in its own shape."""
    lines = [each for each in terms if isinstance(each, Live) and each.order == (0, 2, 1)]
    return len(lines) == 2 and any(context.history(x.value, "reshape", "conv2d") for x in lines)


def _is_sigmoid_of(context: Context, gate: Live, x: Live) -> bool:
    return context.sigmoids.get(gate.value) is x.value and gate.order == x.order


def combine(
    context: Context, kernel: str, a: Operand, b: Operand, target: Spec | None = None
) -> Operand:
    """A binary kernel of two operands, or its result if both are constants."""
    policy = {} if kernel in ("minimum", "maximum") else {"policy": "wrap"}
    if target is None:
        return elementwise(
            kernel, Term(context, a), Term(context, b), out=dtype_of(a), **policy
        ).operand
    order = common_order([a, b])
    value = context.apply(kernel, *context.operands([a, b], target, order), out=target, **policy)
    return context.live(value, order)


@composed("Mean", (1, MANY), widens=True)
def mean(operator: Operator, *terms: Term) -> Term:
    return sum(terms[1:], terms[0]) / len(terms)


@composed("PRelu", (2, 2))
def prelu(operator: Operator, x: Term, slope: Term) -> Term:
    return elementwise("prelu", x, slope, out=x.dtype) if x.is_float else where(x < 0, x * slope, x)


@rule("HardSwish Mish Sigmoid Softplus Tanh")
@rule("Elu Swish", alpha=1.0)
@rule("LeakyRelu", alpha=0.01)
@rule("HardSigmoid", alpha=0.2, beta=0.5)
def activation(context: Context, operator: Operator, x: Operand) -> Operand:
    source, function = context.as_live(x), _FUNCTIONS[operator.op_type]
    if dtype_of(x) == np.float64 and function in _IN_F64:
        return _IN_F64[function](Term(context, x)).operand
    target = context.target(operator, source)
    made = _unary(context, source, target, "activation", function=function, **operator.attributes)
    if function == "sigmoid" and source.value.spec.dtype is DType.F32:
        context.sigmoids[made.value] = source.value
    return made


@composed("Gelu com.microsoft.Gelu", approximate="none")
def gelu_(operator: Operator, x: Term) -> Term:
    approximate = operator.attributes["approximate"]
    require(approximate in ("none", "tanh"), "approximate must be none or tanh")
    return gelu(x, by_tanh=approximate == "tanh")


def gelu(x: Term, *, by_tanh: bool) -> Term:
    if x.dtype == np.float64 and by_tanh:
        return x * maths.sigmoid((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))
    return elementwise("activation", x, function="gelu_tanh" if by_tanh else "gelu", out=x.dtype)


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


@composed("LogSoftmax", widens=True, axis=int)
def log_softmax(operator: Operator, x: Term) -> Term:
    """Unlike the kernel's, the result for a nearly certain class keeps its relative precision."""
    lines, axis = softmax_lines(operator, x)
    peak, logarithm = peak_and_log_sum(lines, [axis])
    return (lines - peak - logarithm).reshape(x.shape)


@composed("Softmax", axis=int)
def softmax(operator: Operator, x: Term) -> Term:
    if x.dtype == np.float64:
        return maths.exp(log_softmax(operator, x))
    context, (lines, axis) = x.context, softmax_lines(operator, x)
    target = context.target(operator, x.operand)
    if target is not None:
        # The kernel adds the zero point before it rounds, so an odd one would move ties. No result
        # is negative, so the even one below loses nothing, and QuantizeLinear then corrects it.
        target = Spec(target.dtype, None, target.scale, target.zero_point // 2 * 2)
    made = _unary(context, lines.operand, target, "softmax", axis=lines.order.index(axis))
    return Term(context, made).reshape(x.shape)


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
