"""The launch of any element-wise operation: its formula, on the map driver."""

from __future__ import annotations

from typing import Any

from transom import _native
from transom.backends.cpu.launches import BUILDERS, checking, for_any_shape, native_launch, rows_of
from transom.backends.cpu.linear import find_linear_kernel
from transom.backends.device import Launch
from transom.ops.elementwise.base import Map
from transom.ops.operation import Call
from transom.ops.vision.box_decoding import DecodeBoxes, Edges, edge_formula


@BUILDERS.register(Map)
def _map(target: _native.Target, call: Call[Any]) -> Launch:
    operation: Any = call.operation
    launch, is_checked = for_any_shape(operation.formula_key(call), _build, target, operation, call)
    return checking(call, launch) if is_checked else launch


@BUILDERS.register(DecodeBoxes)
def _decode_boxes(target: _native.Target, call: Call[Edges]) -> Launch:
    edges = [rows_of(target, edge_formula(edge)) for edge in call.params]
    return native_launch(target, call, _native.DecodeBoxes(target, edges))


def _build(target: _native.Target, operation: Map[Any], call: Call[Any]) -> tuple[Launch, bool]:
    """The launch, and whether it may fail on a value."""
    formula = operation.trace(call)
    kernel = _native.Map(target, rows_of(target, formula))
    if shortcut := find_linear_kernel(target, call, kernel):
        return native_launch(target, call, shortcut, "linear"), False
    launch = native_launch(target, call, kernel)
    if formula.arrays or operation.column_inputs:
        launch = launch._replace(
            run=lambda inputs, outputs, memos: kernel.run(
                operation.aligned(inputs) + formula.arrays, outputs, memos
            )
        )
    return launch, formula.code.uses("checked")
