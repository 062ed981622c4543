"""Finding EGL displays that need no window system, and making an ES 3.1 context on one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from ctypes import Array, byref, c_int, c_void_p
from typing import NamedTuple

from transom.backends.gles import binding as c
from transom.backends.gles.binding import Api
from transom.core.devices import UnavailableError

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
    """A new context, current on this thread. It has a surface only if the driver insists."""
    # The display is never terminated: the whole process shares it, other libraries included.
    _require(api, api.eglInitialize(display, None, None), "initialise the device")
    _require(api, api.eglBindAPI(c.EGL_OPENGL_ES_API), "select OpenGL ES")
    config = _choose_config(api, display)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(api.eglReleaseThread)
        context = _create_context(api, display, config)
        cleanup.callback(api.eglDestroyContext, display, context)
        if not api.eglMakeCurrent(display, None, None, context):
            size = _attributes(c.EGL_WIDTH, 1, c.EGL_HEIGHT, 1)
            surface = api.eglCreatePbufferSurface(display, config, size)
            _require(api, surface, "work without a surface, or create one off screen")
            cleanup.callback(api.eglDestroySurface, display, surface)
            _require(api, api.eglMakeCurrent(display, surface, surface, context), "use the context")
        cleanup.callback(api.eglMakeCurrent, display, None, None, None)
        yield


def _choose_config(api: Api, display: int) -> c_void_p:
    """One that allows a surface off screen, or else any."""
    config, count = c_void_p(), c_int()
    for surfaces in (c.EGL_PBUFFER_BIT, 0):
        wanted = c.EGL_RENDERABLE_TYPE, c.EGL_OPENGL_ES3_BIT, c.EGL_SURFACE_TYPE, surfaces
        api.eglChooseConfig(display, _attributes(*wanted), byref(config), 1, byref(count))
        if count.value:
            break
    _require(api, count.value, "find an OpenGL ES 3 configuration")
    return config


def _create_context(api: Api, display: int, config: c_void_p) -> int:
    """One that reports a reset of the GPU, if the configuration allows that."""
    version = c.EGL_CONTEXT_MAJOR_VERSION, 3, c.EGL_CONTEXT_MINOR_VERSION, 1
    resets = c.EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT, c.EGL_LOSE_CONTEXT_ON_RESET_EXT
    context: int = 0
    if b"EGL_EXT_create_context_robustness" in _extensions(api.eglQueryString, display):
        context = api.eglCreateContext(display, config, None, _attributes(*version, *resets))
    context = context or api.eglCreateContext(display, config, None, _attributes(*version))
    _require(api, context, "create an OpenGL ES 3.1 context")
    return context


def _require(api: Api, succeeded: object, step: str) -> None:
    if not succeeded:
        raise UnavailableError(f"EGL cannot {step} (error {api.eglGetError():#x})")


def _attributes(*pairs: int) -> Array[c_int]:
    return (c_int * (len(pairs) + 1))(*pairs, c.EGL_NONE)


def _extensions(query: Callable[[int | None, int], bytes | None], owner: int | None) -> list[bytes]:
    return (query(owner, c.EGL_EXTENSIONS) or b"").split()
