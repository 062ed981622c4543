"""Element-wise kernels: which operation of `map.cl` each is, and with what constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from transom.backends.opencl.layout import Space, View, stored_range
from transom.backends.opencl.recorders.finish import stage_range, stage_table
from transom.backends.opencl.recorders.movement import copy
from transom.backends.opencl.script import Recorder, Script, Views
from transom.backends.opencl.source import Fields, Kernel
from transom.core.dtypes import DType
from transom.core.spec import TensorSpec
from transom.ops.arithmetic import reciprocal_scale
from transom.ops.elementwise.activation import Activation
from transom.ops.elementwise.base import Overflow
from transom.ops.elementwise.binary import Comparison
from transom.ops.elementwise.conversion import Quantization
from transom.ops.linalg.gemmlowp_stages import Offsets
from transom.ops.linalg.output_stage import OutputStage
from transom.ops.operation import Call
from transom.ops.params import INT32_MAX, INT32_MIN

MAP, MAP_PACKED, CAST_WIDE = KERNELS = tuple(
    Kernel("map", name) for name in ("map", "map_packed", "cast_wide")
)
_CHUNK_BYTES = 16
_PACKED_OPERATIONS = {
    1: ("ADD", "SUBTRACT", "ADD_QUANTIZED", "MULTIPLY_QUANTIZED", "REQUANTIZE", "LOOK_UP"),
    2: ("ADD", "ADD_FLOAT", "ADD_QUANTIZED"),
}
"""What `map_packed` can do, by the size of an element."""
_WRAPPING = {"low": INT32_MIN, "high": INT32_MAX}


def _map(
    script: Script,
    operation: str,
    inputs: Views,
    out: View,
    constants: Sequence[Fields] = ({}, {}),
    c: View | None = None,
    **fields: Any,
) -> None:
    """One operation of one or two inputs, each with the zero point and scale in `constants`.

    `c` is a table to look up in, or a third operand.
    """
    a, b = inputs[0], inputs[1] if len(inputs) > 1 else None
    walked = [out, a, b or a] + ([c] if c and operation != "LOOK_UP" else [])
    space = Space.of([view.broadcast(out.shape) for view in walked])
    operands = {
        name: {"type": view.type, **known}
        for name, view, known in zip("ab", inputs, constants, strict=False)
    }
    fields.update(operation=operation, reads_b=b is not None, out=out.type)
    sizes = {view.dtype.itemsize for view in walked}

    if len(sizes) == 1 and operation in _PACKED_OPERATIONS.get(out.dtype.itemsize, ()):
        chunks, space = space.split_units(_CHUNK_BYTES // out.dtype.itemsize)
        if operation != "LOOK_UP":
            fields.update({name: _as_unsigned(operand) for name, operand in operands.items()})
        runs: Fields = {"count": chunks.size, "rows": chunks.walk()}
        script.launch_items(MAP_PACKED, chunks.size, [out, a, b, c], runs=runs, **fields)

    kernel, runs = (CAST_WIDE, space.runs(1)) if 8 in sizes else (MAP, space.runs(4))
    script.launch_items(kernel, runs["count"], [out, a, b, c], runs=runs, **fields | operands)


def _as_unsigned(operand: Fields) -> Fields:
    if operand["type"] != {"size": 1, "kind": "SIGNED"}:
        return operand
    return {**operand, "flip": 0x80808080, "zero_point": operand["zero_point"] + 128}


def _quantization(specs: Sequence[TensorSpec]) -> list[Fields]:
    return [{"zero_point": spec.zero_point, "scale": spec.uniform_scale} for spec in specs]


def _rounding_into(out: TensorSpec, extra: float = 0) -> dict[str, Any]:
    """The fields that take real values to `out`'s stored ones."""
    beta = out.zero_point + extra
    return {"alpha": reciprocal_scale(out), "beta": beta, "range": stored_range(out)}


def _variant(operation: str, dtype: DType) -> str:
    return operation + ("_FLOAT" if dtype.is_float else "_QUANTIZED" if dtype.is_quantized else "")


def requantize(script: Script, x: View, spec: TensorSpec, out: View, wanted: TensorSpec) -> None:
    """`quantize(real(x))`."""
    _map(script, "REQUANTIZE", [x], out, _quantization([spec]), **_rounding_into(wanted))


