"""The scalar rules that definitions share, in NumPy and free of platform-defined casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.errors import InvalidParamsError

f32 = np.float32


def saturate(values: Any, dtype: DType) -> HostArray:
    """Whole numbers, as integers or floats but never NaN, clamped into a type of up to 32 bits."""
    values = np.asarray(values)
    wide = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
    return np.asarray(np.clip(wide, *dtype.bounds)).astype(dtype.dtype)


def wrap(values: Any, dtype: DType) -> HostArray:
    """The low bits of integers."""
    return np.asarray(values).astype(dtype.dtype)


def round_half_away(values: HostArray) -> HostArray:
    """f32 values rounded to whole numbers with ties away from zero, as f64."""
    wide = np.asarray(values, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def fma(a: Any, b: Any, c: Any) -> HostArray:
    """`a * b + c` for f32 operands, rounded once."""
    product, addend = np.float64(a) * np.float64(b), np.float64(c)  # the product is exact
    total = np.asarray(product + addend)
    # Rounding to f64 and then to f32 can go wrong at a tie. Rounding to odd first cannot.
    from_addend = total - product
    error = (product - (total - from_addend)) + (addend - from_addend)
    inexact_and_even = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    odd = np.nextafter(total, np.copysign(np.inf, error))
    return np.where(inexact_and_even, odd, total).astype(f32)


def centred(stored: HostArray, spec: TensorSpec) -> HostArray:
    """`float(q - z)`."""
    return np.asarray(stored.astype(np.int32) - spec.zero_point, f32)


def real(stored: HostArray, spec: TensorSpec) -> HostArray:
    """`float(q - z) * s`."""
    return np.asarray(centred(stored, spec) * f32(spec.uniform_scale))


def reciprocal_scale(spec: TensorSpec) -> float:
    """`1 / s` in f32."""
    return float(f32(1) / f32(spec.uniform_scale))


def quantize(values: HostArray, spec: TensorSpec) -> HostArray:
    """`sat(rne(r * (1 / s) + z))`: the zero point is added before rounding."""
    return saturate(
        np.rint(values * f32(reciprocal_scale(spec)) + f32(spec.zero_point)), spec.dtype
    )


def require_finite_ratio(source: TensorSpec, target: TensorSpec) -> None:
    """Refuse scales so far apart that one step of the input overflows f32 in the output's."""
    if source.uniform_scale / target.uniform_scale > float(np.finfo(f32).max):
        raise InvalidParamsError(
            f"the scale ratio {source.uniform_scale:g} / {target.uniform_scale:g} overflows f32",
            "give the output a larger scale",
        )


def require_finite_reals(spec: TensorSpec) -> None:
    """Refuse a scale at which `real(q)` overflows, for formulas in which that could give NaN."""
    if spec.dtype.is_quantized and spec.uniform_scale * 255 > float(np.finfo(f32).max):
        raise InvalidParamsError(
            f"at scale {spec.uniform_scale:g} real values overflow f32", "use a smaller scale"
        )


def quantize_real(values: Any, spec: TensorSpec) -> HostArray:
    """`sat(rne(r * (1 / s)) + z)`: the zero point is added after rounding, and NaN gives it."""
    with np.errstate(over="ignore"):
        steps = np.rint(np.asarray(values, f32) * f32(reciprocal_scale(spec))).astype(np.float64)
    return saturate(np.where(np.isnan(steps), 0, steps) + spec.zero_point, spec.dtype)


def minimum(a: Any, b: Any) -> HostArray:
    """The smaller value, where a NaN wins and -0 is below +0."""
    return np.asarray(np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b)))


def maximum(a: Any, b: Any) -> HostArray:
    """The larger value, where a NaN wins and -0 is below +0."""
    return np.asarray(np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b)))


def clamp(values: HostArray, low: float, high: float) -> HostArray:
    """`min(max(v, low), high)` for f32."""
    return minimum(maximum(values, f32(low)), f32(high))
