"""Order, bounds, deadlines and cancellation."""

import threading
import weakref

import pytest

from support.devices import PATIENCE_SECONDS, Gate
from support.jobs import add_job, assert_right, occupy
from support.server import wait_until
from transom.errors import DeadlineExceededError, DrainingError, OverloadedError
from transom.runtime.scheduler import queue


def sizes_in_launch_order(scheduler, device, gate, futures):
    scheduler.pool.get(device.id).slots = 1  # so that launches cannot overtake each other
    gate.opened.set()
    for future in futures:
        future.result(PATIENCE_SECONDS)
    return [call.output.size for call in device.launched if call.output.size < 1000]


def test_higher_priority_goes_first_and_equals_keep_their_order(rig, monkeypatch):
    monkeypatch.setattr(queue, "_DELAY_SECONDS", {"high": 0, "normal": 100, "low": 200})
    scheduler, device = rig()
    gate = occupy(scheduler, device)
    priorities = ["low", "normal", "high", "normal", "high"]
    futures = [scheduler.submit(add_job(i + 1, priority=p)) for i, p in enumerate(priorities)]
    assert sizes_in_launch_order(scheduler, device, gate, futures) == [3, 5, 2, 4, 1]


def test_a_low_job_that_has_waited_goes_before_newer_high_ones(rig, monkeypatch):
    monkeypatch.setitem(queue._DELAY_SECONDS, "low", 0.05)
    scheduler, device = rig()
    gate = occupy(scheduler, device)
    futures = [scheduler.submit(add_job(1, priority="low"))]
    threading.Event().wait(0.06)
    futures.append(scheduler.submit(add_job(2, priority="high")))
    assert sizes_in_launch_order(scheduler, device, gate, futures) == [1, 2]


def test_a_full_queue_refuses_and_then_recovers(rig):
    scheduler, device = rig(max_waiting=3)
    gate = occupy(scheduler, device)
    futures = [scheduler.submit(add_job(seed=seed)) for seed in range(3)]
    with pytest.raises(OverloadedError, match="3 jobs are already waiting"):
        scheduler.submit(add_job())
    gate.opened.set()
    assert all(future.result(PATIENCE_SECONDS) for future in futures)
    assert_right(job := add_job(), scheduler.run(job))


def test_waiting_jobs_expire_and_are_cancelled_while_the_device_is_busy(rig):
    scheduler, device = rig()
    gate = occupy(scheduler, device)
    expiring = scheduler.submit(add_job(7, timeout_ms=10))
    cancelled = scheduler.submit(job := add_job(8))
    job.cancel()
    with pytest.raises(DeadlineExceededError, match="deadline"):
        expiring.result(PATIENCE_SECONDS)
    with pytest.raises(DeadlineExceededError, match="cancelled"):
        cancelled.result(PATIENCE_SECONDS)
    assert scheduler.waiting == 0
    gate.opened.set()
    scheduler.close()
    assert sorted(call.output.size for call in device.launched) == [1001, 1002]


def test_a_running_job_stops_between_windows(rig):
    scheduler, device = rig()
    device.before_launch = gate = Gate()
    future = scheduler.submit(job := add_job(6400, windows=64))
    gate.wait_for_launch()
    job.cancel()
    gate.opened.set()
    with pytest.raises(DeadlineExceededError):
        future.result(PATIENCE_SECONDS)
    assert len(device.launched) <= 2


def test_a_small_job_passes_a_long_one_between_its_windows(rig):
    scheduler, device = rig()
    device.before_launch = gate = Gate()
    long = scheduler.submit(add_job(16 * 2000, windows=16))
    gate.wait_for_launch()
    small = scheduler.submit(add_job(5))
    threading.Event().wait(0.2)
    gate.opened.set()
    long.result(PATIENCE_SECONDS), small.result(PATIENCE_SECONDS)
    assert [call.output.size for call in device.launched][-1] == 2000


def test_a_tiny_cpu_job_runs_inline_while_a_device_is_busy(rig):
    scheduler, device = rig()
    scheduler.pool.open("cpu")
    gate = occupy(scheduler, device)
    assert scheduler.submit(add_job(11, backend="auto")).done()
    gate.opened.set()


def test_closing_finishes_accepted_jobs_and_refuses_new_ones(rig):
    scheduler, device = rig()
    gate = occupy(scheduler, device)
    future = scheduler.submit(job := add_job())
    threading.Timer(0.05, gate.opened.set).start()
    scheduler.close()
    assert_right(job, future.result(0))
    with pytest.raises(DrainingError):
        scheduler.submit(add_job())


@pytest.mark.parametrize("windows", [None, 4])
def test_an_idle_scheduler_keeps_no_callers_data(rig, windows):
    scheduler, _ = rig()
    job = add_job(windows=windows)
    source = weakref.ref(job.arrays[0])
    scheduler.submit(job).result(PATIENCE_SECONDS)
    del job
    wait_until(lambda: source() is None)
