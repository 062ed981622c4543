"""Layouts, and the true values of the image and data movement kernels."""

from fractions import Fraction

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from support.jobs import image
from transom import Spec, Tensor
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

F32_MAX = np.finfo(np.float32).max
IMAGE_KERNELS = {
    "resize": ({"size": [21, 50]}, "hwc"),
    "pool2d": ({"op": "average", "size": 3, "padding": 1}, "hwc"),
    "integral_image": ({}, "chw"),
    "depth_concatenate": ({}, "chw"),
}


@pytest.fixture(params=TARGETS)
def run(request):
    def call(kernel, *inputs, windows=None, **arguments):
        if request.param == "gles" and kernel in ("resize", "pool2d", "pad"):
            pytest.skip(f"gles has no {kernel}")
        made, _ = build_request(KERNELS[kernel], inputs, arguments)
        return run_on(request.param, kernel, made, windows=windows)[0]

    return call


def operand(kernel, x):
    return [x, ~x] if kernel == "depth_concatenate" else x


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("kernel", IMAGE_KERNELS)
def test_layouts_agree(run, kernel, batch):
    params, pixels = IMAGE_KERNELS[kernel][0], image(*batch, 30, 45, 3)
    planes = np.moveaxis(pixels, -1, -3).copy()
    for windows in (None, 9):
        last = run(kernel, operand(kernel, pixels), layout="NHWC", windows=windows, **params)
        first = run(kernel, operand(kernel, planes), layout="chw", windows=windows, **params)
        assert np.array_equal(np.moveaxis(last.numpy(), -1, -3), first)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("kernel", IMAGE_KERNELS)
def test_channels_plainly_at_the_other_end_are_refused_with_a_hint_that_works(kernel, channels):
    (params, usual), function = IMAGE_KERNELS[kernel], getattr(transom, kernel)
    x = image(channels, 300, 451) if usual == "hwc" else image(300, 451, channels)
    with pytest.raises(IncompatibleShapesError) as refusal:
        function(operand(kernel, x), **params)
    hinted = refusal.value.hint.removeprefix("give layout=")[:3]
    out = function(operand(kernel, x), layout=hinted, **params)
    assert out.shape[0 if usual == "hwc" else -1] in (channels, 2 * channels)
    assert function(operand(kernel, x), layout=usual, **params).ndim == 3


def test_a_graph_refuses_a_layout_by_real_sizes_only():
    build = transom.GraphBuilder()
    out = build.resize(build.input("x", Spec("u8", (3, None, None))), size=5)
    assert out.spec.shape == (5, 5, None)
    graph = build.finish({"out": out})
    assert graph.run({"x": image(3, 9, 2)})["out"].shape == (5, 5, 2)
    with pytest.raises(IncompatibleShapesError, match="channels first"):
        graph.run({"x": image(3, 300, 451)})
    with pytest.raises(transom.errors.Error, match="channels first"):
        build.resize(build.input("y", Spec("u8", (None, 3, 300, 451))), size=5)


def test_an_integral_image_is_as_wide_as_its_shape_needs():
    most = (2**32 - 1) // 255
    for shape, dtype in ((1, most), "u32"), ((1, most + 1), "s64"), ((most, 2, 9), "u32"):
        assert transom.validate("integral_image", Spec("u8", shape)).outputs["out"].dtype == dtype
    build = transom.GraphBuilder()
    graph = build.finish({"out": build.integral_image(build.input("x", Spec("u8", (None, 5))))})
    assert graph.run({"x": image(2, 5)})["out"].dtype == "s64"


def test_an_integral_image_passes_32_bits(run):
    x = np.full((4100, 4111), 255, np.uint8)
    want = 255 * np.outer(np.arange(4001, 4101), np.arange(1, 4112))
    assert want[-1, -1] > 2**32
    assert np.array_equal(run("integral_image", x).numpy()[4000:], want)
    assert np.array_equal(run("integral_image", x, out="u32").numpy()[4000:], want % 2**32)


