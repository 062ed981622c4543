"""The formulas that take a reduction's totals to its results."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.expr.evaluation import evaluate
from transom.expr.formula import Formula, trace
from transom.expr.language import (
    Expr,
    add_saturating,
    clamp,
    copy_sign,
    equal,
    literal,
    parameter,
    where,
)
from transom.ops.quantization import Q8
from transom.ops.reduce.totals import EXTREME_OPS, Reduction, quantized_mean_factors

_MOST_EXACT_TERMS = 1 << 21
"""A sum of so many 32-bit integers is exact in f64."""


def finishing(params: Reduction, total: DType, out: TensorSpec) -> Formula:
    """The formula of a result, from its total."""
    function = _finish_quantized if params.quantized else _finish
    return trace(functools.partial(function, params, out.dtype), [total], out.dtype)


def finish(params: Reduction, totals: HostArray, out: TensorSpec) -> HostArray:
    """The reference's results, from what `accumulate` gives."""
    is_result = params.op in EXTREME_OPS
    results = totals if is_result else evaluate(finishing(params, params.total, out), [totals])
    return results.astype(out.dtype.dtype).reshape(out.shape)


def _finish(params: Reduction, out: DType, total: Expr) -> Expr:
    if params.op != "mean":
        return total.to(out) if out.is_float else total.wrap(out)
    count = parameter(params.count, DType.S64)
    if total.dtype.is_float:
        return (total / count.to(total.dtype)).to(out)
    if total.dtype is DType.S32 or params.count <= _MOST_EXACT_TERMS:
        # Doubles divide in vectors, and at these sizes rounding twice does no harm.
        return (total.to(DType.F64) / parameter(params.count, DType.F64)).to(out)
    return mean(*floor_divide(total, count), params.count, out)


def _finish_quantized(params: Reduction, out: DType, total: Expr) -> Expr:
    x, count = params.quantized, params.count
    assert x is not None
    scale = parameter(x.uniform_scale)
    if params.op == "mean":
        factor, offset = map(parameter, quantized_mean_factors(x, count))
        return (total.to(DType.F32) * factor + offset).round_to(out)
    if params.op == "sum":
        surplus = (count - out.is_quantized) * x.zero_point
        steps = (total.to(DType.S64) - parameter(surplus, DType.S64)).to(out)
        return steps if out.is_quantized else steps * scale
    if not out.is_quantized:
        return where(equal(total, total), total, 0)  # NaN: an overflow met a zero
    steps = total / scale
    # Adding the float just below a half cannot carry what lies under a tie up to it.
    rounded = (steps + copy_sign(literal(0.5 - 2**-25, DType.F32), steps)).to(DType.S32)
    return add_saturating(rounded, parameter(x.zero_point, DType.S32)).to(out)


def floor_divide(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Python's `divmod`, for a positive divisor."""
    quotient = dividend / divisor
    remainder = dividend - quotient * divisor
    return quotient + (remainder < 0), remainder + (divisor & (remainder < 0))


def mean(quotient: Expr, remainder: Expr, count: int, out: DType) -> Expr:
    """`quotient + remainder / count` in s64, as the nearest float or the integer toward zero."""
    if not out.is_float:
        return (quotient - ((quotient < 0) & (remainder > 0))).wrap(out)
    divisor, most = (parameter(n, DType.S64) for n in (count, 63 - count.bit_length()))
    places = literal(0, DType.S64)
    for _ in range(3):  # long division, until the quotient has more bits than the float
        exponent = (abs(quotient.to(DType.F64)).bits >> 52) - 1023
        step = clamp(61 - exponent, 0, most)
        digits, remainder = floor_divide(remainder << step, divisor)
        quotient, places = (quotient << step) + digits, places + step
    # The last bit records a remainder, which breaks what would look like a tie.
    rounded = (quotient | ((remainder > 0) & 1)).to(out).to(DType.F64)
    return (rounded * ((1023 - places) << 52).view(DType.F64)).to(out)


def finishing_formulas() -> Iterator[Formula]:
    """Those that are not plain casts."""
    integers = (DType.U8, DType.S8, DType.U16, DType.S16, DType.U32, DType.S32)
    totals, x = (DType.S32, DType.S64), TensorSpec(DType.QASYMM8, (), 1.0)
    for op, total, out, quantized in (
        *itertools.product(["mean"], [DType.F32], (DType.F32, DType.F16), [None]),
        ("mean", DType.F64, DType.F64, None),
        *itertools.product(["mean"], totals, (*integers, DType.F32, DType.F64), [None]),
        *itertools.product(["mean"], totals, Q8, [x]),
        *itertools.product(["sum"], totals, (*Q8, DType.F32), [x]),
        *itertools.product(["prod"], [DType.F32], (*Q8, DType.F32), [x]),
    ):
        for count in (1, _MOST_EXACT_TERMS + 1):
            params = Reduction(op, (), False, count, quantized=quantized)
            yield finishing(params, total, TensorSpec(out, (), 1.0 if out.is_quantized else None))
