"""Operators that make constants, work out shapes, or move values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from transom.core.dtypes import BY_STORAGE, HostArray
from transom.core.spec import MAX_RANK, Spec, complete
from transom.expr.evaluation import evaluate
from transom.graph.onnx.context import Context, common_order
from transom.graph.onnx.model import (
    Dequantized,
    Live,
    Operand,
    Operator,
    Size,
    Symbol,
    require,
    sizes_of,
)
from transom.graph.onnx.table import MANY, rule
from transom.ops import arithmetic
from transom.ops.indexing.concatenate import requantization
from transom.ops.params import normalise_axis


@rule(
    "Constant",
    (0, 0),
    folds=True,
    value=np.ndarray,
    value_float=float,
    value_floats=np.ndarray,
    value_int=int,
    value_ints=tuple,
)
def constant(context: Context, operator: Operator) -> Operand:
    given = {name: value for name, value in operator.attributes.items() if value is not None}
    require(len(given) == 1, "it needs one value")
    [(name, value)] = given.items()
    return np.asarray(value, np.int64 if "int" in name else np.float32 if "float" in name else None)


@rule("ConstantOfShape", folds=True, value=np.zeros(1, np.float32))
def constant_of_shape(context: Context, operator: Operator, sizes: Operand) -> Operand:
    shape, value = _listed(context.constant(sizes, "its shape")), operator.attributes["value"]
    context.spend(abs(math.prod(shape)) * value.itemsize)
    return np.full(shape, value.reshape(()))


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
) -> Operand:
    require_inference(trains=operator.opset < 7 and not operator.attributes["is_test"])
    if training is not None:
        require_inference(trains=context.constant(training, "training_mode").any())
    return x


def require_inference(*, trains: object) -> None:
    require(not trains, "training mode is not supported", "call eval() before exporting")


@rule("Cast", folds=True, to=np.dtype, saturate=1, round_mode="up")
def cast(context: Context, operator: Operator, x: Operand) -> Operand:
    to = operator.attributes["to"]
    require(to in BY_STORAGE, f"{to} values are not supported")
    if isinstance(x, np.ndarray) and x.dtype == object and to.kind in "iu":
        return x
    if not isinstance(x, Live):
        values = context.constant(x, "its input")
        context.spend(values.size * to.itemsize)
        return values.astype(to)
    if to == (np.float32 if x.real else x.value.spec.dtype.dtype):
        return x
    value = context.apply("cast", context.plain(x, x.order), policy="wrap", out=BY_STORAGE[to])
    return context.live(value, x.order, x.sizes)


@rule("Shape", folds=True, start=0, end=MAX_RANK)
def shape(context: Context, operator: Operator, x: Operand) -> Operand:
    return _settled(sizes_of(x)[operator.attributes["start"] : operator.attributes["end"]])


@rule("Gather", (2, 2), folds=True, axis=0)
def gather(context: Context, operator: Operator, x: Operand, indices: Operand) -> Operand:
    values, chosen = _known(context, x, "its data"), context.constant(indices, "indices")
    axis = normalise_axis(operator.attributes["axis"], values.ndim)
    context.spend(8 * chosen.size * math.prod(values.shape[:axis] + values.shape[axis + 1 :]))
    result = np.asarray(values.take(chosen, axis), values.dtype)
    return _settled(result) if result.dtype == object else result


@rule("Concat", (1, MANY), folds=True, axis=1)
def concat(context: Context, operator: Operator, *parts: Operand) -> Operand:
    rank = len(sizes_of(parts[0]))
    axis = normalise_axis(operator.attributes["axis"], rank)
    require(all(len(sizes_of(part)) == rank for part in parts), "its inputs differ in rank")
    order = common_order(parts)
    if order is None:
        arrays = [_known(context, part, "its input") for part in parts]
        context.spend(8 * sum(array.size for array in arrays))
        return np.concatenate(arrays, axis)
    target = context.target(operator, *parts)
    tensors = context.operands(parts, target, order)
    if target is not None:
        tensors = [
            context.apply("quantize", each, out=target) if _ties_differ(each.spec, target) else each
            for each in tensors
        ]
    value = context.apply("concatenate", tensors, axis=order.index(axis), out=target)
    sizes = sizes_of(parts[0])
    return context.live(value, order, (*sizes[:axis], Symbol(), *sizes[axis + 1 :]))


def _ties_differ(part: Spec, target: Spec) -> bool:
    """Whether `concatenate`, which saves a pass, would requantize any value otherwise than ONNX."""
    source, out = (complete(Spec(s.dtype, (), s.scale, s.zero_point)) for s in (part, target))
    stored = np.arange(256).astype(source.dtype.dtype)
    wanted = arithmetic.quantize_real(arithmetic.real(stored, source), out, "onnx")
    return not np.array_equal(evaluate(requantization(source, out), [stored]), wanted)


@rule("Transpose", folds=True, commutes=True, perm=tuple)
def transpose(context: Context, operator: Operator, x: Operand) -> Operand:
    axes = range(len(sizes_of(x)))
    perm = operator.attributes["perm"] or tuple(reversed(axes))
    require(sorted(perm) == list(axes), "perm does not list each axis once")
    return transposed(x, perm)


@rule("Reshape", (2, 2), folds=True, commutes=True, allowzero=0)
def reshape(context: Context, operator: Operator, x: Operand, new: Operand) -> Operand:
    wanted: Sequence[Size] = _listed(_known(context, new, "its shape"))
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
    require(
        dropped or all(isinstance(size, int) for size in sizes), "with open sizes it needs axes"
    )
    dropped = dropped or {axis for axis, size in enumerate(sizes) if size == 1}
    require(all(sizes[axis] == 1 for axis in dropped), "it drops an axis whose size is not 1")
    return reshaped(context, x, [size for axis, size in enumerate(sizes) if axis not in dropped])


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
    return reshaped(context, x, [_product(sizes[:axis]), _product(sizes[axis:])])


def reshaped(context: Context, x: Operand, wanted: Sequence[Size]) -> Operand:
    """`x` in a shape that may hold symbols and a -1."""
    if not isinstance(x, Live):
        sizes = [size for size in wanted if isinstance(size, int)]
        require(len(sizes) == len(wanted), "a constant cannot take an open size")
        if isinstance(x, Dequantized) and x.scale.size == 1:
            units = (1,) * len(sizes)
            stored = x.stored.reshape(sizes)
            return Dequantized(stored, x.scale.reshape(units), x.zero_point.reshape(units))
        return _known(context, x, "its input").reshape(sizes)
    resolved = _resolve_wildcard(x.sizes, wanted)
    shape = [-1 if isinstance(size, Symbol) else size for size in resolved]
    require(
        shape.count(-1) <= 1,
        "more than one of the new sizes is known only at run time",
        "export with only the batch axis dynamic",
    )
    value = context.apply("reshape", context.arranged(x), shape=shape)
    return context.moved(x, value, range(len(shape)), resolved)


def _resolve_wildcard(old: Sequence[Size], wanted: Sequence[Size]) -> list[Size]:
    """`wanted` with its -1 worked out, if its symbols cancel against those of `old`."""
    ours, theirs = (Counter(s for s in sizes if isinstance(s, Symbol)) for sizes in (old, wanted))
    total, rest = (math.prod(s for s in sizes if isinstance(s, int)) for sizes in (old, wanted))
    left = list((ours - theirs).elements())
    if wanted.count(-1) != 1 or theirs - ours or not rest or total % rest:
        return list(wanted)
    size = _product([total // -rest, *left])
    return [size if each == -1 else each for each in wanted]


def _product(sizes: Sequence[Size]) -> Size:
    """A number, one of the symbols, or -1 if it is neither."""
    symbols = [size for size in sizes if isinstance(size, Symbol)]
    number = math.prod(size for size in sizes if isinstance(size, int))
    if not symbols:
        return number
    return symbols[0] if number == len(symbols) == 1 else -1


def _known(context: Context, operand: Operand, what: str) -> HostArray:
    """A constant, or a shape with symbols."""
    return operand if isinstance(operand, np.ndarray) else context.constant(operand, what)


def _settled(sizes: Sequence[Size] | HostArray) -> HostArray:
    array = np.array(sizes, object)
    return array if any(isinstance(size, Symbol) for size in array.flat) else array.astype(np.int64)


def _listed(values: HostArray) -> list[int]:
    require(values.size <= MAX_RANK, f"ranks above {MAX_RANK} are not supported")
    require(values.dtype.kind in "iuO", "sizes and axes must be integers")
    return list(values.ravel().tolist())
