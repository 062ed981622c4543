"""Operators that read or write where indices point."""

from __future__ import annotations

import math

import numpy as np

from transom.graph.onnx.context import Context, NotYetKnown
from transom.graph.onnx.footprints import slides_of
from transom.graph.onnx.model import Live, Operand, Operator, require, sizes_of
from transom.graph.onnx.table import rule
from transom.graph.onnx.terms import Term, composed, fold, where
from transom.graph.sizes import Size, product
from transom.ops.params import normalise_axis

_REDUCTIONS = {
    "none": "replace",
    "add": "add",
    "mul": "multiply",
    "min": "min",
    "max": "max",
}


@rule("Gather", (2, 2), folds=True, axis=0)
def gather(context: Context, operator: Operator, x: Operand, indices: Operand) -> Operand:
    sizes = sizes_of(x)
    axis = normalise_axis(operator.attributes["axis"], len(sizes))
    if not isinstance(x, Live) and not isinstance(indices, Live):
        values, chosen = context.constant(x, "its data"), context.constant(indices, "indices")
        context.spend(8 * chosen.size * math.prod(values.shape[:axis] + values.shape[axis + 1 :]))
        return np.asarray(values.take(chosen, axis), values.dtype)
    source = context.as_live(x)
    value = context.apply("gather", context.arranged(source), context.plain(indices), axis=axis)
    return context.moved(source, value)


@composed("GatherElements", (2, 2), folds=True, axis=0)
def gather_elements(operator: Operator, x: Term, indices: Term) -> Term:
    return x.take(indices, operator.attributes["axis"], "elements")


@composed("GatherND", (2, 2), folds=True, batch_dims=0)
def gather_nd(operator: Operator, x: Term, indices: Term) -> Term:
    shared = operator.attributes["batch_dims"]
    return fold("gather", x, indices, form="nd", batch_dims=shared, out=x.dtype)


