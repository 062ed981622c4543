"""Transcendental functions of f32, from IEEE's basic operations alone.

A platform's own would differ from machine to machine in the last bit. Special values are C's, and
docs/floats.md has the errors. The polynomials are minimax fits, highest term first. The
activations, which build tables on the host, also take f64.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from transom.core.dtypes import DType
from transom.expr.formula import Code, trace
from transom.expr.language import (
    Expr,
    Value,
    clamp,
    copy_sign,
    equal,
    fma,
    literal,
    rint,
    seldom,
    where,
)


def hex_floats(text: str) -> tuple[float, ...]:
    return tuple(map(float.fromhex, text.split()))


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    ln2: tuple[float, ...]
    """In two parts."""
    exp: tuple[float, ...]
    """For |r| <= ln 2 / 2."""
    tanh: tuple[float, ...]
    """(tanh(x) - x) / x^3 in x^2, up to `tanh_limit` of that."""
    tanh_limit: float
    atanh: tuple[float, ...]
    """2 atanh(x) / x in x^2, up to x = 1/3."""
    normal_tail: tuple[float, ...]
    """log(erfc(x / sqrt 2)) / x, up to x = 14. It is closest where the tail is large."""


FORMATS = {
    DType.F32: _Format(
        23,
        127,
        hex_floats("0x1.62e43p-1 -0x1.05c61p-29"),
        hex_floats("0x1.6a4d44p-10 0x1.123986p-7 0x1.5558bp-5 0x1.555492p-3 0x1.fffffcp-2 1 1"),
        hex_floats("0x1.1a794p-6 -0x1.b28bb8p-5 0x1.10e9f4p-3 -0x1.5554d6p-2"),
        0.25,
        hex_floats("0x1.1ec906p-2 0x1.1ec07p-2 0x1.99d1cap-2 0x1.555502p-1 2"),
        hex_floats(
            "-0x1.6d25c4p-23 0x1.0287ap-18 -0x1.4ec5fcp-17 -0x1.9ebc72p-12 0x1.5b07ecp-8 "
            "-0x1.2c4e96p-5 -0x1.45da5ap-2 -0x1.98858p-1"
        ),
    ),
    DType.F64: _Format(
        52,
        1023,
        hex_floats("0x1.62e42feep-1 0x1.a39ef35793c76p-33"),
        tuple(1 / math.factorial(power) for power in range(13, -1, -1)),
        (-1 / 3,),
        2**-26,
        tuple(2 / power for power in range(23, 0, -2)),
        hex_floats(
            "0x1.26e056145edc2p-39 -0x1.87b7aff44100bp-33 0x1.b696e70f56a13p-28 "
            "-0x1.12cc2dbfb6aa5p-23 0x1.aec25373e782p-20 -0x1.bd25b30aa01c7p-17 "
            "0x1.3127723fefa34p-14 -0x1.f09b82442142dp-13 0x1.dc1c04575d239p-15 "
            "0x1.38bf909ad9f76p-8 -0x1.29a33758580fcp-5 -0x1.45f322a090d07p-2 -0x1.9884528fc191bp-1"
        ),
    ),
}
_LN2 = FORMATS[DType.F32].ln2
[_LOG2_E] = hex_floats("0x1.71547652b82fep0")
_LOG = hex_floats(
    "0x1.66032ep-4 -0x1.2510ecp-3 0x1.317eccp-3 -0x1.535aaep-3 0x1.98d332p-3 -0x1.0004aep-2 "
    "0x1.5556f2p-2 -0x1.fffffap-2"
)
_ATANH = hex_floats("0x1.31e23ep-2 0x1.995eccp-2 0x1.55557ap-1")
_ERF = hex_floats(
    "0x1.4771fcp-14 -0x1.a3515ep-11 0x1.53f224p-8 -0x1.b7f71ap-6 0x1.ce2ce6p-4 -0x1.81273ep-2 "
    "0x1.06eba8p-3"
)
_LOG_ERFC = hex_floats(
    "-0x1.d4776ep-17 0x1.6f9cf2p-12 -0x1.ec7f08p-9 0x1.896158p-6 -0x1.b459aep-4 -0x1.451abap-1 "
    "-0x1.0790e6p-3"
)
_SIN = hex_floats("-0x1.991bf4p-13 0x1.1106c6p-7 -0x1.555544p-3")
_COS = hex_floats("0x1.99e52cp-16 -0x1.6c0c22p-10 0x1.55554ap-5 -0x1p-1 1")
_HALF_PI = hex_floats("0x1.921fb6p0 -0x1.777a5cp-25 -0x1.ee59dap-50")
_TURNS_PER_RADIAN = (0, 0x28BE60DB9391054A, 0x7F09D5F47D4D3770, 0x36D8A5664F10E410)
"""1 / 2 pi in words of 64 bits, with the point after the first."""
_WHOLE = 1.5 * 2**23
"""Adding it rounds an f32 to a whole number, which is then in the low bits."""


def exp_of_negative(x: Expr) -> Expr:
    """exp(x) for x <= 0, in fewer steps than `exp`. A result that would be subnormal may be 0."""
    r, power_of_two = _reduce_negative(x)
    return polynomial(r, FORMATS[x.dtype].exp) * power_of_two


def expm1_of_negative(x: Expr) -> Expr:
    """exp(x) - 1 for x <= 0, which keeps its precision near 0."""
    r, power_of_two = _reduce_negative(x)
    rest = r * polynomial(r, FORMATS[x.dtype].exp[:-1])
    return _multiply_add(rest, power_of_two, power_of_two - 1)


def exp(x: Expr, tail: Expr | None = None) -> Expr:
    """exp(x + tail), where the tail is about a last place of x."""
    biased, r = _reduce_by_ln2(where(x < -104, -104, where(x > 89, 89, x)), _WHOLE)
    if tail is not None:
        r = r + where(abs(x) < 104, tail, 0)
    # The power of two is applied in halves, since it may lie just outside f32's range.
    n = biased.bits - literal(_WHOLE, DType.F32).bits
    first, second = (((half + 127) << 23).view(DType.F32) for half in (n >> 1, n - (n >> 1)))
    return polynomial(r, FORMATS[DType.F32].exp) * first * second


def log(x: Expr) -> Expr:
    exponent, fraction = split(x)
    f = fraction - 1
    result = fma(exponent, _LN2[0], fma(f * f, polynomial(f, _LOG), f))
    return log_of_specials(x, result)


def power(base: Expr, exponent: Expr) -> Expr:
    """exp(exponent * log |base|), with the logarithm and the product in two floats each."""
    size = abs(base)
    twos, m = split(size)
    # log m = 2 atanh s, where s = (m - 1) / (m + 1).
    f, divisor = m - 1, m + 1
    s = f / divisor
    s_tail = fma(-s, f, fma(s, -2, f)) / divisor
    small = fma(s * s * s, polynomial(s * s, _ATANH), s_tail * 2)
    octaves = twos * _LN2[0]
    small = small + fma(twos, _LN2[1], fma(twos, _LN2[0], -octaves))
    rough = octaves + s * 2
    small = small + (s * 2 - (rough - octaves))
    head = rough + small
    product = exponent * log_of_specials(size, head)
    tail = fma(exponent, small - (head - rough), fma(exponent, head, -product))
    return power_of_specials(base, exponent, exp(product, tail))


def power_of_specials(base: Expr, exponent: Expr, result: Expr) -> Expr:
    """C's special cases, and the sign, around the `result` for |base|."""
    half = exponent * 0.5
    is_whole = equal(rint(exponent), exponent)
    is_odd = is_whole & ~equal(rint(half), half)
    result = where(equal(exponent, 0) | (equal(abs(base), 1) & is_whole), 1, result)
    result = (result.bits | (base.bits & is_odd & is_odd.dtype.bounds[0])).view(base.dtype)
    result = where((base < 0) & (base > -math.inf) & ~is_whole, math.nan, result)
    return where(equal(base, 1), 1, result)


