"""Waiting jobs of one plan as one launch."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from transom.backends.device import Device, Launch, UnsupportedError
from transom.backends.program import compile_call
from transom.core import memory
from transom.core.dtypes import HostArray
from transom.core.spec import MAX_RANK, TensorSpec
from transom.core.storage import Array, to_host
from transom.ops.operation import Call
from transom.runtime.scheduler.execution import allocate_outputs, launch_on
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.route import SLICE_SECONDS, Route, fits

_LARGEST_JOB_BYTES = 1 << 20
_LARGEST_BATCH_SCRATCH_BYTES = 128 << 20


class Batch(NamedTuple):
    """A launch that served several jobs."""

    outputs: list[list[Array]]
    device: Device
    launch: Launch
    windows: int
    seconds: float


def most_per_launch(route: Route, limit: int) -> int:
    """How many jobs of this route are worth joining; 1 if they are too large to gain by it."""
    plan = route.plan
    if route.is_split or route.resident or route.moved_bytes > _LARGEST_JOB_BYTES:
        return 1
    if any(spec.rank >= MAX_RANK for spec in plan.call.inputs + plan.call.outputs):
        return 1
    by_time = SLICE_SECONDS / max(route.members[0].speeds.compute_seconds(plan), 1e-9)
    by_memory = _LARGEST_BATCH_SCRATCH_BYTES // max(plan.scratch_bytes, 1)
    return max(1, min(limit, int(by_time), by_memory))


def usable_count(route: Route, waiting: int) -> int:
    """A batch of a graph is planned anew for each size, so those come in powers of two."""
    return 1 << (waiting.bit_length() - 1) if route.plan.scratch_bytes else waiting


def _stacked_launch(route: Route, jobs: Sequence[Job]) -> tuple[Call[Any], Launch] | None:
    """The one call that serves these jobs, whose constants are the same, if there is one."""
    key = len(jobs), tuple(memo is not None for memo in jobs[0].memos)
    if key not in route.batches:
        call, device = route.plan.call, route.members[0].device
        stacked = call.operation.stack(call, *key)
        try:
            usable = stacked is not None and fits(stacked, device)
            made = (stacked, compile_call(device, stacked)) if stacked and usable else None
        except UnsupportedError:
            made = None
        route.batches[key] = made
    return route.batches[key]


def run_batch(route: Route, jobs: Sequence[Job]) -> Batch | None:
    """Run the jobs in one launch; None if their plan has no way to join them."""
    stacked, started = _stacked_launch(route, jobs), perf_counter()
    if stacked is None:
        return None
    call, launch = stacked
    first, single, device = jobs[0], route.plan.call, route.members[0].device
    inputs, memos = list(first.arrays), list(first.memos)
    for position, spec in enumerate(call.inputs):
        if memos[position] is None or spec != single.inputs[position]:
            inputs[position] = _stack([job.arrays[position] for job in jobs], spec)
            memos[position] = None
    joined = [memory.allocate(spec.shape, spec.dtype.dtype) for spec in call.outputs]
    windows = launch_on(device, launch, inputs, memos, joined)

    # Copied out, so that no caller holds a view that reaches the others' results.
    results: list[list[Any]] = [allocate_outputs(job) for job in jobs]
    for position, spec in enumerate(single.outputs):
        rows = joined[position].reshape(len(jobs), *spec.shape)
        for index, outputs in enumerate(results):
            outputs[position][...] = rows[index]
    return Batch(results, device, launch, windows, perf_counter() - started)


def _stack(arrays: Sequence[Array], spec: TensorSpec) -> HostArray:
    stacked = memory.allocate((len(arrays), *arrays[0].shape), spec.dtype.dtype)
    for index, array in enumerate(arrays):
        stacked[index] = array if isinstance(array, np.ndarray) else to_host(array)
    return stacked.reshape(spec.shape)
