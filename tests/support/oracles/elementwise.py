"""Element-wise kernels."""

import math
import operator
from decimal import Decimal
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, clipped, each, oracle, real, scale_of, steps
from transom import Spec, Tensor

_BINARY = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
    "absolute_difference": lambda a, b: abs(a - b),
}


@oracle(*_BINARY)
def _binary(kernel, draw, types, out):
    a, b = draw.tensor(types[0], (5, 1)), draw.tensor(types[1], (19,))
    if out:
        return {"a": a, "b": b, "out": out}, Truth(steps(a) * steps(b))
    values = each(_BINARY[kernel], real(a), real(b))
    is_integer = not a.dtype.is_float and not a.dtype.is_quantized
    if is_integer and a.dtype is b.dtype and kernel in ("add", "subtract", "multiply"):
        values = clipped(values, a)
    return {"a": a, "b": b}, Truth(values)


@oracle("compare")
def _compare(kernel, draw, types, out):
    a, b = draw.tensor(types[0], (5, 1)), draw.tensor(types[1], (19,))
    op = draw.choice(("eq", "ne", "lt", "le", "gt", "ge"))
    # A quantized value is what dequantize makes of it: an f32.
    rounded = _nearest_f32 if a.dtype.is_quantized else (lambda v: v)
    holds = each(lambda x, y: 255 * getattr(operator, op)(rounded(x), rounded(y)), real(a), real(b))
    return {"a": a, "b": b, "op": op}, Truth(holds)


def _nearest_f32(value):
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 2**24), exponent - 24)


def _sigmoid(v):
    return Fraction(1 + math.tanh(v / 2)) / 2


def _softplus(v):
    return max(v, 0) + Fraction(math.log1p(math.exp(-abs(v))))


_FUNCTIONS = {
    "relu": lambda v: max(v, 0),
    "clamp": lambda v: v,
    "leaky_relu": lambda v: v if v > 0 else v / 100,
    "hard_sigmoid": lambda v: min(max(v / 5 + Fraction(1, 2), 0), 1),
    "hard_swish": lambda v: v * min(max(v + 3, 0), 6) / Fraction(6),
    "sigmoid": _sigmoid,
    "tanh": lambda v: Fraction(math.tanh(v)),
    "silu": lambda v: v * _sigmoid(v),
    "gelu": lambda v: v * Fraction(math.erfc(-v / math.sqrt(2))) / 2,
    "gelu_tanh": lambda v: v * _sigmoid(math.sqrt(8 / math.pi) * (v + 0.044715 * float(v) ** 3)),
    "elu": lambda v: v if v > 0 else Fraction(math.expm1(v)),
    "softplus": _softplus,
    "mish": lambda v: v * Fraction(math.tanh(_softplus(v))),
}
_PIECEWISE = ("relu", "clamp", "leaky_relu", "hard_sigmoid", "hard_swish")


@oracle("activation")
def _activation(kernel, draw, types, out, function=None):
    x, function = draw.tensor(types[0], (37,)), function or draw.choice(list(_FUNCTIONS))
    values = each(_FUNCTIONS[function], real(x))
    slack = 2 * F32_EPS * (abs(values) + function.startswith("hard"))
    if function not in _PIECEWISE:
        slack = Fraction(5e-7) + Fraction(2e-6) * abs(values)
    if function in ("sigmoid", "tanh") and x.dtype.is_quantized:
        levels = 2**15 if x.dtype == "qsymm16" else 256 if function == "sigmoid" else 128
        values = np.minimum(values, 1 - Fraction(1, levels))
    return {"x": x, "function": function}, Truth(values, slack)


@oracle("quantize")
def _quantize(kernel, draw, types, out):
    x = draw.tensor(types[0], (37,))
    if out == "qsymm8_per_channel":
        wanted = draw.tensor(out, (37,)).spec
        values = each(lambda v, s: min(max(v, -128 * s), 127 * s), real(x), scale_of(wanted))
        return {"x": x, "out": wanted}, Truth(values)
    wanted = draw.spec(out)
    # ACL's requantization cancels in f32 two terms of about z times the ratio of the scales.
    cancelled = abs(x.zero_point) * min(scale_of(x), 256**out.itemsize * scale_of(wanted))
    return {"x": x, "out": wanted}, Truth(clipped(real(x), wanted), 2 * F32_EPS * cancelled)


@oracle("dequantize")
def _dequantize(kernel, draw, types, out):
    x = draw.tensor(types[0], (2, 19))
    return {"x": x}, Truth(real(x))


@oracle("cast")
def _cast(kernel, draw, types, out):
    x = draw.tensor(types[0], (37,))
    values = real(x) if out.is_float else clipped(each(math.trunc, real(x)), Spec(out))
    return {"x": x, "out": out}, Truth(values)


