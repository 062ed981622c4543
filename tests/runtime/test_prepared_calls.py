"""Repeated calls find their prepared call in the cache, and still get their own answers."""

import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import transom
from support.backends import arguments_of, repeated_job, scheduler_for
from support.devices import Gate, Rigged
from support.graphs import classifier_graph, frames
from support.samples import assert_matches_reference, samples
from support.server import wait_until
from transom.api import calls as api
from transom.core.tensor import wrap
from transom.ops.registry import KERNELS
from transom.runtime import python_calls
from transom.runtime.planner import CALLS, forget_plans
from transom.runtime.scheduler import DevicePool, Scheduler, route
from transom.runtime.scheduler import scheduler as scheduling
from transom.runtime.scheduler.pool import default_opener

X = np.arange(4, dtype=np.uint8)


def count_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(1) or function(*a, **k))
    return calls


@pytest.fixture
def checked(monkeypatch):
    """Grows by one for each call that is checked in full. The cache starts empty."""
    for kernel in KERNELS.values():
        forget_plans(kernel)
    return count_calls(monkeypatch, python_calls, "prepare_job")


@pytest.fixture
def cpu(checked, monkeypatch):
    """A rigged cpu behind the in-process API."""
    device = Rigged(default_opener("cpu")()[0])
    openers = {"cpu": lambda: [device], "reference": default_opener("reference")}
    device.scheduler = Scheduler(DevicePool(openers))
    monkeypatch.setattr(api, "default_scheduler", lambda: device.scheduler)
    yield device
    device.scheduler.close()


def add(size, value, **options):
    x = np.full(size, value, np.uint8)
    total = transom.add(x, x, backend="cpu", **options).numpy()
    return sorted({int(total.min()), int(total.max())})


@pytest.mark.parametrize("size", [16, 1 << 22])
@pytest.mark.parametrize("options", [{}, {"timeout_ms": 60_000}, {"windows": 3}])
def test_a_repeated_call_is_checked_once(checked, size, options):
    assert [add(size, value, **options) for value in range(3)] == [[0], [2], [4]]
    assert len(checked) == 1


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_property_tests_take_the_cached_path(kernel, checked):
    requests = [request for _, request in samples(kernel, 20, budget=50)]
    weights = [repeated_job(kernel, request).plan.weight for request in requests]
    assert len(checked) <= len(requests) + sum(weight > 1 << 20 for weight in weights)


def test_a_number_is_part_of_the_key(checked):
    for _ in range(3):
        for number in (10, 20):
            assert transom.add(X, number).tolist() == (X + number).tolist()
            assert transom.subtract(number, X).tolist() == (number - X).tolist()
    assert len(checked) == 4
    with pytest.raises(transom.Error, match="300 does not fit u8"):
        transom.add(X, 300)


def test_a_converted_array_is_converted_and_checked_every_time(checked):
    weights = np.ones((1, 1), np.float32)
    for value in (1.0, 2.0):
        product = transom.gemm(np.array([[value]]), weights)
        assert (product.tolist(), len(product.info.notes)) == ([[value]], 1)
    with pytest.raises(transom.errors.InvalidTensorError):
        transom.gemm(np.array([[1e300]]), weights)
    assert len(checked) == 3


def test_a_note_stays_with_the_tensor_that_has_it(checked):
    plain = transom.Tensor(X)
    noted = wrap(plain.spec, X, notes=("converted",))
    for _ in range(2):
        assert transom.add(noted, X).info.notes == ["a: converted"]
        assert transom.add(plain, X).info.notes == []
    assert len(checked) == 2


def test_a_quantized_layer_is_checked_once_for_all_its_tables(checked):
    x = transom.Tensor(np.ones((2, 1, 4), np.int8), "qasymm8_signed", 0.1)
    weights = transom.Tensor(np.ones((16, 4), np.int8), "qsymm8", 0.1)
    h0 = transom.Tensor(np.zeros((1, 4), np.int8), "qasymm8_signed", 2**-7)
    c0 = transom.Tensor(np.zeros((1, 4), np.int16), "qsymm16", 2**-11)
    for _ in range(3):
        transom.lstm_quantized(x, weights, weights, np.zeros(16, np.int32), h0, c0, backend="cpu")
    assert len(checked) == 1


def test_a_graph_is_checked_once_and_its_entries_go_with_it(checked):
    graph = classifier_graph()
    scores = [graph.run({"image": frames(1, seed)})["scores"].tolist() for seed in (0, 1, 0)]
    assert scores[0] == scores[2] != scores[1]
    assert len(checked) == 1
    kernel = weakref.ref(graph.kernel)
    del graph
    gc.collect()
    classifier_graph()
    gc.collect()
    assert kernel() is None


def test_the_cache_is_bounded_and_keeps_what_is_in_use(checked, monkeypatch):
    monkeypatch.setattr(CALLS, "capacity", 256 << 10)
    monkeypatch.setattr(python_calls, "_SHORTCUT_USES", 3)  # only the scheduler's road counts a use
    for size in range(2, 50):
        assert [add(1, size), add(size, 1)] == [[2 * size], [2]]
    assert CALLS.weight <= CALLS.capacity
    assert len(checked) == 49
    add(2, 1)
    assert len(checked) == 50


