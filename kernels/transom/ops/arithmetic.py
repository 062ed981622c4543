"""The scalar rules that definitions share, in NumPy and free of platform-defined casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.expr.evaluation import apply, maximum, minimum
from transom.expr.evaluation import fma as fma
from transom.expr.evaluation import saturate as saturate
from transom.ops import quantization

f32 = np.float32


def wrap(values: Any, dtype: DType) -> HostArray:
    """The low bits of integers."""
    return np.asarray(values).astype(dtype.dtype)


def round_half_away(values: HostArray) -> HostArray:
    """f32 values rounded to whole numbers with ties away from zero, as f64."""
    wide = np.asarray(values, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def real(stored: HostArray, spec: TensorSpec) -> HostArray:
    """`float(q - z) * s`."""
    return apply(lambda q: quantization.real(q, spec), stored, output=DType.F32)


def quantize_real(values: Any, spec: TensorSpec, rounding: str = "acl") -> HostArray:
    """What the quantize kernel gives."""
    reals = np.asarray(values, f32)
    return apply(lambda r: quantization.quantize_any(r, spec, rounding), reals, output=spec.dtype)


def clamp(values: HostArray, low: float, high: float) -> HostArray:
    """`min(max(v, low), high)` for f32."""
    return minimum(maximum(values, f32(low)), f32(high))
