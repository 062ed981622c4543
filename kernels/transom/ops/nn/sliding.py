"""The geometry that convolutions and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from transom.core.spec import Shape, TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.operation import Call, Params
from transom.ops.params import INT32_MAX, Integers

MAX_STEP = 1 << 20
"""The limit on a stride, a dilation and each side's padding."""

PADDING = Integers(
    "padding",
    "[top, bottom, left, right], [vertical, horizontal] or one number for all sides.",
    0,
    MAX_STEP,
    4,
    default=(0,),
)
PADDING_3D = Integers(
    "padding",
    "[front, back, top, bottom, left, right], one number for each axis, or one for all sides.",
    0,
    MAX_STEP,
    6,
    default=(0,),
)


class Sliding(NamedTuple):
    """How a filter moves along one axis: tap t of output i reads index
    `i * stride + t * dilation - before`, and an index outside the input is padding.

    The output's length is in its spec and must not be derived from these. Indices fit 32 bits.
    """

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: int, ceil: bool = False) -> int:
        """The output's length. With `ceil` a last footprint may overhang the padding."""
        padded = length + self.before + self.after
        if padded + self.stride > INT32_MAX:
            raise IncompatibleShapesError(
                f"an image side of {padded:,} is too long", "keep height and width below 2^31"
            )
        spare = padded - self.extent
        count = (-(-spare // self.stride) if ceil else spare // self.stride) + 1
        if count < 1:
            raise IncompatibleShapesError(
                f"a footprint that spans {self.extent} does not fit an image side of {padded}, "
                "padding included",
                "images are [N, H, W, C]; check the layout, or add padding",
            )
        return count - (ceil and (count - 1) * self.stride >= length + self.before)

    def restrict(self, outputs: range, length: int) -> tuple[range, Sliding]:
        """The part of the input that some outputs read, perhaps empty, and the sliding over it."""
        first = outputs.start * self.stride - self.before
        end = (outputs.stop - 1) * self.stride - self.before + self.extent
        start, stop = (min(max(index, 0), length) for index in (first, end))
        before, after = max(start - first, 0), max(min(end, length + self.after) - stop, 0)
        return range(start, stop), self._replace(before=before, after=after)

    def reach(self, tap: int, length: int, outputs: int) -> tuple[range, range]:
        """The inputs that a tap reads, perhaps none, and the outputs that it adds them to."""
        offset = tap * self.dilation - self.before
        first = max(-(offset // self.stride), 0)
        stop = min(-((offset - length) // self.stride), outputs)
        if first >= stop:
            return range(0), range(0)
        start, end = (index * self.stride + offset for index in (first, stop))
        return range(start, end, self.stride), range(first, stop)


def slidings(
    size: Sequence[int], stride: Sequence[int], dilation: Sequence[int], padding: Sequence[int]
) -> tuple[Sliding, Sliding]:
    """The sliding down the rows and the one along the columns, from a caller's lists."""
    if len(padding) not in (1, 2, 4):
        raise InvalidParamsError(f"padding {list(padding)} has the wrong length", PADDING.doc)
    sides = [side for side in padding for _ in range(4 // len(padding))]
    settings = pair("size", size), pair("stride", stride), pair("dilation", dilation)
    rows, columns = map(Sliding, *settings, sides[0::2], sides[1::2])
    return rows, columns


def pair(name: str, values: Sequence[int]) -> tuple[int, int]:
    if not values:
        raise InvalidParamsError(f"{name} is empty", "give [vertical, horizontal] or one number")
    return values[0], values[-1]


def in_full(param: Integers, values: Sequence[int]) -> list[int]:
    """A value for each of three axes, or of the padding for each side."""
    assert param.longest
    if len(values) not in (1, 3, param.longest):
        raise InvalidParamsError(f"{param.name} {list(values)} has the wrong length", param.doc)
    return [value for value in values for _ in range(param.longest // len(values))]


def batched(spec: TensorSpec, count: int) -> TensorSpec:
    """`count` times as many images."""
    return spec.with_shape((count * spec.shape[0], *spec.shape[1:]))


def stack_filtered(call: Call[Params], count: int, shared: Sequence[bool]) -> Call[Params] | None:
    """`Operation.stack` for a batch of images and then a filter, of which a launch has one."""
    if not all(shared[1:]):
        return None
    inputs = batched(call.inputs[0], count), *call.inputs[1:]
    return replace(call, inputs=inputs, outputs=(batched(call.output, count),))


def resized(spec: TensorSpec, shape: Shape) -> TensorSpec:
    """In another shape, with any scales still along the same axis from the front."""
    return TensorSpec(spec.dtype, shape, spec.scale, spec.zero_point, spec.axis)
