"""What ES 3.1 and EGL allow a driver to do, though Mesa and NVIDIA's do not."""

import ctypes
import re
from types import SimpleNamespace

import pytest

from support import programs
from support.backends import CORE_KERNELS, run_on
from support.jobs import image, job_for
from support.programs import tool
from support.samples import samples
from transom.backends.gles import binding
from transom.backends.gles.commands import MAX_OPERANDS, Limits
from transom.backends.gles.context import Context
from transom.backends.gles.device import GlesDevice
from transom.backends.gles.egl import Display, find_displays
from transom.backends.gles.programs import MAX_AXES, Program
from transom.core.devices import UnavailableError
from transom.core.storage import to_host


@pytest.mark.parametrize("program", Program, ids=lambda program: program.name)
def test_the_reference_compiler_accepts_each_shader(program):
    command = tool("glslangValidator"), "--stdin", "-S", "comp", "-l"
    assert "WARNING" not in programs.run(*command, input=program.source).stdout


@pytest.mark.parametrize("program", Program, ids=lambda program: program.name)
def test_uniforms_fit_the_least_that_a_device_may_offer(program):
    arrays = re.findall(r"^uniform \w+ \w+(\[MAX_AXES])?;", program.source, re.MULTILINE)
    assert len(arrays) == program.source.count("\nuniform ")
    assert sum(4 * (MAX_AXES if array else 1) for array in arrays) <= 512  # none shares a vector


def test_a_dispatch_supplies_all_that_its_shader_declares(device, monkeypatch):
    """A driver may count as active what a shader never reads."""
    run, supplied = device._context.run, set()

    def record(dispatches, buffers):
        supplied.update((d.program, len(d.slots), frozenset(d.uniforms)) for d in dispatches)
        run(dispatches, buffers)

    monkeypatch.setattr(device._context, "run", record)
    for kernel in CORE_KERNELS:
        for _, request in samples(kernel, 30, budget=200, target="gles"):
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


class StrictDriver(binding.Api):
    """Has no contexts without a surface, and none that report a reset."""

    def __init__(self):
        super().__init__()
        create, make_current = self.eglCreateContext, self.eglMakeCurrent
        resets = binding.EGL_LOSE_CONTEXT_ON_RESET_EXT
        self.eglCreateContext = lambda *given: None if resets in given[-1] else create(*given)
        self.eglMakeCurrent = lambda display, draw, read, context: (
            0 if context and not draw else make_current(display, draw, read, context)
        )


def test_a_driver_that_needs_a_surface_and_refuses_robustness_still_computes():
    api, values = StrictDriver(), image(99)
    device = GlesDevice(0, api, find_displays(api)[0], Limits())
    held, out = device.upload(values), device.allocate(values.shape, values.dtype)
    call = job_for("add", values, values, policy="wrap").plan.call
    device.prepare(call).run([held, held], [out], [None, None])
    assert to_host(out).tolist() == (values + values).tolist()
    device.close()


def test_a_reset_that_raises_no_error_fails_every_later_wait():
    statuses = [0, 0x8253, 0]  # the driver falls silent once the reset is over
    gl = SimpleNamespace(
        glFinish=lambda: None,
        glGetError=lambda: 0,
        glGetGraphicsResetStatusEXT=lambda: statuses.pop(0),
    )
    context = Context(gl, 0)
    context._tells_of_resets = True
    context.finish()
    for _ in range(2):
        with pytest.raises(RuntimeError, match="was reset"):
            context.finish()


def test_a_call_that_egl_does_not_know_comes_from_the_gles_library(monkeypatch):
    monkeypatch.setattr(binding, "GLES_LIBRARY", binding.EGL_LIBRARY)  # one that is surely there
    api = binding.Api()
    api.eglGetProcAddress = lambda name: None
    exported = ctypes.CDLL(binding.EGL_LIBRARY).eglGetError
    assert api._address("eglGetError") == ctypes.cast(exported, ctypes.c_void_p).value
    with pytest.raises(UnavailableError, match="does not provide glAbsent"):
        api._address("glAbsent")
