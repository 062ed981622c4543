"""Attention, and the product with weights in blocks."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, each, float_sum, oracle, steps
from transom import Tensor

_F32_MAX = Fraction(float(np.finfo(np.float32).max))
_F32_LEAST = Fraction(1, 2**149)


@oracle("attention")
def _attention(kernel, draw, types, out):
    """Two queries of depth 4, which makes the scale a half."""
    keys = draw.length(types[0])
    q, k, v = (draw.tensor(types[0], (1, *shape)) for shape in ((2, 4), (keys, 4), (keys, 2)))
    if draw.chance(0.5):  # extreme values under ordinary weights
        q, k = (Tensor(draw.random.uniform(-2, 2, x.shape).astype(x.dtype.dtype)) for x in (q, k))
    mask = draw.tensor(types[3], (2, keys))
    added = steps(mask) if mask.dtype.is_float else 0
    is_kept = mask.dtype.is_float | (mask.numpy() != 0)
    scores = steps(q)[0] @ steps(k)[0].T / 2 + added
    largest = (abs(steps(q)[0]) @ abs(steps(k)[0]).T + abs(added)).max()
    values = np.zeros((1, 2, 2), object)
    for row, kept in enumerate(is_kept):
        if kept.any():
            distances = scores[row, kept] - scores[row, kept].max()
            powers = each(lambda t: Fraction(math.exp(max(t, -200))), distances)
            values[0, row] = powers @ steps(v)[0, kept] / powers.sum()
    size = abs(steps(v)).max()
    slack = 2 * F32_EPS * (6 * largest + keys + 200) * size + keys * _F32_LEAST
    overflows = max(largest * (1 + 8 * F32_EPS), size + slack) > _F32_MAX
    return {"q": q, "k": k, "v": v, "mask": mask}, Truth(values, slack, overflows)


@oracle("gemm_blockwise")
def _blockwise(kernel, draw, types, out):
    depth, bits = draw.length(types[0]), draw.choice((4, 8))
    blocks = 2, math.ceil(depth / 16)
    shapes = (1, depth), (*blocks, 2 * bits), blocks, blocks, (2,)
    a, b, scales, zero_points, bias = map(draw.tensor, types, shapes)
    weights = np.empty((depth, 2), object)
    for k, n in np.ndindex(weights.shape):
        block = int.from_bytes(b.numpy()[n, k // 16].tobytes(), "little")
        stored = (block >> k % 16 * bits) % 2**bits - int(zero_points.numpy()[n, k // 16])
        weights[k, n] = stored * Fraction(float(scales.numpy()[n, k // 16]))
    magnitude = abs(steps(a)) @ abs(weights) + abs(steps(bias))
    truth = float_sum(steps(a) @ weights + steps(bias), magnitude, depth + 2, "f32")
    arguments = {"a": a, "b": b, "scales": scales, "zero_points": zero_points, "bias": bias}
    overflows = truth.overflows | (abs(weights).max(0) > _F32_MAX)
    return arguments | {"bits": bits}, truth._replace(overflows=overflows)
