"""resize's filters against Pillow and exact means, and fitting a size."""

import numpy as np
import pytest
from PIL import Image

import transom
from support.backends import TARGETS, run_on
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

PILLOW = ["bilinear", "bicubic", "lanczos", "box"]


@pytest.fixture(params=[target for target in TARGETS if target != "gles"])
def resize(request):
    def call(x, windows=None, **params):
        made = build_request(KERNELS["resize"], (x,), params)[0]
        return run_on(request.param, "resize", made, windows=windows)[0].numpy()

    return call


def noise(*shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def by_pillow(x, size, kind, rows_first=False):
    """One axis at a time, since its versions differ in their order."""
    picture, method = Image.fromarray(x), Image.Resampling[kind.upper()]
    between = (x.shape[1], size[0]) if rows_first else (size[1], x.shape[0])
    return np.asarray(picture.resize(between, method).resize(size[::-1], method))


@pytest.mark.parametrize("kind", PILLOW)
@pytest.mark.parametrize(
    ("shape", "size", "rows_first"),
    [
        ((301, 1203, 3), (77, 401), False),
        ((700, 90, 3), (131, 700), True),
        ((45, 1700), (300, 1), False),
    ],
)
def test_bytes_are_pillows_across_tiles_and_windows(resize, kind, shape, size, rows_first):
    x = noise(*shape)
    want = by_pillow(x, size, kind, rows_first)
    for windows in (None, 5):
        got = resize(x, windows, size=size, interpolation=kind, antialias=True)
        assert np.array_equal(got, want)


@pytest.mark.parametrize("kind", [*PILLOW, "nearest"])
@pytest.mark.parametrize("channels", [2, 4])
def test_alpha_gives_pillows_bytes(resize, kind, channels):
    x = noise(256, 256, channels)
    x[..., 0], x[..., -1] = np.indices((256, 256))  # every colour at every opacity
    want = np.asarray(Image.fromarray(x).resize((101, 256), Image.Resampling[kind.upper()]))
    params = {"size": (256, 101), "interpolation": kind, "antialias": kind != "nearest"}
    assert np.array_equal(resize(x, 3, alpha=True, **params), want)
    planes = resize(x.transpose(2, 0, 1), alpha=True, layout="chw", **params)
    assert np.array_equal(planes.transpose(1, 2, 0), want)


@pytest.mark.parametrize("kind", ["bilinear", "area"])
def test_alpha_keeps_a_hidden_colour_out_of_an_edge(resize, kind):
    red_and_clear_green = np.uint8([[[255, 0, 0, 255], [0, 255, 0, 0]]])
    got = resize(red_and_clear_green, size=1, interpolation=kind, alpha=True)
    assert got.tolist() == [[[255, 0, 0, 128]]]


@pytest.mark.parametrize("kind", PILLOW)
def test_floats_and_u16_keep_their_precision(resize, kind):
    x, params = noise(150, 330, dtype="u2"), {"interpolation": kind, "antialias": True}
    want = by_pillow(x.astype("f4"), (61, 400), kind)
    assert np.allclose(resize(x.astype("f4"), size=(61, 400), **params), want, rtol=0, atol=0.05)
    assert abs(resize(x, size=(61, 400), **params) - want.clip(0, 65535)).max() < 0.55


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("size", [(150, 600), (100, 400), (300, 240), (200, 900), (1, 1)])
def test_area_is_the_mean_of_each_cell(resize, size, dtype):
    x = noise(300, 1200, 3, dtype=dtype)
    fine = x.repeat(2, 0).repeat(3, 1)
    means = fine.reshape(size[0], -1, size[1], 3600 // size[1], 3).mean((1, 3))
    slack = 0.5 + 2e-6 * x.max()
    assert abs(resize(x, size=size, interpolation="area") - means).max() <= slack


def test_many_channels_with_many_taps(resize):
    x = noise(2, 3000, 13)
    got = resize(x, size=(2, 1), interpolation="lanczos")
    assert np.array_equal(got, np.dstack([by_pillow(c, (2, 1), "lanczos") for c in x.T.mT]))


@pytest.mark.parametrize("kind", [*PILLOW, "area"])
def test_a_nan_reaches_only_the_outputs_that_weigh_it(resize, kind):
    x = np.ones((9, 40), "f4")
    x[4, 20] = np.nan
    same = resize(x, size=x.shape, interpolation=kind, antialias=True)
    assert np.array_equal(same, x, equal_nan=True)


@pytest.mark.parametrize(
    ("plane", "fit", "want"),
    [
        ((108, 192), "within", (18, 32)),
        ((108, 192), "cover", (24, 43)),
        ((108, 192), "crop", (24, 32)),
        ((5, 2), "within", (24, 10)),
        ((5, 2), "cover", (80, 32)),
        ((1, 999), "within", (1, 32)),
    ],
)
def test_a_graph_fits_open_sizes_as_a_call_does(plane, fit, want):
    x, params = noise(*plane, 3), {"size": (24, 32), "fit": fit, "interpolation": "bicubic"}
    build = transom.GraphBuilder()
    small = build.resize(build.input("x", transom.Spec("u8", (None, None, 3))), **params)
    assert small.spec.shape == ((24, 32, 3) if fit == "crop" else (None, None, 3))
    graph = build.finish({"flat": build.reshape(small, shape=[small.shape[0], -1])})
    direct = transom.resize(x, **params).numpy()
    assert direct.shape[:2] == want
    assert np.array_equal(graph.run({"x": x})["flat"], direct.reshape(want[0], -1))


@pytest.mark.parametrize("kind", ["nearest", "bilinear", "lanczos", "area"])
def test_crop_is_the_centre_of_cover(resize, kind):
    x = noise(90, 161, 3)
    whole = resize(x, size=32, fit="cover", interpolation=kind)
    assert whole.shape == (32, 57, 3)
    assert np.array_equal(resize(x, 3, size=32, fit="crop", interpolation=kind), whole[:, 12:44])


@pytest.mark.parametrize(
    ("shape", "params", "error", "cause"),
    [
        (
            (4, 4),
            {"interpolation": "nearest", "antialias": True},
            InvalidParamsError,
            "cannot anti",
        ),
        ((4, 4), {"interpolation": "box", "sampling": "top_left"}, InvalidParamsError, "center"),
        ((4, 2), {"interpolation": "area"}, IncompatibleShapesError, "cannot enlarge 4x2 to 3x3"),
        ((4, 4), {"alpha": True}, InvalidParamsError, "alpha needs u8 with 2 or 4 channels"),
        ((1, 300_000), {"antialias": True}, IncompatibleShapesError, "too long to filter"),
        ((1, 100_000), {"fit": "cover"}, IncompatibleShapesError, "would become 3x300000"),
    ],
)
def test_refusals_name_their_cause(shape, params, error, cause):
    with pytest.raises(error, match=cause):
        transom.resize(np.zeros(shape, "u1"), size=3, **params)
