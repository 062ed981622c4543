"""The corners of `conv_transpose2d` and `conv3d`, which run as several calls of `conv2d`."""

import itertools

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, scheduler_for
from support.jobs import assert_right, job_for
from transom.backends.deadlines import compile_step
from transom.errors import DeadlineExceededError


@pytest.fixture(params=[target for target in TARGETS if target != "gles"])
def run(request):
    def run(kernel, *inputs, **arguments):
        job = job_for(kernel, *inputs, **arguments, backend=backend_of(request.param))
        outputs = scheduler_for(request.param).run(job)
        assert_right(job, outputs)
        return outputs[0].numpy()

    return run


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float32)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def steps(kernel, *inputs, **arguments):
    call = job_for(kernel, *inputs, **arguments).plan.call
    return [window.call for phase in call.operation.lower(call).phases for window in phase]


def test_every_small_geometry_spreads_its_taps(run):
    x = whole_numbers(1, 1, 3, 2)
    for size, stride, dilation, cut in itertools.product((1, 2, 5), (1, 3, 4), (1, 2, 6), (0, 2)):
        weights = whole_numbers(1, 1, size, 2)
        full = np.full(2 * stride + (size - 1) * dilation + 3, 7, np.float32)
        for pixel, tap in np.ndindex(3, size):
            full[pixel * stride + tap * dilation] += x[0, 0, pixel] @ weights[0, 0, tap]
        geometry = {"stride": stride, "dilation": dilation, "padding": [0, 0, cut, 0]}
        got = run(
            "conv_transpose2d", x, weights, np.float32([7]), **geometry, output_padding=[0, 2]
        )
        assert got.ravel().tolist() == full[cut:].tolist()


def test_a_transposed_sum_has_the_order_of_conv2d_on_the_spread_image(run):
    x, weights, spread = normal(1, 3, 3, 300), normal(2, 4, 3, 300), np.zeros((1, 5, 5, 300), "f4")
    spread[:, ::2, ::2] = x
    expected = run("conv2d", spread, weights[:, ::-1, ::-1], padding=[3, 2])
    assert run("conv_transpose2d", x, weights, stride=2).tobytes() == expected.tobytes()


def test_an_infinite_weight_meets_only_pixels(run):
    weights = np.float32([np.inf, 1, 2])
    got = run(
        "conv_transpose2d", np.ones((1, 1, 2, 1), "f4"), weights.reshape(1, 1, 3, 1), stride=2
    )
    assert got.ravel().tolist() == [np.inf, 1, np.inf, 1, 2]
    volume = np.ones((1, 2, 1, 1, 1), "f4")
    got = run("conv3d", volume, weights.reshape(1, 3, 1, 1, 1), padding=[1, 0, 0])
    assert got.ravel().tolist() == [3, np.inf]


def test_no_zero_between_pixels_is_multiplied():
    x, weights = normal(1, 8, 8, 3), normal(5, 4, 4, 3)
    calls = steps("conv_transpose2d", x, weights, stride=2, padding=1)
    assert sum(call.operation.ops(call) for call in calls) == 2 * 64 * weights.size


def test_the_planes_of_a_filter_add_as_a_balanced_tree(run):
    x = np.float32([2**24, 0, 1, 1, -(2**24)]).reshape(1, 5, 1, 1, 1)
    assert run("conv3d", x, np.ones_like(x)).item() == 2  # one chain would give 0


@pytest.mark.parametrize(("volumes", "depth"), [(2, 20), (20, 3), (11, 21)])
def test_any_batch_gives_each_volume_its_own_bits(run, volumes, depth):
    x, weights, bias = normal(volumes, depth, 3, 2, 2), normal(3, 3, 2, 2, 2), normal(3)
    geometry = {"stride": [2, 1, 1], "padding": [20, 1, 0, 1, 1, 0]}
    together = run("conv3d", x[:, :, ::-1], weights, bias, **geometry)
    alone = run("conv3d", x[-1:, :, ::-1], weights, bias, **geometry)
    assert together[-1:].tobytes() == alone.tobytes()


def test_a_large_batch_of_deep_volumes_takes_few_launches():
    assert len(steps("conv3d", normal(100, 100, 1, 1, 1), normal(1, 3, 1, 1, 1), padding=1)) < 20


@pytest.mark.parametrize(
    ("kernel", "x", "weights", "params", "cause"),
    [
        ("conv_transpose2d", (1, 2, 2, 1), (1, 2, 2, 1), {"padding": 2}, "leaves nothing"),
        ("conv_transpose2d", (1, 4096, 1, 1), (1, 1, 1, 1), {"stride": 2**20}, "too long"),
        ("conv_transpose2d", (1, 1, 1, 1), (1, 65, 64, 1), {"stride": 65}, "4,096 phases"),
        ("conv3d", (1, 300, 1, 1, 1), (1, 257, 1, 1, 1), {}, "257 planes"),
        ("conv3d", (1, 2, 2, 1), (1, 1, 1, 1, 1), {}, "do not fit"),
        ("conv3d", (1, 1, 1, 1, 1), (1, 1, 1, 1, 1), {"stride": [1, 2]}, "wrong length"),
    ],
)
def test_a_refusal_names_its_cause(kernel, x, weights, params, cause):
    with pytest.raises(transom.Error, match=cause):
        transom.run(kernel, normal(*x), normal(*weights), **params)


@pytest.mark.parametrize(
    ("kernel", "shapes", "params"),
    [
        ("conv_transpose2d", [(1, 2, 2, 1), (1, 8, 8, 1)], {"stride": 8}),
        ("conv3d", [(1, 70, 1, 1, 1), (1, 64, 1, 1, 1)], {}),
    ],
)
def test_a_job_stops_while_its_program_is_compiled(monkeypatch, kernel, shapes, params):
    job = job_for(kernel, *(normal(*shape) for shape in shapes), **params, backend="cpu")
    compiled = []

    def compile_and_cancel(*arguments):
        compiled.append(arguments)
        job.cancel()
        return compile_step(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr("transom.backends.steps.compile_step", compile_and_cancel)
        with pytest.raises(DeadlineExceededError):
            scheduler_for("cpu").run(job)
    assert len(compiled) == 1
    job.deadline = np.inf
    assert_right(job, scheduler_for("cpu").run(job))
