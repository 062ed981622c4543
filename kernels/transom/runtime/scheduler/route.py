"""A route: one way to run a plan, on certain devices and in a certain number of windows."""

from __future__ import annotations

import functools
import math
import operator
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
from transom.core.tensor import Tensor
from transom.ops.operation import Call, Program
from transom.runtime.options import MAX_WINDOWS
from transom.runtime.planner import Plan
from transom.runtime.scheduler.job import Job
from transom.runtime.scheduler.pooled_device import PooledDevice

SLICE_SECONDS = 0.05
"""About the longest that a window or a batch holds a device, and so delays a deadline."""
_INLINE_SECONDS = 250e-6
"""Handing a shorter job to another thread and back would cost as much as running it."""
_OPTIMISM = 0.6
"""An untried route's estimate is scaled by this, so that routes of similar speed all get timed."""
_SAMPLES = 4
_MOST_KEPT_WINDOWS = 64
_NEGLIGIBLE_SECONDS = 20e-6
_TINY_WORK = 1 << 17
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
        devices: tuple[PooledDevice, ...],
        moved_bytes: int,
        *,
        resident: bool = False,
        windows: int = 1,
    ) -> None:
        self.plan = plan
        self.devices = devices
        self.first = devices[0]
        self.moved_bytes = moved_bytes
        """What one run sends to a device that is not the host, and fetches from it."""
        self.resident = resident
        """Its results stay on its one device, so its launch may return before they are ready."""
        self.is_split = windows > 1 and plan.call.operation.split(plan.call, 2).width > 1
        self.launch = launch_for(plan, self.first)
        self.seconds = joint_seconds(plan, devices, moved_bytes) * _OPTIMISM
        self._is_tiny = max(plan.ops, plan.call.nbytes + plan.scratch_bytes) <= _TINY_WORK
        self.is_trusted = self._is_tiny
        """Whether `seconds` cannot be far too low: the work is tiny, or has been timed."""
        device = self._device = self.first.device
        inline = math.inf if resident else _INLINE_SECONDS * device.is_host
        self.inline_seconds = 0.0 if self.is_split else inline
        """A shorter job runs on its caller's thread, without waiting for a slot."""
        self.allocate = device.allocate if resident else memory.allocate
        """Makes outputs and scratch."""
        self._allocators = [
            functools.partial(device.allocate, spec.shape, spec.dtype.dtype)
            if resident
            else memory.allocator(spec.shape, spec.dtype.dtype)
            for spec in plan.call.outputs
        ]
        self._in_place = {device} if resident else {None} if device.is_host else None
        """The `PreparedCall.memories` of a job that needs no transfer."""
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._windows = windows
        self._split: Split | None = None

    def run(self, job: Job, queue_seconds: float = 0.0) -> list[Tensor]:
        """Run a job as one launch. Every step here adds to a call that takes microseconds."""
        prepared, device, launch, started = job.prepared, self._device, self.launch, monotonic()
        outputs = self.allocate_outputs(job)
        token = None if self._is_tiny else CHECKPOINT.set(job.checkpoint)
        try:
            if prepared.memories == self._in_place:
                windows = launch.run(job.arrays, outputs, job.memos)
            else:
                windows = device.run(launch, job.arrays, outputs, job.memos)
        finally:
            if token is not None:
                CHECKPOINT.reset(token)
        ended = monotonic()
        seconds = ended - started
        if seconds > _NEGLIGIBLE_SECONDS or self.seconds > _NEGLIGIBLE_SECONDS:
            self.record(seconds)
        self.is_trusted = True
        if ended > job.deadline:
            job.checkpoint()
        info = Info(
            device.backend,
            [device.id],
            launch.implementation,
            1 if prepared.options.windows else windows,
            1,
            queue_seconds * 1000,
            seconds * 1000,
            [*prepared.notes],
        )
        return prepared.wrap(outputs, info)

    def allocate_outputs(self, job: Job) -> list[Array]:
        """The arrays that the job's results go to: the caller's, or else new ones."""
        if not job.targets:
            return [*map(operator.call, self._allocators)]
        pairs = zip(job.targets, self._allocators, strict=True)
        return [allocate() if target is None else target for target, allocate in pairs]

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
        samples = self._samples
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
    """A guess at the time that devices take when each does the share that its speed earns."""
    alone = (
        d.speeds.transfer_seconds(moved_bytes) + d.speeds.compute_seconds(plan) for d in devices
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


def split_to_fit(call: Call[Any], devices: Sequence[PooledDevice], count: int) -> Program:
    """`count` windows, or as many more as it takes for each to fit on any of the devices."""
    limited = [pooled for pooled in devices if not pooled.device.is_host]
    while True:
        program = call.operation.split(call, count)
        windows = [window for phase in program.phases for window in phase]
        last_try = program.width < count // 2 or count >= MAX_WINDOWS
        tight = [
            pooled.device
            for pooled in limited
            if not all(
                fits(w.call, pooled.device, 1 if last_try else pooled.slots) for w in windows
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
