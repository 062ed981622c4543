"""The formulas that take a reduction's totals to its results."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from transom.core.dtypes import DType
from transom.core.spec import TensorSpec
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, add_saturating, literal, parameter
from transom.expr.maths import copy_sign
from transom.ops.quantization import Q8
from transom.ops.reduce.totals import quantized_mean_factors


def finishing(op: str, total: DType, out: TensorSpec, count: int) -> Formula:
    """For totals of `count` elements. An op of "keep" only changes their type."""
    return trace(functools.partial(_finish, op, out, count), [total], out.dtype)


def _finish(op: str, out: TensorSpec, count: int, total: Expr) -> Expr:
    if op == "mean" and not out.dtype.is_quantized:
        if total.dtype is DType.S32:  # doubles divide in vectors, and exactly enough
            return (total.to(DType.F64) / parameter(count, DType.F64)).to(out.dtype)
        return (total / parameter(count, DType.S64).to(total.dtype)).to(out.dtype)
    if op == "keep" or not out.dtype.is_quantized:
        return total.to(out.dtype) if out.dtype.is_float else total.wrap(out.dtype)
    if op == "sum":
        return (total.to(DType.S64) + parameter((1 - count) * out.zero_point, DType.S64)).to(
            out.dtype
        )
    if op == "mean":
        factor, offset = map(parameter, quantized_mean_factors(out, count))
        return (total.to(DType.F32) * factor + offset).round_to(out.dtype)
    steps = total / parameter(out.uniform_scale)
    # Adding the float just below a half cannot carry what lies under a tie up to it.
    rounded = (steps + copy_sign(literal(0.5 - 2**-25, DType.F32), steps)).to(DType.S32)
    return add_saturating(rounded, parameter(out.zero_point, DType.S32)).to(out.dtype)


def finishing_formulas() -> Iterator[Formula]:
    """Those that are not plain casts."""
    narrow, totals = (DType.U8, DType.S8, DType.U16, DType.S16), (DType.S32, DType.S64)
    cases = [
        *itertools.product(["mean"], [DType.F32], (DType.F32, DType.F16)),
        *itertools.product(["mean"], totals, (*narrow, DType.S32)),
        *itertools.product(["sum", "mean"], totals, Q8),
        *itertools.product(["prod"], [DType.F32], Q8),
    ]
    for op, total, out in cases:
        yield finishing(op, total, TensorSpec(out, (), 1.0 if out.is_quantized else None), 1)
