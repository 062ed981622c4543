"""The canny kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.stopping import checkpoint
from transom.errors import InvalidParamsError
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call, Operation, Window
from transom.ops.params import Choice, Real
from transom.ops.pipeline import Steps
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import CONVENTION, VALUE, Border, border_param, sample_border
from transom.ops.vision.features.detectors import Detector, Surroundings, neighbour
from transom.ops.vision.features.gradients import (
    LARGEST_GRADIENT,
    SOBEL_SIZE,
    GrayPipeline,
    gradients,
)
from transom.ops.vision.features.gray import as_batch, sample_pixels
from transom.ops.vision.image import LAYOUT, Image

WEAK, STRONG = 1, 2
_NORMS = ("l1", "l2")
_ONE, _TAN_22_5, _TAN_67_5 = 32768, 13573, 79109


class Ridges(NamedTuple):
    low: int
    high: int
    is_squared: bool
    is_acl: bool
    outside: int
    """The magnitude in a constant border."""


class Candidates(Detector):
    """gx and gy -> 0, WEAK or STRONG. Gradients in s32 are divided by 16, except under acl."""

    name = "canny_candidates"

    def results(self, call: Call[Surroundings], padded: Sequence[HostArray]) -> HostArray:
        ridges: Ridges = call.params.settings
        gx, gy = padded
        if gx.dtype == np.int32 and not ridges.is_acl:
            gx, gy = (np.rint(g / 16).astype(np.int16) for g in padded)
        across, down = (abs(g).astype(np.int64) for g in (gx, gy))
        magnitudes = across**2 + down**2 if ridges.is_squared else across + down
        if call.params.border.kind == "constant":
            for axis, halo in ((-3, call.params.rows), (-2, call.params.columns)):
                cells = np.arange(magnitudes.shape[axis]) - halo.before
                is_outside = (cells < 0) | (cells >= call.inputs[0].shape[axis])
                np.moveaxis(magnitudes, axis, 0)[is_outside] = ridges.outside
        m, gx, gy, across, down = (
            neighbour(a, 1, (0, 0)) for a in (magnitudes, gx, gy, across, down)
        )

        def is_peak(i: int, j: int) -> HostArray:
            p, q = neighbour(magnitudes, 1, (-i, -j)), neighbour(magnitudes, 1, (i, j))
            return np.asarray((m > p) & (m > q if ridges.is_acl or i * j else m >= q))

        directions = [
            _ONE * down < _TAN_22_5 * across,
            _ONE * down > _TAN_67_5 * across,
            (gx < 0) == (gy < 0),
        ]
        peaks = np.select(directions, [is_peak(0, 1), is_peak(1, 0), is_peak(1, 1)], is_peak(1, -1))
        return np.where(peaks & (m > ridges.low), np.where(m > ridges.high, STRONG, WEAK), 0)

    def working_types(self, call: Call[Surroundings]) -> Sequence[DType]:
        ridges: Ridges = call.params.settings
        if call.inputs[0].dtype is DType.S16:
            return [DType.S32 if ridges.is_squared else DType.S16]
        return [DType.F64 if ridges.is_acl else DType.S32]

    def ops_per_pixel(self, call: Call[Surroundings]) -> int:
        return 20 * self.working_types(call)[0].itemsize


class Hysteresis(Operation[None]):
    """[N, H, W, 1] candidates -> 255 for those that are connected to a strong one."""

    name = "hysteresis"

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        padded = np.pad(inputs[0], [(0, 0), (1, 1), (1, 1), (0, 0)])
        labels = _components(padded)
        lit = np.zeros(padded.shape, np.uint8)
        lit[padded > 0] = 255 * np.isin(labels, labels[padded[padded > 0] == STRONG])
        return [neighbour(lit, 1, (0, 0))]

    def ops(self, call: Call[None]) -> int:
        batch, height, width, _ = call.output.shape
        return 30 * batch * height * (width + 64)

    def window_axes(self, call: Call[None]) -> Sequence[int]:
        return [0]

    def window(self, call: Call[None], box: Box) -> Window:
        return call.restrict(box, [box])


_CANDIDATES, _HYSTERESIS = Candidates(), Hysteresis()


class Canny(GrayPipeline):
    name = "canny"
    summary = "Canny's edges, as 255 on 0."
    arithmetic = f"""
        gx and gy are `sobel`'s, unsaturated. For size 7, except under acl, each is divided by 16
        and rounded with ties to even, and the thresholds are divided by 16. m is `|gx| + |gy|`, or
        for l2 `gx^2 + gy^2` with the thresholds squared. Outside the image m is 0; under acl it
        obeys the border. A pixel's neighbours p and q are:

            left and right              if {_ONE} |gy| < {_TAN_22_5} |gx|
            above and below             if {_ONE} |gy| > {_TAN_67_5} |gx|
            above left and below right  else if (gx < 0) = (gy < 0)
            above right and below left  else

        It is a candidate if m > low, m > p and m > q. In the first two directions m = q will do,
        except under acl. An edge is a candidate that is 8-connected through candidates to one with
        m > high. Nothing is blurred first.
        """
    params = (
        Real("low", "An edge's gradient is above it."),
        Real("high", "Somewhere along an edge, the gradient is above it."),
        SOBEL_SIZE,
        Choice("norm", "How the two gradients are combined.", _NORMS, default="l1"),
        border_param("replicate"),
        VALUE,
        CONVENTION,
        LAYOUT,
    )
    types = (Types((DType.U8,), (DType.U8,)),)
    acl = Acl(
        "NECannyEdge",
        "20.08",
        differences=(
            "ACL's results are those of convention=acl.",
            "ACL estimates roots and angles, which with l2 moves up to 5% of the edge pixels.",
        ),
        extensions=("Batches.", "Edges are followed on several threads."),
    )
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[0, 0, 90, 200, 200]] * 3}},
        "params": {"low": 100, "high": 300},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        if not 0 <= params["low"] <= params["high"]:
            raise InvalidParamsError(
                f"low is {params['low']:g} and high {params['high']:g}", "use 0 <= low <= high"
            )
        return [outputs[0].resolve(inputs[0].shape)], self.resolve(inputs[0], params)

    def define(self, params: ParamValues, steps: Steps) -> None:
        shape = as_batch(steps.operands[0].spec, params["planar"])
        x, out = (value.reshape(shape) for value in steps.operands)
        ridges, classes = _ridges(params), steps.new(DType.U8, shape)
        border = Border(params["border"].kind if ridges.is_acl else "constant")
        resolved = Surroundings.of(Image(shape, planar=False), 3, border, ridges)
        slopes = gradients(steps, x, params["size"], params["border"])
        steps.run(_CANDIDATES, resolved, slopes, [classes])
        if shape[2] < min(shape[1], 16):  # a row costs as much as several words of bits
            classes, out = (value.transpose(0, 2, 1, 3) for value in (classes, out))
        steps.run(_HYSTERESIS, None, [classes], [out])

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, params = self.sample_gray(draw)
        size = draw.choice((3, 3, 5, 7))
        low = LARGEST_GRADIENT[size] * draw.choice((0, 0.001, 0.02, 0.1, 0.3))
        params |= sample_border(draw) | {
            "low": low,
            "high": draw.choice((low, 3 * low, LARGEST_GRADIENT[size] * 0.8, 1e30)),
            "size": size,
            "norm": draw.choice(_NORMS),
            "convention": draw.choice(CONVENTION.choices),
        }
        return Request({"x": sample_pixels(draw, shape)}, params)


def _ridges(params: ParamValues) -> Ridges:
    """The thresholds become whole numbers, within the range of the magnitudes."""
    is_acl, is_squared = params["convention"] == "acl", params["norm"] == "l2"
    divisor, power = 16 if params["size"] == 7 and not is_acl else 1, 2 if is_squared else 1
    largest = 2 * (LARGEST_GRADIENT[params["size"]] // divisor) ** power
    low, high = (min(math.floor((params[t] / divisor) ** power), largest) for t in ("low", "high"))
    return Ridges(low, high, is_squared, is_acl, int(params["border"].value) * is_acl)


def _components(padded: HostArray) -> HostArray:
    """For each pixel that is not 0, a label that it shares with all that it is connected to."""
    places, width = np.flatnonzero(padded), padded.shape[2]
    pairs = []
    for step in (1, width - 1, width, width + 1):
        joined = np.flatnonzero(padded.flat[places + step]).astype(np.int32)
        pairs.append(np.stack([joined, places.searchsorted(places[joined] + step)], dtype=np.int32))
    links, labels = np.concatenate(pairs, axis=1), np.arange(len(places), dtype=np.int32)
    while links.size:  # each label takes the least that it touches, and passes that on
        np.minimum.at(labels, links.max(0), links.min(0))
        while not np.array_equal(labels, labels := labels[labels]):
            checkpoint()
        links = labels[links]
        links = links[:, links[0] != links[1]]
    return labels
