"""The devices of every backend, opened on first use."""

from __future__ import annotations

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from transom.backends.device import Device
from transom.core.devices import (
    ACCELERATORS,
    BACKENDS,
    UnavailableError,
    find_device,
    may_have_gpu,
    open_backend,
)
from transom.ops.params import Choice
from transom.runtime.scheduler.pooled_device import PooledDevice

Opener: TypeAlias = Callable[[], Sequence[Device]]


def default_opener(backend: str) -> Opener:
    return functools.partial(open_backend, backend)


class DevicePool:
    """Opens backends, checks their devices, and knows why the absent ones are absent.

    `auto_backends` (or TRANSOM_AUTO_BACKENDS) makes `auto` choose among all the devices of just
    those backends, in place of the cpu and whatever real accelerators there are.
    """

    def __init__(
        self,
        openers: Mapping[str, Opener] | None = None,
        *,
        auto_backends: Collection[str] | None = None,
        probe_seconds: float = 0.5,
    ) -> None:
        self.unavailable: dict[str, str] = {}
        self.auto_backends = auto_backends or _auto_backends_from_environment()
        self.epoch = object()
        """Replaced when a backend opens, which outdates the routes found among the others."""
        self._openers = openers or {backend: default_opener(backend) for backend in BACKENDS}
        self._probe_seconds = probe_seconds
        self._devices: dict[str, Sequence[PooledDevice]] = {}
        self._ready: set[str] = set()
        self._copying: dict[str, bool] = {}
        self._locks = {backend: threading.Lock() for backend in BACKENDS}
        self._closed = threading.Event()

    def open(self, backend: str) -> Sequence[PooledDevice]:
        """A backend's devices, checked; if there are none, `unavailable` says why."""
        if backend not in self._ready:
            for pooled in self._load(backend):
                contextvars.Context().run(pooled.join)  # no job's deadline may cut this short
            self._ready.add(backend)
            self.epoch, self._copying = object(), {}
        return self._devices[backend]

    def devices(self, backend: str) -> Sequence[Device]:
        return [pooled.device for pooled in self.open(backend)]

    def is_ready(self, backend: str) -> bool:
        """Whether `open` is instant for the backend."""
        backends = (self.auto_backends or ("cpu",)) if backend == "auto" else (backend,)
        return self._ready.issuperset(backends)

    def is_on_cpu(self, backend: str) -> bool:
        """Whether a device of the backend shares the cpu's cores. None is checked for this."""
        return any(pooled.device.shares_cpu for pooled in self._load(backend))

    def for_auto(self) -> list[PooledDevice]:
        """The devices that `auto` may use now."""
        if self.auto_backends:
            return [pooled for backend in self.auto_backends for pooled in self.open(backend)]
        for backend in filter(self._ready.__contains__, ACCELERATORS):
            # Just one backend's, since a second would reach the same GPU again.
            if real := [each for each in self._devices[backend] if not each.device.shares_cpu]:
                return [*self.open("cpu"), *real]
        return list(self.open("cpu"))

    def copies_within_host(self, backend: str) -> bool:
        """Whether a job may go to a device that copies its operands within the host's memory."""
        known = self._copying  # opening a backend replaces it
        if backend not in known:
            if not self.is_ready(backend):
                return backend in ACCELERATORS
            devices = self.for_auto() if backend == "auto" else self._devices[backend]
            copying = (each.device.shares_memory and not each.device.is_host for each in devices)
            known[backend] = any(copying)
        return known[backend]

    def find_accelerators(self) -> None:
        """Open backends until one has a device that does not share the cpu's cores."""
        # Mesa's software renderer shares its LLVM with the process, which crashes other copies.
        for backend in filter(may_have_gpu, ACCELERATORS):
            if not all(pooled.device.shares_cpu for pooled in self._load(backend)):
                self.open(backend)
                return

    def get(self, device_id: str) -> PooledDevice:
        device = self.find(device_id)
        return next(each for each in self.open(device.backend) if each.device is device)

    def find(self, device_id: str) -> Device:
        def available(backend: str) -> Sequence[Device]:
            if devices := self.devices(backend):
                return devices
            raise UnavailableError(self.unavailable[backend])

        return find_device(device_id, available)

    def warm_up(self) -> None:
        """Open every backend and build its programs, so that no request waits for either."""
        for backend in BACKENDS:
            for pooled in self.open(backend):
                try:
                    if pooled.fault is None:
                        pooled.device.warm_up()
                except Exception as error:  # drivers raise types of their own
                    pooled.take_out(f"warming up raised {type(error).__name__}: {error}")

    def synchronize(self) -> None:
        """Wait for the work that was started on any device."""
        for backend in tuple(self._ready):
            for pooled in self._devices[backend]:
                pooled.device.synchronize()

    def describe(self) -> dict[str, Any]:
        """The reply of `/v1/devices`."""
        listed = [pooled.describe() for backend in BACKENDS for pooled in self.open(backend)]
        return {"devices": listed, "unavailable": dict(self.unavailable)}

    def count_failing(self) -> int:
        """How many devices are out of service. It opens no backend."""
        opened = (pooled for backend in tuple(self._ready) for pooled in self._devices[backend])
        return sum(pooled.fault is not None for pooled in opened)

    def close(self) -> None:
        """Stop probing."""
        self._closed.set()

    def _load(self, backend: str) -> Sequence[PooledDevice]:
        with self._locks[backend]:
            if backend not in self._devices:
                try:
                    if backend not in self._openers:
                        raise UnavailableError("it is turned off")
                    if not (devices := self._openers[backend]()):
                        raise UnavailableError("it has no device")
                except UnavailableError as error:
                    devices = ()
                    self.unavailable[backend] = str(error)
                self._devices[backend] = [
                    PooledDevice(device, self._probe_seconds, self._closed) for device in devices
                ]
            return self._devices[backend]


def _auto_backends_from_environment() -> tuple[str, ...]:
    setting = Choice("TRANSOM_AUTO_BACKENDS", "", BACKENDS)
    names = os.environ.get(setting.name, "").replace(",", " ").split()
    return tuple(dict.fromkeys(map(setting.parse, names)))
