"""The fixed-point step from 32-bit sums to quantized values, shared by every integer product."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.errors import InvalidParamsError
from transom.ops.arithmetic import f32, saturate
from transom.ops.kernel import ParamValues
from transom.ops.params import Integer

CLAMP_PARAMS = (
    Integer("qmin", "The lowest stored value of a quantized output.", default=None),
    Integer("qmax", "The highest stored value of a quantized output.", default=None),
)


@dataclass(frozen=True, eq=False, slots=True)
class OutputStage:
    """Multipliers and shifts: one of each, or one per index of the last axis.

    Multipliers lie in [0, 2^31) and shifts in [-31, 31]; a positive shift is to the right.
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
        # Past 31 places, a right shift leaves 0 and a left shift saturates as 31 does.
        return cls(
            np.where(places > 31, 0, factors).astype(np.int32),
            np.clip(places, -31, 31).astype(np.int32),
            out.zero_point,
            *stored_range(out.dtype, params),
        )

    @classmethod
    def for_product(
        cls, a: TensorSpec, b: TensorSpec, out: TensorSpec, params: ParamValues
    ) -> OutputStage:
        """The stage that multiplies by `sa * sb / so`, computed in f32."""
        fractions, exponents = np.frexp(product_scales(a, b, out.uniform_scale))
        return cls.create(np.ldexp(fractions.astype(np.float64), 31), -exponents, out, params)

    def select(self, columns: range) -> OutputStage:
        multipliers, shifts = (select_columns(v, columns) for v in (self.multipliers, self.shifts))
        return replace(self, multipliers=multipliers, shifts=shifts)

    def apply(self, sums: HostArray, dtype: DType) -> HostArray:
        """The reference arithmetic, on sums that already include the bias."""
        left = np.maximum(-self.shifts, 0).astype(np.int64)
        right = np.maximum(self.shifts, 0).astype(np.int64)
        value = saturate(sums.astype(np.int64) << left, DType.S32).astype(np.int64)
        value = (value * self.multipliers + (1 << 30)) >> 31
        value = np.sign(value) * ((np.abs(value) + ((1 << right) >> 1)) >> right)
        stored = np.clip(value + self.zero_point, self.low, self.high)
        return np.asarray(stored).astype(dtype.dtype).reshape(sums.shape)


def select_columns(values: HostArray, columns: range) -> HostArray:
    """The entries for some columns, of a vector with one per column or one for all."""
    return values if len(values) == 1 else values[columns.start : columns.stop]


def add_bias(sums: HostArray, bias: HostArray | None) -> HostArray:
    """s32 sums plus the bias, saturating."""
    return sums if bias is None else saturate(sums.astype(np.int64) + bias, DType.S32)


def product_scales(a: TensorSpec, b: TensorSpec, divisor: float = 1.0) -> npt.NDArray[np.float32]:
    """`sa * sb[n] / divisor` in f32."""
    with np.errstate(over="ignore", under="ignore"):
        scales: npt.NDArray[np.float32] = f32(a.uniform_scale) * b.scales / f32(divisor)
    if not np.isfinite(scales).all():
        raise InvalidParamsError(
            "the product of the inputs' scales, over the output's, overflows f32",
            "use smaller input scales or a larger output scale",
        )
    return scales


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


def refuse_clamp(out: TensorSpec, params: ParamValues) -> None:
    """Refuse `qmin` and `qmax` for an output that has no output stage."""
    if params["qmin"] is not None or params["qmax"] is not None:
        raise InvalidParamsError(
            f"qmin and qmax apply to quantized outputs, not {out.dtype}",
            "leave them out, or give the output a quantized dtype and a scale",
        )
