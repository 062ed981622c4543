"""The grid_sample kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call, Window
from transom.ops.params import Boolean, Choice
from transom.ops.sampling import Sampler
from transom.ops.vision import regions
from transom.ops.vision.image import INTERPOLATION, LAYOUT, X
from transom.ops.vision.regions import RegionKernel, Regions, taps_at


class Coordinates(NamedTuple):
    """A coordinate c is at the position `((c + shift) * scale + offset) * factor`, in pixels."""

    shift: float
    scale: float
    offset: float
    factor: float


@dataclass(frozen=True, eq=False, slots=True)
class Grid(Regions):
    rows: Coordinates
    columns: Coordinates
    bilinear: bool
    replicate: bool


class GridSample(RegionKernel[Grid]):
    name = "grid_sample"
    summary = "Samples an image at the coordinates that a grid holds."
    arithmetic = """
        Along an axis of E pixels, the coordinate g is at the position

            p = ((g + 1) * E - 1) * 0.5,  or with align_corners  (g + 1) * 0.5 * (E - 1)

        `replicate` clamps p to [0, E - 1]; under `constant`, taps outside the image are 0. nearest
        reads `rne(p)`. bilinear is `resize`'s v, with j = floor(p) and w1 = p - j, so a tap of
        weight 0 adds nothing. A NaN position gives 0. An image's sides are at most 2^24.
        """
    inputs = (
        X,
        Input("grid", "[N, OH, OW, 2], or [OH, OW, 2] for one image: x and y, from -1 to 1."),
    )
    params = (
        INTERPOLATION,
        Choice(
            "border",
            "What lies outside x.",
            ("constant", "replicate"),
            {"zeros": "use border=constant", "border": "use border=replicate"},
            default="constant",
        ),
        Boolean("align_corners", "-1 and 1 are the corner pixels' centres.", default=False),
        LAYOUT,
    )
    types = tuple(Types((t, DType.F32), (t,)) for t in (DType.F32, DType.F16))
    acl = Acl("NERemap", "20.08", differences=("Floats, and coordinates as ONNX's GridSample.",))
    example = {
        "inputs": {
            "x": {"dtype": "f32", "data": [[0, 1], [2, 3]]},
            "grid": {"dtype": "f32", "data": [[[0, 0], [0.5, -0.5]]]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Grid]:
        x, grid = inputs
        image, batch = self.sampled_image(x, params), x.shape[:-3]
        if grid.rank != len(batch) + 3 or grid.shape[:-3] != batch or grid.shape[-1] != 2:
            raise IncompatibleShapesError(
                f"a grid of shape {list(grid.shape)} does not go with x of shape {list(x.shape)}",
                f"give it the shape [{''.join(f'{n}, ' for n in batch)}OH, OW, 2]",
            )
        rows, columns = (
            Coordinates(1, 0.5, 0, side - 1)
            if params["align_corners"]
            else Coordinates(1, side, -1, 0.5)
            for side in image.plane
        )
        modes = params["interpolation"] == "bilinear", params["border"] == "replicate"
        out = outputs[0].resolve(image.with_plane(*grid.shape[-3:-1]))
        return [out], Grid(regions.axes_of(image), rows, columns, *modes)

    def operand_axes(self, call: Call[Grid]) -> Sequence[str]:
        return call.params.axes, regions.NHWC[-call.inputs[1].rank :], call.params.axes

    def fill(
        self, call: Call[Grid], inputs: Sequence[HostArray], outputs: Sequence[HostArray]
    ) -> None:
        params = call.params
        for image, grid, out in zip(*inputs, *outputs, strict=True):
            rows = _positions(grid[..., 1], params.rows, image.shape[0], params.replicate)
            columns = _positions(grid[..., 0], params.columns, image.shape[1], params.replicate)
            if params.bilinear:
                out[...] = regions.interpolate(image, taps_at(rows), taps_at(columns))
            else:
                out[...] = regions.pick(image, *np.rint([rows, columns]).astype(np.int64))

    def ops(self, call: Call[Grid]) -> int:
        return call.output.size * (8 if call.params.bilinear else 1) + 8 * call.inputs[1].size

    def window(self, call: Call[Grid], box: Box) -> Window:
        (x, grid), (axes, grid_axes, _) = call.inputs, self.operand_axes(call)
        spans = dict(zip(axes, box, strict=True))
        blocks = (
            regions.block(axes, x.shape, spans, "nc"),
            regions.block(grid_axes, grid.shape, spans, "nhw"),
        )
        return call.restrict(box, blocks)

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        x = draw.tensor(types.inputs[0], image.shape)
        most = math.isqrt(2 * draw.budget // max(x.size // math.prod(image.plane), 1))
        shape = (*x.shape[:-3], draw.size(most) * draw.chance(0.97), draw.size(most), 2)
        wild = draw.tensor(DType.F32, shape).numpy()
        halves = draw.random.integers(-3, 2 * max(image.plane) + 3, shape) / image.plane[::-1] - 1
        grid = draw.choice((draw.random.uniform(-1.2, 1.2, shape), halves))
        grid = np.where(draw.random.random(shape) < draw.choice((0, 0.1)), wild, grid.astype(f32))
        params |= {
            "interpolation": draw.choice(("bilinear", "bilinear", "nearest")),
            "border": draw.choice(("constant", "replicate")),
            "align_corners": draw.chance(0.5),
        }
        return Request({"x": x, "grid": Tensor(grid)}, params)


def _positions(grid: HostArray, by: Coordinates, length: int, replicate: bool) -> HostArray:
    """At -1 and at `length`, no pixel has any weight."""
    p = ((grid + by.shift) * by.scale + by.offset) * by.factor
    return np.where(
        np.isnan(p), f32(-1), p.clip(0, length - 1) if replicate else p.clip(-1, length)
    )
