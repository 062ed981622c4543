"""Launches of kernels that take or make indices."""

from __future__ import annotations

import numpy as np

from transom import _native
from transom.backends.cpu.launches import BUILDERS, checking, for_any_shape, native_launch, storage
from transom.backends.device import Launch
from transom.backends.reference import raise_fault
from transom.expr.language import integer_type
from transom.ops.indexing.addressing import Addressing
from transom.ops.indexing.gather import Gather
from transom.ops.indexing.scatter import Scatter
from transom.ops.indexing.suppression import NonMaxSuppression, Thresholds
from transom.ops.operation import Call


@BUILDERS.register(Gather)
def _gather(target: _native.Target, call: Call[Addressing]) -> Launch:
    key = (
        call.operation,
        call.params,
        call.inputs[1].dtype,
        call.output.dtype,
        call.output.zero_point,
    )
    launch = for_any_shape(key, _unchecked_gather, target, call)
    if not call.inputs[0].size and not call.params.ignores:  # every index is out of range
        return launch._replace(run=lambda inputs, outputs, memos: raise_fault(call, inputs))
    return checking(call, launch)


def _unchecked_gather(target: _native.Target, call: Call[Addressing]) -> Launch:
    fill = np.array(call.output.zero_point, call.output.dtype.dtype).tobytes()
    kernel = _native.Gather(target, _addressing(call), _element(call), fill)
    return native_launch(target, call, kernel)


@BUILDERS.register(Scatter)
def _scatter(target: _native.Target, call: Call[Addressing]) -> Launch:
    op, rank = call.params.op, call.output.rank
    copy = _native.StridedCopy(target, range(rank), [0] * rank, [1] * rank)
    kernel = _native.Scatter(target, _addressing(call), op, _element(call), copy)
    return checking(call, native_launch(target, call, kernel, op))


@BUILDERS.register(NonMaxSuppression)
def _suppression(target: _native.Target, call: Call[Thresholds]) -> Launch:
    kernel = _native.Suppression(target, call.params.iou, call.params.score)
    return native_launch(target, call, kernel)


def _addressing(call: Call[Addressing]) -> _native.Addressing:
    given, index_type = call.params, storage(call.inputs[1].dtype)
    x_axes, index_axes = (
        [-1 if axis is None else axis for axis in axes] for axes in (given.x_axes, given.index_axes)
    )
    first, depth = given.indexed.start, len(given.indexed)
    return _native.Addressing(x_axes, index_axes, first, depth, index_type, given.ignores)


def _element(call: Call[Addressing]) -> _native.Type:
    dtype = call.output.dtype
    return storage(integer_type(dtype.itemsize) if call.params.op == "replace" else dtype)
