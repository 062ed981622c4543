"""Expressions, and the operations that make them. Every operation is defined to the bit.

Integers wrap. Floats follow IEEE, with ties to even, and nothing is fused unless it is written
so. A comparison gives a mask: a signed integer of its operands' width, with all bits set or none.
Operands must have one type. A Python number takes it and becomes part of the compiled code, so a
number that varies from call to call is written as a `parameter`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np

from transom.core.dtypes import BY_STORAGE, DType, HostArray

Value: TypeAlias = "Expr | float"


@dataclass(frozen=True, eq=False, slots=True)
class Expr:
    """An operation and its arguments. f16 is only ever stored: as a value it is f32."""

    op: str
    dtype: DType
    args: tuple[Expr, ...] = ()
    value: Any = None

    def __add__(self, other: Value) -> Expr:
        return _apply("add", self, other)

    def __sub__(self, other: Value) -> Expr:
        return _apply("subtract", self, other)

    def __mul__(self, other: Value) -> Expr:
        return _apply("multiply", self, other)

    def __truediv__(self, other: Value) -> Expr:
        """An integer quotient goes toward zero, and must exist and fit."""
        return _apply("divide", self, other)

    def __radd__(self, other: float) -> Expr:
        return _apply("add", other, self)

    def __rsub__(self, other: float) -> Expr:
        return _apply("subtract", other, self)

    def __rtruediv__(self, other: float) -> Expr:
        return _apply("divide", other, self)

    def __neg__(self) -> Expr:
        return _apply("negate", self) if self.dtype.is_float else 0 - self

    def __abs__(self) -> Expr:
        """Of a float."""
        return (self.bits & self.bits.dtype.bounds[1]).view(self.dtype)

    def __and__(self, other: Value) -> Expr:
        return _apply("bit_and", self, other)

    def __or__(self, other: Value) -> Expr:
        return _apply("bit_or", self, other)

    def __xor__(self, other: Value) -> Expr:
        return _apply("bit_xor", self, other)

    def __invert__(self) -> Expr:
        return self ^ (sum(self.dtype.bounds))

    def __lshift__(self, places: Expr | int) -> Expr:
        return _apply("shift_left", self, places)

    def __rshift__(self, places: Expr | int) -> Expr:
        return _apply("shift_right", self, places)

    def __lt__(self, other: Value) -> Expr:
        return _compare("less", self, other)

    def __le__(self, other: Value) -> Expr:
        return _compare("less_equal", self, other)

    def __gt__(self, other: Value) -> Expr:
        return _compare("less", other, self)

    def __ge__(self, other: Value) -> Expr:
        return _compare("less_equal", other, self)

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has no value yet; use `where`")

    @property
    def bits(self) -> Expr:
        return self.view(integer_type(self.dtype.itemsize))

    def view(self, dtype: DType) -> Expr:
        """The same bits as another type of this width."""
        assert dtype.itemsize == self.dtype.itemsize
        return self if dtype is self.dtype else Expr("view", dtype, (self,))

    def wrap(self, dtype: DType) -> Expr:
        """An integer's low bits."""
        dtype = BY_STORAGE[dtype.dtype]
        assert not self.dtype.is_float
        if dtype.itemsize == self.dtype.itemsize:
            return self.view(dtype)
        return Expr("convert", dtype, (self,))

    def to(self, dtype: DType) -> Expr:
        """The nearest float, or the integer toward zero, saturated; NaN gives 0."""
        dtype = BY_STORAGE[dtype.dtype]
        if dtype is DType.F16:
            return _round_to_odd(self) if self.dtype is DType.F64 else self.to(DType.F32)
        if dtype is self.dtype:
            return self
        if dtype.is_float:
            return Expr("convert", dtype, (self,))
        if self.dtype.is_float:
            return Expr("truncate", dtype if dtype.itemsize >= 4 else DType.S32, (self,)).to(dtype)
        if self.dtype in (DType.S16, DType.S32) and dtype.itemsize < self.dtype.itemsize:
            return Expr("saturate", dtype, (self,))
        (lowest, highest), (low, high), value = self.dtype.bounds, dtype.bounds, self
        value = maximum(value, low) if lowest < low else value
        return (minimum(value, high) if highest > high else value).wrap(dtype)

    def round_to(self, dtype: DType) -> Expr:
        """The nearest integer of 8 or 16 bits, saturated, to an f32 that is not NaN."""
        assert self.dtype is DType.F32
        assert dtype.itemsize <= 2
        return Expr("round_to", BY_STORAGE[dtype.dtype], (self,))


def integer_type(itemsize: int, *, signed: bool = True) -> DType:
    return BY_STORAGE[np.dtype(f"{'i' if signed else 'u'}{itemsize}")]


def value_type(stored: DType) -> DType:
    """The type in which elements of a tensor appear in expressions."""
    return DType.F32 if stored is DType.F16 else BY_STORAGE[stored.dtype]


def literal(value: float, dtype: DType) -> Expr:
    return Expr("literal", dtype, value=dtype.dtype.type(value).item())


def parameter(value: float, dtype: DType = DType.F32) -> Expr:
    """A number that is passed at run time, so that all its values share one compiled loop."""
    return Expr("parameter", dtype, value=dtype.dtype.type(value).item())


def array(values: HostArray) -> Expr:
    """Constants that broadcast against the output, such as a scale for each channel."""
    return Expr("array", BY_STORAGE[values.dtype], value=values)


