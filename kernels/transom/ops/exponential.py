"""exp and its relatives for building tables. Decimal arithmetic is correctly rounded, so unlike the
platform's exp it gives every machine the same table."""

from __future__ import annotations

import decimal
from decimal import Decimal

_CONTEXT = decimal.Context(prec=24, rounding=decimal.ROUND_HALF_EVEN, traps=[])
_FLAT = 200.0
"""Past this argument, the functions here are constant at f32's precision."""


def exp(value: float) -> float:
    """`exp` of an argument that is not positive."""
    return float(_CONTEXT.exp(Decimal.from_float(max(value, -_FLAT))))


def sigmoid(value: float) -> float:
    decay = exp(-abs(value))
    return (1 if value >= 0 else decay) / (1 + decay)


def tanh(value: float) -> float:
    if abs(value) < 2**-13:  # the difference below would cancel, and in f32 tanh v is v here
        return value
    decay = exp(-2 * abs(value))
    return (1 - decay if value > 0 else decay - 1) / (1 + decay)
