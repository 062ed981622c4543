"""Reshaping, cutting, joining and converting any operand, with no node where none is needed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import MAX_RANK, Spec, complete
from transom.core.tensor import Tensor
from transom.expr.evaluation import evaluate
from transom.graph.builder import Value
from transom.graph.onnx.context import Context, common_order
from transom.graph.onnx.model import (
    Dequantized,
    Live,
    Operand,
    Operator,
    dtype_of,
    require,
    sizes_of,
    stored_type,
)
from transom.graph.shape_rules import broadcast, fill_wildcard
from transom.graph.sizes import Size, TooIntricateError, open_sizes, product
from transom.ops import arithmetic
from transom.ops.indexing.concatenate import requantization
from transom.ops.params import normalise_axis


def converted(context: Context, x: Operand, to: np.dtype[Any]) -> Operand:
    """`x` as another of the model's types."""
    stored = stored_type(to)
    if to == dtype_of(x):
        return x
    if not isinstance(x, Live):
        values = context.constant(x, "its input")
        context.spend(values.size * to.itemsize)
        return values.astype(to)
    if to == np.float32 and x.value in context.as_floats:
        return replace(x, value=context.as_floats[x.value]())
    source = cast(Value, context.plain(x, x.order))
    if to.kind == "b":
        value = context.apply("compare", source, np.zeros((), source.spec.dtype), op="ne")
        value = context.apply("minimum", value, np.ones((), np.uint8))
    elif source.spec.dtype is stored:
        value = source
    else:
        value = context.apply("cast", source, policy="wrap", out=stored)
    return context.live(value, x.order, x.sizes, boolean=to.kind == "b")


def joined(
    context: Context, parts: Sequence[Operand], axis: int, target: Spec | None = None
) -> Operand:
    """The parts concatenated, and quantized like `target` if there is one."""
    rank = len(sizes_of(parts[0]))
    axis = normalise_axis(axis, rank)
    require(all(len(sizes_of(part)) == rank for part in parts), "its inputs differ in rank")
    order = common_order(parts)
    if order is None:
        arrays = [context.constant(part, "its input") for part in parts]
        context.spend(sum(array.nbytes for array in arrays))
        return np.concatenate(arrays, axis)
    tensors = context.operands(parts, target, order)
    if target is not None:
        tensors = [
            context.apply("quantize", each, out=target) if _ties_differ(each.spec, target) else each
            for each in tensors
        ]
    axis = order.index(axis)
    value = context.apply("concatenate", _rejoined(context, tensors, axis), axis=axis, out=target)
    return context.live(value, order, boolean=dtype_of(parts[0]).kind == "b")


def _rejoined(context: Context, parts: Sequence[Value | Tensor], axis: int) -> list[Value | Tensor]:
    """With a value in place of the slices that it was split into, so that it needs no copy."""

    def source(part: Value | Tensor) -> Value | None:
        steps = context.history(part, "slice")
        return steps[0].source if steps else None

    def is_all(whole: Value, run: Sequence[Value | Tensor]) -> bool:
        length, reached = whole.shape[axis], 0
        for [step] in filter(None, (context.history(part, "slice") for part in run)):
            cuts = list(map(slice, *(step.arguments[key] for key in ("start", "stop", "step"))))
            own = cuts.pop(axis)
            if any(open_sizes([length, own.start, own.stop])) or cuts != [slice(None)] * len(cuts):
                return False
            span = range(cast(int, length))[own]
            if (span.start, span.step) != (reached, 1) or not span:
                return False
            reached = span.stop
        return reached == length

    runs = ((whole, list(run)) for whole, run in itertools.groupby(parts, source))
    return [x for whole, run in runs for x in ([whole] if whole and is_all(whole, run) else run)]


def _ties_differ(part: Spec, target: Spec) -> bool:
    """Whether `concatenate`, which saves a pass, would requantize any value otherwise than ONNX."""
    source, out = (complete(Spec(s.dtype, (), s.scale, s.zero_point)) for s in (part, target))
    stored = np.arange(256).astype(source.dtype.dtype)
    wanted = arithmetic.quantize_real(arithmetic.real(stored, source), out, "onnx")
    return not np.array_equal(evaluate(requantization(source, out), [stored]), wanted)


def given_axes(context: Context, operator: Operator, axes: Operand | None) -> list[int]:
    """The axes, which newer opsets pass as an input and older ones as an attribute."""
    if axes is None:
        return _listed(np.array(operator.attributes["axes"] or (), np.int64))
    return _listed(context.constant(axes, "axes"))


def transposed(x: Operand, perm: tuple[int, ...]) -> Operand:
    if not isinstance(x, Live):
        return x.transpose(perm)
    sizes = tuple(x.sizes[axis] for axis in perm)
    return replace(x, order=tuple(map(perm.index, x.order)), sizes=sizes)


def flattened(context: Context, x: Operand, axis: int) -> Operand:
    """A matrix whose rows run over the axes before `axis`."""
    sizes = sizes_of(x)
    require(abs(axis) <= len(sizes), f"axis {axis} is out of range")
    return reshaped(context, x, [product(sizes[:axis]), product(sizes[axis:])])


