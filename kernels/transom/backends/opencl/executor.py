"""A device's compute queue."""

from __future__ import annotations

import contextlib
import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from transom.backends.opencl.buffers import Block
from transom.backends.opencl.layout import ceil_div
from transom.backends.opencl.programs import Built, Programs
from transom.backends.opencl.source import EntryPoint, Fields, load_source
from transom.backends.opencl.timeline import Sizes, Stretch, Timeline
from transom.backends.opencl.traits import Traits
from transom.core.stopping import checkpoint

_LONGEST_GRID_SIDE = 32768
"""CUDA allows 65,535 groups a side, and from there on PoCL would compile a kernel again."""
_SLICE_SECONDS, _MOST_SLICE_GROWTH = 0.03, 8
_SCRIPTS_PER_CHECKPOINT = 128
"""The host runs at most twice this far ahead, which bounds the driver's queue."""


class Step(NamedTuple):
    """One launch, but for its buffers. A slot of None is a buffer that the launch does not use."""

    kernel: Any
    slots: tuple[int | None, ...]
    arguments: bytes
    launch: Callable[[], None]
    groups: int
    group_size: int


class Executor:
    """Runs steps in the order in which threads hand them in."""

    def __init__(self, context: cl.Context, traits: Traits) -> None:
        self.traits = traits
        self.queue = cl.CommandQueue(context)
        self.timeline = Timeline(self.queue)
        self.kernels: dict[EntryPoint, Built] = {}
        self._programs = Programs(context)
        self._scripts = 0
        self._checkpoint: Stretch | None = None
        weakref.finalize(self, _drain, self.queue, os.getpid())

    def built(self, kernel: EntryPoint) -> Built:
        """The kernel, which is built now if it has not been."""
        known = self.kernels.get(kernel)
        return known or self.kernels.setdefault(kernel, self._programs.build(kernel, self.traits))

    def step(
        self, kernel: EntryPoint, groups: int, slots: Sequence[int | None], fields: Fields
    ) -> Step:
        """A launch of `groups` groups."""
        handle, size = self.built(kernel)
        depth = max(ceil_div(groups, _LONGEST_GRID_SIDE), 1)
        grid, group = (size, max(ceil_div(groups, depth), 1), depth), (size, 1, 1)
        arguments = load_source(kernel.file).pack(kernel.name, {"groups": groups, **fields})
        offset = _offset(size, 0) if self.traits.is_cpu else None
        launch = self.timeline.launcher(handle, grid, group, offset)
        return Step(handle, tuple(slots), arguments, launch, groups, size)

    def run(self, steps: Sequence[Step], blocks: Sequence[Block]) -> None:
        """Queue steps on the blocks that their slots number."""
        timeline = self.timeline
        with timeline.lock:  # a kernel object holds its arguments until it is queued
            stretch = timeline.current()
            for block in blocks:
                block.last_use = stretch
            try:
                for kernel, slots, arguments, launch, _, _ in steps:
                    buffers = [None if slot is None else blocks[slot].buffer for slot in slots]
                    kernel.set_args(*buffers, arguments)
                    launch()
            except cl.MemoryError as error:
                raise MemoryError(f"the device has no room for a launch: {error}") from error
            self.queue.flush()
            self._scripts += 1
            if self._scripts % _SCRIPTS_PER_CHECKPOINT:
                return
            overdue, self._checkpoint = self._checkpoint, stretch
        timeline.mark()
        if overdue is not None:
            overdue.wait()

    def run_in_slices(self, steps: Sequence[Step], blocks: Sequence[Block]) -> None:
        """As `run`, but it waits, and can stop between slices of each launch's groups.

        Their size follows the time that they take, so no estimate has to be right.
        """
        for step in steps:
            first, count, group = 0, self.traits.compute_units, (step.group_size, 1, 1)
            while count := min(count, step.groups - first, _LONGEST_GRID_SIDE):
                checkpoint()
                grid, started = (step.group_size, count, 1), time.monotonic()
                offset = _offset(step.group_size, first)
                launch = self.timeline.launcher(step.kernel, grid, group, offset)
                self.run([step._replace(launch=launch)], blocks)
                self.queue.finish()
                first += count
                growth = min(_SLICE_SECONDS / (time.monotonic() - started), _MOST_SLICE_GROWTH)
                count = max(int(count * growth), self.traits.compute_units)

    def warm_up(self, kernel: EntryPoint) -> None:
        """Build a kernel and launch it on nothing, since some drivers compile only then."""
        buffers = load_source(kernel.file).signature(kernel.name).buffers
        self.run([self.step(kernel, 0, [None] * buffers, {})], [])
        self.queue.finish()


def _offset(group_size: int, first_group: int) -> Sizes:
    """Never all zero, for which PoCL would compile a kernel again. No kernel reads the first."""
    return group_size, first_group, 0


def _drain(queue: cl.CommandQueue, owner: int) -> None:
    """No driver may be unloaded while at work. A forked child lacks its threads, and would hang."""
    if os.getpid() == owner:
        with contextlib.suppress(cl.Error):
            queue.finish()
