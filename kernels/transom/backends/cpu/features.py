"""Launches of the kernels that find edges and corners, describe them and track them."""

from __future__ import annotations

from typing import cast

from transom import _native
from transom.backends.cpu.launches import BUILDERS, native_launch, storage
from transom.backends.device import Launch
from transom.ops.operation import Call
from transom.ops.vision.features.detectors import Detector, Surroundings
from transom.ops.vision.features.points import FindPoints, Search


@BUILDERS.register(Detector)
def _detector(target: _native.Target, call: Call[Surroundings]) -> Launch:
    operation, params = cast(Detector, call.operation), call.params
    dtypes = *(spec.dtype for spec in call.operands), *operation.working_types(call)
    rows, columns = (
        _native.DetectorSide(halo.before, inner.start, inner.stop)
        for halo, inner in zip((params.rows, params.columns), params.inner, strict=True)
    )
    kernel = _native.Detector(
        target,
        operation.name,
        list(map(storage, dtypes)),
        params.rows.size,
        rows,
        columns,
        _native.Border[params.border.kind.upper()],
        len(call.inputs),
        list(map(float, params.settings)),
    )
    return native_launch(target, call, kernel)


@BUILDERS.register(FindPoints)
def _find_points(target: _native.Target, call: Call[Search]) -> Launch:
    search, dtype = call.params, storage(call.inputs[0].dtype)
    kernel = _native.FindPoints(target, dtype, search.least, search.strongest, search.spacing)
    return native_launch(target, call, kernel)