def look_up(table: HostArray, index: Expr) -> Expr:
    """One of 2^8 bytes or 2^16 words, by an index as wide, read as unsigned."""
    bits = integer_type(table.itemsize, signed=False)
    found = Expr("look_up", bits, (index.view(bits),), table.view(bits.dtype))
    return found.view(BY_STORAGE[table.dtype])


def checked(value: Expr, *, fault: Expr) -> Expr:
    """`value`, but the launch fails if the mask `fault` is set for any element."""
    return Expr("checked", value.dtype, (value, fault))


def where(mask: Expr, chosen: Value, otherwise: Value) -> Expr:
    a, b = _operands(chosen, otherwise)
    return Expr("select", a.dtype, (resize_mask(mask, a.dtype.itemsize), a, b))


def seldom(mask: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    """`where`, for a costly `chosen` that a vector without any set lane need not compute."""
    return replace(where(mask, chosen, otherwise), op="select_seldom")


def resize_mask(mask: Expr, itemsize: int) -> Expr:
    """Saturating and wrapping both keep a mask, so this takes the cheaper."""
    dtype = integer_type(itemsize)
    return mask.wrap(dtype) if mask.dtype is DType.S64 else mask.to(dtype)


def equal(a: Value, b: Value) -> Expr:
    return _compare("equal", a, b)


def minimum(a: Value, b: Value) -> Expr:
    """Of floats, a NaN wins, and -0 is below +0."""
    return _apply("minimum", a, b)


def maximum(a: Value, b: Value) -> Expr:
    """Of floats, a NaN wins, and -0 is below +0."""
    return _apply("maximum", a, b)


def clamp(value: Expr, low: Value, high: Value) -> Expr:
    return minimum(maximum(value, low), high)


def fma(a: Value, b: Value, c: Value) -> Expr:
    """`a * b + c` in f32, rounded once."""
    return _apply("fma", a, b, c)


def floor(value: Expr) -> Expr:
    if value.dtype is DType.F64:
        nearest = rint(value)
        return where(nearest > value, nearest - 1, nearest)
    return _apply("floor", value)


def sqrt(value: Expr) -> Expr:
    return _apply("sqrt", value)


def rint(value: Expr) -> Expr:
    """The nearest whole float, with ties to even."""
    if value.dtype is DType.F64:  # from 2^52 on there are no fractions
        return where(abs(value) < 2**52, copy_sign(abs(value) + 2**52 - 2**52, value), value)
    return _apply("rint", value)


def copy_sign(magnitude: Expr, sign: Expr) -> Expr:
    """A float that is not negative, with the sign of another."""
    return (magnitude.bits | (sign.bits & sign.bits.dtype.bounds[0])).view(sign.dtype)


def add_saturating(a: Expr, b: Value) -> Expr:
    if a.dtype is DType.S64:
        return _limit_where(add_overflows(a, b), a, a + b)
    return _apply("add_saturating", a, b)


def subtract_saturating(a: Expr, b: Value) -> Expr:
    if a.dtype is DType.S64:
        return _limit_where(subtract_overflows(a, b), a, a - b)
    return _apply("subtract_saturating", a, b)


def multiply_saturating(a: Expr, b: Expr) -> Expr:
    if a.dtype is DType.S64:
        return _limit_where(multiply_overflows(a, b), a ^ b, a * b)
    wide = integer_type(2 * a.dtype.itemsize, signed=a.dtype not in (DType.U8, DType.U16))
    product = a.to(wide) * b.to(wide)
    if a.dtype is DType.U32:  # there is no u64, so the largest products look negative
        product = product | (product < 0)
        return (product | ((product >> 32) > 0)).wrap(a.dtype)
    return product.to(a.dtype)


def add_overflows(a: Expr, b: Value) -> Expr:
    """Of signed integers."""
    total = a + b
    return ((total ^ a) & (total ^ b)) < 0


def subtract_overflows(a: Expr, b: Value) -> Expr:
    """Of signed integers."""
    return ((a ^ b) & (a ^ (a - b))) < 0


def multiply_overflows(a: Expr, b: Value) -> Expr:
    """Of s64."""
    return ~equal(_apply("mul_hi", a, b), (a * b) >> 63)


def rescale(sums: Expr, bias: Value, multipliers: Expr, shifts: Expr) -> Expr:
    """`(sums + bias) * multipliers / 2^(31 + shifts)` in s32, with ACL's two roundings."""
    return _apply("rescale", sums, bias, multipliers, shifts)


def _operands(*values: Value) -> tuple[Expr, ...]:
    dtypes = {value.dtype for value in values if isinstance(value, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"operands need one type, not {sorted(map(str, dtypes))}")
    [dtype] = dtypes
    return tuple(value if isinstance(value, Expr) else literal(value, dtype) for value in values)


def _apply(op: str, *values: Value) -> Expr:
    args = _operands(*values)
    return Expr(op, args[0].dtype, args)


def _compare(op: str, a: Value, b: Value) -> Expr:
    args = _operands(a, b)
    return Expr(op, integer_type(args[0].dtype.itemsize), args)


def _limit_where(overflow: Expr, sign: Expr, wrapped: Expr) -> Expr:
    return where(overflow, (sign < 0) ^ wrapped.dtype.bounds[1], wrapped)


def _round_to_odd(wide: Expr) -> Expr:
    """An f64 as an f32 that rounds to the same f16, which the nearest f32 may not."""
    single = wide.to(DType.F32)
    back = single.to(DType.F64)
    toward_zero = single.bits + (abs(back) > abs(wide)).wrap(DType.S32)
    return (toward_zero | (~equal(back, wide).wrap(DType.S32) & 1)).view(DType.F32)