def _arithmetic(script: Script, call: Call[Overflow], inputs: Views, outputs: Views) -> None:
    out, fields = call.output, _rounding_into(call.output)
    operation = _variant(call.operation.name.upper(), out.dtype)
    if not call.params.saturate:
        fields["range"] = _WRAPPING
    elif out.dtype in (DType.S32, DType.U32):  # narrower results are exact until they are clamped
        operation += "_SATURATING"
    _map(script, operation, inputs, outputs[0], _quantization(call.inputs), **fields)


def _extremum(script: Script, call: Call[None], inputs: Views, outputs: Views) -> None:
    operation, fields = _variant("EXTREME", call.output.dtype), _rounding_into(call.output, 0.5)
    fields["largest"] = call.operation.name == "maximum"
    _map(script, operation, inputs, outputs[0], _quantization(call.inputs), **fields)


def _compare(script: Script, call: Call[Comparison], inputs: Views, outputs: Views) -> None:
    holds = getattr(operator, call.params.op)
    examples = {"below": -1, "equal": 0, "above": 1, "unordered": math.nan}
    verdicts = {outcome: 255 * holds(value, 0) for outcome, value in examples.items()}
    operation = _variant("COMPARE", call.inputs[0].dtype)
    _map(script, operation, inputs, outputs[0], _quantization(call.inputs), verdicts=verdicts)


def _activation(script: Script, call: Call[Activation], inputs: Views, outputs: Views) -> None:
    params, [out] = call.params, outputs
    if params.table is not None:
        _map(script, "LOOK_UP", inputs, out, c=script.table(params.table))
    elif params.function == "clamp":
        _map(script, "CLAMP", inputs, out, alpha=params.low, beta=params.high)
    else:
        _map(script, params.function.upper(), inputs, out, alpha=params.alpha, beta=params.beta)


def _quantize(script: Script, call: Call[Quantization], inputs: Views, outputs: Views) -> None:
    operation = "QUANTIZE" if call.inputs[0].dtype.is_float else "RESCALE_STORED"
    factor, offset, bounds = call.params.factor, call.params.offset, stored_range(call.output)
    _map(script, operation, inputs, outputs[0], alpha=factor, beta=offset, range=bounds)


def _dequantize(script: Script, call: Call[None], inputs: Views, outputs: Views) -> None:
    [spec], [out] = call.inputs, outputs
    if spec.axis is None:
        _map(script, "DEQUANTIZE", inputs, out, _quantization([spec]))
    else:
        scales = spec.scales.reshape(-1, *[1] * (spec.rank - spec.axis - 1))
        _map(script, "DEQUANTIZE", [*inputs, script.table(scales)], out)


def _cast(script: Script, call: Call[Overflow], inputs: Views, outputs: Views) -> None:
    [x], [out] = inputs, outputs
    if x.dtype == out.dtype:
        copy(script, x, out)
    else:
        bounds = stored_range(call.output)
        _map(script, "CAST", inputs, out, saturates=call.params.saturate, range=bounds)


def _offsets(script: Script, call: Call[Offsets], inputs: Views, outputs: Views) -> None:
    (mm, row_sums, column_sums), params = inputs, call.params
    per_row = row_sums.split(len(row_sums.shape) - 1, (row_sums.shape[-1], 1))
    zero_points = [{"zero_point": z} for z in (params.a_zero_point, params.b_zero_point)]
    _map(
        script,
        "OFFSET_CONTRIBUTION",
        [mm, per_row],
        outputs[0],
        zero_points,
        column_sums,
        constant_term=params.constant,
    )


def _output_stage(script: Script, call: Call[OutputStage], inputs: Views, outputs: Views) -> None:
    pairs, [out] = script.table(stage_table(call.params)), outputs
    per_column = pairs.take([0] if out.shape else [])
    _map(script, "OUTPUT_STAGE", inputs, out, c=per_column, range=stage_range(call.params))


RECORDERS: dict[str, Recorder] = {
    **dict.fromkeys(("add", "subtract", "multiply"), _arithmetic),
    **dict.fromkeys(("minimum", "maximum"), _extremum),
    "compare": _compare,
    "activation": _activation,
    "quantize": _quantize,
    "dequantize": _dequantize,
    "cast": _cast,
    "gemmlowp_offset_contribution": _offsets,
    "gemmlowp_output_stage": _output_stage,
}
