"""What kernels that work on each line along one axis share: windows, batching and constants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import replace_axis, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.kernel import Kernel, ParamValues
from transom.ops.operation import Call, Window
from transom.ops.params import INT32_MAX, Integer, normalise_axis
from transom.ops.sampling import Sampler
from transom.ops.summation import BLOCK

AXIS = Integer("axis", "The axis along which the lines run.", default=-1)


@dataclass(frozen=True, eq=False, slots=True)
class Lines:
    axis: int
    """Counted from the front. Its length is below 2^31."""
    along_rows: bool
    """Whether the caller's axis is the innermost one longer than 1. Only speed depends on it."""


LineParams = TypeVar("LineParams", bound=Lines)


class AlongAxis(Kernel[LineParams]):
    """A kernel whose lines are independent. Inputs after the first have one value per position."""

    def find_axis(self, x: TensorSpec, params: ParamValues) -> tuple[int, bool]:
        """The fields of `Lines`."""
        axis = normalise_axis(params["axis"], x.rank)
        if x.shape[axis] > INT32_MAX:
            raise IncompatibleShapesError(
                f"axis {axis} has {x.shape[axis]:,} elements", f"{self.name} takes 2^31 - 1 at most"
            )
        return axis, all(size == 1 for size in x.shape[axis + 1 :])

    def window_axes(self, call: Call[LineParams]) -> Sequence[int]:
        return [axis for axis in range(call.output.rank) if axis != call.params.axis]

    def window(self, call: Call[LineParams], box: Box) -> Window:
        axis, (x, *others) = call.params.axis, call.inputs
        lines = replace_axis(box, axis, range(x.shape[axis]))
        return call.restrict(box, [lines, *(whole(spec.shape) for spec in others)])

    def stack(
        self, call: Call[LineParams], count: int, shared: Sequence[bool]
    ) -> Call[LineParams] | None:
        if not all(shared[1:]):
            return None
        stacked = call.stacked(count, replace(call.params, axis=call.params.axis + 1))
        return replace(stacked, inputs=(stacked.inputs[0], *call.inputs[1:]))


class Constants(NamedTuple):
    """What a line's loops get beside the data: up to 8 f32, up to 8 s32, and a table."""

    floats: Sequence[float] = ()
    integers: Sequence[int] = ()
    table: HostArray | None = None


class LineKernel(AlongAxis[LineParams]):
    """One with up to three inputs and an output of the first's shape. The line drivers run it.

    They find its loops by name: in native/ops/NAME.cpp, and in the opencl backend's cl/NAME.cl.
    """

    def loop_names(self) -> Sequence[str]:
        return (self.name,)

    def loop_name(self, call: Call[LineParams]) -> str:
        """Which of `loop_names` runs the call."""
        return self.loop_names()[0]

    def constants(self, call: Call[LineParams]) -> Constants:
        return Constants()


def resolve_axes(given: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """The value of an `Axes` param, counted from the front and in rising order."""
    if given is None:
        return tuple(range(rank))
    axes = tuple(sorted({normalise_axis(axis, rank) for axis in given}))
    if len(axes) < len(given):
        raise InvalidParamsError(f"axis {list(given)} names an axis twice", "list each once")
    return axes


def sample_lines(draw: Sampler) -> tuple[Shape, int]:
    """A shape and an axis. Now and then, a few lines of one block or several."""
    if draw.budget < BLOCK // 2 or draw.chance(0.75):
        shape = draw.shape(draw.choice((1, 2, 2, 2, 3, 4, 6)))
        return shape, sample_axis(draw, len(shape))
    length = BLOCK * draw.choice((1, 1, 2, 3, 5, 9)) + draw.choice((-1, 0, 1, 7, 33, 2077))
    inner = draw.choice((1, 1, 3, draw.size(draw.budget // length)))
    return (draw.integer(1, 2), length, inner), 1


def sample_terms(draw: Sampler, dtype: DType, shape: Shape) -> Tensor:
    """Mostly finite floats, since one NaN hides the order of a whole sum; some are subnormal."""
    x = draw.tensor(dtype, shape, tame=draw.chance(0.7))
    if not dtype.is_float or draw.chance(0.85):
        return x
    return Tensor(np.asarray(x.numpy() * np.finfo(dtype.dtype).smallest_normal))


def sample_axis(draw: Sampler, rank: int) -> int:
    return draw.choice((-1, draw.integer(-rank, rank - 1)))
