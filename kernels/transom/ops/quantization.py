"""Between stored and real values, as expressions; and the quantization that holds a range."""

from __future__ import annotations

import math

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest
from transom.core.scalars import round_to_f32
from transom.core.spec import Shape, TensorSpec
from transom.errors import InvalidParamsError
from transom.expr.language import Expr, array, equal, floor, parameter, rint, where

Q8 = (DType.QASYMM8, DType.QASYMM8_SIGNED)
_LARGEST_F32, _SMALLEST_F32 = float(np.finfo(np.float32).max), 2.0**-126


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


def real_bounds(spec: TensorSpec) -> tuple[float, float]:
    """The lowest and highest value that an integer or quantized tensor can stand for."""
    low, high = spec.dtype.bounds
    if not spec.dtype.is_quantized:
        return low, high
    return (low - spec.zero_point) * spec.uniform_scale, (
        high - spec.zero_point
    ) * spec.uniform_scale


def output_holding(
    wanted: OutputRequest,
    shape: Shape,
    low: float,
    high: float,
    like: TensorSpec,
    *,
    finest: bool = False,
) -> TensorSpec:
    """A quantized output for real results from `low` to `high`.

    If the caller said nothing, it is quantized like `like` if that clips none of them, and
    otherwise, or if `finest` says so, with the finest scale that does not.
    """
    out = wanted.resolve(shape, like)
    if not wanted.is_default or wanted.scale is not None or wanted.zero_point is not None:
        return out
    least, greatest = real_bounds(out)
    slack = out.uniform_scale / 2
    if least - slack <= low and high <= greatest + slack and not (finest and (low or high)):
        return out
    (first, last), low, high = out.dtype.bounds, min(low, 0), max(high, 0)
    if not (-low <= _LARGEST_F32 and high <= _LARGEST_F32):
        raise InvalidParamsError(
            "some values in the inputs' range have no real result"
            if math.isnan(low) or math.isnan(high)
            else f"results from {low:g} to {high:g} overflow f32",
            "dequantize the inputs, or give the output a scale, at whose limits results then clip",
        )
    span = (
        (high - low) / (last - first) if out.dtype.is_asymmetric else max(low / first, high / last)
    )
    scale = max(round_to_f32(span), _SMALLEST_F32)
    zero_point = first - round(low / scale) if out.dtype.is_asymmetric else 0
    return TensorSpec(out.dtype, shape, scale, zero_point)


def require_finite_ratio(source: TensorSpec, target: TensorSpec) -> None:
    """Refuse scales so far apart that one step of the input overflows f32 in the output's."""
    if source.uniform_scale / target.uniform_scale > _LARGEST_F32:
        raise InvalidParamsError(
            f"the scale ratio {source.uniform_scale:g} / {target.uniform_scale:g} overflows f32",
            "give the output a larger scale",
        )


def require_finite_reals(spec: TensorSpec) -> None:
    """Refuse a scale at which `real(q)` may overflow."""
    steps = 256**spec.dtype.itemsize - 1
    if spec.dtype.is_quantized and math.isinf(round_to_f32(spec.uniform_scale * steps)):
        raise InvalidParamsError(
            f"at scale {spec.uniform_scale:g} real values overflow f32", "use a smaller scale"
        )
