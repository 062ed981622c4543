"""Edges, corners, descriptors and tracking, pixel by pixel."""

import itertools
import math

import numpy as np

from support.oracles.base import Truth, oracle, steps, surround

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
    for each in sorted(found, reverse=True) if order == "strongest" else found:
        if len(kept) < limit and all(math.dist(each[1:], other[1:]) >= distance for other in kept):
            kept.append(each)
    listed = np.array(kept + [(0, -1, -1)] * (limit - len(kept)), object)
    arguments = {"x": x, "limit": limit, "order": order, "min_distance": distance}
    return arguments, Truth(listed[:, :0:-1]), Truth(listed[:, 0]), Truth(len(kept))
