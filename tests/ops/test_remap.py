"""remap and warp: whole tiles, every border and layout, and what users give as a matrix."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, run_on
from support.cpu import ISAS, launch
from transom import _native
from transom.backends.cpu import CpuDevice
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

PADDING = {"constant": "constant", "replicate": "edge", "reflect_101": "reflect"}
TILTED = [[0.11, -0.6, 3.3], [0.05, 0.9, -9], [0.0002, 0.001, 1]]


def request_for(kernel, *inputs, **arguments):
    return build_request(KERNELS[kernel], inputs, arguments)[0]


@pytest.fixture(params=[target for target in TARGETS if target != "gles"])
def run(request):
    def call(kernel, *inputs, windows=None, **arguments):
        made = request_for(kernel, *inputs, **arguments)
        return run_on(request.param, kernel, made, windows=windows)[0].numpy()

    return call


def noise(*shape, dtype="u1"):
    highest = 256 if dtype == "u1" else 65536
    return np.random.default_rng(0).integers(0, highest, shape).astype(dtype)


@pytest.mark.parametrize("border", PADDING)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_a_whole_shift_is_numpys_padding(run, border, interpolation):
    x = noise(9, 530, 3)
    want = np.pad(x, [(30, 31), (40, 45), (0, 0)], PADDING[border])
    params = {"size": want.shape[:2], "border": border, "interpolation": interpolation}
    for windows in (None, 5):
        got = run("warp", x, [[1, 0, -40], [0, 1, -30]], windows=windows, **params)
        assert np.array_equal(got, want)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
def test_every_isa_gives_the_references_bits_inside_outside_and_on_the_edge(dtype, channels):
    x = noise(41, 47, channels, dtype=dtype)[::-1]
    for border in PADDING:
        for way in ({}, {"convention": "acl"}, {"interpolation": "nearest"}):
            params = {"size": (35, 601), "border": border, "value": 201, **way}
            want = transom.warp(x, TILTED, backend="reference", **params).numpy()
            for isa in ISAS:
                [got], _ = launch(
                    CpuDevice(isa, 1), "warp", request_for("warp", x, TILTED, **params)
                )
                assert _native.take_path() == "compact"
                assert np.array_equal(got, want), (isa, params)


def test_a_little_of_a_strided_image_is_read_where_it_lies():
    x = noise(90, 90, 3)[..., ::-1]
    [got], _ = launch(CpuDevice(ISAS[-1], 1), "warp", request_for("warp", x, np.eye(3), size=20))
    assert _native.take_path() == "scattered"
    assert np.array_equal(got, x[:20, :20])


def test_each_image_may_have_its_own_matrix(run):
    x = noise(2, 3, 20, 20)
    got = run("warp", x, [[[0, 1, 0], [1, 0, 0]], [[-1, 0, 19], [0, 1, 0]]], layout="chw")
    assert np.array_equal(got, [x[0].mT, x[1, ..., ::-1]])


def test_numpy_s_integers_serve_as_a_matrix_or_as_maps():
    x, (rows, columns) = noise(5, 5, 3), np.indices((5, 5))
    assert np.array_equal(transom.warp(x, np.array([[0, 1, 0], [1, 0, 0]])), x.swapaxes(0, 1))
    assert np.array_equal(transom.remap(x, rows, columns), x.swapaxes(0, 1))


def test_positions_that_are_not_finite_lie_far_outside(run):
    x, wild = noise(3, 5), np.float32([[np.nan, -np.inf, np.inf, 3e38]])
    assert np.array_equal(
        run("remap", x, wild, wild, border="replicate"), x.flat[[0, 0, -1, -1]][None]
    )
    assert (run("warp", x, np.zeros((3, 3)), value=9) == 9).all()


def test_a_graph_knows_the_open_sizes():
    build = transom.GraphBuilder()
    x = build.input("x", transom.Spec("u8", (None, None, 3)))
    maps = build.input("maps", transom.Spec("f32", (None, 7)))
    assert build.warp(x, np.eye(3)).shape == x.shape
    assert build.remap(x, maps, maps).shape == (*maps.shape, 3)


@pytest.mark.parametrize(
    ("kernel", "shapes", "params", "error", "cause"),
    [
        ("warp", [(3, 2)], {}, IncompatibleShapesError, r"not \[2, 3\] or \[3, 3\]"),
        ("warp", [(2, 2, 3)], {}, IncompatibleShapesError, "does not go with x"),
        ("warp", [(2, 3)], {"value": 300}, InvalidParamsError, "no u8 pixel holds"),
        ("remap", [(2, 3), (3, 2)], {}, IncompatibleShapesError, "map_x and map_y have shapes"),
    ],
)
def test_refusals_name_their_cause(kernel, shapes, params, error, cause):
    with pytest.raises(error, match=cause):
        transom.run(kernel, noise(4, 4), *map(np.zeros, shapes), **params)
