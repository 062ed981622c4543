"""Reductions: `reduce`, its two phases, and the row and column sums of 8-bit matrices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.backends.opencl.layout import Space, View, divisor, stored_range
from transom.backends.opencl.recorders.teams import bits_for_shares, block_team_bits, team_bits
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint, declare
from transom.ops.linalg.gemmlowp_stages import MatrixReduction, ScaledSum
from transom.ops.operation import Call
from transom.ops.reduce.kernel import Reduce
from transom.ops.reduce.phases import OverAxes
from transom.ops.reduce.totals import EXTREME_OPS, INDEX_OPS, Reduction, quantized_mean_factors

REDUCE_FLOATS, SUM_FLOATS, _ = declare(
    "reduce_floats", "reduce_floats", "sum_floats", "fold_pairs", FLOAT_TOTALS=32
)
REDUCE_DOUBLES = REDUCE_FLOATS._replace(macros=(("FLOAT_TOTALS", 64),))
[REDUCE_INTEGERS] = declare("reduce", "reduce")
[SUM_BYTES] = declare("sum_bytes", "sum_bytes")
_FOLDS = {
    "sum": "SUM",
    "sum_high": "SUM_OF_HIGH_WORDS",
    "sum_square": "SUM_OF_SQUARES",
    "prod": "PRODUCT",
    **dict.fromkeys(("min", "argmin"), "SMALLEST"),
    **dict.fromkeys(("max", "argmax"), "LARGEST"),
}
_ROW_BYTES_PER_MEMBER = 512
_COLUMN_BYTES_PER_MEMBER = 64
_QUADS_PER_BATCH = 8
_TOTALS_PER_MEMBER = 4
"""A second phase has little to read, so all that counts is to finish in few steps."""
_VECTOR_BYTES = 16
_VECTORS_PER_MEMBER = 32
_LARGEST_VECTOR_TEAM = 128
_MOST_SUMMED_BYTES = 1 << 24
"""Their sum fits 32 bits."""
_BUSY_ROW_BYTES = 32 << 10
_BUSY_VECTOR_ROW_BYTES = 4 << 10
"""Rows this wide have enough columns to keep a GPU's memory busy without being cut into chunks."""


def sum_stored(script: Script, x: View, axes: Sequence[int], out: View, scalar: int = 1) -> None:
    """`wrap(scalar * sum of x over axes)`."""
    along_rows = any(x.strides[axis] == 1 and x.shape[axis] > 1 for axis in axes)
    _fold(script, REDUCE_INTEGERS, x, axes, out, None, along_rows, fold="SUM", scalar=scalar)


def _fold(
    script: Script,
    kernel: EntryPoint,
    x: View,
    axes: Sequence[int],
    out: View,
    indices: View | None,
    along_rows: bool,
    combines: bool = False,
    **fields: Any,
) -> None:
    """`out` has the axes of x that are kept. `indices` is shaped like x, or else like `out`."""
    kept = _other_axes(x, axes)
    reads_indices = fields.get("result") == "INDEX_OF_CHUNKS"
    inputs = [x, indices] if indices and reads_indices else [x]
    results = [x.take(kept), out]
    if indices is not None:
        results.append(indices.take(kept) if reads_indices else indices)
    space = Space.of(results)
    reduced = Space.of([view.take(axes)._replace(offset=0) for view in inputs], in_order=True)
    if kernel is not REDUCE_INTEGERS and combines:
        kernel, along_rows, width = kernel._replace(name="fold_pairs"), True, 1
        bits = team_bits(script.group_size(kernel), reduced.size, True, _TOTALS_PER_MEMBER)
    elif kernel is not REDUCE_INTEGERS:
        width, bits = 4, block_team_bits(reduced.size, _QUADS_PER_BATCH, 4 if along_rows else 1)
        kernel = SUM_FLOATS if fields["fold"] == "SUM" and x.dtype == np.float32 else kernel
    elif fields["fold"] == "SUM" and _is_in_byte_vectors(x, space, reduced, along_rows):
        kernel, width = SUM_BYTES, _VECTOR_BYTES
        vectors = reduced.size // _VECTOR_BYTES if along_rows else reduced.size
        bits = bits_for_shares(
            vectors, _VECTORS_PER_MEMBER, min(_LARGEST_VECTOR_TEAM, script.group_size(kernel))
        )
    else:
        share = _ROW_BYTES_PER_MEMBER if along_rows else _COLUMN_BYTES_PER_MEMBER
        share = _TOTALS_PER_MEMBER if combines else share // x.dtype.itemsize
        width, bits = 4, team_bits(script.group_size(kernel), reduced.size, along_rows, share)
    runs = space.runs(1 if along_rows else width)
    script.launch_items(
        kernel,
        runs["count"] << bits,
        [out, indices, x],
        type=x.type,
        out=out.type,
        along_rows=along_rows,
        count=reduced.size,
        team_bits=bits,
        kept=runs,
        reduced=reduced.walk(),
        **fields,
    )


