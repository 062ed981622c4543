"""Launches of element-wise kernels. kernels/native/ops says what their constants mean."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from transom import _native
from transom.backends.cpu.launches import Builder, implementation, native_launch, row_operation
from transom.backends.cpu.linear import find_linear_kernel
from transom.backends.device import Launch
from transom.core.dtypes import DType, HostArray
from transom.ops.arithmetic import reciprocal_scale
from transom.ops.elementwise.activation import Activation
from transom.ops.elementwise.base import Overflow
from transom.ops.elementwise.binary import Comparison
from transom.ops.elementwise.conversion import Quantization
from transom.ops.linalg.gemmlowp_stages import Offsets
from transom.ops.linalg.output_stage import OutputStage
from transom.ops.operation import Call


def _map(
    target: _native.Target,
    call: Call[Any],
    name: str,
    floats: Sequence[float] = (),
    integers: Sequence[int] = (),
) -> Launch:
    """The launch of a micro-kernel whose operands are the call's."""
    types = [spec.dtype for spec in call.inputs]
    rows = row_operation(target, name, types, call.output.dtype, floats=floats, integers=integers)
    return native_launch(target, call, _native.Map(target, rows))


def _map_arranged(
    target: _native.Target,
    call: Call[Any],
    rows: _native.RowOperation,
    arrange: Callable[[Sequence[HostArray]], Sequence[HostArray]],
) -> Launch:
    """The launch of a micro-kernel whose inputs `arrange` makes from the call's."""
    run = _native.Map(target, rows).run
    return Launch(
        implementation(call, target.lane_isa),
        lambda inputs, outputs, memos: run(arrange(inputs), outputs, memos),
    )


def _quantized_binary(target: _native.Target, call: Call[Any], rounding: float = 0) -> Launch:
    (a, b), out, name = call.inputs, call.output, call.operation.name
    rows = row_operation(
        target,
        f"{name}_quantized",
        [a.dtype, b.dtype],
        out.dtype,
        floats=(a.uniform_scale, b.uniform_scale, reciprocal_scale(out), out.zero_point + rounding),
        integers=(a.zero_point, b.zero_point),
    )
    kernel = _native.Map(target, rows)
    shortcut = find_linear_kernel(target, call, kernel)
    return native_launch(target, call, shortcut or kernel, "linear" if shortcut else "")


def _with_policy(target: _native.Target, call: Call[Overflow]) -> Launch:
    dtype, name = call.output.dtype, call.operation.name
    if dtype.is_quantized:
        return _quantized_binary(target, call)
    saturates = call.params.saturate and not dtype.is_float
    return _map(target, call, f"{name}_saturating" if saturates else name)


def _extremum(target: _native.Target, call: Call[None]) -> Launch:
    if call.output.dtype.is_quantized:
        return _quantized_binary(target, call, rounding=0.5)
    return _map(target, call, call.operation.name)


def _compare(target: _native.Target, call: Call[Comparison]) -> Launch:
    a, b = call.inputs
    holds = getattr(operator, call.params.op)
    outcomes = [-holds(value, 0) for value in (-1, 0, 1, math.nan)]
    name = "compare_quantized" if a.dtype.is_quantized else "compare"
    scales = a.uniform_scale, b.uniform_scale
    return _map(target, call, name, scales, (a.zero_point, b.zero_point, *outcomes))


def _activation(target: _native.Target, call: Call[Activation]) -> Launch:
    params = call.params
    if params.table is not None:
        table = params.table.tobytes()
        rows = row_operation(target, "look_up", [DType.U8], DType.U8, table=table)
        return native_launch(target, call, _native.Map(target, rows))
    clamps = params.function == "clamp"
    floats = (params.low, params.high) if clamps else (params.alpha, params.beta)
    return _map(target, call, params.function, floats)


def _quantize(target: _native.Target, call: Call[Quantization]) -> Launch:
    factor, offset = call.params.factor, call.params.offset
    if call.inputs[0].dtype.is_float:
        return _map(target, call, "quantize", [factor], [int(offset)])
    return _map(target, call, "rescale", [factor, offset])


def _dequantize(target: _native.Target, call: Call[None]) -> Launch:
    x = call.inputs[0]
    if x.axis is None:
        return _map(target, call, "dequantize", [x.uniform_scale], [x.zero_point])
    scales = x.scales.reshape(-1, *[1] * (x.rank - 1 - x.axis))
    rows = row_operation(target, "dequantize", [x.dtype, DType.F32], DType.F32)
    return _map_arranged(target, call, rows, lambda inputs: (inputs[0], scales))


def _offset_contribution(target: _native.Target, call: Call[Offsets]) -> Launch:
    integers = call.params.a_zero_point, call.params.b_zero_point, call.params.constant
    types = [DType.S32] * 3
    rows = row_operation(target, "offset_contribution", types, DType.S32, integers=integers)
    return _map_arranged(target, call, rows, lambda x: (x[0], x[1][..., np.newaxis], x[2]))


def _output_stage(target: _native.Target, call: Call[OutputStage]) -> Launch:
    stage, out = call.params, call.output.dtype
    integers = stage.zero_point, stage.low, stage.high
    rows = row_operation(target, "output_stage", [DType.S32] * 4, out, integers=integers)
    # A single value has no axis, so that it broadcasts to a scalar too.
    constants = [stage.multipliers.squeeze(), stage.shifts.squeeze()]
    if len(call.inputs) == 1:
        constants.insert(0, np.zeros((), np.int32))  # the bias
    return _map_arranged(target, call, rows, lambda inputs: (*inputs, *constants))


BUILDERS: Mapping[str, Builder] = {
    "add": _with_policy,
    "subtract": _with_policy,
    "multiply": _with_policy,
    "cast": _with_policy,
    "minimum": _extremum,
    "maximum": _extremum,
    "compare": _compare,
    "activation": _activation,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "gemmlowp_offset_contribution": _offset_contribution,
    "gemmlowp_output_stage": _output_stage,
}
