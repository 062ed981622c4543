"""The OpenCL backend.

A recorder (`recorders/`) turns a call and its operands' layouts into a `Script` of launches of the
kernels in `cl/`. The device replays that script for every later call with the same layouts.
"""

from __future__ import annotations

import os

from transom.backends.device import Device
from transom.backends.opencl.environment import prepare_environment
from transom.core.devices import UnavailableError


def open_devices(variant: str | None = None) -> list[Device]:
    """Every usable GPU, or if there is none, the devices that run on the CPU.

    `variant`, or else `TRANSOM_OPENCL_PATH`, names the way that 8-bit products run; by default it
    is each device's fastest.
    """
    prepare_environment()
    try:  # not before now, because pyopencl and the drivers read their settings as they load
        from transom.backends.opencl import discovery
    except (ImportError, OSError) as error:
        raise UnavailableError(f"pyopencl cannot be loaded: {error}") from error
    path = variant or os.environ.get("TRANSOM_OPENCL_PATH", "").strip().lower()
    return list(discovery.find_devices(path or None))
