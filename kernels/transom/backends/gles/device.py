"""A GLES device: takes calls from any thread and hands their dispatches to the context's."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.backends.device import Device, Launch, Memos, UnsupportedError
from transom.backends.gles import binding, elementwise, gemmlowp, integral_image, reduce
from transom.backends.gles.buffers import Buffer, BufferPool, Contents
from transom.backends.gles.commands import VECTOR_BYTES, CommandList, Dispatch, Limits
from transom.backends.gles.context import Context
from transom.backends.gles.egl import Display, find_displays
from transom.backends.gles.programs import Program
from transom.backends.gles.view import View
from transom.backends.gles.worker import FORKED, Worker
from transom.backends.reference import raise_fault
from transom.core.cache import BoundedCache
from transom.core.devices import UnavailableError
from transom.core.dtypes import HostArray
from transom.core.spec import Shape
from transom.core.storage import DeviceArray, to_host
from transom.ops.operation import Call
from transom.ops.reduce.phases import is_simple_reduction

Writer: TypeAlias = Callable[[CommandList, Any, Sequence[View]], None]
"""Adds a call's dispatches to a command list, given views of its inputs and then its outputs."""

_WRITERS: dict[str, Writer] = {
    "add": elementwise.add,
    "concatenate": elementwise.assemble,
    "depth_concatenate": elementwise.assemble,
    "reduce": reduce.reduce,
    "reduce_partial": reduce.reduce,
    "reduce_combine": reduce.reduce,
    "reduce_check": reduce.check,
    "integral_image": integral_image.integral_image,
    "gemmlowp": gemmlowp.gemmlowp,
    "gemmlowp_matrix_a_reduction": reduce.sum_matrix,
    "gemmlowp_matrix_b_reduction": reduce.sum_matrix,
    "gemmlowp_offset_contribution": gemmlowp.offset_contribution,
    "gemmlowp_output_stage": gemmlowp.output_stage,
    "add_halves": gemmlowp.output_stage,
}
_SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swiftshader")
_CACHED_COMMAND_BYTES = 32 << 20
_DISPATCH_BYTES = 2048
"""About what a dispatch, or an operand, adds to a cached command list."""


class _Ready(NamedTuple):
    """A command list, with its tables on the device."""

    dispatches: list[Dispatch]
    extras: list[int | Buffer]


