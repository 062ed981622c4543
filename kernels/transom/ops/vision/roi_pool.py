"""The roi_pool kernel."""

from __future__ import annotations

import itertools
import math

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.stopping import checkpoint
from transom.ops.arithmetic import f32, round_half_away
from transom.ops.kernel import Acl, ParamValues
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler
from transom.ops.vision.boxes import OUT_OF_RANGE, SPATIAL_SCALE, Boxes, BoxKernel, Side, box_types
from transom.ops.vision.image import LAYOUT, SIZE
from transom.ops.vision.regions import FAR


class RoiPool(BoxKernel):
    name = "roi_pool"
    summary = "The maximum of each cell of each box."
    arithmetic = """
        Along an axis of n cells, with a box's ends a and b and k = spatial_scale, cell i has the
        pixels `rha(a * k)` + [from, to) that lie in the image:

            overlapping:  d = max(rha(b * k) - rha(a * k) + 1, 1) / n
                          from = floor(i * d);  to = ceil((i + 1) * d)
            disjoint:     m = max(rha((b - a) * k), 1)
                          from = floor(i / n * m);  to = floor((i + 1) / n * m)

        The maximum is `pool2d`'s: a NaN wins, and -0 is below +0. A cell without pixels is real
        zero. An image's sides are at most 2^24.
        """
    params = (
        SIZE,
        SPATIAL_SCALE,
        Choice(
            "bins",
            "Cells as ONNX and torchvision have them, or as ACL does.",
            ("overlapping", "disjoint"),
            default="overlapping",
        ),
        OUT_OF_RANGE,
        LAYOUT,
    )
    types = box_types(*((t, t) for t in (DType.F32, DType.F16, DType.U8, *Q8)))
    acl = Acl(
        "NEROIPoolingLayer",
        "20.08",
        differences=(
            "ACL's results are those of bins=disjoint.",
            "Boxes are f32, and their images are an input of their own.",
        ),
        extensions=("f16, u8 and qasymm8_signed.",),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "data": [[0, 1, 2], [3, 4, 5], [6, 7, 8]]},
            "boxes": {"dtype": "f32", "data": [[0, 0, 2, 1]]},
        },
        "params": {"size": [1, 2]},
    }

    def region(self, call: Call[Boxes], image: HostArray, rows: Side, columns: Side) -> HostArray:
        down, across = (_bins(side, call.params.options["bins"]) for side in (rows, columns))
        cells = np.full((len(down), len(across), image.shape[2]), call.output.zero_point, f32)
        for (i, row_span), (j, column_span) in itertools.product(*map(enumerate, (down, across))):
            checkpoint()
            if (pixels := image[row_span, column_span]).size:
                largest, are_negative = pixels.max((0, 1)), np.signbit(pixels).all((0, 1))
                cells[i, j] = np.where(are_negative, -abs(f32(largest)), abs(f32(largest)))
        return cells

    def ops(self, call: Call[Boxes]) -> int:
        """The cells along a side have its pixels, and each at most two more."""
        spans = dict(zip(self.operand_axes(call)[-1], call.output.shape, strict=True))
        cells, (height, width) = (spans.pop("h"), spans.pop("w")), self.extents(call)
        pixels = (height + 2 * cells[0]) * (width + 2 * cells[1])
        return math.prod(spans.values()) * pixels + call.inputs[1].size

    def sample_options(self, draw: Sampler) -> ParamValues:
        bins = draw.choice(("overlapping", "disjoint"))
        return {"spatial_scale": draw.choice((1, 0.25, 0.3)), "bins": bins}


def _bins(side: Side, bins: str) -> list[slice]:
    def rounded(end: np.float32) -> float:
        return float(round_half_away(np.asarray(end * side.scale)))

    start, cells, i = rounded(side.a), f32(side.cells), side.wanted
    if bins == "disjoint":
        extent = f32(min(max(rounded(side.b - side.a), 1), 2 * FAR))  # b - a may overflow
        edges = np.floor([i / cells * extent, (i + 1) / cells * extent])
    else:
        step = f32(max(rounded(side.b) - start + 1, 1)) / cells
        edges = np.array([np.floor(i * step), np.ceil((i + 1) * step)])
    return list(map(slice, *(edges.astype(np.int64) + int(start)).clip(0, side.length)))
