"""Integer products whose sums pass 32 bits, against arithmetic in Python's integers."""

from fractions import Fraction

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from support.samples import assert_matches_reference
from transom import Spec, Tensor
from transom.errors import InvalidParamsError
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

ROUNDINGS = ("acl", "onnx")
MOST, LEAST = 2**31 - 1, -(2**31)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def run(target):
    """Runs a kernel, and checks that the result has the reference's bits."""

    def call(kernel, *inputs, **arguments):
        request, _ = build_request(KERNELS[kernel], inputs, arguments)
        outputs = run_on(target, kernel, request)
        assert_matches_reference(kernel, request, outputs)
        return outputs[0].numpy()

    return call


def full(*shape, value=255, zero_point=0):
    return Tensor(np.full(shape, value, np.uint8), "qasymm8", 1, zero_point)


def bright(*shape):
    values = np.random.default_rng(shape).integers(230, 256, shape, np.uint8)
    return Tensor(values, "qasymm8", 1, 0)


@pytest.mark.parametrize(
    ("depth", "dtype"), [(33_025, np.int32), (33_026, np.int64), (40_000, np.int64)]
)
def test_the_default_output_holds_the_sum(run, depth, dtype):
    out = run("gemmlowp", full(2, depth), full(depth, 3))
    assert (out.dtype, set(out.flat)) == (dtype, {depth * 255 * 255})


def test_zero_points_decide_the_default_output(run):
    a, b = full(1, 40_000, zero_point=128), full(40_000, 1, zero_point=128)
    assert run("gemmlowp", a, b).dtype == np.int32


@pytest.mark.parametrize("sign", [1, -1])
def test_a_deep_sum_is_scaled_whole(run, sign):
    a, b = full(2, 40_000), full(40_000, 3, value=255 * (sign > 0), zero_point=255 * (sign < 0))
    assert set(run("gemmlowp", a, b, out="f32").flat) == {np.float32(sign * 2_601_000_000)}
    for rounding in ROUNDINGS:
        out = Spec("qasymm8", scale=26_010_000, zero_point=128)
        assert set(run("gemmlowp", a, b, out=out, rounding=rounding).flat) == {128 + sign * 100}


@pytest.mark.parametrize("transpose_b", [False, True])
def test_a_product_is_halved_as_often_as_it_needs(run, transpose_b):
    a, b, bias = bright(2, 1, 140_001), bright(140_001, 3), np.int32([MOST, LEAST, 7])
    exact = a.numpy().astype(np.int64) @ b.numpy() + bias
    b = transom.constant(Tensor(b.numpy().T if transpose_b else b.numpy(), "qasymm8", 1, 0))
    assert np.array_equal(run("gemmlowp", a, b, bias, transpose_b=transpose_b), exact)
    out = run("gemmlowp", a, b, bias, transpose_b=transpose_b, out=Spec("qasymm8", scale=2**33))
    assert np.array_equal(out, np.rint(exact / 2**33))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(
    ("kernel", "x", "weights", "params"),
    [
        ("conv2d", (1, 1, 2, 40_000), (2, 1, 1, 40_000), {}),
        ("conv2d", (1, 1, 1, 120_000), (6, 1, 1, 40_000), {"groups": 3}),
        ("conv2d", (2, 6, 5, 16_000), (2, 3, 3, 16_000), {"padding": [3, 1, 0, 2], "dilation": 2}),
        ("conv2d", (1, 1, 3, 40_000), (2, 2, 3, 40_000), {"padding": 1, "stride": 2}),
        ("depthwise_conv2d", (1, 201, 200, 2), (200, 200, 2), {"padding": [0, 1]}),
    ],
)
def test_deep_convolutions(run, target, kernel, x, weights, params, rounding):
    if target == "gles":
        pytest.skip("gles has no convolutions")
    out = Spec("qasymm8", scale=2**26)
    got = run(kernel, bright(*x), bright(*weights), out=out, rounding=rounding, **params)
    assert 2**31 < int(got.max()) * 2**26 < 255 * 2**26


