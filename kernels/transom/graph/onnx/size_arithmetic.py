"""Operators on small tensors of sizes, worked out on import so that no run has to wait for them."""

from __future__ import annotations

import functools
import operator as python
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from transom.core.dtypes import HostArray
from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Live, Operand, Operator, dtype_of
from transom.graph.size_kernels import MAX_LISTED_SIZES
from transom.graph.sizes import (
    OpenSize,
    Size,
    TooIntricateError,
    bounds,
    dimension,
    maximum,
    minimum,
    open_sizes,
)


def _less(a: Size, b: Size) -> Size:
    return minimum(maximum(b - a, 0), 1)


def _equal(a: Size, b: Size) -> Size:
    return 1 - _less(a, b) - _less(b, a)


def _truncated(a: Size, b: Size) -> Size:
    if bounds(b)[0] < 0:
        return _truncated(a * (1 - 2 * _less(b, 0)), maximum(maximum(b, -b), 0))
    return maximum(a, 0) // b - maximum(-a, 0) // b


def _as_int32(size: Size) -> Size:
    """Wrapped. An axis's own length is taken to fit, so that it stays equal to itself."""
    is_length = isinstance(size, OpenSize) and any(size == dimension(*x) for x in size.dimensions)
    return size if is_length else (size + 2**31) % 2**32 - 2**31


_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "Abs": lambda a: maximum(a, -a),
    "Add": python.add,
    "Div": _truncated,
    "Max": lambda *sizes: functools.reduce(maximum, sizes),
    "Min": lambda *sizes: functools.reduce(minimum, sizes),
    "Mod": python.mod,
    "Mul": python.mul,
    "Neg": python.neg,
    "Sub": python.sub,
    "Where": lambda condition, a, b: condition * a + (1 - condition) * b,
}
_GROWING = ("Add", "Cast", "Mul", "ReduceProd", "Sub")
_LOGIC: dict[str, Callable[..., Size]] = {
    "And": minimum,
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
    "Less": _less,
    "LessOrEqual": lambda a, b: 1 - _less(b, a),
    "Not": lambda a: 1 - a,
    "Or": maximum,
}


def fold(
    context: Context, operator: Operator, inputs: Sequence[Operand | None]
) -> list[Operand] | None:
    """The outputs, if the inputs are sizes, some are open, and the operator keeps them sizes."""
    given = [each for each in inputs if each is not None]
    if not any(isinstance(each, Live) and context.held(each) is not None for each in given):
        return None
    held = [context.held(each) for each in given]
    if any(each is None for each in held):
        return None
    try:
        result = _result(operator, cast(list[HostArray], held), list(map(dtype_of, given)))
        if result is not None and result[1] == np.int32 and operator.op_type in _GROWING:
            result = np.frompyfunc(_as_int32, 1, 1)(result[0]), result[1]
    except TooIntricateError:
        return None
    if result is None or np.size(result[0]) > MAX_LISTED_SIZES:
        return None
    # In narrower types even an axis's length would wrap.
    return [context.from_sizes(*result)] if str(result[1]) in ("int64", "int32", "bool") else None


def _result(
    operator: Operator, arrays: Sequence[HostArray], dtypes: Sequence[np.dtype[Any]]
) -> tuple[Any, np.dtype[Any]] | None:
    """Reshaping and slicing are in shapes.py, which does them for every operator."""
    name, attributes, first = operator.op_type, operator.attributes, arrays[0]
    if name in _LOGIC:
        return np.frompyfunc(_LOGIC[name], len(arrays), 1)(*arrays), np.dtype(np.bool_)
    if name in _ARITHMETIC and not attributes.get("fmod"):
        return np.frompyfunc(_ARITHMETIC[name], len(arrays), 1)(*arrays), dtypes[-1]
    if name == "Cast" and (to := attributes["to"]) is not None:
        truth = np.frompyfunc(lambda size: 1 - _equal(size, 0), 1, 1)
        return truth(first) if to.kind == "b" else first, to
    if name == "Concat":
        return np.concatenate(arrays, attributes["axis"]), dtypes[0]
    if name == "Gather" and not any(open_sizes(arrays[1].ravel().tolist())):
        return first.take(arrays[1].astype(np.int64), attributes["axis"]), dtypes[0]
    if name == "ReduceProd" and first.ndim == len(arrays) == 1:
        keep = bool(attributes["keepdims"])
        return (
            None if attributes["noop_with_empty_axes"] else (first.prod(keepdims=keep), dtypes[0])
        )
    return None
