"""The launch of a recurrence's steps: its cell, as the build's formulas and the native products."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from transom import _native
from transom.backends.cpu.launches import BUILDERS, implementation, rows_of, storage
from transom.backends.cpu.multiplier import Multiplier
from transom.backends.cpu.product_methods import Problem
from transom.backends.cpu.products import product_config
from transom.backends.device import Launch, Memos
from transom.core.dtypes import HostArray
from transom.core.spec import TensorSpec
from transom.ops.operation import Call
from transom.ops.recurrent.cell import Apply, Cell, Multiply, Register, Steps, Stretch

_LEAST_OWN_ROWS, _CACHED_WEIGHT_BYTES = 4, 768 << 10
"""A thread with rows of its own never waits for another, but reads all the weights at each step.
That pays with so many rows, or with weights that fit its cache. Otherwise they share products."""


@BUILDERS.register(Steps)
def _steps(target: _native.Target, call: Call[Stretch]) -> Launch:
    (cell, names, first, reverse), out = call.params, call.output
    positions = {name: position for position, name in enumerate(names, 1)}
    loaded = [name for name in names if name in cell.loads]
    rows, alone = math.prod(call.outputs[1].shape[:-1]), _native.Target(target.isa, 1)
    weight_bytes = sum(cell.specs[name].nbytes for name in {each.matrix for each in cell.products})
    by_rows = rows >= _LEAST_OWN_ROWS * target.threads or weight_bytes <= _CACHED_WEIGHT_BYTES
    products = [
        (positions[each.matrix], _multiplier(alone if by_rows else target, call, rows, each))
        for each in cell.products
    ]
    kernel = _native.Steps(
        target if by_rows else alone,
        _native_cell(target, cell),
        [multiplier.packed_kernel() for _, multiplier in products],
        [_register(cell.loads[name]) for name in loaded],
        first,
        reverse,
        out.zero_point & 0xFF,
    )

    def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
        packed = [multiplier.pack(inputs[at], memos[at]) for at, multiplier in products]
        loads = [inputs[positions[name]] for name in loaded]
        return kernel.run([inputs[0], cell.initial, *packed, *loads], outputs, ())

    return Launch(implementation(call, target.isa), run)


def _multiplier(
    target: _native.Target, call: Call[Stretch], rows: int, stage: Multiply
) -> Multiplier:
    span = stage.rows
    x = TensorSpec(stage.x.dtype, (rows, stage.x.length), zero_point=stage.zero_point)
    matrix = call.params.cell.specs[stage.matrix]
    product = replace(call, inputs=(x, matrix), outputs=call.inputs[:1])
    return Multiplier(
        target,
        product_config(product),
        Problem(x, matrix, 1, rows, stage.x.length, len(span)),
        lambda array: array[span.start : span.stop].T,
        layout=span,
    )


@functools.lru_cache(maxsize=64)
def _native_cell(target: _native.Target, cell: Cell) -> _native.Cell:
    """Shared by the stretches and shapes of a layer, since it copies the formulas' tables."""
    native = _native.Cell(
        cell.size,
        _register(cell.projected),
        _register(cell.length),
        list(map(_register, cell.states.values())),
    )
    loops: dict[tuple[str, bytes], _native.RowOperation] = {}  # so that gates share a table
    for stage in cell.stages:
        out = _register(stage.out)
        if isinstance(stage, Apply):
            code, floats, integers, _, table = stage.formula
            key = f"{code.name}{floats}{integers}", b"" if table is None else table.tobytes()
            loop = loops.setdefault(key, rows_of(target, stage.formula))
            native.apply(out, list(map(_register, stage.inputs)), loop)
        else:
            append = native.multiply if isinstance(stage, Multiply) else native.total
            append(out, _register(stage.x))
    return native


def _register(register: Register) -> _native.Register:
    return _native.Register(register.offset, register.length, storage(register.dtype))
