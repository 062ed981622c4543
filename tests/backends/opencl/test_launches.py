"""Every kernel on any views, and the paths that small random requests do not reach."""

import numpy as np
import pytest

import transom
from support.jobs import image, job_for
from support.samples import samples
from support.views import Placed, run_on_views
from transom import Spec, Tensor
from transom.backends.opencl import open_devices, recorders
from transom.backends.opencl.layout import divisor
from transom.backends.opencl.recorders import tiles
from transom.ops.registry import KERNELS
from transom.ops.sampling import Sampler
from transom.runtime.agreement import difference, difference_from_reference
from transom.runtime.scheduler import prepare_job


def assert_exact(kernel, *inputs, **arguments):
    got, want = (
        transom.run(kernel, *inputs, **arguments, backend=b) for b in ("opencl", "reference")
    )
    pairs = zip(got, want, strict=True) if isinstance(got, tuple) else [(got, want)]
    for ours, theirs in pairs:
        assert difference(ours.numpy(), theirs.numpy()) is None


def assert_right_on_views(device, kernel, count, budget):
    for draw, sample in samples(kernel, count, budget):
        job = prepare_job(KERNELS[kernel], sample)
        outputs = run_on_views(device, draw, job.plan.call, job.arrays)
        assert difference_from_reference(job.plan.call, job.arrays, outputs) is None, sample


@pytest.mark.parametrize("kernel", KERNELS)
def test_any_views_give_the_reference_and_spare_their_neighbours(device, kernel):
    assert_right_on_views(device, kernel, 25, 2000)


def test_warming_up_builds_few_kernels_and_those_that_plain_calls_need(device):
    usual = set(recorders.usual_kernels(device.executor.traits))
    assert len(usual) <= 64
    fresh, x = open_devices()[0], image(8, 8)
    for job in (job_for("add", x, x), job_for("transpose", x), job_for("gemmlowp", x, x)):
        run_on_views(fresh, Sampler([0]), job.plan.call, job.arrays)
    assert set() < set(fresh.executor.kernels) <= usual


@pytest.mark.parametrize("shape", [*tiles.WGMMA_SHAPES, *tiles.MMA_SHAPES], ids=str)
def test_every_tensor_core_tile_is_exact(device, shape, monkeypatch):
    traits = device.executor.traits
    if not traits.has_tensor_cores or shape.file.removeprefix("product_") not in traits.paths:
        pytest.skip("the device has no such tensor cores")
    monkeypatch.setattr(tiles, "MMA_SHAPES", [shape])
    for kernel in ("gemmlowp", "conv2d"):
        assert_right_on_views(device, kernel, 30, 60_000)
    for dtype in (np.uint8, np.int8):  # more stages than the pipeline has, and ragged tiles
        job = job_for("gemmlowp", image(515, 1100).view(dtype), image(1100, 261))
        outputs = run_on_views(device, Sampler([0]), job.plan.call, job.arrays)
        assert difference_from_reference(job.plan.call, job.arrays, outputs) is None


@pytest.mark.parametrize("op", ["sum", "argmax", "min"])
def test_wide_rows_of_bytes_are_reduced_without_chunks(op):
    assert_exact("reduce", image(260, 4096 if op == "sum" else 32768), op=op, axis=0)


@pytest.mark.parametrize("op", ["argmin", "argmax", "min", "max"])
@pytest.mark.parametrize(("shape", "axis"), [((260, 8193), 0), ((200, 64), 0), ((64, 2052), 1)])
def test_long_runs_of_floats_give_their_first_extreme(shape, axis, op):
    random = np.random.default_rng(0)
    x = random.choice(
        np.float32([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan]),
        shape,
        p=[0.495, 0.495, 0.004, 0.004, 0.0009, 0.0009, 0.0002],
    )
    assert_exact("reduce", x, op=op, axis=axis)


@pytest.mark.parametrize("shape", [(1100, 8), (35, 1024), (17, 2051), (2, 33, 1028)])
def test_integral_images_of_many_bands_and_sweeps(shape):
    assert_exact("integral_image", image(*shape))


