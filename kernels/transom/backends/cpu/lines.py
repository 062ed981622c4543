"""Launches of kernels that work on each line along one axis."""

from __future__ import annotations

from transom import _native
from transom.backends.cpu.launches import BUILDERS, native_launch, rows_of, storage
from transom.backends.device import Launch
from transom.ops.nn.along_axis import Normalisation, Selection, Softmax, TopK, order_keys
from transom.ops.operation import Call
from transom.ops.quantization import reciprocal_scale


@BUILDERS.register(Softmax)
def _softmax(target: _native.Target, call: Call[Normalisation]) -> Launch:
    params, out = call.params, call.output
    weights = [] if params.table is None else params.table.tolist()
    quantization = reciprocal_scale(out), out.zero_point, weights
    kernel = _native.Softmax(target, storage(out.dtype), params.axis, params.beta, *quantization)
    return native_launch(target, call, kernel)


@BUILDERS.register(TopK)
def _top_k(target: _native.Target, call: Call[Selection]) -> Launch:
    keys = rows_of(target, order_keys(call.output.dtype, call.params.largest))
    return native_launch(target, call, _native.TopK(target, keys, call.params.axis))
