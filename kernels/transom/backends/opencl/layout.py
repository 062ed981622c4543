"""Operands as a recorder sees them, and the index spaces of `common.cl` that walk over them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from transom.backends.opencl.source import Fields
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.storage import DeviceArray, dense_strides
from transom.core.window import Part

_KINDS = {"u": "UNSIGNED", "i": "SIGNED", "f": "FLOAT"}
_LARGE = 1 << 16


class View(NamedTuple):
    """A strided view of the buffer that a script will find in `slot`, measured in elements."""

    slot: int
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, slot: int, dtype: np.dtype[Any], shape: Shape) -> View:
        return cls(slot, dtype, shape, dense_strides(shape, 1))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape, 1), strict=True)
        return not self.size or all(size == 1 or stride == dense for size, stride, dense in axes)

    @property
    def type(self) -> Fields:
        """As a `Type`."""
        return {"size": self.dtype.itemsize, "kind": _KINDS[self.dtype.kind]}

    def take(self, axes: Sequence[int]) -> View:
        """These axes, in this order, at index 0 of the others."""
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def select(self, box: Box) -> View:
        skipped = sum(span.start * stride for span, stride in zip(box, self.strides, strict=True))
        return self._replace(shape=tuple(map(len, box)), offset=self.offset + skipped)

    def part(self, part: Part) -> View:
        """The view that a window of a program takes of this operand."""
        nowhere: Any = None  # a device array of bytes, so that its strides count elements
        whole = DeviceArray(
            nowhere, None, np.dtype(np.uint8), self.shape, self.strides, self.offset
        )
        view = part.view(whole)
        return self._replace(shape=view.shape, strides=view.strides, offset=view.offset)

    def broadcast(self, shape: Shape) -> View:
        own = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *own))

    def split(self, axis: int, sizes: Shape) -> View:
        """One axis as several."""
        steps = dense_strides(sizes, self.strides[axis])
        return self._replace(
            shape=(*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], *steps, *self.strides[axis + 1 :]),
        )

    def reshape(self, shape: Shape) -> View:
        """Of a dense view."""
        return self._replace(shape=shape, strides=dense_strides(shape, 1))


class Axis(NamedTuple):
    length: int
    strides: Shape
    """One per operand."""


class Space(NamedTuple):
    """The index space of some views of one shape, in as few axes as they allow, innermost first."""

    axes: tuple[Axis, ...]
    offsets: Shape

    @classmethod
    def of(cls, views: Sequence[View], *, in_order: bool = False) -> Space:
        """Indices follow the first view through memory, or C order if `in_order`."""
        strides = zip(*(view.strides for view in views), strict=True)
        axes = [Axis(n, each) for n, each in zip(views[0].shape, strides, strict=True) if n != 1]
        axes.reverse()
        if not in_order:
            axes.sort(key=lambda axis: abs(axis.strides[0]))
        merged: list[Axis] = []
        for axis in axes:
            if merged and axis.strides == tuple(merged[-1].length * s for s in merged[-1].strides):
                merged[-1] = Axis(merged[-1].length * axis.length, merged[-1].strides)
            else:
                merged.append(axis)
        return cls(tuple(merged) or (Axis(1, (1,) * len(views)),), tuple(v.offset for v in views))

    @property
    def size(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def row(self) -> Axis:
        return self.axes[0]

    def split_units(self, elements: int) -> tuple[Space, Space]:
        """What can be reached in aligned units of `elements`, counted in those, and what is left.

        Either may be empty. Only a large space is cut in two, since that costs a launch more.
        """
        (length, steps), outer = self.row, self.axes[1:]
        starts = (*self.offsets, *(stride for axis in outer for stride in axis.strides))
        aligned = set(steps) == {1} and all(start % elements == 0 for start in starts)
        worthwhile = length % elements == 0 or (self.size >= _LARGE and length > 16 * elements)
        count = length // elements if aligned and worthwhile else 0
        scaled = (Axis(n, tuple(s // elements for s in strides)) for n, strides in outer)
        units = Space((Axis(count, steps), *scaled), tuple(at // elements for at in self.offsets))
        taken = count * elements
        rest = Space(
            (Axis(length - taken, steps), *outer), tuple(at + taken for at in self.offsets)
        )
        return units, rest

    def walk(self) -> Fields:
        """As a `Walk`."""
        axes = [{"length": divisor(axis.length), "strides": axis.strides} for axis in self.axes]
        return {"rank": len(axes), "offsets": self.offsets, "axes": axes}

    def runs(self, width: int) -> Fields:
        """As `Runs` of `width` elements."""
        rows, per_row = Space(self.axes[1:], self.offsets), ceil_div(self.row.length, width)
        return {
            "count": per_row * rows.size,
            "per_row": divisor(per_row),
            "row_length": self.row.length,
            "steps": self.row.strides,
            "rows": rows.walk(),
        }


def ceil_div(dividend: int, by: int) -> int:
    return -(-dividend // by)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def divisor(value: int) -> Fields:
    """As a `Divisor`. Nothing is ever divided by an empty axis, so 1 stands in for 0."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    return {"value": value, "magic": (((1 << shift) - value) << 32) // value + 1, "shift": shift}


def stored_range(spec: TensorSpec) -> Fields:
    """All of an integer or quantized type, as a `Range`."""
    if spec.dtype.is_float:
        return {}
    low, high = spec.dtype.bounds
    return {"zero_point": spec.zero_point, "low": low, "high": high}
