"""Output shapes in terms of open sizes, for the kernels where trying sizes would lose some.

A rule sees only nodes that their kernel has accepted. It gives None for a size that it cannot tell.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from transom.graph.size_kernels import Arange, Broadcast, SizesKernel
from transom.graph.sizes import Size, Sizes, bounds, exact_quotient, maximum, minimum, product
from transom.graph.view import View
from transom.ops.elementwise.base import Broadcasting, Elementwise
from transom.ops.indexing import concatenate, extension, gather, movement, pad, scatter
from transom.ops.kernel import Kernel, ParamValues
from transom.ops.linalg import blockwise, matmul
from transom.ops.nn import attention, convolution, normalize, quantize_dynamic, softmax
from transom.ops.nn.sliding import pair
from transom.ops.reduce import cumsum, top_k
from transom.ops.reduce import kernel as reduce
from transom.ops.vision import (
    color,
    filters,
    histogram,
    linear_filters,
    lookup,
    polar,
    remap,
    resize,
)
from transom.ops.vision.features import canny, fast, flow, harris, hog, maxima, points

Partial: TypeAlias = Sequence[Size | None]
_Rule: TypeAlias = Callable[[Sequence[Sizes], ParamValues], Partial | None]
_RULES: dict[type, _Rule] = {}


def output_shape(
    kernel: Kernel[Any], inputs: Sequence[Sizes], params: ParamValues
) -> Partial | None:
    """The shape of the outputs that have its rank, if there is a rule."""
    rule = next((_RULES[kind] for kind in type(kernel).__mro__ if kind in _RULES), None)
    return None if rule is None else rule(inputs, params)


def broadcast(*shapes: Sequence[Size]) -> list[Size | None]:
    """Of two different open sizes either may turn out to be 1."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return [_agreed(set(sizes) - {1} or {1}) for sizes in columns][::-1]


def fill_wildcard(old: Sequence[Size], new: Sequence[Size]) -> list[Size | None]:
    """`new` with its -1 worked out, or as None if the other sizes do not cancel."""
    ours, theirs = Counter(old), Counter(size for size in new if size != -1)
    size = exact_quotient(product((ours - theirs).elements()), product((theirs - ours).elements()))
    return [size if each == -1 else each for each in new]


