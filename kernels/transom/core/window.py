"""Boxes of a tensor, and the views of operands that a window of a job works on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.core.spec import Box, Shape


def whole(shape: Shape) -> Box:
    return tuple(range(size) for size in shape)


def slices(box: Box) -> tuple[slice, ...]:
    """A span may have a step, and one that runs down to index 0 has a negative stop."""
    return tuple(
        slice(span.start, span.stop if span.stop >= 0 else None, span.step) for span in box
    )


def replace_axis(box: Box, axis: int, span: range) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


def broadcast_source(box: Box, shape: Shape) -> Box:
    """The block of an operand of `shape` that broadcasting reads to fill `box`."""
    trailing = box[len(box) - len(shape) :]
    return tuple(
        range(1) if size == 1 else span for size, span in zip(shape, trailing, strict=True)
    )


def divide(length: int, count: int) -> list[range]:
    """`count` consecutive ranges that cover `length` and differ in size by at most one."""
    edges = [length * index // count for index in range(count + 1)]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A function that picks these items from a sequence, without running any Python."""
    first = positions[0] if positions else 0
    if list(positions) == list(range(first, first + len(positions))):
        return itemgetter(slice(first, first + len(positions)))
    return itemgetter(*positions)


def tile(shape: Shape, count: int, axes: Sequence[int]) -> list[Box]:
    """`count` boxes that cover `shape`, or as many as it allows, cutting `axes` in that order."""
    count = max(1, min(count, math.prod(shape[axis] for axis in axes)))
    return list(_cut(whole(shape), count, axes))


def _cut(box: Box, count: int, axes: Sequence[int]) -> Iterator[Box]:
    if count == 1:
        yield box
        return
    axis, length = axes[0], len(box[axes[0]])
    pieces = min(length, count)
    for span, share in zip(divide(length, pieces), divide(count, pieces), strict=True):
        yield from _cut(replace_axis(box, axis, span), len(share), axes[1:])


@dataclass(frozen=True, slots=True)
class Select:
    """Narrows a view to a block."""

    box: Box
    _index: tuple[slice, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_index", slices(self.box))

    def view(self, array: Any) -> Any:
        return array[self._index] if self.box else array


@dataclass(frozen=True, slots=True)
class Reshape:
    """Gives a view another shape. It never copies, so only dense operands may merge axes."""

    shape: Shape

    def view(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return array.reshape(self.shape, copy=False)
        return array.reshape(self.shape)


@dataclass(frozen=True, slots=True)
class Transpose:
    """Reorders a view's axes."""

    axes: Shape

    def view(self, array: Any) -> Any:
        return array.transpose(self.axes)


ViewSteps: TypeAlias = tuple[Select | Reshape | Transpose, ...]


class Part(NamedTuple):
    """A view of one operand. Operands are numbered: inputs, outputs, scratch, constants."""

    operand: int
    steps: ViewSteps = ()

    def select(self, box: Box) -> Part:
        return Part(self.operand, (*self.steps, Select(box)))

    def reshape(self, shape: Shape) -> Part:
        return Part(self.operand, (*self.steps, Reshape(shape)))

    def transpose(self, axes: Shape) -> Part:
        return Part(self.operand, (*self.steps, Transpose(axes)))

    def view(self, array: Any) -> Any:
        """This part of the operand's array, on the host or on a device."""
        for step in self.steps:
            array = step.view(array)
        return array
