"""A failing device costs no job and no wrong byte."""

import itertools

import pytest

from support.backends import scheduler_for
from support.devices import PATIENCE_SECONDS, Rigged
from support.jobs import add_job, assert_right, image, job_for, occupy
from support.server import wait_until
from transom.errors import DeviceFailedError
from transom.runtime.scheduler import DevicePool


def fail_from(device, launch, error=RuntimeError):
    """From its nth launch on, the device raises."""
    launches = itertools.count(1)

    def fail(call):
        if next(launches) >= launch:
            raise error("injected")

    device.before_launch = fail


def health(scheduler):
    return {each["id"]: each["healthy"] for each in scheduler.pool.describe()["devices"]}


def test_windows_of_a_device_that_fails_in_mid_job_run_elsewhere(rig):
    scheduler, _, flaky = rig(2)

    def scribble_and_fail(target):
        target[...] = 77
        fail_from(flaky, 1)
        raise RuntimeError("injected")

    flaky.after_download = scribble_and_fail
    job = job_for("integral_image", image(256, 99), backend="opencl", windows=32)
    assert_right(job, outputs := scheduler.run(job))
    assert outputs[0].info.devices == ["opencl:0"]
    assert health(scheduler) == {"cpu:0": True, "opencl:0": True, "opencl:1": False}

    flaky.before_launch = flaky.after_download = lambda _: None
    wait_until(lambda: health(scheduler)["opencl:1"])
    [out] = scheduler.run(add_job(800, windows=8))
    assert out.info.devices == ["opencl:0", "opencl:1"]


@pytest.mark.parametrize("start", ["run", "submit"])
def test_a_whole_job_moves_to_another_device(rig, start):
    scheduler, flaky, _ = rig(2)
    fail_from(flaky, 1)
    result = getattr(scheduler, start)(job := add_job())
    assert_right(job, outputs := result if start == "run" else result.result(PATIENCE_SECONDS))
    assert outputs[0].info.devices == ["opencl:1"]


def test_jobs_that_wait_for_a_failed_device_are_placed_again(rig):
    scheduler, flaky, _ = rig(2)
    gate = occupy(scheduler, flaky)
    jobs = [add_job(seed=seed) for seed in range(20)]
    futures = [scheduler.submit(job) for job in jobs]
    assert scheduler.waiting > 0
    fail_from(flaky, 1)
    gate.opened.set()
    for job, future in zip(jobs, futures, strict=True):
        assert_right(job, future.result(PATIENCE_SECONDS))


@pytest.mark.parametrize("windows", [None, 8])
def test_a_named_backend_never_falls_back(rig, windows):
    scheduler, flaky = rig()
    fail_from(flaky, 1)
    with pytest.raises(DeviceFailedError, match=r"opencl:0 is out.*injected"):
        scheduler.run(add_job(windows=windows))


def test_auto_falls_back_to_the_cpu(rig):
    scheduler, flaky = rig(pool={"auto_backends": ("opencl", "cpu")})
    fail_from(flaky, 1)
    assert_right(job := add_job(backend="auto", windows=8), outputs := scheduler.run(job))
    assert outputs[0].info.backend == "cpu"


def test_a_float_sum_fails_over_with_the_same_bits(rig):
    scheduler, flaky = rig(pool={"auto_backends": ("opencl", "cpu")})
    fail_from(flaky, 1)
    job = job_for("reduce", image(99).astype("f4") / 7, op="sum", windows=8)
    assert_right(job, outputs := scheduler.run(job))
    assert outputs[0].info.backend == "cpu"


def test_running_out_of_memory_moves_the_job_but_keeps_the_device(rig):
    scheduler, crowded, _ = rig(2)
    fail_from(crowded, 1, MemoryError)
    assert_right(job := add_job(), scheduler.run(job))
    assert health(scheduler)["opencl:0"]


def test_a_device_with_wrong_answers_never_joins():
    wrong = Rigged(scheduler_for("opencl").pool.devices("opencl")[0])
    wrong.after_download = lambda target: target.fill(0)
    pool = DevicePool({"opencl": lambda: [wrong]})
    [described] = pool.describe()["devices"]
    pool.close()
    assert not described["healthy"]
    assert "saturation failed" in described["reason"]
