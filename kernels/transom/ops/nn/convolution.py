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
from transom.core.window import divide, replace_axis, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError, InvalidTensorError
from transom.ops import arithmetic
from transom.ops.elementwise.activation import REAL_CLAMP_PARAMS, real_range
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.linalg import deep
from transom.ops.linalg.gemm import row_products, sum_tolerance
from transom.ops.linalg.gemmlowp import sample_bias
from transom.ops.linalg.matmul import require_shape
from transom.ops.linalg.output_stage import (
    STAGE_PARAMS,
    Stage,
    finish_sums,
    product_stage,
    sample_stage,
)
from transom.ops.nn.sliding import MAX_STEP, PADDING, Sliding, batched, slidings
from transom.ops.operation import Call, Program, Tolerance, Window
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

        An f32 sum of n terms is within (n + 2) * 2^-23 of the largest sum of their magnitudes,
        and sums of small whole numbers are exact.
        """
_DIFFERENCES = (
    "Products of -128 are right on cores without dot-product instructions.",
    "The output stage saturates where ACL wraps.",
)


@dataclass(frozen=True, eq=False, slots=True)
class Convolution:
    """A quantized call has a `stage`, which includes every clamp; an f32 one has `low` and `high`.

    Output channel o reads the C / groups input channels of group `o // (O / groups)`; a depthwise
    call has a group per input channel. A window's image may be empty, which leaves only padding.
    The order of a float sum may depend on KH, KW and C / groups, and on nothing else.
    """

    rows: Sliding
    columns: Sliding
    groups: int
    stage: Stage | None = None
    low: float = -math.inf
    high: float = math.inf


class Convolve(Kernel[Convolution]):
    """What the two convolutions share; they differ in the layout of their weights."""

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
    types = (
        Types((DType.F32,) * 3, (DType.F32,), "bounded"),
        *(
            Types((x, weights, DType.S32), (x,))
            for x in Q8
            for weights in (x, DType.QSYMM8_PER_CHANNEL, DType.QSYMM8)
        ),
    )

    @abstractmethod
    def filter_geometry(self, x: Shape, weights: Shape, params: ParamValues) -> tuple[Shape, int]:
        """[KH, KW] and the number of groups, having checked the weights' shape."""

    @abstractmethod
    def sample_filter(self, draw: Sampler, size: Shape) -> tuple[int, Shape, dict[str, int]]:
        """The number of input channels, the weights' shape and any further params."""

    @abstractmethod
    def tap_sums(
        self, call: Call[Convolution], pixels: HostArray, weights: HostArray, tap: tuple[int, int]
    ) -> HostArray:
        """What one tap adds to each output channel, for the pixels that it reads."""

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
        rows, columns = slidings(size, params["stride"], params["dilation"], params["padding"])
        plane = rows.positions(x.shape[1]), columns.positions(x.shape[2])
        out = outputs[0].resolve((x.shape[0], *plane, channels))
        if stage := product_stage(x, weights, out, params):
            return [out], Convolution(rows, columns, groups, _clamped(stage, out, params))
        return [out], Convolution(rows, columns, groups, None, *real_range(params))

    def reference(
        self, call: Call[Convolution], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        params, bias = call.params, inputs[2] if len(inputs) > 2 else None
        sums = self._sums(call, inputs)
        if not call.output.dtype.is_float:
            return [finish_sums(sums.astype(np.int64), bias, params.stage, call.output.dtype)]
        totals = (sums if bias is None else sums + bias).astype(np.float32)
        return [arithmetic.clamp(totals, params.low, params.high)]

    def tolerance(self, call: Call[Convolution], inputs: Sequence[HostArray]) -> Tolerance | None:
        if not call.output.dtype.is_float:
            return None
        magnitudes = [np.abs(each) for each in inputs]
        with np.errstate(invalid="ignore"):
            totals = sum(magnitudes[2:], self._sums(call, magnitudes))
        return sum_tolerance(self._depth(call) + len(inputs) - 2, totals)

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
        if not all(shared[1:]):
            return None  # one launch has one filter
        inputs = batched(call.inputs[0], count), *call.inputs[1:]
        return replace(call, inputs=inputs, outputs=(batched(call.output, count),))

    def sample(self, draw: Sampler, types: Types) -> Request:
        size, params = _sample_geometry(draw)
        channels, filter_shape, more = self.sample_filter(draw, size)
        outputs, batch = filter_shape[self.channel_axis], draw.choice((1, 1, 1, 2, 3))
        side = math.isqrt(2 * draw.budget // (batch * max(channels, outputs)))
        plane = [
            max(draw.size(side), axis.extent - axis.before - axis.after)
            for axis in slidings(size, params["stride"], params["dilation"], params["padding"])
        ]
        x = draw.tensor(types.inputs[0], (batch * draw.chance(0.98), *plane, channels), tame=True)
        weights = draw.tensor(types.inputs[1], filter_shape, axis=self.channel_axis, tame=True)
        inputs: dict[str, Operand] = {"x": x, "weights": weights}
        quantized = x.dtype.is_quantized
        if draw.chance(0.7):
            inputs["bias"] = (
                sample_bias(draw, outputs)
                if quantized
                else draw.tensor(DType.F32, (outputs,), tame=True)
            )
        if draw.chance(0.3):
            params |= draw.choice(({"min": 0}, {"min": 0, "max": 6}))
        elif quantized:
            params |= draw.clamp(x.dtype)
        step = x.spec.uniform_scale * float(weights.spec.scales.mean())
        typical = step * draw.choice((0.5, 100, 100, 100)) * (weights.size / outputs) ** 0.75
        if quantized:
            params |= sample_stage(draw, x.dtype, outputs, typical)
        return Request(inputs, params | more, {"out": draw.output(x.dtype, near=typical)})

    def _depth(self, call: Call[Convolution]) -> int:
        """How many products make one sum."""
        params = call.params
        return params.rows.size * params.columns.size * (call.inputs[0].shape[3] // params.groups)

    def _sums(self, call: Call[Convolution], inputs: Sequence[HostArray]) -> HostArray:
        """The sums without the bias, in f64, which holds the quantized ones exactly."""
        x, weights = (inputs[i].astype(np.float64) - call.inputs[i].zero_point for i in (0, 1))
        sums = np.zeros(call.output.shape)
        if not x.size or not sums.size:
            return sums
        for row, read_rows, rows in _taps(call.params.rows, x.shape[1], sums.shape[1]):
            for column, read_columns, written in _taps(
                call.params.columns, x.shape[2], sums.shape[2]
            ):
                pixels = x[:, read_rows, read_columns]
                sums[:, rows, written] += self.tap_sums(call, pixels, weights, (row, column))
        return sums


class Conv2d(Convolve):
    name = "conv2d"
    summary = "Two-dimensional convolution, in f32 or exact 8 bits."
    arithmetic = _ARITHMETIC
    inputs = (
        Input("x", "[N, H, W, C]."),
        Input("weights", "[O, KH, KW, C / groups]; per-channel scales run along O."),
        Input("bias", "[O], added to the sums.", optional=True),
    )
    params = (
        *Convolve.params,
        Integer("groups", "Convolve this many runs of channels separately.", 1, default=1),
    )
    channel_axis = 0
    acl = Acl(
        "NEConvolutionLayer",
        "24.11",
        differences=(*_DIFFERENCES, "f32 never uses Winograd, so whole numbers stay exact."),
        extensions=("groups.", "qsymm8 weights."),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "shape": [1, 3, 3, 1], "data": [1, 2, 3, 4, 5, 6, 7, 8, 9]},
            "weights": {"dtype": "f32", "shape": [1, 2, 2, 1], "data": [1, 0, 0, -1]},
        },
        "params": {"padding": [0, 1, 0, 1]},
    }

    def filter_geometry(self, x: Shape, weights: Shape, params: ParamValues) -> tuple[Shape, int]:
        groups = params["groups"]
        if len(weights) != 4 or weights[3] * groups != x[3]:
            grouped = f" in {groups} groups" if groups > 1 else ""
            raise IncompatibleShapesError(
                f"weights {list(weights)} do not fit x {list(x)}{grouped}",
                "x is [N, H, W, C] and weights are [O, KH, KW, C / groups]; "
                "transpose either with axes [0, 2, 3, 1] if its channels come second",
            )
        if weights[0] % groups:
            raise IncompatibleShapesError(
                f"{weights[0]} output channels do not divide into {groups} groups",
                "O must be a multiple of groups",
            )
        return weights[1:3], groups

    def tap_sums(
        self, call: Call[Convolution], pixels: HostArray, weights: HostArray, tap: tuple[int, int]
    ) -> HostArray:
        groups, depth = call.params.groups, weights.shape[3]
        by_group = pixels.reshape(-1, groups, depth).swapaxes(0, 1)
        filters = weights[:, *tap].reshape(groups, -1, depth)
        sums = (
            row_products(by_group, filters) if call.output.dtype.is_float else by_group @ filters.mT
        )
        return np.asarray(sums.swapaxes(0, 1).reshape(*pixels.shape[:3], -1))

    def sample_filter(self, draw: Sampler, size: Shape) -> tuple[int, Shape, dict[str, int]]:
        groups = draw.choice((1, 1, 1, 1, 1, 1, 2, 3))
        most = max(math.isqrt(draw.budget // math.prod(size)) // groups, 20)
        depth, outputs = draw.size(most), draw.size(most)
        return depth * groups, (outputs * groups, *size, depth), {"groups": groups}


class DepthwiseConv2d(Convolve):
    name = "depthwise_conv2d"
    summary = "Two-dimensional convolution of each channel by itself, in f32 or exact 8 bits."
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

    def tap_sums(
        self, call: Call[Convolution], pixels: HostArray, weights: HostArray, tap: tuple[int, int]
    ) -> HostArray:
        multiplier = weights.shape[2] // pixels.shape[3]
        return np.asarray(pixels.repeat(multiplier, axis=3) * weights[tap])

    def sample_filter(self, draw: Sampler, size: Shape) -> tuple[int, Shape, dict[str, int]]:
        channels = draw.size(max(math.isqrt(draw.budget), 40))
        return channels, (*size, channels * draw.choice((1, 1, 1, 1, 2, 3))), {}


def _clamped(stage: Stage, out: TensorSpec, params: ParamValues) -> Stage:
    """The stage, kept within the real bounds `min` and `max` as well."""
    low, high = arithmetic.quantize_real(real_range(params), out, params["rounding"]).tolist()
    if low > stage.high or high < stage.low:
        raise InvalidParamsError(
            f"min and max allow stored values {low} to {high}, which qmin and qmax exclude",
            "give either the real or the stored bounds",
        )
    return replace(stage, low=max(low, stage.low), high=min(high, stage.high))


def _taps(axis: Sliding, length: int, outputs: int) -> Iterator[tuple[int, slice, slice]]:
    """Each tap that meets the image, with the inputs that it reads and the outputs it adds to."""
    for tap in range(axis.size):
        checkpoint()
        offset = tap * axis.dilation - axis.before
        first = max(-(offset // axis.stride), 0)
        stop = min(-((offset - length) // axis.stride), outputs)
        if first < stop:
            start, last = first * axis.stride + offset, (stop - 1) * axis.stride + offset
            yield tap, slice(start, last + 1, axis.stride), slice(first, stop)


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
