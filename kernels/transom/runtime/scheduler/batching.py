"""Waiting jobs of one plan as one launch."""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic
from typing import Any

from transom.backends.device import Launch, UnsupportedError
from transom.backends.program import compile_call
from transom.core import memory
from transom.core.dtypes import HostArray
from transom.core.info import Info
from transom.core.spec import MAX_RANK, TensorSpec
from transom.core.storage import Array, to_host
from transom.core.tensor import Tensor
from transom.ops.operation import Call
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.route import SLICE_SECONDS, Route, fits

_LARGEST_JOB_BYTES = 1 << 20
_LARGEST_BATCH_SCRATCH_BYTES = 128 << 20


def batch_size(route: Route, waiting: int) -> int:
    """How many of a route's waiting jobs to join; 1 if they are too large to gain by it."""
    plan = route.plan
    if route.resident or not route.joins_jobs or route.moved_bytes > _LARGEST_JOB_BYTES:
        return 1
    if any(spec.rank >= MAX_RANK for spec in plan.call.inputs + plan.call.outputs):
        return 1
    by_time = SLICE_SECONDS / max(route.first.speeds.compute_seconds(plan), 1e-9)
    by_memory = _LARGEST_BATCH_SCRATCH_BYTES // max(plan.scratch_bytes, 1)
    count = max(1, min(waiting, int(by_time), by_memory))
    # A batch of a graph is planned anew for each size, so those come in powers of two.
    return 1 << (count.bit_length() - 1) if plan.scratch_bytes else count


def run_batch(
    route: Route, jobs: Sequence[Job], queue_seconds: Sequence[float]
) -> list[list[Tensor]] | None:
    """Each job's results, from one launch; None if their plan has no way to join them."""
    stacked, started = _stacked_launch(route, jobs), monotonic()
    if stacked is None:
        return None
    call, launch = stacked
    single, device = route.plan.call, route.first.device
    inputs, memos = list(jobs[0].arrays), list(jobs[0].memos)
    for position, spec in enumerate(call.inputs):
        if memos[position] is None or spec != single.inputs[position]:
            inputs[position] = _stack([job.arrays[position] for job in jobs], spec)
            memos[position] = None
    joined = [memory.allocate(spec.shape, spec.dtype.dtype) for spec in call.outputs]
    windows = device.run(launch, inputs, joined, memos)

    # Copied out, so that no caller holds a view that reaches the others' results.
    outputs: list[list[Any]] = list(map(route.allocate_outputs, jobs))
    for position, spec in enumerate(single.outputs):
        rows = joined[position].reshape(len(jobs), *spec.shape)
        for index, own in enumerate(outputs):
            own[position][...] = rows[index]
    results, compute_ms = [], (monotonic() - started) * 1000
    if (each := compute_ms / 1000 / len(jobs)) < route.inline_seconds <= route.seconds:
        route.record(each)  # or bad timings would keep tiny jobs queued for as long as they batch
    for job, own, waited in zip(jobs, outputs, queue_seconds, strict=True):
        ran = device.backend, [device.id], launch.implementation, windows, len(jobs)
        info = Info(*ran, waited * 1000, compute_ms, [*job.prepared.notes])
        results.append(job.results(own, info))
    return results


def _stacked_launch(route: Route, jobs: Sequence[Job]) -> tuple[Call[Any], Launch] | None:
    """The one call that serves these jobs, whose constants are the same, if there is one."""
    call, device, compiled = route.plan.call, route.first.device, route.plan.compiled
    shared = tuple(memo is not None for memo in jobs[0].memos)
    key = route.first, len(jobs), shared
    if key not in compiled:
        stacked = call.operation.stack(call, len(jobs), shared)
        try:
            usable = stacked is not None and fits(stacked, device)
            compiled[key] = (stacked, compile_call(device, stacked)) if stacked and usable else None
        except UnsupportedError:
            compiled[key] = None
    made: tuple[Call[Any], Launch] | None = compiled[key]
    return made


def _stack(arrays: Sequence[Array], spec: TensorSpec) -> HostArray:
    stacked = memory.allocate((len(arrays), *arrays[0].shape), spec.dtype.dtype)
    for index, array in enumerate(arrays):
        stacked[index] = to_host(array)
    return stacked.reshape(spec.shape)
