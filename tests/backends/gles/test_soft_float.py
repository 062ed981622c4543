"""The shaders' integer versions of float arithmetic, bit for bit against the host's."""

from typing import NamedTuple

import numpy as np
import pytest

import transom
from support.samples import EFFORT, SEED
from transom.backends.gles.programs import assemble
from transom.core.storage import to_host
from transom.expr.evaluation import fma
from transom.ops import arithmetic
from transom.runtime.agreement import difference

COUNT = max(round(60_000 * EFFORT), 10_000)
EXPRESSIONS = {
    "multiply": "f32_multiply(a, b)",
    "divide": "f32_divide(a, b)",
    "fma": "f32_fma(a, b, c)",
    "from_int": "f32_from_int(int(a))",
    "from_wide": "f32_from_wide(uvec2(a, b))",
    "widen": "float_convert(F16, F32, a)",
    "narrow": "float_convert(F32, F16, a)",
    "round_even": "uint(f32_round(a, TIES_TO_EVEN))",
    "round_away": "uint(f32_round(a, TIES_AWAY))",
}
BRANCHES = "".join(
    f"if (choice == {index}u) return {expression};"
    for index, expression in enumerate(EXPRESSIONS.values())
)


class Probe(NamedTuple):
    name: str = "probe"
    source: str = assemble(f"""
#include "map_elements.glsl"
#include "soft_float.glsl"
layout(std430, binding = 1) readonly buffer Operands {{ uvec4 operands[]; }};
uniform uint choice;
uint compute_element(uvec4 at) {{
    uvec4 all_three = operands[at.y >> 4];
    uint a = all_three.x, b = all_three.y, c = all_three.z;
    {BRANCHES}
    return 0u;
}}""")


@pytest.fixture(autouse=True)
def _ieee_results_are_expected():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def evaluate(device):
    def evaluate(name, dtype, *operands):
        def write(commands, choice, views):
            commands.map_elements(Probe(), views[1], [views[0].take([0])], choice=choice)

        words = np.zeros((len(operands[0]), 4), np.uint32)
        for column, values in enumerate(operands):
            words[:, column] = values.view(f"u{values.itemsize}")
        out = device.allocate((len(words),), np.dtype(dtype))
        device._launch(write, list(EXPRESSIONS).index(name), [device.upload(words)], [out])
        return to_host(out)

    return evaluate


def floats(seed, dtype=np.float32):
    """Any sign and exponent, leaning to the ends of the range and to fractions that make ties."""
    random, limits = np.random.default_rng([SEED, seed]), np.finfo(dtype)
    top, ones = 2**limits.nexp - 1, 2**limits.nmant - 1
    exponents = np.choose(
        random.integers(0, 4, COUNT),
        [
            random.integers(0, top + 1, COUNT),
            random.choice([0, 0, 1, 2, top - 2, top - 1, top], COUNT),
            *random.integers(top // 2 - 14, top // 2 + 15, (2, COUNT)),
        ],
    )
    places = random.integers(0, limits.nmant + 1, COUNT)
    noise = random.integers(0, ones + 1, COUNT)
    patterns = [noise, noise >> places << places, noise >> places, ones >> places << places, ones]
    fractions = np.choose(random.integers(0, len(patterns), COUNT), patterns)
    bits = (random.integers(0, 2, COUNT) << limits.nexp | exponents) << limits.nmant | fractions
    return bits.astype(f"u{limits.bits // 8}").view(dtype)


def near_opposite(values):
    """Values within two steps of the negations, so that a sum cancels."""
    bits = (-values).view(f"i{values.itemsize}")
    return (bits + (np.arange(len(bits)) % 5 - 2).astype(bits.dtype)).view(values.dtype)


def finite(values):
    return np.where(np.isfinite(values), values, values.dtype.type(1))


def assert_same_bits(got, want):
    assert difference(got, want) is None


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_sums(dtype):
    a = floats(1, dtype)
    for b in (floats(2, dtype), near_opposite(a), a):
        assert_same_bits(transom.add(a, b, backend="gles").numpy(), a + b)


def test_every_half_plus_halves_of_every_exponent():
    a = np.arange(2**16, dtype=np.uint16).view(np.float16)
    b = a[[0x8000, *range(0, 0x8000, 0x400), *range(0x3FF, 0x8000, 0x400)], None]
    assert_same_bits(transom.add(a, b, backend="gles").numpy(), a + b)


def test_opposite_halves_cancel_to_positive_zero_in_either_order():
    a = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        assert_same_bits(transom.add(a, -a, backend="gles").numpy(), a + -a)


def test_products(evaluate):
    a, b = floats(3), floats(4)
    assert_same_bits(evaluate("multiply", np.float32, a, b), a * b)


def test_quotients(evaluate):
    a, b = floats(5), np.abs(finite(floats(6)))
    assert_same_bits(evaluate("divide", np.float32, a, b), a / b)


def test_fused_products_round_once(evaluate):
    a, b, zero = finite(floats(7)), finite(floats(8)), np.float32(0)
    for c in (floats(9), near_opposite(a * b), a * b * np.float32(2**24)):
        got = evaluate("fma", np.float32, a, b, c)
        assert_same_bits(got + zero, fma(a, b, c) + zero)  # a zero's sign is free


def test_integers_convert(evaluate):
    random = np.random.default_rng(SEED)
    wide = random.integers(-(2**63), 2**63 - 1, COUNT) >> random.integers(0, 64, COUNT)
    wide <<= random.integers(0, 40, COUNT) * random.integers(0, 2, COUNT)
    wide[:5] = 0, -(2**31), 2**31 - 1, -(2**63), 2**63 - 1
    low, high = wide.astype(np.int32), (wide >> 32).astype(np.int32)
    assert_same_bits(evaluate("from_int", np.float32, low), low.astype(np.float32))
    assert_same_bits(evaluate("from_wide", np.float32, low, high), wide.astype(np.float32))


def test_halves_convert(evaluate):
    halves, singles = np.arange(2**16, dtype=np.uint16).view(np.float16), floats(10)
    assert_same_bits(evaluate("widen", np.float32, halves), halves.astype(np.float32))
    for values in (singles, singles * np.float32(2**-14)):
        assert_same_bits(evaluate("narrow", np.float16, values), values.astype(np.float16))


@pytest.mark.parametrize(
    ("name", "rule"), [("round_even", np.rint), ("round_away", arithmetic.round_half_away)]
)
def test_rounding_to_integers(evaluate, name, rule):
    values = floats(11)
    values[np.isnan(values)] = 0.5
    want = np.clip(rule(values), -(2**22), 2**22).astype(np.int32)
    assert_same_bits(evaluate(name, np.int32, values), want)
