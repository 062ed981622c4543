"""Jobs for the scheduler's tests, and waiting on them."""

import contextlib

import numpy as np

from support.devices import Gate
from transom import _native
from transom.core.stopping import CHECKPOINT
from transom.core.storage import to_host
from transom.ops.registry import KERNELS
from transom.runtime.agreement import difference_from_reference
from transom.runtime.python_calls import make_job


def job_for(kernel, *inputs, **arguments):
    return make_job(KERNELS[kernel], inputs, arguments)


def image(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def add_job(size=64, seed=0, **options):
    a, b = image(2, size, seed=seed)
    return job_for("add", a, b, **{"backend": "opencl", **options})


def assert_right(job, outputs):
    inputs = [to_host(array) for array in job.arrays]
    assert difference_from_reference(job.plan.call, inputs, [o.numpy() for o in outputs]) is None


def occupy(scheduler, device):
    """Fill both of a device's slots; returns the gate that frees them."""
    device.before_launch = gate = Gate()
    for size in (1001, 1002):
        scheduler.submit(add_job(size, device=device.id))
        gate.wait_for_launch()
    return gate


@contextlib.contextmanager
def at_every_checkpoint(check):
    """Has this thread call `check` at each checkpoint, the native ones too, however close."""
    period, token = _native.swap_checkpoint_period(0), CHECKPOINT.set(check)
    try:
        yield
    finally:
        CHECKPOINT.reset(token)
        _native.swap_checkpoint_period(period)
