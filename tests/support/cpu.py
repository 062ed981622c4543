"""Running requests straight on a CPU device of the test's own making."""

import contextlib
import ctypes
import os
import platform
import struct

import numpy as np
import pytest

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


@contextlib.contextmanager
def careless_float_mode():
    """Rounding upwards and flushing subnormals, set through glibc's fenv_t."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc's fenv_t")
    offset, bits = {"x86_64": (28, 0xC040), "aarch64": (0, 0x1400000)}[platform.machine()]
    libm = ctypes.CDLL("libm.so.6")
    saved = ctypes.create_string_buffer(64)
    libm.fegetenv(saved)
    changed = ctypes.create_string_buffer(saved.raw)
    struct.pack_into("I", changed, offset, struct.unpack_from("I", saved, offset)[0] | bits)
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(saved)


def launch(device, kernel, request, place=lambda array: array):
    """The outputs and the number of windows. `place` may move each operand elsewhere in memory."""
    job = prepare_job(KERNELS[kernel], request)
    call = job.plan.call
    outputs = [place(np.full(spec.shape, 85, spec.dtype.dtype)) for spec in call.outputs]
    inputs = [place(np.asarray(array)) for array in job.arrays]
    return outputs, compile_call(device, call).run(inputs, outputs, job.memos)