_UNARY = {
    "abs": abs,
    "negative": operator.neg,
    "sign": lambda v: (v > 0) - (v < 0),
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
    "sqrt": math.sqrt,
    "reciprocal": lambda v: 1 / Fraction(v),
    "rsqrt": lambda v: 1 / math.sqrt(v),
    "exp": lambda v: Decimal(float(min(max(v, -800), 800))).exp(),
    "log": math.log,
    "erf": math.erf,
    "sin": math.sin,
    "cos": math.cos,
}


def _precision(tensor):
    info = np.finfo(np.float64 if tensor.dtype == "f64" else np.float32)
    return Fraction(float(info.eps)), Fraction(float(info.smallest_subnormal))


def _without_zeros(tensor, change=np.asarray):
    return Tensor(np.where(tensor.numpy() == 0, 1, change(tensor.numpy())))


@oracle("unary")
def _unary(kernel, draw, types, out, function=None):
    x, is_partial = draw.tensor(types[0], (37,)), ("sqrt", "reciprocal", "rsqrt", "log")
    if x.dtype.is_quantized:  # its range has values that these have no result for
        function = draw.choice([name for name in _UNARY if name not in is_partial])
    elif (function := function or draw.choice(list(_UNARY))) in is_partial:
        x = _without_zeros(x, np.abs)
    reals = each(_nearest_f32, real(x)) if x.dtype.is_quantized else real(x)
    values = each(lambda v: Fraction(_UNARY[function](v)), reals)
    is_exact = function in list(_UNARY)[:6]
    eps, least = _precision(x)
    slack = 0 if is_exact else 2 * eps * (abs(values) + (function in ("sin", "cos")))
    return {"x": x, "function": function}, Truth(values, slack + least * (function == "exp"))


@oracle("power")
def _power(kernel, draw, types, out):
    a = _without_zeros(draw.tensor(types[0], (5, 1)))
    b = Tensor(draw.random.integers(-6, 7, 19), types[1])
    values = each(operator.pow, real(a), real(b))
    eps, least = _precision(a)
    return {"a": a, "b": b}, Truth(values, 8 * eps * abs(values) + least)


_DIVISIONS = {
    "divide": lambda a, b: Fraction(a) / b,
    "floor_divide": operator.floordiv,
    "fmod": lambda a, b: a - b * math.trunc(Fraction(a) / b),
    "mod": operator.mod,
}


@oracle("divide")
def _divide(kernel, draw, types, out, op=None):
    a, b = draw.tensor(types[0], (5, 1)), _without_zeros(draw.tensor(types[1], (19,)))
    op = op or draw.choice(list(_DIVISIONS))
    values = each(_DIVISIONS[op], real(a), real(b))
    rounds_first = op == "divide" and a.dtype == "s64"
    return {"a": a, "b": b, "op": op}, Truth(values, abs(values) * Fraction(rounds_first, 2**51))


@oracle("bitwise")
def _bitwise(kernel, draw, types, out):
    a, b = draw.tensor(types[0], (5, 1)), draw.tensor(types[1], (19,))
    (low, high), bits = a.dtype.bounds, 8 * a.dtype.itemsize
    functions = {
        "and": operator.and_,
        "or": operator.or_,
        "xor": operator.xor,
        "left_shift": lambda v, n: v << (n if 0 <= n < bits else bits),
        "right_shift": lambda v, n: v >> (n if 0 <= n < bits else bits),
    }
    op = draw.choice(list(functions))
    values = (each(functions[op], real(a), real(b)) - low) % (high - low + 1) + low
    return {"a": a, "b": b, "op": op}, Truth(values)


@oracle("where")
def _where(kernel, draw, types, out):
    condition, a = draw.tensor(types[0], (5, 1)), draw.tensor(types[1], (19,))
    b = Tensor(a.numpy()[::-1], a.dtype, a.scale, a.zero_point)
    values = np.where(condition.numpy(), real(a), real(b))
    return {"condition": condition, "a": a, "b": b}, Truth(values)


@oracle("prelu")
def _prelu(kernel, draw, types, out):
    x, slope = draw.tensor(types[0], (5, 1)), draw.tensor(types[1], (19,))
    return {"x": x, "slope": slope}, Truth(np.where(real(x) > 0, real(x), real(x) * real(slope)))


@oracle("decode_boxes")
def _decode_boxes(kernel, draw, types, out):
    anchors = draw.tensor(types[0], (19, 4))
    deltas = Tensor(draw.random.uniform(-4, 4, (19, 4)), "f32")
    (lower, upper), (shift, growth) = (np.split(real(each), 2, 1) for each in (anchors, deltas))
    centre = (lower + upper) / 2 + shift * (upper - lower)
    reach = each(lambda v: Fraction(math.exp(v)), growth) * (upper - lower) / 2
    largest = 64 * abs(real(anchors)).max(1, keepdims=True)
    slack = 8 * F32_EPS * largest + Fraction(1, 2**140)
    truth = Truth(np.hstack([centre - reach, centre + reach]), slack, largest > 2**127)
    return {"anchors": anchors, "deltas": deltas}, truth
