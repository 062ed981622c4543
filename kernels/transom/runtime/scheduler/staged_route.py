"""The route of a job that runs alone and in one piece: one with stages, or one that is profiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

from transom.core.info import PROFILE, Info, NodeTime
from transom.core.stopping import CHECKPOINT, RESERVE
from transom.core.storage import to_host
from transom.core.tensor import Tensor, wrap
from transom.ops.kernel import Kernel
from transom.ops.stages import Stages
from transom.runtime.planner import Plan, find_plan
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.pooled_device import PooledDevice
from transom.runtime.scheduler.route import Route, launch_for


class StagedRoute(Route):
    joins_jobs = False

    def __init__(self, plan: Plan, pooled: PooledDevice, moved_bytes: int, resident: bool) -> None:
        super().__init__(plan, (pooled,), moved_bytes, resident=resident)
        self.inline_seconds = 0.0  # no estimate covers the later stages

    def run(self, job: Job, queue_seconds: float = 0.0) -> list[Tensor]:
        started, device, run = monotonic(), self.first.device, _Run(job, self.first)
        profile: list[NodeTime] | None = [] if job.options.profile else None
        stopping, profiling = CHECKPOINT.set(job.checkpoint), PROFILE.set(profile)
        reserving = RESERVE.set(run.reserve)
        try:
            operands = zip(self.plan.call.inputs, job.arrays, job.memos, strict=True)
            made = run.plan(self.plan, [wrap(spec, x, memo=memo) for spec, x, memo in operands])
            arrays = [each._data if self.resident else to_host(each._data) for each in made]
        finally:
            CHECKPOINT.reset(stopping)
            PROFILE.reset(profiling)
            RESERVE.reset(reserving)
        seconds = monotonic() - started
        self.seconds = seconds
        job.checkpoint()
        ran = device.backend, [device.id], "+".join(run.implementations), run.windows, 1
        info = Info(*ran, queue_seconds * 1000, seconds * 1000, [*job.prepared.notes], profile)
        return [wrap(each.spec, array, info) for each, array in zip(made, arrays, strict=True)]


class _Run:
    """One job's way through its stages. Everything stays on the device."""

    def __init__(self, job: Job, pooled: PooledDevice) -> None:
        self._job, self._pooled = job, pooled
        self._ops = self._held_bytes = 0
        self.implementations: dict[str, None] = {}
        self.windows = 1

    def plan(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        call, device = plan.call, self._pooled.device
        if isinstance(call.params, Stages):
            return call.params.run(inputs, self._stage)
        self._ops += plan.ops
        self._admit(plan, plan.scratch_bytes)
        launch, memos = launch_for(plan, self._pooled), [each._memo for each in inputs]
        arrays = [device.fetch(each._data, each._memo) for each in inputs]
        outputs = [device.allocate(spec.shape, spec.dtype.dtype) for spec in call.outputs]
        self.windows = max(self.windows, launch.run(arrays, outputs, memos))
        self.implementations.update(dict.fromkeys(launch.implementation.split("+")))
        return list(map(wrap, call.outputs, outputs))

    def reserve(self, nbytes: int) -> None:
        self._admit(self._job.plan, nbytes)

    def _admit(self, plan: Plan, scratch_bytes: int) -> None:
        so_far = replace(plan, ops=self._ops, scratch_bytes=scratch_bytes + self._held_bytes)
        self._job.admit(so_far, self._pooled.device.backend)

    def _stage(
        self, kernel: Kernel[Any], inputs: Sequence[Tensor], held_bytes: int
    ) -> Sequence[Tensor]:
        self._job.checkpoint()
        self._held_bytes += held_bytes
        outputs = self.plan(find_plan(kernel, tuple(each.spec for each in inputs), {}, {}), inputs)
        self._held_bytes -= held_bytes
        return outputs
