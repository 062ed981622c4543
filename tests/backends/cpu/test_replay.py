"""A graph's launches are recorded before its first run, and replayed without Python."""

import gc

import numpy as np
import pytest

import transom
from support.cpu import ISAS, eager_device
from transom import Spec, _native
from transom.backends import reference
from transom.backends.cpu import replay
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


@pytest.fixture
def by_hand(monkeypatch):
    """The steps that Python has run."""
    steps, play = [], replay.play

    def counting(*arguments):
        *others, run_step = arguments
        return play(*others, lambda index: steps.append(index) or run_step(index))

    monkeypatch.setattr(replay, "play", counting)
    return steps


def checked_runs(middle):
    """A function that runs, on new data each time, five steps."""
    random, ops = np.random.default_rng(0), transom.GraphBuilder()
    x = ops.multiply(ops.input("x", Spec("f32", SHAPE)), 2.0)
    y = ops.conv2d(x, random.standard_normal((20, 3, 3, 20), np.float32), padding=1)
    y = ops.multiply(middle(ops, y), x)
    graph = ops.finish({"y": ops.subtract(y, x)})
    job = prepare_job(graph.kernel, Request({"x": transom.Tensor(np.zeros(SHAPE, np.float32))}))
    launch = compile_call(eager_device(ISAS[-1], 2), job.plan.call)

    def run(input_order="C", output_order="C"):
        given = np.asarray(random.standard_normal(SHAPE, np.float32), order=input_order)
        out = np.empty(SHAPE, np.float32, output_order)
        launch.run([given], [out], job.memos)
        assert difference(out, *reference.evaluate(job.plan.call, [given])) is None

    return run


def depthwise(value):
    weights = np.ones((3, 3, 20), np.float32)
    weights[0, 0, 0] = value
    return lambda ops, y: ops.depthwise_conv2d(y, weights, padding=1)


def test_the_first_run_records_and_all_follow_their_data(recorded, by_hand):
    run = checked_runs(depthwise(1))
    for _ in range(3):
        run()
        assert (len(recorded), by_hand) == (5, [])


def test_a_launch_that_needs_python_runs_between_the_others(by_hand):
    run = checked_runs(depthwise(np.inf))
    run(), run()
    assert by_hand == [2, 2]


def test_only_the_steps_that_touch_a_strided_array_need_python(by_hand):
    run = checked_runs(depthwise(1))
    run(input_order="F"), run(), run(output_order="F")
    assert by_hand == [0, 4]


def test_packed_weights_can_leave_their_cache(recorded):
    run = checked_runs(depthwise(1))
    run()
    DERIVED.discard_where(lambda key: True)
    gc.collect()
    run(), run()
    assert len(recorded) == 6


def test_an_operand_that_is_packed_on_each_run_is_not_replayed(by_hand):
    ops = transom.GraphBuilder()
    x = ops.multiply(ops.input("x", Spec("f32", (512, 8))), 2.0)
    y = ops.multiply(ops.gemm(x, x, transpose_b=True), 0.5)
    graph = ops.finish({"y": ops.multiply(y, 0.5)})
    for value in (1, 2, 3):
        y = graph.run({"x": np.full((512, 8), value, np.float32)}, backend="cpu")["y"]
        assert set(y.numpy().flat) == {8 * value**2}
    assert by_hand == [1, 1, 1]


def test_a_recording_moves_to_any_dense_arrays_that_are_large_enough():
    stand_ins = [np.zeros(64, np.uint8), np.zeros(32, np.uint8)]
    recording, tape = _native.Recording(stand_ins), _native.Tape([(0, 0, [0, 1])])
    copy = _native.StridedCopy(_native.Target("scalar", 1), [0], [0], [1])
    recording.add(copy, [stand_ins[0][32:]], stand_ins[1:])
    x, out = np.arange(128, dtype=np.uint8), np.zeros(32, np.uint8)
    for unfit in (x[:63], x[::2], None):
        assert tape.run([recording], [unfit], [out], lambda index: 7) == 7
    assert not out.any()
    assert tape.run([recording], [x], [out], lambda index: 7) == 1
    assert out.tolist() == [*range(32, 64)]
