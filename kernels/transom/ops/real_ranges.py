"""The real values that a quantization can hold, and the quantization that holds a range."""

from __future__ import annotations

import math

import numpy as np

from transom.core.request import OutputRequest
from transom.core.scalars import round_to_f32
from transom.core.spec import Shape, TensorSpec
from transom.errors import InvalidParamsError

_LARGEST_F32, _SMALLEST_F32 = float(np.finfo(np.float32).max), 2.0**-126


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
