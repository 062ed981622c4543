"""The fast_score kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.core.stopping import checkpoint
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Integer
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import Border
from transom.ops.vision.features.detectors import Detector, Surroundings, neighbour
from transom.ops.vision.features.gray import OfGray, sample_pixels
from transom.ops.vision.image import LAYOUT, ImageKernel

_RADIUS, _RUN = 3, 9
_SINES = (0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1)
_RING = tuple(zip(_SINES, _SINES[4:] + _SINES[:4], strict=True))


class Contrast(NamedTuple):
    threshold: int


class FastScore(Detector, OfGray[Surroundings], ImageKernel[Surroundings]):
    name = "fast_score"
    summary = "How strong a FAST-9 corner each pixel is."
    arithmetic = """
        Of the ring of 16 pixels at (0, 3), (1, 3), (2, 2), (3, 1), (3, 0) and so on, take every run
        of 9. The score is the largest t for which a run lies wholly above `x + t` or wholly below
        `x - t`. It is 0 if that is below `threshold`, and in the outer 3 pixels.

        `suppress_non_maxima` and then `find_points` give the corners of OpenCV's FAST.
        """
    params = (Integer("threshold", "The least score that is kept.", 1, 255, default=10), LAYOUT)
    types = (Types((DType.U8,), (DType.U8,)),)
    acl = Acl(
        "NEFastCorners",
        "20.08",
        differences=("This is its first stage, and gives an image of scores.",),
        extensions=("Batches.",),
    )
    example = {
        "inputs": {
            "x": {"dtype": "u8", "data": [[0] * 7] * 3 + [[0, 0, 0, 90, 90, 90, 90]] * 4},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Surroundings]:
        image, contrast = self.image(inputs[0], params), Contrast(params["threshold"])
        resolved = Surroundings.of(image, 2 * _RADIUS + 1, Border("constant"), contrast, _RADIUS)
        return [outputs[0].resolve(image.shape)], resolved

    def results(self, call: Call[Surroundings], padded: Sequence[HostArray]) -> HostArray:
        x, *ring = (neighbour(padded[0], _RADIUS, offset) for offset in ((0, 0), *_RING))
        brightest = darkest = x
        for start in range(len(ring)):
            checkpoint()
            run = (ring + ring)[start : start + _RUN]
            brightest = np.maximum(brightest, reduce(np.minimum, run))
            darkest = np.minimum(darkest, reduce(np.maximum, run))
        contrast = np.maximum(brightest - x, x - darkest)
        return np.where(contrast > call.params.settings.threshold, contrast - 1, 0)

    def ops_per_pixel(self, call: Call[Surroundings]) -> int:
        return 30

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, params = self.sample_gray(draw)
        params["threshold"] = draw.choice((1, 10, 40, 254, 255, draw.integer(1, 255)))
        return Request({"x": sample_pixels(draw, shape)}, params)
