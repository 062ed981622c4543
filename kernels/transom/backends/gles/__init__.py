"""The core kernels as OpenGL ES 3.1 compute shaders, on a headless EGL context."""

from transom.backends.gles.device import is_software_only, open_devices

__all__ = ["is_software_only", "open_devices"]
