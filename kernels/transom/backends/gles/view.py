"""Strided views as command lists see them: of a numbered buffer, whichever one that is in a run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transom.core.spec import Box, Shape


class View(NamedTuple):
    """`strides` and `offset` are in bytes."""

    slot: int | None
    itemsize: int
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def positions(cls, shape: Shape, axis: int, step: int) -> View:
        """No buffer, but a number for the shader: `step` times the index along `axis`."""
        return cls(None, 1, shape, replace_size((0,) * len(shape), axis, step))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def select(self, box: Box) -> View:
        """A block of the leading axes."""
        skipped = sum(span.start * stride for span, stride in zip(box, self.strides, strict=False))
        shape = (*map(len, box), *self.shape[len(box) :])
        return self._replace(shape=shape, offset=self.offset + skipped)

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> View:
        """`length` indices along one axis. A negative `start` lies before the view."""
        return self._replace(
            shape=replace_size(self.shape, axis, length),
            strides=replace_size(self.strides, axis, self.strides[axis] * step),
            offset=self.offset + start * self.strides[axis],
        )

    def take(self, axes: Iterable[int]) -> View:
        """These axes in this order, at index 0 of the others."""
        kept = tuple(axes)
        return self._replace(
            shape=tuple(self.shape[axis] for axis in kept),
            strides=tuple(self.strides[axis] for axis in kept),
        )

    def batch(self) -> View:
        """The first element of each matrix."""
        return self.take(range(len(self.shape) - 2))

    def append(self, size: int, stride: int = 0) -> View:
        """With a new last axis."""
        return self._replace(shape=(*self.shape, size), strides=(*self.strides, stride))

    def broadcast(self, shape: Shape) -> View:
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *own))

    def as_bytes(self) -> View:
        return self.append(self.itemsize, 1)._replace(itemsize=1)


class Axis(NamedTuple):
    size: int
    strides: Shape
    """One per view."""


def merge_axes(views: Sequence[View]) -> list[Axis]:
    """The fewest axes that visit equally shaped views in C order: at least one, innermost first."""
    axes: list[Axis] = []
    for index, size in reversed(list(enumerate(views[0].shape))):
        strides = tuple(view.strides[index] for view in views)
        if size == 1:
            continue
        if axes and strides == tuple(axes[-1].size * stride for stride in axes[-1].strides):
            axes[-1] = Axis(axes[-1].size * size, axes[-1].strides)
        else:
            axes.append(Axis(size, strides))
    return axes or [Axis(1, (0,) * len(views))]


def replace_size(shape: Shape, axis: int, size: int) -> Shape:
    changed = list(shape)
    changed[axis] = size
    return tuple(changed)


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
