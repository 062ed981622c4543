"""Running requests straight on a CPU device of the test's own making."""

import os

import numpy as np

from transom import _native
from transom.backends.cpu import CpuDevice
from transom.backends.program import compile_call
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import prepare_job

ISAS = [os.environ["TRANSOM_ISA"]] if "TRANSOM_ISA" in os.environ else _native.supported_isas()


def eager_device(isa, threads):
    """A device that shares out, and streams, even the smallest job."""
    device = CpuDevice(isa, threads)
    device.target.window_bytes, device.target.streaming_bytes = 4096, 0
    return device


def launch(device, kernel, request, place=lambda array: array):
    """The outputs and the number of windows. `place` may move each operand elsewhere in memory."""
    job = prepare_job(KERNELS[kernel], request)
    call = job.plan.call
    outputs = [place(np.full(spec.shape, 85, spec.dtype.dtype)) for spec in call.outputs]
    inputs = [place(np.asarray(array)) for array in job.arrays]
    return outputs, compile_call(device, call).run(inputs, outputs, job.memos)
