"""What OpenCL 1.2 allows a driver to do, though PoCL and NVIDIA's do not."""

import re
from importlib import resources

import numpy as np
import pytest

from support.jobs import assert_right, image, job_for
from transom import Tensor
from transom.backends.opencl import open_devices, recorders
from transom.backends.opencl.executor import Executor
from transom.backends.opencl.source import DECLARED, load_source
from transom.backends.opencl.transfer import cl
from transom.core.storage import to_host
from transom.runtime.scheduler import DevicePool, Scheduler

RESERVED = re.compile(
    r"\b(quad\d*|complex|imaginary|uniform|pipe|generic|half\d+|bool\d+|double\d*|float\d+x\d+)\b"
)
UNSEEN = re.compile(r"//.*|^#if.*(fp64|== 64)(?s:.*?)^#(else|elif|endif)", re.MULTILINE)
"""Comments, and what is compiled only for a device with f64."""


@pytest.fixture
def kernels(device):
    return [*DECLARED, *recorders.usual_kernels(device.executor.traits._replace(path="portable"))]


def test_no_source_uses_a_reserved_or_optional_name():
    files = list(resources.files("transom.backends.opencl").glob("cl/*.cl"))
    assert files
    for file in files:
        assert RESERVED.findall(UNSEEN.sub("", file.read_text())) == [], file.name


def test_arguments_fit_the_least_that_a_device_may_offer(kernels):
    for kernel in kernels:
        source = load_source(kernel.file)
        assert len(source.pack(kernel.name, {})) + 8 * source.signature(kernel.name).buffers <= 1024


def test_an_upload_outlasts_a_blocking_write_that_returns_early(device, monkeypatch):
    enqueue = cl.enqueue_copy

    class Deferred:
        def __init__(self, queue, buffer, source):
            self.arguments = queue, buffer, source.copy()

        def wait(self):
            enqueue(*self.arguments).wait()

    values = np.arange(100, dtype=np.int32) * 7919
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_copy", Deferred)
        held = device.upload(values)
    assert np.array_equal(to_host(held), values)


def test_a_kernel_that_gets_too_small_a_group_is_named(device, kernels, monkeypatch):
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 32)
    executor = Executor(device.executor.queue.context, device.executor.traits)
    with pytest.raises(RuntimeError, match=r"copy.cl need groups of 64 .* allows 32"):
        executor.warm_up(next(kernel for kernel in kernels if kernel.name == "copy"))


def test_kernels_are_built_again_for_the_groups_that_the_driver_allows(monkeypatch):
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 96)
    device = open_devices("portable")[0]
    floats = image(70, 2000).astype(np.float32)
    scheduler = Scheduler(DevicePool({"opencl": lambda: [device]}))
    for kernel, inputs, arguments in (
        ("reduce", [floats[:, :1999].ravel()], {"op": "sum"}),
        ("reduce", [image(4200, 32)], {"op": "sum", "axis": 0}),
        ("integral_image", [image(300, 530)], {}),
        ("transpose", [floats], {}),
        ("gemmlowp", [Tensor(image(35, 70), "qasymm8", 0.1, 9), image(70, 67)], {}),
        ("top_k", [image(2, 2100)], {"k": 1500}),
    ):
        job = job_for(kernel, *inputs, **arguments, backend="opencl")
        assert_right(job, scheduler.run(job))
    scheduler.close()
    assert {built.group_size for built in device.executor.kernels.values()} == {64}


def test_a_launch_that_the_driver_refuses_is_reported(device):
    executor = device.executor
    step = executor.step(recorders.movement.COPY, 0, [None, None], {})
    refused = step._replace(launch=executor.timeline.launcher(step.kernel, (3, 1, 1), (3, 1, 1)))
    with pytest.raises(cl.Error, match="INVALID_WORK_GROUP_SIZE"):
        executor.run([refused, step], [])
