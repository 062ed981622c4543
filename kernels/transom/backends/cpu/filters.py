"""Launches of the row-ring driver's filters."""

from __future__ import annotations

from transom import _native
from transom.backends.cpu.launches import BUILDERS, native_launch, storage
from transom.backends.device import Launch
from transom.core.dtypes import DType
from transom.ops.operation import Call
from transom.ops.vision.filters import Neighbourhoods
from transom.ops.vision.linear_filters import LinearFilter, Weighing
from transom.ops.vision.rank_filter import RankFilter, Ranking, of_no_cells


def neighbourhood(params: Neighbourhoods, dtype: DType) -> _native.Neighbourhood:
    rows, columns = _native.Halo(*params.rows), _native.Halo(*params.columns)
    border = _native.Border[params.border.kind.upper()]
    return _native.Neighbourhood(rows, columns, border, params.border.bits(dtype))


@BUILDERS.register(LinearFilter)
def _linear_filter(target: _native.Target, call: Call[Weighing]) -> Launch:
    params, x, (rounding, divisor, bias) = call.params, call.inputs[0], call.params.division
    kernel = _native.LinearFilter(
        target,
        neighbourhood(params, x.dtype),
        storage(x.dtype),
        storage(call.inputs[-1].dtype),
        storage(call.output.dtype),
        _native.Division(_native.Rounding[rounding.upper()], divisor, bias),
        params.down,
        params.across,
        params.slides,
        *params.groups,
    )
    return native_launch(target, call, kernel)


@BUILDERS.register(RankFilter)
def _rank_filter(target: _native.Target, call: Call[Ranking]) -> Launch:
    op, dtype = call.params.op, call.output.dtype
    window, empty = neighbourhood(call.params, dtype), of_no_cells(op, dtype).bits(dtype)
    kernel = _native.RankFilter(target, window, storage(dtype), op, empty)
    return native_launch(target, call, kernel, op)
