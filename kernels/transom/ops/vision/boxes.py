"""The base of kernels that turn each box of an image into a region of one size."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError, InvalidParamsError, OutOfRangeError
from transom.ops.arithmetic import f32
from transom.ops.hints import Role
from transom.ops.kernel import Input, ParamValues, Types
from transom.ops.nn.sliding import batched, pair
from transom.ops.operation import Call, Window
from transom.ops.params import Real, out_of_range
from transom.ops.sampling import Sampler
from transom.ops.vision import regions
from transom.ops.vision.image import X
from transom.ops.vision.regions import FAR, RegionKernel, Regions

SPATIAL_SCALE = Real("spatial_scale", "x's pixels per unit of the boxes.", default=1.0)
OUT_OF_RANGE = out_of_range(
    "A box without an image, or with a scaled coordinate that is not within +-2^24, fails the call "
    "or gives real zero."
)


class BoxAxis(NamedTuple):
    scale: float
    """Pixels per unit of the boxes."""
    cells: int
    """Of a whole region."""
    first_cell: int = 0
    """Where a window's output starts."""


@dataclass(frozen=True, eq=False, slots=True)
class Boxes(Regions):
    """A window has only its own boxes. The earliest that fails has the first bad one."""

    rows: BoxAxis
    columns: BoxAxis
    options: ParamValues
    share: int
    """How many boxes each of the `callers` has."""
    callers: int = 1
    """A batch has so many equal shares of x's images."""
    first: int = 0
    """Where a window's boxes begin among those of the whole call."""

    @property
    def ignores_bad(self) -> bool:
        return bool(self.options["out_of_range"] == "ignore")


class Side(NamedTuple):
    """A box along one axis, in f32."""

    a: np.float32
    b: np.float32
    scale: np.float32
    cells: int
    wanted: HostArray
    """The numbers of the cells to compute."""
    length: int
    """Of the image."""


