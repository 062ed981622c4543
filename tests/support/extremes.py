"""Requests that are tiny to send and huge to compute, and how long they hold a device."""

import contextlib
import functools
import time
from dataclasses import replace

import numpy as np

from support.backends import backend_of, scheduler_for
from support.samples import EFFORT, map_inputs, samples
from transom.core.tensor import wrap
from transom.core.threads import thread_budget
from transom.errors import Error
from transom.ops.registry import KERNELS
from transom.runtime.planner import Limits
from transom.runtime.scheduler import Job, prepare_job

MOST_INPUT_BYTES = 512 << 20
"""What a server lets a tensor with strides of 0 stand for."""
LEAST_WORK = 1 << 25


@functools.cache
def unit_seconds():
    """A measure of this machine's speed: 25 to 50 ms on a current server's core."""
    ones, times = np.ones(1 << 16), []
    for _ in range(3):
        started = time.thread_time()
        for _ in range(200):
            ones.cumsum()
        times.append(time.thread_time() - started)
    return min(times)


def _tensors(request):
    tensors = []
    map_inputs(request, tensors.append)
    return tensors


def _resized(request, sizes, factors):
    """Each dimension in `sizes` replaced, over one repeated element, and some params multiplied."""

    def stretch(tensor):
        shape = tuple(sizes.get(size, size) for size in tensor.shape)
        if shape == tensor.shape:
            return tensor
        if tensor.axis is not None and shape[tensor.axis] != tensor.shape[tensor.axis]:
            raise ValueError("it has a scale for each channel")
        first = tensor.numpy().reshape(-1)[0] if tensor.size else np.zeros((), tensor.dtype.dtype)
        return wrap(tensor.spec.with_shape(shape), np.broadcast_to(first, shape))

    def scale(value, factor):
        if isinstance(value, list | tuple):
            return [scale(each, factor) for each in value]
        if type(value) is not int:
            return value
        return sizes.get(value, value) if factor is None else max(value, 1) * factor | 1

    params = {name: scale(request.params[name], factor) for name, factor in factors.items()}
    return replace(map_inputs(request, stretch), params={**request.params, **params})


def _largest(kernel, draw, request):
    """Some sizes and params grown as far as the limits allow, and other sizes shrunk to 1."""
    dimensions = sorted({size for tensor in _tensors(request) for size in tensor.shape})
    grown = [size for size in dimensions if draw.chance(0.4)]
    shrunk = {size: 1 for size in dimensions if draw.chance(0.5)}
    scaled = [name for name in request.params if draw.chance(0.3)]
    following = {name: None for name in request.params if draw.chance(0.5)}
    for bits in (27, 24, 21, 18, 14, 12, 9, 6):
        sizes = shrunk | dict.fromkeys(grown, 1 << bits)
        try:
            large = _resized(request, sizes, following | dict.fromkeys(scaled, 1 << bits - 3))
            if all(tensor.nbytes <= MOST_INPUT_BYTES for tensor in _tensors(large)):
                plan = prepare_job(KERNELS[kernel], large, Limits()).plan
                return large if max(plan.ops, plan.traffic) >= LEAST_WORK else None
        except (Error, ValueError, OverflowError):  # NumPy refuses shapes past its own limits
            continue
    return None


def extreme_requests(kernel, count):
    """Up to `count` of them, grown from the kernel's own samples."""
    for draw, request in samples(kernel, (100 + 12 * count) / EFFORT, budget=60):
        if (large := _largest(kernel, draw, request)) is not None:
            yield large
            if (count := count - 1) == 0:
                return


class _Watched(Job):
    """Notes the process's CPU time, which others' load does not change, at each checkpoint."""

    __slots__ = ("expiry", "times")

    def checkpoint(self):
        self.times.append(time.process_time())
        if self.times[-1] > self.expiry:
            self.cancel()
        super().checkpoint()


def longest_stretch(target, kernel, request, units=4, **options):
    """The most that a job does between checkpoints in its first `units`, in units for each core."""
    backend, scheduler = backend_of(target), scheduler_for(target)
    [device, *_], unit = scheduler.pool.devices(backend), unit_seconds() * thread_budget()
    request, times = (
        replace(request, options={"backend": backend, **options}),
        [time.process_time()],
    )
    made = prepare_job(KERNELS[kernel], request, Limits())
    job = _Watched(made.prepared, made.arrays, made.memos)
    job.times, job.expiry = times, time.process_time() + units * unit
    with contextlib.suppress(Error):  # a refusal frees the device too
        scheduler.run(job)
    device.synchronize()
    return np.diff(sorted([*times, time.process_time()])).max() / unit
