"""What a device is expected to take for a job that it has not run yet."""

from __future__ import annotations

import time
from collections.abc import Hashable

import numpy as np

from transom.backends.device import Device
from transom.core import memory
from transom.runtime.planner import Plan

_LINK_SAMPLE_BYTES = 16 << 20
_SHORTEST_USEFUL_SECONDS = 200e-6
"""Less work than this, by the clock or by the roofline, may take mostly overhead."""


class Speeds:
    """A device's roofline estimates, corrected by how past estimates compared with timings."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._corrections: dict[Hashable, float] = {}
        # Round figures, which need only be good enough to get the device tried.
        if device.is_host:
            self.launch_seconds = 500e-6 if device.backend == "reference" else 2e-6
            self.link_bytes_per_second = float("inf")
        else:
            self.launch_seconds, self.link_bytes_per_second = 200e-6, 4e9

    def measure_link(self) -> None:
        """Replace the assumed cost of transfers by timing round trips of two sizes."""
        latency = _round_trip_seconds(self._device, 64)
        bulk = _round_trip_seconds(self._device, _LINK_SAMPLE_BYTES)
        self.launch_seconds = 2 * latency
        self.link_bytes_per_second = 2 * _LINK_SAMPLE_BYTES / bulk

    def transfer_seconds(self, moved_bytes: int) -> float:
        return self.launch_seconds + moved_bytes / self.link_bytes_per_second

    def compute_seconds(self, plan: Plan) -> float:
        return self._roofline_seconds(plan) * self._corrections.get(_family(plan), 1.0)

    def learn(self, plan: Plan, compute_seconds: float) -> None:
        """Correct the estimates for other shapes of the same kernel by a warm run's time."""
        estimate = self._roofline_seconds(plan)
        if min(compute_seconds, estimate) > _SHORTEST_USEFUL_SECONDS:
            # The geometric mean of old and new, so that one odd shape does not skew all the rest.
            known = self._corrections.get(_family(plan), 1.0)
            self._corrections[_family(plan)] = (known * compute_seconds / estimate) ** 0.5

    def _roofline_seconds(self, plan: Plan) -> float:
        return self._device.roofline_seconds(plan.traffic + plan.scratch_bytes, plan.ops)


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
