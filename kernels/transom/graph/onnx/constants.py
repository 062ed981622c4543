"""Operators that make a tensor from attributes and sizes alone."""

from __future__ import annotations

import math

import numpy as np

from transom.core.spec import MAX_RANK
from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Live, Operand, Operator, dtype_of, require, sizes_of
from transom.graph.onnx.shapes import converted, expanded
from transom.graph.onnx.table import rule
from transom.graph.sizes import Size, product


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
    value = operator.attributes["value"].reshape(())
    return expanded(context, value, context.sizes(sizes, "its shape"))


@rule("Shape", folds=True, start=0, end=MAX_RANK)
def shape(context: Context, operator: Operator, x: Operand) -> Operand:
    start, end = operator.attributes["start"], operator.attributes["end"]
    return context.from_sizes(sizes_of(x)[start:end])


@rule("Size", folds=True)
def size(context: Context, operator: Operator, x: Operand) -> Operand:
    return context.from_sizes(product(sizes_of(x)))


@rule("Range", (3, 3), folds=True, stash_type=1)
def range_(context: Context, operator: Operator, *ends: Operand) -> Operand:
    dtype = dtype_of(ends[0])
    if dtype.kind != "f":
        [start], [stop], [step] = (context.sizes(each, "each of its inputs") for each in ends)
        return converted(context, _counted(context, start, stop, step), dtype)
    first, limit, delta = (
        context.constant(each, "each of its inputs").reshape(()) for each in ends
    )
    require(delta != 0, "its step is 0")
    count = max(math.ceil((float(limit) - float(first)) / float(delta)), 0)
    wide = np.promote_types(dtype, np.float32)
    steps = converted(context, _counted(context, 0, count, 1), wide)
    if not isinstance(steps, Live):
        return np.asarray(context.constant(steps, "its steps") * delta + first).astype(dtype)
    scaled = context.apply("multiply", steps.value, delta.astype(wide))
    return converted(context, context.live(context.apply("add", scaled, first.astype(wide))), dtype)


def _counted(context: Context, start: Size, stop: Size, step: Size) -> Operand:
    require(step != 0, "its step is 0")
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        count = max(-((start - stop) // step), 0)
        if context.budget.affords(8 * count):
            context.spend(8 * count)
            return np.arange(count, dtype=np.int64) * step + start
    return context.live(context.apply("arange", start=start, stop=stop, step=step))
