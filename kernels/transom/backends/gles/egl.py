"""Finding EGL displays that need no window system, and making an ES 3.1 context on one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from ctypes import Array, byref, c_int, c_void_p
from typing import NamedTuple

from transom.backends.device import UnavailableError
from transom.backends.gles import binding as c
from transom.backends.gles.binding import Api

_MOST_DEVICES = 64


class Display(NamedTuple):
    handle: int
    is_software: bool


def find_displays(api: Api) -> list[Display]:
    """A display per device, GPUs first; or the default one if the driver lists no devices."""
    devices, count = (c_void_p * _MOST_DEVICES)(), c_int()
    if b"EGL_EXT_platform_device" in _extensions(api.eglQueryString, None):
        api.eglQueryDevicesEXT(_MOST_DEVICES, devices, byref(count))
    if not count.value:
        default = api.eglGetDisplay(None)
        return [Display(default, False)] if default else []
    displays = [
        Display(
            api.eglGetPlatformDisplayEXT(c.EGL_PLATFORM_DEVICE_EXT, device, None),
            b"EGL_MESA_device_software" in _extensions(api.eglQueryDeviceStringEXT, device),
        )
        for device in devices[: count.value]
    ]
    return sorted(displays, key=lambda display: display.is_software)


@contextlib.contextmanager
def current_context(api: Api, display: int) -> Iterator[None]:
    """A new context, current on this thread and without a surface."""

    def require(succeeded: object, step: str) -> None:
        if not succeeded:
            raise UnavailableError(f"EGL cannot {step} (error {api.eglGetError():#x})")

    # The display is never terminated: the whole process shares it, other libraries included.
    require(api.eglInitialize(display, None, None), "initialise the device")
    require(api.eglBindAPI(c.EGL_OPENGL_ES_API), "select OpenGL ES")
    config, count = c_void_p(), c_int()
    wanted = _attributes(c.EGL_RENDERABLE_TYPE, c.EGL_OPENGL_ES3_BIT, c.EGL_SURFACE_TYPE, 0)
    api.eglChooseConfig(display, wanted, byref(config), 1, byref(count))
    require(count.value, "find an OpenGL ES 3 configuration")

    settings = [c.EGL_CONTEXT_MAJOR_VERSION, 3, c.EGL_CONTEXT_MINOR_VERSION, 1]
    if b"EGL_EXT_create_context_robustness" in _extensions(api.eglQueryString, display):
        # A GPU reset then becomes an error, where it would otherwise give wrong results.
        settings += (
            c.EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT,
            c.EGL_LOSE_CONTEXT_ON_RESET_EXT,
        )
    context = api.eglCreateContext(display, config, None, _attributes(*settings))
    require(context, "create an OpenGL ES 3.1 context")
    try:
        require(api.eglMakeCurrent(display, None, None, context), "work without a surface")
        yield
    finally:
        api.eglMakeCurrent(display, None, None, None)
        api.eglDestroyContext(display, context)
        api.eglReleaseThread()


def _attributes(*pairs: int) -> Array[c_int]:
    return (c_int * (len(pairs) + 1))(*pairs, c.EGL_NONE)


def _extensions(query: Callable[[int | None, int], bytes | None], owner: int | None) -> list[bytes]:
    return (query(owner, c.EGL_EXTENSIONS) or b"").split()
