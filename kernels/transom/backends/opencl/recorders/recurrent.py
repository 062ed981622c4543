"""A recurrence's steps: one launch, in which a group takes each row through all of them."""

from __future__ import annotations

import functools
import math

import numpy as np

from transom.backends.opencl.layout import View, divisor, round_up
from transom.backends.opencl.recorders.elementwise import parameters
from transom.backends.opencl.recorders.movement import copy, dense, dense_output, fill
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint, Fields, load_source
from transom.core.dtypes import DType, HostArray
from transom.core.window import whole
from transom.expr import opencl
from transom.expr.formula import Code
from transom.ops.operation import Call
from transom.ops.recurrent.cell import Apply, Cell, Multiply, Register, Steps, Stretch
from transom.ops.recurrent.layer import Recurrence
from transom.ops.registry import KERNELS

_WIDTH = 4
_WEIGHTS = {"e": "half", "f": "float", "B": "uchar", "b": "char"}


@RECORDERS.register(Steps)
def _steps(script: Script, call: Call[Stretch], inputs: Views, outputs: Views) -> None:
    (cell, names, first, reverse), (*callers, steps, batch, _) = call.params, call.output.shape
    given = dict(zip(names, inputs[1:], strict=True))
    rows = script.scratch((*callers, batch, cell.size), np.uint8)
    copy(script, script.table(cell.initial).broadcast(rows.shape), rows)
    for name in filter(cell.loads.__contains__, names):
        register = _view(rows, cell.loads[name])
        copy(script, given[name].broadcast(register.shape), register)
    matrices = [_transposed(script, given[each.matrix], each.rows) for each in cell.products]
    stages, tables = map(script.table, _encode(cell))
    projected = dense(script, inputs[0])
    with dense_output(script, outputs[0]) as out:
        script.launch(
            _kernel(_WEIGHTS[matrices[0].dtype.char], cell.is_float),
            math.prod(rows.shape[:-1]),
            [out, rows, projected, stages, tables, matrices[0], matrices[-1]],
            steps=steps,
            first=first,
            reverse=reverse,
            batch=divisor(batch),
            row_bytes=cell.size,
            stages=len(cell.stages),
            length=cell.length.offset,
            projected=_fields(cell.projected),
            hidden=_fields(cell.hidden),
            projected_offset=projected.offset,
            out_offset=out.offset,
            blank=call.output.zero_point,
        )
    for state, target in zip(cell.states.values(), outputs[1:], strict=True):
        copy(script, _view(rows, state), target)
    script.waits = True  # few rows take far longer than their operations suggest


def _view(rows: View, register: Register) -> View:
    size = register.dtype.itemsize
    shape, strides = rows.shape[:-1], (stride // size for stride in rows.strides[:-1])
    return View(
        rows.slot,
        register.dtype.dtype,
        (*shape, register.length),
        (*strides, 1),
        register.offset // size,
    )


def _fields(register: Register) -> Fields:
    return {"offset": register.offset, "length": register.length}


def _transposed(script: Script, matrix: View, rows: range) -> View:
    """With whole vectors in each row, so that neighbouring work-items read neighbouring weights."""

    def record(making: Script, source: View, target: View) -> None:
        turned = source.select((rows, range(source.shape[1]))).take((1, 0))
        if len(rows) % _WIDTH:
            fill(making, target, 0)
        copy(making, turned, target.select(whole(turned.shape)))

    shape = matrix.shape[1], round_up(len(rows), _WIDTH)
    return script.derived(matrix, ("transposed", rows), shape, matrix.dtype, record)


@functools.lru_cache(maxsize=64)
def _encode(cell: Cell) -> tuple[HostArray, HostArray]:
    """The stages, each as a `Stage`, and the tables that they look values up in."""
    stages, tables = bytearray(), bytearray(_WIDTH)
    for stage in cell.stages:
        fields: Fields
        if isinstance(stage, Apply):
            formula = stage.formula
            fields = {
                "kind": "FORMULA",
                "number": _codes(cell.is_float).index(formula.code),
                "inputs": list(map(_fields, stage.inputs)),
                "table": len(tables),
                "parameters": parameters(formula),
            }
            tables += b"" if formula.table is None else formula.table.tobytes()
        elif isinstance(stage, Multiply):
            fields = {
                "kind": "PRODUCT",
                "number": cell.products.index(stage),
                "inputs": [_fields(stage.x)],
                "zero_points": [stage.zero_point, cell.specs[stage.matrix].zero_point],
            }
        else:
            kind = "FLOAT_SUM" if stage.x.dtype is DType.F32 else "INTEGER_SUM"
            fields = {"kind": kind, "inputs": [_fields(stage.x)]}
        stages += load_source("steps").pack_struct("Stage", {"out": _fields(stage.out), **fields})
    return np.frombuffer(stages, np.uint8), np.frombuffer(tables, np.uint8)


@functools.cache
def _codes(is_float: bool) -> list[Code]:
    """The formulas of all float layers, or of all others, so that few programs serve them."""
    layers = (each for each in KERNELS.values() if isinstance(each, Recurrence))
    family = (each for each in layers if each.types[0].inputs[0].is_float == is_float)
    return list(dict.fromkeys(formula.code for layer in family for formula in layer.formulas()))


@functools.cache
def _kernel(weight: str, is_float: bool) -> EntryPoint:
    functions, cases = [], []
    for number, code in enumerate(_codes(is_float)):
        functions.append(opencl.function(code, f"formula{number}", _WIDTH))
        loads = [f"INPUT({opencl.C_TYPES[t]}, {at})" for at, t in enumerate(code.inputs)]
        result = f"formula{number}({', '.join(loads + opencl.extra_arguments(code))})"
        cases.append(f"case {number}: OUTPUT({opencl.C_TYPES[code.output]}, {result}); break;")
    macros = ("WEIGHT", weight), ("FLOATS", int(is_float)), ("HALVES", int(weight == "half"))
    return EntryPoint(
        "steps", "steps", macros, generated=f"{''.join(functions)}#define CASES {' '.join(cases)}\n"
    )
