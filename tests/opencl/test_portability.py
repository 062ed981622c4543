"""What OpenCL 1.2 allows a driver to do, though PoCL and NVIDIA's do not."""

import re

import numpy as np
import pytest

from support.jobs import image
from transom.backends.opencl import recorders, transfer
from transom.backends.opencl.executor import Executor
from transom.backends.opencl.source import load_source
from transom.backends.opencl.transfer import cl
from transom.storage import to_host

RESERVED = re.compile(
    r"\b(quad\d*|complex|imaginary|uniform|pipe|generic|half\d+|bool\d+|double\d*|float\d+x\d+)\b"
)


@pytest.fixture
def kernels(device):
    return recorders.all_kernels(device.executor.traits._replace(path="portable"))


def test_no_source_uses_a_reserved_or_optional_name(kernels):
    for file in {kernel.file for kernel in kernels}:
        assert RESERVED.findall(re.sub("//.*", "", load_source(file).text)) == [], file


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


def test_threads_write_one_buffer_through_one_queue(device, monkeypatch):
    if "CUDA" in device.describe()["platform"]:
        pytest.skip("NVIDIA's driver gets a queue for each thread")
    enqueue, queues = cl.enqueue_copy, set()

    def record(queue, *arguments, **options):
        queues.add(queue.int_ptr)
        return enqueue(queue, *arguments, **options)

    values = image(256, 512)
    with monkeypatch.context() as patch:
        patch.setattr(transfer, "PIECE_BYTES", 256)
        patch.setattr(cl, "enqueue_copy", record)
        staged = transfer.Transfers(device.executor.queue.context, 4, shared_memory=False)
        patch.setattr(device, "_transfers", staged)
        held = device.upload(values)
    assert len(queues) == 1
    assert np.array_equal(to_host(held), values)


def test_a_kernel_that_gets_too_small_a_group_is_named(device, kernels, monkeypatch):
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 64)
    executor = Executor(device.executor.queue.context, device.executor.traits)
    with pytest.raises(RuntimeError, match=r"copy needs groups of 256 .* allows it 64"):
        executor.warm_up(next(kernel for kernel in kernels if kernel.name == "copy"))
