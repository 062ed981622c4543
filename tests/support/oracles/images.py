"""Image kernels."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, float_sum, oracle, real, scale_of, steps


@oracle("integral_image")
def _integral_image(kernel, draw, types, out):
    x = draw.tensor(types[0], draw.choice([(1, 1), (19, 37), (2, 600), (600, 2)]))
    return {"x": x}, Truth(steps(x).cumsum(0).cumsum(1))


@oracle("pool2d", "pool3d")
def _pool(kernel, draw, types, out, op):
    height = draw.choice((1, 2, 3, 19 if types[0].is_float else 300))
    sides = (height, height) if kernel == "pool2d" else (3, height, -(-height // 3))
    x, count = draw.tensor(types[0], (*sides, 2)), math.prod(sides)
    arguments, cells = {"x": x, "op": op}, steps(x).reshape(*[1] * len(sides), -1, 2)
    if op == "max":
        return arguments, Truth(cells.max(-2) * scale_of(x))
    if x.dtype.is_float:
        return arguments, float_sum(cells.sum(-2), abs(cells).sum(-2), count, "f32", count)
    return arguments, Truth(
        cells.sum(-2) * scale_of(x) / Fraction(count), 256 * F32_EPS * scale_of(x)
    )


@oracle("resize")
def _resize(kernel, draw, types, out):
    old, new = ([draw.choice((1, 2, 14, 23)) for _ in "hw"] for _ in range(2))
    x, interpolation = draw.tensor(types[0], tuple(old)), draw.choice(("nearest", "bilinear"))
    rows, columns = map(_weights, old, new, [interpolation] * 2)
    # Bilinear weights come from positions in f32.
    slack = (interpolation == "bilinear") * (2 * sum(old) + 4) * F32_EPS
    largest = abs(real(x)).max() + (2**-124 if x.dtype.is_float else 256 * scale_of(x))
    truth = Truth(rows @ real(x) @ columns.T, slack * Fraction(largest))
    return {"x": x, "size": new, "interpolation": interpolation}, truth


def _weights(old, new, interpolation):
    matrix = np.zeros((new, old), object)
    for index, row in enumerate(matrix):
        centre = Fraction((2 * index + 1) * old, 2 * new)
        position = math.floor(centre) if interpolation == "nearest" else centre - Fraction(1, 2)
        first, weight = divmod(position, 1)
        row[max(first, 0)] += 1 - weight
        row[min(first + 1, old - 1)] += weight
    return matrix
