"""Reductions, running totals and ranks along axes."""

from __future__ import annotations

import operator as python
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transom.graph.onnx import maths
from transom.graph.onnx.model import Live, Operator, require
from transom.graph.onnx.pooling import plane_mean
from transom.graph.onnx.shapes import flattened, given_axes
from transom.graph.onnx.terms import Term, composed, compute_all, fold, highest, lowest, where

_ATTRIBUTES: dict[str, Any] = {"axes": tuple, "keepdims": 1, "noop_with_empty_axes": 0}


@composed("ReduceSum ReduceProd ReduceMin ReduceMax ReduceMean", (1, 2), folds=True, **_ATTRIBUTES)
def reduce(operator: Operator, x: Term, given: Term | None = None) -> Term:
    op, keep = operator.op_type.removeprefix("Reduce").lower(), operator.attributes["keepdims"] != 0
    axes = _axes(operator, x, given)
    is_plane = x.ndim == 4 and axes in ([2, 3], [1, 2]) and isinstance(x.operand, Live)
    if op == "mean" and is_plane and x.dtype == np.float32:
        means = plane_mean(operator, x, channels=1 if axes == [2, 3] else 3)
        return means if keep else means.reshape([x.shape[i] for i in range(4) if i not in axes])
    return _reduced(x, op, axes, keep)


@composed("ReduceSumSquare ReduceL1 ReduceL2 ReduceLogSum", (1, 2), widens=True, **_ATTRIBUTES)
def norm(operator: Operator, x: Term, given: Term | None = None) -> Term:
    name, axes = operator.op_type.removeprefix("Reduce"), _axes(operator, x, given)
    terms = abs(x) if name == "L1" else x if name == "LogSum" else x * x
    total = _reduced(terms, "sum", axes, operator.attributes["keepdims"] != 0)
    finish = {"L2": Term.sqrt, "LogSum": maths.log}.get(name)
    return total if finish is None else finish(_as_float(total)).to(x.dtype)


@composed("ReduceLogSumExp", (1, 2), widens=True, **_ATTRIBUTES)
def log_sum_exp(operator: Operator, x: Term, given: Term | None = None) -> Term:
    axes, values = _axes(operator, x, given), _as_float(x)
    peak, logarithm = peak_and_log_sum(values, axes)
    result = (peak + logarithm).to(x.dtype)
    if operator.attributes["keepdims"]:
        return result
    return result.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


def peak_and_log_sum(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """Two parts of log(sum(exp(x))). The peak's own 1 is left out, lest it swamp the rest."""
    peak = _reduced(x, "max", axes, keep=True)
    is_peak = x.equals(peak)
    others = _reduced(where(is_peak, 0, maths.exp(x - peak)), "sum", axes, keep=True)
    ties = _reduced(is_peak.to(x.dtype), "sum", axes, keep=True) - 1
    return peak, maths.log1p(others + ties)


@composed("ArgMax ArgMin", folds=True, axis=0, keepdims=1, select_last_index=0)
def index_of_extreme(operator: Operator, x: Term) -> Term:
    op, axis = operator.op_type.lower(), x.axis(operator.attributes["axis"])
    keep = operator.attributes["keepdims"] != 0
    if not operator.attributes["select_last_index"]:
        return x.reduce(op, [axis], keep=keep)
    return -x.cut(axis, None, None, -1).reduce(op, [axis], keep=keep) + (x.shape[axis] - 1)


@composed("Hardmax", axis=int)
def hardmax(operator: Operator, x: Term) -> Term:
    lines, axis = softmax_lines(operator, x)
    places = x.arange(lines.shape[axis]).along(axis, lines.ndim)
    return places.equals(lines.reduce("argmax", [axis], keep=True)).to(x.dtype).reshape(x.shape)


def softmax_lines(operator: Operator, x: Term) -> tuple[Term, int]:
    """A tensor and an axis. Before opset 13, a line of Softmax and its kin takes all later axes."""
    axis, by_axis = operator.attributes["axis"], operator.opset >= 13
    axis = x.axis((-1 if by_axis else 1) if axis is None else axis)
    if by_axis or all(size == 1 for size in x.shape[axis + 1 :]):
        return x, axis
    return Term(x.context, flattened(x.context, x.operand, axis)), 1


@composed("TopK", (1, 2), axis=-1, largest=1, sorted=1, k=int)
def top_k(operator: Operator, x: Term, count: Term | None = None) -> list[Term]:
    attributes = operator.attributes
    [k] = [attributes["k"]] if count is None else x.context.sizes(count.operand, "k")
    largest = attributes["largest"] != 0
    values, indices = compute_all("top_k", x, k=k, axis=attributes["axis"], largest=largest)
    return [values, indices.to(np.int64)]


@composed("CumSum CumProd", (2, 2), folds=True, exclusive=0, reverse=0)
def running_total(operator: Operator, x: Term, given: Term) -> Term:
    axis = x.axis(given.constant("its axis").item())
    exclusive, reverse = (operator.attributes[name] != 0 for name in ("exclusive", "reverse"))
    if operator.op_type == "CumSum":
        out = x.dtype if x.is_float or x.dtype == np.int32 else np.int64
        sums = fold("cumsum", x, axis=axis, exclusive=exclusive, reverse=reverse, out=out)
        return sums.to(x.dtype)
    step = -1 if reverse else 1
    factors = x.cut(axis, None, None, step).to(np.float32 if x.dtype == np.float16 else x.dtype)
    factors = _delayed(factors, axis, 1, 1) if exclusive else factors
    return _scan(factors, axis, python.mul, 1).cut(axis, None, None, step).to(x.dtype)


@composed("LogCumSumExp", widens=True, axis=0)
def log_cum_sum_exp(operator: Operator, x: Term) -> Term:
    def log_add_exp(a: Term, b: Term) -> Term:
        return a.maximum(b) + maths.log1p(maths.exp(where(a.equals(b), 0, -abs(a - b))))

    lines = x if x.ndim else x[None]
    return _scan(lines, lines.axis(operator.attributes["axis"]), log_add_exp, -np.inf).reshape(
        x.shape
    )


def _scan(x: Term, axis: int, combine: Callable[[Term, Term], Term], neutral: float) -> Term:
    """Running totals, in steps that double the span of each."""
    length = x.context.fixed(x.shape[axis], "the length of its axis")
    for step in range(max(length - 1, 0).bit_length()):
        x = combine(_delayed(x, axis, 1 << step, neutral), x)
    return x


def _delayed(x: Term, axis: int, count: int, fill: float) -> Term:
    widths = [(count * (each == axis), 0) for each in range(x.ndim)]
    return x.pad(widths, fill).cut(axis, None, x.shape[axis])


def _axes(operator: Operator, x: Term, given: Term | None) -> list[int]:
    listed = None if given is None or given.shape == (0,) else given.operand
    axes = given_axes(x.context, operator, listed)
    if axes or operator.attributes["noop_with_empty_axes"]:
        distinct = sorted(set(map(x.axis, axes)))
        require(len(distinct) == len(axes), "it lists an axis twice")
        return distinct
    return list(range(x.ndim))


def _reduced(x: Term, op: str, axes: Sequence[int], keep: bool) -> Term:
    if not axes:
        return x
    if op in ("min", "max") and any(x.shape[axis] == 0 for axis in axes):
        sizes = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
        return x.like((highest if op == "min" else lowest)(x.dtype)).expand(sizes)
    return x.reduce(op, axes, keep=keep)


def _as_float(x: Term) -> Term:
    return x if x.is_float else x.to(np.float64)
