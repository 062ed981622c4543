"""Kernels that move data."""

from fractions import Fraction

import numpy as np

from support.oracles.base import Truth, oracle, real, surround


@oracle("concatenate", "depth_concatenate")
def _concatenate(kernel, draw, types, out):
    tensors = [draw.tensor(types[0], (1, 3, 19)) for _ in range(draw.integer(1, 3))]
    blocks = list(map(real, tensors))
    if kernel == "depth_concatenate":
        tensors.append(draw.tensor(types[0], (1, 1, 17)))
        blocks.append(surround(real(tensors[-1])[0], 0)[None])
    return {"tensors": tensors}, Truth(np.concatenate(blocks))


_MOVES = {
    "transpose": ({}, np.transpose),
    "reshape": ({"shape": -1}, np.ravel),
    "slice": ({"step": -2}, lambda values: values[::-2, ::-2]),
}


@oracle(*_MOVES)
def _move(kernel, draw, types, out):
    x, (params, move) = draw.tensor(types[0], (3, 19)), _MOVES[kernel]
    return {"x": x, **params}, Truth(move(real(x)))


@oracle("pad")
def _pad(kernel, draw, types, out):
    x = draw.tensor(types[0], (3, 19))
    limit = real(draw.tensor(types[0], (1,))).item()
    value = draw.choice((0, real(x)[0, 0], real(x)[1, 1], limit, limit, draw.choice((-1, 1e39))))
    value = 0 if draw.is_tame else value if isinstance(value, int) else float(value)
    return {"x": x, "widths": 1, "value": value}, Truth(surround(real(x), Fraction(value)))
