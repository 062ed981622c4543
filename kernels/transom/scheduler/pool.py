"""The devices of every backend, opened on first use."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from transom.backends.device import Device, UnavailableError
from transom.errors import UnsupportedBackendError, quote
from transom.options import BACKENDS

Opener: TypeAlias = Callable[[], Sequence[Device]]


def _opener(backend: str) -> Opener:
    def open_devices() -> Sequence[Device]:
        try:
            module = importlib.import_module(f"transom.backends.{backend}")
        except ImportError as error:
            raise UnavailableError(str(error)) from error
        devices: Sequence[Device] = module.open_devices()
        return devices

    return open_devices


class DevicePool:
    """Opens backends and knows why the absent ones are absent."""

    def __init__(self, openers: Mapping[str, Opener] | None = None) -> None:
        self._openers = openers or {backend: _opener(backend) for backend in BACKENDS}
        self._devices: dict[str, Sequence[Device]] = {}
        self._lock = threading.Lock()
        self.unavailable: dict[str, str] = {}

    def devices(self, backend: str) -> Sequence[Device]:
        """A backend's devices; if there are none, `unavailable` says why."""
        with self._lock:
            if backend not in self._devices:
                try:
                    if backend not in self._openers:
                        raise UnavailableError("it is turned off")
                    self._devices[backend] = self._openers[backend]()
                except UnavailableError as error:
                    self._devices[backend] = ()
                    self.unavailable[backend] = str(error)
            return self._devices[backend]

    def find(self, device_id: str) -> Device:
        for device in self.devices(device_id.partition(":")[0]):
            if device.id == device_id:
                return device
        raise UnsupportedBackendError(f"there is no device {quote(device_id)}")

    def warm_up(self) -> None:
        """Open every backend and build its programs, so that no request waits for either."""
        for backend in BACKENDS:
            for device in self.devices(backend):
                device.warm_up()

    def describe(self) -> dict[str, Any]:
        """The reply of `/v1/devices`."""
        listed = [
            {"id": d.id, "backend": d.backend, "name": d.name, "healthy": True, **d.describe()}
            for backend in BACKENDS
            for d in self.devices(backend)
        ]
        return {"devices": listed, "unavailable": dict(self.unavailable)}
