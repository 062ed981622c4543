"""Counting the values of each plane, and spreading them evenly by those counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import Part, replace_axis, tile, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.hints import Role
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call, Operation, Program, Window
from transom.ops.params import Integer, Integers
from transom.ops.reduce.kernel import Reduce
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import CONVENTION
from transom.ops.vision.image import LAYOUT, Image, OfImages, X
from transom.ops.vision.lookup import READ_TABLES
from transom.ops.widening import cast_to

LEVELS = 256
_BAND_PIXELS = 1 << 25
"""A larger plane is always counted in bands, between which a job can stop."""
_MOST_BANDS = 256
_REDUCE = Reduce()


class Bins(NamedTuple):
    number: int = LEVELS
    low: int = 0
    high: int = LEVELS


class Count(Operation[Bins]):
    """x [N, H, W, C] -> u32 [N, C, bins]."""

    name = "histogram"

    def reference(self, call: Call[Bins], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        [x], (number, low, high) = inputs, call.params
        planes = np.arange(x.shape[0] * x.shape[3]).reshape(x.shape[0], 1, 1, x.shape[3])
        places = planes * number + (x.astype(np.int32) - low) * number // (high - low)
        counts = np.bincount(places[(low <= x) & (x < high)], minlength=call.output.size)
        return [counts.astype(np.uint32).reshape(call.output.shape)]

    def ops(self, call: Call[Bins]) -> int:
        """Each plane also has its counters cleared and added up."""
        return 16 * (call.inputs[0].size + 8 * LEVELS * math.prod(call.output.shape[:2]))

    def window_axes(self, call: Call[Bins]) -> Sequence[int]:
        return 0, 1

    def window(self, call: Call[Bins], box: Box) -> Window:
        return call.restrict(box, [(box[0], *whole(call.inputs[0].shape[1:3]), box[1])])


class Equalize(Operation[bool]):
    """Counts [N, C, 256] -> the table that equalizes each plane. The param is `convention=acl`."""

    name = "equalize_histogram"

    def reference(self, call: Call[bool], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        totals = inputs[0].cumsum(-1, np.int64)
        least = np.take_along_axis(totals, (totals > 0).argmax(-1, keepdims=True), -1)
        c = np.maximum(totals - least, 0).astype(np.float32)
        m = c[..., -1:]
        if call.params:
            levels = np.floor((c / m * 255).astype(np.float64) + 0.5)
        else:
            levels = np.rint(c * (255 / m))
        return [np.where(m > 0, levels, np.arange(LEVELS)).astype(np.uint8)]

    def ops(self, call: Call[bool]) -> int:
        return 100 * call.output.size

    def window_axes(self, call: Call[bool]) -> Sequence[int]:
        return 0, 1

    def window(self, call: Call[bool], box: Box) -> Window:
        return call.restrict(box, [box])


_COUNT, _EQUALIZE = Count(), Equalize()


class Planes(NamedTuple):
    """The resolved params of both kernels."""

    planar: bool
    bins: Bins = Bins()
    is_acl: bool = False


class _OfPlanes(OfImages[Planes]):
    """A kernel that starts by counting."""

    inputs = (X._replace(role=Role.PIXELS),)

    def counted_image(self, x: TensorSpec, params: ParamValues) -> Image:
        image = self.image(x, params)
        if math.prod(image.plane) > DType.U32.bounds[1]:
            raise IncompatibleShapesError(
                f"the number of pixels in shape {list(x.shape)} does not fit u32",
                "give planes of fewer than 2^32 pixels",
            )
        return image

    def ops(self, call: Call[Planes]) -> int:
        steps = (step.call for phase in self.lower(call).phases for step in phase)
        return sum(step.operation.ops(step) for step in steps)

    def window_axes(self, call: Call[Planes]) -> Sequence[int]:
        return ()

    def lower(self, call: Call[Planes]) -> Program:
        return self.split(call, 1)


class Histogram(_OfPlanes):
    name = "histogram"
    summary = "How many pixels of each channel fall in each bin."
    arithmetic = """
        With `range=[lo, hi]`, a value lo <= v < hi counts in bin `(v - lo) * bins // (hi - lo)`,
        and any other in none. The output is [bins] for x of [H, W], and else [C, bins] or
        [N, C, bins]. A plane has fewer than 2^32 pixels.
        """
    params = (
        Integer("bins", "How many bins.", 1, LEVELS, default=LEVELS),
        Integers("range", "[lo, hi]; hi itself is left out.", 0, LEVELS, 2, default=(0, LEVELS)),
        LAYOUT,
    )
    types = (Types((DType.U8,), (DType.U32,)),)
    acl = Acl("NEHistogram", "20.08", extensions=("Batches and channels.",))
    example = {"inputs": {"x": {"dtype": "u8", "data": [[0, 70, 80, 255]]}}, "params": {"bins": 4}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Planes]:
        image, span = self.counted_image(inputs[0], params), params["range"]
        if len(span) != 2 or span[0] >= span[1]:
            raise InvalidParamsError(f"range is {list(span)}", "give [lo, hi], with lo below hi")
        shape = (*image.shape[: image.row_axis], *image.shape[image.row_axis + 2 :], params["bins"])
        return [outputs[0].resolve(shape)], Planes(image.planar, Bins(params["bins"], *span))

    def reference(self, call: Call[Planes], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        counting, x = _counting(call), _channels_last(call, 0).view(inputs[0])
        return [_COUNT.reference(counting, [x])[0].reshape(call.output.shape)]

    def split(self, call: Call[Planes], count: int) -> Program:
        return _count(call, Part(1).reshape(_counting(call).output.shape), count, ())

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        if draw.chance(0.7):
            low = draw.choice((0, draw.integer(0, LEVELS - 1)))
            params |= {"bins": draw.size(LEVELS), "range": [low, draw.integer(low + 1, LEVELS)]}
        return Request({"x": draw.tensor(DType.U8, image.shape)}, params)


class EqualizeHistogram(_OfPlanes):
    name = "equalize_histogram"
    summary = "Spreads each channel's values over 0 to 255, by how common they are."
    arithmetic = """
        In each plane, c counts the pixels that are above its least value and at most v, and m all
        that are above the least. In f32, v becomes `rne(c * (255 / m))`, or with `convention=acl`
        `c / m * 255` with ties rounded up. A plane of one value is copied. A plane has fewer than
        2^32 pixels.
        """
    params = (CONVENTION, LAYOUT)
    types = (Types((DType.U8,), (DType.U8,)),)
    acl = Acl("NEEqualizeHistogram", "20.08", extensions=("Batches and channels.",))
    example = {"inputs": {"x": {"dtype": "u8", "data": [[100, 101], [102, 110]]}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Planes]:
        image = self.counted_image(inputs[0], params)
        resolved = Planes(image.planar, is_acl=params["convention"] == "acl")
        return [outputs[0].resolve(image.shape)], resolved

    def reference(self, call: Call[Planes], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (equalizing, reading), x = _equalizing(call), _channels_last(call, 0).view(inputs[0])
        [tables] = _EQUALIZE.reference(equalizing, _COUNT.reference(_counting(call), [x]))
        out = np.empty(call.output.shape, np.uint8)
        [levels] = READ_TABLES.reference(reading, [x, tables[:, None, None]])
        _channels_last(call, 1).view(out)[...] = levels
        return [out]

    def split(self, call: Call[Planes], count: int) -> Program:
        (equalizing, reading), counts, tables = _equalizing(call), Part(2), Part(3)
        program = _count(call, counts, count, equalizing.operands)
        x, out = _channels_last(call, 0), _channels_last(call, 1)
        steps = (
            Window(equalizing, (counts,), (tables,)),
            Window(reading, (x, tables.reshape(reading.inputs[1].shape)), (out,)),
        )
        return replace(program, phases=(*program.phases, *((*s.divide(count),) for s in steps)))

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        params |= {"convention": draw.choice(CONVENTION.choices)}
        return Request({"x": draw.tensor(DType.U8, image.shape)}, params)


def _channels_last(call: Call[Planes], operand: int) -> Part:
    """An operand of x's shape, as [N, H, W, C]."""
    shape = call.inputs[0].shape
    images = Part(operand).reshape((*[1] * (4 - len(shape)), *shape))
    return images.transpose((0, 2, 3, 1)) if call.params.planar else images


