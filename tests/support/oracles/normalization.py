"""normalize, cumsum and quantize_dynamic."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, each, float_sum, oracle, real

_F32_MAX = Fraction(float(np.finfo(np.float32).max))
_F32_LEAST = Fraction(1, 2**149)


def _root(value):
    return Fraction(
        math.isqrt(value.numerator * value.denominator << 200), value.denominator << 100
    )


@oracle("normalize")
def _normalize(kernel, draw, types, out):
    shape, axes = draw.choice((((2, 19), (1,)), ((2, 70), (1,)), ((3, 2, 4), (0, 2))))
    x, op = draw.tensor(types[0], shape), draw.choice(("layer", "rms", "l2"))
    weights, bias = (draw.tensor(types[0], shape[-1:]) for _ in range(2))
    values, count = real(x), math.prod(shape[axis] for axis in axes)
    centred = values - (op == "layer") * values.sum(axes, keepdims=True) / count
    squares = (centred**2).sum(axes, keepdims=True)
    if op == "l2":
        factors = 1 / each(_root, np.maximum(squares, Fraction(1e-12)))
    else:
        factors = 1 / each(_root, squares / count + Fraction(1e-5))
    largest = abs(values).max(axes, keepdims=True)
    size = (largest * factors + _F32_LEAST / F32_EPS * (1 + factors)) * abs(real(weights))
    slack = 2 * F32_EPS * (count + 8) * (size + abs(real(bias))) + _F32_LEAST
    overflows = (4 * count * largest**2 > _F32_MAX) | (2 * size > _F32_MAX)
    truth = Truth(centred * factors * real(weights) + real(bias), slack, overflows)
    return {"x": x, "weights": weights, "bias": bias, "op": op, "axis": axes}, truth


@oracle("cumsum")
def _cumsum(kernel, draw, types, out):
    x = draw.tensor(types[0], (2, draw.choice((1, 2, 3, 19, 70))))
    exclusive, reverse = draw.chance(0.5), draw.chance(0.5)

    def running(terms):
        step = -1 if reverse else 1
        return terms[:, ::step].cumsum(1)[:, ::step] - exclusive * terms

    arguments, sums = {"x": x, "exclusive": exclusive, "reverse": reverse}, running(real(x))
    if x.dtype.is_float:
        return arguments, float_sum(sums, running(abs(real(x))), x.shape[1], x.dtype)
    return arguments, Truth(sums)


@oracle("quantize_dynamic")
def _quantize_dynamic(kernel, draw, types, out):
    x = draw.tensor(types[0], (draw.choice((1, 3, 70)),))
    values = real(x)
    low, high = min(0, *values), max(0, *values)
    exact = Fraction(high - low, 255)
    # The other two outputs follow from the scale as it is stored.
    scale = Fraction(float(np.float32(exact))) or Fraction(1)
    zero_point = min(-low / scale, 255)
    stored = each(lambda value: min(max(value / scale + zero_point, 0), 255), values)
    return (
        {"x": x},
        Truth(stored, Fraction(1, 2)),
        Truth(np.array(exact if np.float32(exact) else 1, object), F32_EPS * exact),
        Truth(np.array(zero_point, object)),
    )
