"""Repeated in-process calls, which go straight to their launch while nothing is to be decided."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import transom
from support.backends import scheduler_for
from support.devices import Gate, Rigged
from support.server import wait_until
from transom.api import calls as api
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.placement import Choice
from transom.runtime.scheduler.pool import default_opener

SETTLING_CALLS = 4


@pytest.fixture
def cpu(monkeypatch):
    """A rigged cpu behind the in-process API, which counts the jobs that the scheduler gets."""
    device = Rigged(default_opener("cpu")()[0])
    openers = {"cpu": lambda: [device], "reference": default_opener("reference")}
    device.scheduler, device.scheduled = Scheduler(DevicePool(openers)), []
    run = device.scheduler.run
    device.scheduler.run = lambda job: device.scheduled.append(job) or run(job)
    monkeypatch.setattr(api, "default_scheduler", lambda: device.scheduler)
    yield device
    device.scheduler.close()


def settled_add(cpu, size, **options):
    def add(value):
        x = np.full(size, value, np.uint8)
        total = transom.add(x, x, backend="cpu", **options).numpy()
        return sorted({int(total.min()), int(total.max())})

    for _ in range(SETTLING_CALLS):
        add(0)
    cpu.scheduled.clear()
    return add


@pytest.mark.parametrize("size", [16, 1 << 22])
def test_a_settled_call_skips_the_scheduler(cpu, size):
    assert settled_add(cpu, size)(21) == [42]
    assert not cpu.scheduled


@pytest.mark.parametrize("options", [{"timeout_ms": 60_000}, {"windows": 3}])
def test_a_deadline_or_a_split_always_needs_the_scheduler(cpu, options):
    assert settled_add(cpu, 16, **options)(21) == [42]
    assert len(cpu.scheduled) == 1


def test_a_new_backend_has_the_call_placed_again(cpu):
    add = settled_add(cpu, 16)
    cpu.scheduler.pool.members("reference")
    assert [add(1), add(2)] == [[2], [4]]
    assert len(cpu.scheduled) == 1


def test_a_failure_is_reported_as_the_scheduler_would(cpu):
    def run_out_of_memory(call):
        raise MemoryError

    add = settled_add(cpu, 1 << 23)
    cpu.before_launch = run_out_of_memory
    with pytest.raises(transom.Error, match="no memory left"):
        add(1)
    cpu.before_launch = lambda call: None
    assert add(3) == [6]


def test_long_calls_take_turns_on_the_device(cpu):
    add = settled_add(cpu, 1 << 24)
    cpu.before_launch = gate = Gate()
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(add, 1)
        gate.wait_for_launch()
        second = threads.submit(add, 2)
        wait_until(lambda: cpu.scheduler.waiting == 1)
        gate.opened.set()
        assert [first.result(), second.result()] == [[2], [4]]


@pytest.mark.parametrize(
    ("seconds", "chosen"),
    [((1.0,), 0), ((9e-4, 1e-4), 1), ((1e-4, 2e-4), None), ((0.01, 1.0), None)],
)
def test_only_a_short_job_far_ahead_of_its_rivals_goes_unplaced(seconds, chosen):
    routes = [SimpleNamespace(seconds=each) for each in seconds]
    assert Choice(routes).foregone() is (None if chosen is None else routes[chosen])


@pytest.mark.parametrize("in_place", [False, True])
def test_resident_calls_stay_resident(in_place):
    scheduler_for("opencl")
    total, step = (transom.Tensor(np.full(64, n, np.int32)).to("opencl:0") for n in (0, 3))
    for _ in range(2 * SETTLING_CALLS):
        total = transom.add(total, step, out=total if in_place else None)
        assert total.device == "opencl:0"
    assert set(total.tolist()) == {6 * SETTLING_CALLS}
