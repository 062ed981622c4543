"""The resize kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.nn.sliding import pair
from transom.ops.params import INT32_MAX, Boolean, Choice
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler
from transom.ops.vision.image import INTERPOLATION, LAYOUT, SIZE
from transom.ops.vision.resample import Resample, Resampling, Taps

_LONGEST_F32_SIDE = 1 << 14
"""Further along, a position in f32 can be off by enough to move a byte by half a step."""


class Resize(Resample):
    name = "resize"
    summary = "Nearest or bilinear resampling of an image."
    arithmetic = """
        Per axis, with h = 0.5 for `center` and 0 for `top_left`, k = 1 if `align_corners` and
        out > 1 and else 0, and r = (in - k) / (out - k), output index i reads:

            nearest:   index floor((i + h) * r), or rha(i * r) with align_corners; both exact
            bilinear:  p = fma(i, r, h * (r - 1));  j = floor(p);  w1 = p - j;  w0 = 1 - w1
                       indices j and j + 1, each clamped into the image
            v = x00 * (wy0 * wx0) + x01 * (wy0 * wx1) + x10 * (wy1 * wx0) + x11 * (wy1 * wx1)

        For bilinear, r and p are f32; on an input side over 16,384 they are exact. A tap of weight
        0 adds nothing, even if it is infinite or NaN, and finite taps give a finite result.
        8-bit types interpolate their stored values, give `sat(rha(v))` and keep their quantization.
        Shrinking does not filter; to average, use `pool2d` first.
        """
    params = (
        SIZE,
        INTERPOLATION,
        Choice("sampling", "Where a pixel's value lies.", ("center", "top_left"), default="center"),
        Boolean("align_corners", "Map corners onto corners; needs top_left.", default=False),
        LAYOUT,
    )
    types = tuple(Types((dtype,), (dtype,)) for dtype in (DType.U8, DType.F32, *Q8))
    acl = Acl(
        "NEScale",
        "24.11",
        differences=(
            "The border is always replicated.",
            "f32 finds its positions as the 8-bit types do, which can change a last bit.",
            "nearest finds its indices in integers; ACL's f32 can land on a neighbour.",
        ),
        extensions=("Images without a batch or channel axis.",),
    )
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[0, 100], [200, 255]]}},
        "params": {"size": [3, 4]},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Resampling]:
        x, size = inputs[0], pair("size", params["size"])
        image = self.image(x, params)
        plane = image.plane
        if not all(0 < side <= INT32_MAX for side in plane):
            raise IncompatibleShapesError(
                f"a {plane[0]}x{plane[1]} image cannot be resized",
                "height and width must be from 1 to 2^31 - 1",
            )
        if params["align_corners"] and params["sampling"] != "top_left":
            raise InvalidParamsError(
                "align_corners does not go with center sampling", "add sampling=top_left"
            )
        out = outputs[0].resolve_unchanged(image.with_plane(*size), x)
        rows, columns = (_taps(old, new, params) for old, new in zip(plane, size, strict=True))
        return [out], Resampling(image.planar, rows, columns, params["interpolation"] == "bilinear")

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        x, plane = draw.tensor(types.inputs[0], image.shape), image.plane
        most = math.isqrt(2 * draw.budget // max(x.size // math.prod(plane), 1))
        size = [draw.choice((2 * side, -(-side // 2), draw.size(most))) for side in plane]
        sampling = draw.choice(("center", "top_left"))
        params |= {
            "size": size,
            "interpolation": draw.choice(("bilinear", "bilinear", "nearest")),
            "sampling": sampling,
            "align_corners": sampling == "top_left" and draw.chance(0.5),
        }
        return Request({"x": x}, params)


def _taps(old: int, new: int, params: ParamValues) -> Taps:
    halves, corner = int(params["sampling"] == "center"), int(params["align_corners"] and new > 1)
    source, target, index = old - corner, new - corner, np.arange(new, dtype=np.int64)
    scaled, unit = (2 * index + halves) * source, 2 * target  # (i + h) * r, as a fraction
    if params["interpolation"] == "nearest":
        return Taps.at((scaled + corner * target) // unit, old)
    if old > _LONGEST_F32_SIDE:
        floor, rest = np.divmod(scaled - halves * target, unit)
        return Taps.at(floor, old, rest / unit)
    ratio = f32(source) / f32(target)
    position = arithmetic.fma(index.astype(f32), ratio, f32(halves / 2) * (ratio - f32(1)))
    floor = np.floor(position)
    return Taps.at(floor.astype(np.int64), old, position - floor)
