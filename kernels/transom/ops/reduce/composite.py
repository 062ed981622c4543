"""Reductions for which a 64-bit total is not enough, as two simple ones and a formula.

An integer total wraps, which keeps its low 64 bits right in any order. A second reduction then
tells what lies above them, so an overflow on the way does no harm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Shape, TensorSpec
from transom.errors import OutOfRangeError
from transom.expr.evaluation import FaultError, evaluate
from transom.expr.formula import Formula
from transom.expr.language import Expr, checked, equal, parameter
from transom.ops.elementwise.base import Map
from transom.ops.operation import Call, Program
from transom.ops.pipeline import Steps, Value
from transom.ops.reduce.finishing import floor_divide, mean
from transom.ops.reduce.phases import arranged
from transom.ops.reduce.totals import INDEX_OPS, Reduction


def overflow_error(op: str) -> OutOfRangeError:
    return OutOfRangeError(f"the {op} of x does not fit s64", "cast x to f64")


class ReduceCheck(Map[Reduction]):
    """A wrapped total, and a sum of the elements' high words or else an f32 total -> the result."""

    name = "reduce_check"

    def formula(self, call: Call[Reduction], inputs: Sequence[Expr]) -> Expr:
        wrapped, rough = inputs
        if rough.dtype.is_float:
            # Near the limit, where f32 cannot tell, a total that wrapped has the wrong sign.
            flipped = (rough < 0) ^ (wrapped < 0).wrap(DType.S32)
            return checked(wrapped, fault=flipped | (abs(rough) > 1.25 * 2.0**63))
        high, low = rough + ((wrapped - (rough << 32)) >> 32), wrapped & 0xFFFFFFFF
        if call.params.op == "sum":
            return checked(wrapped, fault=~equal(high, wrapped >> 32))
        count = parameter(call.params.count, DType.S64)
        upper, carried = floor_divide(high, count)
        lower, remainder = floor_divide((carried << 32) + low, count)
        return mean((upper << 32) + lower, remainder, call.params.count, call.output.dtype)

    def reference(self, call: Call[Reduction], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        try:
            return [evaluate(self.trace(call), inputs)]
        except FaultError:
            raise overflow_error(call.params.op) from None


class MarkExtremes(Map[None]):
    """x and its extremes -> a byte that is set where x is one of them."""

    name = "reduce_mark"

    def formula(self, call: Call[None], inputs: Sequence[Expr]) -> Expr:
        x, extreme = inputs
        return (equal(x, extreme) | ~equal(x, x)).wrap(DType.U8)


REDUCE_CHECK, MARK_EXTREMES = ReduceCheck(), MarkExtremes()


def composite_program(call: Call[Reduction]) -> Program:
    steps, params = Steps(call), replace(call.params, is_composite=False)
    x, out = steps.operands

    def reduced(params: Reduction, dtype: DType, shape: Shape) -> Value:
        result = steps.new(dtype, shape)
        steps.run(call.operation, params, [x], [result])
        return result

    if params.op in INDEX_OPS:
        extreme = replace(params, op=params.op.removeprefix("arg"), keepdims=True)
        extremes = reduced(extreme, x.spec.dtype, extreme.output_shape(x.shape))
        marks = steps.new(DType.U8, x.shape)
        steps.run(MARK_EXTREMES, None, [x, extremes], [marks])
        steps.run(call.operation, replace(params, op="argmax", total=DType.U8), [marks], [out])
    else:
        if params.op in ("sum", "mean"):
            wrapped, rough = replace(params, op="sum"), replace(params, op="sum_high")
        else:
            wrapped, rough = params, arranged(replace(params, total=DType.F32), x.shape)
        totals = reduced(wrapped, DType.S64, out.shape), reduced(rough, rough.total, out.shape)
        steps.run(REDUCE_CHECK, params, totals, [out])
    return steps.program()


def composite_formulas() -> Iterator[Formula]:
    s64, f32, f64, u8 = (TensorSpec(t, ()) for t in (DType.S64, DType.F32, DType.F64, DType.U8))
    cases = ("prod", f32, s64), ("sum", s64, s64), ("mean", s64, s64), ("mean", s64, f64)
    for op, rough, out in cases:
        params = Reduction(op, (), False, 1)
        yield REDUCE_CHECK.trace(Call(REDUCE_CHECK, (s64, rough), (out,), params))
    for x in (s64, f64):
        yield MARK_EXTREMES.trace(Call(MARK_EXTREMES, (x, x), (u8,), None))
