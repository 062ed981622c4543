"""Two-dimensional convolutions of NHWC images."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.window import Part, divide, replace_axis, slices, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError, InvalidTensorError
from transom.ops import arithmetic
from transom.ops.elementwise.activation import REAL_CLAMP_PARAMS, real_range
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.linalg import deep
from transom.ops.linalg.gemm import sample_factors, sample_slabs
from transom.ops.linalg.gemmlowp import sample_bias
from transom.ops.linalg.matmul import require_shape
from transom.ops.linalg.output_stage import (
    STAGE_PARAMS,
    Stage,
    finish_sums,
    product_stage,
    sample_stage,
)
from transom.ops.linalg.slabs import FLOAT_TYPES, extend_chains, slabs
from transom.ops.needs import Needs, for_sums
from transom.ops.nn.sliding import MAX_STEP, PADDING, Sliding, resized, slidings, stack_filtered
from transom.ops.operation import Call, Program, Window
from transom.ops.params import Integer, Integers, Param
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler

_ARITHMETIC = """
        The filter is not flipped. Padding adds nothing, even under an infinite weight, and may
        exceed the filter.
        OH = floor((H + top + bottom - (KH - 1) * dilation - 1) / stride) + 1, and OW likewise.

        Quantized sums of `(qx - zx) * (qw - zw)` are exact at any depth, and get their bias and
        output stage as in `gemmlowp`. The real bounds `min` and `max` are stored as `quantize`
        would store them with the same `rounding`, and apply together with `qmin` and `qmax`.

        Floats are summed as in `gemm`, and then clamped. A slab is 256 of a group's input channels
        under all the taps, in the order of (row, column, channel).
        """
_QUANTIZED_INPUTS = [
    (x, weights, DType.S32) for x in Q8 for weights in (x, DType.QSYMM8_PER_CHANNEL, DType.QSYMM8)
]
_DIFFERENCES = (
    "Products of -128 are right on cores without dot-product instructions.",
    "The output stage saturates where ACL wraps.",
)


@dataclass(frozen=True, eq=False, slots=True)
class Convolution:
    """A quantized call's `stage` includes every clamp; a float call has `low` and `high`.

    Output channel o reads the C / groups input channels of group `o // (O / groups)`; a depthwise
    call has a group per input channel. A window's image may be empty, which leaves only padding.
    """

    rows: Sliding
    columns: Sliding
    groups: int
    stage: Stage | None = None
    low: float = -math.inf
    high: float = math.inf


class Convolve(Kernel[Convolution]):
    """What the convolutions share; they differ in their weights' layout and how they move."""

    channel_axis: int
    """The axis of the weights that runs along the output's channels."""
    params: tuple[Param, ...] = (
        Integers(
            "stride", "[vertical, horizontal], or one for both.", 1, MAX_STEP, 2, default=(1,)
        ),
        PADDING,
        Integers("dilation", "The distance between taps, likewise.", 1, MAX_STEP, 2, default=(1,)),
        *REAL_CLAMP_PARAMS,
        *STAGE_PARAMS,
    )
    types = (*FLOAT_TYPES, *(Types(inputs, inputs[:1]) for inputs in _QUANTIZED_INPUTS))

    @abstractmethod
    def filter_geometry(self, x: Shape, weights: Shape, params: ParamValues) -> tuple[Shape, int]:
        """[KH, KW] and the number of groups, having checked the weights' shape."""

    @abstractmethod
    def sample_filter(self, draw: Sampler, size: Shape) -> tuple[int, Shape, dict[str, int]]:
        """The number of input channels, the weights' shape and any further params."""

    @abstractmethod
    def filters(self, weights: HostArray, groups: int) -> HostArray:
        """The weights as [KH, KW, groups, C / groups, O / groups]."""

    def axes(self, size: Shape, params: ParamValues) -> tuple[Sliding, Sliding]:
        """How a filter of this size moves down the rows and along the columns."""
        return slidings(size, params["stride"], params["dilation"], params["padding"])

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Convolution]:
        x, weights = inputs[:2]
        if x.rank != 4:
            raise IncompatibleShapesError(f"x has shape {list(x.shape)}", "use [N, H, W, C]")
        size, groups = self.filter_geometry(x.shape, weights.shape, params)
        if not all(size):
            raise IncompatibleShapesError(
                f"weights {list(weights.shape)} have no taps", "KH and KW must be at least 1"
            )
        channels = weights.shape[self.channel_axis]
        if weights.axis not in (None, self.channel_axis):
            raise InvalidTensorError(
                f"weights have scales along axis {weights.axis}",
                f"they must run along the output channels, axis {self.channel_axis}",
            )
        for bias in inputs[2:]:
            require_shape("bias", bias, (channels,))
        rows, columns = self.axes(size, params)
        plane = rows.positions(x.shape[1]), columns.positions(x.shape[2])
        out = outputs[0].resolve((x.shape[0], *plane, channels))
        stage = product_stage(x, weights, out, params)
        if x.dtype.is_float:
            return [out], Convolution(rows, columns, groups, None, *real_range(params))
        return [out], Convolution(rows, columns, groups, _clamped(stage, out, params))

    def reference(
        self, call: Call[Convolution], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        (x, weights, *bias), params, out = inputs, call.params, call.output
        filters = self.filters(weights, params.groups)
        if not call.inputs[0].dtype.is_float:
            sums = _integer_sums(call, x, filters)
            return [finish_sums(sums, bias[0] if bias else None, params.stage, out.dtype)]
        with np.errstate(all="ignore"):
            totals = sum(bias, _float_sums(call, x, filters))
            return [arithmetic.clamp(totals, params.low, params.high).astype(out.dtype.dtype)]

    def needs(self, call: Call[Convolution]) -> Needs:
        return for_sums(call.inputs, call.outputs)

    def ops(self, call: Call[Convolution]) -> int:
        taps = call.params.rows.size * call.params.columns.size
        return call.output.size * 2 * max(self._depth(call), taps)

    def window_axes(self, call: Call[Convolution]) -> Sequence[int]:
        separable = call.params.groups in (1, call.output.shape[3])
        return (0, 1, 3, 2) if separable else (0, 1, 2)

    def window(self, call: Call[Convolution], box: Box) -> Window:
        (x, weights), params, channels = call.inputs[:2], call.params, box[3]
        source_rows, rows = params.rows.restrict(box[1], x.shape[1])
        source_columns, columns = params.columns.restrict(box[2], x.shape[2])
        groups, depth = range(params.groups), x.shape[3] // params.groups
        if params.groups > 1:
            filters = call.output.shape[3] // params.groups
            groups = range(channels.start // filters, channels.stop // filters)
        sources = [
            (box[0], source_rows, source_columns, range(groups.start * depth, groups.stop * depth)),
            replace_axis(whole(weights.shape), self.channel_axis, channels),
            (channels,),
        ]
        stage = params.stage and params.stage.select(channels)
        narrowed = replace(params, rows=rows, columns=columns, groups=len(groups), stage=stage)
        return call.restrict(box, sources[: len(call.inputs)], narrowed)

    def lower(self, call: Call[Convolution]) -> Program | None:
        """Halves a deep filter's rows, or else its columns, or else its channels."""
        if not call.output.size or not deep.is_deep(call, self._depth(call)):
            return None
        (x, weights), out, params = call.inputs[:2], call.output, call.params
        image, filters, plain = whole(x.shape), whole(weights.shape), replace(params, stage=None)
        halves = []
        if params.rows.size * params.columns.size > 1:
            axis, name = (1, "rows") if params.rows.size > 1 else (2, "columns")
            sliding, tap_axis = getattr(params, name), axis - (self.channel_axis > 0)
            for taps in divide(sliding.size, 2):
                before = sliding.before - taps.start * sliding.dilation
                half = sliding._replace(size=len(taps), before=before)
                read, half = half.restrict(range(out.shape[axis]), x.shape[axis])
                blocks = replace_axis(image, axis, read), replace_axis(filters, tap_axis, taps)
                halves.append((*blocks, replace(plain, **{name: half})))
        elif params.groups == 1:
            for span in divide(x.shape[3], 2):
                halves.append((replace_axis(image, 3, span), replace_axis(filters, 3, span), plain))
        else:  # half of each group's channels is no block of x, so the groups part first
            size = out.shape[3] // params.groups
            spans = (range(g.start * size, g.stop * size) for g in divide(params.groups, 2))
            boxes = (replace_axis(whole(out.shape), 3, span) for span in spans)
            return Program((tuple(self.window(call, box) for box in boxes),))
        return deep.in_halves(call, halves, params.stage)

    def stack(
        self, call: Call[Convolution], count: int, shared: Sequence[bool]
    ) -> Call[Convolution] | None:
        return stack_filtered(call, count, shared)

    def sample(self, draw: Sampler, types: Types) -> Request:
        size, params = _sample_geometry(draw)
        channels, filter_shape, more = self.sample_filter(draw, size)
        outputs, batch = filter_shape[self.channel_axis], draw.choice((1, 1, 1, 2, 3))
        side = math.isqrt(2 * draw.budget // (batch * max(channels, outputs)))
        plane = [
            max(draw.size(side), axis.extent - axis.before - axis.after)
            for axis in slidings(size, params["stride"], params["dilation"], params["padding"])
        ]
        x = sample_factors(draw, types.inputs[0], (batch * draw.chance(0.98), *plane, channels))
        weights = sample_factors(draw, types.inputs[1], filter_shape, self.channel_axis)
        inputs: dict[str, Operand] = {"x": x, "weights": weights}
        quantized, [out] = x.dtype.is_quantized, types.outputs
        if draw.chance(0.7):
            inputs["bias"] = (
                sample_bias(draw, outputs) if quantized else sample_factors(draw, out, (outputs,))
            )
        if out is x.dtype and draw.chance(0.3):
            params |= draw.choice(({"min": 0}, {"min": 0, "max": 6}))
        elif out.is_quantized:
            params |= draw.clamp(out)
        step = x.spec.uniform_scale * float(weights.spec.scales.mean())
        typical = step * draw.choice((0.5, 100, 100, 100)) * (weights.size / outputs) ** 0.75
        if quantized:
            params |= sample_stage(draw, out, outputs, typical)
        return Request(inputs, params | more, {"out": draw.output(out, near=typical)})

    def _depth(self, call: Call[Convolution]) -> int:
        """How many products make one sum."""
        params = call.params
        return params.rows.size * params.columns.size * (call.inputs[0].shape[3] // params.groups)


class Conv2d(Convolve):
    name = "conv2d"
    summary = "Two-dimensional convolution, in floats or exact 8 bits."
    arithmetic = _ARITHMETIC + (
        "\n        On request, quantized inputs give s32 or f32 as in `gemmlowp`, with no clamp.\n"
    )
    inputs = (
        Input("x", "[N, H, W, C]."),
        Input("weights", "[O, KH, KW, C / groups]; per-channel scales run along O."),
        Input("bias", "[O], added to the sums.", optional=True),
    )
    params = (
        *Convolve.params,
        Integer("groups", "Convolve this many runs of channels separately.", 1, default=1),
    )
    types = (
        *Convolve.types,
        *(
            Types(inputs, (out,), on_request=True)
            for inputs in _QUANTIZED_INPUTS
            for out in (DType.S32, DType.F32)
        ),
    )
    channel_axis = 0
    acl = Acl(
        "NEConvolutionLayer",
        "24.11",
        differences=(*_DIFFERENCES, "f32 never uses Winograd, so whole numbers stay exact."),
        extensions=("groups.", "qsymm8 weights.", "s32 and f32 outputs of quantized inputs."),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "shape": [1, 3, 3, 1], "data": [1, 2, 3, 4, 5, 6, 7, 8, 9]},
            "weights": {"dtype": "f32", "shape": [1, 2, 2, 1], "data": [1, 0, 0, -1]},
        },
        "params": {"padding": [0, 1, 0, 1]},
    }

    def filter_geometry(
        self,
        x: Shape,
        weights: Shape,
        params: ParamValues,
        reordering: str = "transpose either with axes [0, 2, 3, 1] if its channels come second",
    ) -> tuple[Shape, int]:
        groups = params["groups"]
        if len(weights) != 4 or weights[3] * groups != x[3]:
            grouped = f" in {groups} groups" if groups > 1 else ""
            raise IncompatibleShapesError(
                f"weights {list(weights)} do not fit x {list(x)}{grouped}",
                f"x is [N, H, W, C] and weights are [O, KH, KW, C / groups]; {reordering}",
            )
        if weights[0] % groups:
            raise IncompatibleShapesError(
                f"{weights[0]} output channels do not divide into {groups} groups",
                "O must be a multiple of groups",
            )
        return weights[1:3], groups

    def filters(self, weights: HostArray, groups: int) -> HostArray:
        by_group = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
        return by_group.transpose(2, 3, 0, 4, 1)

    def sample_filter(self, draw: Sampler, size: Shape) -> tuple[int, Shape, dict[str, int]]:
        groups = draw.choice((1, 1, 1, 1, 1, 1, 2, 3))
        most = max(math.isqrt(draw.budget // math.prod(size)) // groups, 20)
        depth, outputs = draw.size(most), draw.size(most)
        if math.prod(size) <= 9 and draw.chance(0.1):
            depth, outputs = sample_slabs(draw), min(outputs, 40)
        return depth * groups, (outputs * groups, *size, depth), {"groups": groups}


CONV2D = Conv2d()


class DepthwiseConv2d(Convolve):
    name = "depthwise_conv2d"
    summary = "Two-dimensional convolution of each channel by itself, in floats or exact 8 bits."
    arithmetic = "\n        Output channel o reads input channel floor(o / M).\n" + _ARITHMETIC
    inputs = (
        Input("x", "[N, H, W, C]."),
        Input("weights", "[KH, KW, C * M]; per-channel scales run along the last axis."),
        Input("bias", "[C * M], added to the sums.", optional=True),
    )
    channel_axis = 2
    acl = Acl("NEDepthwiseConvolutionLayer", "24.11", _DIFFERENCES[1:], ("qsymm8 weights.",))
    example = {
        "inputs": {
            "x": {"dtype": "f32", "shape": [1, 1, 3, 2], "data": [1, 10, 2, 20, 3, 30]},
            "weights": {"dtype": "f32", "data": [[[1, 1], [1, -1]]]},
        }
    }

    def filter_geometry(self, x: Shape, weights: Shape, params: ParamValues) -> tuple[Shape, int]:
        if len(weights) != 3 or (weights[2] % x[3] if x[3] else weights[2]):
            raise IncompatibleShapesError(
                f"weights {list(weights)} do not fit x {list(x)}",
                "x is [N, H, W, C] and weights are [KH, KW, C * M]; "
                "transpose an [N, C, H, W] x with axes [0, 2, 3, 1]",
            )
        return weights[:2], max(x[3], 1)

    def filters(self, weights: HostArray, groups: int) -> HostArray:
        return weights.reshape(*weights.shape[:2], groups, 1, weights.shape[2] // groups)

    def sample_filter(self, draw: Sampler, size: Shape) -> tuple[int, Shape, dict[str, int]]:
        channels = draw.size(max(math.isqrt(draw.budget), 40))
        return channels, (*size, channels * draw.choice((1, 1, 1, 1, 2, 3))), {}


def without_terms(
    inputs: Sequence[TensorSpec], out: TensorSpec, params: Convolution, image: Part, target: Part
) -> Window:
    """The `conv2d` that fills `target` with what a convolution of `inputs` makes of empty sums."""
    x, weights, *bias = inputs
    images, height, width, filters = out.shape
    specs = resized(x, (images, 0, 0, 0)), resized(weights, (filters, 1, 1, 0))
    parts = [
        part.select((range(0),) * x.rank).reshape(spec.shape)
        for part, spec in zip((image, Part(1)), specs, strict=True)
    ]
    rows, columns = (Sliding(1, 1, 1, before=0, after=length) for length in (height, width))
    empty = replace(params, rows=rows, columns=columns, groups=1)
    call = Call(CONV2D, (*specs, *bias), (out,), empty)
    return Window(call, (*parts, *[Part(2)] * len(bias)), (target,))


def _clamped(stage: Stage | None, out: TensorSpec, params: ParamValues) -> Stage | None:
    """The stage, kept within the real bounds `min` and `max` as well."""
    if stage is None or not out.dtype.is_quantized:
        if params["min"] is not None or params["max"] is not None:
            raise InvalidParamsError(
                f"min and max do not apply to the {out.dtype} output of quantized inputs",
                "leave them out, and clamp the result",
            )
        return stage
    low, high = arithmetic.quantize_real(real_range(params), out, params["rounding"]).tolist()
    if low > stage.high or high < stage.low:
        raise InvalidParamsError(
            f"min and max allow stored values {low} to {high}, which qmin and qmax exclude",
            "give either the real or the stored bounds",
        )
    return replace(stage, low=max(low, stage.low), high=min(high, stage.high))


def _float_sums(call: Call[Convolution], x: HostArray, filters: HostArray) -> HostArray:
    total = np.zeros(call.output.shape, np.float32)
    for slab in slabs(filters.shape[3]):
        sums = np.zeros_like(total)
        for tap, pixels, written in _under_each_tap(call, x):
            chains = _by_group(sums[written], call.params.groups).copy()
            extend_chains(chains, pixels[..., slab], filters[tap][:, slab])
            sums[written] = chains.swapaxes(0, 1).reshape(sums[written].shape)
        total += sums
    return total


def _integer_sums(call: Call[Convolution], x: HostArray, filters: HostArray) -> HostArray:
    sums = np.zeros(call.output.shape)  # f64 holds every partial sum
    centred = filters.astype(np.float64) - call.inputs[1].zero_point
    for tap, pixels, written in _under_each_tap(call, x - np.float64(call.inputs[0].zero_point)):
        sums[written] += (pixels @ centred[tap]).swapaxes(0, 1).reshape(sums[written].shape)
    return sums.astype(np.int64)


def _under_each_tap(
    call: Call[Convolution], x: HostArray
) -> Iterator[tuple[tuple[int, int], HostArray, tuple[slice, ...]]]:
    """Each tap that meets the image, the pixels that it reads by group, and where their sums go."""
    params, out = call.params, call.output
    if not x.size or not out.size:
        return
    for row, read_rows, rows in _taps(params.rows, x.shape[1], out.shape[1]):
        for column, read_columns, columns in _taps(params.columns, x.shape[2], out.shape[2]):
            pixels = _by_group(x[:, read_rows, read_columns], params.groups)
            yield (row, column), pixels, (slice(None), rows, columns)


def _by_group(images: HostArray, groups: int) -> HostArray:
    """[groups, pixels, a group's channels]."""
    return images.reshape(-1, groups, images.shape[3] // groups).swapaxes(0, 1)


def _taps(axis: Sliding, length: int, outputs: int) -> Iterator[tuple[int, slice, slice]]:
    """Each tap that meets the image, with the inputs that it reads and the outputs it adds to."""
    for tap in range(axis.size):
        checkpoint()
        read, written = slices(axis.reach(tap, length, outputs))
        if written.stop:
            yield tap, read, written


def _sample_geometry(draw: Sampler) -> tuple[Shape, dict[str, Any]]:
    """A filter size and params: as networks have them, or else arbitrary."""
    if draw.chance(0.5):
        side = draw.choice((1, 1, 3, 3, 3, 5, 7))
        padding = draw.choice((0, side // 2, side // 2))
        return (side, side), {
            "stride": [draw.choice((1, 1, 2))],
            "dilation": [1],
            "padding": [padding],
        }
    return (draw.integer(1, 4), draw.integer(1, 5)), {
        "stride": [draw.integer(1, 3) for _ in range(2)],
        "dilation": [draw.choice((1, 1, 2, 3)) for _ in range(2)],
        "padding": [draw.choice((0, 0, 1, 2, 6)) for _ in range(4)],
    }
