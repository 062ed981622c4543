"""A job whose windows devices take one at a time, so that a faster device takes more."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from transom.backends.pieces import part_memo
from transom.backends.program import compile_call
from transom.core import memory
from transom.core.cache import Memo
from transom.core.storage import Array
from transom.ops.operation import Window
from transom.runtime.scheduler.execution import allocate_outputs, launch_on
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.member import Member
from transom.runtime.scheduler.route import Route


class SplitRun:
    """The progress of one split job. All but `run` is called under the scheduler's lock."""

    def __init__(self, job: Job, route: Route) -> None:
        split = route.split()
        self.members = list(route.members)
        """The devices that still take part."""
        self.in_flight = 0
        self.width = split.program.width
        self.implementations: dict[Member, dict[str, None]] = {}
        """What each device that finished a window has run."""
        self._job = job
        self._split = split
        self._home = route.members[0].device if route.resident else None
        self._phases = deque(phase for phase in split.program.phases if phase)
        self._pending = deque(self._phases.popleft())
        self._served: set[Member] = set()
        self._operands: list[Any] = []
        self._memos: list[Memo | None] = []
        self._allocating = threading.Lock()

    @property
    def done(self) -> bool:
        return not (self._pending or self.in_flight or self._phases)

    @property
    def outputs(self) -> list[Array]:
        first = len(self._job.arrays)
        return self._operands[first : first + len(self._job.plan.call.outputs)]

    def offers(self, member: Member) -> bool:
        """Whether `member` may take a window now. One is held back for each idle newcomer."""
        if member not in self.members:
            return False
        newcomers = [m for m in self.members if m not in self._served and not m.running]
        return len(self._pending) > (len(newcomers) if member in self._served else 0)

    def take(self, member: Member) -> Window:
        self._served.add(member)
        self.in_flight += 1
        return self._pending.popleft()

    def put_back(self, window: Window) -> None:
        self.in_flight -= 1
        self._pending.appendleft(window)

    def complete(self, member: Member, implementation: str) -> None:
        self.in_flight -= 1
        names = dict.fromkeys(implementation.split("+"))
        self.implementations.setdefault(member, {}).update(names)
        if not self._pending and not self.in_flight and self._phases:
            self._pending.extend(self._phases.popleft())

    def run(self, member: Member, window: Window) -> str:
        """Run a window, sending the device only its parts; returns the implementation's name."""
        self._allocate()
        device, operands, memos = member.device, self._operands, self._memos
        launch = self._split.launches.get((device, window.call))
        if launch is None:
            launch = self._split.launches[device, window.call] = compile_call(device, window.call)
        launch_on(
            device,
            launch,
            [part.view(operands[part.operand]) for part in window.inputs],
            [part_memo(memos[part.operand], part) for part in window.inputs],
            [part.view(operands[part.operand]) for part in window.outputs],
        )
        return launch.implementation

    def _allocate(self) -> None:
        """Put off until the first window, so that a waiting job holds no more than its inputs."""
        with self._allocating:
            if self._operands:
                return
            job, program = self._job, self._split.program
            allocate = memory.allocate if self._home is None else self._home.allocate
            made = allocate_outputs(job, self._home)
            made += [allocate(spec.shape, spec.dtype.dtype) for spec in program.scratch]
            self._memos = [*job.memos, *[None] * len(made), *(c._memo for c in program.constants)]
            self._operands = [*job.arrays, *made, *(c._data for c in program.constants)]
