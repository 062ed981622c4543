"""Neither Ctrl-C at any point, nor a fork beside a working thread, leaves anything taken."""

import itertools
import os
import signal
import sys
import threading

import numpy as np
import pytest

import transom
from support.jobs import at_every_checkpoint, job_for
from transom.backends.program import compile_call
from transom.core import memory
from transom.core.locks import SHARED_STATE
from transom.runtime.scheduler import Scheduler, default_scheduler

X = np.arange(1 << 18, dtype=np.uint8)


def interrupt_at(count, function):
    """Raise where Python would handle a signal: on entering a function, or after a C call."""

    def profile(frame, event, _):
        nonlocal count
        if event in ("call", "c_return") and (count := count - 1) == 0:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        function()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return count <= 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # in a finalizer
@pytest.mark.parametrize("options", [{"backend": "reference"}, {"backend": "cpu", "windows": 2}])
def test_the_next_calls_work_wherever_an_interrupt_came(options):
    scheduler = Scheduler()
    scheduler.run(job_for("add", X, X, **options))
    for count in itertools.count(1):
        job = job_for("add", X, X, policy="wrap", **options)
        if not interrupt_at(count, lambda job=job: scheduler.run(job)):
            break
        queued = scheduler.submit(job_for("add", X, X, policy="wrap", **options | {"windows": 2}))
        assert np.array_equal(queued.result(60)[0], X + X)
    assert count > 20
    scheduler.close()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_the_pool_never_lends_a_block_twice_wherever_an_interrupt_came():
    pool = memory.HostPool(idle_limit_bytes=1 << 20)

    def churn():
        return [pool.take(size).nbytes for size in (300_000, 600_000, 300_000, 500_000)]

    for count in itertools.count(1):
        was_interrupted = interrupt_at(count, churn)
        held = [pool.take(300_000) for _ in range(4)]
        assert len({block.ctypes.data for block in held}) == 4
        if not was_interrupted:
            break
    assert count > 20


def test_ctrl_c_ends_a_native_launch(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    x = np.ones((512, 512), np.float32)
    job, out = (
        job_for("gemm", np.broadcast_to(x, (64, 512, 512)), x),
        np.zeros((64, 512, 512), "f4"),
    )
    launch = compile_call(default_scheduler().pool.devices("cpu")[0], job.plan.call)
    signals = iter([signal.SIGINT])

    def press_once_begun():
        if out[0, 0, 0]:
            signal.raise_signal(next(signals))

    with pytest.raises(KeyboardInterrupt), at_every_checkpoint(press_once_begun):
        launch.run(job.arrays, [out], job.memos)
    assert not out[:, -1, -1].all()


def test_a_kernel_that_runs_at_a_checkpoint_does_not_disturb_the_one_that_waits():
    a, b = np.random.default_rng(0).integers(0, 256, (2, 8, 150, 150), np.uint8)
    job, out = job_for("gemmlowp", a, b), np.zeros(a.shape, np.int32)
    launch = compile_call(default_scheduler().pool.devices("cpu")[0], job.plan.call)
    nested = []

    def run_another():
        with at_every_checkpoint(lambda: None):
            nested.append(launch.run([b, a], [np.empty_like(out)], job.memos))

    with at_every_checkpoint(run_another):
        launch.run(job.arrays, [out], job.memos)
    assert nested
    assert np.array_equal(out, a.astype(np.int32) @ b)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("holding", ["shared state", "a kernel's lazy attribute"])
def test_a_child_works_whatever_another_thread_held_at_the_fork(holding):
    entered, forked = threading.Event(), threading.Event()
    device = default_scheduler().pool.devices("cpu")[0]

    def hold(seconds=60):
        entered.set()
        forked.wait(seconds)
        return {}

    def work():
        if holding == "shared state":
            with SHARED_STATE:
                hold(0.2)  # the fork waits for this one
        else:
            slow = type(device)(device.target.isa, 1)
            slow.describe = hold
            slow.roofline_seconds(1, 1)

    (thread := threading.Thread(target=work)).start()
    entered.wait()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        os._exit(int(transom.add(X[:200_001], X[:200_001]).numpy()[3]))
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6
