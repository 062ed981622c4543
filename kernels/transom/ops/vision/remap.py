"""The remap and warp kernels, which read each output pixel at a position of its own."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import slices, tile
from transom.errors import IncompatibleShapesError
from transom.ops.arithmetic import f32, fma, saturate
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.nn.sliding import pair
from transom.ops.operation import Call, Program, Window
from transom.ops.sampling import Sampler
from transom.ops.vision import regions
from transom.ops.vision.borders import CONVENTION, VALUE, Border, border_param, sample_border
from transom.ops.vision.image import INTERPOLATION, LAYOUT, PIXEL_TYPES, SIZE, Image, OfImages, X
from transom.ops.vision.regions import NHWC, RegionKernel, Regions
from transom.ops.widening import widened

FAR = 1 << 22
"""Positions are clamped to this, so no image may be longer."""
_GUIDE_TYPES = (DType.F32, DType.S32)
"""Of the maps or the matrix. Integers are cast to f32 first."""
_BORDER = border_param("constant")
_TILE_ELEMENTS = 1 << 16

Reading: TypeAlias = Literal["rounded", "truncated", "floored", "blend", "blend_32nds", "blend_acl"]
"""Three ways to pick a pixel, and three to blend four."""


@dataclass(frozen=True, eq=False, slots=True)
class Mapping(Regions):
    reading: Reading
    border: Border
    first_row: int = 0
    """Where a window's output starts."""
    first_column: int = 0

    @property
    def blends(self) -> bool:
        return self.reading.startswith("blend")


