"""Sampling by grids and boxes, and the pools beside pool2d: bad data, extremes and layouts."""

from unittest import mock

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from support.cpu import ISAS, launch
from support.jobs import at_every_checkpoint, image, job_for
from transom import _native
from transom.backends.cpu import CpuDevice
from transom.errors import (
    DeadlineExceededError,
    IncompatibleShapesError,
    InvalidParamsError,
    OutOfRangeError,
)
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

OF_BOXES = ["roi_align", "roi_pool", "crop_resize"]
F32_MAX = np.finfo(np.float32).max


def request_for(kernel, *inputs, **arguments):
    return build_request(KERNELS[kernel], inputs, arguments)[0]


@pytest.fixture(params=[target for target in TARGETS if target != "gles"])
def run_all(request):
    def call(kernel, *inputs, windows=None, **arguments):
        made = request_for(kernel, *inputs, **arguments)
        return [out.numpy() for out in run_on(request.param, kernel, made, windows=windows)]

    return call


@pytest.fixture
def run(run_all):
    return lambda *inputs, **arguments: run_all(*inputs, **arguments)[0]


@pytest.mark.parametrize("kernel", OF_BOXES)
@pytest.mark.parametrize(
    ("end", "place", "cause"),
    [
        (1, 2, "image 2, which is outside x's batch of 2"),
        (1, -1, "image -1"),
        (np.nan, 0, "the coordinate nan"),
        (-np.inf, 0, "the coordinate -inf"),
        (2**24, 0, r"the coordinate 1.67772e\+07"),
    ],
)
def test_the_first_bad_box_is_named_or_gives_zeros(run, kernel, end, place, cause):
    x, boxes = np.ones((2, 5, 2, 3), "f4"), np.tile(np.float32([0, 0, 1, 1]), (9, 1))
    images = np.int32([0, 1, 0, 1, place, 0, 1, 0, 77])
    boxes[4, 2] = end
    for windows in (1, 3, 40):
        with pytest.raises(OutOfRangeError, match=f"box 4 has {cause}") as refusal:
            run(kernel, x, boxes, images, size=2, windows=windows)
    assert refusal.value.status == 422
    assert "out_of_range=ignore" in refusal.value.hint
    out = run(kernel, x, boxes, images, size=2, out_of_range="ignore")
    assert out.min((1, 2, 3)).tolist() == out.max((1, 2, 3)).tolist() == [1, 1, 1, 1, 0, 1, 1, 1, 0]


@pytest.mark.parametrize("kernel", OF_BOXES)
def test_a_window_has_only_its_own_boxes(kernel):
    boxes, images = np.zeros((60, 4), "f4"), np.zeros(60, "i4")
    call = job_for(kernel, np.ones((1, 5, 5, 1), "f4"), boxes, images, size=1).plan.call
    windows = call.operation.windows(call, 20)
    assert [[spec.shape for spec in w.call.inputs[1:]] for w in windows] == [[(3, 4), (3,)]] * 20


@pytest.mark.parametrize("shape", [(1, 5, 5, 0), (5, 5, 0)])
def test_boxes_are_checked_even_without_channels(run, shape):
    with pytest.raises(OutOfRangeError, match="box 0 has image 1"):
        run("roi_pool", np.ones(shape, "f4"), np.zeros((1, 4), "f4"), np.int32([1]), size=1)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("kernel", ["roi_align", "roi_pool", "argmax_pool2d"])
def test_a_long_launch_stops_at_checkpoints_and_they_change_no_bit(kernel, threads):
    x, boxes = image(1, 140, 140, 1).astype("f4"), image(600, 4) / np.float32(25)
    boxes[:, 2:] += 110
    inputs, params = (
        ([x], {"size": 70, "stride": 1}) if "2d" in kernel else ([x, boxes], {"size": 1})
    )
    device, request = CpuDevice(ISAS[-1], threads), request_for(kernel, *inputs, **params)

    def launch_with(checkpoint):
        with at_every_checkpoint(checkpoint):
            return launch(device, kernel, request)[0][0]

    with pytest.raises(DeadlineExceededError):
        launch_with(mock.Mock(side_effect=DeadlineExceededError("stop")))
    expected = transom.run(kernel, *inputs, **params, backend="cpu", windows=100)
    assert np.array_equal(launch_with(lambda: None), expected[0] if "2d" in kernel else expected)


def test_a_tap_of_weight_zero_adds_nothing(run):
    x = np.full((4, 4), np.inf, "f4")
    x[1, 1], x[2, 2] = 7, np.nan
    assert run("grid_sample", x, np.float32([[[-0.25, -0.25]]])).item() == 7
    assert run("roi_align", x, np.float32([[1, 1, 2, 2]]), size=1).item() == 7
    assert run("crop_resize", x, np.float32([[0.3, 0.3, 1, 1]]), size=3)[0, 0, 0] == 7


@pytest.mark.parametrize("samples", [0, 3, 64])
def test_the_mean_of_the_largest_floats_is_finite(run, samples):
    x = np.full((13, 11, 9), F32_MAX)
    out = run("roi_align", x, np.float32([[0.3, 0.1, 10.7, 12.2]]), size=2, samples=samples)
    np.testing.assert_allclose(out, F32_MAX, 1e-5)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
