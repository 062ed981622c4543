"""Launches of the kernels that find edges and corners, describe them and track them."""

from __future__ import annotations

from typing import cast

from transom import _native
from transom.backends.cpu.launches import BUILDERS, native_launch, storage
from transom.backends.device import Launch
from transom.ops.operation import Call
from transom.ops.vision.features.canny import Hysteresis
from transom.ops.vision.features.detectors import Detector, Surroundings
from transom.ops.vision.features.flow import Level, Track
from transom.ops.vision.features.hog import (
    Blocks,
    Cells,
    HogBlocks,
    HogCells,
    polar_table,
    softening,
)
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


@BUILDERS.register(Hysteresis)
def _hysteresis(target: _native.Target, call: Call[None]) -> Launch:
    return native_launch(target, call, _native.Hysteresis(target))


@BUILDERS.register(HogCells)
def _hog_cells(target: _native.Target, call: Call[Cells]) -> Launch:
    cells, table = call.params, polar_table(call.params.signed)
    rows, columns = (_native.CellSide(h.stride, h.before) for h in (cells.rows, cells.columns))
    border, bins = _native.Border[cells.border.kind.upper()], call.output.shape[-1]
    kernel = _native.HogCells(
        target, rows, columns, border, int(cells.border.value), bins, cells.turn
    )
    return native_launch(target, call, kernel)._replace(
        run=lambda inputs, outputs, memos: kernel.run([*inputs, table], outputs, memos)
    )


@BUILDERS.register(HogBlocks)
def _hog_blocks(target: _native.Target, call: Call[Blocks]) -> Launch:
    blocks, kind = call.params, _native.NormKind[call.params.norm.upper()]
    rows, columns = (_native.BlockSide(h.size, h.stride) for h in (blocks.rows, blocks.columns))
    norm = _native.BlockNorm(kind, softening(call.output.shape[-1]), blocks.clip)
    return native_launch(target, call, _native.HogBlocks(target, rows, columns, norm))


@BUILDERS.register(Track)
def _track(target: _native.Target, call: Call[Level]) -> Launch:
    return native_launch(target, call, _native.Track(target, _native.TrackLevel(*call.params)))
