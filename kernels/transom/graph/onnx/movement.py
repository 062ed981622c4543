"""Operators that only move, cut, repeat or pad values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.core.spec import MAX_ELEMENTS
from transom.graph.onnx.context import Context, NotYetKnown
from transom.graph.onnx.model import (
    Live,
    Operand,
    Operator,
    dtype_of,
    require,
    require_inference,
    sizes_of,
)
from transom.graph.onnx.shapes import (
    expanded,
    flattened,
    given_axes,
    joined,
    reshaped,
    sliced,
    transposed,
)
from transom.graph.onnx.table import MANY, rule
from transom.graph.sizes import Size, bounds, maximum, minimum, open_sizes, product
from transom.ops.params import normalise_axis


@rule("Identity", folds=True, commutes=True)
def identity(context: Context, operator: Operator, x: Operand) -> Operand:
    return x


@rule("Dropout", (1, 3), folds=True, commutes=True, ratio=0.5, seed=0, is_test=0)
def dropout(
    context: Context,
    operator: Operator,
    x: Operand,
    ratio: Operand | None = None,
    training: Operand | None = None,
) -> list[Operand]:
    require_inference(trains=operator.opset < 7 and not operator.attributes["is_test"])
    if training is not None and context.constant(training, "training_mode").any():
        require_inference(trains=ratio is None or context.constant(ratio, "its ratio").any())
    if not context.uses(operator, 1):
        return [x]
    return [
        x,
        expanded(
            context, np.ones((), np.bool_ if operator.opset >= 10 else dtype_of(x)), sizes_of(x)
        ),
    ]


@rule("Concat", (1, MANY), folds=True, axis=1)
def concat(context: Context, operator: Operator, *parts: Operand) -> Operand:
    return joined(context, parts, operator.attributes["axis"], context.target(operator, *parts))


@rule("Transpose", folds=True, commutes=True, perm=tuple)
def transpose(context: Context, operator: Operator, x: Operand) -> Operand:
    axes = range(len(sizes_of(x)))
    perm = operator.attributes["perm"] or tuple(reversed(axes))
    require(sorted(perm) == list(axes), "perm does not list each axis once")
    return transposed(x, perm)


@rule("Reshape", (2, 2), folds=True, commutes=True, allowzero=0)
def reshape(context: Context, operator: Operator, x: Operand, new: Operand) -> Operand:
    wanted = context.sizes(new, "its shape")
    if not operator.attributes["allowzero"]:
        wanted = [sizes_of(x)[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    return reshaped(context, x, wanted)


@rule("Flatten", folds=True, commutes=True, axis=1)
def flatten(context: Context, operator: Operator, x: Operand) -> Operand:
    return flattened(context, x, operator.attributes["axis"])


@rule("Unsqueeze", (1, 2), folds=True, commutes=True, axes=tuple)
def unsqueeze(
    context: Context, operator: Operator, x: Operand, axes: Operand | None = None
) -> Operand:
    sizes, added = list(sizes_of(x)), given_axes(context, operator, axes)
    for axis in sorted(normalise_axis(axis, len(sizes) + len(added)) for axis in added):
        sizes.insert(axis, 1)
    return reshaped(context, x, sizes)


@rule("Squeeze", (1, 2), folds=True, commutes=True, axes=tuple)
def squeeze(
    context: Context, operator: Operator, x: Operand, axes: Operand | None = None
) -> Operand:
    sizes = sizes_of(x)
    dropped = {normalise_axis(axis, len(sizes)) for axis in given_axes(context, operator, axes)}
    if not dropped:  # then the rank depends on the sizes
        sizes = tuple(context.fixed(size, "without axes, each size") for size in sizes)
    dropped = dropped or {axis for axis, size in enumerate(sizes) if size == 1}
    require(
        all(sizes[axis] == 1 or not isinstance(sizes[axis], int) for axis in dropped),
        "it drops an axis whose size is not 1",
    )
    return reshaped(context, x, [size for axis, size in enumerate(sizes) if axis not in dropped])


@rule("Slice", (1, 5), folds=True, commutes=True, starts=tuple, ends=tuple, axes=tuple)
def slice_(context: Context, operator: Operator, x: Operand, *given: Operand | None) -> Operand:
    def read(position: int, name: str) -> list[Size] | None:
        operand = given[position] if position < len(given) else None
        listed = operator.attributes.get(name) if operand is None else context.sizes(operand, name)
        return None if listed is None else list(listed)

    sizes, named = sizes_of(x), read(2, "axes")
    axes = [normalise_axis(context.fixed(axis, "axes"), len(sizes)) for axis in named or ()]
    try:
        starts, ends, steps = read(0, "starts"), read(1, "ends"), read(3, "steps")
    except NotYetKnown as unknown:
        if axes:
            unknown.sizes = [None if axis in axes else size for axis, size in enumerate(sizes)]
        raise
    require(starts is not None and ends is not None, "it needs starts and ends")
    assert starts is not None
    cuts = {}
    each = axes or range(len(starts)), starts, ends or (), steps or [1] * len(starts)
    for axis, start, end, step in zip(*each, strict=True):
        number = context.fixed(step, "steps")
        require(number and axis < len(sizes), "a step is 0, or it has more bounds than axes")
        if number < 0 and bounds(start)[1] < 0:  # where Python would give nothing, ONNX clips
            start = maximum(start + sizes[axis], 0)
        is_endless = bounds(end * (1 if number > 0 else -1))[0] >= MAX_ELEMENTS
        cuts[axis] = slice(start, None if is_endless else end, number)
    require(len(cuts) == len(starts), "it names an axis twice")
    return sliced(context, x, cuts)


@rule("Split", (1, 2), folds=True, axis=0, split=tuple, num_outputs=int)
def split(
    context: Context, operator: Operator, x: Operand, lengths: Operand | None = None
) -> list[Operand]:
    axis, count = (
        normalise_axis(operator.attributes["axis"], len(sizes_of(x))),
        len(operator.outputs),
    )
    require(count <= MANY, f"it has more than {MANY} outputs")
    total = sizes_of(x)[axis]
    given = operator.attributes["split"] if lengths is None else context.sizes(lengths, "split")
    if given:
        require(len(given) == count, f"it has {len(given)} lengths for {count} outputs")
        require(min(bounds(each)[1] for each in given) >= 0, "a length is negative")
        rest = total - sum(given)
        require(rest == 0 or not isinstance(rest, int), "its lengths do not add up to the axis")
        edges = [0, *itertools.accumulate(given)]
    else:
        edges = [(total + count - 1) // count * index for index in range(count + 1)]
    return [sliced(context, x, {axis: slice(*ends)}) for ends in itertools.pairwise(edges)]


@rule("Expand", (2, 2), folds=True, commutes=True)
def expand(context: Context, operator: Operator, x: Operand, shape: Operand) -> Operand:
    return expanded(context, x, context.sizes(shape, "its shape"))


@rule("Tile", (2, 2), folds=True, commutes=True)
def tile(context: Context, operator: Operator, x: Operand, repeats: Operand) -> Operand:
    counts: Sequence[Any] = context.sizes(repeats, "repeats")
    require(len(counts) == len(sizes_of(x)), "it needs a count for each axis")
    if all(count == 1 for count in counts):
        return x
    if not isinstance(x, Live) and not any(open_sizes(counts)):
        values = context.constant(x, "its input")
        if context.budget.affords(nbytes := values.nbytes * abs(math.prod(counts))):
            context.spend(nbytes)
            return np.tile(values, counts)
    source = context.as_live(x)
    value = context.apply("tile", source.value, repeats=[counts[axis] for axis in source.order])
    return context.moved(source, value, source.order)


@rule("Pad", (1, 4), folds=True, mode="constant", pads=tuple, paddings=tuple, value=0.0)
def pad(
    context: Context,
    operator: Operator,
    x: Operand,
    pads: Operand | None = None,
    fill: Operand | None = None,
    axes: Operand | None = None,
) -> Operand:
    attributes, rank = operator.attributes, len(sizes_of(x))
    listed = context.sizes(pads, "pads") if pads is not None else attributes["pads"]
    listed = listed or attributes["paddings"] or ()
    padded = range(rank) if axes is None else context.constant(axes, "axes").tolist()
    require(len(listed) == 2 * len(padded), "it needs two pads for each axis")
    pairs: list[tuple[Size, Size]] = [(0, 0)] * rank
    for position, axis in enumerate(padded):
        pairs[normalise_axis(axis, rank)] = listed[position], listed[position + len(padded)]
    crops = {
        axis: slice(-minimum(before, 0), maximum(sizes_of(x)[axis] + minimum(after, 0), 0))
        for axis, (before, after) in enumerate(pairs)
        if min(bounds(before)[0], bounds(after)[0]) < 0
    }
    widths: Any = [_widths(size, *pair) for size, pair in zip(sizes_of(x), pairs, strict=True)]
    mode, value = attributes["mode"], attributes["value"]
    require(mode in ("constant", "reflect", "edge", "wrap"), "its mode is unknown")
    if fill is not None and product(sizes_of(fill)) != 0:
        value = context.constant(fill, "its value").item()
    x = sliced(context, x, crops) if crops else x
    if all(pair == (0, 0) for pair in widths):
        return x
    if isinstance(x, np.ndarray) and not any(open_sizes(widths)):
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        if context.budget.affords(nbytes := math.prod(shape) * x.itemsize):
            context.spend(nbytes)
            filling: Any = {"constant_values": value} if mode == "constant" else {}
            return np.asarray(np.pad(x, widths, mode, **filling))
    source = context.as_live(x)
    stored = context.plain(source, source.order) if source.real else source.value
    if (spec := stored.spec).dtype.is_quantized:  # the model means a stored integer
        value = (value - spec.zero_point) * np.asarray(spec.scale, np.float32).item()
    made = context.apply(
        "pad",
        stored,
        widths=[widths[axis] for axis in source.order],
        mode=mode,
        value=0 if mode != "constant" else int(value) if source.boolean else value,
    )
    return (
        context.live(made, source.order)
        if source.real
        else context.moved(source, made, source.order)
    )


def _widths(size: Size, before: Size, after: Size) -> tuple[Size, Size]:
    """A negative pad that is longer than the axis also cuts the border on the other side."""
    ends = (before, after), (after, before)
    first, last = (maximum(own + minimum(size + minimum(other, 0), 0), 0) for own, other in ends)
    return first, last


@rule("DepthToSpace", blocksize=0, mode="DCR")
def depth_to_space(context: Context, operator: Operator, x: Operand) -> Operand:
    (n, c, h, w), (block, blocks_first) = sizes_of(x), _blocks(operator)
    depth = c // block**2
    split = (block, block, depth) if blocks_first else (depth, block, block)
    order = (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3)
    moved = transposed(reshaped(context, x, [n, *split, h, w]), order)
    return reshaped(context, moved, [n, depth, h * block, w * block])


@rule("SpaceToDepth", blocksize=0, mode="DCR")
def space_to_depth(context: Context, operator: Operator, x: Operand) -> Operand:
    (n, c, h, w), (block, blocks_first) = sizes_of(x), _blocks(operator)
    rows, columns = h // block, w // block
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    moved = transposed(reshaped(context, x, [n, c, rows, block, columns, block]), order)
    return reshaped(context, moved, [n, c * block**2, rows, columns])


def _blocks(operator: Operator) -> tuple[int, bool]:
    """The side of a block, and whether a block's cells vary more slowly than the channels."""
    block, mode = operator.attributes["blocksize"], operator.attributes["mode"]
    require(block > 0 and mode in ("DCR", "CRD"), "it needs a blocksize, and mode DCR or CRD")
    return block, mode == "DCR"
