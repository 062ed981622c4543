"""The corners of the vision kernels that work pixel by pixel."""

import itertools
import math

import numpy as np
import pytest

import transom
from support.backends import kernel_targets, run_on
from support.cpu import ISAS, eager_device, launch
from support.jobs import image
from transom import Spec, Tensor, _native
from transom.backends.cpu import CpuDevice
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.registry import KERNELS
from transom.ops.vision import histogram
from transom.ops.vision.color import FORMATS
from transom.runtime.arguments import build_request

TARGETS = [each.values[1] for each in kernel_targets() if each.values[0] == "convert_color"]
on_every_target = pytest.mark.parametrize("target", TARGETS)


def request_for(kernel, *inputs, **params):
    return build_request(KERNELS[kernel], inputs, params)[0]


def run(target, kernel, /, *inputs, **params):
    return [each.numpy() for each in run_on(target, kernel, request_for(kernel, *inputs, **params))]


def frame(name, height, width):
    each = FORMATS[name]
    return image(height * each.half_heights // 2, width, each.channels)


@on_every_target
@pytest.mark.parametrize("size", [(4, 134), (6, 4098)])
def test_every_pair_of_formats_matches_the_reference(target, size):
    for old, new, convention in itertools.product(FORMATS, FORMATS, ("opencv", "acl")):
        if FORMATS[new].channels != 2 and not (old == "gray" and FORMATS[new].is_yuv):
            x, params = frame(old, *size), {"source": old, "target": new, "convention": convention}
            want = transom.convert_color(x, **params, backend="reference")
            assert np.array_equal(run(target, "convert_color", x, **params)[0], want), params


@pytest.mark.parametrize("height", [4, 6])
def test_iyuv_holds_the_planes_of_nv12(height):
    nv12 = frame("nv12", height, 8)[..., 0]
    luma, chroma = nv12[:height].ravel(), nv12[height:].ravel()
    planes = np.concatenate([luma, chroma[::2], chroma[1::2]]).reshape(nv12.shape)
    assert np.array_equal(transom.convert_color(nv12, source="nv12", target="iyuv"), planes)
    padded = np.pad(planes, [(0, 0), (0, 3)])[:, :8]
    assert np.array_equal(transom.convert_color(padded, source="iyuv", target="nv12"), nv12)


@pytest.mark.parametrize("isa", ISAS)
def test_a_streamed_conversion_gives_the_same_bytes(isa):
    request = request_for("convert_color", frame("nv12", 6, 128), source="nv12", target="rgb")
    [want], _ = launch(CpuDevice(isa, 1), "convert_color", request)
    _native.take_path()
    [got], _ = launch(eager_device(isa, 1), "convert_color", request)
    assert _native.take_path() == "streaming"
    assert np.array_equal(got, want)


@pytest.mark.parametrize(
    ("shape", "source", "target", "words"),
    [
        ((4, 4, 4), "rgb", "gray", "if x is rgba or bgra"),
        ((4, 4), "rgb", "gray", "if x is gray"),
        ((3, 20, 20), "rgb", "gray", "layout=chw"),
        ((4, 4), "nv12", "rgb", "[3H/2, W]"),
        ((5, 4, 3), "rgb", "nv12", "even sides"),
        ((4, 5, 2), "yuyv", "rgb", "even width"),
        ((4, 4), "gray", "nv12", "to rgb first"),
        ((4, 4, 3), "rgb", "yuyv", "only a source"),
        ((6, 4), "i420", "rgb", "use iyuv"),
    ],
)
def test_a_frame_that_is_not_of_its_format_is_refused(shape, source, target, words):
    error = transom.validate("convert_color", image(*shape), source=source, target=target).error
    assert words in f"{error.detail} {error.hint}"


def test_a_graph_with_open_sizes_follows_a_frame_through():
    build = transom.GraphBuilder()
    x = build.input("x", Spec("u8", [None, None]))
    rgb = build.convert_color(x, source="nv12", target="rgb")
    graph = build.finish({"counts": build.histogram(build.equalize_histogram(rgb), bins=4)})
    for height, width in ((2, 2), (10, 66)):
        counts = graph.run({"x": frame("nv12", height, width)[..., 0]})["counts"]
        assert counts.numpy().sum(1).tolist() == [height * width] * 3


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("columns", [1, 2, 3, 4])
@pytest.mark.parametrize(("dtype", "path"), [("u1", "byte tables"), ("f8", "expanded tables")])
def test_small_tables_are_read_without_clamping(isa, columns, dtype, path):
    x, table = image(3, 333, columns), image(200, columns).astype(dtype)
    _native.take_path()
    [got], _ = launch(CpuDevice(isa, 1), "lookup", request_for("lookup", x, table, offset=-9))
    assert _native.take_path() == path
    assert np.array_equal(got, table[(x.astype(int) - 9).clip(0, 199), np.arange(columns)])


@pytest.mark.parametrize(
    ("table", "dtype"), [([9, 255], "u8"), ([9, 256], "s64"), ([9, 0.5], "f64")]
)
def test_a_list_takes_the_pictures_type_if_it_fits(table, dtype):
    out = transom.lookup(np.uint8([1, 0]), table)
    assert (out.dtype, out.tolist()) == (dtype, table[::-1])


def test_the_hint_for_a_palette_works():
    x, palette = image(4, 5), image(256, 3)
    assert "gather with x cast to s32" in transom.validate("lookup", x, palette).error.hint
    assert np.array_equal(transom.gather(palette, transom.cast(x, out="s32")), palette[x])


@on_every_target
def test_each_image_of_a_batch_is_equalized_by_itself(target):
    x = image(3, 40, 50, 3) >> np.uint8([1, 3, 5]).reshape(3, 1, 1, 1)
    [got] = run(target, "equalize_histogram", x)
    for n, c in np.ndindex(3, 3):
        alone = transom.equalize_histogram(x[n, ..., c], backend="reference")
        assert np.array_equal(got[n, ..., c], alone)


def test_a_huge_plane_is_counted_in_bands_even_unsplit(monkeypatch):
    monkeypatch.setattr(histogram, "_BAND_PIXELS", 1000)
    x = image(71, 73)
    counts = transom.histogram(x, backend="cpu", windows=1)
    assert "reduce" in counts.info.implementation
    assert np.array_equal(counts, np.bincount(x.ravel(), minlength=256))


def test_a_plane_whose_count_could_overflow_is_refused():
    with pytest.raises(IncompatibleShapesError, match="does not fit u32"):
        transom.histogram(np.broadcast_to(np.uint8(0), (1 << 16, 1 << 16)))


@on_every_target
def test_a_magnitude_is_the_nearest_integer_beside_every_tie(target):
    """The root of r^2 + r is just below r + 1/2, closer than f32 can tell."""
    root = np.arange(182)
    gx, gy = np.int16([*root**2, *root**2 - 1, -32768]), np.int16([*root, *root, -32768])
    want = [
        (math.isqrt(4 * (x * x + y * y)) + 1) // 2
        for x, y in zip(gx.tolist(), gy.tolist(), strict=True)
    ]
    assert run(target, "polar", gx, gy, magnitude="s32")[0].tolist() == want


@pytest.mark.parametrize(
    ("params", "want"),
    [
        ({"threshold": -1}, [255, 255, 255, 255]),
        ({"threshold": 255}, [0, 0, 0, 0]),
        ({"threshold": 7.5, "mode": "trunc"}, [0, 7, 7, 7]),
        ({"threshold": -1, "mode": "trunc"}, [0, 0, 0, 0]),
        ({"threshold": 0, "upper": 8, "mode": "to_zero"}, [0, 7, 8, 0]),
    ],
)
def test_thresholds_at_the_ends_of_a_type(params, want):
    assert transom.threshold(np.uint8([0, 7, 8, 255]), **params).tolist() == want


def test_a_threshold_of_wider_values_has_no_upper_end():
    assert transom.threshold(np.uint16([5, 60000]), threshold=300).tolist() == [0, 255]
    floats = Tensor([math.nan, math.inf, 0.25], "f32")
    assert transom.threshold(floats, threshold=0.25, true_value=1).tolist() == [0, 1, 0]
    with pytest.raises(InvalidParamsError, match="true_value is 256"):
        transom.threshold(image(3), threshold=1, true_value=256)