def test_coordinates_that_are_not_finite(run, interpolation):
    grid = np.float32([[[np.nan, 0], [0, np.nan], [np.inf, 1], [-np.inf, -F32_MAX]]])
    x, params = np.float32([[1, 2], [3, 4]]), {"interpolation": interpolation}
    assert run("grid_sample", x, grid, **params).tolist() == [[0, 0, 0, 0]]
    assert run("grid_sample", x, grid, border="replicate", **params).tolist() == [[0, 0, 4, 1]]


def test_a_huge_box_costs_no_more_than_the_image(run):
    x, huge = np.float32([[1, 2], [4, 3]]), np.float32([[-1.6e7, -1.6e7, 1.6e7, 1.6e7]])
    assert job_for("roi_align", x, huge, size=1).plan.ops < 1000
    assert run("roi_align", x, huge, size=1).item() == 0
    for bins in ("overlapping", "disjoint"):
        assert run("roi_pool", x, huge, size=1, bins=bins).item() == 4
        assert run("roi_pool", x, huge * 2e31, size=1, bins=bins, spatial_scale=3e-32).item() == 4


@pytest.mark.parametrize("kernel", [*OF_BOXES, "grid_sample"])
@pytest.mark.parametrize("channels", [3, 515])
def test_layouts_and_tiles_change_no_bit(run, kernel, channels):
    x, side = image(1, 17, 16, channels).astype("f4"), 70 if channels == 3 else 5
    if kernel == "grid_sample":
        data, params = image(1, side, side + 1, 2) / np.float32(120) - 1, {}
    else:
        data, params = image(2, 4) / np.float32(250), {"size": [side, side + 1]}
        params |= {} if kernel == "crop_resize" else {"spatial_scale": 16}
    expected = transom.run(kernel, x, data, **params, backend="reference").numpy()
    planes = x.transpose(0, 3, 1, 2).copy()
    assert np.array_equal(run(kernel, x, data, **params), expected)
    out = run(kernel, planes, data, **params, layout="nchw")
    assert np.array_equal(out.transpose(0, 2, 3, 1), expected)
    if channels == 3:
        with pytest.raises(IncompatibleShapesError, match="layout=chw"):
            run(kernel, planes, data, **params)


@pytest.mark.parametrize("isa", [isa for isa in ISAS if isa != "scalar"])
@pytest.mark.parametrize(("channels", "path"), [(3, "across pixels"), (8, "across channels")])
def test_what_the_vectors_hold(isa, channels, path):
    request = request_for("crop_resize", image(4, 4, channels), np.ones((1, 4), "f4"), size=2)
    launch(CpuDevice(isa, 1), "crop_resize", request)
    assert _native.take_path() == path


@pytest.mark.parametrize(
    ("kernel", "shapes", "params", "cause"),
    [
        ("roi_align", [(4, 4), (2, 5)], {"size": 2}, r"not \[R, 4\]"),
        ("roi_pool", [(4, 0), (2, 4)], {"size": 2}, "cannot be sampled"),
        ("roi_pool", [(4, 4), (2, 4)], {"size": 2, "spatial_scale": 0}, "above 0"),
        ("grid_sample", [(2, 4, 4, 1), (1, 3, 3, 2)], {}, r"\[2, OH, OW, 2\]"),
        ("pool3d", [(2, 2, 2, 1)], {"op": "max", "size": [2, 2]}, "wrong length"),
        ("pool3d", [(1, 1, 1, 1)], {"op": "max", "size": 2**17, "padding": 2**16}, r"2\^48"),
        ("argmax_pool2d", [(2**16, 2**15 + 1)], {}, "do not fit s32"),
        ("grid_sample", [(1, 2**24 + 1), (3, 3, 2)], {}, r"1 to 2\^24"),
    ],
)
def test_refusals_name_the_cause(kernel, shapes, params, cause):
    with pytest.raises((IncompatibleShapesError, InvalidParamsError), match=cause):
        job_for(kernel, *(np.broadcast_to(np.float32(0), shape) for shape in shapes), **params)


def test_argmax_takes_the_first_nan_or_the_first_of_equals(run_all):
    x = np.float32([[-0.0, 0, 1, np.nan, -np.inf, -np.inf], [0, -1, np.nan, 9, -np.inf, -np.inf]])
    for channels, windows in ((1, 1), (9, 1), (9, 5)):
        values, indices = run_all(
            "argmax_pool2d", np.dstack([x] * channels), size=2, windows=windows
        )
        assert indices[0].T.tolist() == [[0, 3, 4]] * channels
        np.testing.assert_array_equal(values[0, :, -1], [0, np.nan, -np.inf])
        assert np.signbit(values[0, 0]).all()


def test_pool3d_sums_a_column_through_one_slice_after_another(run):
    x = np.zeros((2, 2, 2, 1), "f4")
    x[:, :, 0, 0], x[0, 0, 1] = [[2**24, 1], [1, -(2**24)]], 8
    assert run("pool3d", x, op="average").item() == 1  # each 1 is lost in 2^24
    assert run("pool3d", np.full_like(x, F32_MAX), op="average").item() == F32_MAX


def test_pool3d_counts_padding_on_every_axis(run):
    x = transom.Tensor(np.full((1, 1, 1, 1), 250, "u1"), "qasymm8", 1.0, 10)
    params = {"op": "average", "size": [2, 3, 4], "padding": [1, 0, 2, 0, 0, 3]}
    assert run("pool3d", x, **params).item() == 250
    assert run("pool3d", x, **params, exclude_padding=False).item() == 10 + 240 // 24
