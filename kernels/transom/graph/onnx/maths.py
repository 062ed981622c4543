"""Mathematical functions. Those that no kernel has are composed of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from transom.graph.onnx.model import Operator, require
from transom.graph.onnx.terms import Term, composed, elementwise, polynomial, where

_LN2 = float.fromhex("0x1.62e42fefa39efp-1")
_HUGE = 2.0**28
"""From here on, 1 vanishes beside the square."""


def exp(x: Term) -> Term:
    return x.unary("exp")


def log(x: Term) -> Term:
    return x.unary("log")


def log1p(x: Term) -> Term:
    """The quotient undoes the rounding of 1 + x."""
    rounded = x + 1
    correction = where(abs(x) < 1, x / (rounded - 1), 1)
    return where(rounded.equals(1), x, log(rounded) * correction)


def expm1(x: Term) -> Term:
    """The quotient undoes the rounding of exp(x)."""
    rounded = exp(x)
    correction = where(abs(x) < 1, x / log(rounded), 1)
    return where(rounded.equals(1), x, (rounded - 1) * correction)


def sigmoid(x: Term) -> Term:
    decay = exp(-abs(x))
    return where(x > 0, 1, decay) / (1 + decay)


def tanh(x: Term) -> Term:
    t = expm1(abs(x) * -2)
    return _odd(x, -t / (t + 2))


def _odd(x: Term, of_magnitude: Term) -> Term:
    return where(x < 0, -of_magnitude, where(x > 0, of_magnitude, x))


def _atan(x: Term) -> Term:
    size = abs(x)
    t = size.minimum(1 / size)
    for _ in range(2):  # halving the angle shortens the series
        t = t / (1 + (1 + t * t).sqrt())
    count = 12 if x.dtype == np.float64 else 5
    angle = t * polynomial(t * t, [4 * (-1) ** n / (2 * n + 1) for n in reversed(range(count))])
    return _odd(x, where(size > 1, math.pi / 2 - angle, angle))


def _cosh(x: Term, sign: int = 1) -> Term:
    root = exp(abs(x) * 0.5)  # exp itself overflows too soon
    return root * 0.5 * root + sign * 0.5 / (root * root)


def _sinh(x: Term) -> Term:
    t = expm1(abs(x))
    return _odd(x, where(t < 2, (t + t / (t + 1)) * 0.5, _cosh(x, -1)))


def _asinh(x: Term) -> Term:
    size, square = abs(x), x * x
    near = log1p(size + square / (1 + (1 + square).sqrt()))
    return _odd(x, where(size > _HUGE, log(size) + _LN2, near))


def _acosh(x: Term) -> Term:
    near = log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt())
    return where(x > _HUGE, log(x) + _LN2, near)


_COMPOSITIONS: Mapping[str, Callable[[Term], Term]] = {
    "Acos": lambda x: _atan(((1 - x) / (1 + x)).sqrt()) * 2,
    "Acosh": _acosh,
    "Asin": lambda x: _atan(x / ((1 - x) * (1 + x)).sqrt()),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda x: _odd(x, log1p(abs(x) * 2 / (1 - abs(x))) * 0.5),
    "Cosh": _cosh,
    "Expm1": expm1,
    "Log1p": log1p,
    "Sinh": _sinh,
    "Tan": lambda x: x.unary("sin") / x.unary("cos"),
}


@composed("Abs Ceil Cos Erf Exp Floor Log Neg Reciprocal Round Sign Sin Sqrt", folds=True)
def unary(operator: Operator, x: Term) -> Term:
    function = "negative" if operator.op_type == "Neg" else operator.op_type.lower()
    if x.dtype.kind == "u" and function in ("abs", "sign"):
        return x if function == "abs" else x.minimum(1)
    return x.unary(function)


@composed(" ".join(_COMPOSITIONS), folds=True, widens=True)
def composition(operator: Operator, x: Term) -> Term:
    return _COMPOSITIONS[operator.op_type](x)


@composed("Div", (2, 2), folds=True)
def divide(operator: Operator, a: Term, b: Term) -> Term:
    return a / b


@composed("Mod", (2, 2), folds=True, fmod=0)
def mod(operator: Operator, a: Term, b: Term) -> Term:
    truncates = operator.attributes["fmod"]
    if not a.is_float:
        return elementwise("divide", a, b, op="fmod" if truncates else "mod", out=a.dtype)
    rest = _remainder(abs(a), abs(b))
    signed = where((a < 0) | (1 / a < 0), -rest, rest)
    if truncates:
        return signed
    zero = where(b < 0, b.like(-0.0), 0)
    return where(rest.equals(0), zero, where((a < 0) ^ (b < 0), signed + b, signed))


def _remainder(a: Term, b: Term) -> Term:
    """Long division of magnitudes in f64, with digits so short that every step is exact."""
    info, rest, divisor = np.finfo(a.dtype), a.to(np.float64), b.to(np.float64)
    require(a.dtype != np.float64, "it is not computed in float64", "cast its inputs to float32")
    bits = 51 - info.nmant
    for place in reversed(range(0, info.maxexp - info.minexp + info.nmant, bits)):
        step = divisor * 2.0**place
        rest = where(rest < step, rest, rest - (rest / step).unary("floor") * step)
    return rest.to(a.dtype)


@composed("Pow", (2, 2), folds=True)
def power(operator: Operator, base: Term, exponent: Term) -> Term:
    if exponent.ndim <= base.ndim and exponent.number in (1, 2):
        return base if exponent.number == 1 else base * base
    if base.is_float:
        wide = base.to(np.float32) if base.dtype == np.float16 else base
        if exponent.ndim <= base.ndim and exponent.number == 3:
            return (wide * wide * wide).to(base.dtype)
        return float_power(wide, exponent.to(wide.dtype)).to(base.dtype)
    exact = _integer_power(base, exponent.to(np.int64))
    if not exponent.is_float:
        return exact
    # A whole result, such as 4^0.5, must not be truncated to the number below.
    near = float_power(base.to(np.float64), exponent.to(np.float64)) * (1 + 2**-49)
    return where(exponent.equals(exponent.unary("floor")), exact, near.to(base.dtype))


def float_power(base: Term, exponent: Term) -> Term:
    return elementwise("power", base, exponent, out=base.dtype)


def _integer_power(base: Term, exponent: Term) -> Term:
    """By squaring. Past six bits of the exponent only -1, 0 and 1 have a result that fits."""
    count = where((exponent < 0) | (exponent > 63), 62 + (exponent & 1), exponent)
    result, square = base.like(1), base
    for bit in range(6):
        result, square = (
            where((count & 1 << bit).to(np.bool_), result * square, result),
            square * square,
        )
    return where((exponent < 0) & (abs(base) > 1), 0, result)
