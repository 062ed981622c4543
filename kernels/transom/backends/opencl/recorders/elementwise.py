"""The launch of any element-wise operation: its formula, on map.cl."""

from __future__ import annotations

import functools
from typing import Any, cast

import numpy as np

from transom.backends.opencl.layout import Axis, Space, View
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint, Fields
from transom.core.dtypes import DType
from transom.expr import opencl
from transom.expr.formula import MAX_INPUTS, Code, Formula
from transom.ops.elementwise.base import Map
from transom.ops.operation import Call

_VECTOR_BYTES = 16
_WORDS = {2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}
_PLACES = (
    "at.y, step.y",
    "at.z, step.z",
    "at.w, step.w",
    "locate_run(&args.last_runs, item_index(), WIDTH, &length).x, args.last_runs.steps[0]",
)


@RECORDERS.register(Map)
def _map(script: Script, call: Call[Any], inputs: Views, outputs: Views) -> None:
    operation = cast(Map[Any], call.operation)
    aligned = [
        view.split(len(view.shape) - 1, (view.shape[-1], 1))
        if position in operation.column_inputs
        else view
        for position, view in enumerate(inputs)
    ]
    map_formula(script, operation.trace(call), aligned, outputs[0])


def map_formula(script: Script, formula: Formula, inputs: Views, out: View) -> None:
    """Record `out = formula(inputs)`, for inputs that broadcast to the output."""
    code, operands = formula.code, [*inputs, *map(script.table, formula.arrays)]
    space = Space.of([view.broadcast(out.shape) for view in (out, *operands)])
    runs, last_runs = (
        Space(tuple(Axis(n, strides[part]) for n, strides in space.axes), space.offsets[part]).runs(
            _width(code)
        )
        for part in (slice(4), slice(4, None))
    )
    buffers = [
        out,
        *operands,
        *[None] * (MAX_INPUTS - len(operands)),
        None if formula.table is None else script.table(formula.table),
        script.fault_flag() if code.uses("checked") else None,
    ]
    fields = {"parameters": parameters(formula), "runs": runs, "last_runs": last_runs}
    script.launch_items(map_kernel(code), runs["count"], buffers, **fields)


def parameters(formula: Formula) -> Fields:
    """As `Parameters`."""
    words = {"floats": np.zeros((len(formula.floats), 2), np.uint32)}
    for op, dtype, _, position in formula.code.statements:
        if op == "parameter" and dtype.is_float:
            slot = words["floats"][int(position)].view(dtype.dtype)
            slot[0] = formula.floats[int(position)]
    words["integers"] = np.array(formula.integers, np.int64).view(np.uint32)
    return {name: values.ravel().tolist() for name, values in words.items()}


@functools.cache
def map_kernel(code: Code) -> EntryPoint:
    width = _width(code)
    loads = [
        f"LOAD({_forms(t, width)}, x{i}, in{i}, {_PLACES[i]})" for i, t in enumerate(code.inputs)
    ]
    values = [
        f"from_halves(x{i})" if t is DType.F16 else f"x{i}" for i, t in enumerate(code.inputs)
    ]
    result = f"formula({', '.join(values + opencl.extra_arguments(code))})"
    result = f"to_halves({result})" if code.output is DType.F16 else result
    store = f"STORE({_forms(code.output, width)}, result)"
    body = f"{' '.join(loads)} const {_stored(code.output)}{width} result = {result}; {store}"
    generated = f"{opencl.function(code, 'formula', width)}#define BODY {body}\n"
    return EntryPoint("map", "map", (("WIDTH", width),), generated=generated)


def _width(code: Code) -> int:
    return _VECTOR_BYTES // max(dtype.itemsize for dtype in (code.output, *code.inputs))


def _forms(dtype: DType, width: int) -> str:
    """An element's type in memory, and the words that hold a vector of them."""
    return f"{_stored(dtype)}, {_WORDS[dtype.itemsize * width]}"


def _stored(dtype: DType) -> str:
    return "ushort" if dtype is DType.F16 else opencl.C_TYPES[dtype]