class MappingKernel(RegionKernel[Mapping]):
    """Its other inputs are matrices: one for each image, or one for all.

    Backends get them as images of one channel, in a batch of x's size or of 1.
    """

    fuses = True
    acl_nearest: Reading

    @abstractmethod
    def positions(
        self, guides: Sequence[HostArray], box: Box, params: Mapping
    ) -> Sequence[HostArray]:
        """px and py for some rows and columns of the output, from one image's other inputs."""

    def resolve(
        self, inputs: Sequence[TensorSpec], params: ParamValues, out: OutputRequest, size: Shape
    ) -> tuple[Sequence[TensorSpec], Mapping]:
        x, image = inputs[0], self.sampled_image(inputs[0], params, FAR)
        if inputs[1].shape[:-2] not in ((), x.shape[:-3]):
            raise IncompatibleShapesError(
                f"{self.inputs[1].name} of shape {list(inputs[1].shape)} does not go with x of "
                f"shape {list(x.shape)}",
                "give one of rank 2, or for an x of rank 4 one for each image",
            )
        readings: dict[str, tuple[Reading, Reading]] = {
            "opencv": ("rounded", "blend"),
            "opencv4": ("rounded", "blend_32nds"),
            "acl": (self.acl_nearest, "blend_acl"),
        }
        reading = readings[params["convention"]][params["interpolation"] == "bilinear"]
        border = Border.of(params["border"], params["value"], x.dtype)
        mapping = Mapping(regions.axes_of(image), reading, border)
        return [out.resolve(image.with_plane(*size))], mapping

    def operand_axes(self, call: Call[Mapping]) -> Sequence[str]:
        guide = {2: "hw", 3: "nhw", 4: NHWC}[call.inputs[1].rank]
        return call.params.axes, *[guide] * (len(call.inputs) - 1), call.params.axes

    def lower(self, call: Call[Mapping]) -> Program | None:
        x, *guides = call.inputs
        if casts := widened(call, [x.dtype, *[DType.F32] * len(guides)], [x.dtype]):
            return casts
        return None if guides[0].rank == 4 else Program(((self.as_nhwc(call),),))

    def fill(
        self, call: Call[Mapping], inputs: Sequence[HostArray], outputs: Sequence[HostArray]
    ) -> None:
        for number, (image, out) in enumerate(zip(inputs[0], *outputs, strict=True)):
            guides = [
                each[number % len(each), ..., 0].astype(f32, copy=False) for each in inputs[1:]
            ]
            for box in tile(out.shape[:2], 4 + out.size // _TILE_ELEMENTS, (0, 1)):
                checkpoint()
                px, py = self.positions(guides, box, call.params)
                out[slices(box)] = _read(image, px, py, call.params, call.output.dtype)

    def ops(self, call: Call[Mapping]) -> int:
        return call.output.size * (16 if call.params.blends else 8)

    def stack(self, call: Call[Mapping], count: int, shared: Sequence[bool]) -> Any:
        if "n" not in call.params.axes or call.inputs[1].rank > 2:
            return super().stack(call, count, shared)
        return OfImages.stack(self, call, count, shared)

    def cut(self, call: Call[Mapping], box: Box, guide_cut: str) -> Window:
        """The window for a box, which takes its own part of these axes of the other inputs."""
        params, (x, guide), axes = call.params, call.inputs[:2], self.operand_axes(call)[1]
        spans = dict(zip(params.axes, box, strict=True))
        guide_cut += "n" * (guide.shape[0] > 1)
        guides = [regions.block(axes, guide.shape, spans, guide_cut)] * 2
        moved = replace(
            params,
            first_row=params.first_row + spans["h"].start,
            first_column=params.first_column + spans["w"].start,
        )
        return call.restrict(
            box, [regions.block(params.axes, x.shape, spans, "nc"), *guides], moved
        )

    def sample_call(self, draw: Sampler, types: Types) -> tuple[Tensor, Image, Shape, ParamValues]:
        """x, the shape of a map that would go with it, and the params."""
        image, params = self.sample_image(draw)
        x = draw.tensor(types.inputs[0], image.shape)
        most = math.isqrt(2 * draw.budget // max(x.size // math.prod(image.plane), 1))
        shape = (*draw.choice(((), x.shape[:-3])), draw.size(most // 2), draw.size(2 * most))
        params |= sample_border(draw, x.dtype) | {
            "interpolation": draw.choice(("bilinear", "bilinear", "nearest")),
            "convention": draw.choice(("opencv", "opencv", "acl")),
        }
        return x, image, shape, params


class Remap(MappingKernel):
    name = "remap"
    summary = "Reads each output pixel at the position that two maps give."
    arithmetic = """
        A position is clamped to +-2^22, and NaN counts as the lowest. Every tap obeys the border.
        nearest reads `rne(p)`, or under acl `trunc(p)`. bilinear takes the taps x00, x01 (to the
        right), x10 and x11 from floor(p) on, with f = p - floor(p) and c = 1 - f, all in f32:

            t = fma(fx, x01 - x00, x00);  b = fma(fx, x11 - x10, x10);  v = fma(fy, b - t, t)
            acl:  v = fma(x11, fy * fx, fma(x10, fy * cx, fma(x00, cy * cx, x01 * (cy * fx))))

        Integer types give `rne(v)`, or under acl `trunc(v)`. opencv4, which is OpenCV before
        version 5, first rounds p to `rne(32 * p) / 32`, and gives `floor(v + 0.5)`. In f32 a tap
        that is not finite spoils v even at a weight of 0, as does a difference that overflows.
        """
    inputs = (
        X,
        Input("map_x", "[OH, OW], or [N, OH, OW] for a batch: the column to read, in pixels."),
        Input("map_y", "Likewise the row."),
    )
    params = (
        INTERPOLATION,
        _BORDER,
        VALUE,
        replace(CONVENTION, choices=("opencv", "opencv4", "acl")),
        LAYOUT,
    )
    types = tuple(Types((t, g, g), (t,)) for g in _GUIDE_TYPES for t in PIXEL_TYPES)
    acl = Acl(
        "NERemap",
        "20.08",
        differences=("ACL's bilinear can be off by one where px is whole or far outside.",),
        extensions=("Channels, batches, u16, f32 and reflect_101.",),
    )
    acl_nearest = "truncated"
    example = {
        "inputs": {
            "x": {"dtype": "u8", "data": [[0, 100], [200, 255]]},
            "map_x": {"dtype": "f32", "data": [[1, 0.5, 0]]},
            "map_y": {"dtype": "f32", "data": [[0, 0.5, 1]]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Mapping]:
        _, map_x, map_y = inputs
        if map_x.rank < 2 or map_x.shape != map_y.shape:
            raise IncompatibleShapesError(
                f"map_x and map_y have shapes {list(map_x.shape)} and {list(map_y.shape)}",
                "give both the output's [height, width]",
            )
        return self.resolve(inputs, params, outputs[0], map_x.shape[-2:])

    def positions(
        self, guides: Sequence[HostArray], box: Box, params: Mapping
    ) -> Sequence[HostArray]:
        return [each[slices(box)] for each in guides]

    def window(self, call: Call[Mapping], box: Box) -> Window:
        return self.cut(call, box, "hw")

    def sample(self, draw: Sampler, types: Types) -> Request:
        x, image, shape, params = self.sample_call(draw, types)
        reach, inputs, dtype = draw.choice((-0.5, -0.5, 2, 100)), {"x": x}, types.inputs[1]
        for name, side in zip(("map_y", "map_x"), image.plane, strict=True):
            p = draw.random.uniform(-reach, max(side - 2 + 3 * reach, 0.5), shape)
            p = draw.choice((p, np.round(2 * p) / 2, np.round(64 * p) / 64)).astype(dtype.dtype)
            is_wild = draw.random.random(shape) < draw.choice((0, 0, 0.1))
            inputs[name] = Tensor(np.where(is_wild, draw.tensor(dtype, shape).numpy(), p))
        return Request(inputs, {**params, "convention": "opencv4"} if draw.chance(0.2) else params)


class Warp(MappingKernel):
    name = "warp"
    summary = "An affine or perspective warp, by a matrix that maps the output to the input."
    arithmetic = """
        The matrix maps **output to input**, as with OpenCV's WARP_INVERSE_MAP; invert one that goes
        the other way. At column j and row i, each of its rows m gives, in f32,

            fma(m[0], j, m[1] * i + m[2])

        These are px, py and, from a third row, a w by which both are divided. The rest is `remap`,
        except that under acl nearest reads `floor(p)`.
        """
    inputs = (X, Input("matrix", "[2, 3] or [3, 3]; for a batch also one for each image."))
    params = (
        replace(SIZE, doc=SIZE.doc + " By default x's.", default=None),
        INTERPOLATION,
        _BORDER,
        VALUE,
        CONVENTION,
        LAYOUT,
    )
    types = tuple(Types((t, g), (t,)) for g in _GUIDE_TYPES for t in PIXEL_TYPES)
    acl = Acl(
        "NEWarpAffine, NEWarpPerspective",
        "20.08",
        differences=(
            "ACL lists the matrix by columns.",
            "ACL adds up positions along a row, so they drift unless the matrix has few bits.",
        ),
        extensions=("Channels, batches, u16, f32 and reflect_101.",),
    )
    acl_nearest = "floored"
    example = {
        "inputs": {
            "x": {"dtype": "u8", "data": [[0, 100], [200, 255]]},
            "matrix": {"dtype": "f32", "data": [[0, 1, 0], [-1, 0, 1]]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Mapping]:
        x, matrix = inputs
        if matrix.shape[-2:] not in ((2, 3), (3, 3)):
            raise IncompatibleShapesError(
                f"matrix has shape {list(matrix.shape)}, not [2, 3] or [3, 3]",
                "give a row [a, b, c] for px = a * column + b * row + c, and one for py",
            )
        size = params["size"]
        size = self.image(x, params).plane if size is None else pair("size", size)
        return self.resolve(inputs, params, outputs[0], size)

    def positions(
        self, guides: Sequence[HostArray], box: Box, params: Mapping
    ) -> Sequence[HostArray]:
        i = (np.array(box[0])[:, None] + params.first_row).astype(f32)
        j = (np.array(box[1]) + params.first_column).astype(f32)
        px, py, *w = (fma(m[0], j, m[1] * i + m[2]) for m in guides[0])
        return (px / w[0], py / w[0]) if w else (px, py)

    def window(self, call: Call[Mapping], box: Box) -> Window:
        return self.cut(call, box, "")

    def sample(self, draw: Sampler, types: Types) -> Request:
        x, image, (*batch, height, width), params = self.sample_call(draw, types)
        if draw.chance(0.7):
            params = {**params, "size": [height, width]}
        else:
            height, width = image.plane
        shape, spread, dtype = (*batch, 3, 3), draw.choice((0.02, 0.3, 3)), types.inputs[1]
        matrix = np.eye(3) + draw.random.uniform(-spread, spread, shape)
        matrix = matrix * np.c_[[*image.plane[::-1], 1]] / [width, height, 1]
        if draw.chance(0.4):
            matrix = draw.choice((np.round(4 * matrix) / 4, draw.tensor(dtype, shape).numpy()))
        rows = matrix[..., : draw.choice((2, 3)), :]
        return Request({"x": x, "matrix": Tensor(rows.astype(dtype.dtype))}, params)


def _read(
    image: HostArray, px: HostArray, py: HostArray, params: Mapping, dtype: DType
) -> HostArray:
    """The pixels of an [H, W, C] image at some positions."""
    reading, border = params.reading, params.border
    p = np.stack([px, py])
    p = np.where(p > -FAR, np.minimum(p, f32(FAR)), f32(-FAR))
    if reading == "blend_32nds":
        p = np.rint(32 * p) / 32
    whole = {"rounded": np.rint, "truncated": np.trunc}.get(reading, np.floor)(p)
    left, top = whole.astype(np.int64)

    def tap(rows: HostArray, columns: HostArray) -> HostArray:
        row, column = border.source(rows, image.shape[0]), border.source(columns, image.shape[1])
        values: HostArray = image[row, column]
        if border.kind == "constant":
            values[(row != rows) | (column != columns)] = border.value
        return values

    if not params.blends:
        return tap(top, left)
    x00, x01, x10, x11 = (tap(top + i, left + j).astype(f32) for i in (0, 1) for j in (0, 1))
    fx, fy = (p - whole)[..., None]
    if reading == "blend_acl":
        cx, cy = 1 - fx, 1 - fy
        v = fma(x11, fy * fx, fma(x10, fy * cx, fma(x00, cy * cx, x01 * (cy * fx))))
    else:
        t, b = fma(fx, x01 - x00, x00), fma(fx, x11 - x10, x10)
        v = fma(fy, b - t, t)
    if dtype.is_float:
        return v
    if reading == "blend":
        return saturate(np.rint(v), dtype)
    return saturate(np.floor(v + f32(0.5) if reading == "blend_32nds" else v), dtype)
