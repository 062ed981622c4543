"""Kernels that take or make indices, one element at a time."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np

from support.oracles.base import Truth, float_sum, oracle, real
from transom import Tensor

_OPS = {
    "replace": lambda old, new: new,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "min": min,
    "max": max,
}


def _indices(draw, dtype, size, shape):
    return draw.random.integers(max(-size, dtype.bounds[0]), size, shape).astype(dtype.dtype)


@oracle("expand_dims", "squeeze")
def _unit_axis(kernel, draw, types, out):
    x = draw.tensor(types[0], (3, 1, 19))
    return {"x": x, "axis": -2}, Truth(getattr(np, kernel)(real(x), -2))


@oracle("tile")
def _tile(kernel, draw, types, out):
    x = draw.tensor(types[0], (3, 7))
    return {"x": x, "repeats": [2, 1, 3]}, Truth(np.tile(real(x), (2, 1, 3)))


@oracle("gather")
def _gather(kernel, draw, types, out):
    x, indices = draw.tensor(types[0], (5, 9)), _indices(draw, types[1], 5, 7)
    return {"x": x, "indices": indices}, Truth(real(x).take(indices, 0))


@oracle("scatter")
def _scatter(kernel, draw, types, out, op):
    x, indices = draw.tensor(types[0], (3, 2)), _indices(draw, types[1], 3, (5, 1))
    if op == "multiply" and x.dtype.is_float:  # a longer product may leave the range on the way
        indices = draw.random.permutation(3).astype(indices.dtype)[:, None]
    stored = draw.tensor(types[0], (len(indices), 2)).numpy()
    updates = Tensor(stored, x.dtype, x.scale, x.zero_point)
    values, magnitudes = real(x), abs(real(x))
    for [row], update in zip(indices, real(updates), strict=True):
        values[row] = list(map(_OPS[op], values[row], update))
        magnitudes[row] += abs(update)
    sums = x.dtype.is_float and op in ("add", "subtract")
    truth = float_sum(values, magnitudes, len(indices), x.dtype) if sums else Truth(values)
    return {"x": x, "indices": indices, "updates": updates, "op": op}, truth


def overlap(a, b):
    """The intersection of two boxes over their union."""
    spans = [[sorted(map(Fraction, box[axis::2])) for axis in (0, 1)] for box in (a, b)]
    sides = (min(p[1], q[1]) - max(p[0], q[0]) for p, q in zip(*spans, strict=True))
    common = math.prod(max(side, 0) for side in sides)
    return common and common / (sum(math.prod(q - p for p, q in box) for box in spans) - common)


@oracle("non_max_suppression")
def _suppression(kernel, draw, types, out):
    boxes, scores = draw.random.integers(-6, 7, (19, 4)), draw.tensor(types[1], (19,))
    kept, values, corners = [], real(scores), boxes.tolist()
    for index in sorted(range(19), key=lambda index: -values[index]):
        if all(overlap(corners[index], corners[other]) <= Fraction(1, 4) for other in kept):
            kept.append(index)
    indices = list(itertools.islice(itertools.chain(kept, itertools.repeat(-1)), 15))
    arguments = {"boxes": boxes.astype(types[0].dtype), "scores": scores, "iou_threshold": 0.25}
    return arguments | {"k": 15}, Truth(np.array(indices)), Truth(min(len(kept), 15))
