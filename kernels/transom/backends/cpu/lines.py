"""Launches of kernels that work on each line along one axis."""

from __future__ import annotations

from typing import Any, cast

from transom import _native
from transom.backends.cpu.groups import groups_launch, is_of_images
from transom.backends.cpu.launches import BUILDERS, native_launch, rows_of, storage
from transom.backends.device import Launch
from transom.ops.lines import Constants, LineKernel, LineParams, Lines
from transom.ops.operation import Call
from transom.ops.reduce.cumsum import Cumsum, Scan
from transom.ops.reduce.top_k import Selection, TopK, order_keys


@BUILDERS.register(LineKernel)
def _lines(target: _native.Target, call: Call[Any]) -> Launch:
    if is_of_images(call):
        return groups_launch(target, call)
    operation = cast(LineKernel[Lines], call.operation)
    return _on_line_driver(target, call, operation.loop_name(call), operation.constants(call))


@BUILDERS.register(Cumsum)
def _cumsum(target: _native.Target, call: Call[Scan]) -> Launch:
    flags = call.params.exclusive, call.params.reverse
    return _on_line_driver(target, call, "cumsum", Constants(integers=flags))


def _on_line_driver(
    target: _native.Target, call: Call[LineParams], name: str, constants: Constants
) -> Launch:
    floats, integers, table = constants
    values = _native.Constants(
        floats, list(map(int, integers)), b"" if table is None else table.tobytes()
    )
    types = [storage(spec.dtype) for spec in call.outputs + call.inputs]
    kernel = _native.LineKernel(target, name, types, call.params.axis, values)
    return native_launch(target, call, kernel)


@BUILDERS.register(TopK)
def _top_k(target: _native.Target, call: Call[Selection]) -> Launch:
    keys = rows_of(target, order_keys(call.output.dtype, call.params.largest))
    return native_launch(target, call, _native.TopK(target, keys, call.params.axis))
