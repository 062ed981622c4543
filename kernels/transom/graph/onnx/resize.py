"""Resize and Upsample. What the resize kernel lacks is gathered and weighted axis by axis."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from transom.errors import UnsupportedModelError
from transom.graph.onnx.context import Context
from transom.graph.onnx.model import NHWC, Operator, require
from transom.graph.onnx.terms import Term, composed, compute, highest, lowest, where
from transom.graph.sizes import Size, bounds, maximum

_DEFAULTS: dict[str, Any] = {
    "antialias": 0,
    "axes": tuple,
    "coordinate_transformation_mode": "half_pixel",
    "cubic_coeff_a": -0.75,
    "exclude_outside": 0,
    "extrapolation_value": 0.0,
    "keep_aspect_ratio_policy": "stretch",
    "mode": "nearest",
    "nearest_mode": "round_prefer_floor",
}
_BEFORE_OPSET_11 = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
_KERNEL_MODES: Mapping[tuple[str, str], Mapping[str, Any]] = {
    ("linear", "half_pixel"): {},
    ("linear", "asymmetric"): {"sampling": "top_left"},
    ("linear", "align_corners"): {"sampling": "top_left", "align_corners": True},
    ("linear filter", "half_pixel"): {"antialias": True},
    ("cubic filter", "half_pixel"): {"interpolation": "bicubic"},
    ("floor", "asymmetric"): {"interpolation": "nearest", "sampling": "top_left"},
    ("round_prefer_ceil", "half_pixel"): {"interpolation": "nearest"},
}


class _Axis(NamedTuple):
    """An axis whose scale is `up / down`."""

    length: Size
    resized: Size
    up: Size
    down: Size
    roi: tuple[float, float] = (0, 1)


@composed("Upsample", (1, 2), mode="nearest", scales=np.ndarray)
def upsample(operator: Operator, x: Term, scales: Term | None = None) -> Term:
    settings = {**_DEFAULTS, **_BEFORE_OPSET_11, "mode": operator.attributes["mode"]}
    factors = operator.attributes["scales"] if scales is None else scales.constant("its scales")
    return _resized(x, dict(enumerate(map(_scaled, x.shape, factors))), settings)


@composed("Resize", (1, 4), **_DEFAULTS)
def resize(operator: Operator, x: Term, *given: Term | None) -> Term:
    settings = dict(operator.attributes)
    if operator.opset < 11:
        settings, given = settings | _BEFORE_OPSET_11, (None, *given)
    roi, scales, sizes = (
        each if each and each.shape != (0,) else None for each in (*given, None, None, None)[:3]
    )
    places = list(map(x.axis, settings["axes"] or range(x.ndim)))
    lengths = [x.shape[place] for place in places]
    chosen = sizes or scales
    if chosen is None or chosen.shape != (len(places),):
        raise UnsupportedModelError("it needs a scale or a size for each axis")
    if sizes is None:
        axes = list(map(_scaled, lengths, chosen.constant("its scales")))
    else:
        wanted = x.context.sizes(sizes.operand, "its sizes")
        axes = _sized(x.context, lengths, wanted, settings["keep_aspect_ratio_policy"])
    if roi is not None and settings["coordinate_transformation_mode"] == "tf_crop_and_resize":
        ends = roi.constant("its roi").reshape(2, len(axes)).T.tolist()
        axes = [axis._replace(roi=tuple(pair)) for axis, pair in zip(axes, ends, strict=True)]
    return _resized(x, dict(zip(places, axes, strict=True)), settings)


def _scaled(length: Size, scale: float) -> _Axis:
    """The f32 nearest to 0.7 stands for 7 / 10, so that a length of 10 becomes 7."""
    require(0 < scale < math.inf, "its scales must be positive")
    exact = Fraction(float(scale))
    short = exact.limit_denominator(4096)
    up, down = (short if np.float32(float(short)) == scale else exact).as_integer_ratio()
    return _Axis(length, length * up // down, up, down)


def _sized(context: Context, lengths: list[Size], wanted: list[Size], policy: str) -> list[_Axis]:
    if policy == "stretch":
        return list(map(_Axis, lengths, wanted, wanted, lengths))
    require(policy in ("not_larger", "not_smaller"), "its keep_aspect_ratio_policy is unknown")
    pairs = [[context.fixed(n, "its sizes") for n in p] for p in zip(wanted, lengths, strict=True)]
    scale = (min if policy == "not_larger" else max)(Fraction(*pair) for pair in pairs)
    up, down = scale.as_integer_ratio()
    return [_Axis(n, (2 * n * up + down) // (2 * down), up, down) for n in lengths]


def _resized(x: Term, axes: Mapping[int, _Axis], settings: Mapping[str, Any]) -> Term:
    mode = settings["mode"]
    require(mode in ("nearest", "linear", "cubic"), "its mode is unknown")
    changed = {place: a for place, a in axes.items() if a.up != a.down or a.roi != (0, 1)}
    if (result := _by_kernel(x, changed, settings)) is not None:
        return result
    order = x.order
    values = x.transpose(order)
    values = values if mode == "nearest" else values.to(np.promote_types(x.dtype, np.float32))
    for place, axis in sorted(changed.items()):
        values = _along(values, order.index(place), axis, settings)
    if values.is_float and not x.is_float:
        values = values.unary("round").clip(lowest(x.dtype), highest(x.dtype))
    return values.to(x.dtype).untranspose(order)


def _by_kernel(x: Term, changed: Mapping[int, _Axis], settings: Mapping[str, Any]) -> Term | None:
    """The kernel takes planes whose scale is the ratio of their sizes."""
    mode, mapping = settings["mode"], settings["coordinate_transformation_mode"]
    if x.ndim != 4 or x.dtype != np.float32 or changed.keys() != {2, 3}:
        return None
    rows, columns = changed[2], changed[3]
    if any(axis.resized * axis.down != axis.length * axis.up for axis in (rows, columns)):
        return None
    # They differ only for an output of one pixel.
    if mapping == "pytorch_half_pixel" and all(_exceeds_one(axis) for axis in (rows, columns)):
        mapping = "half_pixel"
    if mode == "nearest":
        mode = settings["nearest_mode"]
    elif mode == "cubic" or settings["antialias"]:
        mode = f"{mode} filter" if _is_kernel_filter(rows, columns, settings) else ""
    params = _KERNEL_MODES.get((mode, mapping))
    if params is None:
        return None
    order, layout = (x.order, "chw") if x.order == (0, 1, 2, 3) else (NHWC, "hwc")
    size = [rows.resized, columns.resized]
    result = compute("resize", x.transpose(order), size=size, layout=layout, **params)
    sizes = [*x.shape[:2], *size]
    return result.reshape([sizes[axis] for axis in order]).untranspose(order)


def _is_kernel_filter(rows: _Axis, columns: _Axis, settings: Mapping[str, Any]) -> bool:
    """The kernel's filters leave out what is outside, and always widen when they shrink."""
    enlarges = all(bounds(axis.up - axis.down)[0] >= 0 for axis in (rows, columns))
    has_curve = settings["mode"] == "linear" or settings["cubic_coeff_a"] == -0.5
    return bool(has_curve and settings["exclude_outside"] and (settings["antialias"] or enlarges))


