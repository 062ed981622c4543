"""What a job takes of the memory budget while it runs."""

from __future__ import annotations

from collections.abc import Callable

from transom.backends import reference
from transom.core.devices import ACCELERATORS
from transom.errors import BodyTooLargeError, OutputTooLargeError, OverloadedError
from transom.ops.stages import Stages
from transom.runtime.options import Options
from transom.runtime.planner import Plan
from transom.runtime.scheduler import Job
from transom_service.inference.admission import Lease
from transom_service.inference.service import Service

_NO_ROOM = (BodyTooLargeError, OutputTooLargeError, OverloadedError)


def charge(
    service: Service, plan: Plan, options: Options, reserve: Callable[[int], None]
) -> Options:
    """Reserve a job's memory, and give the options under which that is enough."""
    try:
        reserve(_memory_to_run(service, plan, options))
    except _NO_ROOM:
        if not _may_keep_to_cpu(service, options):
            raise
        return charge(service, plan, options._replace(backend="cpu"), reserve)
    return options


def charge_stages(service: Service, job: Job) -> Lease:
    """Apply the limits to each stage once its sizes are known. The lease holds its memory."""
    lease, options = Lease(service.budget, job.caller, 0, 0), job.options

    def admit(stage: Plan, backend: str) -> None:
        stage.check(service.limits)
        lease.release()
        try:
            lease.reserve(_memory_to_run(service, stage, options._replace(backend=backend)))
        except _NO_ROOM as refusal:
            if backend in ACCELERATORS and _may_keep_to_cpu(service, options):
                raise MemoryError from refusal  # so the job is placed again, without that device
            raise

    job.admit = admit
    return lease


def _memory_to_run(service: Service, plan: Plan, options: Options) -> int:
    """What a job takes beyond its inputs. One that would not fit an idle server is refused."""
    working, hint = plan.scratch_bytes, None
    backends = service.scheduler.pool.auto_backends if options.backend == "auto" else ()
    if "reference" in (options.backend, *backends):
        working += reference.working_bytes(plan.call)
        hint = "the reference backend takes many times the operands' size; use another"
    copies = service.scheduler.host_copy_bytes(plan, options)
    if copies and not isinstance(plan.call.params, Stages):  # each stage pays for its own
        working += copies
        hint = hint or "that counts the device's copies of the operands; backend=cpu makes none"
    service.budget.check_job(plan.call.nbytes + working, hint)
    return plan.output_bytes + working


def _may_keep_to_cpu(service: Service, options: Options) -> bool:
    """Whether a job that finds no room for another device's memory may run without that device."""
    backends = service.scheduler.pool.auto_backends
    return options.backend == "auto" and (not backends or "cpu" in backends)
