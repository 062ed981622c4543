"""The language's NumPy form against Python's exact numbers, and its rules."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from transom import DType
from transom.expr import language
from transom.expr.evaluation import FaultError, apply
from transom.expr.formula import trace
from transom.expr.language import checked, fma, parameter, where
from transom.ops.elementwise.base import PLAIN_TYPES

INTEGERS = [dtype for dtype in PLAIN_TYPES if not dtype.is_float]


def edges(dtype):
    low, high = dtype.bounds
    near = [
        sign * 2**bits + step
        for bits in (0, 7, 15, 31, 32)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ]
    return sorted({low, low + 1, high - 1, high, *(v for v in near if low <= v <= high)})


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("name", ["add", "subtract", "multiply"])
def test_saturating_arithmetic(name, dtype):
    pairs, (low, high) = list(itertools.product(edges(dtype), repeat=2)), dtype.bounds
    got = apply(getattr(language, f"{name}_saturating"), *np.array(pairs, dtype).T, output=dtype)
    exact = getattr(int, f"__{name[:3]}__")
    assert got.tolist() == [min(max(exact(a, b), low), high) for a, b in pairs]


def test_f64_is_rounded_to_f16_once():
    just_past_a_tie = np.array([1 + 2**-11 + 2**-40, -(1 + 3 * 2**-11 - 2**-40), 65520 - 2**-30])
    got = apply(lambda x: x.to(DType.F16), just_past_a_tie, output=DType.F16)
    assert got.tolist() == [1 + 2**-10, -(1 + 2**-10), 65504]


def test_fma_is_rounded_once():
    a, b, c = np.float32([[1 + 2**-12], [1 + 2**-12], [2**-60]])
    [got] = apply(fma, a, b, c, output=DType.F32).tolist()
    assert Fraction(got) == 1 + Fraction(1, 2**11) + Fraction(1, 2**23)


def test_parameters_share_code_and_literals_do_not():
    def name(function):
        return trace(function, [DType.F32], DType.F32).code.name

    assert name(lambda x: x * parameter(2)) == name(lambda x: x * parameter(3))
    assert len({name(lambda x, k=k: x * k) for k in (2, 0.0, -0.0)}) == 3


def test_a_check_gives_the_first_element_that_fails():
    x = np.int32([[1, 2], [-3, -4]])
    with pytest.raises(FaultError) as raised:
        apply(lambda v: checked(v, fault=v < 0), x, output=DType.S32)
    assert raised.value.index == (1, 0)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a, b: a + b, "one type"),
        (lambda a, b: a, "not how f32 is stored"),
        (lambda a, b: b if a < 0 else where(a < 0, b, 0), "use `where`"),
    ],
)
def test_mistakes_are_named(function, words):
    with pytest.raises(TypeError, match=words):
        trace(function, [DType.U8, DType.F32], DType.F32)
