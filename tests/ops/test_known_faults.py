"""Faults that similar libraries have had, and the corners that the arithmetic spells out."""

import numpy as np
import pytest

from support.backends import TARGETS, run_on
from transom import Spec, Tensor
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

CONVOLVING_TARGETS = [each for each in TARGETS if each != "gles"]


@pytest.fixture(params=TARGETS)
def run(request):
    def call(kernel, *inputs, windows=None, **arguments):
        made, _ = build_request(KERNELS[kernel], inputs, arguments)
        return run_on(request.param, kernel, made, windows=windows)[0]

    return call


def test_zero_points_are_subtracted(run):
    a, b = Tensor([[130]], "qasymm8", 1, 128), Tensor([[125]], "qasymm8", 1, 120)
    assert run("gemmlowp", a, b).tolist() == [[10]]


def test_products_are_never_narrowed_or_misread(run):
    assert run("gemmlowp", Tensor([[255] * 2], "u8"), Tensor([[127]] * 2, "s8")).tolist() == [
        [64770]
    ]
    assert run("gemmlowp", Tensor([[200]], "u8"), Tensor([[-3]], "s8")).tolist() == [[-600]]
    lowest = np.full((9, 2000), -128, np.int8)
    assert set(run("gemmlowp", lowest, lowest.T).numpy().flat) == {2000 * 128 * 128}


def test_fused_and_separate_stages_agree(run):
    random = np.random.default_rng(0)
    a = Tensor(random.integers(0, 256, (7, 50)), "qasymm8", 0.02, 131)
    b = Tensor(random.integers(0, 256, (50, 19)), "qasymm8", 0.03, 120)
    out = Spec("qasymm8", scale=0.4, zero_point=99)
    raw = run(
        "gemmlowp_offset_contribution",
        run("gemmlowp", a.numpy(), b.numpy()),
        run("gemmlowp_matrix_a_reduction", a),
        run("gemmlowp_matrix_b_reduction", b),
        k=50,
        a_zero_point=131,
        b_zero_point=120,
    )
    fraction, exponent = np.frexp(np.float32(0.02) * np.float32(0.03) / np.float32(0.4))
    stage = {"multiplier": int(float(fraction) * 2**31), "shift": -exponent, "out": out}
    assert (
        run("gemmlowp_output_stage", raw, **stage).tolist()
        == run("gemmlowp", a, b, out=out).tolist()
    )


@pytest.mark.parametrize(
    ("x", "bias", "shift", "want"),
    [
        (5, 0, 1, 2),
        (1, 0, 1, 1),
        (2**31 - 1, 9, 0, 255),
        (2**30, 0, -99, 255),
        (2**31 - 1, 0, 99, 0),
    ],
)
def test_the_output_stage_rounds_twice_and_saturates(run, x, bias, shift, want):
    stage = {"multiplier": 2**30, "shift": shift, "out": Spec("qasymm8", scale=1)}
    assert run("gemmlowp_output_stage", [x], [bias], **stage).tolist() == [want]


@pytest.mark.parametrize("length", [15, 16, 17, 33])
def test_rounding_does_not_depend_on_position(run, length):
    halves = Tensor(np.resize([1, 3, 5, -1, -3], length), "qasymm8_signed", 0.5)
    out = run("add", halves, Tensor(0, "qasymm8_signed", 1), out=Spec("qasymm8_signed", scale=1))
    assert out.tolist() == np.resize([0, 2, 2, 0, -2], length).tolist()


def test_a_long_float_sum_keeps_counting(run):
    ones = np.broadcast_to(np.float32(1), (2**25,))
    assert run("reduce", ones, op="sum").tolist() == 2**25


def test_a_negative_mean_divides_toward_zero(run):
    for values, want in ([-3, -2, -2], -2), ([2**31 - 1] * 3, 2**31 - 1):
        assert run("reduce", Tensor(values, "s32"), op="mean", out="s32").tolist() == want


def test_zeros_are_ordered_in_extremes_and_tied_in_their_indices(run):
    zeros = np.array([0.0, -0.0, 0.0], np.float32)
    assert np.signbit(run("reduce", zeros, op="min").numpy())
    assert not np.signbit(run("reduce", -zeros, op="max").numpy())
    assert run("reduce", zeros, op="argmin").tolist() == 0


@pytest.mark.parametrize("shape", [(100_003,), (3, 40_001), (701, 2, 90)])
def test_a_flat_index_finds_the_first_nan_in_any_chunk(run, shape):
    x = np.zeros(shape, np.float32)
    x.flat[[5, x.size - 1, x.size - 20_000]] = np.inf, np.nan, np.nan
    assert run("reduce", x, op="argmax").tolist() == x.size - 20_000


def test_smaller_planes_are_centred_in_real_zero(run):
    large, small = (Tensor(np.full((1, n, 3), 7), "qasymm8", 1, 5) for n in (3, 1))
    out = run("depth_concatenate", [large, small], windows=5)
    assert out.numpy()[1].tolist() == [[5] * 3, [7] * 3, [5] * 3]


@pytest.mark.parametrize("kernel", ["conv2d", "depthwise_conv2d"])
@pytest.mark.parametrize("target", CONVOLVING_TARGETS)
def test_padding_adds_nothing_under_a_weight_that_is_not_finite(target, kernel):
    def convolve(on, *inputs, windows=None, **params):
        request, _ = build_request(KERNELS[kernel], inputs, params)
        return run_on(on, kernel, request, windows=windows)[0].numpy()

    weights = np.ones((1, 3, 3, 1) if kernel == "conv2d" else (3, 3, 1), np.float32)
    weights.flat[0] = np.inf
    out = convolve(target, np.ones((1, 2, 2, 1), np.float32), weights, padding=1)
    assert out.ravel().tolist() == [4, 4, 4, np.inf]

    random = np.random.default_rng(0)

    def whole_numbers(shape, wild):
        values = random.integers(-3, 4, shape).astype(np.float32)
        values.flat[random.integers(0, values.size, wild)] = random.choice(
            [np.inf, -np.inf, np.nan], wild
        )
        return values

    for params in (
        {"padding": 1, "min": -9, "max": 50},
        {"padding": (0, 5, 4, 0), "stride": 2, "dilation": (2, 1)},
        {"padding": 4, "windows": 7},
    ):
        x, bias = whole_numbers((2, 5, 6, 6), wild=3), whole_numbers(6, wild=0)
        weights = whole_numbers((6, 3, 3, 6) if kernel == "conv2d" else (3, 3, 6), wild=9)
        got, want = (convolve(on, x, weights, bias, **params) for on in (target, "reference"))
        assert np.array_equal(got, want, equal_nan=True)


@pytest.mark.parametrize("kernel", ["conv2d", "depthwise_conv2d"])
@pytest.mark.parametrize("target", CONVOLVING_TARGETS)
def test_windows_with_and_without_padding_agree_under_an_infinite_weight(target, kernel):
    x = np.full((1, 12, 7, 2), 3e38, np.float32)  # so that the finite terms overflow
    x[0, 5], x[0, 1] = 0, np.nan
    weights = np.full((3, 3, 3, 2) if kernel == "conv2d" else (3, 3, 2), 3e38, np.float32)
    weights.flat[0] = weights.flat[-2] = weights.flat[5] = -np.inf
    request, _ = build_request(KERNELS[kernel], (x, weights), {"padding": (1, 0)})
    whole, *split = (run_on(target, kernel, request, windows=n)[0] for n in (1, 5, 12, 60))
    assert all(np.array_equal(each, whole, equal_nan=True) for each in split)
