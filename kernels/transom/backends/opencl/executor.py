"""A device's compute queue, and the programs that are built for it."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from transom.backends.opencl.buffers import Block
from transom.backends.opencl.layout import ceil_div
from transom.backends.opencl.source import Fields, Kernel, load_source
from transom.backends.opencl.traits import Traits

_LONGEST_GRID_SIDE = 32768
"""CUDA allows 65,535 groups a side, and from there on PoCL would compile a kernel again."""
_SCRIPTS_PER_CHECKPOINT = 128
"""The host runs at most twice this far ahead, which bounds the driver's queue."""

_building = threading.Lock()


class Step(NamedTuple):
    """One launch, but for its buffers. A slot of None is a buffer that the launch does not use."""

    kernel: Any
    grid: tuple[int, int, int]
    group: tuple[int, int, int]
    slots: tuple[int | None, ...]
    arguments: bytes


class Executor:
    """Runs steps in the order in which threads hand them in."""

    def __init__(self, context: cl.Context, traits: Traits) -> None:
        self.traits = traits
        self.queue = cl.CommandQueue(context)
        self.kernels: dict[Kernel, cl.Kernel] = {}
        self._programs: dict[tuple[str, tuple[str, ...]], cl.Program] = {}
        self._lock = threading.Lock()
        self._scripts = 0
        self._latest: cl.Event | None = None
        self._checkpoint: cl.Event | None = None
        weakref.finalize(self, _drain, self.queue, os.getpid())

    def step(
        self, kernel: Kernel, groups: int, slots: Sequence[int | None], fields: Fields
    ) -> Step:
        """A launch of `groups` groups. The kernel is built now if it has not been."""
        depth = max(ceil_div(groups, _LONGEST_GRID_SIDE), 1)
        grid = (kernel.group_size, max(ceil_div(groups, depth), 1), depth)
        arguments = load_source(kernel.file).pack(kernel.name, {"groups": groups, **fields})
        built = self.kernels.get(kernel) or self._build(kernel, len(arguments))
        return Step(built, grid, (kernel.group_size, 1, 1), tuple(slots), arguments)

    def run(self, steps: Sequence[Step], blocks: Sequence[Block]) -> None:
        """Queue steps on the blocks that their slots number."""
        overdue = None
        with self._lock:  # a kernel object holds its arguments until it is queued
            try:
                for kernel, grid, group, slots, arguments in steps:
                    buffers = [None if slot is None else blocks[slot].buffer for slot in slots]
                    self._latest = kernel(self.queue, grid, group, *buffers, arguments)
            except cl.MemoryError as error:
                raise MemoryError(f"the device has no room for a launch: {error}") from error
            finally:  # the steps before one that failed still run
                for block in blocks:
                    block.last_use = self._latest
            self._scripts += 1
            if self._scripts % _SCRIPTS_PER_CHECKPOINT == 0:
                overdue, self._checkpoint = self._checkpoint, self._latest
            self.queue.flush()
        if overdue is not None:
            overdue.wait()

    def warm_up(self, kernel: Kernel) -> None:
        """Build a kernel and launch it on nothing, since some drivers compile only then."""
        buffers = load_source(kernel.file).signature(kernel.name).buffers
        self.run([self.step(kernel, 0, [None] * buffers, {})], [])
        self.queue.finish()

    def _build(self, kernel: Kernel, argument_bytes: int) -> cl.Kernel:
        source, options = load_source(kernel.file), self._options(kernel)
        with _building, warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers always log a line
            if (kernel.file, options) not in self._programs:
                program = cl.Program(self.queue.context, source.text).build(options)
                self._programs[kernel.file, options] = program
            built = cl.Kernel(self._programs[kernel.file, options], kernel.name)
            # A kernel that needs many registers may get smaller groups than the device's largest.
            largest = built.get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, self.queue.device
            )
            if largest < kernel.group_size:
                raise RuntimeError(
                    f"the kernel {kernel.name} needs groups of {kernel.group_size} work-items, "
                    f"and the driver allows it {largest}"
                )
            # Told the types, pyopencl sets the arguments ten times faster.
            buffers = [None] * source.signature(kernel.name).buffers
            built.set_scalar_arg_dtypes([*buffers, np.dtype(f"V{argument_bytes}")])
            return self.kernels.setdefault(kernel, built)

    def _options(self, kernel: Kernel) -> tuple[str, ...]:
        flags = {"CPU_DEVICE": self.traits.is_cpu, "FUSED_MULTIPLY_ADD": self.traits.fma}
        return (
            f"-cl-std={kernel.language}",
            *(f"-D{name}" for name, on in flags.items() if on),
            *(f"-D{name}={value}" for name, value in kernel.macros),
        )


def _drain(queue: cl.CommandQueue, owner: int) -> None:
    """No driver may be unloaded while at work. A forked child lacks its threads, and would hang."""
    if os.getpid() == owner:
        with contextlib.suppress(cl.Error):
            queue.finish()