def _exceeds_one(axis: _Axis) -> bool:
    is_multiple = axis.down == 1 and isinstance(axis.up, int) and axis.up > 1
    return is_multiple or (isinstance(axis.resized, int) and axis.resized > 1)


def _along(x: Term, place: int, axis: _Axis, settings: Mapping[str, Any]) -> Term:
    positions = _positions(x, axis, settings["coordinate_transformation_mode"])
    if settings["mode"] == "nearest":
        result = x.take(_indices(_rounded(positions, settings["nearest_mode"]), axis), place)
    else:
        places, weights = _taps(positions, axis, settings)
        weights = weights.to(x.dtype).along(place, x.ndim + 1)
        # A tap of weight 0 must not pass on an infinity, so it reads the nearest cell again.
        places = where(weights.reshape(places.shape).equals(0), positions.unary("round"), places)
        result = (x.take(_indices(places, axis), place) * weights).reduce("sum", [place])
    if axis.roi == (0, 1):
        return result
    is_inside = (positions >= 0) & (positions <= axis.length - 1)
    return where(is_inside.along(place, x.ndim), result, settings["extrapolation_value"])


def _positions(x: Term, axis: _Axis, mapping: str) -> Term:
    """Where each output lies in the input. Dividing last keeps whole and half positions exact."""
    i = x.arange(axis.resized, np.float64)
    last, steps = axis.length - 1, maximum(axis.resized - 1, 1)
    is_single = i.like(axis.resized) < 2
    if mapping == "asymmetric":
        return i * axis.down / axis.up
    if mapping == "align_corners":
        return i * last / steps
    if mapping == "tf_crop_and_resize":
        start, end = axis.roi
        spread = i * (end - start) * last / steps + i.like(last) * start
        return where(is_single, i.like(last) * ((start + end) / 2), spread)
    if mapping == "half_pixel_symmetric":
        return ((i * 2 + (1 - axis.resized)) * axis.down / axis.up + last) * 0.5
    centres = (i + 0.5) * axis.down / axis.up
    if mapping == "tf_half_pixel_for_nn":
        return centres
    require(mapping in ("half_pixel", "pytorch_half_pixel"), f"{mapping} is an unknown mapping")
    return centres - 0.5 if mapping == "half_pixel" else where(is_single, 0, centres - 0.5)


def _rounded(positions: Term, mode: str) -> Term:
    if mode in ("floor", "ceil"):
        return positions.unary(mode)
    require(mode in ("round_prefer_floor", "round_prefer_ceil"), "its nearest_mode is unknown")
    return (
        (positions - 0.5).unary("ceil")
        if mode.endswith("floor")
        else (positions + 0.5).unary("floor")
    )


def _indices(places: Term, axis: _Axis) -> Term:
    return places.clip(0, axis.length - 1).to(np.int64)


def _taps(positions: Term, axis: _Axis, settings: Mapping[str, Any]) -> tuple[Term, Term]:
    """[taps, outputs]: the places that each output reads, and their weights."""
    radius = 1 if settings["mode"] == "linear" else 2
    up, down = (axis.up, maximum(axis.up, axis.down)) if settings["antialias"] else (1, 1)
    reach = (radius * down + up - 1) // up
    offsets = positions.arange(2 * reach, np.float64) + (1 - reach)
    places = positions.unary("floor") + offsets[:, None]
    weights = tap_weights(abs(places - positions) * up / down, radius, settings["cubic_coeff_a"])
    if settings["exclude_outside"]:
        weights = where((places >= 0) & (places < axis.length), weights, 0)
    if settings["exclude_outside"] or settings["antialias"]:
        weights /= weights.reduce("sum", [0])
    return places, weights


def tap_weights(distance: Term, radius: int, a: float = -0.75) -> Term:
    """The triangle for a radius of 1, and Keys' cubic for 2."""
    if radius == 1:
        return (1 - distance).maximum(0)
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (distance - 1) * (distance - 2) * (distance - 2) * a
    return where(distance < 1, near, where(distance < 2, far, 0))
