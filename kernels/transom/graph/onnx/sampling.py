"""Operators that read an image where data says: grids, offsets and boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from transom.graph.onnx.convolution import conv_slides
from transom.graph.onnx.deferral import defer
from transom.graph.onnx.footprints import channels_last
from transom.graph.onnx.model import NHWC, Operator, require
from transom.graph.onnx.products import multiplied
from transom.graph.onnx.resize import tap_weights
from transom.graph.onnx.table import Only
from transom.graph.onnx.terms import Term, composed, compute, compute_all, concatenate, fold, where
from transom.graph.sizes import Size, maximum, minimum, product

_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_KERNEL_BORDERS = {"zeros": "constant", "border": "replicate"}


@composed("GridSample", (2, 2), widens=True, align_corners=0, mode=str, padding_mode="zeros")
def grid_sample(operator: Operator, x: Term, grid: Term) -> Term:
    mode, border = operator.attributes["mode"] or "linear", operator.attributes["padding_mode"]
    require(mode in _RADII and border in (*_KERNEL_BORDERS, "reflection"), "its mode is unknown")
    require(grid.ndim == x.ndim and grid.shape[-1] == x.ndim - 2, "its grid does not fit its input")
    radius, corners = _RADII[mode], bool(operator.attributes["align_corners"])
    order = channels_last(x.ndim)
    if (
        x.ndim == 4
        and x.dtype == grid.dtype == np.float32
        and radius < 2
        and border != "reflection"
    ):
        params = {"interpolation": "bilinear" if radius else "nearest", "align_corners": corners}
        pixels, outside = x.transpose(order), _KERNEL_BORDERS[border]
        result = compute("grid_sample", pixels, grid, border=outside, layout="hwc", **params)
        return result.untranspose(order)
    batch, channels, *sides = x.shape
    points = grid.reshape([batch, product(grid.shape[1:-1]), len(sides)]) + 1
    positions = [
        points[..., at] * 0.5 * (side - 1) if corners else (points[..., at] * side - 1) * 0.5
        for at, side in zip(reversed(range(len(sides))), sides, strict=True)
    ]
    border = "symmetric" if border == "reflection" and not corners else border
    samples = _sampled(x.transpose(order), positions, radius, border)
    return samples.reshape([batch, *grid.shape[1:-1], channels]).untranspose(order)


@composed("AffineGrid", (2, 2), widens=True, align_corners=0)
def affine_grid(operator: Operator, theta: Term, size: Term) -> Term:
    _, _, *sides = size.context.sizes(size.operand, "its size")
    require(theta.ndim == 3 and sides, "it needs a matrix for each image, and the images' size")
    columns = theta[(slice(None), *[None] * len(sides), ...)]
    grid = columns[..., -1]
    for axis, side in enumerate(sides):
        span = maximum(side - 1, 1) if operator.attributes["align_corners"] else side
        first = 0 if operator.attributes["align_corners"] else 1
        steps = (theta.arange(side, theta.dtype) * 2 + first) / span - 1
        grid += columns[..., len(sides) - 1 - axis] * steps.along(1 + axis, grid.ndim)
    return grid


@composed(
    "DeformConv",
    (3, 5),
    widens=True,
    dilations=tuple,
    group=1,
    kernel_shape=tuple,
    offset_group=1,
    pads=tuple,
    strides=tuple,
)
def deform_conv(
    operator: Operator,
    x: Term,
    w: Term,
    offset: Term,
    bias: Term | None = None,
    mask: Term | None = None,
) -> Term:
    slides, rank = conv_slides(operator, x.shape, w.shape), x.ndim - 2
    groups, fields = operator.attributes["group"], operator.attributes["offset_group"]
    (batch, channels, *sides), (outputs, depth, *taps), plane = x.shape, w.shape, offset.shape[2:]
    images, cells = batch * fields, product(plane)
    shifts = offset.reshape([images, *taps, rank, *plane]).moveaxis(1 + rank, 0)
    positions = []
    for axis, slide in enumerate(slides):
        sizes: list[Size] = [1] * (2 * rank)
        sizes[axis], sizes[rank + axis] = slide.taps, slide.steps
        usual = slide.places(x).to(offset.dtype).reshape(sizes)
        positions.append((shifts[axis] + usual).reshape([images, product(taps) * cells]))
    pixels = x.reshape([images, channels // fields, *sides]).moveaxis(1, -1)
    samples = _sampled(pixels, positions, 1, "zeros")
    samples = samples if mask is None else samples * mask.reshape([*samples.shape[:2], 1])
    columns = samples.moveaxis(2, 1).reshape([batch, groups, depth * product(taps), cells])
    filters = w.reshape([groups, outputs // groups, depth * product(taps)])
    result = multiplied(filters, columns).reshape([batch, outputs, *plane])
    return result if bias is None else result + bias.along(1, x.ndim)


def _sampled(x: Term, positions: Sequence[Term], radius: int, border: str) -> Term:
    """x [N, *sides, C] at P points, given as [N, P] for each side, as [N, P, C]."""
    batch, *sides, channels = x.shape
    cells, weights = x.like(0, np.int64), positions[0].like(1)
    for axis, (position, side) in enumerate(zip(positions, sides, strict=True)):
        position = position[(slice(None), *[None] * len(sides), slice(None))]
        places = position.unary("floor" if radius else "round")
        if radius:
            offsets = x.arange(2 * radius, position.dtype) + (1 - radius)
            places += offsets.along(1 + axis, position.ndim)
            weights *= tap_weights(abs(places - position), radius)
        indices = _inside(places.to(np.int64), side, border)
        if border == "zeros":
            weights = where(places.equals(indices.to(places.dtype)), weights, 0)
        cells = cells * side + indices
    pixels = x.reshape([batch, product(sides), channels])
    values = fold("gather", pixels, cells, axis=1, batch_dims=1, out=x.dtype).to(weights.dtype)
    terms = where(weights[..., None].equals(0), 0, values * weights[..., None])
    return terms.reduce("sum", range(1, 1 + len(sides))).to(x.dtype)


def _inside(indices: Term, side: Size, border: str) -> Term:
    if border in ("zeros", "border"):
        return indices.clip(0, side - 1)
    period = 2 * side if border == "symmetric" else maximum(2 * side - 2, 1)
    phase = indices % period
    return where(phase < side, phase, -phase + (period - (border == "symmetric")))


@composed(
    "RoiAlign",
    (3, 3),
    widens=True,
    coordinate_transformation_mode="half_pixel",
    mode=Only("avg"),
    output_height=1,
    output_width=1,
    sampling_ratio=0,
    spatial_scale=1.0,
)
def roi_align(operator: Operator, x: Term, boxes: Term, images: Term) -> Term:
    attributes = operator.attributes
    return compute(
        "roi_align",
        x.transpose(NHWC),
        boxes,
        images.to(np.int32),
        size=[attributes["output_height"], attributes["output_width"]],
        spatial_scale=attributes["spatial_scale"],
        samples=attributes["sampling_ratio"],
        aligned=operator.opset >= 16
        and attributes["coordinate_transformation_mode"] == "half_pixel",
        layout="hwc",
    ).untranspose(NHWC)


@composed("MaxRoiPool", (2, 2), widens=True, pooled_shape=tuple, spatial_scale=1.0)
def max_roi_pool(operator: Operator, x: Term, regions: Term) -> Term:
    size, scale = operator.attributes["pooled_shape"], operator.attributes["spatial_scale"]
    inputs = x.transpose(NHWC), regions[:, 1:], regions[:, 0].to(np.int32)
    pooled = compute("roi_pool", *inputs, size=size, spatial_scale=scale, layout="hwc")
    return pooled.untranspose(NHWC)


@composed("NonMaxSuppression", (2, 5), center_point_box=0)
def non_max_suppression(operator: Operator, boxes: Term, scores: Term, *given: Term | None) -> Term:
    most, overlap, least = (
        each and each.constant("each limit").item() for each in (*given, None, None, None)[:3]
    )
    if operator.attributes["center_point_box"]:
        centres, halves = boxes[..., :2], boxes[..., 2:] * 0.5
        boxes = concatenate([centres - halves, centres + halves], -1)
    params = {"k": minimum(max(most or 0, 0), scores.shape[-1]), "score_threshold": least}
    kept, _ = compute_all(
        "non_max_suppression", boxes[:, None], scores, iou_threshold=overlap or 0, **params
    )
    search = replace(operator, op_type="NonZero", attributes={})
    [found] = defer(kept.context, search, [(kept >= 0).operand], [3, None])
    assert found is not None
    places = Term(kept.context, found).moveaxis(1, 0)
    chosen = fold("gather", kept, places, form="nd", out=kept.dtype).to(np.int64)
    return concatenate([places[:, :2], chosen[:, None]], 1)