@pytest.mark.parametrize(("old", "new"), [(14, 23), (26, 22), (2, 83), (100_003, 4099), (9, 1)])
def test_nearest_finds_its_indices_exactly(run, old, new):
    x, half, ratio = np.arange(old, dtype=np.float32)[None], Fraction(1, 2), Fraction(old, new)
    for params, position in (
        ({}, lambda i: (i + half) * ratio),
        ({"sampling": "top_left"}, lambda i: i * ratio),
        (
            {"sampling": "top_left", "align_corners": True},
            lambda i: i * Fraction(old - 1, max(new - 1, 1)) + half,
        ),
    ):
        out = run("resize", x, size=[1, new], interpolation="nearest", **params)
        assert out.tolist() == [[int(position(i)) for i in range(new)]]


def test_bilinear_finds_its_positions_on_a_long_side(run):
    old, new = 3_000_001, 1000
    stripes = (np.arange(old) % 2).astype(np.float32)[None]
    positions = (np.arange(new) + 0.5) * old / new - 0.5
    out = run("resize", stripes, size=[1, new]).numpy()[0]
    assert np.abs(out - (1 - np.abs(positions % 2 - 1))).max() < 1e-7


@pytest.mark.parametrize("shape", [(2, 2), (9, 70), (9, 70, 3), (9, 70, 4), (9, 7, 40)])
def test_a_tap_of_weight_zero_adds_nothing(run, shape):
    values = np.float32([1, np.inf, 3, -np.inf, np.nan, 5, 6])
    x = values[image(*shape) % len(values)]
    assert np.array_equal(run("resize", x, size=shape[:2]), x, equal_nan=True)


def test_the_largest_floats_blend_and_average_to_finite_ones(run):
    x = np.full((7, 50, 3), F32_MAX)
    for out in run("resize", x, size=[13, 87]), run("pool2d", x, op="average", size=3, padding=1):
        np.testing.assert_allclose(out.numpy(), F32_MAX, rtol=2**-21)
    x[:, 25:], x[0, 0] = -F32_MAX, [0, -np.inf, np.nan]
    out = run("pool2d", x, op="average").numpy().ravel()
    np.testing.assert_allclose(out, [-F32_MAX / 350, -np.inf, np.nan], atol=F32_MAX / 2**23 * 352)


@pytest.mark.parametrize("kernel", ["concatenate", "depth_concatenate"])
def test_joining_quantizations_clips_nothing(run, kernel):
    def joined(*quantizations, **arguments):
        parts = [Tensor([[[0, 255]]], "qasymm8", *each) for each in quantizations]
        return run(kernel, parts, **arguments)

    for pair in (
        [(0.01, 0), (1, 0)],
        [(1, 0), (0.01, 0)],
        [(1, 0), (1, 255)],
        [(3, 9), (1, 200)],
    ):
        out, want = joined(*pair), [(q - z) * s for s, z in pair for q in (0, 255)]
        reals = (out.numpy().ravel().astype(int) - out.zero_point) * out.scale
        assert np.abs(reals - want).max() <= out.scale * 0.5001
    assert joined((0.01, 100), (1, 50)).spec == Spec("qasymm8", (2, 1, 2), 1, 50)
    assert joined((0.5, 0), (1, 0), out="qasymm8").scale == 0.5


def test_narrower_tensors_join_wider_ones(run):
    for parts in (np.int32([-7]), np.int64([2**60 + 1])), (np.float32([0.1]), np.float64([1e300])):
        out, want = run("concatenate", list(parts)).numpy(), np.concatenate(parts)
        assert (out.dtype, out.tolist()) == (want.dtype, want.tolist())


def test_padding_keeps_64_bits(run):
    for x, value in (np.int64([1]), 2**63 - 1), (np.int64([1]), -(2**53) - 1), (np.ones(1), 0.1):
        for given in value, str(value):
            assert run("pad", x, widths=1, value=given).tolist() == [value, 1, value]


def test_a_border_that_would_be_clipped_is_refused_with_a_hint_that_works():
    quantized, halves = Tensor([1], "qasymm8", 0.1), np.float16([1])
    for x, value in (quantized, 26), (quantized, -1), (quantized, np.nan), (halves, 1e5):
        with pytest.raises(InvalidParamsError, match="value"):
            transom.pad(x, widths=1, value=value)
    assert transom.pad(quantized, widths=1, value=26, out="qasymm8").tolist() == [255, 1, 255]
    assert transom.pad(transom.cast(halves, out="f64"), widths=1, value=1e5).tolist()[0] == 1e5