def reshaped(context: Context, x: Operand, wanted: Sequence[Size]) -> Operand:
    """`x` in a shape that may hold open sizes and a -1."""
    require(len(wanted) <= MAX_RANK, f"ranks above {MAX_RANK} are not supported")
    if not isinstance(x, Live) and not any(open_sizes(wanted)):
        sizes = cast(Sequence[int], wanted)
        if isinstance(x, Dequantized) and x.scale.size == 1:
            units = (1,) * len(sizes)
            stored = x.stored.reshape(sizes)
            return Dequantized(stored, x.scale.reshape(units), x.zero_point.reshape(units))
        return context.constant(x, "its input").reshape(sizes)
    source = context.as_live(x)
    filled = fill_wildcard(source.sizes, wanted) if wanted.count(-1) == 1 else wanted
    if tuple(filled) == source.sizes:
        return source
    if (held := context.held(source)) is not None and not any(open_sizes(wanted)):
        return context.from_sizes(held.reshape(cast(Sequence[int], wanted)), dtype_of(source))
    shape = [-1 if size is None else size for size in filled]
    if (order := _order_kept(source, filled)) is not None:
        value, shape = source.value, [shape[axis] for axis in order]
    else:
        value = context.arranged(source)
    # Each reshape checks the count of elements, and neither shortcut may lose that check.
    if (earlier := context.history(value, "reshape")) and any(
        _as_many(value.shape, other) for other in (shape, earlier[0].source.shape)
    ):
        value = earlier[0].source
    if len([*open_sizes(shape)]) == 1 and 0 not in shape and _as_many(value.shape, shape):
        shape = [size if isinstance(size, int) else -1 for size in shape]  # so that layers agree
    return context.moved(source, context.apply("reshape", value, shape=shape), order)


def _as_many(old: Sequence[Size], new: Sequence[Size]) -> bool:
    """Whether two shapes are sure to hold the same number of elements."""
    try:
        return -1 not in new and fill_wildcard(old, [*new, -1])[-1] == 1
    except TooIntricateError:
        return False


def _order_kept(x: Live, wanted: Sequence[Size | None]) -> list[int] | None:
    """The layout in which a transposed `x` takes a new shape without a copy, if there is one."""
    stored = [axis for axis in x.order if x.sizes[axis] != 1]
    shape = [size for size in wanted if size is not None and size not in (-1, 0)]
    if stored == sorted(stored) or len(shape) < len(wanted):
        return None
    totals = [product(shape[:count]) for count in range(len(shape) + 1)]
    runs: list[tuple[int, range]] = []  # where some old axes lie, and the new ones that they make
    group: list[int] = []
    start = 0
    for axis in sorted(stored):
        group.append(stored.index(axis))
        if (total := product(x.sizes[: axis + 1])) in totals:
            stop = len(shape) if total == totals[-1] else totals.index(total)
            if group != list(range(group[0], group[0] + len(group))):
                return None
            runs.append((group[0], range(start, stop)))
            group, start = [], stop
    is_whole = start == len(shape) and not group
    return [axis for _, axes in sorted(runs) for axis in axes] if is_whole else None


def sliced(context: Context, x: Operand, cuts: Mapping[int, slice]) -> Operand:
    """`x` cut along some axes as Python would. Bounds may be open."""
    every = [cuts.get(axis, slice(None)) for axis in range(len(sizes_of(x)))]
    if not any(open_sizes([(cut.start, cut.stop, cut.step) for cut in every])):
        if not isinstance(x, Live):
            return np.asarray(context.constant(x, "its input")[tuple(every)])
        if (held := context.held(x)) is not None:
            return context.from_sizes(held[tuple(every)], dtype_of(x))
    source = context.as_live(x)
    ends = {
        key: [getattr(every[i], key) for i in source.order] for key in ("start", "stop", "step")
    }
    return context.moved(source, context.apply("slice", source.value, **ends), source.order)


def expanded(context: Context, x: Operand, wanted: Sequence[Size]) -> Operand:
    """`x` broadcast against a shape."""
    require(len(wanted) <= MAX_RANK, f"ranks above {MAX_RANK} are not supported")
    if not isinstance(x, Live) and not any(open_sizes(wanted)):
        values = context.constant(x, "its input")
        shape = np.broadcast_shapes(values.shape, cast(Sequence[int], wanted))
        if context.budget.affords(nbytes := math.prod(shape) * values.itemsize):
            context.spend(nbytes)
            return np.broadcast_to(values, shape).copy()
    source = context.as_live(x)
    if tuple(broadcast(source.sizes, wanted)) == source.sizes and _divides(wanted, source.sizes):
        return source
    value = context.apply("broadcast", context.arranged(source), shape=wanted)
    return context.moved(source, value)


def _divides(wanted: Sequence[Size], sizes: Sequence[Size]) -> bool:
    """Whether a shape is sure to broadcast against `sizes`."""
    return all(n in (1, size) for n, size in zip(wanted[::-1], sizes[::-1], strict=False))


def _listed(values: HostArray) -> list[int]:
    require(values.size <= MAX_RANK, f"ranks above {MAX_RANK} are not supported")
    require(values.dtype.kind in "iuO", "sizes and axes must be integers")
    return list(values.ravel().tolist())
