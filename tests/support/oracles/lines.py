"""Kernels along an axis."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, each, float_sum, oracle, real, scale_of, steps


@oracle("softmax")
def _softmax(kernel, draw, types, out):
    x = draw.tensor(types[0], (2, draw.choice((1, 2, 19, 600))))
    scores = real(x)
    powers = each(lambda t: Fraction(math.exp(max(t, -200))), scores - scores.max(1, keepdims=True))
    values = powers / powers.sum(1, keepdims=True)
    slack = (x.shape[1] + 200) * F32_EPS * values + Fraction(1, 2**125)
    if x.dtype.is_quantized:
        values = np.minimum(values, Fraction(255, 256))
    return {"x": x}, Truth(values, slack)


@oracle("reduce")
def _reduce(kernel, draw, types, out, op):
    count = draw.choice((1, 2, 3, 9)) if op == "prod" else draw.length(types[0])
    axis = draw.integer(0, 1)
    x = draw.tensor(types[0], (2, count) if axis else (count, 2))
    arguments, stored, scale = {"x": x, "op": op, "axis": axis}, steps(x), scale_of(x)
    if op == "prod":
        return arguments, _product(x, axis)
    if op in ("min", "max", "argmin", "argmax"):
        return arguments, Truth(getattr(stored, op)(axis) * (1 if "arg" in op else scale))
    terms = stored**2 if op == "sum_square" else stored
    total, divisor = terms.sum(axis) * scale, Fraction(count if op == "mean" else 1)
    if x.dtype.is_float:
        return arguments, float_sum(total, abs(terms).sum(axis), count, x.dtype, divisor)
    # A quantized total is rounded to f32 before it is scaled.
    return arguments, Truth(total / divisor, x.dtype.is_quantized * F32_EPS * abs(total / divisor))


def _product(x, axis):
    values = real(x).prod(axis)
    if not x.dtype.is_float and not x.dtype.is_quantized:
        return Truth(values)
    info, sizes = np.finfo(np.float64 if x.dtype == "f64" else np.float32), abs(real(x))
    eps, least, most = (Fraction(float(v)) for v in (info.eps, info.smallest_subnormal, info.max))
    # Any partial product may underflow, and the factors above 1 then magnify what it lost.
    largest = np.maximum(sizes, 1).prod(axis)
    slack = 2 * x.shape[axis] * (eps * abs(values) + least * largest)
    return Truth(values, slack, largest * (1 + 16 * eps) > most)


@oracle("top_k")
def _top_k(kernel, draw, types, out):
    x, largest = draw.tensor(types[0], (draw.choice((3, 19, 600)),)), draw.chance(0.5)
    values = real(x)
    best = sorted(range(len(values)), key=values.__getitem__, reverse=largest)[:3]
    return {"x": x, "k": 3, "largest": largest}, Truth(values[best]), Truth(np.array(best))
