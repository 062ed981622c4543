"""Launches of reductions and running sums."""

from __future__ import annotations

import math

import numpy as np

from transom import _native
from transom.backends.cpu.launches import BUILDERS, fold, native_launch, rows_of, storage
from transom.backends.device import Launch
from transom.core.dtypes import DType
from transom.expr.language import value_type
from transom.ops.linalg.gemmlowp_stages import MatrixReduction, ScaledSum, scaling
from transom.ops.nn.quantize_dynamic import QuantizeDynamic
from transom.ops.operation import Call
from transom.ops.reduce.finishing import finishing
from transom.ops.reduce.phases import REDUCE_COMBINE, REDUCE_PARTIAL, OverAxes
from transom.ops.reduce.totals import EXTREME_OPS, INDEX_OPS, Reduction


@BUILDERS.register(OverAxes)
def _reduce(target: _native.Target, call: Call[Reduction]) -> Launch:
    program, chunking = call.operation.lower(call), call.params.chunking
    if program is None or chunking is None:
        return native_launch(target, call, _one_phase(target, call), call.params.op)
    partials, (combine,) = program.phases
    kernel = _native.ChunkedReduce(
        chunking.axis,
        chunking.length,
        _one_phase(target, partials[0].call),
        _one_phase(target, partials[-1].call),
        _one_phase(target, combine.call),
        program.scratch[0].shape,
        [spec.dtype.itemsize for spec in program.scratch],
    )
    return native_launch(target, call, kernel, call.params.op)


def _one_phase(target: _native.Target, call: Call[Reduction]) -> _native.Reduce:
    """Serves a whole reduction and both of its phases, which differ in their types."""
    x, params = call.inputs[0], call.params
    combines = call.operation is REDUCE_COMBINE
    name = params.accumulation(of_totals=combines)
    total = _total_type(name, call)
    folding = fold(target, name, x, total)
    starts = None
    if combines and params.op in INDEX_OPS:
        assert params.chunking is not None
        chunking = params.chunking
        starts = _native.ChunkStarts(
            chunking.chunks, chunking.chunk_elements, chunking.axis_elements
        )
    only_indices = params.op in INDEX_OPS and call.operation is not REDUCE_PARTIAL
    finish = None if only_indices else rows_of(target, finishing(params, total, call.output))
    return _native.Reduce(target, folding, params.axes, combines and params.rounds, finish, starts)


def _total_type(name: str, call: Call[Reduction]) -> DType:
    """The narrowest type in which the fold loses nothing."""
    x = call.inputs[0]
    if call.params.total.is_float:
        return value_type(call.params.total)
    if name in EXTREME_OPS or (name in INDEX_OPS and x.dtype is DType.U32):
        return x.dtype
    if name in INDEX_OPS or (call.params.op == "sum" and x.dtype is call.output.dtype is DType.S32):
        return DType.S32
    if name == "prod" or x.dtype.itemsize > (2 if name == "sum" else 1):
        return DType.S64
    largest = max(map(abs, x.dtype.bounds)) ** (1 if name == "sum" else 2)
    count = math.prod(x.shape[axis] for axis in call.params.axes)
    widens = name == "sum" and x.dtype.dtype == np.uint8 and call.output.dtype is DType.S64
    if widens and largest * count <= DType.S16.bounds[1]:
        return DType.S16
    return DType.S32 if largest * count <= DType.S32.bounds[1] else DType.S64


@BUILDERS.register(QuantizeDynamic)
def _quantize_dynamic(target: _native.Target, call: Call[None]) -> Launch:
    return native_launch(
        target, call, _native.QuantizeDynamic(target, storage(call.inputs[0].dtype))
    )


@BUILDERS.register(MatrixReduction)
def _scaled_sum(target: _native.Target, call: Call[ScaledSum]) -> Launch:
    x, params = call.inputs[0], call.params
    folding = fold(target, "sum", x, call.output.dtype)
    finish = rows_of(target, scaling(params.scalar, call.output.dtype))
    kernel = _native.Reduce(target, folding, [x.rank + params.axis], False, finish, None)
    return native_launch(target, call, kernel)
