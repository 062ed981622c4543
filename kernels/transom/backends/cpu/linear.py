"""A quicker quantized sum or difference, used only where it provably gives the same bytes.

The defined arithmetic rounds four times. Two fused multiply-adds on the stored values take about
half as long, and can differ from it only next to a tie. Two bytes make just 65,536 pairs, so a
candidate is simply tried on all of them.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from transom import _native
from transom.backends.cpu.launches import storage
from transom.core.dtypes import HostArray
from transom.ops.operation import Call
from transom.ops.quantization import Q8, reciprocal_scale

_SIGNS = {"add": 1, "subtract": -1}
_LEAST_ELEMENTS = 1 << 16
"""A smaller call would need too many runs to repay the trials."""
_LARGEST_FACTOR = 1 << 20
"""Keeps every intermediate within what the micro-kernel can round."""
_NUDGES = [
    (1 + a * 2.0**-23, 1 + b * 2.0**-23, offset * 2.0**-16)
    for a, b, offset in itertools.product((0, 1, -1), repeat=3)
]
"""About one last place on each constant, which may take a near tie to the other side."""


def find_linear_kernel(
    target: _native.Target, call: Call[Any], defined: _native.Map
) -> _native.Map | None:
    """A kernel that agrees with `defined` on every input, if one of the candidates does."""
    out, sign = call.output, _SIGNS.get(call.operation.name)
    if sign is None or out.dtype not in Q8 or out.size < _LEAST_ELEMENTS:
        return None
    a, b = call.inputs
    a_factor, b_factor = (spec.uniform_scale * reciprocal_scale(out) for spec in (a, b))
    if max(a_factor, b_factor) > _LARGEST_FACTOR:
        return None
    expected, lowest = _on_every_pair(defined), out.dtype.bounds[0]
    for a_nudge, b_nudge, offset_nudge in _NUDGES:
        factors = np.array([a_factor * a_nudge, sign * b_factor * b_nudge], np.float32).tolist()
        at_zero = factors[0] * (a.zero_point - lowest) + factors[1] * (b.zero_point - lowest)
        floats = [*factors, out.zero_point - at_zero + offset_nudge]
        rows = _native.RowOperation(target, "linear", [storage(out.dtype)] * 3, floats, [], b"")
        candidate = _native.Map(target, rows)
        if _on_every_pair(candidate) == expected:
            return candidate
    return None


def _on_every_pair(kernel: _native.Map) -> bytes:
    results = np.empty(1 << 16, np.uint8)
    kernel.run(_every_pair(), [results], ())
    return results.tobytes()


@functools.cache
def _every_pair() -> list[HostArray]:
    return list(np.indices((256, 256), np.uint8).reshape(2, -1))
