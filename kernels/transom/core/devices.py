"""Loading a backend by its name, and the devices that all of a process's tensors share."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

from transom.core.storage import Memory
from transom.errors import UnsupportedBackendError, quote, suggest

ACCELERATORS = ("opencl", "gles")
BACKENDS = ("cpu", *ACCELERATORS, "reference")

_Device = TypeVar("_Device", bound=Memory)
_opened: dict[str, Sequence[Any]] = {}
_locks = {backend: threading.Lock() for backend in BACKENDS}
_forked_with_drivers = False


class UnavailableError(Exception):
    """The backend has no device on this machine; the message says why."""


def open_backend(backend: str) -> Sequence[Any]:
    """A backend's devices, newly opened."""
    devices: Sequence[Any] = _module(backend).open_devices()
    return devices


def may_have_gpu(backend: str) -> bool:
    """False if the backend can tell, without opening a device, that it has none."""
    try:
        is_software_only = getattr(_module(backend), "is_software_only", None)
        return not (_forked_with_drivers or (is_software_only and is_software_only()))
    except UnavailableError:
        return False


def _module(backend: str) -> ModuleType:
    try:
        return importlib.import_module(f"transom.backends.{backend}")
    except ImportError as error:
        raise UnavailableError(str(error)) from error


def shared_devices(backend: str) -> Sequence[Any]:
    """A backend's devices, opened once for the process."""
    if _forked_with_drivers and backend in ACCELERATORS:
        raise UnavailableError("the parent process opened a driver, and none survives a fork")
    with _locks[backend]:
        if backend not in _opened:
            _opened[backend] = open_backend(backend)
        return _opened[backend]


def find_device(device_id: str, devices_of: Callable[[str], Sequence[_Device]]) -> _Device:
    """The device with this id. `devices_of` lists a backend's, or raises `UnavailableError`."""
    backend = str(device_id).partition(":")[0]
    if backend not in BACKENDS:
        hint = suggest(device_id, [f"{known}:0" for known in BACKENDS])
    else:
        try:
            by_id = {device.id: device for device in devices_of(backend)}
        except UnavailableError as error:
            hint = str(error)
        else:
            if device_id in by_id:
                return by_id[device_id]
            hint = "choose from " + ", ".join(by_id)
    raise UnsupportedBackendError(f"there is no device {quote(device_id)}", hint)


def _forget_after_fork() -> None:
    global _forked_with_drivers
    _forked_with_drivers |= any(map(_opened.get, ACCELERATORS))
    _opened.clear()
    _locks.update((backend, threading.Lock()) for backend in BACKENDS)


os.register_at_fork(after_in_child=_forget_after_fork)