def sigmoid(x: Expr) -> Expr:
    decay = exp_of_negative(_negative_magnitude(x))
    return where(x > 0, 1, decay) / (1 + decay)


def tanh(x: Expr) -> Expr:
    form, size = FORMATS[x.dtype], abs(x)
    decay, square = exp_of_negative(size * -2), x * x
    # Near zero 1 - decay cancels, and the series keeps the relative precision.
    series = _multiply_add(size * square, polynomial(square, form.tanh), size)
    return copy_sign(where(square < form.tanh_limit, series, (1 - decay) / (1 + decay)), x)


def erf(x: Expr) -> Expr:
    size = where(abs(x) > 4, 4, abs(x))  # from there on the result is 1
    near = fma(size, polynomial(size * size, _ERF), size)
    far = 1 - exp_of_negative(fma(size, polynomial(size, _LOG_ERFC), -size))
    return copy_sign(where(size < 1, near, far), x)


def sin(x: Expr) -> Expr:
    return (_sine(abs(x), 0).bits ^ (x.bits & _SIGN)).view(DType.F32)


def cos(x: Expr) -> Expr:
    return _sine(abs(x), 1)


def softplus(x: Expr) -> Expr:
    """log(1 + exp(x)), as max(x, 0) + 2 atanh(d / (2 + d)) with d = exp(-|x|)."""
    decay = exp_of_negative(_negative_magnitude(x))
    s = decay / (2 + decay)
    return _multiply_add(s, polynomial(s * s, FORMATS[x.dtype].atanh), where(x > 0, x, 0))


def mish(x: Expr) -> Expr:
    """x * tanh(softplus(x)), which is a rational function of exp(x)."""
    decay, is_positive = exp_of_negative(_negative_magnitude(x)), x > 0
    top = where(is_positive, decay * 2 + 1, decay * (decay + 2))
    return gated(x, top / (top + where(is_positive, decay * decay * 2, 2)))


