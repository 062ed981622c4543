"""A job whose windows devices take one at a time, so that a faster device takes more."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from transom.backends.deadlines import window_arguments
from transom.backends.program import compile_call
from transom.core.cache import Memo
from transom.core.info import Info
from transom.core.tensor import Tensor
from transom.ops.operation import Window
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.pooled_device import PooledDevice
from transom.runtime.scheduler.route import Route


class SplitRun:
    """The progress of one split job. All but `run` is called under the dispatcher's lock."""

    def __init__(self, job: Job, route: Route) -> None:
        split = route.split()
        self.devices = list(route.devices)
        """The devices that still take part."""
        self.in_flight = 0
        self._implementations: dict[PooledDevice, dict[str, None]] = {}
        """What each device that finished a window has run."""
        self._job = job
        self._split = split
        self._route = route
        self._phases = deque(phase for phase in split.program.phases if phase)
        self._phase = self._phases.popleft()
        self._pending = deque(self._phase)
        self._served: set[PooledDevice] = set()
        self._operands: list[Any] = []
        self._memos: list[Memo | None] = []
        self._allocating = threading.Lock()

    @property
    def done(self) -> bool:
        return not (self._pending or self.in_flight or self._phases)

    def results(self, queue_seconds: float, compute_seconds: float) -> list[Tensor]:
        job, used = self._job, self._implementations
        backends = {pooled.device.backend for pooled in used}
        info = Info(
            backends.pop() if len(backends) == 1 else "mixed",
            sorted(pooled.device.id for pooled in used),
            "+".join({name: None for names in used.values() for name in names}),
            self._split.program.width,
            1,
            queue_seconds * 1000,
            compute_seconds * 1000,
            [*job.prepared.notes],
        )
        outputs = self._operands[len(job.arrays) :][: len(job.plan.call.outputs)]
        return job.results(outputs, info)

    def offers(self, pooled: PooledDevice) -> bool:
        """Whether a device may take a window now. One is kept for each idle device without any."""
        if pooled not in self.devices:
            return False
        unserved = [d for d in self.devices if d not in self._served and not d.running]
        return len(self._pending) > (len(unserved) if pooled in self._served else 0)

    def take(self, pooled: PooledDevice) -> Window:
        self._served.add(pooled)
        self.in_flight += 1
        return self._pending.popleft()

    def put_back(self, window: Window) -> bool:
        """Take back a window that failed, and say whether it comes before all that are left."""
        self.in_flight -= 1
        place = self._phase.index
        is_first = not self._pending or place(window) < place(self._pending[0])
        self._pending.insert(0 if is_first else 1, window)
        return is_first

    def complete(self, pooled: PooledDevice, implementation: str) -> None:
        self.in_flight -= 1
        names = dict.fromkeys(implementation.split("+"))
        self._implementations.setdefault(pooled, {}).update(names)
        if not self._pending and not self.in_flight and self._phases:
            self._phase = self._phases.popleft()
            self._pending.extend(self._phase)

    def run(self, pooled: PooledDevice, window: Window) -> str:
        """Run a window, sending the device only its parts; returns the implementation's name."""
        self._allocate()
        device = pooled.device
        launch = self._split.launches.get((device, window.call))
        if launch is None:
            launch = self._split.launches[device, window.call] = compile_call(device, window.call)
        device.run(launch, *window_arguments(window, self._operands, self._memos))
        return launch.implementation

    def _allocate(self) -> None:
        """Put off until the first window, so that a waiting job holds no more than its inputs."""
        with self._allocating:
            if self._operands:
                return
            job, program = self._job, self._split.program
            made = self._route.allocate_outputs(job)
            made += [self._route.allocate(spec.shape, spec.dtype.dtype) for spec in program.scratch]
            self._memos = [*job.memos, *[None] * len(made), *(c._memo for c in program.constants)]
            self._operands = [*job.arrays, *made, *(c._data for c in program.constants)]
