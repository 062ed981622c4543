"""Kernels that read an image where their data says."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, oracle, real

HALF = Fraction(1, 2)


def _image(draw, dtype):
    return draw.tensor(dtype, (draw.choice((1, 2, 9)), draw.choice((1, 5, 17))))


def _eighths(draw, low, high, shape):
    """Coordinates from which positions come out exactly in f32."""
    return (draw.random.integers(8 * low, 8 * high, shape, endpoint=True) / 8).astype(np.float32)


def _hat(position, length):
    """Each pixel's weight."""
    return np.array([max(1 - abs(position - pixel), 0) for pixel in range(length)], object)


def _blended(x, values, roundings):
    return Truth(np.array(values, object), roundings * F32_EPS * (abs(real(x)).max() + HALF**120))


def _sides(box, x):
    x1, y1, x2, y2 = map(Fraction, box.tolist())
    return (y1, y2, x.shape[0]), (x1, x2, x.shape[1])


@oracle("grid_sample")
def _grid_sample(kernel, draw, types, out):
    x, grid = _image(draw, types[0]), _eighths(draw, -1.5, 1.5, (1, 9, 2))

    def weights(coordinate, length):
        return _hat(((Fraction(coordinate) + 1) * length - 1) / 2, length)

    height, width = x.shape
    values = [weights(v, height) @ real(x) @ weights(u, width) for u, v in grid[0].tolist()]
    return {"x": x, "grid": grid}, _blended(x, [values], 4)


@oracle("roi_align")
def _roi_align(kernel, draw, types, out):
    x = _image(draw, types[0])
    boxes = np.sort(_eighths(draw, 0, 1, (2, 2, 2)) * np.float32(x.shape[::-1]), 1).reshape(2, 4)

    def weights(a, b, length):
        step, matrix = (b - a) / 2, np.zeros((2, length), object)
        for cell, sample in np.ndindex(2, count := math.ceil(step)):
            position = a - HALF + (cell + (sample + HALF) / count) * step
            matrix[cell] += _hat(min(max(position, 0), length - 1), length) / Fraction(count)
        return matrix

    sides = [_sides(box, x) for box in boxes]
    values = [weights(*rows) @ real(x) @ weights(*columns).T for rows, columns in sides]
    return {"x": x, "boxes": boxes, "size": 2}, _blended(x, values, 8 * (sum(x.shape) + 8))


@oracle("roi_pool")
def _roi_pool(kernel, draw, types, out):
    x, boxes = _image(draw, types[0]), np.sort(_eighths(draw, 0, 12, (3, 2, 2)), 1).reshape(3, 4)

    def bins(a, b, length):
        first, last = math.floor(a + HALF), math.floor(b + HALF)
        middle = first + Fraction(last + 1 - first, 2)
        return slice(first, math.ceil(middle)), slice(math.floor(middle), last + 1)

    values = [
        [[max(real(x)[i, j].flat, default=0) for j in bins(*columns)] for i in bins(*rows)]
        for rows, columns in (_sides(box, x) for box in boxes)
    ]
    return {"x": x, "boxes": boxes, "size": 2}, Truth(np.array(values, object))


@oracle("crop_resize")
def _crop_resize(kernel, draw, types, out):
    x, boxes = _image(draw, types[0]), _eighths(draw, 0, 1, (2, 4))

    def weights(a, b, length):
        first, last = (math.floor(end * (length - 1) + HALF) for end in (a, b))
        pixels = np.linspace(first, last, abs(last - first) + 1).round().astype(int)
        matrix = np.zeros((4, length), object)
        matrix[:, pixels] = [_hat(Fraction(i * len(pixels), 4), len(pixels)) for i in range(4)]
        return matrix

    sides = [_sides(box, x) for box in boxes]
    values = [weights(*rows) @ real(x) @ weights(*columns).T for rows, columns in sides]
    return {"x": x, "boxes": boxes, "size": 4}, _blended(x, values, 4)


@oracle("argmax_pool2d")
def _argmax_pool2d(kernel, draw, types, out):
    x = _image(draw, types[0])
    cells = list(real(x).flat)
    index = cells.index(largest := max(cells))
    return {"x": x}, *(Truth(np.full((1, 1), each, object)) for each in (largest, index))
