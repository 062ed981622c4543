"""Running a job within the memory budget and the deadline, for as long as its caller waits."""

from __future__ import annotations

import math
import time
from typing import Any

from transom.core.info import Info
from transom.core.tensor import Tensor
from transom.ops.kernel import Kernel
from transom.ops.stages import Stages
from transom.runtime.scheduler.job import Job, PreparedCall
from transom_service.inference.charges import charge, charge_stages
from transom_service.inference.context import Context
from transom_service.telemetry.record import Ran


async def run(context: Context, kernel: Kernel[Any], job: Job) -> tuple[dict[str, Tensor], Info]:
    """The outputs by name, and how they were computed. `context.admit_job` comes first."""
    service = context.service
    options = charge(service, job.plan, job.options, context.lease.reserve)
    if options is not job.options:
        job.prepared = PreparedCall(job.plan, options, job.prepared.notes, job.arrays, job.memos)
    job.caller = context.caller.name
    job.deadline = min(job.deadline, context.deadline)
    context.timeout_seconds = math.inf  # a result is worth encoding, however late
    stages = charge_stages(service, job) if isinstance(job.plan.call.params, Stages) else None
    tensors = service.scheduler.start(job)
    if not isinstance(tensors, list):
        if stages is not None:
            tensors.add_done_callback(lambda _: stages.release())
        if not tensors.done():
            await context.wait(tensors, job.deadline, job.cancel)
        tensors = tensors.result()
    if stages is not None:
        stages.release()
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
