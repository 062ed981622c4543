"""Shapes, layouts and values that pick out each of the drivers' paths."""

import itertools

import numpy as np
import pytest

from support.cpu import ISAS, eager_device, launch
from support.guard import guarded
from transom import DType, Tensor, _native
from transom.backends.cpu import CpuDevice
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import OutOfRangeError
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference, difference_from_reference
from transom.runtime.scheduler import prepare_job

SIZES = ("u8", "s16", "f32", "s64")


@pytest.fixture(params=ISAS)
def check(request):
    """Holds a request to the reference and to one result, on a plain device and an eager one.

    `path` is the fast path that the eager one must take, or "" for none.
    """

    def run(kernel, inputs, out=None, path=None, **params):
        def tensor(value):
            return value if isinstance(value, Tensor) else Tensor(value, dtype_of(value))

        named = {
            name: list(map(tensor, value)) if isinstance(value, list) else tensor(value)
            for name, value in inputs.items()
        }
        call = Request(named, params, {} if out is None else {"out": out})
        job = prepare_job(KERNELS[kernel], call)
        outputs, _ = launch(CpuDevice(request.param, 1), kernel, call)
        problem = difference_from_reference(job.plan.call, job.arrays, outputs)
        assert problem is None, f"{problem}\n{call}"
        _native.take_path()
        eager, _ = launch(eager_device(request.param, 3), kernel, call)
        lacks_quads = (request.param, kernel) == ("scalar", "resize")
        assert path is None or _native.take_path() == ("" if lacks_quads else path)
        assert not any(map(difference, eager, outputs)), call
        return outputs[0]

    return run


def dtype_of(array):
    return DType.S64 if array.dtype == np.int64 else None


def noise(shape, dtype):
    values = np.random.default_rng(sum(shape)).integers(0, 250, shape)
    return guarded((values / 7 if dtype[0] == "f" else values).astype(DType(dtype).dtype))


@pytest.mark.parametrize("dtype", SIZES)
def test_transposing_around_every_tile_edge(check, dtype):
    sides = (2, 3, 4, 5, 16, 17, 32, 33, 67)
    for shape in [*itertools.product(sides, sides), (3, 9000), (9000, 3), (130, 1100)]:
        check("transpose", {"x": noise(shape, dtype)})


@pytest.mark.parametrize("dtype", SIZES)
def test_a_channel_is_picked_without_reading_past_the_last(check, dtype):
    for step, count in itertools.product((2, 3, 4, 5), (32, 33, 34, 65, 200)):
        check("slice", {"x": noise((step * (count - 1) + 1,), dtype)}, step=step)


@pytest.mark.parametrize("dtype", SIZES)
@pytest.mark.parametrize("channels", [(1, 1), (1, 1, 1), (3, 1), (2, 0, 2), (3, 2), (24, 40)])
def test_interleaving_channels(check, dtype, channels):
    check("concatenate", {"tensors": [noise((3, 701, n), dtype) for n in channels]}, axis=-1)


def test_streaming_rows_at_every_alignment(check):
    for width in (1023, 1024, 1025, 1100, 5000):
        parts = [noise((7, width), "u8"), noise((7, 3), "u8")]
        check("concatenate", {"tensors": parts}, axis=1, path="streaming")
        rows = {"a": noise((7, 3 * width), "u8"), "b": noise((3 * width,), "u8")}
        check("add", rows, path="streaming")
        for out in OutputRequest(DType.U32), OutputRequest(DType.S64):
            check("integral_image", {"x": noise((70, width), "u8")}, out, path="streaming")


def test_broadcasts_with_short_rows(check):
    for a, b in (
        ((50, 70, 3), (3,)),
        ((50, 70, 3), (50, 70, 1)),
        ((900, 2, 3), (900, 1, 3)),
        ((5000, 1), (1, 5)),
        ((9000,), ()),
    ):
        for dtype in ("u8", "f32"):
            check("subtract", {"a": noise(a, dtype), "b": noise(b, dtype)})