@pytest.mark.parametrize("length", [4096, 70_001])
@pytest.mark.parametrize("kernel", ["add", "subtract", "multiply", "activation", "concatenate"])
def test_packed_rows_and_their_ragged_ends(kernel, length):
    for draw, sample in samples(kernel, 1, every_type=True):
        call = prepare_job(KERNELS[kernel], sample).plan.call
        inputs = [draw.tensor(spec.dtype, (length,)) for spec in call.inputs]
        if call.output.dtype.itemsize > 2:
            continue
        out = Spec(call.output.dtype, None, call.output.scale, call.output.zero_point)
        if kernel == "concatenate":
            assert_exact(kernel, inputs, out=out)
        else:
            assert_exact(kernel, *inputs, **sample.params, out=out)


@pytest.mark.parametrize("policy", ["wrap", "saturate"])
def test_packed_sums_of_every_pair_of_bytes(policy):
    a, b = np.indices((256, 256), np.uint8)
    assert_exact("add", a, b, policy=policy)
    assert_exact("subtract", a, b, policy=policy)


@pytest.mark.parametrize(("dtype", "stored"), [("qasymm8", "u1"), ("qasymm8_signed", "i1")])
@pytest.mark.parametrize(
    "scales", [(0.5, 0.25, 1.0), (0.1, 0.1, 0.2), (1e9, 1e9, 1.0), (3e38, 3e38, 3e38)]
)
def test_packed_quantized_sums_of_every_pair_of_bytes(dtype, stored, scales):
    pairs = np.indices((256, 256), np.uint8).view(stored)
    a, b = Tensor(pairs[0], dtype, scales[0], 100), Tensor(pairs[1], dtype, scales[1], 3)
    assert_exact("add", a, b, out=Spec(dtype, scale=scales[2], zero_point=7))


@pytest.mark.parametrize(("dtype", "length"), [(np.uint8, 48), (np.int32, 64), (np.int32, 67)])
def test_copies_between_every_pair_of_alignments(device, dtype, length):
    values = image(3, length).astype(dtype)
    size = values.itemsize
    call = job_for("concatenate", [values]).plan.call
    for offset in range(17):
        for gap in (1, 2, 4, 8, 16):
            source = Placed(device, values, ((length + 16) * size, size), offset * size)
            target = Placed(device, np.zeros_like(values), ((length + gap) * size, size), 0)
            device.prepare(call).run([source.view], [target.view], [None])
            assert np.array_equal(target.read(), values)


@pytest.mark.parametrize(("length", "k"), [(1024, 1024), (1025, 3), (5000, 1500), (7000, 7000)])
def test_top_k_merges_runs_and_keeps_ties_in_order(length, k):
    assert_exact("top_k", image(2, length), k=k)


def test_more_groups_than_one_side_of_the_grid_holds():
    x = np.arange(32769 * 256 + 5, dtype=np.int32)
    assert np.array_equal(transom.cast(x, out="s64", backend="opencl").numpy(), x)


def test_products_whose_sums_wrap_and_whose_zero_points_are_extreme():
    a = Tensor(np.full((2, 40_000), 255, np.uint8), "qasymm8", 1.0, 0)
    for stored, zero_point in ((127, -128), (-128, 127), (-128, 0)):
        b = Tensor(np.full((40_000, 3), stored, np.int8), "qasymm8_signed", 1.0, zero_point)
        assert_exact("gemmlowp", a, b)


def test_an_average_divides_exactly_by_every_count():
    # Each output's window takes in one more cell than the last.
    x = Tensor(image(1, 1500, 4), "qasymm8", 0.3, 7)
    window = {"size": (1, 1500), "stride": 1, "padding": (0, 0, 1499, 0)}
    assert_exact("pool2d", x, op="average", **window, out=Spec("qasymm8", scale=0.2))


@pytest.mark.parametrize("op", ["max", "average"])
@pytest.mark.parametrize("shape", [(300, 1, 3), (3, 5000, 5), (2, 97, 131, 9)])
def test_a_team_shares_a_large_window(shape, op):
    assert_exact("pool2d", image(*shape), op=op)


def test_division_by_a_constant_holds_up_to_the_largest_index():
    for value in (1, 2, 3, 7, 641, 65535, 65537, 2**30 + 1, 2**31 - 1):
        by = divisor(value)
        last = (2**31 - 1) // value * value
        for index in (0, value - 1, value, last - 1, last, 2**31 - 1):
            total = (index * by["magic"] >> 32) + index
            assert max(total, by["magic"]) < 2**32
            assert total >> by["shift"] == index // value