@pytest.mark.parametrize("sign", [1, -1])
def test_a_bias_does_not_overflow_with_its_sum(run, sign):
    a, b = full(3, 30_000), full(30_000, 20, value=255 * (sign > 0), zero_point=255 * (sign < 0))
    bias = np.full(20, MOST if sign > 0 else LEAST, np.int32)
    exact = sign * 30_000 * 255 * 255 + int(bias[0])
    assert set(run("gemmlowp", a, b, bias).flat) == {exact}
    assert set(run("gemmlowp", a, b, bias, out="f32").flat) == {np.float32(exact)}
    assert set(run("gemmlowp", a, b, bias, out="s32").flat) == {bias[0]}
    for scale in (2**25, 2**31, 3 * 2**31, 2**34):
        out = Spec("qasymm8", scale=scale, zero_point=128)
        for rounding in ROUNDINGS:
            got = run("gemmlowp", a, b, bias, out=out, rounding=rounding)
            assert set(got.flat) == {128 + round(Fraction(exact, scale))}


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_depthwise_bias_does_not_overflow_with_its_sum(run, target, rounding):
    if target == "gles":
        pytest.skip("gles has no convolutions")
    bias, out = np.full(2, MOST, np.int32), Spec("qasymm8", scale=2**24)
    got = run(
        "depthwise_conv2d", full(1, 16, 16, 2), full(16, 16, 2), bias, out=out, rounding=rounding
    )
    assert set(got.flat) == {129}


def test_the_output_stage_never_saturates_on_the_way(run):
    def stage(x, *bias, **params):
        return run("gemmlowp_output_stage", x, *bias, out=Spec("qsymm16", scale=1), **params).item()

    assert stage(np.int32([MOST]), np.int32([MOST]), multiplier=2**30, shift=24) == 128
    assert stage(np.int32([LEAST]), np.int32([LEAST]), multiplier=MOST, shift=32) == -1
    assert stage(np.int32([5]), multiplier=1, shift=-33) == 20
    assert stage(np.int64([-3 << 60]), multiplier=2**30, shift=55) == -48
    assert stage(np.int64([2**63 - 1]), np.int32([9]), multiplier=MOST, shift=63) == 1


def test_the_offset_contribution_holds_its_result(run):
    sums = np.int32([[0]]), np.int32([0]), np.int32([0])
    params = {"k": 40_000, "a_zero_point": 255, "b_zero_point": 255}
    assert run("gemmlowp_offset_contribution", *sums, **params).item() == 2_601_000_000
    assert run("gemmlowp_offset_contribution", *sums, out="s32", **params).item() == -1_693_967_296
    with pytest.raises(InvalidParamsError, match="64 bits"):
        run("gemmlowp_offset_contribution", *sums, k=9, a_zero_point=MOST, b_zero_point=MOST)


@pytest.mark.parametrize("side", "ab")
def test_scaled_row_and_column_sums_hold_their_result(run, side):
    kernel, matrix = f"gemmlowp_matrix_{side}_reduction", full(300, 300, zero_point=200)
    assert run(kernel, matrix, scalar=255).dtype == np.int32
    assert set(run(kernel, matrix, scalar=-100_000).flat) == {-7_650_000_000}
    assert set(run(kernel, matrix, scalar=-100_000, out="s32").flat) == {939_934_592}


@pytest.mark.parametrize("windows", [1, 3])
def test_a_graph_with_an_open_depth_stays_exact(windows):
    build = transom.GraphBuilder()
    a, b = (build.input(name, Spec("u8", (None, None))) for name in "ab")
    graph = build.finish({"y": build.gemmlowp(a, b)})
    for depth in (5, 40_000):
        inputs = {"a": full(4, depth).numpy(), "b": full(depth, 2).numpy()}
        assert set(graph.run(inputs, windows=windows)["y"].numpy().flat) == {depth * 255 * 255}
