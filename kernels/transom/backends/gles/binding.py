"""The few EGL and OpenGL ES calls that the backend makes, through ctypes."""

from __future__ import annotations

import contextlib
import ctypes
from ctypes import c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from typing import Any

from transom.core.devices import UnavailableError

EGL_LIBRARY = "libEGL.so.1"
GLES_LIBRARY = "libGLESv2.so.2"

EGL_PBUFFER_BIT = 0x1
EGL_SURFACE_TYPE = 0x3033
EGL_NONE = 0x3038
EGL_RENDERABLE_TYPE = 0x3040
EGL_EXTENSIONS = 0x3055
EGL_HEIGHT = 0x3056
EGL_WIDTH = 0x3057
EGL_CONTEXT_MAJOR_VERSION = 0x3098
EGL_OPENGL_ES_API = 0x30A0
EGL_CONTEXT_MINOR_VERSION = 0x30FB
EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT = 0x3138
EGL_PLATFORM_DEVICE_EXT = 0x313F
EGL_LOSE_CONTEXT_ON_RESET_EXT = 0x31BF
EGL_OPENGL_ES3_BIT = 0x40

GL_MAP_READ_BIT = 0x1
GL_MAP_WRITE_BIT = 0x2
GL_MAP_INVALIDATE_BUFFER_BIT = 0x8
GL_BUFFER_UPDATE_BARRIER_BIT = 0x200
GL_SHADER_STORAGE_BARRIER_BIT = 0x2000
GL_OUT_OF_MEMORY = 0x0505
GL_INT = 0x1404
GL_UNSIGNED_INT = 0x1405
GL_VENDOR = 0x1F00
GL_RENDERER = 0x1F01
GL_VERSION = 0x1F02
GL_EXTENSIONS = 0x1F03
GL_STREAM_DRAW = 0x88E0
GL_STREAM_READ = 0x88E1
GL_STATIC_COPY = 0x88E6
GL_INT_VEC2 = 0x8B53
GL_INT_VEC3 = 0x8B54
GL_BOOL = 0x8B56
GL_LINK_STATUS = 0x8B82
GL_ACTIVE_UNIFORMS = 0x8B86
GL_UNSIGNED_INT_VEC2 = 0x8DC6
GL_UNSIGNED_INT_VEC3 = 0x8DC7
GL_UNSIGNED_INT_VEC4 = 0x8DC8
GL_COPY_READ_BUFFER = 0x8F36
GL_COPY_WRITE_BUFFER = 0x8F37
GL_SHADER_STORAGE_BUFFER = 0x90D2
GL_MAX_SHADER_STORAGE_BLOCK_SIZE = 0x90DE
GL_COMPUTE_SHADER = 0x91B9
GL_MAX_COMPUTE_WORK_GROUP_COUNT = 0x91BE

# A signature is the result type, then the argument types.
_EGL_CORE: dict[str, tuple[Any, ...]] = {
    "eglBindAPI": (c_uint, c_uint),
    "eglChooseConfig": (c_uint, c_void_p, c_void_p, c_void_p, c_int, c_void_p),
    "eglCreateContext": (c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "eglCreatePbufferSurface": (c_void_p, c_void_p, c_void_p, c_void_p),
    "eglDestroyContext": (c_uint, c_void_p, c_void_p),
    "eglDestroySurface": (c_uint, c_void_p, c_void_p),
    "eglGetDisplay": (c_void_p, c_void_p),
    "eglGetError": (c_int,),
    "eglGetProcAddress": (c_void_p, c_char_p),
    "eglInitialize": (c_uint, c_void_p, c_void_p, c_void_p),
    "eglMakeCurrent": (c_uint, c_void_p, c_void_p, c_void_p, c_void_p),
    "eglQueryString": (c_char_p, c_void_p, c_int),
    "eglReleaseThread": (c_uint,),
}
_MAY_WAIT: dict[str, tuple[Any, ...]] = {
    "eglGetPlatformDisplayEXT": (c_void_p, c_uint, c_void_p, c_void_p),
    "eglQueryDeviceStringEXT": (c_char_p, c_void_p, c_int),
    "eglQueryDevicesEXT": (c_uint, c_int, c_void_p, c_void_p),
    "glBufferData": (None, c_uint, c_ssize_t, c_void_p, c_uint),
    "glCopyBufferSubData": (None, c_uint, c_uint, c_ssize_t, c_ssize_t, c_ssize_t),
    "glCreateShaderProgramv": (c_uint, c_uint, c_int, c_void_p),
    "glDeleteBuffers": (None, c_int, c_void_p),
    "glDispatchCompute": (None, c_uint, c_uint, c_uint),
    "glFinish": (None,),
    "glFlush": (None,),
    "glGetActiveUniform": (None, c_uint, c_uint, c_int, *[c_void_p] * 4),
    "glGetInteger64i_v": (None, c_uint, c_uint, c_void_p),
    "glGetInteger64v": (None, c_uint, c_void_p),
    "glGetProgramInfoLog": (None, c_uint, c_int, c_void_p, c_void_p),
    "glGetProgramiv": (None, c_uint, c_uint, c_void_p),
    "glMapBufferRange": (c_void_p, c_uint, c_ssize_t, c_ssize_t, c_uint),
    "glUnmapBuffer": (ctypes.c_ubyte, c_uint),
}
# These keep the GIL: winning it back from a busy thread would take far longer than they do.
_IMMEDIATE: dict[str, tuple[Any, ...]] = {
    "glBindBuffer": (None, c_uint, c_uint),
    "glBindBufferBase": (None, c_uint, c_uint, c_uint),
    "glGenBuffers": (None, c_int, c_void_p),
    "glGetError": (c_uint,),
    "glGetGraphicsResetStatusEXT": (c_uint,),
    "glGetString": (c_char_p, c_uint),
    "glGetUniformLocation": (c_int, c_uint, c_char_p),
    "glMemoryBarrier": (None, c_uint),
    "glUseProgram": (None, c_uint),
    **{
        f"glUniform{kind}v": (None, c_int, c_int, c_char_p)
        for kind in ("1i", "2i", "3i", "1ui", "2ui", "3ui", "4ui")
    },
}


class Api:
    """The calls as attributes, each looked up on first use."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(EGL_LIBRARY)
        except OSError as error:
            raise UnavailableError(f"EGL is not installed: {error}") from error

    def __getattr__(self, name: str) -> Any:
        if name in _EGL_CORE:
            function = ctypes.CFUNCTYPE(*_EGL_CORE[name])((name, self._library))
        elif name in _IMMEDIATE:
            function = ctypes.PYFUNCTYPE(*_IMMEDIATE[name])(self._address(name))
        elif name in _MAY_WAIT:
            function = ctypes.CFUNCTYPE(*_MAY_WAIT[name])(self._address(name))
        else:
            raise AttributeError(name)
        setattr(self, name, function)
        return function

    def _address(self, name: str) -> int:
        address: int | None = self.eglGetProcAddress(name.encode())
        if address is None:  # before EGL 1.5, that call need only know extensions
            with contextlib.suppress(OSError, AttributeError):
                address = ctypes.cast(ctypes.CDLL(GLES_LIBRARY)[name], c_void_p).value
        if address is None:
            raise UnavailableError(f"the EGL driver does not provide {name}")
        return address
