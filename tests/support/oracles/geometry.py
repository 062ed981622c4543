"""remap and warp."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, each, oracle, real, surround


def _bilinear(x, px, py):
    """At positions from -1 to before the side, in a border of zeros."""
    padded = surround(real(x), 0)

    def at(px, py):
        left, top = math.floor(px), math.floor(py)
        rows, columns = (np.array([1 - f, f]) for f in (py - top, px - left))
        return rows @ padded[top + 1 : top + 3, left + 1 : left + 3] @ columns

    largest = Fraction(abs(padded).max())
    overflows = 2 * largest > float(np.finfo(np.float32).max)
    return Truth(each(at, px, py), 6 * F32_EPS * largest + Fraction(2**-147), overflows)


@oracle("remap")
def _remap(kernel, draw, types, out):
    x = draw.tensor(types[0], (draw.choice((1, 2, 14)), draw.choice((1, 2, 23))))
    py, px = (draw.random.integers(-256, 256 * side, (3, 19)) / 256 for side in x.shape)
    if not types[1].is_float:
        py, px = np.floor(py), np.floor(px)
    arguments = {"x": x, "map_x": px.astype(types[1].dtype), "map_y": py.astype(types[2].dtype)}
    return arguments, _bilinear(x, each(Fraction, px), each(Fraction, py))


@oracle("warp")
def _warp(kernel, draw, types, out):
    """The matrix has few bits and w is a power of two, so the positions are exact."""
    x, w = draw.tensor(types[0], (14, 23)), draw.choice((1, 2))
    matrix = draw.random.integers([0, 0, -64], 33, (2, 3)) / 64
    if not types[1].is_float:
        matrix = np.array([[1, 0, -1], [0, 2, 1]])
    i, j = np.indices((5, 19))
    px, py = (each(Fraction, (m[0] * j + m[1] * i + m[2]) / w) for m in matrix)
    matrix = matrix if w == 1 else np.vstack([matrix, [0, 0, w]])
    return {"x": x, "matrix": matrix.astype(types[1].dtype), "size": i.shape}, _bilinear(x, px, py)
