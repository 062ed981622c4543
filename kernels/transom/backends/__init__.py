"""How kernels run. Each backend is a module with `open_devices()`; see `device.py`."""
