"""The backend that runs the native extension's vector loops on the host's threads."""

from transom.backends.cpu.device import CpuDevice, open_devices

__all__ = ["CpuDevice", "open_devices"]
