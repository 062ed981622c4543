"""A job's windows on several devices, or on one that is too small for it."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import transom
from support.backends import scheduler_for
from support.jobs import add_job, assert_right, image, job_for
from transom.errors import UnsupportedBackendError
from transom.runtime.options import Options

FLOATS = np.random.default_rng(0).standard_normal(200_001, np.float32)
JOBS = {
    "add": lambda **options: job_for("add", image(300, 301), image(301), **options),
    "sum": lambda **options: job_for("reduce", FLOATS, op="sum", **options),
    "argmax": lambda **options: job_for("reduce", FLOATS, op="argmax", **options),
    "integral": lambda **options: job_for("integral_image", image(130, 301), **options),
    "product": lambda **options: job_for("gemmlowp", image(900, 70), image(70, 33), **options),
}


def test_one_job_runs_on_two_real_devices():
    if not scheduler_for("opencl").pool.devices("opencl")[0].shares_cpu:
        pytest.skip("beside a GPU, PoCL's devices are left out")
    script = """
        import numpy as np, transom
        x = np.arange(1 << 16).astype(np.uint8)
        out = transom.add(x, x, policy="wrap", backend="opencl", windows=8)
        assert np.array_equal(out, x + x)
        assert len(out.info.devices) >= 2 and out.info.windows == 8, out.info
    """
    environment = {**os.environ, "POCL_DEVICES": "pthread pthread"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=environment, check=True)


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("windows", [2, 7])
def test_shared_windows_give_the_bytes_of_one_launch(rig, name, windows):
    scheduler, *_ = rig(2)
    [alone] = scheduler.run(JOBS[name](device="opencl:0", windows=1))
    [shared] = scheduler.run(job := JOBS[name](backend="opencl", windows=windows))
    assert_right(job, [shared])
    assert shared.numpy().tobytes() == alone.numpy().tobytes()
    assert (shared.info.windows, shared.info.backend) == (windows, "opencl")
    assert shared.info.devices == ["opencl:0", "opencl:1"]


def test_each_device_is_sent_only_what_its_windows_need(rig):
    scheduler, *devices = rig(2)
    scheduler.run(add_job(8000, windows=8))
    assert [device.uploaded_bytes for device in devices] == [
        2000 * len(device.launched) for device in devices
    ]
    assert sum(len(device.launched) for device in devices) == 8


def test_windows_stop_at_what_the_shape_allows(rig):
    scheduler, *_ = rig(2)
    [out] = scheduler.run(
        job := job_for("add", image(3, 5), image(3, 5), backend="opencl", windows=64)
    )
    assert_right(job, [out])
    assert out.info.windows == 15


def test_backends_that_share_a_job_are_reported_as_mixed(rig):
    scheduler, _ = rig(pool={"auto_backends": ("cpu", "opencl")})
    [out] = scheduler.run(job := JOBS["integral"](windows=4))
    assert_right(job, [out])
    assert (out.info.backend, out.info.devices) == ("mixed", ["cpu:0", "opencl:0"])


@pytest.mark.parametrize("name", JOBS)
def test_a_job_larger_than_the_device_runs_window_by_window(rig, name):
    scheduler, device = rig(device={"memory_bytes": 160_000})
    [out] = scheduler.run(job := JOBS[name](backend="opencl"))
    assert_right(job, [out])
    assert out.info.windows > 1
    assert max(call.nbytes for call in device.launched) <= 160_000


def test_what_no_window_can_fit_is_refused_by_validate_and_run_alike(rig):
    scheduler, _ = rig(device={"buffer_bytes": 1000})
    job = job_for("gemmlowp", image(2, 2000), image(2000, 2), backend="opencl")
    with pytest.raises(UnsupportedBackendError, match="does not fit") as asked:
        scheduler.check(job.plan, Options("opencl"))
    with pytest.raises(UnsupportedBackendError) as tried:
        scheduler.run(job)
    assert tried.value.to_problem() == asked.value.to_problem()


@pytest.mark.parametrize("windows", [None, 5])
def test_resident_results_stay_on_their_device(windows):
    scheduler_for("opencl")
    x = image(40, 33)
    out = transom.integral_image(transom.Tensor(x).to("opencl:0"), windows=windows)
    assert (out.device, out.info.devices) == ("opencl:0", ["opencl:0"])
    assert np.array_equal(out, x.cumsum(0).cumsum(1))
