"""The three-dimensional convolution, as a sum of one `conv2d` for each plane of its filter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor, wrap
from transom.core.window import Part, replace_axis, slices, whole
from transom.errors import IncompatibleShapesError
from transom.expr.formula import Formula
from transom.expr.language import Expr, add_saturating, clamp, parameter
from transom.ops import arithmetic
from transom.ops.elementwise.base import Map
from transom.ops.indexing.movement import plain_copy
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.linalg.deep import ADD_HALVES
from transom.ops.linalg.output_stage import finish_sums
from transom.ops.nn.convolution import CONV2D, Convolution, without_terms
from transom.ops.nn.sliding import MAX_STEP, PADDING_3D, Sliding, in_full, resized, stack_filtered
from transom.ops.operation import Call, Program, Window
from transom.ops.params import Integers
from transom.ops.sampling import Sampler
from transom.ops.widening import cast_to

MOST_PLANES = 256
"""In a filter. Each is a few launches to plan."""
_MOST_SEPARATE_STACKS = 8
"""With more stacks of images than this, it pays to copy them into one."""
_GEOMETRY = (
    Integers(
        "stride", "[depth, vertical, horizontal], or one for all.", 1, MAX_STEP, 3, default=(1,)
    ),
    PADDING_3D,
    Integers("dilation", "The distance between taps, as for stride.", 1, MAX_STEP, 3, default=(1,)),
)


@dataclass(frozen=True, eq=False, slots=True)
class Convolution3d:
    """`plane` is the `conv2d` of one plane of the volume and one of the filter."""

    depth: Sliding
    plane: Convolution


class AddPlanes(Map[tuple[float, float]]):
    """Two partial sums in f32 or s32, then any bias, then the clamp that the params give."""

    name = "add_planes"

    def formula(self, call: Call[tuple[float, float]], inputs: Sequence[Expr]) -> Expr:
        first, second, *bias = inputs
        if not call.output.dtype.is_float:
            return add_saturating(first + second, bias[0]) if bias else first + second
        total = first + second + bias[0].to(DType.F32) if bias else first + second
        return clamp(total, *map(parameter, call.params)).to(call.output.dtype)

    def formulas(self) -> Iterator[Formula]:
        for dtype in (DType.F32, DType.F16, DType.S32):
            sums, out = TensorSpec(_sum_type(dtype, dtype), (1,)), TensorSpec(dtype, (1,))
            for inputs in ((sums, sums), (sums, sums, out)):
                yield self.trace(Call(self, inputs, (out,), (0.0, 1.0)))


ADD_PLANES = AddPlanes()


class Conv3d(Kernel[Convolution3d]):
    name = "conv3d"
    summary = "Three-dimensional convolution, in floats or exact 8 bits."
    arithmetic = f"""
        `conv2d` with a depth axis before the rows, and with its types, padding, bias and clamps.
        KD is at most {MOST_PLANES}.

        In floats, each of the filter's KD planes gives an f32 sum as in `conv2d`. These are added
        as a balanced tree over their indices, `(s0 + s1) + s2` for three, and the bias last.
        """
    inputs = (
        Input("x", "[N, D, H, W, C]."),
        Input("weights", "[O, KD, KH, KW, C / groups]; per-channel scales run along O."),
        Input("bias", "[O], added to the sums.", optional=True),
    )
    params = (*_GEOMETRY, *CONV2D.params[len(_GEOMETRY) :])
    types = CONV2D.types
    acl = Acl(
        "NEConv3D",
        "24.11",
        ("Weights are [O, KD, KH, KW, C]; ACL's have O last.",),
        ("dilation.", *CONV2D.acl.extensions),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "shape": [1, 3, 1, 2, 1], "data": [1, 2, 4, 8, 16, 32]},
            "weights": {"dtype": "f32", "shape": [1, 2, 1, 1, 1], "data": [-1, 1]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Convolution3d]:
        x, weights, *bias = inputs
        if (x.rank, weights.rank) != (5, 5) or weights.shape[4] * params["groups"] != x.shape[4]:
            raise IncompatibleShapesError(
                f"weights {list(weights.shape)} do not fit x {list(x.shape)}",
                "x is [N, D, H, W, C] and weights are [O, KD, KH, KW, C / groups]; "
                "transpose either with axes [0, 2, 3, 4, 1] if its channels come second",
            )
        if not 1 <= weights.shape[1] <= MOST_PLANES:
            raise IncompatibleShapesError(
                f"weights {list(weights.shape)} have {weights.shape[1]} planes",
                f"KD must be from 1 to {MOST_PLANES}",
            )
        stride, padding, dilation = (in_full(param, params[param.name]) for param in _GEOMETRY)
        flat = {**params, "stride": stride[1:], "padding": padding[2:], "dilation": dilation[1:]}
        [out], plane = CONV2D.infer([_flat(x), _flat(weights), *bias], flat, outputs)
        depth = Sliding(weights.shape[1], stride[0], dilation[0], *padding[:2])
        shape = (out.shape[0], depth.positions(x.shape[1]), *out.shape[1:])
        return [out.with_shape(shape)], Convolution3d(depth, plane)

    def reference(
        self, call: Call[Convolution3d], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        (x, weights, *bias), plane, out = inputs, call.params.plane, call.output
        is_float = call.inputs[0].dtype.is_float
        sums = TensorSpec(DType.F32 if is_float else DType.S64, out.shape)

        def total(taps: range) -> HostArray:
            if len(taps) > 1:
                first, second = map(total, _halves(taps))
                return first + second
            checkpoint()
            read, written = slices(call.params.depth.reach(taps[0], x.shape[1], out.shape[1]))
            result = np.zeros(out.shape, sums.dtype.dtype)
            part = result[:, written]
            flat = _conv2d(call.inputs[:2], sums, _plain(plane), len(x) * part.shape[1])
            images = x[:, read].reshape(flat.inputs[0].shape)
            part[...] = CONV2D.reference(flat, [images, weights[:, taps[0]]])[0].reshape(part.shape)
            return result

        with np.errstate(all="ignore"):
            totals = total(range(weights.shape[1]))
            if not is_float:
                return [finish_sums(totals, bias[0] if bias else None, plane.stage, out.dtype)]
            clamped = arithmetic.clamp(sum(bias, totals), plane.low, plane.high)
            return [clamped.astype(out.dtype.dtype)]

    def formulas(self) -> Iterator[Formula]:
        return ADD_PLANES.formulas()

    def ops(self, call: Call[Convolution3d]) -> int:
        _, planes, height, width, channels = call.inputs[1].shape
        return call.output.size * 2 * planes * height * width * max(channels, 1)

    def window_axes(self, call: Call[Convolution3d]) -> Sequence[int]:
        return range(4)

    def window(self, call: Call[Convolution3d], box: Box) -> Window:
        (x, weights), plane = call.inputs[:2], call.params.plane
        axes = call.params.depth, plane.rows, plane.columns
        read, (depth, rows, columns) = zip(
            *map(Sliding.restrict, axes, box[1:4], x.shape[1:4]), strict=True
        )
        sources = [(box[0], *read, range(x.shape[4])), whole(weights.shape), box[4:]]
        narrowed = Convolution3d(depth, replace(plane, rows=rows, columns=columns))
        return call.restrict(box, sources, narrowed)

    def lower(self, call: Call[Convolution3d]) -> Program:
        lowering = _Lowering(call)
        if call.output.size:
            lowering.total(range(call.params.depth.size), len(call.inputs))
        return Program(tuple(lowering.phases), tuple(lowering.scratch))

    def stack(
        self, call: Call[Convolution3d], count: int, shared: Sequence[bool]
    ) -> Call[Convolution3d] | None:
        return stack_filtered(call, count, shared)

    def sample(self, draw: Sampler, types: Types) -> Request:
        """One of `conv2d`'s, whose operands are repeated with their elements shuffled."""
        request = CONV2D.sample(draw.scaled(1 / 8), types)
        sides = [draw.choice((0, 0, 1, 1, 4)) for _ in range(2)]
        depth = Sliding(
            draw.choice((1, 2, 3, 3, 5)), draw.integer(1, 3), draw.integer(1, 2), *sides
        )
        planes = {"x": max(draw.integer(1, 8), depth.extent - sum(sides)), "weights": depth.size}
        inputs = {**request.inputs}
        for name, count in planes.items():
            flat = cast(Tensor, inputs[name])
            values = np.stack([draw.random.permuted(flat.numpy()) for _ in range(count)], axis=1)
            inputs[name] = wrap(resized(flat.spec, values.shape), values)
        params: dict[str, Any] = {**request.params}
        for param, first in zip(_GEOMETRY, ([depth.stride], sides, [depth.dilation]), strict=True):
            given = params[param.name]
            params[param.name] = first + given * (2 * len(first) // len(given))
        return Request(inputs, params, request.outputs)


class _Lowering:
    """The phases and scratch operands of a call's program, as they are made."""

    def __init__(self, call: Call[Convolution3d]) -> None:
        self._call, self._out = call, len(call.inputs)
        self._sums = TensorSpec(
            _sum_type(call.inputs[0].dtype, call.output.dtype), call.output.shape
        )
        self.phases: list[tuple[Window, ...]] = []
        self.scratch: list[TensorSpec] = []
        self._inputs, self._x = call.inputs, Part(0)
        x = call.inputs[0]
        if x.dtype is DType.F16 and call.params.depth.size > 1:  # `conv2d` would round its sums
            wide = TensorSpec(DType.F32, x.shape)
            self._inputs, self._x = (wide, *call.inputs[1:]), self._new(wide)
            self.phases.append((Window(cast_to(x, wide.dtype), (Part(0),), (self._x,)),))

    def total(self, taps: range, target: int) -> None:
        """The sums under some planes of the filter, finished if `target` is the output."""
        call, is_last, is_s64 = self._call, target == self._out, self._sums.dtype is DType.S64
        out, plane = (call.output, call.params.plane)
        if not is_last:
            out, plane = self._sums, _plain(plane)
        if len(taps) == 1:
            # s64 sums are exact in any order, and `ADD_HALVES` takes no bias.
            has_bias = is_last or (is_s64 and taps[0] == 0)
            self._convolve(taps[0], self._inputs[: 2 + has_bias], plane, out, Part(target))
            return
        halves = []
        for half in _halves(taps):
            halves.append(self._new(self._sums))
            self.total(half, halves[-1].operand)
        bias = call.inputs[2:] if is_last and not is_s64 else ()
        operation, params = (
            (ADD_HALVES, plane.stage) if is_s64 else (ADD_PLANES, (plane.low, plane.high))
        )
        adding: Call[Any] = Call(operation, (self._sums, self._sums, *bias), (out,), params)
        self.phases.append((Window(adding, (*halves, *[Part(2)] * len(bias)), (Part(target),)),))

    def _convolve(
        self,
        tap: int,
        inputs: Sequence[TensorSpec],
        plane: Convolution,
        out: TensorSpec,
        target: Part,
    ) -> None:
        """The sums under one plane of the filter, which are empty where it meets the padding."""
        (x, weights), (volumes, length) = inputs[:2], out.shape[:2]
        read, written = self._call.params.depth.reach(tap, x.shape[1], length)
        taps = Part(1).select(replace_axis(whole(weights.shape), 1, range(tap, tap + 1)))
        others = (taps.reshape(_flat(weights).shape), Part(2))[: len(inputs) - 1]
        windows, copies_back = [], []
        for span in filter(None, (range(written.start), written, range(written.stop, length))):
            shape = (volumes, len(span))
            is_merged = min(shape) > _MOST_SEPARATE_STACKS
            results, result = out.with_shape((*shape, *out.shape[2:])), _planes(target, out, span)
            if is_merged:
                merged = self._new(results)
                copies_back.append(Window(plain_copy(results), (merged,), (result,)))
                result = merged
            targets, count = _stacks(result, results.shape, is_merged)
            flat = _conv2d(inputs, out, plane, count)
            if span is not written:
                windows += [
                    without_terms(inputs, flat.output, plane, self._x, each) for each in targets
                ]
                continue
            images, source = x.with_shape((*shape, *x.shape[2:])), _planes(self._x, x, read)
            if is_merged:
                merged = self._new(images)
                self.phases.append((Window(plain_copy(images), (source,), (merged,)),))
                source = merged
            sources, _ = _stacks(source, images.shape, is_merged)
            pairs = zip(sources, targets, strict=True)
            windows += [Window(flat, (each, *others), (to,)) for each, to in pairs]
        self.phases += filter(None, (tuple(windows), tuple(copies_back)))

    def _new(self, spec: TensorSpec) -> Part:
        self.scratch.append(spec)
        return Part(self._out + len(self.scratch))


def _planes(part: Part, spec: TensorSpec, span: range) -> Part:
    return part.select(replace_axis(whole(spec.shape), 1, span))


def _stacks(part: Part, shape: Shape, is_dense: bool) -> tuple[list[Part], int]:
    """[N, D, H, W, C] as few stacks of images as views allow, and the images in each."""
    if is_dense:
        return [part.reshape((shape[0] * shape[1], *shape[2:]))], shape[0] * shape[1]
    axis = int(shape[1] < shape[0])
    boxes = (replace_axis(whole(shape), axis, range(i, i + 1)) for i in range(shape[axis]))
    count = shape[1 - axis]
    return [part.select(box).reshape((count, *shape[2:])) for box in boxes], count


def _conv2d(
    inputs: Sequence[TensorSpec], out: TensorSpec, plane: Convolution, count: int
) -> Call[Convolution]:
    """The convolution of `count` planes of x with one of the filter."""
    x, out = (spec.with_shape((count, *spec.shape[2:])) for spec in (inputs[0], out))
    return Call(CONV2D, (x, _flat(inputs[1]), *inputs[2:]), (out,), plane)


def _plain(plane: Convolution) -> Convolution:
    """Without its stage and its clamp."""
    return Convolution(plane.rows, plane.columns, plane.groups)


def _sum_type(x: DType, out: DType) -> DType:
    """Of partial sums. Only those for an s32 output may wrap."""
    if x.is_float:
        return DType.F32
    return DType.S32 if out is DType.S32 else DType.S64


def _halves(taps: range) -> tuple[range, range]:
    """The two sides of a balanced tree: the first has a power of two of leaves."""
    middle = 1 << ((len(taps) - 1).bit_length() - 1)
    return taps[:middle], taps[middle:]


def _flat(spec: TensorSpec) -> TensorSpec:
    """Without its depth axis."""
    return resized(spec, (spec.shape[0], *spec.shape[2:]))
