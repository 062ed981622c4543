"""Random operators. Element i is a function of the seed and i alone, on every run and machine."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Operand, Operator, dtype_of, require, sizes_of
from transom.graph.onnx.table import rule
from transom.graph.onnx.terms import Term, composed
from transom.graph.sizes import Size, product

_COMMON: dict[str, Any] = {"dtype": np.dtype, "seed": float}
_GAMMA = 0x9E3779B97F4A7C15
_MIXING = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
"""SplitMix64's shifts and multipliers."""


@rule("RandomNormal", (0, 0), **_COMMON, shape=tuple, mean=0.0, scale=1.0)
@rule("RandomNormalLike", **_COMMON, mean=0.0, scale=1.0)
@rule("RandomUniform", (0, 0), **_COMMON, shape=tuple, low=0.0, high=1.0)
@rule("RandomUniformLike", **_COMMON, low=0.0, high=1.0)
def random(context: Context, operator: Operator, like: Operand | None = None) -> Operand:
    attributes = operator.attributes
    shape = attributes["shape"] if like is None else sizes_of(like)
    dtype = attributes["dtype"] or np.dtype(np.float32 if like is None else dtype_of(like))
    require(shape is not None and dtype.kind == "f", "it needs a shape and a float type")
    bits = _bits(context, operator, shape)
    if "Uniform" in operator.op_type:
        low, high = float(attributes["low"]), float(attributes["high"])
        return (_uniform(bits, dtype) * (high - low) + low).to(dtype).operand
    # Box and Muller's transform, of two separate fields of the bits.
    radius = ((1 - _uniform(bits, np.dtype(np.float32))).unary("log") * -2).sqrt()
    mean, scale = float(attributes["mean"]), float(attributes["scale"])
    angle = (bits & 0xFFFFFF).to(np.float32) * (math.tau / 2**24)
    return (radius * angle.unary("cos") * scale + mean).to(dtype).operand


@composed("Bernoulli", **_COMMON)
def bernoulli(operator: Operator, chance: Term) -> Term:
    draws = _uniform(_bits(chance.context, operator, chance.shape), np.dtype(np.float32))
    return (draws < chance.to(np.float32)).to(operator.attributes["dtype"] or chance.dtype)


def _bits(context: Context, operator: Operator, shape: Sequence[Size]) -> Term:
    """SplitMix64's outputs. It starts from the f32 seed's bits, or 2^32 plus the node's place."""
    seed = operator.attributes["seed"]
    start = 2**32 + operator.source.position if seed is None else int(np.float32(seed).view("u4"))
    if context.scope:  # each step of a loop draws afresh
        digest = hashlib.sha256(np.array(context.scope, "<i8").tobytes()).digest()
        start += int.from_bytes(digest[:8], "little")
    gamma = Term(context, np.array(_signed(_GAMMA), np.int64))
    state = gamma.arange(product(shape)) * gamma + _signed(start + _GAMMA)
    for places, factor in _MIXING:
        state = (state ^ _top(state, 64 - places)) * _signed(factor)
    return (state ^ _top(state, 33)).reshape(shape)


def _uniform(bits: Term, dtype: np.dtype[Any]) -> Term:
    """From 0 to below 1, in as many steps as the type can tell apart there."""
    digits = np.finfo(dtype).nmant + 1
    return _top(bits, digits).to(np.promote_types(dtype, np.float32)) * 2.0**-digits


def _top(bits: Term, count: int) -> Term:
    return (bits >> 64 - count) & (1 << count) - 1


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63
