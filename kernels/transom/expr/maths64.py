"""The functions of `maths` in f64, within a few ulps. They need no fma, which f64 here lacks."""

from __future__ import annotations

import math
from typing import TypeAlias

from transom.core.dtypes import DType
from transom.expr import maths
from transom.expr.language import Expr, Value, checked, copy_sign, equal, literal, rint, where
from transom.expr.maths import hex_floats, polynomial

LARGEST_ANGLE = 2.0**40

_Pair: TypeAlias = tuple[Expr, Expr]
"""A number as a float and the far smaller rest."""

_FORMAT = maths.FORMATS[DType.F64]
_LN2 = _FORMAT.ln2
"""The first part's product with an exponent is exact."""
_WHOLE = 1.5 * 2.0**_FORMAT.fraction_bits
_ATANH = tuple(2 / n for n in range(25, 4, -2))
_SIN = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(17, 2, -2))
_COS = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(18, -1, -2))
_ERF = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))
    for n in range(18, -1, -1)
)
_SCALED_ERFC = hex_floats(
    "0x1.5d5e7634f4ca6p-24 -0x1.a36ff5774dd16p-20 -0x1.32951befcce73p-19 0x1.f64be7b5a367bp-18 "
    "0x1.38381b1459556p-16 -0x1.1ea84db776574p-15 -0x1.0e460ac2287b2p-13 0x1.def25794251e9p-13 "
    "0x1.cb3b600ad87b6p-11 -0x1.5a57167cd25c8p-9 -0x1.05bb2fe3d797cp-8 0x1.470ba1f66220cp-5 "
    "-0x1.001154371704cp-3 0x1.01c11a735ce12p-2 -0x1.7ca88dec217a4p-2 0x1.afbb3f3b7343ap-3"
)
"""erfc(x) * exp(x^2) in (x - 2.5) / (x + 2.5), for x from 1 to 6."""
_HALF_PI_BITS = 0x1921FB54442D18469898CC51701B839
_HALF_PI = tuple((_HALF_PI_BITS >> at & 0x1FFF) * 2.0 ** (at - 120) for at in range(108, 0, -13))
"""In parts of 13 bits, whose products with a count of quarter turns are exact."""


def exp(x: Expr, tail: Value = 0) -> Expr:
    x = where(x < -746, -746, where(x > 710, 710, x))
    biased = x * (1 / sum(_LN2)) + _WHOLE
    n = biased - _WHOLE
    r = (x - n * _LN2[0]) + (tail - n * _LN2[1])
    twos = biased.bits - literal(_WHOLE, DType.F64).bits
    first, second = (
        ((half + _FORMAT.bias) << _FORMAT.fraction_bits).view(x.dtype)
        for half in (twos >> 1, twos - (twos >> 1))
    )
    return polynomial(r, _FORMAT.exp) * first * second


def log(x: Expr) -> Expr:
    return maths.log_of_specials(x, _log(x)[0])


def power(base: Expr, exponent: Expr) -> Expr:
    head, tail = _log(abs(base))
    product, error = _product(exponent, maths.log_of_specials(abs(base), head))
    rest = where((abs(product) < 746) & (abs(exponent) < 2**900), error + exponent * tail, 0)
    return maths.power_of_specials(base, exponent, exp(product, rest))


def erf(x: Expr) -> Expr:
    size = where(abs(x) > 6, 6, abs(x))  # from there on the result is 1
    square = size * size
    far = 1 - exp(-square) * polynomial((size - 2.5) / (size + 2.5), _SCALED_ERFC)
    return copy_sign(where(size < 1, size * polynomial(square, _ERF), far), x)


def sin(x: Expr) -> Expr:
    return (_sine(abs(x), 0).bits ^ (x.bits & DType.S64.bounds[0])).view(x.dtype)


def cos(x: Expr) -> Expr:
    return _sine(abs(x), 1)


def sin_near_zero(x: Expr) -> Expr:
    """For |x| up to pi / 3."""
    square = x * x
    return x * square * polynomial(square, _SIN) + x


def _sine(x: Expr, quarter_turns: int) -> Expr:
    """sin(x + quarter_turns * pi / 2), for x >= 0."""
    r = checked(x, fault=(x > LARGEST_ANGLE) & (x < math.inf))
    n = rint(x * (2 / math.pi))
    for part in _HALF_PI:
        r = r - n * part
    quadrant, square = (n + _WHOLE).bits + quarter_turns, r * r
    result = where(equal(quadrant & 1, 0), sin_near_zero(r), polynomial(square, _COS))
    return (result.bits ^ (quadrant >> 1 << 63)).view(x.dtype)


def _log(x: Expr) -> _Pair:
    """Of a positive x = 2^e * m: e ln 2 + 2 atanh s, where s = (m - 1) / (m + 1)."""
    twos, m = maths.split(x)
    f = m - 1
    divisor, divisor_rest = _sum(f, literal(2, x.dtype))
    s = f / divisor
    back, error = _product(s, divisor)
    s_rest = (f - back - error - s * divisor_rest) / divisor
    # The term 2 s^3 / 3 is a hundredth of the result, so it too is kept in two floats.
    square, square_rest = _product(s, s)
    cube, cube_rest = _product(square, s)
    third = cube / 3
    third_rest = (cube - third * 2 - third + cube_rest + square_rest * s) / 3
    small = (third_rest + s_rest / (1 - square)) * 2 + cube * square * polynomial(square, _ATANH)
    head, first = _sum(twos * _LN2[0], s * 2)
    head, second = _sum(head, third * 2)
    return _sum(head, small + twos * _LN2[1] + first + second)


def _sum(a: Expr, b: Expr) -> _Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _product(a: Expr, b: Expr) -> _Pair:
    """Halves of 26 bits multiply exactly, which gives the product's own error."""
    product = a * b
    a_head, b_head = (((v.bits + 2**26) & -(2**27)).view(v.dtype) for v in (a, b))
    a_tail, b_tail = a - a_head, b - b_head
    return product, a_head * b_head - product + a_head * b_tail + a_tail * b_head + a_tail * b_tail
