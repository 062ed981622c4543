"""Launches of the region driver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from transom import _native
from transom.backends.cpu.images import sliding
from transom.backends.cpu.launches import BUILDERS, checking, native_launch, storage
from transom.backends.device import Launch
from transom.ops.nn.argmax_pool import ArgmaxPool2d, IndexedFootprints
from transom.ops.operation import Call
from transom.ops.vision.boxes import Boxes
from transom.ops.vision.crop_resize import CropResize
from transom.ops.vision.grid_sample import Grid, GridSample
from transom.ops.vision.remap import Mapping, MappingKernel
from transom.ops.vision.roi_align import RoiAlign
from transom.ops.vision.roi_pool import RoiPool


@BUILDERS.register(GridSample)
def _grid_sample(target: _native.Target, call: Call[Grid]) -> Launch:
    params, driver = call.params, _driver(target, call)
    rows, columns = _native.Coordinates(*params.rows), _native.Coordinates(*params.columns)
    kernel = _native.grid_sample(driver, rows, columns, params.bilinear, params.replicate)
    return native_launch(target, call, kernel)


@BUILDERS.register(MappingKernel)
def _remap(target: _native.Target, call: Call[Mapping]) -> Launch:
    params, dtype = call.params, call.output.dtype
    kernel = _native.Remap(
        target,
        storage(dtype),
        _native.MapReading[params.reading.upper()],
        _native.Border[params.border.kind.upper()],
        params.border.bits(dtype),
        params.first_row,
        params.first_column,
    )
    return native_launch(target, call, kernel, "bilinear" if params.blends else "nearest")


@BUILDERS.register(RoiAlign)
def _roi_align(target: _native.Target, call: Call[Boxes]) -> Launch:
    options = call.params.options
    return _of_boxes(target, call, _native.roi_align, options["samples"], options["aligned"])


@BUILDERS.register(RoiPool)
def _roi_pool(target: _native.Target, call: Call[Boxes]) -> Launch:
    disjoint = call.params.options["bins"] == "disjoint"
    return _of_boxes(target, call, _native.roi_pool, disjoint, call.output.zero_point)


@BUILDERS.register(CropResize)
def _crop_resize(target: _native.Target, call: Call[Boxes]) -> Launch:
    options = call.params.options
    bilinear = options["interpolation"] == "bilinear"
    return _of_boxes(target, call, _native.crop_resize, bilinear, options["value"])


@BUILDERS.register(ArgmaxPool2d)
def _argmax_pool2d(target: _native.Target, call: Call[IndexedFootprints]) -> Launch:
    params, driver = call.params, _driver(target, call)
    axes = sliding(params.rows), sliding(params.columns)
    kernel = _native.argmax_pool2d(driver, *axes, params.first_index, params.index_pitch)
    return native_launch(target, call, kernel)


def _of_boxes(
    target: _native.Target, call: Call[Boxes], make: Callable[..., _native.Kernel], *options: Any
) -> Launch:
    params = call.params
    rows, columns = _native.BoxAxis(*params.rows), _native.BoxAxis(*params.columns)
    boxes = _native.Boxes(
        rows, columns, params.first, params.callers, params.share, params.ignores_bad
    )
    kernel = make(_driver(target, call), boxes, *options)
    return checking(call, native_launch(target, call, kernel))


def _driver(target: _native.Target, call: Call[Any]) -> _native.RegionDriver:
    x, out = storage(call.inputs[0].dtype), storage(call.output.dtype)
    return _native.RegionDriver(target, x, out)
