import math
from decimal import Decimal

import numpy as np
import pytest

from transom import DType
from transom.expr import maths, maths64
from transom.expr.evaluation import apply
from transom.runtime.agreement import difference


def test_tables_come_from_an_accurate_exp():
    arguments = -(np.random.default_rng(0).uniform(0, 1, 200) ** 4) * 700
    exact = [float(Decimal(argument).exp()) for argument in arguments]
    np.testing.assert_allclose(
        apply(maths.exp_of_negative, arguments, output=DType.F64), exact, rtol=1e-15
    )
    tiny_to_huge = np.array([1e-30, -1e-5, 2e-4, -0.5, 3, -110.5, 1e30])
    got = apply(maths.tanh, tiny_to_huge, output=DType.F64)
    np.testing.assert_allclose(got, np.tanh(tiny_to_huge), rtol=1e-12)


SPECIALS = np.float32(
    [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-45, 3e38]
)


def assert_close(got, true, ulps, absolute=0.0):
    rounded = true.astype(np.float32)
    special = ~np.isfinite(rounded) | (true == 0)
    assert difference(got[special], rounded[special]) is None
    limit = ulps * np.spacing(np.abs(rounded[~special])).astype(np.float64) + absolute
    assert (np.abs(got[~special] - true[~special]) <= limit).all()


@pytest.mark.parametrize(
    ("name", "true", "ulps", "absolute"),
    [
        ("exp", np.exp, 1, 0),
        ("log", np.log, 1.5, 0),
        ("erf", np.vectorize(math.erf), 1.5, 0),
        ("sin", np.sin, 2, 1e-7),
        ("cos", np.cos, 2, 1e-7),
        ("tanh", np.tanh, 3, 0),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 3, 2.0**-126),
    ],
)
def test_a_function_keeps_its_stated_bound(name, true, ulps, absolute):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**32, 40_000, np.uint32).view(np.float32)
    x = np.concatenate([SPECIALS, any_bits, random.normal(0, 4, 20_000).astype(np.float32)])
    with np.errstate(all="ignore"):
        assert_close(
            apply(getattr(maths, name), x, output=DType.F32), true(x.astype(float)), ulps, absolute
        )


def test_power_is_that_of_c():
    base, exponent = np.float32(np.random.default_rng(0).uniform((0, -30), (9, 30), (30_000, 2)).T)
    for a, b in [(base, exponent), (-base, exponent.round()), (SPECIALS[:, None], SPECIALS)]:
        with np.errstate(all="ignore"):
            assert_close(apply(maths.power, a, b, output=DType.F32), a.astype(float) ** b, 8)


def assert_close_in_f64(got, true, absolute=0.0):
    """libm, which gives the true values, may itself be an ulp off."""
    special = ~np.isfinite(true) | (true == 0)
    assert difference(got[special], true[special]) is None
    assert (np.abs(got - true) <= 3 * np.spacing(np.abs(true)) + absolute)[~special].all()


@pytest.mark.parametrize("name", ["exp", "log", "erf", "sin", "cos"])
@np.errstate(all="ignore")
def test_a_function_of_f64_keeps_its_stated_bound(name):
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    spread = random.normal(size=40_000) * 10 ** random.uniform(-1, 11, 40_000)
    x = np.concatenate([SPECIALS, [5e-324, 709.7, -745], any_bits, spread, np.arange(999) * np.pi])
    is_angle = name in ("sin", "cos")
    x = x[~(np.abs(x) > maths64.LARGEST_ANGLE) | np.isinf(x)] if is_angle else x
    true = np.vectorize(math.erf) if name == "erf" else getattr(np, name)
    got = apply(getattr(maths64, name), x, output=DType.F64)
    assert_close_in_f64(got, true(x), 2e-19 * is_angle)


@np.errstate(all="ignore")
def test_power_of_f64_is_that_of_c():
    random, specials = np.random.default_rng(0), SPECIALS.astype(float)
    base = np.exp(random.normal(size=30_000) * 10 ** random.uniform(-12, 2, 30_000))
    exponent = random.uniform(-750, 712, 30_000) / np.log(base)
    for a, b in [(base, exponent), (-base, exponent.round()), (specials[:, None], specials)]:
        assert_close_in_f64(apply(maths64.power, a, b, output=DType.F64), a**b)