def _other_axes(x: View, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def _is_in_byte_vectors(x: View, kept: Space, reduced: Space, along_rows: bool) -> bool:
    """Whether `sum_bytes` can read x, which is the first operand of both spaces."""
    row, *others = reduced.axes + kept.axes if along_rows else kept.axes + reduced.axes
    starts = (x.offset, row.length, *(axis.strides[0] for axis in others if axis.length > 1))
    return (
        x.dtype.itemsize == row.strides[0] == len(reduced.axes) == 1
        and reduced.size < _MOST_SUMMED_BYTES
        and math.gcd(*starts) % _VECTOR_BYTES == 0
    )


def _is_better_whole(call: Call[Reduction], x: View) -> bool:
    """Whether one launch has enough to do. Float sums keep their chunks, which fix their order."""
    params = call.params
    kept = Space.of([x.take(_other_axes(x, params.axes))])
    reduced = Space.of([x.take(params.axes)], in_order=True)
    if params.along_rows or len(reduced.axes) > 1 or _kernel(call) is not REDUCE_INTEGERS:
        return False
    if params.accumulation() == "sum" and _is_in_byte_vectors(x, kept, reduced, along_rows=False):
        return kept.size >= _BUSY_VECTOR_ROW_BYTES
    return kept.size * x.dtype.itemsize >= _BUSY_ROW_BYTES


def _kernel(call: Call[Reduction]) -> EntryPoint:
    if not call.params.rounds:
        return REDUCE_INTEGERS
    return REDUCE_DOUBLES if call.params.total.itemsize == 8 else REDUCE_FLOATS


@RECORDERS.register(Reduce)
def _reduce(script: Script, call: Call[Reduction], inputs: Views, outputs: Views) -> None:
    program = None if _is_better_whole(call, inputs[0]) else call.operation.lower(call)
    if program is None:
        _phase(script, call, inputs, outputs)
        return
    scratch = [script.scratch(spec.shape, spec.dtype.dtype) for spec in program.scratch]
    operands = [*inputs, *outputs, *scratch]
    for window in itertools.chain(*program.phases):
        reads, writes = (
            [operands[part.operand].part(part) for part in parts]
            for parts in (window.inputs, window.outputs)
        )
        RECORDERS.find(window.call.operation)(script, window.call, reads, writes)


@RECORDERS.register(OverAxes)
def _phase(script: Script, call: Call[Reduction], inputs: Views, outputs: Views) -> None:
    params, x, combines = call.params, inputs[0], call.operation.name == "reduce_combine"
    if params.keepdims:
        outputs = [view.take(_other_axes(x, params.axes)) for view in outputs]
    fold = _FOLDS[params.accumulation(of_totals=combines)]
    indices = next(iter((*inputs[1:], *outputs[1:])), None)
    fields = _index_result(call) if params.op in INDEX_OPS else _value_result(call)
    _fold(
        script,
        _kernel(call),
        x,
        params.axes,
        outputs[0],
        indices,
        params.along_rows,
        combines,
        fold=fold,
        **fields,
    )


def _index_result(call: Call[Reduction]) -> dict[str, Any]:
    if len(call.inputs) == 1:
        return {"result": "INDEX" if len(call.outputs) == 1 else "VALUE_AND_INDEX"}
    chunking = call.params.chunking
    assert chunking is not None
    return {
        "result": "INDEX_OF_CHUNKS",
        "chunks": divisor(chunking.chunks),
        "chunk_elements": chunking.chunk_elements,
        "axis_elements": chunking.axis_elements,
    }


def _value_result(call: Call[Reduction]) -> dict[str, Any]:
    op, count = call.params.op, call.params.count
    if op in EXTREME_OPS:
        return {"result": "VALUE"}
    quantized = call.params.quantized or call.inputs[0]
    fields = {
        "result": "MEAN" if op == "mean" else "TOTAL",
        "whole_count": (count, count >> 32),
        "scalar": 1,
        "range": stored_range(quantized),
        "scale": quantized.uniform_scale,
    }
    if call.params.quantized:
        fields["result"] = "QUANTIZED_" + ("MEAN" if op == "mean" else _FOLDS[op])
        if op == "mean":
            fields["scale"], fields["offset"] = quantized_mean_factors(quantized, count)
    return fields


@RECORDERS.register(MatrixReduction)
def _matrix_sums(script: Script, call: Call[ScaledSum], inputs: Views, outputs: Views) -> None:
    axis = call.inputs[0].rank + call.params.axis
    sum_stored(script, inputs[0], [axis], outputs[0], call.params.scalar)
