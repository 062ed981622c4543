"""The roi_align kernel."""

from __future__ import annotations

import math

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.stopping import checkpoint
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, ParamValues
from transom.ops.operation import Call
from transom.ops.params import Boolean, Integer
from transom.ops.sampling import Sampler
from transom.ops.vision.boxes import OUT_OF_RANGE, SPATIAL_SCALE, Boxes, BoxKernel, Side, box_types
from transom.ops.vision.image import LAYOUT, SIZE
from transom.ops.vision.regions import interpolate, taps_at
from transom.ops.vision.resample import Taps


class RoiAlign(BoxKernel):
    name = "roi_align"
    summary = "Averages bilinear samples in each cell of each box."
    arithmetic = """
        Along an axis of E pixels and n cells, a box's ends v become a and b: `v * k - 0.5` if
        `aligned`, with k = spatial_scale; or else `v * k`, and b - a counts as at least 1.

            d = (b - a) / n;  g = samples, or for 0 min(ceil(d), ceil(2 E / n))
            sample j < g of cell i is at  a + i * d + (j + 0.5) * d / g

        A sample outside [-1, E] is 0. The others are clamped to [0, E - 1], and are `resize`'s v.
        With s the product of the largest powers of two up to 1 / g on each axis, `v * s` is summed
        along each row of a cell's samples, and those sums downwards, so no sum overflows. The cell
        is that total over `gy * gx * s`, or 0 if a g is below 1. It is within
        (H + W + 8) * 2^-20 * max |x| of the true mean. An image's sides are at most 2^24.
        """
    params = (
        SIZE,
        SPATIAL_SCALE,
        Integer("samples", "Along each side of a cell; 0 is one per pixel.", 0, 64, default=0),
        Boolean("aligned", "Pixels' centres are at the halves, as in Detectron2.", default=True),
        OUT_OF_RANGE,
        LAYOUT,
    )
    types = box_types((DType.F32, DType.F32), (DType.F16, DType.F16))
    acl = Acl(
        "NEROIAlignLayer",
        "20.08",
        differences=(
            "ACL's results are those of aligned=false, except that it reads past the edge.",
            "The boxes' images are an input of their own.",
        ),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "data": [[0, 1, 2], [3, 4, 5], [6, 7, 8]]},
            "boxes": {"dtype": "f32", "data": [[0, 0, 3, 2]]},
        },
        "params": {"size": [1, 2]},
    }

    def region(self, call: Call[Boxes], image: HostArray, rows: Side, columns: Side) -> HostArray:
        down, across = (_Samples(side, call.params.options) for side in (rows, columns))
        shape = len(rows.wanted), len(columns.wanted), image.shape[2]
        if down.count < 1 or across.count < 1:
            return np.zeros(shape, f32)
        scale = f32(0.5 ** ((down.count - 1).bit_length() + (across.count - 1).bit_length()))
        at_once = max(image.size // 2 // math.prod(shape), 1)
        total = nothing = np.full(shape, -0.0, f32)
        for row in range(down.count):
            row_total, row_taps = nothing, down.taps(np.array(row), (-1, 1))
            for first in range(0, across.count, at_once):
                checkpoint()
                samples = np.arange(first, min(first + at_once, across.count))[:, None, None]
                terms = interpolate(image, row_taps, across.taps(samples, (-1,))) * scale
                terms[0] += row_total
                row_total = np.add.accumulate(terms)[-1]
            total = total + row_total
        return np.asarray(total / (f32(down.count) * f32(across.count) * scale))

    def ops(self, call: Call[Boxes]) -> int:
        params, samples = call.params, call.params.options["samples"]
        sides = zip(self.extents(call), (params.rows.cells, params.columns.cells), strict=True)
        most = math.prod(int(samples) or _most_samples(*side) for side in sides)
        return call.output.size * most * 9 + call.inputs[1].size

    def sample_options(self, draw: Sampler) -> ParamValues:
        return {
            "spatial_scale": draw.choice((1, 0.25, 0.3)),
            "samples": draw.choice((0, 0, 1, 2, 3)),
            "aligned": draw.chance(0.5),
        }


class _Samples:
    """Those along one side of a box."""

    def __init__(self, side: Side, options: ParamValues) -> None:
        shift = f32(0.5 * options["aligned"])
        self._side, self._start = side, side.a * side.scale - shift
        extent = side.b * side.scale - shift - self._start
        self._step = (extent if options["aligned"] else max(extent, f32(1))) / f32(side.cells)
        most = _most_samples(side.length, side.cells)
        self.count = int(options["samples"]) or min(math.ceil(self._step), most)

    def taps(self, samples: HostArray, cells_shape: tuple[int, ...]) -> Taps:
        side, within = self._side, (samples.astype(f32) + f32(0.5)) * self._step / f32(self.count)
        p = self._start + side.wanted.reshape(cells_shape) * self._step + within
        is_outside = (p < -1) | (p > side.length)
        return taps_at(np.where(is_outside, f32(-2), p.clip(0, side.length - 1)))


def _most_samples(length: int, cells: int) -> int:
    return -(-2 * length // cells)
