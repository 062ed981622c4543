"""A route: one way to run a plan, on certain devices and in a certain number of windows."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from transom.backends.device import Device, Launch, UnsupportedError
from transom.backends.program import compile_call
from transom.ops.operation import Call, Program
from transom.runtime.options import MAX_WINDOWS
from transom.runtime.planner import Plan
from transom.runtime.scheduler.member import Member

SLICE_SECONDS = 0.05
"""About the longest that a window or a batch holds a device, and so delays a deadline."""
_OPTIMISM = 0.6
"""An untried route is taken to beat its guess by this much, so that near rivals get measured."""
_SAMPLES = 4
_MOST_REMEMBERED_WINDOWS = 64
_NEGLIGIBLE_SECONDS = 20e-6
_TRIFLING_WORK = 1 << 17
"""So many bytes and operations take milliseconds at most, however awkward the shapes."""


class Split(NamedTuple):
    """A program of windows, and the launches that have been compiled for them so far."""

    program: Program
    launches: dict[tuple[Device, Call[Any]], Launch]


class Route:
    """Devices that run a plan together, and how long that has been taking."""

    def __init__(
        self,
        plan: Plan,
        members: tuple[Member, ...],
        moved_bytes: int,
        *,
        resident: bool = False,
        windows: int = 1,
    ) -> None:
        self.plan = plan
        self.members = members
        self.moved_bytes = moved_bytes
        """What one run sends to a device that is not the host, and fetches from it."""
        self.resident = resident
        """Its operands and results stay on its one device, so it may return early."""
        self.is_split = windows > 1 and plan.call.operation.split(plan.call, 2).width > 1
        self.whole_on_host = not self.is_split and members[0].device.is_host
        self.launch = launch_for(plan, members[0])
        self.seconds = joint_seconds(plan, members, moved_bytes) * _OPTIMISM
        self.is_trusted = max(plan.ops, plan.call.nbytes + plan.scratch_bytes) <= _TRIFLING_WORK
        """Whether `seconds` cannot be far too low: the work is trifling, or has been timed."""
        self.batches: dict[tuple[int, tuple[bool, ...]], tuple[Call[Any], Launch] | None] = {}
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._windows = windows
        self._split: Split | None = None

    def split(self) -> Split:
        """The route's windows. They are cut on first use, since most routes are never taken."""
        if self._split is not None:
            return self._split
        limited = () if self.resident else self.members
        split = Split(split_to_fit(self.plan.call, limited, self._windows), {})
        if split.program.width <= _MOST_REMEMBERED_WINDOWS:
            self._split = split
        return split

    @property
    def is_settled(self) -> bool:
        """Whether timing more runs would teach little."""
        return self.resident or self.seconds < _NEGLIGIBLE_SECONDS or len(self._samples) > 1

    def record(self, seconds: float) -> None:
        """Note a run's time. The least of the last few counts, as noise only ever adds."""
        samples, self.is_trusted = self._samples, True
        if seconds < _NEGLIGIBLE_SECONDS and self.seconds < _NEGLIGIBLE_SECONDS:
            return
        samples.append(seconds)
        if len(samples) == 1:  # a first run also pays for packing and page faults
            if self.whole_on_host:
                self.seconds = max(self.seconds, seconds / _SAMPLES)
            return
        self.seconds = min(samples)
        if len(samples) == 2 and len(self.members) == 1:
            speeds = self.members[0].speeds
            speeds.learn(self.plan, self.seconds - speeds.transfer_seconds(self.moved_bytes))

    def finish_seconds(self) -> float:
        """When a job given to this route now is expected to be done."""
        return self.seconds + max(member.backlog_seconds for member in self.members)


def launch_for(plan: Plan, member: Member) -> Launch:
    """The plan's whole call compiled for a device, or `UnsupportedError`; either is remembered."""
    known: Launch | str | None = plan.routes.get(member)
    if known is None:
        try:
            known = compile_call(member.device, plan.call)
        except UnsupportedError as error:
            known = str(error)
        plan.routes[member] = known
    if isinstance(known, str):
        raise UnsupportedError(known)
    return known


def joint_seconds(plan: Plan, members: Sequence[Member], moved_bytes: int) -> float:
    """A guess at the time that devices take when each does the share that its speed earns."""
    alone = (
        m.speeds.transfer_seconds(moved_bytes) + m.speeds.compute_seconds(plan) for m in members
    )
    return 1 / sum(1 / seconds for seconds in alone)


def fits(call: Call[Any], device: Device, share: int = 1) -> bool:
    """Whether all that `call` needs at once fits in one `share` of the device's memory."""
    specs, extra = [*call.inputs, *call.outputs], 0
    if (program := call.operation.lower(call)) is not None:
        constants = [constant.spec for constant in program.constants]
        specs += [*program.scratch, *constants]
        extra = program.peak_scratch_bytes(call) + sum(spec.nbytes for spec in constants)
    largest = max(spec.nbytes for spec in specs)
    return largest <= device.buffer_bytes and call.nbytes + extra <= device.memory_bytes // share


def split_to_fit(call: Call[Any], members: Sequence[Member], count: int) -> Program:
    """`count` windows, or as many more as it takes for each to fit on any of the devices."""
    limited = [member for member in members if not member.device.is_host]
    while True:
        program = call.operation.split(call, count)
        windows = [window for phase in program.phases for window in phase]
        last_try = program.width < count // 2 or count >= MAX_WINDOWS
        tight = [
            member.device
            for member in limited
            if not all(
                fits(w.call, member.device, 1 if last_try else member.slots) for w in windows
            )
        ]
        if not tight:
            return program
        if last_try:
            raise UnsupportedError(
                f"even cut into {program.width} windows it does not fit in {tight[0].id}, which "
                f"has {tight[0].memory_bytes:,} bytes and buffers of {tight[0].buffer_bytes:,}"
            )
        count = min(2 * count, MAX_WINDOWS)
