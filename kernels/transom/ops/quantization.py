"""Between stored and real values, as expressions."""

from __future__ import annotations

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.expr.language import Expr, array, equal, floor, parameter, rint, where

Q8 = (DType.QASYMM8, DType.QASYMM8_SIGNED)


def centred(stored: Expr, spec: TensorSpec) -> Expr:
    """`float(q - z)`."""
    return stored.to(DType.F32) - parameter(spec.zero_point)


def real(stored: Expr, spec: TensorSpec) -> Expr:
    """`float(q - z) * s`, with the scale of the element's channel."""
    steps = centred(stored, spec) if spec.axis is None else stored.to(DType.F32)
    return steps * _by_channel(spec.scales, spec)


def _by_channel(values: HostArray, spec: TensorSpec) -> Expr:
    if spec.axis is None:
        return parameter(values.item())
    return array(values.reshape(-1, *[1] * (spec.rank - 1 - spec.axis)))


def reciprocal_scale(spec: TensorSpec) -> float:
    """`1 / s` in f32."""
    return float(np.float32(1) / np.float32(spec.uniform_scale))


def quantize(values: Expr, out: TensorSpec, rounding: str = "acl") -> Expr:
    """Real values that are not NaN, as stored ones.

    ACL's is `sat(rne(r * (1 / s) + z))`, and ONNX's `sat(rne(r / s) + z)`.
    """
    if rounding == "onnx":
        return _add_zero_point(values / _by_channel(out.scales, out), out)
    steps = values * parameter(reciprocal_scale(out))
    return (steps + parameter(out.zero_point)).round_to(out.dtype)


def quantize_any(values: Expr, out: TensorSpec, rounding: str = "acl") -> Expr:
    """As the quantize kernel does it: the zero point is added after rounding, and NaN gives it."""
    numbers = where(equal(values, values), values, 0)
    if rounding == "onnx":
        return quantize(numbers, out, rounding)
    return _add_zero_point(numbers * _by_channel(1 / out.scales, out), out)


def quantize_half_up(values: Expr, out: TensorSpec) -> Expr:
    """As minimum and maximum do it: `sat(floor(r * (1 / s) + (z + 0.5)))`."""
    steps = values * parameter(reciprocal_scale(out))
    return floor(steps + parameter(out.zero_point + 0.5)).round_to(out.dtype)


def _add_zero_point(steps: Expr, out: TensorSpec) -> Expr:
    return (rint(steps) + parameter(out.zero_point)).round_to(out.dtype)
