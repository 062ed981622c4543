"""Launches of the stencil and sample drivers, and of the integral image."""

from __future__ import annotations

from typing import Any, cast

from transom import _native
from transom.backends.cpu.launches import BUILDERS, fold, native_launch, rows_of, storage
from transom.backends.device import Launch
from transom.ops.nn.sliding import Sliding
from transom.ops.operation import Call
from transom.ops.vision.integral_image import IntegralImage
from transom.ops.vision.resample import Resample, Resampling
from transom.ops.vision.separable import Filtering
from transom.ops.vision.stencil import Footprints, Stencil


def sliding(axis: Sliding) -> _native.Sliding:
    return _native.Sliding(axis.size, axis.stride, axis.before, axis.after)


@BUILDERS.register(Stencil)
def _stencil(target: _native.Target, call: Call[Footprints]) -> Launch:
    operation, params = cast(Stencil, call.operation), call.params
    total = operation.total_types(call)[0]
    folding = fold(target, params.fold.name, call.inputs[0], total)
    formula = operation.trace_row(call, total)
    finish = None if formula is None else rows_of(target, formula)
    rows, columns = sliding(params.rows), sliding(params.columns)
    depth = params.depth and sliding(params.depth)
    border = _native.Border[params.border.upper()]
    kernel = _native.Stencil(target, folding, finish, depth, rows, columns, border)
    return native_launch(target, call, kernel, params.fold.name)


@BUILDERS.register(Resample)
def _resample(target: _native.Target, call: Call[Any]) -> Launch:
    return (_separable if isinstance(call.params, Filtering) else _sample)(target, call)


def _separable(target: _native.Target, call: Call[Filtering]) -> Launch:
    params = call.params
    rows, columns = (
        _native.FilterTable(*(each.tobytes() for each in axis.table(params.sums)))
        for axis in (params.rows, params.columns)
    )
    types = storage(call.output.dtype), storage(params.between)
    kernel = _native.Separable(target, *types, rows, columns, params.rows_first, params.scale)
    return native_launch(target, call, kernel, params.rows.kind + "_filter")


def _sample(target: _native.Target, call: Call[Resampling]) -> Launch:
    params = call.params
    rows, columns = (
        _native.SampleTaps(taps.first.tobytes(), taps.second.tobytes(), taps.weights.tobytes())
        for taps in (params.rows, params.columns)
    )
    kernel = _native.Sample(target, storage(call.output.dtype), params.bilinear, rows, columns)
    return native_launch(target, call, kernel, "bilinear" if params.bilinear else "nearest")


@BUILDERS.register(IntegralImage)
def _integral_image(target: _native.Target, call: Call[bool]) -> Launch:
    return native_launch(target, call, _native.IntegralImage(target, storage(call.output.dtype)))