class GlesDevice(Device):
    backend = "gles"

    def __init__(self, index: int, api: binding.Api, display: Display, limits: Limits) -> None:
        self._context = Context(api, display.handle)
        self._worker = Worker(on_idle=self._context.flush, on_stop=self._context.close)
        try:
            self._properties = found = self._worker.call(self._context.open)
        except BaseException:
            self._worker.stop()
            raise
        self.id = f"gles:{index}"
        self.name = found.renderer
        self.shares_cpu = any(name in found.renderer.lower() for name in _SOFTWARE_RENDERERS)
        # ES cannot say how much memory a device has. Those that this backend is for use the host's.
        share_of_host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
        largest = min(limits.buffer_bytes, found.block_bytes, share_of_host)
        self.buffer_bytes = largest - largest % VECTOR_BYTES
        self.memory_bytes = min(3 * self.buffer_bytes, share_of_host)
        self._limits = limits._replace(
            buffer_bytes=self.buffer_bytes,
            groups=min(limits.groups, found.groups - 1),  # the reference page excludes the limit
            scratch_bytes=min(limits.scratch_bytes, self.buffer_bytes),
        )
        # Transfers pass through buffers of their own: a driver may move a buffer that is mapped
        # to host memory, where shaders then reach it slowly.
        self._storage = self._pool(binding.GL_STATIC_COPY, self.memory_bytes // 3)
        self._uploads = self._pool(binding.GL_STREAM_DRAW, self.memory_bytes // 12)
        self._downloads = self._pool(binding.GL_STREAM_READ, self.memory_bytes // 12)
        self._ready: BoundedCache[_Ready] = BoundedCache(_CACHED_COMMAND_BYTES)
        self._unreported: Exception | None = None

    def describe(self) -> dict[str, Any]:
        return {
            "vendor": self._properties.vendor,
            "version": self._properties.version,
            "buffer_bytes": self.buffer_bytes,
        }

    def takes_whole(self, call: Call[Any]) -> bool:
        return is_simple_reduction(call) and not call.params.rounds

    def prepare(self, call: Call[Any]) -> Launch:
        name = call.operation.name
        if not self._worker.is_in_own_process:
            raise UnsupportedError(FORKED)
        if name not in _WRITERS:
            raise UnsupportedError(
                f"it has no shader for {name}; it runs add, reduce, integral_image, concatenate, "
                "depth_concatenate, and gemmlowp with its stages"
            )

        if name == "add" and call.output.dtype == "qsymm16" and call.params["rounding"] != "acl":
            raise UnsupportedError("it has no shader for ONNX's rounding of qsymm16")
        is_wide = any(spec.dtype.itemsize == 8 for spec in call.inputs)
        if is_wide and name in ("add", "reduce", "reduce_partial"):
            raise UnsupportedError(f"it has no 64-bit types to {name.removesuffix('_partial')}")

        def run(inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray], _: Memos) -> int:
            self._launch(_WRITERS[name], call, inputs, outputs)
            return 1

        def check(inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray], _: Memos) -> int:
            faults = self.allocate(call.output.shape, np.dtype(np.uint8))
            self._launch(_WRITERS[name], call, inputs, [*outputs, faults])
            if to_host(faults).any():
                raise_fault(call, inputs)
            return 1

        return Launch(f"{name}_glsl", check if name == "reduce_check" else run)

    def warm_up(self) -> None:
        spare = self._storage.take(0)
        for program in Program:  # one at a time, so that calls can pass in between
            self._worker.call(self._context.build, program, spare.contents.name)
        self.synchronize()

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        buffer = self._storage.take(math.prod(shape) * dtype.itemsize)
        return DeviceArray.dense(self, buffer, shape, dtype)

    def upload(self, source: HostArray) -> DeviceArray:
        array = self.allocate(source.shape, source.dtype)
        if source.size:
            self._worker.call(self._write, source, self._uploads.take(source.nbytes), array.buffer)
        return array

    def download(self, source: DeviceArray, target: HostArray) -> None:
        if not source.size:
            return
        if not source.is_dense:
            scattered, source = source, self.allocate(source.shape, source.dtype)
            self._launch(_gather, None, [scattered], [source])
        self._worker.call(self._read, source, self._downloads.take(source.nbytes), target)

    def synchronize(self) -> None:
        if self._worker.is_in_own_process:  # a fork has started nothing here
            self._worker.call(self._finish)

    def close(self) -> None:
        """Finish what is queued and destroy the context. Leaving the process does this too."""
        self._worker.stop()

    def _pool(self, usage: int, idle_limit: int) -> BufferPool:
        if self.shares_cpu:
            idle_limit = min(idle_limit, self.most_idle_bytes // 3)
        return BufferPool(self._worker, self._context, usage, self.buffer_bytes, idle_limit)

    def _launch(
        self,
        write: Writer,
        call: object,
        inputs: Sequence[DeviceArray],
        outputs: Sequence[DeviceArray],
    ) -> None:
        arrays = (*inputs, *outputs)
        key = call, *[(each.dtype, each.shape, each.strides, each.offset) for each in arrays]
        dispatches, extras = self._ready.get(key) or self._make_ready(key, write, call, arrays)
        buffers = [array.buffer for array in arrays]
        buffers += [
            self._storage.take(extra) if isinstance(extra, int) else extra for extra in extras
        ]
        contents = [buffer.contents for buffer in buffers]
        self._worker.post(self._run, dispatches, contents, contents[len(inputs) : len(arrays)])

    def _make_ready(
        self, key: Hashable, write: Writer, call: object, arrays: Sequence[DeviceArray]
    ) -> _Ready:
        commands = CommandList(len(arrays), self._limits)
        views = [
            View(slot, array.dtype.itemsize, array.shape, array.strides, array.offset)
            for slot, array in enumerate(arrays)
        ]
        write(commands, call, views)
        extras: list[int | Buffer] = []
        weight = _DISPATCH_BYTES * (len(commands.dispatches) + len(arrays))
        for extra in commands.extras:
            extras.append(extra if isinstance(extra, int) else self.upload(extra).buffer)
            weight += 0 if isinstance(extra, int) else extra.nbytes
        return self._ready.put(key, _Ready(commands.dispatches, extras), weight)

    # The rest runs on the context's thread.

    def _run(
        self, dispatches: list[Dispatch], buffers: list[Contents], outputs: list[Contents]
    ) -> None:
        """Nobody waits for this, so a failure is left with the outputs for whoever reads them."""
        try:
            for buffer in buffers:
                buffer.check()
            self._context.run(dispatches, [buffer.name for buffer in buffers])
        except Exception as error:
            self._unreported = error.with_traceback(None)
            for output in outputs:
                output.failure = self._unreported

    def _write(self, source: HostArray, staging: Buffer, target: Buffer) -> None:
        self._context.write(source, staging.contents.name, target.contents.name)

    def _read(self, source: DeviceArray, staging: Buffer, target: HostArray) -> None:
        contents = source.buffer.contents
        if contents.failure is self._unreported:
            self._unreported = None
        contents.check()
        self._context.read(contents.name, source.offset, staging.contents.name, target)

    def _finish(self) -> None:
        self._context.finish()
        failure, self._unreported = self._unreported, None
        if failure is not None:
            raise copy.copy(failure)


def _gather(commands: CommandList, call: None, views: Sequence[View]) -> None:
    commands.copy(*views)


def is_software_only() -> bool:
    """Whether EGL lists no GPU. It says so without loading a renderer."""
    return all(display.is_software for display in find_displays(binding.Api()))


def open_devices(limits: Limits | None = None) -> list[GlesDevice]:
    """A device per GPU with ES 3.1, or a software renderer if there is none."""
    if not Worker.is_in_own_process:
        raise UnavailableError(FORKED)
    api = binding.Api()
    devices: list[GlesDevice] = []
    reasons = []
    for display in find_displays(api):
        if devices and display.is_software:
            break
        try:
            devices.append(GlesDevice(len(devices), api, display, limits or Limits()))
        except (UnavailableError, RuntimeError) as error:
            reasons.append(str(error))
    if not devices:
        raise UnavailableError(
            "; ".join(reasons) or "EGL is installed, but no driver offers a device"
        )
    return devices
