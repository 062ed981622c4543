"""The backend that runs the native extension's vector loops on the host's threads."""

import importlib
import pkgutil

from transom.backends.cpu.device import CpuDevice, open_devices

__all__ = ["CpuDevice", "open_devices"]

for _module in pkgutil.iter_modules(__path__):  # each registers its builders
    importlib.import_module(f"{__name__}.{_module.name}")
