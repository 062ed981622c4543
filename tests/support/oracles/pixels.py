"""The vision kernels that work pixel by pixel."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, clipped, each, float_sum, oracle, steps


@oracle("add_weighted")
def _add_weighted(kernel, draw, types, out):
    a, b = (draw.tensor(dtype, (19,)) for dtype in types)
    alpha, beta, gamma = (Fraction(draw.integer(-2048, 2048), 1024) for _ in range(3))
    arguments = {"a": a, "b": b, "alpha": float(alpha), "beta": float(beta), "gamma": float(gamma)}
    terms = steps(a) * alpha, steps(b) * beta, gamma
    total, size = sum(terms), sum(map(abs, terms))
    if a.dtype.is_float:
        return arguments, float_sum(total, size, 3, "f32")
    return arguments, Truth(clipped(total, a), size * F32_EPS)


@oracle("threshold")
def _threshold(kernel, draw, types, out):
    x = draw.tensor(types[0], (40,))
    level = draw.choice(x.tolist())
    return {"x": x, "threshold": level}, Truth(each(lambda v: 255 * (v > level), steps(x)))


@oracle("polar")
def _polar(kernel, draw, types, out):
    gx, gy = (draw.tensor(dtype, (40,)) for dtype in types)
    roots = each(lambda n: (math.isqrt(4 * n) + 1) // 2, steps(gx) ** 2 + steps(gy) ** 2)
    turns = np.arctan2(gy.numpy(), gx.numpy(), dtype=float) / math.tau * 256 % 256
    # Within the approximation's error of the wrap, either end is right.
    slack = np.where(abs(turns - 255.5) < 0.1, 256, Fraction(1, 14))
    angles = each(Fraction, np.where(turns > 255.5, turns - 256, turns))
    return {"gx": gx, "gy": gy}, Truth(clipped(roots, gx)), Truth(angles, slack)
