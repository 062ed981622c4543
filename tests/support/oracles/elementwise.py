"""Element-wise kernels."""

import math
import operator
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, clipped, each, oracle, real, scale_of
from transom import Spec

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


_FUNCTIONS = {
    "relu": lambda v: max(v, 0),
    "clamp": lambda v: v,
    "leaky_relu": lambda v: v if v > 0 else v / 100,
    "hard_sigmoid": lambda v: min(max(v / 5 + Fraction(1, 2), 0), 1),
    "hard_swish": lambda v: v * min(max(v + 3, 0), 6) / Fraction(6),
    "sigmoid": lambda v: Fraction(1 + math.tanh(v / 2)) / 2,
    "tanh": lambda v: Fraction(math.tanh(v)),
    "silu": lambda v: v * Fraction(1 + math.tanh(v / 2)) / 2,
}


@oracle("activation")
def _activation(kernel, draw, types, out, function):
    x = draw.tensor(types[0], (37,))
    values = each(_FUNCTIONS[function], real(x))
    slack = 2 * F32_EPS * (abs(values) + function.startswith("hard"))
    if function in ("sigmoid", "tanh", "silu"):
        slack = Fraction(5e-7) + Fraction(2e-6) * abs(values)
        if x.dtype.is_quantized and function != "silu":
            values = np.minimum(values, 1 - Fraction(1, 256 if function == "sigmoid" else 128))
    return {"x": x, "function": function}, Truth(values, slack)


@oracle("quantize")
def _quantize(kernel, draw, types, out):
    x, wanted = draw.tensor(types[0], (37,)), draw.spec(out)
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
