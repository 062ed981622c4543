"""The devices of every backend, opened on first use."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from transom.backends.device import Device, UnavailableError
from transom.errors import UnsupportedBackendError, quote, suggest
from transom.ops.params import Choice
from transom.runtime.options import BACKENDS
from transom.runtime.scheduler.member import Member

Opener: TypeAlias = Callable[[], Sequence[Device]]

ACCELERATORS = ("opencl", "gles")


def default_opener(backend: str) -> Opener:
    def open_devices() -> Sequence[Device]:
        try:
            module = importlib.import_module(f"transom.backends.{backend}")
        except ImportError as error:
            raise UnavailableError(str(error)) from error
        devices: Sequence[Device] = module.open_devices()
        return devices

    return open_devices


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
        """Replaced when a backend opens, which outdates the choices made among the others."""
        self._openers = openers or {backend: default_opener(backend) for backend in BACKENDS}
        self._probe_seconds = probe_seconds
        self._members: dict[str, Sequence[Member]] = {}
        self._ready: set[str] = set()
        self._locks = {backend: threading.Lock() for backend in BACKENDS}
        self._closed = threading.Event()

    def members(self, backend: str) -> Sequence[Member]:
        """A backend's devices, checked; if there are none, `unavailable` says why."""
        if backend not in self._ready:
            for member in self._open(backend):
                member.join()
            self._ready.add(backend)
            self.epoch = object()
        return self._members[backend]

    def devices(self, backend: str) -> Sequence[Device]:
        return [member.device for member in self.members(backend)]

    def is_ready(self, backend: str) -> bool:
        """Whether asking for the backend's members is instant."""
        backends = (self.auto_backends or ("cpu",)) if backend == "auto" else (backend,)
        return self._ready.issuperset(backends)

    @property
    def has_opened_drivers(self) -> bool:
        return any(self._members.get(backend) for backend in ACCELERATORS)

    def for_auto(self) -> list[Member]:
        """The devices that `auto` may use now."""
        if self.auto_backends:
            return [member for backend in self.auto_backends for member in self.members(backend)]
        for backend in filter(self._ready.__contains__, ACCELERATORS):
            # Just one backend's, since a second would reach the same GPU again.
            if real := [each for each in self._members[backend] if not each.device.shares_cpu]:
                return [*self.members("cpu"), *real]
        return list(self.members("cpu"))

    def find_accelerators(self) -> None:
        """Open backends until one has a device that would add to the cpu."""
        for backend in ACCELERATORS:
            if not all(member.device.shares_cpu for member in self._open(backend)):
                self.members(backend)
                return

    def member(self, device_id: str) -> Member:
        backend = str(device_id).partition(":")[0]
        if backend not in BACKENDS:
            raise UnsupportedBackendError(
                f"there is no device {quote(device_id)}",
                suggest(device_id, [f"{known}:0" for known in BACKENDS]),
            )
        by_id = {member.device.id: member for member in self.members(backend)}
        if device_id not in by_id:
            raise UnsupportedBackendError(
                f"there is no device {quote(device_id)}",
                self.unavailable.get(backend) or "choose from " + ", ".join(by_id),
            )
        return by_id[device_id]

    def find(self, device_id: str) -> Device:
        return self.member(device_id).device

    def warm_up(self) -> None:
        """Open every backend and build its programs, so that no request waits for either."""
        for backend in BACKENDS:
            for member in self.members(backend):
                try:
                    if member.fault is None:
                        member.device.warm_up()
                except Exception as error:  # drivers raise types of their own
                    member.take_out(f"warming up raised {type(error).__name__}: {error}")

    def synchronize(self) -> None:
        """Wait for the work that was started on any device."""
        for backend in tuple(self._ready):
            for member in self._members[backend]:
                member.device.synchronize()

    def describe(self) -> dict[str, Any]:
        """The reply of `/v1/devices`."""
        listed = [member.describe() for backend in BACKENDS for member in self.members(backend)]
        return {"devices": listed, "unavailable": dict(self.unavailable)}

    def count_failing(self) -> int:
        """How many devices are out of service. It opens no backend."""
        opened = (member for backend in tuple(self._ready) for member in self._members[backend])
        return sum(member.fault is not None for member in opened)

    def close(self) -> None:
        """Stop probing."""
        self._closed.set()

    def _open(self, backend: str) -> Sequence[Member]:
        with self._locks[backend]:
            if backend not in self._members:
                try:
                    if backend not in self._openers:
                        raise UnavailableError("it is turned off")
                    if not (devices := self._openers[backend]()):
                        raise UnavailableError("it has no device")
                except UnavailableError as error:
                    devices = ()
                    self.unavailable[backend] = str(error)
                self._members[backend] = [
                    Member(device, self._probe_seconds, self._closed) for device in devices
                ]
            return self._members[backend]


def _auto_backends_from_environment() -> tuple[str, ...]:
    setting = Choice("TRANSOM_AUTO_BACKENDS", "", BACKENDS)
    names = os.environ.get(setting.name, "").replace(",", " ").split()
    return tuple(dict.fromkeys(map(setting.parse, names)))
