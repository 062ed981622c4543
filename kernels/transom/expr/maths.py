"""Transcendental functions, from IEEE's basic operations alone.

A platform's own would differ from machine to machine in the last bit. Each takes f32, or f64 for
the tables that are built on the host.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from transom.core.dtypes import DType
from transom.expr.formula import Code, trace
from transom.expr.language import Expr, Value, fma, literal, where


class _Exp(NamedTuple):
    fraction_bits: int
    bias: int
    lowest: float
    """Here the power of two's biased exponent is 0, which makes the result 0."""
    ln2: tuple[float, float]
    """Its first part's multiples are exact."""
    terms: tuple[float, ...]


def _hex(text: str) -> tuple[float, ...]:
    return tuple(map(float.fromhex, text.split()))


_EXP = {
    # The polynomial with the least relative error for |r| <= ln 2 / 2 among those that give 1 at 0.
    DType.F32: _Exp(
        23,
        127,
        -88,
        (float.fromhex("0x1.62e43p-1"), float.fromhex("-0x1.05c61p-29")),
        _hex("0x1.0fa7ecp-7 0x1.573abp-5 0x1.555a6cp-3 0x1.fffdc4p-2 0x1.fffff6p-1 1"),
    ),
    DType.F64: _Exp(
        52,
        1023,
        -709,
        (float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")),
        tuple(1 / math.factorial(power) for power in range(13, -1, -1)),
    ),
}
_LOG2_E = float.fromhex("0x1.71547652b82fep0")


def exp_of_negative(x: Expr) -> Expr:
    """exp(x) for x <= 0, to a relative 2^-22 in f32 and 1e-15 in f64.

    A result that would be subnormal may be 0, and NaN stays NaN.
    """
    exp = _EXP[x.dtype]
    x = where(x < exp.lowest, exp.lowest, x)
    # x = n * ln 2 + r. Adding the rounder makes n whole, and leaves n + bias in the low bits.
    rounder = 1.5 * 2**exp.fraction_bits + exp.bias
    biased = _multiply_add(x, _LOG2_E, rounder)
    n = biased - rounder
    r = _multiply_add(n, -exp.ln2[1], _multiply_add(n, -exp.ln2[0], x))
    total = literal(exp.terms[0], x.dtype)
    for term in exp.terms[1:]:
        total = _multiply_add(total, r, term)
    return total * (biased.bits << exp.fraction_bits).view(x.dtype)


def sigmoid(x: Expr) -> Expr:
    decay = exp_of_negative(-abs(x))
    return where(x > 0, 1, decay) / (1 + decay)


def tanh(x: Expr) -> Expr:
    decay, square = exp_of_negative(abs(x) * -2), x * x
    # Near zero 1 - decay cancels, and the series keeps the relative precision.
    series = _multiply_add(square, _multiply_add(square, 2 / 15, -1 / 3), 1)
    near_zero = square < (2**-6 if x.dtype is DType.F32 else 2**-26)
    return where(near_zero, x * series, copy_sign((1 - decay) / (1 + decay), x))


def copy_sign(magnitude: Expr, sign: Expr) -> Expr:
    """A float that is not negative, with the sign of another."""
    return (magnitude.bits | (sign.bits & sign.bits.dtype.bounds[0])).view(sign.dtype)


def library() -> dict[str, Code]:
    """The f32 functions that hand-written C++ and OpenCL loops may call, by name."""
    return {"exp_of_negative": trace(exp_of_negative, [DType.F32], DType.F32).code}


def _multiply_add(a: Expr, b: Value, c: Value) -> Expr:
    return fma(a, b, c) if a.dtype is DType.F32 else a * b + c
