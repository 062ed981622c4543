"""A graph's inner launches are recorded on its second run, and replayed from then on."""

import gc

import numpy as np
import pytest

import transom
from support.cpu import ISAS, eager_device
from transom import Spec, _native
from transom.backends import reference
from transom.backends.program import compile_call
from transom.core.cache import DERIVED
from transom.core.request import Request
from transom.runtime.agreement import difference
from transom.runtime.scheduler import prepare_job

SHAPE = 1, 6, 7, 20


@pytest.fixture
def recorded(monkeypatch):
    """The kernels that have been added to recordings."""
    kernels = []

    class Recording(_native.Recording):
        def add(self, kernel, *operands):
            kernels.append(kernel)
            super().add(kernel, *operands)

    monkeypatch.setattr(_native, "Recording", Recording)
    return kernels


def checked_runs(middle):
    """A function that runs, on new data each time, five steps of which three are inner ones."""
    random, ops = np.random.default_rng(0), transom.GraphBuilder()
    x = ops.multiply(ops.input("x", Spec("f32", SHAPE)), 2.0)
    y = ops.conv2d(x, random.standard_normal((20, 3, 3, 20), np.float32), padding=1)
    y = ops.multiply(middle(ops, y), x)
    graph = ops.finish({"y": ops.subtract(y, x)})
    job = prepare_job(graph.kernel, Request({"x": transom.Tensor(np.zeros(SHAPE, np.float32))}))
    launch = compile_call(eager_device(ISAS[-1], 2), job.plan.call)

    def run():
        given, out = random.standard_normal(SHAPE, np.float32), np.empty(SHAPE, np.float32)
        launch.run([given], [out], job.memos)
        assert difference(out, *reference.evaluate(job.plan.call, [given])) is None

    return run


def depthwise(value):
    weights = np.ones((3, 3, 20), np.float32)
    weights[0, 0, 0] = value
    return lambda ops, y: ops.depthwise_conv2d(y, weights, padding=1)


def test_the_second_run_records_and_later_ones_follow_their_data(recorded):
    run = checked_runs(depthwise(1))
    for count in (0, 3, 3, 3):
        run()
        assert len(recorded) == count


def test_a_launch_that_needs_python_runs_between_recordings(recorded):
    run = checked_runs(depthwise(np.inf))
    for _ in range(3):
        run()
    assert len(recorded) == 2


def test_packed_weights_can_leave_their_cache(recorded):
    run = checked_runs(depthwise(1))
    run(), run()
    DERIVED.discard_where(lambda key: True)
    gc.collect()
    run(), run()
    assert len(recorded) == 6


def test_an_operand_that_is_packed_on_each_run_is_not_recorded(recorded):
    ops = transom.GraphBuilder()
    x = ops.multiply(ops.input("x", Spec("f32", (512, 8))), 2.0)
    y = ops.multiply(ops.gemm(x, x, transpose_b=True), 0.5)
    graph = ops.finish({"y": ops.multiply(y, 0.5)})
    for value in (1, 2, 3):
        y = graph.run({"x": np.full((512, 8), value, np.float32)}, backend="cpu")["y"]
        assert set(y.numpy().flat) == {8 * value**2}
    assert len(recorded) == 1


def test_a_recording_refuses_buffers_of_other_sizes():
    recording, buffer = _native.Recording(), np.zeros(64, np.uint8)
    copy = _native.StridedCopy(_native.Target("scalar", 1), [0], [0], [1])
    recording.add(copy, [buffer[:32]], [buffer[32:]], [buffer])
    other = np.arange(64, dtype=np.uint8)
    recording.run([other])
    assert other.tolist() == [*range(32)] * 2
    with pytest.raises(ValueError, match="other sizes"):
        recording.run([other[1:]])
