"""The find_points kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.window import Part, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.hints import Role
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.needs import Needs
from transom.ops.operation import Call, Footprint, Program, Window
from transom.ops.params import INT32_MAX, Choice, Integer, Real
from transom.ops.sampling import Sampler
from transom.ops.vision.features.gray import GRAY, OfGray, as_batch
from transom.ops.vision.features.maxima import SCORE_TYPES
from transom.ops.vision.image import LAYOUT

MAX_POINTS = 1 << 24
_ORDERS = ("raster", "strongest")
_REFERENCE_ROUND = 4096


@dataclass(frozen=True, slots=True)
class Search:
    """The backends get [N, H, W, 1] images."""

    planar: bool
    threshold: float
    least: int
    """The lowest key above the threshold, which may be past all. An integer is its own key; that of
    a float is the bits of its size, with its sign."""
    strongest: bool
    spacing: int
    """The least squared distance between two points."""

    @property
    def is_spaced(self) -> bool:
        return self.spacing > 1


class FindPoints(OfGray[Search]):
    name = "find_points"
    summary = "Lists the pixels that are above a threshold, such as corners."
    arithmetic = f"""
        The pixels with `x > threshold` are visited in raster order, or strongest first and among
        equals the later one first. One is kept if it is at least `min_distance` from all that are
        kept already, until there are `limit`. A NaN is never visited.

        `points` [limit, 2] lists them as (column, row), `values` [limit] has their values, and
        `count` says how many there are. The other points are -1, and their values 0. A batch puts N
        before each. An image has at most {INT32_MAX:,} pixels.
        """
    inputs = (GRAY._replace(role=Role.VALUES),)
    params = (
        Integer("limit", "The most points to keep for each image.", 0, MAX_POINTS),
        Real("threshold", "Values must be above it.", finite=False, default=0.0),
        Choice("order", "Which pixels come first.", _ORDERS, default="raster"),
        Real("min_distance", "The least distance between two points, in pixels.", default=0.0),
        LAYOUT,
    )
    outputs = ("points", "values", "count")
    types = tuple(Types((t,), (DType.S32, t, DType.S32)) for t in SCORE_TYPES)
    acl = Acl(
        "CPPSortEuclideanDistanceKernel",
        "20.08",
        differences=("It takes an image, and gives tensors in place of an array of key points.",),
        extensions=("Batches.", "Raster order."),
    )
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[0, 5, 0, 0], [0, 0, 0, 9]]}},
        "params": {"limit": 3, "order": "strongest"},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Search]:
        [x], threshold, distance = inputs, params["threshold"], params["min_distance"]
        image = self.image(x, params)
        if (pixels := math.prod(image.plane)) > INT32_MAX:
            raise IncompatibleShapesError(
                f"an image has {pixels:,} pixels; the limit is {INT32_MAX:,}", "slice it into parts"
            )
        if distance < 0:
            raise InvalidParamsError(f"min_distance is {distance:g}", "use 0 or more")
        listed = (*x.shape[: x.rank == 4], params["limit"])
        specs = list(map(OutputRequest.resolve, outputs, ((*listed, 2), listed, listed[:-1])))
        spacing = math.ceil(min(distance, sum(image.plane)) ** 2)
        least, strongest = _least_key(threshold, x.dtype), params["order"] == "strongest"
        return specs, Search(image.planar, threshold, least, strongest, spacing)

    def reference(self, call: Call[Search], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        images, limit = as_batch(call.inputs[0], call.params.planar), call.output.shape[-2]
        points = np.full((images[0], limit, 2), -1, np.int32)
        values = np.zeros((images[0], limit), inputs[0].dtype)
        counts = np.zeros(images[0], np.int32)
        for number, x in enumerate(inputs[0].reshape(images[:-1])):
            checkpoint()
            rows, columns = np.unravel_index(_find(x, limit, call.params), x.shape)
            count = counts[number] = len(rows)
            points[number, :count] = np.stack([columns, rows], -1)
            values[number, :count] = x[rows, columns]
        found = zip((points, values, counts), call.outputs, strict=True)
        return [array.reshape(spec.shape) for array, spec in found]

    def ops(self, call: Call[Search]) -> int:
        """At worst every pixel is above the threshold. A row takes as long as 64 pixels."""
        batch, height, width, _ = as_batch(call.inputs[0], call.params.planar)
        per_pixel = 400 if call.params.strongest or call.params.is_spaced else 8
        per_point = 10_000 if call.params.strongest else 100
        points = min(call.output.shape[-2], height * width)
        return batch * (height * (width + 64) * per_pixel + points * per_point)

    def footprint(self, call: Call[Search]) -> Footprint:
        """The candidates may all be listed, with their values."""
        is_listed = call.params.strongest or call.params.is_spaced
        return Footprint(16 * call.inputs[0].size * is_listed, 1)

    def needs(self, call: Call[Search]) -> Needs:
        return Needs.NOTHING

    def lower(self, call: Call[Search]) -> Program | None:
        if call.inputs[0].rank == 4 and not call.params.planar:
            return None
        images, limit = as_batch(call.inputs[0], call.params.planar), call.output.shape[-2]
        shapes = images, (images[0], limit, 2), (images[0], limit), images[:1]
        x, *outputs = map(TensorSpec.with_shape, call.operands, shapes)
        source, *targets = (Part(at).reshape(shape) for at, shape in enumerate(shapes))
        batch = Call(self, (x,), tuple(outputs), replace(call.params, planar=False))
        return Program(((Window(batch, (source,), tuple(targets)),),))

    def window_axes(self, call: Call[Search]) -> Sequence[int]:
        return range(call.output.rank - 2)

    def window(self, call: Call[Search], box: Box) -> Window:
        source = box[0], *whole(call.inputs[0].shape[1:])
        return call.restrict(box, [source], other_outputs=[box[:2], box[:1]])

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, params = self.sample_gray(draw, (draw.chance(0.97), 1))
        x = draw.tensor(types.inputs[0], shape)
        some = float(np.nan_to_num(draw.choice([0, *x.numpy().flat[:9]])))
        params |= {
            "limit": draw.choice((0, 1, 5, 40, 40, draw.size(draw.budget // 4), draw.budget)),
            "threshold": draw.choice((0, 0, some, some, 0.5, 250, -math.inf, 2.0**31)),
            "order": draw.choice(_ORDERS),
            "min_distance": draw.choice((0, 0, 0, 1, 1.2, 3, 5, 9.5, 70, 1e30)),
        }
        return Request({"x": x}, params)


def _least_key(threshold: float, dtype: DType) -> int:
    if dtype.is_float:
        size = int(np.float32(abs(threshold)).view(np.int32))
        return (-size if threshold < 0 else size) + 1
    low, high = dtype.bounds
    return math.floor(min(max(threshold, low - 1), high)) + 1


def _find(x: HostArray, limit: int, search: Search) -> HostArray:
    """The positions in raster order of one image's points."""
    found = np.flatnonzero(x > np.float64(search.threshold))
    if search.strongest:
        found = found[np.argsort(x.flat[found], stable=True)[::-1]]
    if not search.is_spaced:
        return found[:limit]
    kept, is_free = list[int](), np.ones(x.shape, bool)
    reach = math.isqrt(search.spacing)
    for start in range(0, len(found), _REFERENCE_ROUND):
        some = found[start : start + _REFERENCE_ROUND]
        while len(kept) < limit and len(some := some[is_free.flat[some]]):
            checkpoint()
            kept.append(some[0])
            row, column = divmod(some[0], x.shape[1])
            top, left = max(row - reach, 0), max(column - reach, 0)
            near = is_free[top : row + reach + 1, left : column + reach + 1]
            down, across = np.ogrid[: near.shape[0], : near.shape[1]]
            near &= (down + top - row) ** 2 + (across + left - column) ** 2 >= search.spacing
    return np.array(kept, np.intp)