def _counting(call: Call[Planes]) -> Call[Bins]:
    [x], bins = call.inputs, call.params.bins
    n, *sides = (*[1] * (4 - x.rank), *x.shape)
    height, width, channels = (*sides[1:], sides[0]) if call.params.planar else sides
    counts = TensorSpec(DType.U32, (n, channels, bins.number))
    return Call(_COUNT, (x.with_shape((n, height, width, channels)),), (counts,), bins)


def _equalizing(call: Call[Planes]) -> tuple[Call[bool], Call[int]]:
    """The calls that make the tables, and that read them."""
    x, counts = _counting(call).operands
    tables = TensorSpec(DType.U8, counts.shape)
    aligned = tables.with_shape((x.shape[0], 1, 1, *counts.shape[1:]))
    return (
        Call(_EQUALIZE, (counts,), (tables,), call.params.is_acl),
        Call(READ_TABLES, (x, aligned), (x,), 0),
    )


def _count(call: Call[Planes], target: Part, count: int, scratch: Sequence[TensorSpec]) -> Program:
    """The phases that count x in about `count` windows, for a program that has `scratch` already.

    A few large planes are cut into bands, whose counts are then added.
    """
    counting, source = _counting(call), _channels_last(call, 0)
    x, counts = counting.operands
    images, height, width, channels = x.shape
    # A few channels share their cache lines, so they are counted together.
    planes = max(images * (channels if channels > 4 else 1), 1)
    wanted = max(-(-count // planes), height * width // _BAND_PIXELS)
    bands = tile(x.shape, min(wanted, _MOST_BANDS), (1, 2))
    if len(bands) == 1 or not counts.size:
        return Program(((*Window(counting, (source,), (target,)).divide(count),),), (*scratch,))

    each_band, partial = counts.stacked(len(bands)), Part(2 + len(scratch))
    windows: list[Window] = []
    for index, box in enumerate(bands):
        own = partial.select(replace_axis(whole(each_band.shape), 0, range(index, index + 1)))
        band = replace(counting, inputs=(x.select(box),))
        window = Window(band, (source.select(box),), (own.reshape(counts.shape),))
        windows += window.divide(count // len(bands))
    adding: Call[Any] = _REDUCE.bind([each_band], *_REDUCE.parse({"op": "sum", "axis": 0}, {}))
    sums = Part(partial.operand + 1)
    phases = (
        (*windows,),
        (Window(adding, (partial,), (sums,)),),
        (Window(cast_to(adding.output, DType.U32), (sums,), (target,)),),
    )
    return Program(phases, (*scratch, each_band, adding.output))
