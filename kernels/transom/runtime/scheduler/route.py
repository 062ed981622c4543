"""A route: one way to run a plan, on certain devices and in a certain number of windows."""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

from transom.backends.device import Device, Launch, UnsupportedError
from transom.backends.program import compile_call
from transom.core import memory
from transom.core.info import Info
from transom.core.stopping import CHECKPOINT
from transom.core.storage import Array
from transom.core.tensor import Tensor, wrap
from transom.ops.operation import Call, Program
from transom.runtime.options import MAX_WINDOWS
from transom.runtime.planner import Plan
from transom.runtime.scheduler.job import Job, PreparedCall
from transom.runtime.scheduler.pooled_device import PooledDevice

SLICE_SECONDS = 0.05
"""About the longest that a window or a batch holds a device, and so delays a deadline."""
_INLINE_SECONDS = 250e-6
"""Handing a shorter job to another thread and back would cost as much as running it."""
_PLAIN_SECONDS = 1e-3
"""Beside a longer job, the scheduler's own time does not show."""
_OPTIMISM = 0.6
"""An untried route's estimate is scaled by this, so that routes of similar speed all get timed."""
_SAMPLES = 4
_MOST_KEPT_WINDOWS = 64
_NEGLIGIBLE_SECONDS = 20e-6
"""A shorter run is not worth recording, or stopping."""
_TINY_WORK = 1 << 17
"""So many bytes and operations take milliseconds at most, however awkward the shapes."""


class Split(NamedTuple):
    """A program of windows, and the launches that have been compiled for them so far."""

    program: Program
    launches: dict[tuple[Device, Call[Any]], Launch]


class Route:
    """Devices that run a plan together, and how long that has been taking."""

    joins_jobs = True

    def __init__(
        self,
        plan: Plan,
        devices: tuple[PooledDevice, ...],
        moved_bytes: int,
        *,
        resident: bool = False,
        windows: int = 1,
    ) -> None:
        self._plan = weakref.ref(plan)
        """A plan keeps its routes, and would otherwise wait for a full collection to be freed."""
        self.devices = devices
        self.first = devices[0]
        self.moved_bytes = moved_bytes
        """What one run sends to a device that is not the host, and fetches from it."""
        self.resident = resident
        """Its results stay on its one device, so its launch may return before they are ready."""
        self.is_split = windows > 1 and plan.call.operation.split(plan.call, 2).width > 1
        self.launch = launch_for(plan, self.first)
        self.seconds = joint_seconds(plan, devices, moved_bytes) * _OPTIMISM
        self.is_trusted = max(plan.ops, plan.traffic + plan.scratch_bytes) <= _TINY_WORK
        """Whether `seconds` cannot be far too low: the work is tiny, or has been timed."""
        device = self._device = self.first.device
        inline = math.inf if resident else _INLINE_SECONDS * device.is_host
        self.inline_seconds = 0.0 if self.is_split else inline
        """A shorter job runs on its caller's thread, without waiting for a slot."""
        self.allocate = device.allocate if resident else memory.allocate
        """Makes outputs and scratch."""
        self.allocators = [
            functools.partial(device.allocate, spec.shape, spec.dtype.dtype)
            if resident
            else memory.allocator(spec.shape, spec.dtype.dtype)
            for spec in plan.call.outputs
        ]
        self._only_output = plan.call.output if len(plan.call.outputs) == 1 else None
        self._memory = device if resident else None
        self._is_in_place = resident or device.is_host
        """Whether its launch can work on operands that all live in `_memory`."""
        self._names = device.backend, device.id, self.launch.implementation
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._windows = windows
        self._split: Split | None = None

    @property
    def plan(self) -> Plan:
        plan = self._plan()
        assert plan is not None, "whoever has a route has its prepared call"
        return plan

    def run(self, job: Job, queue_seconds: float = 0.0) -> list[Tensor]:
        """Run a job as one launch. A tiny one takes microseconds, so one output gets no loops."""
        prepared, only = job.prepared, self._only_output
        started = monotonic()
        targets: Any = job.targets  # a single target is never None
        outputs = (targets or [self.allocators[0]()]) if only else self.allocate_outputs(job)
        is_negligible = self.is_trusted and self.seconds < _NEGLIGIBLE_SECONDS
        token = None if is_negligible else CHECKPOINT.set(job.checkpoint)
        try:
            if self._is_in_place and prepared.memory is self._memory:
                windows = self.launch.run(job.arrays, outputs, job.memos)
            else:
                windows = self._device.run(self.launch, job.arrays, outputs, job.memos)
        finally:
            if token is not None:
                CHECKPOINT.reset(token)
        ended = monotonic()
        seconds = ended - started
        if not is_negligible or seconds > _NEGLIGIBLE_SECONDS:
            self.record(seconds)
        if ended > job.deadline:
            job.checkpoint()
        windows = 1 if prepared.constraints.windows else windows
        info = self.account(prepared.notes, windows, seconds * 1000.0, queue_seconds * 1000.0)
        return [wrap(only, outputs[0], info)] if only else job.results(outputs, info)

    def account(self, notes: Sequence[str], windows: int, ms: float, queue_ms: float = 0.0) -> Info:
        backend, device_id, implementation = self._names
        return Info(backend, [device_id], implementation, windows, 1, queue_ms, ms, [*notes])

    def is_plain(self, prepared: PreparedCall) -> bool:
        """Whether a run is no more than one short launch on the host, with one output."""
        is_short = self.is_trusted and self.seconds < _PLAIN_SECONDS and bool(self.inline_seconds)
        on_host = self._device.is_host and prepared.memory is None
        return is_short and on_host and bool(self._only_output) and not prepared.options.timeout_ms

    def allocate_outputs(self, job: Job) -> list[Array]:
        """The arrays that the job's results go to: the caller's, or else new ones."""
        pairs = itertools.zip_longest(job.targets, self.allocators)
        return [allocate() if target is None else target for target, allocate in pairs]

    @property
    def uncut_windows(self) -> int:
        """How many `split` would have to cut now."""
        return self._windows if self.is_split and self._split is None else 0

    def split(self) -> Split:
        """The route's windows. They are cut on first use, since most routes are never taken."""
        if self._split is not None:
            return self._split
        limited = () if self.resident else self.devices
        split = Split(split_to_fit(self.plan.call, limited, self._windows), {})
        if split.program.width <= _MOST_KEPT_WINDOWS:
            self._split = split
        return split

    def record(self, seconds: float) -> None:
        """Note a run's time. The least of the last few counts, as noise only ever adds."""
        if self.resident:  # its launch returned before the work was done
            return
        samples, self.is_trusted = self._samples, True
        samples.append(seconds)
        if len(samples) > 1:
            self.seconds = min(samples)
        elif self.inline_seconds:
            # A first run also pays for packing and page faults. Counted in full, it could stop the
            # route from being tried again; ignored, it could leave a long job running inline.
            self.seconds = max(self.seconds, seconds / _SAMPLES)
        if len(samples) == 2 and len(self.devices) == 1:
            speeds = self.first.speeds
            speeds.learn(self.plan, self.seconds - speeds.transfer_seconds(self.moved_bytes))

    def finish_seconds(self) -> float:
        """When a job given to this route now is expected to be done."""
        return self.seconds + max(pooled.backlog_seconds for pooled in self.devices)


