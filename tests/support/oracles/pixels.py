"""The vision kernels that work pixel by pixel."""

import math
from bisect import bisect
from collections import Counter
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


@oracle("lookup")
def _lookup(kernel, draw, types, out):
    x, table = draw.tensor(types[0], (40,)), draw.tensor(types[1], (draw.choice((1, 9, 256)),))
    entries = list(steps(table))
    picked = each(lambda v: entries[min(max(v, 0), len(entries) - 1)], steps(x))
    return {"x": x, "table": table}, Truth(picked)


@oracle("histogram")
def _histogram(kernel, draw, types, out):
    x = draw.tensor(types[0], draw.choice([(1, 1), (19, 37), (300, 300)]))
    counts = Counter(x.numpy().ravel().tolist())
    return {"x": x}, Truth(np.array([counts[level] for level in range(256)], object))


@oracle("equalize_histogram")
def _equalize_histogram(kernel, draw, types, out):
    x = draw.tensor(types[0], draw.choice([(1, 1), (19, 17)]))
    values = sorted(x.numpy().ravel().tolist())
    above = values[values.count(values[0]) :]
    spread = each(lambda v: Fraction(255 * bisect(above, v), len(above)) if above else v, steps(x))
    return {"x": x}, Truth(spread, 512 * F32_EPS)


@oracle("convert_color")
def _convert_color(kernel, draw, types, out):
    """BT.601, from its weights of red and blue. The kernel's factors have three decimals."""
    red, blue = Fraction(299, 1000), Fraction(114, 1000)
    source, target = draw.choice((("rgb", "gray"), ("rgb", "yuv444"), ("yuv444", "rgb")))
    x = draw.tensor(types[0], (2, 19, 3) if source == "rgb" else (6, 19))
    if source == "rgb":
        r, g, b = np.moveaxis(steps(x), -1, 0)
        values = y = red * r + (1 - red - blue) * g + blue * b
        if target == "yuv444":
            u, v = (b - y) / (1 - blue), (r - y) / (1 - red)
            values = np.vstack([16 + y * 219 / 255, 128 + u * 112 / 255, 128 + v * 112 / 255])
    else:
        y, u, v = np.split(steps(x), 3)
        y = np.maximum(y - 16, 0) * Fraction(255, 219)
        r, b = (y + (c - 128) * (1 - weight) * 255 / 112 for c, weight in ((v, red), (u, blue)))
        values = np.stack([r, (y - red * r - blue * b) / (1 - red - blue), b], -1)
    slack = Fraction(1, 100 if target == "gray" else 4)
    return {"x": x, "source": source, "target": target}, Truth(clipped(values, x), slack)