def test_the_cache_keeps_no_callers_array():
    x = np.ones(77, np.uint8)
    transom.add(x, 1, out=x)
    source = weakref.ref(x)
    del x
    assert source() is None


def test_a_dropped_plan_is_freed_without_the_collector():
    job = python_calls.make_job(KERNELS["add"], [np.ones(78, np.uint8), 1], {})
    scheduling.default_scheduler().run(job)
    plan = weakref.ref(job.plan)
    gc.disable()
    try:
        del job
        forget_plans(KERNELS["add"])
        assert plan() is None
    finally:
        gc.enable()


def test_routes_are_found_again_only_when_a_backend_opens(cpu, monkeypatch):
    monkeypatch.setattr(python_calls, "_SHORTCUT_USES", 0)
    found = count_calls(monkeypatch, scheduling, "routes_for")
    assert [add(16, 1), add(16, 2), len(found)] == [[2], [4], 1]
    cpu.scheduler.pool.open("reference")
    assert [add(16, 3), add(16, 4), len(found)] == [[6], [8], 2]


@pytest.mark.parametrize("size", [16, 1 << 23])
def test_an_inline_failure_is_reported_as_a_queued_one_is(cpu, size):
    def run_out_of_memory(call):
        raise MemoryError

    assert [add(size, 0), add(size, 0)] == [[0], [0]]
    cpu.before_launch = run_out_of_memory
    with pytest.raises(transom.Error, match="no memory left"):
        add(size, 1)
    cpu.before_launch = lambda call: None
    assert add(size, 3) == [6]


def test_long_calls_take_turns_on_the_device(cpu):
    add(1 << 24, 0)
    cpu.before_launch = gate = Gate()
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(add, 1 << 24, 1)
        gate.wait_for_launch()
        second = threads.submit(add, 1 << 24, 2)
        wait_until(lambda: cpu.scheduler.waiting == 1)
        gate.opened.set()
        assert [first.result(), second.result()] == [[2], [4]]


@pytest.mark.parametrize("in_place", [False, True])
def test_resident_calls_stay_resident(checked, in_place):
    scheduler_for("opencl")
    total, step = (transom.Tensor(np.full(64, n, np.int32)).to("opencl:0") for n in (0, 3))
    for _ in range(8):
        total = transom.add(total, step, out=total if in_place else None)
        assert total.device == "opencl:0"
    assert set(total.tolist()) == {24}
    assert len(checked) == 1


@pytest.fixture
def scheduled(checked, monkeypatch):
    """Grows by one for each call that goes through the scheduler."""
    monkeypatch.setattr(route, "_PLAIN_SECONDS", math.inf)
    return count_calls(monkeypatch, api, "make_job")


def test_a_shortcut_gives_what_the_scheduler_does_until_it_runs_out(scheduled):
    turns = range(python_calls._SHORTCUT_USES + 3)
    results = [transom.subtract(200, X + turn % 50, backend="cpu") for turn in turns]
    assert len(scheduled) == 3
    for turn, result in enumerate(results):
        assert (result.tolist(), result.spec) == ((200 - turn % 50 - X).tolist(), results[0].spec)
        assert {**result.info, "compute_ms": 0} == {**results[0].info, "compute_ms": 0}
    assert results[3].info.compute_ms > 0
    assert results[3].info.notes is not results[4].info.notes


def test_a_shortcut_leaves_a_refusal_to_the_scheduler(scheduled):
    x = np.arange(4, dtype=np.int32)
    for _ in range(3):
        assert transom.gather(x * 2, 3 - x, backend="cpu").tolist() == [6, 4, 2, 0]
    assert len(scheduled) == 2
    with pytest.raises(transom.Error, match="77"):
        transom.gather(x, x * 77, backend="cpu")


def test_a_shortcut_leaves_overlapping_and_read_only_targets_to_the_scheduler(scheduled):
    x, out = np.arange(9, dtype=np.uint8), np.zeros(8, np.uint8)
    for _ in range(3):
        transom.add(x[:8], x[:8], out=out, backend="cpu")
    assert (len(scheduled), out.tolist()) == (2, [*range(0, 16, 2)])
    transom.add(x[:8], x[7::-1], out=x[:0:-1], backend="cpu")
    assert (len(scheduled), x.tolist()) == (3, [0, *[7] * 8])
    out.flags.writeable = False
    with pytest.raises(transom.Error, match="read-only"):
        transom.add(x[:8], x[:8], out=out, backend="cpu")


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_gives_the_same_bytes_when_it_is_repeated(kernel, scheduled):
    for _, request in samples(kernel, 6, budget=200):
        arguments = arguments_of(request)
        runs = [transom.run(kernel, **arguments, backend="cpu") for _ in range(3)]
        outputs = runs[-1] if isinstance(runs[-1], tuple) else runs[-1:]
        assert_matches_reference(kernel, request, outputs)
