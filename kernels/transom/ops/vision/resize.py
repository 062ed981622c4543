"""The resize kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.nn.pooling import sample_image
from transom.ops.nn.sliding import ImageKernel, pair
from transom.ops.operation import Call, Window
from transom.ops.params import INT32_MAX, Boolean, Choice, Integers
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler

MAX_SIDE = 1 << 18
"""Of the output. Planning builds tables as long as the sides."""


@dataclass(frozen=True, eq=False, slots=True)
class Taps:
    """For each output index along one axis, two input indices and the weight w1 of the second.

    Indices lie inside the input and never decrease; w0 is `1 - w1`. Nearest uses `first` alone.
    """

    first: npt.NDArray[np.int32]
    second: npt.NDArray[np.int32]
    weights: npt.NDArray[np.float32]

    def restrict(self, outputs: range) -> tuple[range, Taps]:
        """The part of the input that some outputs read, and their taps within it."""
        cut = slice(outputs.start, outputs.stop)
        first, second = self.first[cut], self.second[cut]
        source = range(int(first[0]), int(second[-1]) + 1)
        return source, Taps(first - first[0], second - first[0], self.weights[cut])


@dataclass(frozen=True, eq=False, slots=True)
class Resampling:
    bilinear: bool
    rows: Taps
    columns: Taps


class Resize(ImageKernel[Resampling]):
    name = "resize"
    summary = "Nearest or bilinear resampling of an image."
    arithmetic = """
        Per axis, with h = 0.5 for `center` and 0 for `top_left`, k = 1 if `align_corners` and
        out > 1 and else 0, and ratio = float(in - k) / float(out - k), output index i reads:

            nearest:   index floor((i + h) * ratio), or rha(i * ratio) with align_corners
            bilinear:  p = fma(i, ratio, h * (ratio - 1));  j = floor(p);  w1 = p - j;  w0 = 1 - w1
                       indices j and j + 1, each clamped into the image
            v = x00 * (wy0 * wx0) + x01 * (wy0 * wx1) + x10 * (wy1 * wx0) + x11 * (wy1 * wx1)

        8-bit types interpolate their stored values, give `sat(rha(v))` and keep their quantization.
        Shrinking does not filter; to average, use `pool2d` first.
        """
    inputs = (Input("x", "[N, H, W, C], [H, W, C] or [H, W]."),)
    params = (
        Integers("size", "The output's [height, width], or one for both.", 1, MAX_SIDE, 2),
        Choice("interpolation", "How to sample.", ("bilinear", "nearest"), default="bilinear"),
        Choice("sampling", "Where a pixel's value lies.", ("center", "top_left"), default="center"),
        Boolean("align_corners", "Map corners onto corners; needs top_left.", default=False),
    )
    types = tuple(Types((dtype,), (dtype,)) for dtype in (DType.U8, DType.F32, *Q8))
    acl = Acl(
        "NEScale",
        "24.11",
        differences=(
            "The border is always replicated.",
            "f32 finds its positions as the 8-bit types do, which can change a last bit.",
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
        plane = self.image_shape(x)[1:3]
        if not all(0 < side <= INT32_MAX for side in plane):
            raise IncompatibleShapesError(
                f"a {plane[0]}x{plane[1]} image cannot be resized",
                "height and width must be from 1 to 2^31 - 1",
            )
        if params["align_corners"] and params["sampling"] != "top_left":
            raise InvalidParamsError(
                "align_corners does not go with center sampling", "add sampling=top_left"
            )
        out = outputs[0].resolve_unchanged(self.with_plane(x, *size), x)
        rows, columns = (_taps(old, new, params) for old, new in zip(plane, size, strict=True))
        return [out], Resampling(params["interpolation"] == "bilinear", rows, columns)

    def reference(self, call: Call[Resampling], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        rows, columns, out = call.params.rows, call.params.columns, call.output
        x = inputs[0].reshape(self.image_shape(call.inputs[0]))
        if not call.params.bilinear:
            return [x[:, rows.first[:, None], columns.first].reshape(out.shape)]
        v00, v01, v10, v11 = (
            x[:, row[:, None], column].astype(f32) * np.outer(row_weight, column_weight)[..., None]
            for row, row_weight in _weighted(rows)
            for column, column_weight in _weighted(columns)
        )
        v = (v00 + v01 + v10 + v11).reshape(out.shape)
        if out.dtype.is_float:
            return [v]
        return [arithmetic.saturate(arithmetic.round_half_away(v), out.dtype)]

    def ops(self, call: Call[Resampling]) -> int:
        return call.output.size * (8 if call.params.bilinear else 1)

    def table_bytes(self, call: Call[Resampling]) -> int:
        return 12 * (len(call.params.rows.first) + len(call.params.columns.first))

    def window(self, call: Call[Resampling], box: Box) -> Window:
        source_rows, rows = call.params.rows.restrict(box[1])
        source_columns, columns = call.params.columns.restrict(box[2])
        params = replace(call.params, rows=rows, columns=columns)
        return call.restrict(box, [(box[0], source_rows, source_columns, box[3])], params)

    def sample(self, draw: Sampler, types: Types) -> Request:
        x = draw.tensor(types.inputs[0], sample_image(draw))
        batch, *plane, channels = self.image_shape(x.spec)
        most = math.isqrt(2 * draw.budget // max(batch * channels, 1))
        size = [draw.choice((2 * side, -(-side // 2), draw.size(most))) for side in plane]
        sampling = draw.choice(("center", "top_left"))
        params = {
            "size": size,
            "interpolation": draw.choice(("bilinear", "bilinear", "nearest")),
            "sampling": sampling,
            "align_corners": sampling == "top_left" and draw.chance(0.5),
        }
        return Request({"x": x}, params)


def _taps(old: int, new: int, params: ParamValues) -> Taps:
    half = f32(0.5 if params["sampling"] == "center" else 0)
    corner = int(params["align_corners"] and new > 1)
    ratio, index = f32(old - corner) / f32(new - corner), np.arange(new, dtype=f32)

    def inside(indices: HostArray) -> npt.NDArray[np.int32]:
        return np.clip(indices.astype(np.int64), 0, old - 1).astype(np.int32)

    if params["interpolation"] == "nearest":
        nearest = arithmetic.round_half_away if params["align_corners"] else np.floor
        chosen = inside(nearest((index + half) * ratio))
        return Taps(chosen, chosen, np.zeros(new, f32))
    position = arithmetic.fma(index, ratio, half * (ratio - f32(1)))
    floor = np.floor(position)
    return Taps(inside(floor), inside(floor.astype(np.int64) + 1), position - floor)


def _weighted(taps: Taps) -> tuple[tuple[HostArray, HostArray], ...]:
    return (taps.first, 1 - taps.weights), (taps.second, taps.weights)
