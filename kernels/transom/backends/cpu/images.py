"""Launches of pooling and resizing."""

from __future__ import annotations

from transom import _native
from transom.backends.cpu.launches import BUILDERS, fold, native_launch, rows_of, storage
from transom.backends.device import Launch
from transom.core.dtypes import DType
from transom.ops.nn.pooling import Pool2d, Pooling, dividing, finishing
from transom.ops.operation import Call
from transom.ops.vision.resize import Resampling, Resize


def _sum_type(dtype: DType, cells: int) -> DType:
    """The narrowest total that a micro-kernel offers for so many bytes."""
    if dtype.bounds[0] == 0 and cells <= 1 << 7:
        return DType.S16
    return DType.S32 if cells <= 1 << 23 else DType.S64


@BUILDERS.register(Pool2d)
def _pool(target: _native.Target, call: Call[Pooling]) -> Launch:
    x, params = call.inputs[0], call.params
    averages, total, finish = params.op == "average", x.dtype, None
    if x.dtype.is_float:
        finish = rows_of(target, finishing(total, total, 1, 0)) if averages else None
    elif averages or (params.ratio, params.offset) != (1, 0):
        if averages:
            total = _sum_type(x.dtype, params.rows.size * params.columns.size)
        if params.divides:
            finish = rows_of(target, dividing(total, x.dtype, params.ratio, call.output.zero_point))
        else:
            finish = rows_of(target, finishing(total, x.dtype, params.ratio, params.offset))
    rows, columns = (
        _native.PoolAxis(axis.size, axis.stride, axis.before, axis.after)
        for axis in (params.rows, params.columns)
    )
    folding = fold(target, "sum" if averages else "max", x, total)
    kernel = _native.Pooling(
        target, folding, finish, rows, columns, params.exclude_padding, params.divides
    )
    return native_launch(target, call, kernel, params.op)


@BUILDERS.register(Resize)
def _resize(target: _native.Target, call: Call[Resampling]) -> Launch:
    params = call.params
    rows, columns = (
        _native.ResizeTaps(taps.first.tobytes(), taps.second.tobytes(), taps.weights.tobytes())
        for taps in (params.rows, params.columns)
    )
    kernel = _native.Resize(target, storage(call.output.dtype), params.bilinear, rows, columns)
    return native_launch(target, call, kernel, "bilinear" if params.bilinear else "nearest")
