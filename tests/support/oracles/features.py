"""Edges, corners, descriptors and tracking, pixel by pixel."""

import itertools
import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, each, oracle, steps, surround

SIDES = [(1, 1), (2, 35), (9, 8), (12, 37)]
AROUND = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]


@oracle("fast_score")
def _fast_score(kernel, draw, types, out):
    x = draw.tensor(types[0], draw.choice(SIDES))
    near = itertools.product(range(-3, 4), repeat=2)
    ring = sorted((s for s in near if round(math.hypot(*s)) == 3), key=lambda s: math.atan2(*s))
    pixels, scores = steps(x), np.zeros(x.shape, object)
    for row, column in itertools.product(*(range(3, side - 3) for side in x.shape)):
        rises = [pixels[row + i, column + j] - pixels[row, column] for i, j in ring] * 2
        best = max(max(min(rises[k : k + 9]), -max(rises[k : k + 9])) for k in range(16)) - 1
        scores[row, column] = best * (best >= 10)
    return {"x": x}, Truth(scores)


@oracle("suppress_non_maxima")
def _suppress_non_maxima(kernel, draw, types, out):
    x = draw.tensor(types[0], draw.choice(SIDES))
    padded, kept = surround(steps(x), 0), steps(x)
    for row, column in np.ndindex(x.shape):
        kept[row, column] *= all(
            kept[row, column] > padded[row + 1 + i, column + 1 + j] for i, j in AROUND
        )
    return {"x": x}, Truth(kept)


@oracle("find_points")
def _find_points(kernel, draw, types, out):
    x, limit = draw.tensor(types[0], draw.choice(SIDES)), draw.choice((1, 7, 500))
    order, distance = draw.choice(("raster", "strongest")), draw.choice((0, 2, 3.5))
    found = [(value, *place) for place, value in np.ndenumerate(steps(x)) if value > 0]
    kept = []
    for point in sorted(found, reverse=True) if order == "strongest" else found:
        if len(kept) < limit and all(math.dist(point[1:], other[1:]) >= distance for other in kept):
            kept.append(point)
    listed = np.array(kept + [(0, -1, -1)] * (limit - len(kept)), object)
    arguments = {"x": x, "limit": limit, "order": order, "min_distance": distance}
    return arguments, Truth(listed[:, :0:-1]), Truth(listed[:, 0]), Truth(len(kept))


def sobel(pixels, mode):
    padded = np.pad(pixels, 1, mode)
    smooth_down, smooth_across = (a[:-2] + 2 * a[1:-1] + a[2:] for a in (padded, padded.T))
    return smooth_down[:, 2:] - smooth_down[:, :-2], (
        smooth_across[:, 2:] - smooth_across[:, :-2]
    ).T


@oracle("canny")
def _canny(kernel, draw, types, out):
    x, low = draw.tensor(types[0], draw.choice(SIDES)), draw.choice((0, 4, 300))
    gx, gy = sobel(steps(x), "edge")
    sizes, candidates = surround(abs(gx) + abs(gy), 0), {}
    for row, column in np.ndindex(x.shape):
        octant = round(math.atan2(gy[row, column], gx[row, column]) / (math.pi / 4)) % 4
        i, j = [(0, 1), (1, 1), (1, 0), (1, -1)][octant]
        before, own, after = (sizes[row + 1 + k * i, column + 1 + k * j] for k in (-1, 0, 1))
        if own > max(low, before) and (own > after or (own == after and not i * j)):
            candidates[row, column] = own
    edges = np.zeros(x.shape, object)
    reached = [place for place, size in candidates.items() if size > 3 * low]
    for row, column in reached:
        if candidates.pop((row, column), None):
            edges[row, column] = 255
            reached += [(row + i, column + j) for i, j in AROUND]
    return {"x": x, "low": low, "high": 3 * low}, Truth(edges)


@oracle("harris_score")
def _harris_score(kernel, draw, types, out):
    x, block = draw.tensor(types[0], draw.choice(SIDES)), draw.choice((3, 31))
    gx, gy = sobel(steps(x).astype(np.int64), "reflect")
    padded = (np.pad(product, block // 2, "reflect") for product in (gx * gx, gx * gy, gy * gy))
    squares = (np.lib.stride_tricks.sliding_window_view(p, (block, block)) for p in padded)
    a, b, c = (s.sum((2, 3)).astype(object) / Fraction(1020 * block) ** 2 for s in squares)
    scores = a * c - b * b - (a + c) ** 2 / 25
    return {"x": x, "block": block}, Truth(scores, 4 * F32_EPS * (a + c) ** 2)


@oracle("hog")
def _hog(kernel, draw, types, out):
    """With two shades every angle is a multiple of 45 degrees, for which polar is exact."""
    x = (draw.random.random((17, 26)) < draw.choice((0.02, 0.5))) * draw.choice((1, 255))
    padded, cells = np.pad(x, 1, "edge"), np.zeros((2, 3, 9))
    for row, column in np.ndindex(16, 24):
        gx = padded[row + 1, column + 2] - padded[row + 1, column]
        gy = padded[row + 2, column + 1] - padded[row, column + 1]
        first, share = divmod(math.degrees(math.atan2(gy, gx)) / 20 + 0.5, 1)
        for bin_, part in ((first, 1 - share), (first + 1, share)):
            cells[row // 8, column // 8, int(bin_) % 9] += round(math.hypot(gx, gy)) * part
    blocks = np.stack([cells[:, at : at + 2].ravel() for at in range(2)])[np.newaxis]
    clipped = (blocks / (np.linalg.norm(blocks, axis=-1, keepdims=True) + 3.6)).clip(0, 0.2)
    truth = clipped / (np.linalg.norm(clipped, axis=-1, keepdims=True) + 0.001)
    return {"x": x.astype(np.uint8)}, Truth(each(Fraction, truth), 8 * F32_EPS)


@oracle("optical_flow")
def _optical_flow(kernel, draw, types, out):
    """Waves that move by a known step."""
    step, (down, across) = draw.random.uniform(-3, 3, 2), np.indices((70, 90))
    previous, current = (
        np.uint8(128.5 + 63 * (np.sin((across - dx) / 4) + np.sin((down - dy) / 5)))
        for dx, dy in ((0, 0), step)
    )
    points = draw.random.uniform(20, 50, (4, 2)).astype(types[2].dtype)
    arguments = {"previous": previous, "current": current, "points": points}
    return arguments, Truth(each(Fraction, points + step), Fraction(1, 20)), Truth(np.ones(4, int))
