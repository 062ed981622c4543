"""What ES 3.1 and EGL allow a driver to do, though Mesa and NVIDIA's do not."""

import ctypes
import re
from types import SimpleNamespace

import pytest

from support import programs
from support.backends import CORE_KERNELS, run_on
from support.programs import tool
from support.samples import samples
from transom.backends.device import UnavailableError
from transom.backends.gles import binding
from transom.backends.gles.commands import MAX_OPERANDS
from transom.backends.gles.context import Context
from transom.backends.gles.egl import Display, find_displays
from transom.backends.gles.programs import Program


@pytest.mark.parametrize("program", Program, ids=lambda program: program.name)
def test_the_reference_compiler_accepts_each_shader(program):
    command = tool("glslangValidator"), "--stdin", "-S", "comp", "-l"
    assert "WARNING" not in programs.run(*command, input=program.source).stdout


def test_a_dispatch_supplies_all_that_its_shader_declares(device, monkeypatch):
    """A driver may count as active what a shader never reads."""
    run, supplied = device._context.run, set()

    def record(dispatches, buffers):
        supplied.update((d.program, len(d.slots), frozenset(d.uniforms)) for d in dispatches)
        run(dispatches, buffers)

    monkeypatch.setattr(device._context, "run", record)
    for kernel in CORE_KERNELS:
        for _, request in samples(kernel, 30, budget=200):
            run_on("gles", kernel, request)
    assert supplied
    for program, buffers, uniforms in supplied:
        source = program.source
        assert set(re.findall(r"^uniform \w+ (\w+)", source, re.MULTILINE)) <= uniforms, program
        assert max(map(int, re.findall(r"binding = (\d)", source))) < buffers <= MAX_OPERANDS


def test_every_error_that_a_driver_holds_is_taken_at_once():
    held = [0x0502, binding.GL_OUT_OF_MEMORY]
    gl = SimpleNamespace(glFinish=lambda: None, glGetError=lambda: held.pop(0) if held else 0)
    context = Context(gl, 0)
    with pytest.raises(MemoryError):
        context.finish()
    context.finish()
    gl.glGetError = lambda: 0x0507  # a lost context says so for ever
    with pytest.raises(RuntimeError, match="0x0507"):
        context.finish()


def test_a_driver_that_lists_no_devices_gives_its_default_display():
    api = SimpleNamespace(
        eglQueryString=lambda *_: b"EGL_EXT_device_base EGL_EXT_platform_device",
        eglQueryDevicesEXT=lambda *_: 1,
        eglGetDisplay=lambda _: 7,
    )
    assert find_displays(api) == [Display(7, is_software=False)]


def test_a_call_that_egl_does_not_know_comes_from_the_gles_library(monkeypatch):
    monkeypatch.setattr(binding, "GLES_LIBRARY", binding.EGL_LIBRARY)  # one that is surely there
    api = binding.Api()
    api.eglGetProcAddress = lambda name: None
    exported = ctypes.CDLL(binding.EGL_LIBRARY).eglGetError
    assert api._address("eglGetError") == ctypes.cast(exported, ctypes.c_void_p).value
    with pytest.raises(UnavailableError, match="does not provide glAbsent"):
        api._address("glAbsent")
