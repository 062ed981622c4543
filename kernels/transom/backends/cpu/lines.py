"""Launches of kernels that work on each line along one axis."""

from __future__ import annotations

from collections.abc import Mapping

from transom import _native
from transom.backends.cpu.launches import Builder, native_launch, row_operation, storage
from transom.backends.device import Launch
from transom.core.dtypes import DType
from transom.ops.arithmetic import reciprocal_scale
from transom.ops.nn.along_axis import Normalisation, Selection
from transom.ops.operation import Call


def _softmax(target: _native.Target, call: Call[Normalisation]) -> Launch:
    params, out = call.params, call.output
    weights = [] if params.table is None else params.table.tolist()
    quantization = reciprocal_scale(out), out.zero_point, weights
    kernel = _native.Softmax(target, storage(out.dtype), params.axis, params.beta, *quantization)
    return native_launch(target, call, kernel)


def _top_k(target: _native.Target, call: Call[Selection]) -> Launch:
    reversal = 0 if call.params.largest else -1
    keys = row_operation(target, "order_key", [call.output.dtype], DType.S32, integers=[reversal])
    return native_launch(target, call, _native.TopK(target, keys, call.params.axis))


BUILDERS: Mapping[str, Builder] = {"softmax": _softmax, "top_k": _top_k}
