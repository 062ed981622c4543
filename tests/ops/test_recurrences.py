"""What recurrent layers promise beyond one short sequence."""

import contextvars
from dataclasses import replace

import numpy as np
import pytest

import transom
from support.backends import backend_of, kernel_targets, run_on, scheduler_for
from support.jobs import job_for
from support.samples import assert_matches_reference, samples
from transom import Spec, Tensor
from transom.backends.program import compile_call
from transom.core.request import Request
from transom.core.spec import complete
from transom.core.stopping import CHECKPOINT
from transom.core.storage import to_host
from transom.errors import DeadlineExceededError
from transom.ops.recurrent import layer
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference
from transom.runtime.planner import forget_plans
from transom.runtime.scheduler import prepare_job

LAYERS = ["rnn", "gru", "lstm", "lstm_quantized"]


def floats(*shape, scale=1):
    return Tensor(np.random.default_rng(shape).standard_normal(shape, np.float32) * scale)


def assert_same(got, want):
    assert (problem := difference(got, want)) is None, problem


def with_values(tensor, values):
    return Tensor(values, tensor.dtype, tensor.scale, tensor.zero_point or None)


@pytest.mark.parametrize(("kernel", "target"), kernel_targets(LAYERS))
def test_a_row_has_the_same_bits_alone_and_padded_in_a_batch(kernel, target):
    for draw, request in samples(kernel, 15, budget=2000):
        inputs = {k: v for k, v in request.inputs.items() if k != "lengths"}
        (steps, batch, _), x = inputs["x"].shape, inputs["x"].numpy()
        if not batch:
            continue
        row, lengths = draw.integer(0, batch - 1), draw.random.integers(0, steps + 1, batch, "i4")
        padded = replace(request, inputs={**inputs, "lengths": Tensor(lengths)})
        out, *states = run_on(target, kernel, padded)
        own = {k: v.numpy()[row, None] for k, v in inputs.items() if k in ("h0", "c0")}
        own["x"] = x[: lengths[row], row, None]
        inputs |= {name: with_values(inputs[name], values) for name, values in own.items()}
        out_alone, *states_alone = run_on(target, kernel, replace(request, inputs=inputs))
        assert_same(out.numpy()[: lengths[row], row], out_alone.numpy()[:, 0])
        assert (out.numpy()[lengths[row] :, row] == out.zero_point).all()
        for state, alone in zip(states, states_alone, strict=True):
            assert_same(state.numpy()[row], alone.numpy()[0])


@pytest.mark.parametrize(("kernel", "target"), kernel_targets(LAYERS))
def test_stretches_change_no_bit(kernel, target, monkeypatch):
    requests = [request for _, request in samples(kernel, 10, budget=1000)]
    expected = [run_on(target, kernel, request) for request in requests]
    monkeypatch.setattr(layer, "_STRETCH_STEPS", 1)
    forget_plans(KERNELS[kernel])
    for request, whole in zip(requests, expected, strict=True):
        call, x = prepare_job(KERNELS[kernel], request).plan.call, request.inputs["x"]
        assert x.dtype == "f16" or len(call.operation.lower(call).phases) == 2 * max(x.shape[0], 1)
        for got, want in zip(run_on(target, kernel, request), whole, strict=True):
            assert_same(got.numpy(), want.numpy())
    forget_plans(KERNELS[kernel])


@pytest.mark.parametrize(("kernel", "target"), kernel_targets(["lstm"]))
@pytest.mark.parametrize(("units", "width"), [(3, 530), (4100, 1)])
def test_sums_of_several_slabs_and_blocks(kernel, target, units, width):
    shapes = KERNELS[kernel].shapes(2, 1, 1, units, width)
    inputs = {
        name: floats(*shape, scale=0.1) for name, shape in shapes.items() if name != "lengths"
    }
    assert_matches_reference(kernel, Request(inputs), run_on(target, kernel, Request(inputs)))


