"""Runs jobs on the device pool."""

from __future__ import annotations

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from transom import memory
from transom.backends.device import Device, UnsupportedError
from transom.backends.program import compile_call, part_memo
from transom.errors import UnsupportedBackendError
from transom.info import Info
from transom.options import Options
from transom.planner import Plan
from transom.scheduler.job import Job
from transom.scheduler.pool import DevicePool
from transom.storage import DeviceArray
from transom.tensor import Tensor, wrap


class Scheduler:
    """Runs each job on one device, window by window."""

    def __init__(self, pool: DevicePool | None = None, *, max_waiting: int = 1024) -> None:
        self.pool = pool or DevicePool()
        self.max_waiting = max_waiting
        self._workers = ThreadPoolExecutor(1)

    def check(self, plan: Plan, options: Options) -> Device:
        """Raise `UnsupportedBackendError` unless some device that the options allow runs it."""
        reason = ""
        for backend in ("cpu", "reference") if options.backend == "auto" else (options.backend,):
            named = [self.pool.find(options.device)] if options.device else []
            for device in named or self.pool.devices(backend):
                try:
                    if device not in plan.routes:
                        plan.routes[device] = compile_call(device, plan.call)
                except UnsupportedError as error:
                    reason = str(error)
                else:
                    return device
            reason = reason or self.pool.unavailable[backend]
        raise UnsupportedBackendError(f"{options.backend} cannot run this: {reason}")

    def submit(self, job: Job) -> Future[list[Tensor]]:
        """Start a job without blocking. The future is already done if the job ran inline."""
        return self._workers.submit(self.run, job)

    def run(self, job: Job) -> list[Tensor]:
        """Run a job and return its outputs, which share one `info`."""
        start, call = time.perf_counter(), job.plan.call
        homes = [array.memory.id for array in job.arrays if isinstance(array, DeviceArray)]
        options = job.options._replace(backend=homes[0].partition(":")[0]) if homes else job.options
        device = self.check(job.plan, options)
        launch = job.plan.routes[device]
        job.checkpoint()
        outputs: list[Any]
        if job.options.windows is None:
            outputs = [device.allocate(spec.shape, spec.dtype.dtype) for spec in call.outputs]
            inputs = list(map(device.fetch, job.arrays, job.memos))
            windows = launch.run(inputs, outputs, job.memos)
        else:
            program = call.operation.split(call, job.options.windows)
            made = [device.allocate(s.shape, s.dtype.dtype) for s in call.outputs + program.scratch]
            arrays = [*map(device.fetch, job.arrays, job.memos), *made]
            memos = [*job.memos, *[None] * len(made)]
            for window in (window for phase in program.phases for window in phase):
                compile_call(device, window.call).run(
                    [part.view(arrays[part.operand]) for part in window.inputs],
                    [part.view(arrays[part.operand]) for part in window.outputs],
                    [part_memo(memos[part.operand], part) for part in window.inputs],
                )
            outputs, windows = made[: len(call.outputs)], program.width
        if job.targets is not None or not (homes or device.is_host):
            targets: Any = job.targets or [memory.allocate(o.shape, o.dtype) for o in outputs]
            for output, target in zip(outputs, targets, strict=True):
                device.download(output, target)
            outputs = targets
        elapsed = (time.perf_counter() - start) * 1000
        info = Info(device.backend, [device.id], launch.implementation, windows, 1, 0.0, elapsed)
        info.notes += job.notes
        return [wrap(spec, data, info) for spec, data in zip(call.outputs, outputs, strict=True)]

    @property
    def waiting(self) -> int:
        """How many jobs are queued."""
        return self._workers._work_queue.qsize()

    def close(self) -> None:
        """Finish what is queued and stop the workers."""
        self._workers.shutdown()
