"""Empty input slots, a window for each output and failing on a value, on every path of a job."""

import json

import numpy as np
import pytest

import transom
from support.backends import scheduler_for
from support.devices import PATIENCE_SECONDS, Gate, Rigged
from support.jobs import job_for
from support.server import wait_until
from transom import DType, GraphBuilder, Spec, Tensor
from transom.backends.device import Launch
from transom.backends.reference import ReferenceDevice, evaluate
from transom.core.request import Request
from transom.core.storage import to_host
from transom.errors import OutOfRangeError, UnsupportedTypesError
from transom.graph import parse_graph
from transom.graph.writing import canonical_form
from transom.ops.kernel import Input, Kernel, Types
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Scheduler, default_scheduler, prepare_job

F32 = DType.F32


class Affine(Kernel):
    """x * weights + bias and each row's sum, refusing a negative x."""

    name = "affine"
    inputs = (Input("x", ""), Input("weights", "", optional=True), Input("bias", "", optional=True))
    outputs = ("values", "sums")
    types = (Types((F32, F32, F32), (F32, F32)),)

    def infer(self, inputs, params, outputs):
        shape = inputs[0].shape
        return [outputs[0].resolve(shape), outputs[1].resolve(shape[:-1])], None

    def reference(self, call, inputs):
        values = inputs[0]
        if (values < 0).any():
            raise OutOfRangeError(f"x holds {values.min():g}", "keep it from 0 up", value="x")
        values = values * inputs[1] if call.has(1) else values
        values = values + inputs[2] if call.has(2) else values
        return [values, values.sum(-1)]

    def window_axes(self, call):
        return range(call.output.rank - 1)

    def window(self, call, box):
        return call.restrict(box, [box, box[-1:], box[-1:]], other_outputs=[box[:-1]])

    def stack(self, call, count, shared):
        if not all(shared[1:]):
            return None
        stacked = call.stacked(count)
        return type(call)(self, (stacked.inputs[0], *call.inputs[1:]), stacked.outputs, None)


class Accelerator(Rigged):
    """A real device's memory and kernels, with `affine` computed on the host."""

    def prepare(self, call):
        if call.operation.name != "affine":
            return super().prepare(call)

        def run(inputs, outputs, memos):
            self.before_launch(call)
            self.launched.append(call)
            results = evaluate(call, [to_host(each) for each in inputs])
            for result, out in zip(results, outputs, strict=True):
                copy = job_for("slice", result).plan.call
                self.inner.prepare(copy).run([self.upload(result)], [out], [None])
            return 1

        return Launch("affine", run)


@pytest.fixture(autouse=True)
def affine(monkeypatch):
    monkeypatch.setitem(KERNELS, "affine", Affine())


@pytest.fixture(params=["reference", "opencl"])
def rigged(request):
    """A scheduler whose `auto` has two devices, so that a job could be retried on the other."""
    backend = request.param
    real = scheduler_for(backend).pool.devices(backend)[0]
    kind = Rigged if isinstance(real, ReferenceDevice) else Accelerator
    devices = [kind(real, id=f"{backend}:{index}") for index in range(2)]
    scheduler = Scheduler(DevicePool({backend: lambda: devices}, auto_backends=[backend]))
    scheduler.pool.open(backend)
    for device in devices:
        device.launched.clear()
    yield scheduler, devices
    assert scheduler.pool.count_failing() == 0
    scheduler.close()


WEIGHTS, BIAS = (transom.constant(np.float32(each)) for each in ([2, 3, 4], [10, 20, 30]))
GIVEN = [{}, {"weights": WEIGHTS}, {"bias": BIAS}, {"weights": WEIGHTS, "bias": BIAS}]


def rows(start=0):
    return np.arange(start, start + 18, dtype=np.float32).reshape(6, 3)


def assert_affine(outputs, x, given):
    values = x * np.asarray(given.get("weights", 1)) + np.asarray(given.get("bias", 0))
    assert [each.tolist() for each in outputs] == [values.tolist(), values.sum(-1).tolist()]


def graph_of(given):
    build = GraphBuilder()
    x = build.slice(build.input("x", Spec("f32", (None, 3))))
    return build.finish(build.affine(x, name="scale", **given)._asdict())


def make_job(form, x, given, **options):
    if form == "kernel":
        return job_for("affine", x, **given, **options)
    return prepare_job(form.kernel, Request({"x": Tensor(x)}, options=options))


def run_together(scheduler, device, form, xs, given):
    """The futures of jobs that all waited for one device."""
    device.before_launch = gate = Gate()
    for size in range(1, 2 if device.is_host else 3):
        scheduler.submit(job_for("add", rows()[:size], rows()[:size], device=device.id))
        gate.wait_for_launch()
    futures = [scheduler.submit(make_job(form, x, given, device=device.id)) for x in xs]
    gate.opened.set()
    return futures


