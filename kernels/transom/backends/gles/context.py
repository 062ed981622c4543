"""An ES 3.1 context and what is done with it. Only its own thread may call these methods."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_uint
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from transom.backends.gles import binding as c
from transom.backends.gles.binding import Api
from transom.backends.gles.commands import MAX_OPERANDS, Dispatch
from transom.backends.gles.egl import current_context
from transom.backends.gles.programs import Program
from transom.core.dtypes import HostArray

_BARRIER = c.GL_SHADER_STORAGE_BARRIER_BIT | c.GL_BUFFER_UPDATE_BARRIER_BIT
_SETTERS = {
    c.GL_BOOL: ("glUniform1uiv", 4),
    c.GL_INT: ("glUniform1iv", 4),
    c.GL_INT_VEC2: ("glUniform2iv", 8),
    c.GL_INT_VEC3: ("glUniform3iv", 12),
    c.GL_UNSIGNED_INT: ("glUniform1uiv", 4),
    c.GL_UNSIGNED_INT_VEC2: ("glUniform2uiv", 8),
    c.GL_UNSIGNED_INT_VEC3: ("glUniform3uiv", 12),
    c.GL_UNSIGNED_INT_VEC4: ("glUniform4uiv", 16),
}
"""The call that sets a uniform of each type, and the bytes that one value takes."""
_Mapping = ctypes.c_char * sys.maxsize
"""One type for every mapping: ctypes would make, and keep, a new one for each size."""


class Properties(NamedTuple):
    """What the driver says of itself."""

    vendor: str
    renderer: str
    version: str
    block_bytes: int
    groups: int


class _Uniform(NamedTuple):
    name: str
    location: int
    setter: Callable[[int, int, bytes], None]
    value_bytes: int


@dataclass(slots=True)
class _Linked:
    name: int
    uniforms: list[_Uniform]
    values: Mapping[str, bytes]
    """What the uniforms hold now."""

    def set_uniforms(self, values: Mapping[str, bytes]) -> None:
        previous, self.values = self.values, {}
        for name, location, setter, value_bytes in self.uniforms:
            if (value := values[name]) != previous.get(name):
                setter(location, len(value) // value_bytes, value)
        self.values = values


class Context:
    def __init__(self, api: Api, display: int) -> None:
        self._gl = api
        self._display = display
        self._linked: dict[Program, _Linked] = {}
        self._in_use: _Linked | None = None
        self._bound = [0] * MAX_OPERANDS
        self._is_flushed = True
        self._tells_of_resets = False
        self._is_lost = False
        self._cleanup = contextlib.ExitStack()

    def open(self) -> Properties:
        gl = self._gl
        self._cleanup.enter_context(current_context(gl, self._display))
        self._cleanup.callback(gl.glFinish)
        block_bytes, groups = c_int64(), c_int64()
        gl.glGetInteger64v(c.GL_MAX_SHADER_STORAGE_BLOCK_SIZE, byref(block_bytes))
        gl.glGetInteger64i_v(c.GL_MAX_COMPUTE_WORK_GROUP_COUNT, 0, byref(groups))
        self._check("reading the limits")
        vendor, renderer, version, extensions = (
            gl.glGetString(name).decode(errors="replace")
            for name in (c.GL_VENDOR, c.GL_RENDERER, c.GL_VERSION, c.GL_EXTENSIONS)
        )
        self._tells_of_resets = "GL_EXT_robustness" in extensions.split()
        return Properties(vendor, renderer, version, block_bytes.value, groups.value)

    def close(self) -> None:
        self._cleanup.close()

    def create_buffer(self, nbytes: int, usage: int) -> int:
        name = c_uint()
        self._gl.glGenBuffers(1, byref(name))
        self._gl.glBindBuffer(c.GL_COPY_WRITE_BUFFER, name)
        self._gl.glBufferData(c.GL_COPY_WRITE_BUFFER, nbytes, None, usage)
        try:
            self._check(f"allocating {nbytes:,} bytes")
        except MemoryError:
            self.delete_buffer(name.value)
            raise
        return name.value

    def delete_buffer(self, name: int) -> None:
        self._gl.glDeleteBuffers(1, byref(c_uint(name)))
        self._bound = [0] * MAX_OPERANDS  # the name may be given to a new buffer

    def write(self, source: HostArray, staging: int, target: int) -> None:
        """Copy a host array to the start of a buffer."""
        access = c.GL_MAP_WRITE_BIT | c.GL_MAP_INVALIDATE_BUFFER_BIT
        with self._mapped(staging, source, access) as mapped:
            np.copyto(mapped, source)
        self._copy(staging, 0, target, source.nbytes)

    def read(self, source: int, offset: int, staging: int, target: HostArray) -> None:
        """Fill a host array from dense bytes of a buffer."""
        self._copy(source, offset, staging, target.nbytes)
        with self._mapped(staging, target, c.GL_MAP_READ_BIT) as mapped:
            np.copyto(target, mapped)
        self._check_for_reset()

    def run(self, dispatches: Sequence[Dispatch], buffers: Sequence[int]) -> None:
        """Start the dispatches, each of which sees what the earlier ones wrote."""
        gl, bound = self._gl, self._bound
        for program, slots, values, groups in dispatches:
            linked = self._linked.get(program) or self._link(program)
            if linked is not self._in_use:
                gl.glUseProgram(linked.name)
                self._in_use = linked
            if values is not linked.values:
                linked.set_uniforms(values)
            for binding, slot in enumerate(slots):
                if bound[binding] != buffers[slot]:
                    bound[binding] = buffers[slot]
                    gl.glBindBufferBase(c.GL_SHADER_STORAGE_BUFFER, binding, buffers[slot])
            gl.glDispatchCompute(groups, 1, 1)
            gl.glMemoryBarrier(_BARRIER)
        self._is_flushed = False
        self._check("a dispatch")

    def flush(self) -> None:
        """Have the device begin what the driver may still be holding back."""
        if not self._is_flushed:
            self._is_flushed = True
            self._gl.glFlush()

    def build(self, program: Program, spare_buffer: int) -> None:
        """Link a program and run it on an empty grid, since drivers compile at the first run."""
        if program not in self._linked:
            zeros = {each.name: bytes(each.value_bytes) for each in self._link(program).uniforms}
            self.run([Dispatch(program, (0,) * MAX_OPERANDS, zeros, 1)], [spare_buffer])

    def finish(self) -> None:
        self._gl.glFinish()
        self._check("waiting for the device")
        self._check_for_reset()

    def _link(self, program: Program) -> _Linked:
        gl, source, status = self._gl, c_char_p(program.source.encode()), c_int()
        name = gl.glCreateShaderProgramv(c.GL_COMPUTE_SHADER, 1, byref(source))
        gl.glGetProgramiv(name, c.GL_LINK_STATUS, byref(status))
        self._check(f"compiling {program.name}")
        if not status.value:
            log = ctypes.create_string_buffer(4096)
            gl.glGetProgramInfoLog(name, len(log), None, log)
            raise RuntimeError(f"{program.name} does not compile: {log.value.decode('latin-1')}")
        self._linked[program] = _Linked(name, list(self._active_uniforms(name)), {})
        return self._linked[program]

    def _active_uniforms(self, program: int) -> Iterator[_Uniform]:
        gl, count, length, kind = self._gl, c_int(), c_int(), c_uint()
        name = ctypes.create_string_buffer(256)
        gl.glGetProgramiv(program, c.GL_ACTIVE_UNIFORMS, byref(count))
        for index in range(count.value):
            gl.glGetActiveUniform(program, index, len(name), None, byref(length), byref(kind), name)
            location = gl.glGetUniformLocation(program, name)
            setter, value_bytes = _SETTERS[kind.value]
            label = name.value.decode().removesuffix("[0]")
            yield _Uniform(label, location, getattr(gl, setter), value_bytes)

    def _copy(self, source: int, offset: int, target: int, nbytes: int) -> None:
        gl = self._gl
        gl.glBindBuffer(c.GL_COPY_READ_BUFFER, source)
        gl.glBindBuffer(c.GL_COPY_WRITE_BUFFER, target)
        gl.glCopyBufferSubData(c.GL_COPY_READ_BUFFER, c.GL_COPY_WRITE_BUFFER, offset, 0, nbytes)
        self._check("a transfer")

    @contextlib.contextmanager
    def _mapped(self, buffer: int, like: HostArray, access: int) -> Iterator[HostArray]:
        gl = self._gl
        gl.glBindBuffer(c.GL_COPY_READ_BUFFER, buffer)
        address = gl.glMapBufferRange(c.GL_COPY_READ_BUFFER, 0, like.nbytes, access)
        if address is None:
            self._check("mapping a buffer")
            raise MemoryError(f"the GLES driver cannot map {like.nbytes:,} bytes")
        memory = memoryview(_Mapping.from_address(address))
        try:
            yield np.ndarray(like.shape, like.dtype, memory)
        finally:
            is_intact = gl.glUnmapBuffer(c.GL_COPY_READ_BUFFER)
        if not is_intact:
            raise RuntimeError("the GLES driver lost a buffer while it was mapped")

    def _check_for_reset(self) -> None:
        """`GL_EXT_robustness` has no error code for one, and reports it only while it lasts."""
        if self._tells_of_resets and self._gl.glGetGraphicsResetStatusEXT():
            self._is_lost = True
        if self._is_lost:
            raise RuntimeError("the GPU was reset, and the GLES context is lost")

    def _check(self, action: str) -> None:
        errors: list[int] = []
        # A driver may hold several at once, and one left behind would be blamed on the next job.
        while (error := self._gl.glGetError()) and error not in errors:
            errors.append(error)
        if c.GL_OUT_OF_MEMORY in errors:
            raise MemoryError(f"the GLES device ran out of memory in {action}")
        if errors:
            raise RuntimeError(f"GLES error {errors[0]:#06x} in {action}")
