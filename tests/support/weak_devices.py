"""OpenCL devices whose floats lack something."""

import contextlib
from dataclasses import replace

import pytest

from support.jobs import assert_right, job_for
from support.samples import assert_matches_reference
from transom.backends.opencl import open_devices, programs
from transom.errors import UnsupportedBackendError
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Scheduler, prepare_job


@contextlib.contextmanager
def without(*traits):
    """The compiler really flushes, and a call of `fma` would give wrong results."""
    device = open_devices("portable")[0]
    device.executor.traits = device.executor.traits._replace(**dict.fromkeys(traits, False))
    options, text_of = programs._options, programs.text_of
    unfused = "#undef fma\n#define fma(a, b, c) ((a) * (b) + (c))\n"
    with pytest.MonkeyPatch.context() as patch:
        if "subnormals" in traits:
            patch.setattr(programs, "_options", lambda *a: [*options(*a), "-cl-denorms-are-zero"])
        if "fma" in traits:
            patch.setattr(programs, "text_of", lambda kernel: unfused + text_of(kernel))
        with contextlib.closing(Scheduler(DevicePool({"opencl": lambda: [device]}))) as scheduler:
            yield scheduler


def check(scheduler, kernel, *inputs, **arguments):
    job = job_for(kernel, *inputs, **arguments, backend="opencl")
    assert_right(job, scheduler.run(job))


def assert_exact_or_refused(scheduler, kernel, request):
    """Only a request with floats may be refused. Integer maps and matrices are cast to them."""
    job = prepare_job(KERNELS[kernel], replace(request, options={"backend": "opencl"}))
    try:
        assert_matches_reference(kernel, request, scheduler.run(job))
    except UnsupportedBackendError:
        assert has_floats(kernel, request) or kernel in ("remap", "warp"), request


def has_floats(kernel, request):
    operands = prepare_job(KERNELS[kernel], request).plan.call.operands
    return any(spec.dtype.is_float for spec in operands)
