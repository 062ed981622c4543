"""An OpenCL device, as the scheduler sees it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from transom.backends.device import Device, Launch, Memos, UnsupportedError
from transom.backends.opencl import recorders
from transom.backends.opencl.buffers import BufferPool
from transom.backends.opencl.executor import Executor
from transom.backends.opencl.layout import View
from transom.backends.opencl.recorders.movement import copy
from transom.backends.opencl.script import RECORDERS, Script
from transom.backends.opencl.traits import Traits
from transom.backends.opencl.transfer import Transfers
from transom.backends.reference import raise_fault
from transom.core.dtypes import HostArray
from transom.core.spec import Shape
from transom.core.storage import DeviceArray
from transom.core.threads import thread_budget
from transom.ops.linalg.gemmlowp_stages import MatrixReduction
from transom.ops.lines import LineKernel
from transom.ops.operation import Call
from transom.ops.reduce.totals import Reduction

_LARGEST_BUFFER_BYTES = (1 << 31) - (1 << 20)
"""Keeps every index below 2^31, with room for the work-items that start past the end."""
_LEAST_SLICED_WORK = 1 << 24
_LONGEST_LINES = {LineKernel: 1 << 23, MatrixReduction: 1 << 25}
"""On a CPU a shape that leaves most work-items idle takes a hundred times its estimate."""
_SCRIPTS_PER_LAUNCH = 8
_CPU_WARM_UP_KERNELS = 6
"""About five seconds of PoCL's. A count, so that one warm-up's cache serves all of the next."""


class OpenclDevice(Device):
    backend = "opencl"

    def __init__(self, device_id: str, handle: cl.Device, traits: Traits) -> None:
        self.id = device_id
        self.name = handle.name.strip()
        self.shares_cpu = traits.is_cpu
        self._handle = handle
        context, capacity = cl.Context([handle]), handle.global_mem_size
        self.shares_memory = traits.is_cpu or bool(handle.host_unified_memory)
        # A window gets a quarter: two may be in flight, and kernels need scratch.
        self.memory_bytes = capacity // 4
        largest = min(handle.max_mem_alloc_size, _LARGEST_BUFFER_BYTES)
        self.buffer_bytes = largest
        idle_limit = min(capacity // 8, self.most_idle_bytes)
        self.pool = BufferPool(cl.CommandQueue(context), capacity, largest, idle_limit)
        self.executor = Executor(context, traits)
        self._transfers = Transfers(context, thread_budget(), self.shares_memory)

    def describe(self) -> dict[str, Any]:
        handle, traits = self._handle, self.executor.traits
        return {
            "isa": traits.path,
            "paths": list(traits.paths),
            "platform": handle.platform.name,
            "driver": handle.driver_version,
            "type": "cpu" if traits.is_cpu else "gpu",
            "compute_units": traits.compute_units,
            "memory_bytes": self.pool.capacity,
            "subnormals": traits.subnormals,
            "f16_subnormals": traits.f16_subnormals,
            "fma": traits.fma,
            "f64": traits.f64,
        }

    def takes_whole(self, call: Call[Any]) -> bool:
        """Launching a reduction's phases apart would take longer than running them."""
        return isinstance(call.params, Reduction) and not call.params.is_composite

    def prepare(self, call: Call[Any]) -> Launch:
        record, traits = RECORDERS.find(call.operation), self.executor.traits
        traits.check(call)
        if self.shares_cpu:
            _refuse_long_lines(call)
        scripts: dict[Hashable, Script] = {}
        work = max(call.operation.ops(call), call.operation.traffic(call))
        is_sliced = self.shares_cpu and work >= _LEAST_SLICED_WORK

        def run(inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray], memos: Memos) -> int:
            arrays = (*inputs, *outputs)
            layouts = tuple([(array.strides, array.offset) for array in arrays])
            script = scripts.get(layouts)
            if script is None:
                script, views = Script(self, len(arrays), is_sliced=is_sliced), _views(arrays)
                record(script, call, views[: len(inputs)], views[len(inputs) :])
                if len(scripts) >= _SCRIPTS_PER_LAUNCH:
                    scripts.clear()
                scripts[layouts] = script
            blocks = [array.buffer for array in arrays]
            script.replay(blocks, memos)
            if script.waits:
                self.synchronize()
            if script.fault is not None and script.is_set(script.fault, blocks):
                raise_fault(call, inputs)
            return 1

        return Launch(recorders.implementation(call, traits), run)

    def warm_up(self) -> None:
        """Build the usual kernels. A device on the host's cores stops early, as `auto` skips it."""
        kernels = recorders.usual_kernels(self.executor.traits)
        for kernel in kernels[: _CPU_WARM_UP_KERNELS if self.shares_cpu else None]:
            self.executor.warm_up(kernel)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        block = self.pool.take(math.prod(shape) * dtype.itemsize)
        return DeviceArray.dense(self, block, shape, dtype)

    def upload(self, source: HostArray) -> DeviceArray:
        self.executor.timeline.mark()  # what follows an upload is usually the next job
        block = self.pool.take_unused(source.nbytes)
        if source.size:
            self._transfers.write(block.buffer, source)
        return DeviceArray.dense(self, block, source.shape, source.dtype)

    def download(self, source: DeviceArray, target: HostArray) -> None:
        if not target.size:
            return
        if not source.is_dense:
            dense, script = self.allocate(source.shape, source.dtype), Script(self, 2)
            strided, packed = _views([source, dense])
            copy(script, strided, packed)
            script.replay([source.buffer, dense.buffer], ())
            source = dense
        source.buffer.settle()
        self._transfers.read(source.buffer.buffer, source.offset, target)

    def synchronize(self) -> None:
        self.executor.queue.finish()


def _refuse_long_lines(call: Call[Any]) -> None:
    """One group works through a whole line, and nothing can stop it meanwhile."""
    for kind, most in _LONGEST_LINES.items():
        if isinstance(call.operation, kind) and call.inputs[0].shape[call.params.axis] > most:
            raise UnsupportedError(f"an axis of over {most:,} elements would hold it for too long")


def _views(arrays: Sequence[DeviceArray]) -> list[View]:
    views = []
    for slot, array in enumerate(arrays):
        size = array.dtype.itemsize
        strides = tuple(stride // size for stride in array.strides)
        views.append(View(slot, array.dtype, array.shape, strides, array.offset // size))
    return views
