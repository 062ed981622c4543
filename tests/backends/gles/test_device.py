"""The device: what it reports and refuses, its threads, its memory and its failures."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import transom
from support.backends import CORE_KERNELS, run_on, scheduler_for
from support.jobs import assert_right, image, job_for
from support.samples import samples
from transom import Spec, Tensor
from transom.backends.gles import binding, open_devices
from transom.backends.gles.programs import Program, assemble
from transom.core.storage import to_host
from transom.errors import UnsupportedBackendError
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Scheduler


def test_the_context_is_opengl_es_and_a_software_one_says_so(device):
    assert re.match(r"OpenGL ES 3\.[1-9]", device.describe()["version"])
    assert device.shares_cpu == device.name.startswith("llvmpipe")


def test_without_egl_the_device_list_says_why_and_the_rest_works(monkeypatch):
    monkeypatch.setattr(binding, "EGL_LIBRARY", "libEGL-absent.so.1")
    pool = DevicePool()
    assert pool.devices("gles") == []
    assert pool.unavailable["gles"].startswith("EGL is not installed: libEGL-absent.so.1")
    assert pool.devices("cpu")


def test_other_kernels_are_refused_alike_by_validate_and_run():
    for kernel in sorted(set(KERNELS) - set(CORE_KERNELS)):
        _, request = next(iter(samples(kernel, 1, target="gles")))
        if not run_on("reference", kernel, request)[0].size:
            continue  # nothing is asked of a device
        with pytest.raises(UnsupportedBackendError, match="has no shader for"):
            run_on("gles", kernel, request)
    spec = Spec("f32", (2, 2))
    verdict = transom.validate("gemm", spec, spec, backend="gles")
    assert "has no shader for gemm" in verdict.error.detail


def test_preparing_compiles_nothing_and_nothing_compiles_after_warming_up(device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(device._worker, "_submit", None)
        device.prepare(job_for("gemmlowp", image(3, 5), image(5, 7)).plan.call)
    device.warm_up()
    assert set(Program) <= set(device._context._linked)
    monkeypatch.setattr(device._context, "_link", None)
    for kernel in CORE_KERNELS:
        for _, request in samples(kernel, 5, budget=777, target="gles"):
            run_on("gles", kernel, request)


def test_callers_on_many_threads_each_get_their_own_bytes(device):
    def work(seed):
        values = image(1000 + seed, seed=seed)
        launch = device.prepare(job_for("add", values, values, policy="wrap").plan.call)
        first = total = device.upload(values)
        for _ in range(20):
            total, previous = device.allocate(values.shape, values.dtype), total
            launch.run([previous, first], [total], [None, None])
        return np.array_equal(to_host(total), values * np.uint8(21))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(24)))


def test_an_upload_is_complete_when_it_returns(device):
    values = image(300, 200).T
    expected, array = values.copy(), device.upload(values)
    values[...] = 0
    assert np.array_equal(to_host(array), expected)


def test_a_buffer_is_reused_only_after_its_last_view_has_gone(small_device):
    pool, dtype = small_device._storage, np.dtype(np.uint8)
    view = small_device.allocate((5000,), dtype)[(slice(1, 9),)]
    name = view.buffer.contents.name
    others = [small_device.allocate((5000,), dtype) for _ in range(4)]
    assert name not in [each.buffer.contents.name for each in others]
    pool.trim(0)
    del view
    assert small_device.allocate((4999,), dtype).buffer.contents.name == name


def test_idle_buffers_stay_within_a_limit(small_device):
    held = [small_device.allocate((size,), np.dtype(np.uint8)) for size in range(0, 200_000, 9999)]
    assert sum(each.nbytes for each in held) > small_device.memory_bytes
    held.clear()
    assert 0 < small_device._storage.idle_bytes <= small_device.memory_bytes // 3


class Broken(NamedTuple):
    name: str = "broken"
    source: str = assemble("void main() { undeclared(); }")


def write_broken(commands, call, views):
    commands.map_vectors(Broken(), views[0], [])


def test_a_failed_launch_reaches_whoever_reads_its_results_and_nobody_else(device):
    values = image(9)
    good, bad, derived = (device.upload(values) for _ in range(3))
    device._launch(write_broken, "broken", [], [bad])
    launch = device.prepare(job_for("add", values, values).plan.call)
    launch.run([good, bad], [derived], [None, None])
    assert np.array_equal(to_host(good), values)
    for read in (device.synchronize, lambda: to_host(bad), lambda: to_host(derived)):
        with pytest.raises(RuntimeError, match=r"(?s)broken does not compile.*undeclared"):
            read()
    device.synchronize()


def test_a_closed_device_raises_and_does_not_hang(device):
    devices = open_devices()
    for each in devices:
        each.close()
    with pytest.raises(RuntimeError, match="closed"):
        devices[0].upload(image(3))


def test_results_of_resident_tensors_stay_on_the_device():
    values = image(33, 47)
    resident = Tensor(values).to("gles:0")
    integral = transom.integral_image(transom.add(resident, resident, policy="wrap"))
    transom.synchronize()
    assert (integral.device, integral.info.backend) == ("gles:0", "gles")
    assert np.array_equal(integral, (values + values).cumsum(0).cumsum(1))


def quantized(*shape, scale):
    return Tensor(image(*shape), "qasymm8", scale, 100)


@pytest.mark.parametrize(
    ("kernel", "inputs", "arguments"),
    [
        ("add", (quantized(301, 203, scale=0.1), quantized(203, scale=0.07)), {}),
        ("integral_image", (image(301, 203),), {}),
        ("reduce", (image(400_003).astype(np.float32) - 300,), {"op": "argmin"}),
        ("reduce", (quantized(1001, 67, scale=0.3),), {"op": "mean", "axis": 0}),
        ("concatenate", ([image(301, 33), image(301, 35)],), {"axis": 1}),
        (
            "gemmlowp",
            (quantized(131, 67, scale=0.1), quantized(67, 45, scale=0.2)),
            {"out": Spec("qasymm8", scale=20.0, zero_point=9)},
        ),
    ],
)
def test_one_job_is_shared_with_an_opencl_device(device, kernel, inputs, arguments):
    opencl = scheduler_for("opencl").pool.find("opencl:0")
    openers = {"gles": lambda: [device], "opencl": lambda: [opencl]}
    scheduler = Scheduler(DevicePool(openers, auto_backends=tuple(openers)))
    job = job_for(kernel, *inputs, **arguments, windows=8)
    outputs = scheduler.run(job)
    scheduler.close()
    assert outputs[0].info.backend == "mixed"
    assert sorted(outputs[0].info.devices) == ["gles:0", "opencl:0"]
    assert_right(job, outputs)