@composed("ScatterND", (3, 3), reduction="none")
@composed("ScatterElements Scatter", (3, 3), axis=0, reduction="none")
def scatter(operator: Operator, x: Term, indices: Term, updates: Term) -> Term:
    reduction, axis = operator.attributes["reduction"], operator.attributes.get("axis")
    form = {"form": "nd"} if axis is None else {"form": "elements", "axis": axis}
    if reduction == "mean":
        wide = np.float64 if x.is_float else np.int64
        ones = (x.like(1, wide).expand(each.shape) for each in (x, updates))
        sums, counts = (
            fold("scatter", start, indices, terms, op="add", out=wide, **form)
            for start, terms in ((x.to(wide), updates.to(wide)), ones)
        )
        return (sums / counts if x.is_float else sums // counts).to(x.dtype)
    require(reduction in _REDUCTIONS, "its reduction is unknown")
    op = "max" if reduction == "add" and x.dtype.kind == "b" else _REDUCTIONS[reduction]
    return fold("scatter", x, indices, updates, op=op, out=x.dtype, **form)


@composed("TensorScatter", (2, 3), axis=-2, mode="linear")
def tensor_scatter(
    operator: Operator, cache: Term, update: Term, starts: Term | None = None
) -> Term:
    axis, mode = cache.axis(operator.attributes["axis"]), operator.attributes["mode"]
    require(mode in ("linear", "circular"), "its mode is unknown")
    places = cache.arange(update.shape[axis]).along(axis, cache.ndim)
    places = places if starts is None else places + starts.along(0, cache.ndim)
    places = places % cache.shape[axis] if mode == "circular" else places
    indices = places.expand(update.shape)
    return fold("scatter", cache, indices, update, form="elements", axis=axis, out=cache.dtype)


@composed("OneHot", (3, 3), axis=-1)
def one_hot(operator: Operator, indices: Term, depth: Term, values: Term) -> Term:
    [count] = depth.context.sizes(
        (depth.to(np.int64) if depth.is_float and depth.number else depth).operand, "its depth"
    )
    chosen = indices.to(np.int64)[..., None]
    is_hot = where(chosen < 0, chosen + count, chosen).equals(indices.arange(count))
    return where(is_hot, values[1], values[0]).moveaxis(-1, operator.attributes["axis"])


@composed("EyeLike", dtype=np.dtype, k=0)
def eye_like(operator: Operator, x: Term) -> Term:
    height, width = x.shape
    diagonal = (x.arange(height)[:, None] + int(operator.attributes["k"])).equals(x.arange(width))
    return diagonal.to(operator.attributes["dtype"] or x.dtype)


@composed("ReverseSequence", (2, 2), batch_axis=1, time_axis=0)
def reverse_sequence(operator: Operator, x: Term, lengths: Term) -> Term:
    time, batch = operator.attributes["time_axis"], operator.attributes["batch_axis"]
    require({time, batch} == {0, 1}, "its axes must be 0 and 1")
    steps, ends = x.arange(x.shape[time]).along(time, x.ndim), lengths.along(batch, x.ndim)
    return x.take(where(steps < ends, ends - 1 - steps, steps).expand(x.shape), time, "elements")


@rule("NonZero", folds=True)
def non_zero(context: Context, operator: Operator, x: Operand) -> Operand:
    """On the host, whatever the backend: the count has to go there in any case."""
    try:
        values = context.constant(x, "its input")
    except NotYetKnown as unknown:
        unknown.sizes = [len(sizes_of(x)), None]
        raise
    count = int(np.count_nonzero(values))
    context.spend(8 * values.ndim * count)
    places, rest = np.empty((values.ndim, count), np.int64), np.flatnonzero(values)
    for axis in reversed(range(values.ndim)):  # np.argwhere would hold the result twice
        np.divmod(rest, values.shape[axis], out=(rest, places[axis]))
    return places


@composed("Compress", (2, 2), axis=int)
def compress(operator: Operator, x: Term, condition: Term) -> Term:
    axis = operator.attributes["axis"]
    kept = condition.constant("its condition")
    x.context.spend(8 * int(np.count_nonzero(kept)))
    chosen = x.like(np.flatnonzero(kept), np.int64)
    return x.reshape([product(x.shape)]).take(chosen, 0) if axis is None else x.take(chosen, axis)


@composed("Unique", axis=int, sorted=1)
def unique(operator: Operator, x: Term) -> list[Term]:
    axis = operator.attributes["axis"]
    values = x.constant("its input")
    values, axis = (values.ravel(), 0) if axis is None else (values, x.axis(axis))
    x.context.spend(values.nbytes + 24 * values.shape[axis])
    _, first, inverse, counts = np.unique(values, True, True, True, axis)
    order = np.arange(len(first)) if operator.attributes["sorted"] else np.argsort(first)
    numbers = first[order], np.argsort(order)[inverse.ravel()], counts[order]
    return [x.like(values.take(first[order], axis)), *(x.like(n, np.int64) for n in numbers)]


@composed("MaxUnpool", (2, 3), kernel_shape=tuple, pads=tuple, strides=tuple)
def max_unpool(operator: Operator, x: Term, indices: Term, shape: Term | None = None) -> Term:
    slides = slides_of(operator, x.shape[2:], operator.attributes["kernel_shape"] or ())
    sides = [(s.length - 1) * s.stride + s.taps - s.before - s.after for s in slides]
    sizes = [*x.shape[:2], *sides] if shape is None else x.context.sizes(shape.operand, "its shape")
    flat = (each.reshape([product(x.shape)]) for each in (indices, x))
    zeros = x.like(0).expand([product(sizes)])
    return fold("scatter", zeros, *flat, form="elements", out=x.dtype).reshape(sizes)


@composed("Col2Im", (3, 3), dilations=tuple, pads=tuple, strides=tuple)
def columns_to_image(operator: Operator, x: Term, image: Term, block: Term) -> Term:
    sides, taps = (x.context.sizes(each.operand, "its shapes") for each in (image, block))
    slides = slides_of(operator, sides, taps)
    padded: list[Size] = [each.before + each.length + each.after for each in slides]
    places = x.like(np.zeros((1, 1)), np.int64)
    for slide, side in zip(slides, padded, strict=True):
        own = slide.places(x) + slide.before
        sizes = [a * b for a, b in zip(places.shape, own.shape, strict=True)]
        places = (places[:, None, :, None] * side + own[:, None]).reshape(sizes)
    batch, channels, cells = x.shape[0], x.shape[1] // product(taps), product(places.shape)
    updates = x.reshape([batch, channels, cells]).moveaxis(2, 0)
    zeros = x.like(0).expand([product(padded), batch, channels])
    sums = fold("scatter", zeros, places.reshape([cells, 1]), updates, op="add", out=x.dtype)
    inside = (slice(each.before, each.before + each.length) for each in slides)
    return sums.reshape([*padded, batch, channels])[(*inside, ...)].moveaxis(-1, 0).moveaxis(-1, 0)
