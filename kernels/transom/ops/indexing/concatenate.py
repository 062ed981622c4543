"""Kernels that copy their inputs into blocks of a larger tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import slices
from transom.errors import IncompatibleShapesError
from transom.expr.evaluation import evaluate
from transom.expr.formula import Formula, trace
from transom.ops import quantization
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.needs import Needs, for_scales
from transom.ops.operation import Call, Window
from transom.ops.params import Integer, normalise_axis
from transom.ops.real_ranges import output_holding, real_bounds, require_finite_ratio
from transom.ops.sampling import Sampler
from transom.ops.vision.layout import HasLayout, layout_param

MOVABLE_TYPES = tuple(
    Types((dtype,), (dtype,)) for dtype in DType if dtype is not DType.QSYMM8_PER_CHANNEL
)

_MOST_PARTS = 1 << 15
"""Windows times inputs, since every window may need a part of every input."""


@dataclass(frozen=True, slots=True)
class Placement:
    """Where each input goes. Blocks never overlap; some may be empty, and a window may have none.

    An input quantized like the output is copied, and any other is `quantize(real(q))`.
    """

    offsets: tuple[Shape, ...]
    fill: float | None = None
    """The stored value of whatever no input covers; None if they cover everything."""

    def box(self, index: int, shape: Shape) -> Box:
        starts = self.offsets[index]
        return tuple(range(at, at + size) for at, size in zip(starts, shape, strict=True))


class Assemble(Kernel[Placement]):
    """A kernel that a `Placement` describes."""

    types = MOVABLE_TYPES

    def needs(self, call: Call[Placement]) -> Needs:
        return for_scales(call.operands)

    def reference(self, call: Call[Placement], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        out, fill = call.output, call.params.fill
        result = np.full(out.shape, 0 if fill is None else fill, out.dtype.dtype)
        for index, (values, spec) in enumerate(zip(inputs, call.inputs, strict=True)):
            block = slices(call.params.box(index, spec.shape))
            if spec.quantized_like(out):
                result[block] = values
            else:
                result[block] = evaluate(requantization(spec, out), [values])
        return [result]

    def window_axes(self, call: Call[Placement]) -> Sequence[int]:
        return range(call.output.rank)

    def windows(self, call: Call[Placement], count: int) -> list[Window]:
        return super().windows(call, min(count, _MOST_PARTS // max(len(call.inputs), 1)))

    def window(self, call: Call[Placement], box: Box) -> Window:
        sources: list[Box | None] = []
        offsets = []
        for index, spec in enumerate(call.inputs):
            placed = call.params.box(index, spec.shape)
            common = [
                range(max(ours.start, theirs.start), min(ours.stop, theirs.stop))
                for ours, theirs in zip(box, placed, strict=True)
            ]
            sources.append(_relative(common, placed) if all(common) else None)
            if all(common):
                offsets.append(tuple(span.start for span in _relative(common, box)))
        return call.restrict(box, sources, replace(call.params, offsets=tuple(offsets)))

    def stack(self, call: Call[Placement], count: int, shared: Sequence[bool]) -> Call[Placement]:
        offsets = tuple((0, *offset) for offset in call.params.offsets)
        return call.stacked(count, replace(call.params, offsets=offsets))


class Concatenate(Assemble):
    name = "concatenate"
    summary = "Joins tensors along an axis."
    arithmetic = """
        The tensors share a type, and their shapes match off the axis; s32 joins s64, and f32 joins
        f64, as the wider. One with the output's scale and zero point is copied; any other gives
        `quantize(float(q - z) * s)`. Unless it is named, a quantized output holds every input's
        range: it is quantized like the first or the widest if that does, and otherwise afresh.
        """
    inputs = (Input("tensors", "The tensors to join, in order.", variadic=True),)
    params = (Integer("axis", "The axis along which they follow each other.", default=0),)
    acl = Acl(
        "NEConcatenateLayer",
        "20.08",
        differences=(
            "Every element gets the vector lane's rounding; ACL rounds a row's end differently.",
            "Every quantized type is requantized; ACL copies all but two unchanged.",
        ),
        extensions=("A single tensor.", "Every type on every axis, up to rank 8."),
    )
    example = {
        "inputs": {
            "tensors": [{"dtype": "s16", "data": [[1], [2]]}, {"dtype": "s16", "data": [[3], [4]]}]
        },
        "params": {"axis": 1},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Placement]:
        first = inputs[0]
        axis = normalise_axis(params["axis"], first.rank)
        for index, spec in enumerate(inputs):
            if spec.rank != first.rank or _with(spec.shape, axis, 0) != _with(first.shape, axis, 0):
                raise _mismatch(inputs, index, f"sizes may differ on axis {axis} only")
        *starts, length = itertools.accumulate((spec.shape[axis] for spec in inputs), initial=0)
        offsets = tuple(_with((0,) * first.rank, axis, start) for start in starts)
        return [_output(outputs[0], _with(first.shape, axis, length), inputs)], Placement(offsets)

    def formulas(self) -> list[Formula]:
        specs = [TensorSpec(t, (), 1.0) for t in DType if t.is_quantized]
        return [requantization(spec, spec) for spec in specs]

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape(draw.choice((1, 2, 2, 3, 3, 4, 8)))
        axis = draw.integer(0, len(shape) - 1)
        lengths = [draw.size(shape[axis]) * draw.chance(0.9) for _ in range(draw.integer(1, 5))]
        tensors, out = _sample_blocks(draw, types, [_with(shape, axis, n) for n in lengths])
        params = {"axis": axis - len(shape) * draw.chance(0.3)}
        return Request({"tensors": tensors}, params, {"out": out})


class DepthConcatenate(Assemble, HasLayout[Placement]):
    name = "depth_concatenate"
    summary = "Joins images along their channels, centring smaller planes."
    arithmetic = """
        The output has the largest height and width. Each plane lies in the middle of it, so sizes
        must differ by even numbers, and real zero surrounds it. Values are copied or requantized
        as in `concatenate`.
        """
    inputs = (
        Input("tensors", "[C, H, W] or [N, C, H, W]; or channels last, by layout.", variadic=True),
    )
    usual_layout = "chw"
    params = (layout_param(usual_layout),)
    acl = Acl(
        "NEDepthConcatenateLayer",
        "as in 2017 and 2018; later versions refuse unequal planes",
        differences=("The border is real zero, which is the output's zero point, not stored 0.",),
        extensions=("Every type but qsymm8_per_channel.",),
    )
    example = {
        "inputs": {
            "tensors": [
                {"dtype": "f32", "data": [[[1, 2, 3]]]},
                {"dtype": "f32", "data": [[[9]]]},
            ]
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Placement]:
        batch = inputs[0].shape[:-3]
        for index, spec in enumerate(inputs):
            if spec.rank not in (3, 4):
                raise IncompatibleShapesError(
                    f"tensors.{index} has shape {list(spec.shape)}", "use [C, H, W] or [N, C, H, W]"
                )
            if spec.shape[:-3] != batch:
                raise _mismatch(inputs, index, "all need the same rank and N")
        axis = len(batch) + (2 if self.layout(inputs, params) == "hwc" else 0)
        planes = [(*spec.shape[:axis], *spec.shape[axis + 1 :])[-2:] for spec in inputs]
        shape = tuple(map(max, zip(*(spec.shape for spec in inputs), strict=True)))
        height, width = map(max, zip(*planes, strict=True))
        offsets, channels = [], 0
        for index, (spec, (rows, columns)) in enumerate(zip(inputs, planes, strict=True)):
            if (height - rows) % 2 or (width - columns) % 2:
                raise IncompatibleShapesError(
                    f"the {rows}x{columns} planes of tensors.{index} cannot be "
                    f"centred in {height}x{width}",
                    "heights, and widths, must differ by even numbers",
                )
            margins = tuple((n - own) // 2 for n, own in zip(shape, spec.shape, strict=True))
            offsets.append(_with(margins, axis, channels))
            channels += spec.shape[axis]
        out = _output(outputs[0], _with(shape, axis, channels), inputs)
        covered = sum(spec.size for spec in inputs) == out.size
        return [out], Placement(tuple(offsets), None if covered else out.zero_point)

    def sample(self, draw: Sampler, types: Types) -> Request:
        *batch, channels, height, width = draw.shape(draw.choice((3, 4)))

        def shrink(size: int) -> int:
            return size - 2 * draw.integer(0, size // 2) * draw.chance(0.5)

        shapes = [
            (*batch, draw.size(channels), shrink(height), shrink(width))
            for _ in range(draw.integer(1, 4))
        ]
        moved, layout = self.sample_layout(draw, shapes)
        tensors, out = _sample_blocks(draw, types, moved)
        return Request({"tensors": tensors}, {"layout": layout}, {"out": out})


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _relative(box: Sequence[range], outer: Box) -> Box:
    return tuple(
        range(span.start - origin.start, span.stop - origin.start)
        for span, origin in zip(box, outer, strict=True)
    )


def _mismatch(inputs: Sequence[TensorSpec], index: int, hint: str) -> IncompatibleShapesError:
    return IncompatibleShapesError(
        f"tensors.{index} has shape {list(inputs[index].shape)}, "
        f"but tensors.0 has {list(inputs[0].shape)}",
        hint,
    )


def _output(wanted: OutputRequest, shape: Shape, inputs: Sequence[TensorSpec]) -> TensorSpec:
    out = wanted.resolve(shape, default=inputs[0])
    if out.dtype.is_quantized and wanted.is_default and wanted.zero_point is None:
        lows, highs = zip(*map(real_bounds, inputs), strict=True)
        for like in inputs[0], max(inputs, key=lambda spec: spec.uniform_scale):
            out = output_holding(wanted, shape, min(lows), max(highs), like)
            if out.quantized_like(like):
                break
    for spec in inputs:
        require_finite_ratio(spec, out)
    return out


def _sample_blocks(
    draw: Sampler, types: Types, shapes: Sequence[Shape]
) -> tuple[list[Operand], OutputRequest]:
    """Tensors of which about half are quantized like the output."""
    dtype = types.inputs[0]
    out = draw.output(dtype)
    tensors = [draw.tensor(dtype, shape) for shape in shapes]
    return [
        Tensor(tensor, dtype, out.scale, out.zero_point) if draw.chance(0.5) else tensor
        for tensor in tensors
    ], out if draw.chance(0.8) else OutputRequest()


def requantization(source: TensorSpec, out: TensorSpec) -> Formula:
    """By way of the real value."""
    return trace(
        lambda x: quantization.quantize(quantization.real(x, source), out),
        [source.dtype],
        out.dtype,
    )