def test_overlapping_and_repeated_elements(check):
    windows = np.lib.stride_tricks.sliding_window_view(noise((400,), "s16"), 129)
    repeated = np.broadcast_to(noise((129,), "s16"), windows.shape)
    check("add", {"a": windows, "b": repeated})
    for x, op, axis in itertools.product((windows, repeated), ("sum", "argmax"), (0, 1, None)):
        check("reduce", {"x": x}, op=op, axis=axis)


@pytest.mark.parametrize("op", ["sum", "mean", "max", "argmin"])
@pytest.mark.parametrize("dtype", ["u8", "s16", "f16", "f32"])
def test_reducing_narrow_tensors_either_way(check, op, dtype):
    for shape in ((63, 3), (64, 3), (1003, 3), (20_011, 3), (700, 17), (131, 33), (70, 4200)):
        x = noise(shape, dtype) // (16 if dtype == "f16" else 1)
        for axis in (0, 1):
            result = check("reduce", {"x": x}, op=op, axis=axis)
            transposed = check("reduce", {"x": np.asfortranarray(x)}, op=op, axis=axis)
            assert difference(transposed, result) is None


@pytest.mark.parametrize(("dtype", "op"), [("u16", "sum"), ("s16", "sum"), ("u8", "sum_square")])
def test_totals_at_the_limit_of_32_bits(check, dtype, op):
    extreme = max(DType(dtype).bounds, key=abs)
    for count in (32_768, 32_769, 70_000):
        check("reduce", {"x": np.full(count, extreme, DType(dtype).dtype)}, op=op)


def test_the_first_extreme_wins_wherever_it_lies(check):
    for fill, special in ((0.0, np.nan), (-np.inf, -0.0), (-0.0, 0.0), (1.0, np.inf)):
        x = np.full((75, 75), fill, np.float32)
        x[np.triu_indices(75)] = special
        for op, axis in itertools.product(("argmax", "argmin", "max", "min"), (0, 1)):
            check("reduce", {"x": x}, op=op, axis=axis)
            check("reduce", {"x": x.T.copy()}, op=op, axis=axis)


def test_every_half_converts_both_ways(check):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = check("cast", {"x": halves}, OutputRequest(DType.F32)).view(np.uint32)
    near_ties = (singles[:, None] + np.array([0xFFF, 0x1000, 0x1001], np.uint32)).view(np.float32)
    check("cast", {"x": near_ties}, OutputRequest(DType.F16))


@pytest.mark.parametrize("kernel", ["add", "subtract", "multiply", "minimum"])
@pytest.mark.parametrize("dtype", [DType.QASYMM8, DType.QASYMM8_SIGNED])
def test_every_pair_of_quantized_bytes(check, kernel, dtype):
    values = np.arange(256, dtype=np.uint8).view(dtype.dtype)
    for scales in ((0.031, 0.017, 0.043), (0.5, 0.25, 1.0), (0.1, 0.1, 0.2), (1e20, 3.0, 1e-9)):
        a, b, out = (TensorSpec(dtype, (), s, z) for s, z in zip(scales, (120, 3, 77), strict=True))
        inputs = {
            "a": Tensor(values[:, None], dtype, a.scale, a.zero_point),
            "b": Tensor(values, dtype, b.scale, b.zero_point),
        }
        check(kernel, inputs, OutputRequest(dtype, out.scale, out.zero_point))


@pytest.mark.parametrize("isa", ISAS)
def test_the_linear_shortcut_is_taken_only_where_it_is_exact(isa):
    device, random, names = CpuDevice(isa, 1), np.random.default_rng(0), set()
    ties = [(0.1, 0.3, 0.2)]
    for scales, kernel in zip(
        [*ties, *random.uniform(0.01, 0.1, (5, 3))], itertools.cycle(("add", "subtract"))
    ):
        dtype = DType.QASYMM8_SIGNED if random.random() < 0.5 else DType.QASYMM8
        values = np.indices((256, 256), np.uint8).view(dtype.dtype)
        a, b = (Tensor(values[i], dtype, scales[i], 100 - 90 * i) for i in range(2))
        request = Request({"a": a, "b": b}, outputs={"out": OutputRequest(dtype, scales[2], 9)})
        job = prepare_job(KERNELS[kernel], request)
        outputs, _ = launch(device, kernel, request)
        assert difference_from_reference(job.plan.call, job.arrays, outputs) is None
        names.add(device.prepare(job.plan.call).implementation)
    assert {"linear" in name for name in names} == {True, False}


