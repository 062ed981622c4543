"""What the vision kernels share: their borders and conventions, and the halo of a window."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.errors import InvalidParamsError
from transom.ops.params import Choice, Real
from transom.ops.sampling import Sampler

BORDERS = ("reflect_101", "replicate", "constant")
MAX_FOOTPRINT = 255
"""Of a side."""

VALUE = Real("value", "What a constant border holds.", finite=False, default=0.0)
CONVENTION = Choice(
    "convention", "Whose rounding and ties to follow.", ("opencv", "acl"), default="opencv"
)


def border_param(default: str | None = "reflect_101") -> Choice:
    doc = "What lies outside the image: its mirror image `cb|abcd|cb`, its edge, or a constant."
    mirror = "use reflect_101, the mirror image that does not repeat the edge"
    hints = {"reflect": mirror, "mirror": mirror, "edge": "use replicate", "zeros": "use constant"}
    return Choice("border", doc, BORDERS, hints, default=default)


BORDER = border_param()


class Border(NamedTuple):
    """What lies outside an image, as far out as anything reads."""

    kind: str
    value: float = 0

    @classmethod
    def of(cls, kind: str, value: float, dtype: DType) -> Border:
        """From the params, for an image of this type. Only a constant border keeps its value."""
        if kind != "constant":
            return cls(kind)
        if dtype.is_float:
            return cls(kind, value)
        low, high = dtype.bounds
        if not low <= value <= high or value % 1:
            raise InvalidParamsError(
                f"value is {value:g}, which no {dtype} pixel holds",
                f"give a whole number from {low} to {high}",
            )
        return cls(kind, int(value))

    def bits(self, dtype: DType) -> int:
        """The value as an element of this type, in an unsigned number, as the backends take it."""
        return int(np.array(self.value, dtype.dtype).view(f"u{dtype.itemsize}"))

    def source(self, indices: HostArray, length: int) -> HostArray:
        """Where a side holds the values of these cells. A constant border gives the nearest."""
        last = length - 1
        if self.kind == "reflect_101" and last:
            return np.asarray(last - np.abs(indices % (2 * last) - last))
        return np.asarray(indices.clip(0, last))

    def take(self, x: HostArray, cells: range, axis: int) -> HostArray:
        """x padded or cropped along an axis, so that it holds these cells."""
        indices = np.arange(cells.start, cells.stop, cells.step)
        sources = self.source(indices, x.shape[axis])
        taken = x.take(sources, axis)
        if self.kind == "constant":
            np.moveaxis(taken, axis, 0)[sources != indices] = self.value
        return taken

    def pad(self, x: HostArray, rows: range, columns: range) -> HostArray:
        """These rows and columns of [..., H, W, C] images, such as the `cells` of two halos."""
        return self.take(self.take(x, rows, -3), columns, -2)


class Halo(NamedTuple):
    """Along one axis, output i reads `size` cells from `i * stride - before` on.

    It serves as the rows or columns of a `Geometry`. In a window `before` may be negative.
    """

    size: int
    before: int
    stride: int = 1

    @classmethod
    def centred(cls, size: int) -> Halo:
        return cls(size, size // 2)

    def cells(self, outputs: int) -> range:
        """All that so many outputs read, the border's included."""
        return range(-self.before, (outputs - 1) * self.stride - self.before + self.size)

    def restrict(self, outputs: range, length: int) -> tuple[range, Halo]:
        """The part of a side that some outputs read, and how they read that part.

        It has what their border mirrors, so its own border is theirs.
        """
        first = outputs.start * self.stride - self.before
        end = first + len(self.cells(len(outputs)))
        start = max(min(first, 2 * length - 1 - end), 0)
        stop = min(max(end, 1 - first), length)
        return range(start, stop), self._replace(before=start - first)


def sample_border(draw: Sampler, dtype: DType = DType.U8) -> dict[str, Any]:
    """The params `border` and `value`, or now and then neither."""
    if draw.chance(0.2):
        return {}
    value = draw.choice((0, -2.5, 7)) if dtype.is_float else draw.integer(*dtype.bounds)
    return {"border": draw.choice(BORDERS), "value": value}
