"""The queue among several callers."""

import pytest

from support.devices import PATIENCE_SECONDS
from support.jobs import add_job, assert_right, occupy
from transom.errors import OverloadedError
from transom.runtime.scheduler import batching


def job_of(caller, size, **options):
    job = add_job(size, **options)
    job.caller = caller
    return job


def launch_order(scheduler, device, gate, futures):
    scheduler.pool.get(device.id).slots = 1  # so that launches cannot overtake each other
    gate.opened.set()
    for future in futures:
        future.result(PATIENCE_SECONDS)
    return [call.output.size for call in device.launched if call.output.size < 1000]


def test_a_newcomer_waits_for_one_job_of_a_long_line_whatever_its_priority(rig):
    scheduler, device = rig()
    gate = occupy(scheduler, device)
    futures = [scheduler.submit(job_of("greedy", size, priority="high")) for size in range(1, 21)]
    futures.append(scheduler.submit(job_of("modest", 99, priority="low")))
    order = launch_order(scheduler, device, gate, futures)
    assert order.index(99) <= 1
    assert [size for size in order if size != 99] == list(range(1, 21))


def test_callers_share_time_rather_than_turns(rig):
    scheduler, device = rig()
    gate = occupy(scheduler, device)
    jobs = [job_of("long", size) for size in range(101, 104)]
    jobs += [job_of("short", size) for size in range(1, 11)]
    futures = list(map(scheduler.submit, jobs))
    for job in jobs:
        job.prepared.routes.only.seconds = 4.5 if job.caller == "long" else 1.0
    order = launch_order(scheduler, device, gate, futures)
    assert order == [101, 1, 2, 3, 4, 5, 102, 6, 7, 8, 9, 103, 10]


def test_a_full_queue_ends_up_in_equal_shares(rig):
    scheduler, device = rig(max_waiting=6)
    gate = occupy(scheduler, device)
    greedy = [scheduler.submit(job_of("greedy", size)) for size in range(1, 7)]
    assert [scheduler.has_room(caller, 6) for caller in ("greedy", "other")] == [False, True]
    other = [scheduler.submit(job_of("other", size)) for size in range(11, 14)]
    for caller in ("greedy", "other"):
        with pytest.raises(OverloadedError):
            scheduler.submit(job_of(caller, 99))
    assert all(isinstance(future.exception(0), OverloadedError) for future in greedy[3:])
    assert scheduler.waiting == 6
    order = launch_order(scheduler, device, gate, greedy[:3] + other)
    assert sorted(order) == [1, 2, 3, 11, 12, 13]


def test_a_tiny_job_does_not_queue_behind_another_callers(rig):
    scheduler, device = rig()
    gate = occupy(scheduler, device)
    scheduler.pool.open("cpu")
    waiting = scheduler.submit(job_of("greedy", 5))
    future = scheduler.submit(job := job_of("modest", 7, backend="cpu"))
    assert_right(job, future.result(0))
    gate.opened.set()
    waiting.result(PATIENCE_SECONDS)


def test_tiny_jobs_that_were_timed_badly_leave_the_queue_though_they_batch(rig, monkeypatch):
    scheduler, _ = rig()
    [cpu] = scheduler.pool.open("cpu")
    jobs = [job_of("modest", 7, backend="cpu") for _ in range(4)]
    scheduler.compile(jobs[0])
    for _ in range(2):
        jobs[0].prepared.routes.only.record(1.0)
    monkeypatch.setattr(batching, "monotonic", lambda: 0.0)
    assert scheduler._dispatcher.claim(cpu, "greedy")
    futures = [scheduler.submit(job) for job in jobs[:3]]
    scheduler._dispatcher.release(cpu, "greedy")
    assert [each.result(PATIENCE_SECONDS)[0].info.batch_size for each in futures] == [3] * 3
    assert isinstance(scheduler.start(jobs[3]), list)
