"""Every tile of the float product, whole or in slabs, gives the reference's bits."""

import functools

import numpy as np
import pytest

from support.jobs import job_for
from support.views import run_on_views
from transom.backends.opencl.recorders import multiplication, tiles
from transom.ops.sampling import Sampler
from transom.runtime.agreement import difference_from_reference


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def jobs():
    yield job_for("gemm", normal(131, 516), normal(516, 132), normal(132))
    yield job_for("gemm", normal(2, 3, 771), normal(2, 5, 771), transpose_b=True)
    yield job_for("gemm", normal(3, 600) * 1e-22, normal(600, 7) * 1e-22)  # subnormal sums
    weights = normal(10, 2, 3, 260)
    weights[1, 0, 0, 5], weights[7, 1, 2, 258] = np.inf, np.nan
    yield job_for("conv2d", normal(2, 4, 5, 520), weights, normal(10), padding=1, groups=2, min=-9)
    yield job_for("conv2d", normal(1, 9, 9, 3), normal(66, 7, 7, 3), padding=3, stride=2)


def assert_right(device, job):
    outputs = run_on_views(device, Sampler([0]), job.plan.call, job.arrays)
    assert difference_from_reference(job.plan.call, job.arrays, outputs) is None


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("shape", tiles.FLOAT_SHAPES + tiles.NVIDIA_FLOAT_SHAPES, ids=str)
def test_the_tile_and_the_split_change_no_bit(device, monkeypatch, shape, apart):
    if shape not in tiles.float_shapes(device.executor.traits):
        pytest.skip("the tile is for NVIDIA's GPUs")
    chosen = []

    def tiling(script, sizes, matrices, rows, columns, terms, slabs):
        kernel = shape.kernel(*sizes)
        chosen.append(shape.tiling(kernel, script.group_size(kernel), slabs if apart else 1))
        return chosen[-1]

    monkeypatch.setattr(multiplication, "float_tiling", tiling)
    for job in jobs():
        assert_right(device, job)
    assert max(each.parts for each in chosen) == (4 if apart else 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_one_row_of_several_slabs_takes_no_tile(device, monkeypatch, dtype):
    monkeypatch.delattr(multiplication, "float_tiling")
    draw = functools.partial(normal, dtype=dtype)
    for terms, columns in (257, 1), (512, 1030), (1301, 207), (8192, 9):
        assert_right(device, job_for("gemm", draw(1, terms), draw(terms, columns), draw(columns)))
    assert_right(device, job_for("gemm", draw(3, 1, 771), draw(3, 5, 771), transpose_b=True))
    x, weights = draw(1, 1, 1, 600), draw(10, 1, 1, 300)
    assert_right(device, job_for("conv2d", x, weights, draw(10), groups=2, min=-9))


def test_halves_are_multiplied_where_they_lie(device, monkeypatch):
    a, b = normal(3, 300, dtype=np.float16), normal(300, 8, dtype=np.float16)
    call, held = job_for("gemm", a, b).plan.call, [device.upload(a), device.upload(b)]
    out = device.allocate(call.output.shape, a.dtype)
    monkeypatch.setattr(tiles, "_MOST_SLAB_SUMS", 0)
    monkeypatch.setattr(device.pool, "take", lambda _: pytest.fail("it took scratch"))
    device.prepare(call).run(held, [out], [None] * 2)
    got = np.empty(out.shape, a.dtype)
    device.download(out, got)
    assert difference_from_reference(call, [a, b], [got]) is None


def test_a_conv2d_with_a_channel_to_a_group_runs_as_depthwise(device, monkeypatch):
    monkeypatch.delattr(multiplication, "float_tiling")
    assert_right(device, job_for("conv2d", normal(2, 5, 5, 6), normal(12, 3, 2, 1), groups=6))