def slice_length(size: Size, start: Size | None, stop: Size | None, step: int) -> Size:
    """`len(range(size)[start:stop:step])`."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    ends = []
    for end, default in zip((start, stop), (low, high)[:: 1 if step > 0 else -1], strict=True):
        if end is None:
            ends.append(default)
        elif bounds(end)[0] >= 0:
            ends.append(minimum(end, high))
        elif bounds(end)[1] < 0:
            ends.append(maximum(end + size, low))
        else:
            is_negative = minimum(maximum(-end, 0), 1)
            ends.append(minimum(maximum(end + is_negative * size, low), high))
    span = ends[1] - ends[0] if step > 0 else ends[0] - ends[1]
    return (maximum(span, 0) + abs(step) - 1) // abs(step)


def _agreed(sizes: set[Size]) -> Size | None:
    fixed = [size for size in sizes if isinstance(size, int)]
    return fixed[0] if fixed else next(iter(sizes)) if len(sizes) == 1 else None


def _rule(*kinds: type) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@_rule(
    Elementwise,
    softmax.Softmax,
    scatter.Scatter,
    normalize.Normalize,
    cumsum.Cumsum,
    quantize_dynamic.QuantizeDynamic,
    filters.Filter,
    polar.Polar,
    lookup.Lookup,
    histogram.EqualizeHistogram,
    canny.Canny,
    fast.FastScore,
    harris.HarrisScore,
    maxima.SuppressNonMaxima,
    View,
)
def _like_first(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return inputs[0]


@_rule(Broadcasting)
def _broadcasting(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return broadcast(*inputs)


@_rule(movement.Reshape)
def _reshape(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    if any(size != -1 and bounds(size)[0] < 0 for size in params["shape"]):
        return [size if bounds(size)[0] >= 0 else None for size in params["shape"]]
    return fill_wildcard(inputs[0], params["shape"])


@_rule(movement.ExpandDims)
def _expand_dims(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    rank, sizes = len(inputs[0]) + len(params["axis"]), iter(inputs[0])
    added = {axis % rank for axis in params["axis"]}
    return [1 if axis in added else next(sizes) for axis in range(rank)]


@_rule(movement.Squeeze)
def _squeeze(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    dropped = {axis % len(inputs[0]) for axis in params["axis"]}
    return [size for axis, size in enumerate(inputs[0]) if axis not in dropped]


@_rule(movement.Transpose)
def _transpose(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return inputs[0][::-1] if params["axes"] is None else [inputs[0][i] for i in params["axes"]]


@_rule(movement.Slice)
def _slice(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    def entry(name: str, axis: int) -> Any:
        given = params[name]
        return (*given[axis:], None)[0] if isinstance(given, tuple) else given

    return [
        slice_length(size, entry("start", axis), entry("stop", axis), step)
        if isinstance(step := entry("step", axis) or 1, int)
        else None
        for axis, size in enumerate(inputs[0])
    ]


@_rule(pad.Pad)
def _pad(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    pairs = itertools.cycle(params["widths"])
    return [size + before + after for size, (before, after) in zip(inputs[0], pairs, strict=False)]


@_rule(extension.Tile)
def _tile(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    pairs = itertools.zip_longest(inputs[0][::-1], params["repeats"][::-1], fillvalue=1)
    return [size * count for size, count in pairs][::-1]


@_rule(concatenate.Concatenate)
def _concatenate(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    joined = params["axis"] % len(inputs[0])
    return [
        sum(sizes) if axis == joined else _agreed(set(sizes)) or sizes[0]
        for axis, sizes in enumerate(zip(*inputs, strict=True))
    ]


@_rule(gather.Gather)
def _gather(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    (x, indices), shared = inputs, params["batch_dims"]
    if params["form"] == "take":
        axis = params["axis"] % len(x)
        return x[:axis] + indices[shared:] + x[axis + 1 :]
    if params["form"] == "elements":
        return indices
    depth = indices[-1]
    return indices[:-1] + x[shared + depth :] if isinstance(depth, int) else ()


@_rule(histogram.Histogram)
def _histogram(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return [*_with_plane(inputs[0], params, lambda plane: ()), params["bins"]]


@_rule(color.ConvertColor)
def _convert_color(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    planar = params["layout"] == "chw"
    return color.converted_shape(inputs[0], params["source"], params["target"], planar)


@_rule(reduce.Reduce)
def _reduce(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    rank = len(inputs[0])
    reduced = range(rank) if params["axis"] is None else [i % rank for i in params["axis"]]
    kept = (axis for axis in range(rank) if params["keepdims"] or axis not in reduced)
    return [1 if axis in reduced else inputs[0][axis] for axis in kept]


@_rule(top_k.TopK)
def _top_k(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    shape = list(inputs[0])
    shape[params["axis"]] = params["k"]
    return shape


@_rule(matmul.Matmul)
def _matmul(inputs: Sequence[Sizes], params: ParamValues) -> Partial | None:
    a, b = inputs[:2]
    if min(len(a), len(b)) < 2:
        return None
    return [*broadcast(a[:-2], b[:-2]), a[-2], b[-2 if params["transpose_b"] else -1]]


@_rule(blockwise.GemmBlockwise)
def _blockwise(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return [*inputs[0][:-1], None]


@_rule(attention.Attention)
def _attention(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    q, k, v = inputs[:3]
    return [*broadcast(q[:-3], k[:-3], v[:-3]), *q[-3:-1], v[-1]]


@_rule(convolution.Convolve)
def _convolve(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return [inputs[0][0], *[None] * (len(inputs[0]) - 1)]


def _with_plane(x: Sizes, params: ParamValues, change: Callable[[Sizes], Partial]) -> Partial:
    rows = len(x) - (2 if len(x) == 2 or params["layout"] == "chw" else 3)
    return [*x[:rows], *change(x[rows : rows + 2]), *x[rows + 2 :]]


@_rule(resize.Resize)
def _resize(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    size, fit = (params["size"][0], params["size"][-1]), params["fit"]
    fit = "stretch" if fit == "crop" else fit
    return _with_plane(inputs[0], params, lambda x: resize.fitted(x, size, fit, minimum, maximum))


@_rule(linear_filters.Blur)
def _blur(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    stride = params["stride"]
    return _with_plane(inputs[0], params, lambda x: [(n + stride - 1) // stride for n in x])


@_rule(remap.Remap)
def _remap(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return _with_plane(inputs[0], params, lambda _: inputs[1][-2:])


@_rule(remap.Warp)
def _warp(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    size = params["size"]
    return _with_plane(inputs[0], params, lambda x: (size[0], size[-1]) if size else x)


@_rule(points.FindPoints)
def _find_points(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return [*inputs[0][: len(inputs[0]) == 4], params["limit"], 2]


@_rule(hog.Hog)
def _hog(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    x, sizes = inputs[0], (pair(name, params[name]) for name in hog.SIZES)
    plane = x[-2:] if len(x) == 2 or params["layout"] == "chw" else x[-3:-1]
    return [*x[: len(x) == 4], *map(hog.count_blocks, plane, *sizes), None]


@_rule(flow.OpticalFlow)
def _optical_flow(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return inputs[2]


@_rule(Broadcast)
def _broadcast(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return broadcast(inputs[0], params["shape"])


@_rule(SizesKernel)
def _sizes(inputs: Sequence[Sizes], params: ParamValues) -> Partial:
    return [len(params["values"])] if params["shape"] is None else params["shape"]


@_rule(Arange)
def _arange(inputs: Sequence[Sizes], params: ParamValues) -> Partial | None:
    start, stop, step = params["start"], params["stop"], params["step"]
    return [maximum(-((start - stop) // step), 0)] if isinstance(step, int) else None