class BoxKernel(RegionKernel[Boxes]):
    """Its params include SIZE, OUT_OF_RANGE and LAYOUT."""

    inputs = (
        X,
        Input("boxes", "[R, 4]: x1, y1, x2, y2. The output has a region for each."),
        Input(
            "images",
            "[R]: each box's place in x's batch; by default 0.",
            optional=True,
            role=Role.INDICES,
        ),
    )

    @abstractmethod
    def region(self, call: Call[Boxes], image: HostArray, rows: Side, columns: Side) -> HostArray:
        """The reference's result for one box of an [H, W, C] image."""

    @abstractmethod
    def sample_options(self, draw: Sampler) -> ParamValues:
        """The params that only this kernel has."""

    def scale(self, length: int, params: ParamValues) -> float:
        """Pixels per unit of the boxes, along a side."""
        if (scale := float(params["spatial_scale"])) <= 0:
            raise InvalidParamsError(
                f"spatial_scale must be above 0, not {scale:g}", "use 1 / the feature map's stride"
            )
        return scale

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Boxes]:
        x, boxes, *images = inputs
        image, size = self.sampled_image(x, params), pair("size", params["size"])
        if boxes.shape[1:] != (4,):
            raise IncompatibleShapesError(
                f"boxes has shape {list(boxes.shape)}, not [R, 4]",
                "give x1, y1, x2, y2 for each, and their places in the batch as images",
            )
        if images and images[0].shape != boxes.shape[:1]:
            raise IncompatibleShapesError(
                f"images has shape {list(images[0].shape)}, not [{boxes.shape[0]}]",
                "give one number for each box",
            )
        out = outputs[0].resolve_unchanged((boxes.shape[0], *image.with_plane(*size)[-3:]), x)
        rows, columns = map(BoxAxis, (self.scale(side, params) for side in image.plane), size)
        return [out], Boxes(regions.axes_of(image), rows, columns, params, boxes.shape[0])

    def operand_axes(self, call: Call[Boxes]) -> Sequence[str]:
        axes = call.params.axes
        return axes, *[""] * (len(call.inputs) - 1), "n" + axes.removeprefix("n")

    def fill(
        self, call: Call[Boxes], inputs: Sequence[HostArray], outputs: Sequence[HostArray]
    ) -> None:
        params, (x, boxes), [out] = call.params, inputs[:2], outputs
        images, are_good = _check(call, inputs.__getitem__)
        own_images = len(x) // params.callers

        def side(axis: BoxAxis, ends: HostArray, position: int) -> Side:
            wanted = (np.arange(out.shape[position]) + axis.first_cell).astype(f32)
            return Side(ends[0], ends[1], f32(axis.scale), axis.cells, wanted, x.shape[position])

        for number, region in enumerate(out):
            checkpoint()
            if not are_good[number]:
                region[...] = call.output.zero_point
                continue
            caller = (params.first + number) // params.share
            image, box = x[caller * own_images + int(images[number])], boxes[number]
            rows, columns = side(params.rows, box[1::2], 1), side(params.columns, box[::2], 2)
            region[...] = self.region(call, image, rows, columns)

    def check_values(self, call: Call[Boxes], fetch: Callable[[int], HostArray]) -> None:
        _check(call, fetch)

    def extents(self, call: Call[Boxes]) -> tuple[int, int]:
        """x's height and width."""
        row_axis = call.params.axes.index("h")
        return call.inputs[0].shape[row_axis], call.inputs[0].shape[row_axis + 1]

    def window(self, call: Call[Boxes], box: Box) -> Window:
        params, spans = call.params, dict(zip(self.operand_axes(call)[-1], box, strict=True))
        rows, columns = (
            axis._replace(first_cell=axis.first_cell + spans[name].start)
            for axis, name in ((params.rows, "h"), (params.columns, "w"))
        )
        channels = regions.block(params.axes, call.inputs[0].shape, spans, "c")
        moved = replace(params, rows=rows, columns=columns, first=params.first + spans["n"].start)
        return call.restrict(box, [channels, (spans["n"], range(4)), (spans["n"],)], moved)

    def stack(self, call: Call[Boxes], count: int, shared: Sequence[bool]) -> Call[Boxes]:
        (x, *others), params = call.inputs, call.params
        if shared[0]:
            params = replace(params, share=params.share * count)
        else:
            x = batched(x, count) if "n" in params.axes else x.stacked(count)
            params = replace(params, axes=self.operand_axes(call)[-1], callers=count)
        inputs = x, *(batched(spec, count) for spec in others)
        return Call(self, inputs, (batched(call.output, count),), params)

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        x, plane = draw.tensor(types.inputs[0], image.shape), np.array(image.plane[::-1] * 2)
        batch, count = math.prod(x.shape[:-3]), draw.size(9) * draw.chance(0.97)
        channels = math.prod(x.shape[-3:]) // math.prod(image.plane)
        most = math.isqrt(draw.budget // (max(count, 1) * channels))
        params |= {**self.sample_options(draw), "size": [draw.size(most), draw.size(most)]}

        pixels = np.sort(draw.random.uniform(-0.2, 1.2, (count, 2, 2)), 1).reshape(-1, 4) * plane
        pixels = draw.choice((pixels, pixels, pixels[:, [2, 3, 0, 1]], np.round(2 * pixels) / 2))
        pixels *= draw.random.choice([1, 0, 5, -1000], pixels.shape, p=[0.91, 0.03, 0.03, 0.03])
        boxes = (pixels / [self.scale(side, params) or 1 for side in plane]).astype(f32)
        images = draw.random.integers(0, max(batch, 1), count, np.int32)
        if not batch or draw.chance(0.4):
            params["out_of_range"] = "ignore"
            wild = draw.tensor(DType.F32, boxes.shape).numpy()
            boxes = np.where(draw.random.random(boxes.shape) < 0.1, wild, boxes)
            images += draw.random.choice(np.array([0] * 12 + [1, -1, -(2**31)], np.int32), count)
        inputs = {"x": x, "boxes": Tensor(boxes)}
        return Request(inputs | {"images": Tensor(images)} if draw.chance(0.7) else inputs, params)


def box_types(*pairs: tuple[DType, DType]) -> tuple[Types, ...]:
    """The type table for these types of x and of the output."""
    return tuple(Types((x, DType.F32, DType.S32), (out,)) for x, out in pairs)


def _check(call: Call[Boxes], fetch: Callable[[int], HostArray]) -> tuple[HostArray, HostArray]:
    """Each box's image, and whether it is in range. Unless it is to be ignored, it has to be."""
    params, boxes = call.params, fetch(1)
    batch = call.inputs[0].shape[0] // params.callers if "n" in params.axes else 1
    images = fetch(2) if call.has(2) else np.zeros(len(boxes), np.int32)
    with np.errstate(all="ignore"):
        are_near = (
            np.abs(boxes * np.array([params.columns.scale, params.rows.scale] * 2, f32)) < FAR
        )
    are_good = are_near.all(1) & (images >= 0) & (images < batch)
    if params.ignores_bad or are_good.all():
        return images, are_good
    bad = int(are_good.argmin())
    cause = (
        f"image {images[bad]}, which is outside x's batch of {batch}"
        if are_near[bad].all()
        else f"the coordinate {boxes[bad, are_near[bad].argmin()]:g}, which is outside +-2^24 px"
    )
    hint = "correct it, or give out_of_range=ignore to get zeros for such boxes"
    raise OutOfRangeError(f"box {params.first + bad} has {cause}", hint)
