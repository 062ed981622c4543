"""What a device is expected to take for a job that it has not run yet."""

from __future__ import annotations

import time
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from transom.backends.device import Device
from transom.core import memory
from transom.runtime.planner import Plan

_LINK_SAMPLE_BYTES = 16 << 20
_SMALLEST_INSTRUCTIVE_SECONDS = 200e-6


@dataclass
class Speeds:
    """A first guess from a plan's bytes and operations, corrected by how past guesses fared."""

    launch_seconds: float
    memory_bytes_per_second: float
    ops_per_second: float
    link_bytes_per_second: float = float("inf")
    _corrections: dict[Hashable, float] = field(default_factory=dict)

    @classmethod
    def assume(cls, device: Device) -> Speeds:
        """Round figures for the kind of device. They need only be good enough to get it tried."""
        if device.backend == "reference":
            return cls(500e-6, 5e7, 5e9)
        if device.is_host:
            return cls(2e-6, 2e10, 5e10 * int(device.describe().get("threads", 1)))
        if device.shares_cpu:
            return cls(200e-6, 2e9, 5e9, 4e9)
        return cls(100e-6, 2e11, 1e13, 8e9)

    def measure_link(self, device: Device) -> None:
        """Replace the assumed cost of transfers by timing round trips of two sizes."""
        latency = _round_trip_seconds(device, 64)
        bulk = _round_trip_seconds(device, _LINK_SAMPLE_BYTES)
        self.launch_seconds = 2 * latency
        self.link_bytes_per_second = 2 * _LINK_SAMPLE_BYTES / bulk

    def transfer_seconds(self, moved_bytes: int) -> float:
        return self.launch_seconds + moved_bytes / self.link_bytes_per_second

    def compute_seconds(self, plan: Plan) -> float:
        return self.roofline_seconds(plan) * self._corrections.get(_family(plan), 1.0)

    def learn(self, plan: Plan, compute_seconds: float) -> None:
        """Take a warm run's time as a lesson about other shapes of the same kernel."""
        if compute_seconds > _SMALLEST_INSTRUCTIVE_SECONDS and (
            guess := self.roofline_seconds(plan)
        ):
            # Halfway, by ratio, so that one odd shape does not mislead about all the rest.
            known = self._corrections.get(_family(plan), 1.0)
            self._corrections[_family(plan)] = (known * compute_seconds / guess) ** 0.5

    def roofline_seconds(self, plan: Plan) -> float:
        """The guess before any correction."""
        touched = plan.call.nbytes + plan.scratch_bytes
        return max(touched / self.memory_bytes_per_second, plan.ops / self.ops_per_second)


def _family(plan: Plan) -> Hashable:
    """Graphs share one family, since callers make as many of them as they like."""
    return type(plan.kernel), plan.call.output.dtype


def _round_trip_seconds(device: Device, nbytes: int) -> float:
    host = memory.allocate((min(nbytes, device.buffer_bytes),), np.dtype(np.uint8))
    host.fill(1)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        device.download(device.upload(host), host)
        times.append(time.perf_counter() - start)
    return min(times) * nbytes / host.nbytes
