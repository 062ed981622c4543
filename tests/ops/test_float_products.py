"""The order of a float product's sums, and what follows from it, on every backend."""

from fractions import Fraction

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from transom.ops.linalg.slabs import matrix_product
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference
from transom.runtime.arguments import build_request

TINY = np.float32(2**-100)


@pytest.fixture(params=[target for target in TARGETS if target != "gles"])
def run(request):
    def call(kernel, *inputs, **arguments):
        made, _ = build_request(KERNELS[kernel], inputs, arguments)
        return run_on(request.param, kernel, made)[0].numpy()

    return call


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_same_bits(got, want):
    assert difference(got, np.asarray(want, got.dtype)) is None


def to_f32(value):
    """A fraction of f32's normal range, rounded to 24 bits with ties to even."""
    unit = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length() - 24)
    unit *= 2 if abs(value) >= unit * 2**24 else 1
    return round(value / unit) * unit


def sum_of_slabs(slabs):
    """The definition in exact fractions, for slabs given as pairs of arrays."""
    total = Fraction(0)
    for a, b in slabs:
        chain = Fraction(0)
        for x, y in zip(a.ravel().tolist(), b.ravel().tolist(), strict=True):
            chain = to_f32(Fraction(x) * Fraction(y) + chain)
        total = to_f32(total + chain)
    return float(total)


def test_gemm_sums_in_slabs_of_256(run):
    a, b = normal(2, 700), normal(700, 3)
    cuts = slice(256), slice(256, 512), slice(512, None)
    want = [[sum_of_slabs((row[k], column[k]) for k in cuts) for column in b.T] for row in a]
    assert_same_bits(run("gemm", a, b), want)


def test_a_conv2d_slab_is_256_channels_under_every_tap(run):
    x, weights = normal(1, 2, 3, 300), normal(2, 2, 3, 300)
    cuts = slice(256), slice(256, None)
    want = [sum_of_slabs((x[..., k], each[..., k]) for k in cuts) for each in weights]
    for given in (weights, transom.constant(weights)):
        assert_same_bits(run("conv2d", x, given).ravel(), want)


def test_a_fused_multiply_add_is_not_rounded_twice(run):
    """The exact sum lies just above a tie, onto which f64 would round it."""
    a, b = np.float32([[2**30, 8 + 2**-9]]), np.float32([[1], [8 - 2**-9 + 2**-21]])
    assert run("gemm", a, b).item() == 2**30 + 128


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_gemm_row_has_the_same_bits_in_any_company(run, dtype):
    a, b = normal(37, 701), normal(701, 137).astype(dtype)
    whole = matrix_product(a, b)
    for given, transpose_b in ((b, False), (b.T.copy(), True), (transom.constant(b), False)):
        for rows in (1, 2, 3, 4, 7, 37):
            assert_same_bits(run("gemm", a[:rows], given, transpose_b=transpose_b), whole[:rows])
    assert_same_bits(run("gemm", a, b[:, 33:34]), whole[:, 33:34])


@pytest.mark.parametrize("zeros", [1, 12, 13, 300])
def test_zeros_after_the_depth_change_no_bit_of_gemm_or_conv2d(run, zeros):
    def longer(array):
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, zeros)])

    for kernel, a, b, params in (
        ("gemm", normal(9, 500), normal(40, 500), {"transpose_b": True}),
        ("conv2d", normal(2, 5, 4, 244), normal(7, 3, 3, 244), {"padding": 1}),
    ):
        assert_same_bits(run(kernel, longer(a), longer(b), **params), run(kernel, a, b, **params))


FILTERS = [("conv2d", (33, 3, 3, 20)), ("conv2d", (5, 3, 3, 2))]
FILTERS += [("depthwise_conv2d", (3, 3, channels)) for channels in (2, 9, 20)]


@pytest.mark.parametrize(("kernel", "shape"), FILTERS)
def test_an_image_has_the_same_bits_in_any_batch(run, kernel, shape):
    x, weights = normal(3, 9, 8, shape[-1]), normal(*shape)
    together = run(kernel, x, weights, padding=1)
    assert_same_bits(run(kernel, x[1:2], weights, padding=1), together[1:2])


@pytest.mark.parametrize(("kernel", "shape"), FILTERS)
def test_a_sum_that_underflows_is_plus_zero_until_it_is_clamped(run, kernel, shape):
    x, weights = np.full((1, 3, 9, shape[-1]), TINY), np.full(shape, -TINY)
    bias = np.full(shape[0 if kernel == "conv2d" else 2], -0.0, np.float32)
    assert run(kernel, x, weights, bias).view(np.uint32).max() == 0
    assert set(run(kernel, x, weights, bias, max=-0.0).view(np.uint32).flat) == {1 << 31}


@pytest.mark.parametrize(("kernel", "shape"), FILTERS)
def test_an_infinite_weight_over_the_padding_adds_nothing(run, kernel, shape):
    x, finite = abs(normal(2, 6, 9, shape[-1])), normal(*shape)
    infinite = finite.copy()
    infinite[..., 0, 0, :] = np.inf
    want = run(kernel, x, finite, padding=1)
    want[:, 1:, 1:] = np.inf
    for given in (infinite, transom.constant(infinite)):
        assert_same_bits(run(kernel, x, given, padding=1), want)


@pytest.mark.parametrize(("kernel", "shape"), [("gemm", (20, 35)), *FILTERS])
def test_f16_is_widened_and_rounded_once(run, kernel, shape):
    channels = shape[0 if kernel == "gemm" else -1]
    halves = [normal(*each).astype(np.float16) for each in ((1, 5, 9, channels), shape)]
    halves.append(normal(shape[0 if kernel == "conv2d" else -1]).astype(np.float16))
    x, weights, bias = (each.astype(np.float32) for each in halves)
    want = run(kernel, x, weights, bias)
    assert_same_bits(run(kernel, x, transom.constant(halves[1]), bias), want)
    narrow = run(kernel, *halves)
    assert narrow.dtype == np.float16
    assert_same_bits(narrow, want)