def gelu(x: Expr) -> Expr:
    """x * erfc(-x / sqrt 2) / 2, from the normal distribution's tail beyond |x|."""
    size = where(abs(x) > 15, 15, abs(x))  # from there on the result is 0 or x in f32
    tail = exp_of_negative(size * polynomial(size, FORMATS[x.dtype].normal_tail))
    # A negative x becomes -0. By bits, since LLVM 15 takes such a `where` for a maximum.
    rectified = (x.bits & ((x.bits > 0) | x.bits.dtype.bounds[0])).view(x.dtype)
    return _multiply_add(size * -0.5, tail, rectified)


def gated(x: Expr, gate: Expr) -> Expr:
    """x * gate, but a gate of 0 shuts out even an infinity."""
    return where(gate > 0, x, clamp(x, -1, 1)) * gate


def library() -> dict[str, Code]:
    """The functions that hand-written C++ and OpenCL loops may call, by name."""
    functions = (exp_of_negative, log, sigmoid, tanh)
    return {each.__name__: trace(each, [DType.F32], DType.F32).code for each in functions}


_SIGN = DType.S32.bounds[0]


def _multiply_add(a: Expr, b: Value, c: Value) -> Expr:
    return fma(a, b, c) if a.dtype is DType.F32 else a * b + c


def polynomial(x: Expr, terms: Sequence[float]) -> Expr:
    total = literal(terms[0], x.dtype)
    for term in terms[1:]:
        total = _multiply_add(total, x, term)
    return total


def _negative_magnitude(x: Expr) -> Expr:
    return (x.bits | x.bits.dtype.bounds[0]).view(x.dtype)


def _reduce_by_ln2(x: Expr, rounder: float) -> tuple[Expr, Expr]:
    """`n + rounder` and r, where x = n * ln 2 + r."""
    ln2, biased = FORMATS[x.dtype].ln2, _multiply_add(x, _LOG2_E, rounder)
    n = biased - rounder
    return biased, _multiply_add(n, -ln2[1], _multiply_add(n, -ln2[0], x))


def _reduce_negative(x: Expr) -> tuple[Expr, Expr]:
    """r and 2^n, where x = n * ln 2 + r; but 0 for a 2^n that is not normal."""
    form = FORMATS[x.dtype]
    lowest = math.ceil(-form.bias * sum(form.ln2))  # the biased exponent is 0 here
    rounder = 1.5 * 2**form.fraction_bits + form.bias
    biased, r = _reduce_by_ln2(where(x < lowest, lowest, x), rounder)
    return r, (biased.bits << form.fraction_bits).view(x.dtype)


def split(x: Expr) -> tuple[Expr, Expr]:
    """The e and m of a positive x = 2^e * m, with m from sqrt(1/2) to sqrt(2)."""
    places, bias = FORMATS[x.dtype][:2]
    is_subnormal = x < 2.0 ** (1 - bias)
    bits = where(is_subnormal, x * 2**places, x).bits
    twos = (bits - literal(math.sqrt(0.5), x.dtype).bits) >> places
    return (twos - (is_subnormal & places)).to(x.dtype), (bits - (twos << places)).view(x.dtype)


def log_of_specials(x: Expr, ordinary: Expr) -> Expr:
    not_positive = where(equal(x, 0), -math.inf, literal(math.nan, x.dtype))
    return where(x > 0, where(x < math.inf, ordinary, x), not_positive)


def _sine(x: Expr, quarter_turns: int) -> Expr:
    """sin(x + quarter_turns * pi / 2), for x >= 0."""
    biased = fma(x, 2 / math.pi, _WHOLE)
    r = x
    for part in _HALF_PI:
        r = fma(biased - _WHOLE, -part, r)
    is_large, turns = x > 2**16, _turns(x)
    far_r = (turns << 2).to(DType.F32) * (math.pi / 2**65)
    far_quadrant = ((turns + 2**61) >> 62).wrap(DType.S32)
    r = seldom(is_large, far_r + (x - x), r)  # an infinity gives NaN
    quadrant = seldom(is_large, far_quadrant, biased.bits) + quarter_turns
    square = r * r
    sine = fma(r * square, polynomial(square, _SIN), r)
    result = where((quadrant << 31) >> 31, polynomial(square, _COS), sine)
    return (result.bits ^ ((quadrant << 30) & _SIGN)).view(DType.F32)


def _turns(x: Expr) -> Expr:
    """The fraction of x / 2 pi in 64 bits, for x >= 2^16.

    x is a whole number times 2^e. The bits of 1 / 2 pi before the e-th only add whole turns.
    """
    whole = ((x.bits & 0x7FFFFF) | 0x800000).to(DType.S64)
    skipped = clamp((x.bits >> 23) - 150 + 64, 0, 191).to(DType.S64)
    words = [literal(word, DType.S64) for word in _TURNS_PER_RADIAN]
    upper, lower = (
        where(skipped < 64, a, where(skipped < 128, b, c)) for a, b, c in (words[:3], words[1:])
    )
    places = skipped & 63
    return whole * ((upper << places) | (lower >> (63 - places) >> 1))
