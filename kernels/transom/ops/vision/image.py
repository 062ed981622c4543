"""What image kernels share: each channel of an image makes one of another size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from transom.core.dtypes import DType
from transom.core.pixels import FLAT_HINT
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.window import Part, whole
from transom.errors import IncompatibleShapesError
from transom.ops.kernel import Input, ParamValues
from transom.ops.nn.sliding import batched
from transom.ops.operation import Call, Params, Program, Window
from transom.ops.params import Choice, Integers
from transom.ops.sampling import Sampler
from transom.ops.vision.layout import HasLayout, layout_param

MAX_SIDE = 1 << 18
"""Of an output. Planning may build tables as long as the sides."""

PIXEL_TYPES = (DType.U8, DType.U16, DType.F32)
X = Input("x", "[N, H, W, C], [H, W, C] or [H, W]; or with channels first, by layout.")
LAYOUT = layout_param("hwc")
SIZE = Integers("size", "The output's [height, width], or one for both.", 1, MAX_SIDE, 2)
INTERPOLATION = Choice(
    "interpolation", "How to sample.", ("bilinear", "nearest"), default="bilinear"
)


class Image(NamedTuple):
    """[..., H, W, C], or if it is planar [..., H, W]."""

    shape: Shape
    planar: bool

    @property
    def row_axis(self) -> int:
        return len(self.shape) - (2 if self.planar else 3)

    @property
    def plane(self) -> Shape:
        return self.shape[self.row_axis :][:2]

    def with_plane(self, height: int, width: int) -> Shape:
        return (*self.shape[: self.row_axis], height, width, *self.shape[self.row_axis + 2 :])


class _Reads(Protocol):
    def restrict(self, outputs: range, length: int) -> tuple[range, Self]:
        """The part of an input's side that some outputs read, and how they read that part."""


Reads = TypeVar("Reads", bound=_Reads)


@dataclass(frozen=True, eq=False, slots=True)
class Geometry(Generic[Reads]):
    """How the output's rows and columns read the input's. No backend gets a planar call."""

    planar: bool
    rows: Reads
    columns: Reads

    def source(self, x: Shape, box: Box) -> tuple[Box, Self]:
        """The rows and columns of x that a box of the output reads, and how it reads those."""
        source, down = list(box), Image(x, self.planar).row_axis
        source[down], rows = self.rows.restrict(box[down], x[down])
        source[down + 1], columns = self.columns.restrict(box[down + 1], x[down + 1])
        return tuple(source), replace(self, rows=rows, columns=columns)


Resolved = TypeVar("Resolved", bound=Geometry[Any])


class OfImages(HasLayout[Params]):
    """A kernel whose first input is X."""

    inputs: tuple[Input, ...] = (X,)
    usual_layout = "hwc"

    def image(self, x: TensorSpec, params: ParamValues) -> Image:
        if x.rank not in (2, 3, 4):
            raise IncompatibleShapesError(
                f"{self.name} takes images, not shape {list(x.shape)}",
                "use [N, H, W, C], [H, W, C] or [H, W]" + f"; {FLAT_HINT}" * (x.rank == 1),
            )
        return Image(x.shape, x.rank == 2 or self.layout([x], params) == "chw")

    def window_axes(self, call: Call[Params]) -> Sequence[int]:
        return range(call.output.rank)

    def stack(self, call: Call[Params], count: int, shared: Sequence[bool]) -> Call[Params] | None:
        """Any further input, such as weights, must be the same for all callers."""
        if not all(shared[1:]):
            return None
        x, *outputs = (
            spec.stacked(count) if call.inputs[0].rank < 4 else batched(spec, count)
            for spec in (call.inputs[0], *call.outputs)
        )
        return replace(call, inputs=(x, *call.inputs[1:]), outputs=tuple(outputs))

    def sample_image(self, draw: Sampler) -> tuple[Image, dict[str, Any]]:
        """An image with rows and columns, of any rank and layout, and the params that say which."""
        batch, channels = draw.choice((1, 1, 2, 3)), draw.choice((1, 3, 4, draw.size(70)))
        side = math.isqrt(2 * draw.budget // (batch * channels))
        full = batch * draw.chance(0.97), draw.size(side), draw.size(side), channels
        [shape], layout = self.sample_layout(
            draw, [draw.choice((full, full, full, full[1:], full[1:3]))]
        )
        return Image(shape, len(shape) == 2 or layout == "nchw"), {"layout": layout}


class ImageKernel(OfImages[Resolved]):
    """Its rows and columns read the input's in ways that follow from the shapes.

    Any further input, such as weights, serves every pixel.
    """

    fuses = False

    def window(self, call: Call[Resolved], box: Box) -> Window:
        source, params = self.source(call, box)
        return call.restrict(
            box, [source, *(whole(each.shape) for each in call.inputs[1:])], params
        )

    def source(self, call: Call[Resolved], box: Box) -> tuple[Box, Resolved]:
        return call.params.source(call.inputs[0].shape, box)

    def lower(self, call: Call[Resolved]) -> Program | None:
        """Planes are images of one channel."""
        if not call.params.planar:
            return None
        x, out = (spec.with_shape((*spec.shape, 1)) for spec in (call.inputs[0], call.output))
        images = Call(self, (x, *call.inputs[1:]), (out,), replace(call.params, planar=False))
        planes, *others, result = map(Part, range(len(call.operands)))
        step = Window(images, (planes.reshape(x.shape), *others), (result.reshape(out.shape),))
        return Program(((step,),))
