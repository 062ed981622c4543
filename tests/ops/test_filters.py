"""filter2d, blur, sobel and rank_filter: each of their paths, their defaults and their refusals."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, run_on
from transom import Spec, _native
from transom.errors import IncompatibleShapesError, InvalidParamsError, OutOfRangeError
from transom.ops.registry import KERNELS
from transom.ops.vision.borders import BORDERS
from transom.runtime.arguments import build_request

FILTER_TARGETS = [each for each in TARGETS if backend_of(each) not in ("gles", "reference")]
RANDOM = np.random.default_rng(0)
DISK = (np.hypot(*np.ogrid[-9:10, -9:10]) <= 9.5).astype(np.uint8)
CROSS = np.uint8([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
SMALL, LARGE = RANDOM.integers(-9, 10, (4, 3)), RANDOM.integers(-30_000, 30_000, (3, 4))
BOX, MEDIAN = {"kind": "box"}, {"op": "median"}

PATHS = [
    ("16-bit sums", "filter2d", "u8", {"weights": SMALL, "divisor": 6}),
    ("16-bit sums", "filter2d", "u8", {"weights": [[200, 56]], "divisor": 2, "out": "s16"}),
    ("16-bit products", "filter2d", "u8", {"weights": LARGE, "divisor": 999, "out": "u8"}),
    ("32 bits", "filter2d", "u8", {"weights": LARGE * 999, "out": "s32"}),
    ("32 bits", "filter2d", "f32", {"weights": SMALL / 7}),
    ("16-bit sums", "sobel", "u8", {"dx": 1}),
    ("16-bit products", "sobel", "u8", {"dy": 1, "size": 7, "out": "s16"}),
    ("16-bit sums", "blur", "u8", {"size": 5}),
    ("16-bit sums", "blur", "u8", {"size": 5, "stride": 2, "convention": "acl"}),
    ("16-bit products", "blur", "u8", {"sigma": 3}),
    ("32 bits", "blur", "f32", {"size": 5}),
    ("32 bits", "blur", "u16", {"sigma": 1}),
    ("running sums", "blur", "u8", BOX | {"size": 15}),
    ("running sums", "blur", "u8", BOX | {"size": [9, 255]}),
    ("running sums", "blur", "u16", BOX | {"size": 31, "stride": 3}),
    ("groups", "blur", "f32", BOX | {"size": [11, 31]}),
    ("groups", "blur", "f32", BOX | {"size": [9, 3], "stride": 11}),
    ("rectangle", "rank_filter", "u8", {"op": "max", "size": [4, 2]}),
    ("rectangle", "rank_filter", "f32", {"op": "min", "size": [8, 101]}),
    ("rectangle", "rank_filter", "u16", {"op": "min", "mask": np.ones((9, 3), bool)}),
    ("runs", "rank_filter", "u8", {"op": "min", "mask": DISK}),
    *(("network", "rank_filter", "u8", MEDIAN | {"size": size}) for size in (3, 5, 7)),
    ("network", "rank_filter", "u16", MEDIAN | {"size": 5}),
    ("network", "rank_filter", "f32", MEDIAN),
    ("histograms", "rank_filter", "u8", MEDIAN | {"size": [10, 13]}),
    ("counting", "rank_filter", "u8", MEDIAN | {"mask": CROSS}),
    ("counting", "rank_filter", "u8", MEDIAN | {"mask": DISK}),
    ("empty mask", "rank_filter", "f32", {"op": "min", "mask": [[0, 0]]}),
]


def pixels(shape, dtype):
    if dtype == "f32":
        return RANDOM.standard_normal(shape, np.float32)
    dtype = transom.DType(dtype)
    return RANDOM.integers(*dtype.bounds, shape, dtype.dtype, endpoint=True)


def assert_like_reference(target, kernel, x, **arguments):
    request = build_request(KERNELS[kernel], (x,), arguments)[0]
    [got], [want] = (run_on(each, kernel, request) for each in (target, "reference"))
    np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)


@pytest.mark.parametrize("target", FILTER_TARGETS)
@pytest.mark.parametrize(("path", "kernel", "dtype", "arguments"), PATHS)
def test_each_path_on_rows_long_enough_to_be_read_in_place(target, path, kernel, dtype, arguments):
    for border, shape in zip(BORDERS, [(19, 1201), (2, 5, 611, 3), (12, 707, 2)], strict=True):
        _native.take_path()
        x = pixels(shape, dtype)
        assert_like_reference(target, kernel, x, **arguments, border=border, value=77)
        assert not target.startswith("cpu") or _native.take_path() == path


@pytest.mark.parametrize("target", FILTER_TARGETS)
@pytest.mark.parametrize(
    ("kernel", "shape", "arguments"),
    [
        pytest.param("blur", (4, 140_000), {}, id="strips"),
        pytest.param("blur", (3, 30_000), {"size": 21, "stride": 7}, id="strips with a stride"),
        pytest.param("rank_filter", (3, 4000), MEDIAN | {"size": 11}, id="strips of histograms"),
        pytest.param("sobel", (500, 260), {"dx": 1}, id="ends mended in pieces"),
        pytest.param("blur", (2, 3, 40), BOX | {"size": 255}, id="groups of channels"),
    ],
)
def test_tile_edges(target, kernel, shape, arguments):
    assert_like_reference(target, kernel, pixels(shape, "u8"), **arguments)


@pytest.mark.parametrize("target", FILTER_TARGETS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_largest_window_of_the_largest_pixels(target, dtype):
    x = np.full((3, 2), np.iinfo(dtype).max, dtype)
    calls = [("blur", {}), ("blur", BOX), ("rank_filter", MEDIAN)]
    for kernel, arguments in calls:
        request = build_request(KERNELS[kernel], (x,), arguments | {"size": 255})[0]
        np.testing.assert_array_equal(run_on(target, kernel, request)[0].numpy(), x)


def test_no_default_output_clips():
    step = np.uint8([[0] * 4 + [255] * 4])
    assert transom.filter2d(step, [[200, -200]]).min() == -51_000
    assert transom.filter2d(step, [[0.5, -1]]).min() == -255
    assert transom.sobel(step, dx=1, size=5).dtype == "s16"
    assert transom.sobel(step, dx=1, size=7).max() == 163_200
    with pytest.raises(OutOfRangeError, match="could overflow s32"):
        transom.filter2d(step, [[2**24]])
    assert transom.filter2d(step, [[2.0**24]]).max() == 255 * 2**24


def test_the_default_border_of_a_minimum_or_maximum_never_wins():
    for x in (np.uint8([[9]]), np.uint16([[60_000]]), np.float32([[-1e30]]), np.float32([[1e30]])):
        for op in ("min", "max", "median"):
            assert transom.rank_filter(x, op=op) == x


def test_floats_are_ranked_with_their_signs_and_nans():
    x, window = np.float32([[0.0, -0.0, 0.0, -np.nan, 1, 2]]), {"size": [1, 3]}
    least, most, middle = (
        np.asarray(transom.rank_filter(x, op=op, **window))[0] for op in ("min", "max", "median")
    )
    assert np.signbit([least[0], most[1]]).tolist() == [True, False]
    assert np.isnan([least[2:5], most[2:5]]).all()
    assert middle.tolist() == [0, 0, 0, 1, 2, 2]


@pytest.mark.parametrize("arguments", [{"size": 9}, {"size": 11}, {"size": 31, "sigma": 6}])
def test_a_float_gaussian_is_opencv_s(arguments):
    cv2, x = pytest.importorskip("cv2"), pixels((40, 50), "f32")
    want = cv2.GaussianBlur(x, (arguments["size"],) * 2, arguments.get("sigma", 0))
    np.testing.assert_allclose(transom.blur(x, **arguments), want, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "arguments", "cause"),
    [
        ("blur", {"size": 4}, "odd"),
        ("blur", {"sigma": -1}, "below 0"),
        ("blur", {"sigma": 50}, "size above 255"),
        ("blur", BOX | {"sigma": 1}, "no sigma"),
        ("blur", {"border": "constant", "value": 256}, "no u8 pixel"),
        ("sobel", {}, "both 0"),
        ("sobel", {"dx": 1, "size": 2}, "1, 3, 5 or 7"),
        ("sobel", {"dx": 2, "scharr": True}, "first derivative"),
        ("filter2d", {"weights": [1, 2, 1]}, r"not \[KH, KW\]"),
        ("rank_filter", {"op": "min", "mask": np.ones((1, 256), bool)}, "from 1 to 255"),
    ],
)
def test_refusals_name_their_cause(kernel, arguments, cause):
    with pytest.raises((InvalidParamsError, IncompatibleShapesError), match=cause):
        transom.run(kernel, np.zeros((4, 4), np.uint8), **arguments)


def test_a_graph_keeps_open_sides():
    build = transom.GraphBuilder()
    x = build.input("x", Spec("u8", [None, None, 3]))
    half = build.blur(build.rank_filter(x, op="median"), size=5, stride=2)
    graph = build.finish({"y": build.sobel(build.filter2d(half, [[1, 1]], out="u8"), dx=1)})
    for shape, want in [((1, 1, 3), (1, 1, 3)), ((21, 40, 3), (11, 20, 3))]:
        assert graph.run({"x": pixels(shape, "u8")})["y"].shape == want
