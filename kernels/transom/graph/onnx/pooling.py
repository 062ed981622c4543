"""Pools along any number of axes. What the kernels lack is gathered and reduced axis by axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from transom.core.dtypes import DType
from transom.core.spec import Shape
from transom.core.tensor import Tensor
from transom.graph.builder import Value
from transom.graph.onnx import maths
from transom.graph.onnx.context import Context
from transom.graph.onnx.footprints import (
    SLIDING,
    Slide,
    as_row,
    channels_last,
    from_row,
    slides_of,
    sliding_params,
)
from transom.graph.onnx.model import NHWC, Operator, require
from transom.graph.onnx.terms import Term, composed, lowest, where
from transom.graph.sizes import product
from transom.ops.params import INT32_MAX

_POOL: dict[str, Any] = {**SLIDING, "ceil_mode": 0}
_KERNEL_TYPES = (np.float32, np.float16, np.uint8)


@composed("MaxPool", commutes=True, **_POOL, storage_order=0)
def max_pool(operator: Operator, x: Term) -> Term | list[Term]:
    slides = _slides(operator, x)
    if x.context.uses(operator, 1):
        return _maxima_and_indices(x, slides, bool(operator.attributes["storage_order"]))
    if x.dtype == np.int8:  # moving every value by 128 keeps their order
        return (_pool(operator, x.to(np.uint8) ^ 128, slides) ^ 128).to(np.int8)
    return _pool(operator, x, slides)


@composed("AveragePool", **_POOL, count_include_pad=0)
def average_pool(operator: Operator, x: Term) -> Term:
    return _pool(operator, x, _slides(operator, x))


@composed("GlobalMaxPool", commutes=True)
@composed("GlobalAveragePool")
def global_pool(operator: Operator, x: Term) -> Term:
    if x.ndim == 4 and x.dtype in _KERNEL_TYPES:
        return _by_kernel(operator, x, NHWC)
    return x.reduce("max" if "Max" in operator.op_type else "mean", range(2, x.ndim), keep=True)


@composed("LpPool", widens=True, **_POOL, p=2)
@composed("GlobalLpPool", widens=True, p=2)
def lp_pool(operator: Operator, x: Term) -> Term:
    p = operator.attributes["p"]
    powers = x * x if p == 2 else maths.float_power(abs(x), x.like(p))
    if operator.op_type == "LpPool":
        total = _folded(powers, _slides(operator, x), "sum")
    else:
        total = powers.reduce("sum", range(2, x.ndim), keep=True)
    return total.sqrt() if p == 2 else maths.float_power(total, x.like(1 / p))


def plane_mean(operator: Operator, x: Term, channels: int) -> Term:
    return _by_kernel(operator, x, NHWC if channels == 1 else range(4))


def _slides(operator: Operator, x: Term) -> list[Slide]:
    require(operator.attributes["kernel_shape"], "it has no kernel_shape")
    return slides_of(operator, x.shape[2:], operator.attributes["kernel_shape"])


def _pool(operator: Operator, x: Term, slides: Sequence[Slide]) -> Term:
    context, counts_padding = x.context, bool(operator.attributes.get("count_include_pad"))
    if len(slides) > 3 or x.dtype not in _KERNEL_TYPES or any(s.dilation > 1 for s in slides):
        is_max = operator.op_type == "MaxPool"
        return _folded(x, slides, "max") if is_max else _averages(x, slides, counts_padding)
    if len(slides) == 1:
        row = _pool(operator, Term(context, as_row(context, x.operand)), [Slide(), *slides])
        return Term(context, from_row(context, row.operand))
    return _by_kernel(
        operator,
        x,
        channels_last(x.ndim),
        size=[each.taps for each in slides],
        ceil_mode=slides[-1].overhangs,
        exclude_padding=not counts_padding,
        **sliding_params(slides),
    )


def _by_kernel(operator: Operator, x: Term, order: Sequence[int], **params: Any) -> Term:
    context, image = x.context, x.context.as_live(x.operand)
    kernel, layout = ("pool2d", "hwc") if x.ndim == 4 else ("pool3d", "dhwc")
    known = [image.sizes[axis] if axis in (0, order[-1]) else None for axis in range(x.ndim)]
    if "Max" in operator.op_type:  # the largest stored value is the largest real one
        pixels = context.arranged(image, order)
        value = context.apply(kernel, pixels, op="max", layout=layout, **params)
        return Term(context, context.moved(image, value, order, known))
    target = context.target(operator, image)
    fixed = [size for axis in order[1:] if isinstance(size := image.sizes[axis], int) and size]
    sums_in_32_bits = len(fixed) == 3 and fixed[0] * fixed[1] * 255 <= INT32_MAX
    if image.real and target is None and not params and sums_in_32_bits:
        value = _exact_plane_mean(context, context.arranged(image, order))
    else:
        [reals] = context.operands([image], target, order)
        value = context.apply(kernel, reals, op="average", layout=layout, out=target, **params)
    return Term(context, context.live(value, order, known))


def _exact_plane_mean(context: Context, image: Value) -> Value:
    """The f32 mean of quantized planes, as a product with ones: unlike a float sum, it is exact."""
    _, height, width, channels = cast(Shape, image.spec.shape)
    cells = height * width
    context.spend(cells)
    ones = Tensor(np.ones((1, cells), np.int8), DType.QSYMM8, 1 / cells)
    rows = context.apply("reshape", image, shape=[-1, cells, channels])
    means = context.apply("gemmlowp", ones, rows, out=DType.F32)
    return context.apply("reshape", means, shape=[-1, 1, 1, channels])


def _under_taps(x: Term, axis: int, slide: Slide, fill: float) -> Term:
    """`x` with [taps, steps] in place of an axis."""
    places = slide.places(x)
    nearest = places.clip(0, slide.length - 1)
    return where(places.equals(nearest).along(axis, x.ndim + 1), x.take(nearest, axis), fill)


def _folded(x: Term, slides: Sequence[Slide], op: str) -> Term:
    for axis, slide in enumerate(slides, 2):
        x = _under_taps(x, axis, slide, lowest(x.dtype) if op == "max" else 0).reduce(op, [axis])
    return x


def _averages(x: Term, slides: Sequence[Slide], counts_padding: bool) -> Term:
    values = x.to(np.promote_types(x.dtype, np.float32))
    cells = values.like(1)
    for axis, slide in enumerate(slides, 2):
        places = slide.places(x)
        if not counts_padding:
            counted = (places >= 0) & (places < slide.length)
        else:  # ONNX's reference counts even the taps past the padding of a dilated footprint
            counted = places < slide.length + slide.after + (slide.dilation > 1) * slide.span
        cells *= counted.to(values.dtype).reduce("sum", [0]).along(axis, x.ndim)
    return (_folded(values, slides, "sum") / cells).to(x.dtype)


def _maxima_and_indices(x: Term, slides: Sequence[Slide], column_major: bool) -> list[Term]:
    """Going from the last axis to the first finds the first maximum in row-major order."""
    batch, channels, *sides = x.shape
    planes = x.arange(batch * channels).reshape([batch, channels]).along(0, x.ndim)
    indices = (planes * product(sides)).expand(x.shape)
    for at, slide in reversed(list(enumerate(slides))):
        axis, step = at + 2, product(sides[:at] if column_major else sides[at + 1 :])
        indices += (x.arange(slide.length) * step).along(axis, x.ndim)
        candidates = _under_taps(x, axis, slide, lowest(x.dtype))
        # Padding that ties for the maximum stands for the first cell, which then ties too.
        first = -(slide.places(x)[:1].minimum(0) // slide.dilation)
        best = candidates.reduce("argmax", [axis], keep=True).maximum(first.along(axis, x.ndim + 1))
        places = _under_taps(indices, axis, slide, 0)
        x, indices = (
            each.take(best, axis, "elements").reduce("max", [axis]) for each in (candidates, places)
        )
    return [x, indices]
