"""Where a program's scratch operands live: in a few buffers, which they share over time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends.outline import Outline
from transom.core.spec import TensorSpec
from transom.core.stopping import checkpoint
from transom.core.storage import Array, DeviceArray
from transom.core.window import picker

_MOST_SHARED_BYTES = 64 << 20
"""Sharing saves an allocation per step. Past this the steps dwarf that, and memory matters more."""


class Layout:
    """It follows from when each operand is in use, so it serves all of an outline's shapes."""

    def __init__(self, outline: Outline) -> None:
        first, scratch = outline.first_scratch, range(outline.first_scratch, outline.first_constant)
        self.uses: list[list[int]] = []
        """The scratch operands of each step."""
        for step in outline.steps:
            checkpoint()
            operands = dict.fromkeys(place.operand for place in step.inputs + step.outputs)
            self.uses.append([operand for operand in operands if operand in scratch])
        last = {operand: index for index, used in enumerate(self.uses) for operand in used}
        self.last_uses: list[list[int]] = []
        self.buffers: dict[int, int] = {}
        """By operand."""
        tenants: list[set[int]] = []
        free: list[int] = []
        changes = []
        for index, used in enumerate(self.uses):
            checkpoint()
            for operand in itertools.filterfalse(self.buffers.__contains__, used):
                if not free:
                    free.append(len(tenants))
                    tenants.append(set())
                self.buffers[operand] = free.pop()  # the last to be freed is the likeliest in cache
                tenants[self.buffers[operand]].add(spec := outline.scratch[operand - first])
                changes.append(spec)
            self.last_uses.append(done := [operand for operand in used if last[operand] == index])
            free += [self.buffers[operand] for operand in done]
            changes += [~outline.scratch[operand - first] for operand in done]
        self._tenants = [picker(sorted(specs)) for specs in tenants]
        self._changes = picker(changes)

    def peak_bytes(self, specs: Sequence[TensorSpec]) -> int:
        """The most scratch that is in use at once."""
        signed = [spec.nbytes for spec in specs] + [-spec.nbytes for spec in reversed(specs)]
        return max(itertools.accumulate(self._changes(signed), initial=0))

    def sizes(self, specs: Sequence[TensorSpec]) -> list[int] | None:
        """Those of the buffers, unless they take much more than the operands that live at once."""
        nbytes = [spec.nbytes for spec in specs]
        sizes = [max(tenants(nbytes)) for tenants in self._tenants]
        is_small = sum(sizes) <= min(_MOST_SHARED_BYTES, 4 * self.peak_bytes(specs))
        return sizes if is_small else None


def view_of(buffer: Any, spec: TensorSpec) -> Array:
    """A dense array at the start of a buffer, which is a fresh array of bytes."""
    if isinstance(buffer, DeviceArray):
        return DeviceArray.dense(buffer.memory, buffer.buffer, spec.shape, spec.dtype.dtype)
    return np.ndarray(spec.shape, spec.dtype.dtype, buffer)
