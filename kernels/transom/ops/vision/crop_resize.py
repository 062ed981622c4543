"""The crop_resize kernel."""

from __future__ import annotations

import math

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, ParamValues
from transom.ops.operation import Call
from transom.ops.params import Real
from transom.ops.sampling import Sampler
from transom.ops.vision.boxes import OUT_OF_RANGE, Boxes, BoxKernel, Side, box_types
from transom.ops.vision.image import INTERPOLATION, LAYOUT, SIZE
from transom.ops.vision.regions import interpolate, pick, taps_at
from transom.ops.vision.resample import Taps


class CropResize(BoxKernel):
    name = "crop_resize"
    summary = "Crops boxes, given as fractions of the image, and resizes each crop."
    arithmetic = """
        Along an axis of E pixels, a box's ends v become the pixels `floor(v * (E - 1) + 0.5)`. The
        crop is the m pixels from the first to the second, both included, and backwards if the
        second is less. Output i of n reads it at `p = i * (m / n)`: nearest at floor(p), and
        bilinear as `resize`'s v, with j = floor(p) and w1 = p - j.

        `value` lies beyond the crop and beyond the image, so the last pixels of an enlarged crop
        fade towards it. An image's sides are at most 2^24.
        """
    params = (
        SIZE,
        INTERPOLATION,
        Real("value", "What lies beyond the crop and the image.", default=0.0),
        OUT_OF_RANGE,
        LAYOUT,
    )
    types = box_types((DType.F32, DType.F32), (DType.U8, DType.F32), (DType.F16, DType.F16))
    acl = Acl("NECropResize", "20.08", differences=("Boxes have x first, and ACL's have y first.",))
    example = {
        "inputs": {
            "x": {"dtype": "u8", "data": [[0, 1, 2], [3, 4, 5], [6, 7, 8]]},
            "boxes": {"dtype": "f32", "data": [[0.5, 0, 1, 1]]},
        },
        "params": {"size": 2},
    }

    def scale(self, length: int, params: ParamValues) -> float:
        return length - 1

    def region(self, call: Call[Boxes], image: HostArray, rows: Side, columns: Side) -> HostArray:
        options = call.params.options
        down, across = _taps(rows, rows.wanted[:, None]), _taps(columns, columns.wanted)
        if options["interpolation"] == "nearest":
            return pick(image, down.first, across.first, options["value"])
        return interpolate(image, down, across, options["value"])

    def ops(self, call: Call[Boxes]) -> int:
        is_nearest = call.params.options["interpolation"] == "nearest"
        return call.output.size * (1 if is_nearest else 8) + call.inputs[1].size

    def sample_options(self, draw: Sampler) -> ParamValues:
        interpolation = draw.choice(("bilinear", "bilinear", "nearest"))
        return {"interpolation": interpolation, "value": draw.choice((0, -7.3, 3.4e38))}


def _taps(side: Side, cells: HostArray) -> Taps:
    a, b = (math.floor(end * side.scale + f32(0.5)) for end in (side.a, side.b))
    pixels, direction = abs(b - a) + 1, -1 if b < a else 1
    crop = taps_at(cells * (f32(pixels) / f32(side.cells)))
    first, second = (np.where(j < pixels, a + direction * j, -1) for j in (crop.first, crop.second))
    return Taps(first, second, crop.weights)
