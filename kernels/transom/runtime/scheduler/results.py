"""Running whole jobs, alone or batched, and wrapping outputs with the account of their run."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter

from transom.core.info import Info
from transom.core.stopping import CHECKPOINT
from transom.core.storage import Array
from transom.core.tensor import Tensor, wrap
from transom.runtime.scheduler.batching import Batch
from transom.runtime.scheduler.execution import allocate_outputs, launch_on
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.route import Route
from transom.runtime.scheduler.splitting import SplitRun


def run_whole(job: Job, route: Route, queue_seconds: float = 0.0) -> list[Tensor]:
    """Run a job as one launch on the route's device."""
    device, started = route.members[0].device, perf_counter()
    outputs = allocate_outputs(job, device if route.resident else None)
    token = CHECKPOINT.set(job.checkpoint)
    try:
        windows = launch_on(device, route.launch, job.arrays, job.memos, outputs)
    finally:
        CHECKPOINT.reset(token)
    seconds = perf_counter() - started
    if not route.resident:  # a resident launch returns before it is done
        route.record(seconds)
    job.checkpoint()
    info = Info(
        device.backend,
        [device.id],
        route.launch.implementation,
        windows if job.options.windows is None else 1,
        1,
        queue_seconds * 1000,
        seconds * 1000,
        list(job.notes),
    )
    return _wrap_outputs(job, outputs, info)


def batch_results(job: Job, batch: Batch, index: int, queue_seconds: float) -> list[Tensor]:
    info = Info(
        batch.device.backend,
        [batch.device.id],
        batch.launch.implementation,
        batch.windows,
        len(batch.outputs),
        queue_seconds * 1000,
        batch.seconds * 1000,
        list(job.notes),
    )
    return _wrap_outputs(job, batch.outputs[index], info)


def split_results(
    job: Job, split: SplitRun, queue_seconds: float, compute_seconds: float
) -> list[Tensor]:
    backends = {member.device.backend for member in split.implementations}
    names = {name: None for used in split.implementations.values() for name in used}
    info = Info(
        backends.pop() if len(backends) == 1 else "mixed",
        sorted(member.device.id for member in split.implementations),
        "+".join(names),
        split.width,
        1,
        queue_seconds * 1000,
        compute_seconds * 1000,
        list(job.notes),
    )
    return _wrap_outputs(job, split.outputs, info)


def _wrap_outputs(job: Job, outputs: Sequence[Array], info: Info) -> list[Tensor]:
    specs = job.plan.call.outputs
    if len(specs) == 1:  # the usual case, on the path of microsecond calls
        return [wrap(specs[0], outputs[0], info)]
    return [wrap(spec, data, info) for spec, data in zip(specs, outputs, strict=True)]
