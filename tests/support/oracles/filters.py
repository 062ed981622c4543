"""The neighbourhood filters."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import Truth, float_sum, oracle, steps

MODES = {"reflect_101": "reflect", "replicate": "edge", "constant": "constant"}
DERIVATIVES = {
    3: ([1, 2, 1], [-1, 0, 1], [1, -2, 1]),
    7: ([1, 6, 15, 20, 15, 6, 1], [-1, -4, -5, 0, 5, 4, 1], [1, 2, -1, -4, -1, 2, 1]),
}


def _windows(draw, dtype, size):
    """The arguments of an image with a border, and the cells around each of its pixels."""
    x, border = draw.tensor(dtype, draw.choice([(1, 1), (2, 5), (9, 8)])), draw.choice(list(MODES))
    zero = {"constant_values": Fraction(0)} if border == "constant" else {}
    padded = np.pad(steps(x), [(n // 2, (n - 1) // 2) for n in size], MODES[border], **zero)
    cells = np.lib.stride_tricks.sliding_window_view(padded, size)
    return {"x": x, "border": border, "value": 0}, cells.reshape(*x.shape, -1)


def _weighted(cells, weights, is_float, divisor=1):
    terms = cells * np.array(weights, object).ravel()
    if is_float:
        return float_sum(terms.sum(-1), abs(terms).sum(-1), terms.shape[-1], "f32", divisor)
    return Truth(terms.sum(-1) / Fraction(divisor))


@oracle("filter2d")
def _filter2d(kernel, draw, types, out):
    size, divisor = draw.choice([(1, 1), (3, 3), (2, 5)]), draw.choice((1, 1, 2, 9))
    (arguments, cells), weights = _windows(draw, types[0], size), draw.tensor(types[1], size)
    truth = _weighted(cells, steps(weights), any(t.is_float for t in types), divisor)
    return arguments | {"weights": weights, "divisor": divisor}, truth


@oracle("blur")
def _blur(kernel, draw, types, out):
    kind, size = draw.choice([("gaussian", 3), ("gaussian", 5), ("box", 3), ("box", 17)])
    taps = [1 if kind == "box" else math.comb(size - 1, i) for i in range(size)]
    arguments, cells = _windows(draw, types[0], (size, size))
    truth = _weighted(cells, np.outer(taps, taps).tolist(), types[0].is_float, sum(taps) ** 2)
    return arguments | {"kind": kind, "size": size}, truth


@oracle("sobel")
def _sobel(kernel, draw, types, out):
    size, (dy, dx) = draw.choice((3, 7)), divmod(draw.integer(1, 8), 3)
    arguments, cells = _windows(draw, types[0], (size, size))
    weights = np.outer(DERIVATIVES[size][dy], DERIVATIVES[size][dx]).tolist()
    truth = _weighted(cells, weights, types[0].is_float)
    return arguments | {"dx": dx, "dy": dy, "size": size}, truth


@oracle("rank_filter")
def _rank_filter(kernel, draw, types, out):
    size, op = draw.choice([(3, 3), (5, 5), (2, 9)]), draw.choice(("min", "max", "median"))
    arguments, cells = _windows(draw, types[0], size)
    rank = {"min": 0, "max": -1, "median": math.prod(size) // 2}[op]
    return arguments | {"op": op, "size": size}, Truth(np.sort(cells, -1)[..., rank])
