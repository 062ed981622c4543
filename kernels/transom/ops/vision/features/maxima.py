"""The suppress_non_maxima kernel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.needs import Needs
from transom.ops.operation import Call
from transom.ops.params import Choice, Integer
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import Border
from transom.ops.vision.features.detectors import Detector, Surroundings, neighbour
from transom.ops.vision.image import LAYOUT, ImageKernel

SCORE_TYPES = (DType.U8, DType.S16, DType.U16, DType.S32, DType.F32)


class Ties(NamedTuple):
    """Which neighbours a maximum may equal: those before it in raster order, and those after."""

    ties_before: bool
    ties_after: bool


_TIES = {"none": Ties(False, False), "last": Ties(True, False), "all": Ties(True, True)}


class SuppressNonMaxima(Detector, ImageKernel[Surroundings]):
    name = "suppress_non_maxima"
    summary = "Keeps each channel's local maxima, and makes all else 0."
    arithmetic = """
        A value stays if it is above all 8 of its neighbours, and not in the outer `margin` pixels.
        Neighbours outside the image are 0. With `ties=last` it may equal the 4 that precede it in
        raster order, and with `ties=all` any. A comparison with NaN fails.

        For boxes, see `non_max_suppression`.
        """
    params = (
        Choice("ties", "Which of equal neighbours stay.", tuple(_TIES), default="none"),
        Integer("margin", "How many pixels along each edge become 0.", 0, default=0),
        LAYOUT,
    )
    types = tuple(Types((t,), (t,)) for t in SCORE_TYPES)
    acl = Acl(
        "NENonMaximaSuppression3x3",
        "20.08",
        differences=("ACL's rule is `ties=last`.",),
        extensions=("Batches and channels.", "s16, u16 and s32."),
    )
    example = {"inputs": {"x": {"dtype": "u8", "data": [[1, 5, 2, 0], [0, 3, 1, 4]]}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Surroundings]:
        image, ties = self.image(inputs[0], params), _TIES[params["ties"]]
        resolved = Surroundings.of(image, 3, Border("constant"), ties, params["margin"])
        return [outputs[0].resolve(image.shape)], resolved

    def results(self, call: Call[Surroundings], padded: Sequence[HostArray]) -> HostArray:
        x, ties = neighbour(padded[0], 1, (0, 0)), call.params.settings
        stays = np.ones(x.shape, bool)
        for offset in itertools.product((-1, 0, 1), repeat=2):
            if any(offset):
                may_tie = ties.ties_before if offset < (0, 0) else ties.ties_after
                other = neighbour(padded[0], 1, offset)
                stays &= x >= other if may_tie else x > other
        return np.where(stays, x, 0)

    def ops_per_pixel(self, call: Call[Surroundings]) -> int:
        return 16 * call.output.dtype.itemsize

    def needs(self, call: Call[Surroundings]) -> Needs:
        return Needs.NOTHING

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        params |= {"ties": draw.choice(tuple(_TIES)), "margin": draw.choice((0, 0, 0, 1, 4, 999))}
        return Request({"x": draw.tensor(types.inputs[0], image.shape)}, params)
