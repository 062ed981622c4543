"""Launches of the kernels that convert colours, count values and read tables."""

from __future__ import annotations

from transom import _native
from transom.backends.cpu.launches import BUILDERS, native_launch, storage
from transom.backends.device import Launch
from transom.ops.operation import Call
from transom.ops.vision.color_planes import Conversion, ConvertPlanes
from transom.ops.vision.histogram import Bins, Count, Equalize
from transom.ops.vision.lookup import ReadTables


@BUILDERS.register(ConvertPlanes)
def _convert_color(target: _native.Target, call: Call[Conversion]) -> Launch:
    return native_launch(target, call, _native.ConvertColor(target, *call.params))


@BUILDERS.register(ReadTables)
def _lookup(target: _native.Target, call: Call[int]) -> Launch:
    kernel = _native.Lookup(target, storage(call.inputs[0].dtype), call.params)
    return native_launch(target, call, kernel)


@BUILDERS.register(Count)
def _histogram(target: _native.Target, call: Call[Bins]) -> Launch:
    return native_launch(target, call, _native.Histogram(target, call.params.low, call.params.high))


@BUILDERS.register(Equalize)
def _equalize(target: _native.Target, call: Call[bool]) -> Launch:
    return native_launch(target, call, _native.Equalize(target, call.params))