@pytest.mark.parametrize("given", GIVEN, ids=lambda given: "+".join(given))
@pytest.mark.parametrize("in_graph", [False, True])
def test_inputs_and_outputs_keep_their_places(rigged, given, in_graph):
    scheduler, [device, _] = rigged
    form = graph_of(given) if in_graph else "kernel"
    for windows in (1, 3):
        outputs = scheduler.run(make_job(form, rows(), given, windows=windows))
        assert_affine(outputs, rows(), given)
        assert outputs[0].info.windows == windows
    xs = [rows(start) for start in range(4)]
    for x, future in zip(xs, run_together(scheduler, device, form, xs, given), strict=True):
        assert_affine(outputs := future.result(PATIENCE_SECONDS), x, given)
        assert outputs[0].info.batch_size == 4


def test_repeated_python_calls_keep_the_slots():
    for start in range(4):
        outputs = transom.run("affine", rows(start), None, BIAS, backend="reference")
        assert_affine(outputs, rows(start), {"bias": BIAS})


def test_an_empty_tensor_is_not_an_absent_one():
    assert transom.validate("affine", rows(), bias=BIAS, backend="reference")
    with pytest.raises(UnsupportedTypesError, match="weights to f32"):
        transom.run("affine", rows(), np.empty(0, np.uint8), BIAS, backend="reference")


def test_a_description_leaves_an_absent_input_out():
    graph = graph_of({"bias": BIAS})
    description = graph.to_dict()
    assert list(description["nodes"][1]["inputs"]) == ["x", "bias"]
    assert len(description["constants"]) == len(graph.constants) == 1
    assert json.loads(canonical_form(graph._structure).splitlines()[1])[1][1][1][1] is None
    assert parse_graph(description).id == graph.id != graph_of({"weights": BIAS}).id
    outer = GraphBuilder()
    nested = outer.finish(outer.include(graph, {"x": outer.input("x", graph.inputs["x"])}))
    assert nested.id == graph.id


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize("start", ["run", "submit"])
@pytest.mark.parametrize("windows", [None, 3])
def test_a_bad_value_reaches_its_caller_and_is_not_retried(rigged, in_graph, start, windows):
    scheduler, devices = rigged
    job = make_job(graph_of({}) if in_graph else "kernel", rows(-1), {}, windows=windows)
    with pytest.raises(OutOfRangeError) as caught:
        scheduler.run(job) if start == "run" else scheduler.submit(job).result(PATIENCE_SECONDS)
    assert caught.value.detail == "node 1 'scale' (affine): " * in_graph + "x holds -1"
    assert (caught.value.hint, caught.value.extensions) == ("keep it from 0 up", {"value": "x"})
    launched = [call for device in devices for call in device.launched]
    assert 1 <= sum(call.operation.name == "affine" for call in launched) <= (windows or 1)


def test_the_earliest_bad_window_gives_the_error_even_if_it_fails_last(rigged):
    scheduler, devices = rigged
    gate = Gate()
    for device in devices:  # of 3 rows, the first window has 1
        device.before_launch = lambda call: gate(call) if call.output.shape[0] == 1 else None
    future = scheduler.submit(make_job("kernel", rows(-20)[:3], {}, windows=2))
    gate.wait_for_launch()
    wait_until(lambda: any(ticket.error for ticket in [*scheduler._queue]))
    gate.opened.set()
    assert future.exception(PATIENCE_SECONDS).detail == "x holds -20"


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_bad_value_in_a_batch_fails_only_its_caller(rigged, in_graph):
    scheduler, [device, _] = rigged
    xs = [rows(start) for start in (0, -2, 1, -3)]
    futures = run_together(scheduler, device, graph_of({}) if in_graph else "kernel", xs, {})
    for x, future in zip(xs, futures, strict=True):
        if x.min() < 0:
            assert future.exception(PATIENCE_SECONDS).detail.endswith(f"x holds {x.min():g}")
        else:
            assert_affine(future.result(PATIENCE_SECONDS), x, {})
    assert any(call.output.size == 4 * xs[0].size for call in device.launched)


def test_a_repeated_python_call_fails_on_a_value_and_then_goes_on():
    for start in (0, 1, 2, -1, 3):
        if start < 0:
            with pytest.raises(OutOfRangeError, match="x holds -1"):
                transom.run("affine", rows(start), backend="reference")
        else:
            assert_affine(transom.run("affine", rows(start), backend="reference"), rows(start), {})
    assert default_scheduler().pool.count_failing() == 0
