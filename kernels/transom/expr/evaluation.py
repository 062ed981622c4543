"""Formulas in NumPy, free of casts whose result depends on the platform."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from transom.core.dtypes import BY_STORAGE, DType, HostArray
from transom.core.window import Select, broadcast_source, tile
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr

_PIECE_VALUES = 1 << 19
"""Elements times statements: so a long formula needs no more memory than a short one."""


class FaultError(Exception):
    """A `checked` value failed, first for the element at `index` of the output."""

    def __init__(self, index: tuple[int, ...]) -> None:
        super().__init__(index)
        self.index = index


def evaluate(formula: Formula, inputs: Sequence[HostArray]) -> HostArray:
    """The formula's result for inputs that broadcast together."""
    operands = [*inputs, *formula.arrays]
    out = np.empty(np.broadcast_shapes(*(x.shape for x in operands)), formula.code.output.dtype)
    count = -(-out.size * len(formula.code.statements) // _PIECE_VALUES)
    for box in tile(out.shape, count, range(out.ndim)):
        pieces = [Select(broadcast_source(box, x.shape)).view(x) for x in operands]
        try:
            _evaluate_into(Select(box).view(out), formula, pieces)
        except FaultError as fault:
            raise FaultError(tuple(map(operator.getitem, box, fault.index))) from None
    return out


def _evaluate_into(out: HostArray, formula: Formula, operands: Sequence[HostArray]) -> None:
    statements = formula.code.statements
    last_use = {arg: at for at, statement in enumerate(statements) for arg in statement.args}
    values: dict[int, HostArray] = {}
    result: Any
    with np.errstate(all="ignore"):  # overflow and NaN are defined results here
        for at, (op, dtype, sources, detail) in enumerate(statements):
            args = [values[source] for source in sources]
            if op == "input":
                result = operands[int(detail)]
            elif op == "literal":
                result = float(detail) if dtype.is_float else int(detail)
            elif op == "parameter":
                result = (formula.floats if dtype.is_float else formula.integers)[int(detail)]
            elif op == "look_up":
                result = np.asarray(formula.table)[args[0]]
            elif op == "checked":
                result = _checked(args[0], np.broadcast_to(args[1], out.shape))
            elif op in _CONVERSIONS:
                result = _CONVERSIONS[op](args[0], dtype)
            else:
                result = _OPERATIONS[op](*args)
            values[at] = np.asarray(result).astype(dtype.dtype, copy=False)
            for source in sources:
                if last_use[source] == at:
                    values.pop(source, None)
        out[...] = values[len(statements) - 1]


def apply(function: Callable[..., Expr], *inputs: HostArray, output: DType) -> HostArray:
    """A function of expressions, on arrays."""
    return evaluate(trace(function, [BY_STORAGE[each.dtype] for each in inputs], output), inputs)


def fma(a: Any, b: Any, c: Any) -> HostArray:
    """`a * b + c` for f32 operands, rounded once."""
    product = np.asarray(a, np.float64) * np.asarray(b, np.float64)  # it is exact
    addend = np.asarray(c, np.float64)
    total = np.asarray(product + addend)
    rounded = total.astype(np.float32)
    # Rounding to f64 and then to f32 can go wrong only where the first lands on a tie.
    is_tie = (total.view(np.int64) & (2**28 - 1) == 0) & (rounded != total)
    if is_tie.any():
        terms = (np.broadcast_to(each, total.shape)[is_tie] for each in (product, addend))
        rounded[is_tie] = _sum_to_odd(*terms)
    return rounded


def _sum_to_odd(a: HostArray, b: HostArray) -> HostArray:
    """`a + b` in f64, rounded to odd, so that it can be rounded again."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    inexact_and_even = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total)


def saturate(values: Any, dtype: DType) -> HostArray:
    """Whole numbers, as integers or floats but never NaN, clamped into a type of up to 32 bits."""
    values = np.asarray(values)
    wide = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
    return np.asarray(np.clip(wide, *dtype.bounds)).astype(dtype.dtype)


def minimum(a: Any, b: Any) -> HostArray:
    return np.asarray(np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b)))


def maximum(a: Any, b: Any) -> HostArray:
    return np.asarray(np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b)))


def _rescale(
    sums: HostArray, bias: HostArray, multipliers: HostArray, shifts: HostArray
) -> HostArray:
    left, right = (np.maximum(places, 0).astype(np.int64) for places in (-shifts, shifts))
    value = sums.astype(np.int64) + bias
    value = np.where(left > 0, saturate(saturate(value, DType.S32) << left, DType.S32), value)
    value = (value * multipliers + (1 << 30)) >> 31
    half = np.where(right > 0, 1 << (right - 1).clip(0), 0)
    return saturate(np.sign(value) * ((np.abs(value) + half) >> right), DType.S32)


def _checked(values: HostArray, faults: HostArray) -> HostArray:
    if faults.any():
        raise FaultError(tuple(map(int, np.unravel_index(np.argmax(faults != 0), faults.shape))))
    return values


def _truncate(values: HostArray, dtype: DType) -> HostArray:
    low, high = dtype.bounds
    whole = np.trunc(np.where(np.isnan(values), 0, values).astype(np.float64))
    above = whole >= high + 1  # f64 holds this bound exactly, but not s64's `high`
    inside = np.where(above, 0, np.maximum(whole, low)).astype(dtype.dtype)
    return np.where(above, dtype.dtype.type(high), inside)


def _divide(a: HostArray, b: HostArray) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _multiply_high(a: HostArray, b: HostArray) -> Any:
    """The upper half of a product of s64, from products of 32-bit halves that cannot overflow."""
    (a_high, a_low), (b_high, b_low) = ((x >> 32, x & 0xFFFFFFFF) for x in (a, b))
    middle = a_high * b_low + ((a_low * b_low >> 32) & 0xFFFFFFFF)
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (middle & 0xFFFFFFFF)) >> 32)


def _mask(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: -np.asarray(compare(a, b), np.int8)


_CONVERSIONS: Mapping[str, Callable[[HostArray, DType], Any]] = {
    "view": lambda values, dtype: values.view(dtype.dtype),
    "convert": lambda values, dtype: values.astype(dtype.dtype),
    "saturate": saturate,
    "truncate": _truncate,
    "round_to": lambda values, dtype: saturate(np.rint(values), dtype),
}
_OPERATIONS: Mapping[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "negate": np.negative,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "less": _mask(np.less),
    "less_equal": _mask(np.less_equal),
    "equal": _mask(np.equal),
    "select": np.where,
    "select_seldom": np.where,
    "minimum": minimum,
    "maximum": maximum,
    "fma": fma,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "rint": np.rint,
    "add_saturating": lambda a, b: saturate(a.astype(np.int64) + b, BY_STORAGE[a.dtype]),
    "subtract_saturating": lambda a, b: saturate(a.astype(np.int64) - b, BY_STORAGE[a.dtype]),
    "mul_hi": _multiply_high,
    "rescale": _rescale,
}
