"""Running a job within the memory budget and the deadline, for as long as its caller waits."""

from __future__ import annotations

import math
import time
from typing import Any

from transom.core.info import Info
from transom.core.tensor import Tensor
from transom.ops.kernel import Kernel
from transom.ops.stages import Stages
from transom.runtime.planner import Plan
from transom.runtime.scheduler import Job
from transom_service.inference.admission import Lease
from transom_service.inference.context import Context
from transom_service.inference.prepare import memory_to_run
from transom_service.inference.service import Service
from transom_service.telemetry.record import Ran


async def run(context: Context, kernel: Kernel[Any], job: Job) -> tuple[dict[str, Tensor], Info]:
    """The outputs by name, and how they were computed. `context.admit_job` comes first."""
    service = context.service
    context.lease.reserve(memory_to_run(service, job.plan, job.options))
    job.caller = context.caller.name
    job.deadline = min(job.deadline, context.deadline)
    context.timeout_seconds = math.inf  # a result is worth encoding, however late
    stages = _limit_stages(service, job) if isinstance(job.plan.call.params, Stages) else None
    future = service.scheduler.submit(job)
    if stages is not None:
        future.add_done_callback(lambda _: stages.release())
    if not future.done():
        await context.wait(future, job.deadline, job.cancel)
    tensors = future.result()
    if stages is not None:
        context.lease.reserve(max(sum(x.nbytes for x in tensors) - job.plan.output_bytes, 0))
    info = tensors[0].info
    assert info is not None
    if context.model is None:
        label = kernel.name
    else:
        info.graph = context.model.id
        label = service.metrics.label_graph(context.graph_name)
    context.ran = Ran(label, info, time.time_ns())
    return kernel.named(tensors), info


def _limit_stages(service: Service, job: Job) -> Lease:
    """Apply the limits to each stage once its sizes are known. The lease holds its memory."""
    lease, options = Lease(service.budget, job.caller, 0, 0), job.options

    def admit(stage: Plan) -> None:
        stage.check(service.limits)
        nbytes = memory_to_run(service, stage, options)
        lease.release()
        lease.reserve(nbytes)

    job.admit = admit
    return lease
