"""The two phases of a long reduction: a total per chunk, then the totals combined.

That gives every backend many results to work on at once. The chunks of a float sum or product are
the blocks of ops/summation.py, and such a reduction takes several axes one after another.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.window import Part, replace_axis, whole
from transom.ops import summation
from transom.ops.needs import Needs, for_scales, for_types
from transom.ops.operation import Call, Operation, Program, Window
from transom.ops.reduce.finishing import finish
from transom.ops.reduce.totals import (
    EXTREME_OPS,
    INDEX_OPS,
    Chunking,
    Reduction,
    accumulate,
    as_rows,
    combining,
    first_extreme,
)

_ROW_CHUNK_ELEMENTS = 16384
_COLUMN_CHUNK_ELEMENTS = 128
_SMALLEST_CHUNKED_TENSOR = 32768


def arranged(params: Reduction, shape: Shape) -> Reduction:
    """The params with `along_rows` and `chunking` chosen for an input of this shape."""
    long_axes = _long_axes(shape, range(len(shape)))
    along_rows = not long_axes or long_axes[-1] in params.axes
    chunking = (
        _blocks(shape, params.axes) if params.rounds else _chunks(shape, params.axes, along_rows)
    )
    return replace(params, along_rows=along_rows, chunking=chunking)


def _long_axes(shape: Shape, axes: Iterable[int]) -> list[int]:
    return [axis for axis in axes if shape[axis] != 1]


def _blocks(shape: Shape, axes: Sequence[int]) -> Chunking | None:
    long_axes, block = _long_axes(shape, axes), summation.BLOCK
    if len(long_axes) != 1 or (length := shape[long_axes[0]]) <= block:
        return None
    return Chunking(long_axes[0], block, -(-length // block), block, length)


def _chunks(shape: Shape, axes: Sequence[int], along_rows: bool) -> Chunking | None:
    """Chunks of at least the square root of the count, so that neither phase is long."""
    count = math.prod(shape[axis] for axis in axes)
    least = _ROW_CHUNK_ELEMENTS if along_rows else _COLUMN_CHUNK_ELEMENTS
    target = max(least, 1 << (count.bit_length() // 2))
    if count <= 2 * target or math.prod(shape) <= _SMALLEST_CHUNKED_TENSOR:
        return None
    inner = 1
    for axis in reversed(axes):
        if inner * shape[axis] > target:
            break
        inner *= shape[axis]
    length = target // inner
    return Chunking(axis, length, -(-shape[axis] // length), length * inner, shape[axis] * inner)


class OverAxes(Operation[Reduction]):
    """An operation whose every result needs all of the reduced axes and one index of the rest."""

    def needs(self, call: Call[Reduction]) -> Needs:
        """Sums of integers or f16 never get subnormal, and a quantized product can do without."""
        x, op = call.inputs[0].dtype, call.params.op
        is_clear = (
            not x.is_float or call.output.dtype.is_quantized or (x is DType.F16 and op != "prod")
        )
        if is_clear or op in EXTREME_OPS + INDEX_OPS:
            return for_types(call.operands) | for_scales(call.operands)
        return for_types(call.operands) | Needs.SUBNORMALS

    def window_axes(self, call: Call[Reduction]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[Reduction], box: Box) -> Window:
        axes, spans = call.params.axes, list(box)
        for axis in axes:
            spans[axis : axis + call.params.keepdims] = [range(call.inputs[0].shape[axis])]
        return call.restrict(box, [tuple(spans)] * len(call.inputs))


class ReducePartial(OverAxes):
    """x -> unfinished totals; for an index op, extremes and s32 indices."""

    name = "reduce_partial"

    def reference(self, call: Call[Reduction], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params = call.params
        results = [accumulate(params, inputs[0], call.inputs[0])]
        if params.op in INDEX_OPS:
            results.append(first_extreme(params.op, as_rows(inputs[0], params.axes)))
        return [
            result.astype(spec.dtype.dtype).reshape(spec.shape)
            for result, spec in zip(results, call.outputs, strict=True)
        ]


class ReduceCombine(OverAxes):
    """The outputs of `ReducePartial` -> results, finished with the output's quantization."""

    name = "reduce_combine"

    def reference(self, call: Call[Reduction], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, out = call.params, call.output
        totals = as_rows(inputs[0], params.axes)
        if params.rounds:
            return [finish(params, summation.fold_pairs(combining(params.op), totals), out)]
        if params.op not in INDEX_OPS:
            of_totals = replace(params, op=params.accumulation(of_totals=True))
            return [finish(params, accumulate(of_totals, inputs[0], call.inputs[0]), out)]
        assert params.chunking is not None
        best = first_extreme(params.op, totals)
        outer, chunk = np.divmod(best, params.chunking.chunks)
        start = outer * params.chunking.axis_elements + chunk * params.chunking.chunk_elements
        within = as_rows(inputs[1], params.axes)[np.arange(len(best)), best]
        return [(start + within).astype(out.dtype.dtype).reshape(out.shape)]


REDUCE_PARTIAL, REDUCE_COMBINE = ReducePartial(), ReduceCombine()


def goes_axis_by_axis(call: Call[Reduction]) -> bool:
    x, params = call.inputs[0], call.params
    return params.rounds and x.size > 0 and len(_long_axes(x.shape, params.axes)) > 1


def is_simple_reduction(call: Call[Any]) -> bool:
    """Whether it is a reduction that lowers to no more than these two phases."""
    if not isinstance(call.params, Reduction):
        return False
    return not (call.params.is_composite or goes_axis_by_axis(call))


def axis_by_axis(call: Call[Reduction]) -> Program:
    """A reduction along each axis in turn, of which the last finishes the results."""
    x, params, source = call.inputs[0], call.params, 0
    *earlier, _ = _long_axes(x.shape, params.axes)
    scratch: list[TensorSpec] = []
    steps = []
    for axis in earlier:
        totals = TensorSpec(params.total, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        own = replace(params, op=params.accumulation(), axes=(axis,), keepdims=True, quantized=None)
        step = Call(call.operation, (x,), (totals,), arranged(own, x.shape))
        steps.append(Window(step, (Part(source),), (Part(2 + len(scratch)),)))
        x, source = totals, 2 + len(scratch)
        scratch.append(totals)
        params = replace(params, op="sum") if params.op == "sum_square" else params
    last = Call(call.operation, (x,), call.outputs, arranged(params, x.shape))
    steps.append(Window(last, (Part(source),), (Part(1),)))
    return Program(tuple((step,) for step in steps), tuple(scratch))


def split_steps(program: Program, count: int) -> Program:
    """`axis_by_axis`, with each step split in its own way."""
    phases: list[tuple[Window, ...]] = []
    scratch = list(program.scratch)
    for [step] in program.phases:
        own = step.call.operation.split(step.call, count)
        operands = [part.operand for part in step.inputs + step.outputs]
        operands += range(2 + len(scratch), 2 + len(scratch) + len(own.scratch))
        phases += (tuple(_renumbered(each, operands) for each in phase) for phase in own.phases)
        scratch += own.scratch
    return Program(tuple(phases), tuple(scratch))


def _renumbered(window: Window, operands: Sequence[int]) -> Window:
    inputs, outputs = (
        tuple(Part(operands[part.operand], part.steps) for part in parts)
        for parts in (window.inputs, window.outputs)
    )
    return Window(window.call, inputs, outputs)


def two_phases(call: Call[Reduction], chunking: Chunking, windows: int) -> Program:
    """The reduction as up to `windows` windows of `ReducePartial`, then `ReduceCombine`."""
    x, params = call.inputs[0], call.params
    # The totals keep x's rank: a size of 1 where a chunk spans the axis, and a chunk count.
    shape = tuple(
        chunking.chunks
        if axis == chunking.axis
        else 1
        if axis in params.axes and axis > chunking.axis
        else size
        for axis, size in enumerate(x.shape)
    )
    scratch = [x.with_shape(shape) if params.total is x.dtype else TensorSpec(params.total, shape)]
    if params.op in INDEX_OPS:
        scratch.append(TensorSpec(DType.S32, shape))

    full, remainder = divmod(x.shape[chunking.axis], chunking.length)
    partials = _partial(call, chunking, scratch, range(full), chunking.length).divide(
        max(windows - bool(remainder), 1)
    )
    if remainder:
        partials.append(_partial(call, chunking, scratch, range(full, full + 1), remainder))
    combine = Window(
        Call(REDUCE_COMBINE, tuple(scratch), call.outputs, params),
        tuple(Part(2 + index) for index in range(len(scratch))),
        (Part(1),),
    )
    return Program((tuple(partials), tuple(combine.divide(windows))), tuple(scratch))


def _partial(
    call: Call[Reduction],
    chunking: Chunking,
    scratch: Sequence[TensorSpec],
    chunks: range,
    length: int,
) -> Window:
    """The totals of some chunks, with the chunked axis viewed as [chunks, length]."""
    x, axis = call.inputs[0], chunking.axis
    start = chunks.start * chunking.length
    source = replace_axis(whole(x.shape), axis, range(start, start + len(chunks) * length))
    shape = (*x.shape[:axis], len(chunks), length, *x.shape[axis + 1 :])
    params = replace(
        call.params,
        op=call.params.accumulation(),
        axes=tuple(reduced + 1 for reduced in call.params.axes if reduced >= axis),
        keepdims=False,
        chunking=None,
        quantized=None,
    )
    totals_shape = params.output_shape(shape)
    target = replace_axis(whole(scratch[0].shape), axis, chunks)
    return Window(
        Call(
            REDUCE_PARTIAL,
            (x.with_shape(shape),),
            tuple(spec.with_shape(totals_shape) for spec in scratch),
            params,
        ),
        (call.part(0, source).reshape(shape),),
        tuple(Part(2 + i).select(target).reshape(totals_shape) for i in range(len(scratch))),
    )
