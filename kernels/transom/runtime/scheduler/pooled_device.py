"""A device in the pool: its health, its speeds and its load."""

from __future__ import annotations

import logging
import threading
from typing import Any

from transom.backends.device import Device
from transom.runtime.scheduler.known_answers import find_fault
from transom.runtime.scheduler.speeds import Speeds

_LOG = logging.getLogger("transom.runtime.scheduler")
_LONGEST_PROBE_SECONDS = 30.0


class PooledDevice:
    """A device with what the pool knows about it. It takes no work until `join` has passed."""

    def __init__(self, device: Device, probe_seconds: float, closed: threading.Event) -> None:
        self.device = device
        self.speeds = Speeds(device)
        self.slots = 1 if device.is_host else 2
        """How many launches it runs at once. With two, one's transfer overlaps the other's work."""
        self.fault: str | None = "it has not been checked yet"
        self.running: set[object] = set()
        """Who holds its slots."""
        self.backlog_seconds = 0.0
        """The expected time of the jobs that are queued for it or running on it."""
        self._probe_seconds = probe_seconds
        self._closed = closed
        self._joined = False
        self._lock = threading.Lock()

    def join(self) -> None:
        """Check the device, once."""
        with self._lock:
            if self._joined:
                return
            self._joined = True
            fault = self.fault = self._probe()
        if fault is not None:
            self._start_probing(fault)

    def take_out(self, fault: str) -> None:
        """Stop giving the device work until it passes a probe."""
        with self._lock:
            was_healthy, self.fault = self.fault is None, fault
        if was_healthy:
            self._start_probing(fault)

    def describe(self) -> dict[str, Any]:
        device, fault = self.device, self.fault
        health = {"healthy": True} if fault is None else {"healthy": False, "reason": fault}
        identity = {"id": device.id, "backend": device.backend, "name": device.name}
        return {**identity, **health, **device.describe()}

    def _probe(self) -> str | None:
        fault = find_fault(self.device)
        if fault is None and not self.device.shares_cpu:
            try:
                self.speeds.measure_link()
            except Exception as error:  # drivers raise types of their own
                return f"a transfer raised {type(error).__name__}: {error}"
        return fault

    def _start_probing(self, fault: str) -> None:
        _LOG.warning("%s is out of the pool: %s", self.device.id, fault)
        name = f"transom-probe-{self.device.id}"
        threading.Thread(target=self._probe_until_healthy, name=name, daemon=True).start()

    def _probe_until_healthy(self) -> None:
        delay = self._probe_seconds
        while not self._closed.wait(delay):
            fault = self.fault = self._probe()
            if fault is None:
                _LOG.info("%s is back in the pool", self.device.id)
                return
            delay = min(2 * delay, _LONGEST_PROBE_SECONDS)