def test_smooth_functions_over_the_whole_range(check):
    x = np.arange(0, 1 << 32, 65_521, dtype=np.uint64).astype(np.uint32).view(np.float32)
    for function in ("sigmoid", "tanh"):
        check("activation", {"x": x}, function=function)


def test_softmax_of_values_whose_difference_overflows(check):
    for length in (2, 40):
        x = np.resize(np.array([3e38, -3e38], np.float32), length)
        assert check("softmax", {"x": x}, beta=2e-38).min() > 0


@pytest.mark.parametrize("k", [1, 5, 24, 25, 32, 33, 700, 3000])
def test_top_k_of_rising_falling_and_tied_lines(check, k):
    rising = np.arange(3000, dtype=np.int32)
    lowest = np.full_like(rising, -(2**31))
    one_group = np.where(rising % 32 == 3, rising, lowest)
    lines = np.stack([rising, -rising, rising % 7, rising * 7919 % 3001, lowest, one_group])
    for largest in (True, False):
        check("top_k", {"x": lines}, k=k, largest=largest)


@pytest.mark.parametrize("op", ["max", "average"])
@pytest.mark.parametrize("dtype", ["u8", "f32"])
def test_pooling_rows_of_several_pieces(check, op, dtype):
    for shape, size, stride in (((5, 9000, 3), 3, 2), ((6, 70, 300), 3, 2), ((9, 9, 5000), 7, 1)):
        x = {"x": noise(shape, dtype)}
        check("pool2d", x, op=op, size=size, stride=stride, padding=1, exclude_padding=False)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", ["u8", "f32"])
def test_resizing_rows_of_several_strips(check, interpolation, dtype):
    for channels, width in itertools.product((1, 3, 4, 40), (90, 333, 1500, 3001)):
        x = {"x": noise((3, 700, channels), dtype)}
        check("resize", x, size=[3, width], interpolation=interpolation, layout="hwc", path="")


@pytest.mark.parametrize("dtype", ["u8", "qasymm8_signed", "f32"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8, 13])
def test_resizing_in_quads_up_to_the_ratios_that_they_span(check, dtype, channels):
    values = noise((2, 6, 96, channels), dtype)
    x = Tensor(values, dtype, 0.5) if DType(dtype).is_quantized else values
    sixteenths = [(3, 48), (4, 64), (12, 192), (3, 24), (48, 768), (4, 32)]
    for size in [*sixteenths, (5, 64), (4, 11), (5, 21), (7, 33), (4, 95), (9, 211)]:
        for sampling in ("center", "top_left"):
            check("resize", {"x": x}, size=size, sampling=sampling)
    fits = 2 <= channels <= 4 if dtype == "f32" else channels <= 4 or channels % 4 == 0
    if fits:
        check("resize", {"x": x}, size=(9, 211), path="quads")
        check("resize", {"x": x}, size=(12, 192), path="sixteenths" if dtype == "u8" else "quads")