def launch_for(plan: Plan, pooled: PooledDevice) -> Launch:
    """The plan's whole call compiled for a device, or `UnsupportedError`; the plan keeps either."""
    known: Launch | str | None = plan.compiled.get(pooled)
    if known is None:
        try:
            known = compile_call(pooled.device, plan.call)
        except UnsupportedError as error:
            known = str(error)
        plan.compiled[pooled] = known
    if isinstance(known, str):
        raise UnsupportedError(known)
    return known


def joint_seconds(plan: Plan, devices: Sequence[PooledDevice], moved_bytes: int) -> float:
    """The estimated time of devices that share a plan's work in proportion to their speeds."""
    alone = (
        d.speeds.transfer_seconds(moved_bytes) + d.speeds.compute_seconds(plan) for d in devices
    )
    return 1 / sum(1 / seconds for seconds in alone)


def fits(call: Call[Any], device: Device, share: int = 1) -> bool:
    """Whether all that `call` needs at once fits in one `share` of the device's memory."""
    if device.is_host:
        return True
    scratch_bytes, _, constant_bytes, largest = call.operation.footprint(call)
    largest = max(largest, *(spec.nbytes for spec in call.operands))
    total = call.nbytes + scratch_bytes + constant_bytes
    return largest <= device.buffer_bytes and total <= device.memory_bytes // share


def split_to_fit(call: Call[Any], devices: Sequence[PooledDevice], count: int) -> Program:
    """`count` windows, or as many more as it takes for each to fit on any of the devices."""
    devices = [pooled for pooled in devices if not fits(call, pooled.device, pooled.slots)]
    while True:
        program = call.operation.split(call, count)
        calls = [window.call for phase in program.phases for window in phase]
        last_try = program.width < count // 2 or count >= MAX_WINDOWS
        tight = [
            pooled.device
            for pooled in devices
            if not all(fits(each, pooled.device, 1 if last_try else pooled.slots) for each in calls)
        ]
        if not tight:
            return program
        if last_try:
            raise UnsupportedError(
                f"even cut into {program.width} windows it does not fit in {tight[0].id}, which "
                f"has {tight[0].memory_bytes:,} bytes and buffers of {tight[0].buffer_bytes:,}"
            )
        count = min(2 * count, MAX_WINDOWS)
