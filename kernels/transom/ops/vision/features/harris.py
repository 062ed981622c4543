"""The harris_score kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.scalars import round_to_f32
from transom.core.spec import TensorSpec
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import INT32_MAX, Integer, Real
from transom.ops.pipeline import Steps
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import BORDER, BORDERS
from transom.ops.vision.features.detectors import Detector, Surroundings
from transom.ops.vision.features.gradients import (
    LARGEST_GRADIENT,
    SOBEL_SIZE,
    GrayPipeline,
    gradients,
)
from transom.ops.vision.features.gray import as_batch, sample_pixels
from transom.ops.vision.image import LAYOUT, Image

MAX_BLOCK = 31


class Weights(NamedTuple):
    scale: float
    k: float
    sobel_size: int


class HarrisResponse(Detector):
    """gx and gy -> the score."""

    name = "harris_response"

    def results(self, call: Call[Surroundings], padded: Sequence[HostArray]) -> HostArray:
        (gx, gy), block = padded, call.params.rows.size
        scale, k = map(np.float32, call.params.settings[:2])
        a, b, c = (
            _box_sums(p.astype(np.int64) * q, block).astype(np.float32) * scale
            for p, q in ((gx, gx), (gx, gy), (gy, gy))
        )
        return np.asarray((a * c - b * b) - k * ((a + c) * (a + c)))

    def working_types(self, call: Call[Surroundings]) -> Sequence[DType]:
        largest = LARGEST_GRADIENT[call.params.settings.sobel_size] * call.params.rows.size
        return [DType.S32 if largest**2 <= INT32_MAX else DType.F64]

    def ops_per_pixel(self, call: Call[Surroundings]) -> int:
        return 40 + 12 * call.params.rows.size


_RESPONSE = HarrisResponse()


class HarrisScore(GrayPipeline):
    name = "harris_score"
    summary = "How strong a Harris corner each pixel is."
    arithmetic = """
        gx and gy are `sobel`'s, unsaturated. Their products obey the border again, where a constant
        is 0, and are summed exactly over `block` x `block` pixels from `block // 2` before. With
        `q = 1 / (255 * block * 2^(size - 1))^2`, and a, b and c as `float(sum) * q` for gx gx,
        gx gy and gy gy, in f32:

            out = (a * c - b * b) - k * ((a + c) * (a + c))

        Corners are positive and edges negative. `suppress_non_maxima` and then `find_points` with
        `order=strongest` list the best. Only a constant border makes corners of the image's own.
        """
    params = (
        Integer("block", "The side of the square that is summed.", 1, MAX_BLOCK, default=3),
        SOBEL_SIZE,
        Real("k", "How much an edge counts against a corner.", default=round_to_f32(0.04)),
        BORDER,
        LAYOUT,
    )
    types = (Types((DType.U8,), (DType.F32,)),)
    acl = Acl(
        "NEHarrisCorners",
        "20.08",
        differences=("This is its first stage, and gives an image of scores.",),
        extensions=("Batches.", f"Any block up to {MAX_BLOCK}."),
    )
    example = {"inputs": {"x": {"dtype": "u8", "data": [[0] * 4] * 2 + [[0, 0, 200, 200]] * 2}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        return [outputs[0].resolve(inputs[0].shape)], self.resolve(inputs[0], params)

    def define(self, params: ParamValues, steps: Steps) -> None:
        shape = as_batch(steps.operands[0].spec, params["planar"])
        x, out = (value.reshape(shape) for value in steps.operands)
        block, size, border = params["block"], params["size"], params["border"]
        weights = Weights(round_to_f32(1 / (255 * block << size - 1) ** 2), params["k"], size)
        resolved = Surroundings.of(Image(shape, planar=False), block, border, weights)
        steps.run(_RESPONSE, resolved, gradients(steps, x, size, border), [out])

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, params = self.sample_gray(draw)
        params |= {
            "block": draw.choice((2, 3, 3, 4, 5, draw.size(MAX_BLOCK))),
            "size": draw.choice(tuple(LARGEST_GRADIENT)),
            "k": draw.choice((None, 0, 0.15)),
            "border": draw.choice(BORDERS),
        }
        return Request({"x": sample_pixels(draw, shape)}, params)


def _box_sums(x: HostArray, side: int) -> HostArray:
    """Of every square that lies within [..., H, W, C] images."""
    for axis in (-3, -2):
        running = np.moveaxis(x, axis, 0).cumsum(0)
        sums = running[side - 1 :].copy()
        sums[1:] -= running[:-side]
        x = np.moveaxis(sums, 0, axis)
    return x
