"""How the sums of every integer product become its outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.errors import InvalidParamsError
from transom.expr.evaluation import evaluate
from transom.expr.formula import trace
from transom.expr.language import (
    Expr,
    add_saturating,
    array,
    clamp,
    maximum,
    parameter,
    rescale,
    rint,
    where,
)
from transom.ops.arithmetic import f32, saturate
from transom.ops.kernel import ParamValues
from transom.ops.params import Integer, Reals
from transom.ops.rounding import ROUNDING
from transom.ops.sampling import Sampler

CLAMP_PARAMS = (
    Integer("qmin", "The lowest stored value of a quantized output.", default=None),
    Integer("qmax", "The highest stored value of a quantized output.", default=None),
)
OFFSET = Reals(
    "offset",
    "A real bias, which need not be a multiple of the inputs' scales: one, or one per channel.",
    default=None,
)
STAGE_PARAMS = (*CLAMP_PARAMS, ROUNDING, OFFSET)


@dataclass(frozen=True, eq=False, slots=True)
class OutputStage:
    """ACL's fixed-point multipliers and shifts: one of each, or one per index of the last axis.

    Multipliers lie in [0, 2^31) and shifts in [-31, 63]; a positive shift is to the right.
    `low` and `high` lie within the output's type.
    """

    multipliers: npt.NDArray[np.int32]
    shifts: npt.NDArray[np.int32]
    zero_point: int
    low: int
    high: int

    @classmethod
    def create(
        cls, multipliers: npt.ArrayLike, shifts: npt.ArrayLike, out: TensorSpec, params: ParamValues
    ) -> OutputStage:
        """A stage for shifts of any size, clamped by the params `qmin` and `qmax`."""
        factors, places = np.broadcast_arrays(multipliers, shifts)
        # A left shift may saturate only where the multiplier is at least a half, so that takes what
        # it can of the shift. Past 63 places a right shift leaves 0.
        moved = np.clip(-places, 0, 31 - np.frexp(factors)[1])
        return cls(
            np.where(places > 63, 0, factors << moved).astype(np.int32),
            np.clip(places + moved, -31, 63).astype(np.int32),
            out.zero_point,
            *stored_range(out.dtype, params),
        )

    @classmethod
    def of_factors(cls, factors: HostArray, out: TensorSpec, params: ParamValues) -> OutputStage:
        """The stage that multiplies by these finite f32 values."""
        fractions, exponents = np.frexp(factors)
        return cls.create(np.ldexp(fractions, 31).astype(np.int64), -exponents, out, params)

    def table(self) -> HostArray:
        """Rows of a multiplier and a shift."""
        return np.stack([self.multipliers, self.shifts], axis=1)

    def select(self, columns: range) -> OutputStage:
        multipliers, shifts = (select_columns(v, columns) for v in (self.multipliers, self.shifts))
        return replace(self, multipliers=multipliers, shifts=shifts)

    def apply(self, out: DType, sums: Expr, bias: Expr | None = None) -> Expr:
        """The stored values for sums in s32 or s64."""
        # A single value has no axis, so that it broadcasts to a scalar too.
        multipliers, shifts = (array(each.squeeze()) for each in (self.multipliers, self.shifts))
        if sums.dtype is DType.S32:
            steps = rescale(sums, 0 if bias is None else bias, multipliers, shifts)
        else:
            totals = sums if bias is None else add_saturating(sums, bias.to(DType.S64))
            steps = _rescale_s64(totals, multipliers.to(DType.S64), shifts.to(DType.S64))
        # Clamping before the zero point is added keeps the sum from overflowing.
        bounds = self.low - self.zero_point, self.high - self.zero_point, self.zero_point
        low, high, zero_point = (parameter(each, DType.S32) for each in bounds)
        return (clamp(steps, low, high) + zero_point).to(out)


def _rescale_s64(totals: Expr, multipliers: Expr, shifts: Expr) -> Expr:
    value = where(shifts < 0, totals.to(DType.S32).to(DType.S64) << maximum(-shifts, 0), totals)
    # Apart, the products of the lowest 31 bits and of the rest fit 64 bits.
    lower = ((value & (2**31 - 1)) * multipliers + 2**30) >> 31
    value = (value >> 31) * multipliers + lower
    halves = (value + (value >> 63)) >> maximum(shifts - 1, 0)  # a negative tie goes down
    return where(shifts > 0, (halves + 1) >> 1, value).to(DType.S32)


@dataclass(frozen=True, eq=False, slots=True)
class FloatStage:
    """`float(sum) * scale + offset` in f32, with as many finite scales as offsets.

    A quantized output rounds that to even, adds the zero point and clamps, as ONNX does.
    """

    scales: npt.NDArray[np.float32]
    offsets: npt.NDArray[np.float32]
    zero_point: int = 0
    low: int = 0
    high: int = 0

    def table(self) -> HostArray:
        """Rows of the bits of a scale and an offset."""
        return np.stack([self.scales, self.offsets], axis=1).view(np.int32)

    def select(self, columns: range) -> FloatStage:
        scales, offsets = (select_columns(v, columns) for v in (self.scales, self.offsets))
        return replace(self, scales=scales, offsets=offsets)

    def apply(self, out: DType, sums: Expr) -> Expr:
        """The stored values for sums in s64."""
        values = sums.to(DType.F32) * array(self.scales) + array(self.offsets)
        if out.is_float:
            return values
        stored = rint(values) + parameter(self.zero_point)
        return clamp(stored, parameter(self.low), parameter(self.high)).round_to(out)


Stage: TypeAlias = OutputStage | FloatStage


def product_stage(
    a: TensorSpec, b: TensorSpec, out: TensorSpec, params: ParamValues
) -> Stage | None:
    """The stage that `STAGE_PARAMS` ask for. Plain sums, and sums of floats, have none."""
    is_byte = out.dtype.itemsize == 1
    is_scaled = out.dtype.is_float and not a.dtype.is_float
    in_floats = is_scaled or (is_byte and params["rounding"] == "onnx")
    if not is_byte and (params["qmin"] is not None or params["qmax"] is not None):
        raise InvalidParamsError(
            f"qmin and qmax apply to quantized outputs, not {out.dtype}",
            "leave them out, or give the output a quantized dtype and a scale",
        )
    if params["offset"] is not None and not in_floats:
        raise InvalidParamsError(
            "offset applies where integer sums are scaled in f32",
            "set rounding=onnx" if is_byte else "leave it out, and give a bias",
        )
    if not is_byte and not is_scaled:
        return None
    offsets = (-0.0,) if params["offset"] is None else params["offset"]  # -0 + x is always x
    require_one_per_channel("offset", offsets, out)
    with np.errstate(over="ignore", under="ignore"):
        reals = np.broadcast_arrays(f32(a.uniform_scale) * b.scales, np.array(offsets, f32))
        scales, steps = (each / f32(out.uniform_scale) for each in reals)
    if not np.isfinite([scales, steps]).all():
        raise InvalidParamsError(
            "the offset or the product of the inputs' scales, over the output's, overflows f32",
            "use smaller input scales or a larger output scale",
        )
    if is_scaled:
        return FloatStage(scales, steps)
    if in_floats:
        return FloatStage(scales, steps, out.zero_point, *stored_range(out.dtype, params))
    return OutputStage.of_factors(scales, out, params)


def sample_stage(draw: Sampler, out: DType, channels: int, step: float) -> dict[str, Any]:
    """Values for `rounding` and `offset`, for an output whose scale is near `step`."""
    params: dict[str, Any] = {"rounding": draw.choice(ROUNDING.choices)}
    in_floats = out.is_float or (out.itemsize == 1 and params["rounding"] == "onnx")
    if in_floats and draw.chance(0.4):
        params["offset"] = draw.random.normal(0, 9 * step, draw.choice((1, channels))).tolist()
    return params


def finish_sums(
    sums: HostArray, bias: HostArray | None, stage: Stage | None, out: DType
) -> HostArray:
    """The reference outputs, from exact sums in s64."""
    addend = 0 if bias is None else bias
    if out is DType.S32:
        return saturate(sums.astype(np.int32).astype(np.int64) + addend, out)
    if stage is None:
        return sums + addend
    return evaluate(
        trace(lambda totals: stage.apply(out, totals), [DType.S64], out), [sums + addend]
    )


def require_one_per_channel(name: str, values: tuple[float, ...], out: TensorSpec) -> None:
    if len(values) not in (1, *out.shape[-1:]):
        raise InvalidParamsError(
            f"{name} has {len(values)} values for shape {list(out.shape)}",
            "give one, or one per index of the last axis",
        )


def select_columns(values: HostArray, columns: range) -> HostArray:
    """The entries for some columns, of a vector with one per column or one for all."""
    return values if len(values) == 1 else values[columns.start : columns.stop]


def stored_range(dtype: DType, params: ParamValues) -> tuple[int, int]:
    """The params `qmin` and `qmax`, which default to the range of the type."""
    lowest, highest = dtype.bounds
    low = lowest if params["qmin"] is None else params["qmin"]
    high = highest if params["qmax"] is None else params["qmax"]
    if not lowest <= low <= high <= highest:
        raise InvalidParamsError(
            f"qmin {low} and qmax {high} are no range of {dtype}",
            f"they are stored values, with {lowest} <= qmin <= qmax <= {highest}",
        )
    return low, high