@pytest.mark.parametrize(("kernel", "target"), kernel_targets(["rnn"]))
def test_a_long_sequence_can_be_stopped_between_its_stretches(kernel, target):
    job = job_for(kernel, floats(50_000, 1, 1), floats(1, 1), floats(1, 1))
    device = scheduler_for(target).pool.devices(backend_of(target))[0]
    out, h = (device.upload(np.full(spec.shape, 9, np.float32)) for spec in job.plan.call.outputs)

    def stop_once_begun():
        # A GPU's transfers have checkpoints too, and this one must not come back here.
        if contextvars.Context().run(to_host, out)[0] != 9:
            raise DeadlineExceededError("stopped")

    token = CHECKPOINT.set(stop_once_begun)
    try:
        with pytest.raises(DeadlineExceededError):
            compile_call(device, job.plan.call).run(
                list(map(device.upload, job.arrays)), [out, h], job.memos
            )
    finally:
        CHECKPOINT.reset(token)
    assert (to_host(out)[5000:] == 9).all()


@pytest.mark.parametrize(("kernel", "target"), kernel_targets(["lstm"]))
@pytest.mark.parametrize("size", [1, 1e15])
def test_a_norm_has_the_bits_of_normalize(kernel, target, size):
    x, weights, norm = floats(1, 3, 5, scale=size), floats(160, 5), floats(160)
    inputs = {"x": x, "weights": weights, "recurrent": floats(160, 40), "norm": norm}
    sums = transom.gemm(x, weights, transpose_b=True).numpy().reshape(3, 4, 40)
    z = transom.normalize(sums, norm.numpy().reshape(4, 40), epsilon=1e-8).numpy()
    i, g = (transom.activation(z[:, at], function=f) for at, f in ((0, "sigmoid"), (2, "tanh")))
    assert_same(run_on(target, kernel, Request(inputs))[2].numpy(), i.numpy() * g.numpy())


def test_a_graph_takes_any_length_and_batch():
    weights, build = (floats(6, 3), floats(6, 2)), transom.GraphBuilder()
    out, _ = build.gru(build.input("x", Spec("f32", [None, None, 3])), *weights)
    graph = build.finish({"y": out})
    for x in (floats(1, 4, 3), floats(9, 1, 3)):
        assert_same(graph.run({"x": x})["y"].numpy(), transom.gru(x, *weights).out.numpy())


def test_a_deadline_stops_one_long_sequence():
    x, weights = np.broadcast_to(np.float32(1), (200_000, 1, 1)), floats(2048, 1)

    def stops_while_running(timeout_ms):
        with pytest.raises(DeadlineExceededError) as stopped:
            transom.lstm(x, weights, floats(2048, 512), backend="cpu", timeout_ms=timeout_ms)
        return "replay.py" in [entry.path.name for entry in stopped.traceback]

    # On a busy machine, a short deadline passes while the job is still being planned.
    assert any(map(stops_while_running, (100, 400, 1600)))


@pytest.mark.parametrize("steps", [10_000, 2**31 - 1])
def test_a_plan_and_its_scratch_stay_small(steps):
    kernel = KERNELS["lstm"]
    specs = [complete(Spec("f32", s)) for s in ([steps, 16, 80], [2048, 80], [2048, 512])]
    call = kernel.bind(specs, *kernel.parse({}, {}))
    program = kernel.lower(call)
    assert len(program.phases) <= 512
    assert program.peak_scratch_bytes(call) < call.output.nbytes / 50


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": floats(2, 3)}, "time comes first"),
        ({"recurrent": floats(7, 2)}, "4 * H rows"),
        ({"recurrent": floats(8, 3)}, "shape [8, 2]"),
        ({"projection_bias": floats(2)}, "needs a projection"),
        ({"projection_clip": 1}, "needs a projection"),
        ({"cell_clip": 0}, "above 0"),
    ],
)
def test_a_wrong_request_is_explained(change, cause):
    valid = {"x": floats(2, 1, 3), "weights": floats(8, 3), "recurrent": floats(8, 2)}
    error = transom.validate("lstm", **valid | change).error
    assert cause in f"{error.detail} {error.hint}"
