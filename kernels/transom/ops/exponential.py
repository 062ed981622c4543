"""exp and its relatives, for building tables. They use IEEE arithmetic alone, so unlike the
platform's exp they give every machine the same bits. They are good to about 1e-15."""

from __future__ import annotations

import math

import numpy as np

from transom.core.dtypes import HostArray

_LN2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # short, so that its multiples are exact
_LN2_LOW = float.fromhex("0x1.a39ef35793c76p-33")
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_FLAT = 200.0
"""Past this argument, the functions here are constant at f32's precision."""


def decay(values: HostArray) -> HostArray:
    """`exp(-|v|)` in f64."""
    argument = -np.minimum(np.abs(values, dtype=np.float64), _FLAT)
    doublings = np.rint(argument / _LN2_HIGH)
    rest = argument - doublings * _LN2_HIGH - doublings * _LN2_LOW
    total = np.zeros_like(rest)
    for coefficient in _SERIES:
        total = total * rest + coefficient
    return np.asarray(np.ldexp(total, doublings.astype(np.int32)))


def sigmoid(values: HostArray) -> HostArray:
    small = decay(values)
    return np.asarray(np.where(values >= 0, 1, small) / (1 + small))


def tanh(values: HostArray) -> HostArray:
    small = np.square(decay(values))
    # Near 0 the difference would cancel, and at f32's precision tanh v is v there.
    return np.where(np.abs(values) < 2**-13, values, np.copysign((1 - small) / (1 + small), values))