@pytest.mark.parametrize("channels", [1, 2, 4, 8])
def test_halving_takes_the_means_of_cells(check, channels):
    x = noise((2, 6, 150, channels), "u8")
    got = check("resize", {"x": x}, size=(3, 35), fit="crop", interpolation="area", path="halves")
    sums = x[:, :, 40:110].reshape(2, 3, 2, 35, 2, channels).sum((2, 4))
    assert np.array_equal(got, (sums + 2) // 4)


def test_the_brightest_pixels_do_not_overflow_a_blend_in_sixteenths(check):
    x = np.full((4, 16, 3), 255, np.uint8)
    assert check("resize", {"x": x}, size=[32, 128], path="sixteenths").min() == 255


@pytest.mark.parametrize("offset", [0, 1, 4, 40, 60])
@pytest.mark.parametrize(
    ("source", "target"), [("u8", "f32"), ("f32", "u8"), ("f32", "f16"), ("s64", "s16")]
)
def test_a_long_row_is_swept_whatever_its_ends(source, target, offset):
    for isa, length in itertools.product(ISAS, (16384, 16385, 16415, 16448, 40_033)):
        x, element = noise((length,), source), DType(target).dtype
        request = Request({"x": Tensor(x, dtype_of(x))}, {}, {"out": OutputRequest(DType(target))})

        def shifted(array):
            memory = guarded(np.zeros(array.nbytes + offset, np.uint8))
            moved = np.ndarray(array.shape, array.dtype, memory)
            moved[...] = array
            return moved

        for device in (CpuDevice(isa, 1), eager_device(isa, 3)):
            (result,), _ = launch(device, "cast", request, shifted)
            assert np.array_equal(result, x.astype(element))


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("op", ["sum", "sum_square"])
def test_small_planes_are_summed_where_they_lie(check, op, dtype):
    for plane in itertools.product((2, 7, 8, 9, 33, 64), (4, 7, 8, 15)):
        x = noise((70, *plane), dtype)
        check("reduce", {"x": x}, path="small planes", op=op, axis=1)


@pytest.mark.parametrize("op", ["sum", "sum_square", "prod"])
def test_short_rows_of_every_length_are_folded_in_the_defined_order(check, op):
    values = np.random.default_rng(0).standard_normal((7, 66), np.float32)
    values[3] = -0.0
    for length in range(2, 67):
        check("reduce", {"x": guarded(values[:, :length])}, op=op, axis=1)


@pytest.mark.parametrize("op", ["layer", "rms"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 3, 2, 16), [1, 2]),
        ((7, 5, 11, 3), [1, 2]),
        ((1, 131, 67, 33), [1, 2]),
        ((2, 2, 3, 1100), [1, 2]),
        ((2, 65, 9, 7, 10), [1, 2, 4]),
        ((2, 3, 2, 70), [1, 2, 3]),
    ],
)
def test_groups_are_normalized_in_strips(check, op, shape, axis):
    random = np.random.default_rng(0)
    x, weights, bias = (
        guarded(random.standard_normal(own, np.float32) + 3)
        for own in (shape, shape[3:], (shape[0], 1, 1, *shape[3:]))
    )
    check("normalize", {"x": x[:, ::-1]}, path="strips", op=op, axis=axis)
    check("normalize", {"x": x, "weights": weights, "bias": bias}, path="strips", op=op, axis=axis)


def test_groups_whose_squares_overflow_are_refused():
    x = np.resize(np.float32([1e30, -1e30, 0]), (8, 4, 4, 8))
    request = Request({"x": Tensor(x)}, {"axis": [1, 2]})
    with pytest.raises(OutOfRangeError, match="overflows"):
        launch(eager_device(ISAS[-1], 3), "normalize", request)


def test_boxes_are_decoded_in_tiles(check):
    random = np.random.default_rng(0)
    anchors, deltas = (random.standard_normal(s, np.float32) for s in ((1100, 4), (3, 1100, 4)))
    check("decode_boxes", {"anchors": guarded(anchors), "deltas": np.asfortranarray(deltas)})


@pytest.mark.parametrize("reach", [1e-42, 3e-37, 0.7, 255, 3e38])
def test_quantizing_by_the_reciprocal_leaves_ties_to_the_division(check, reach):
    ties = (np.arange(255) + 0.5).astype(np.float32) * (np.float32(reach) / np.float32(255))
    near = (ties.view(np.int32)[:, None] + np.int32([-999, -2, -1, 0, 1, 2])).view(np.float32)
    x = np.zeros((near.size + 4, 64), np.float32)  # each has a step of the loop to itself
    x[:, 5] = *near.ravel(), reach, np.nan, np.inf, -np.inf
    check("quantize_dynamic", {"x": x})


@pytest.mark.parametrize("width", [255, 256, 257, 1000, 2048, 2049])
def test_gathering_rows_of_a_few_cache_lines(check, width):
    check("gather", {"x": noise((9, width), "u8"), "indices": np.int32([8, 0, 3, 3, -1] * 3)})
