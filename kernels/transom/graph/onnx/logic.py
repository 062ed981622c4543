"""Comparisons, logic, bits and selection."""

from __future__ import annotations

import functools
import math
import operator as python
from collections.abc import Callable, Mapping

import numpy as np

from transom.graph.onnx.model import Operator, require
from transom.graph.onnx.table import MANY
from transom.graph.onnx.terms import Term, composed, where

_BINARY: Mapping[str, Callable[[Term, Term], Term]] = {
    "And": python.and_,
    "BitwiseAnd": python.and_,
    "BitwiseOr": python.or_,
    "BitwiseXor": python.xor,
    "Equal": Term.equals,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Or": python.or_,
    "Xor": python.xor,
}


@composed(" ".join(_BINARY), (2, 2), folds=True)
def binary(operator: Operator, a: Term, b: Term) -> Term:
    return _BINARY[operator.op_type](a, b)


@composed("Not BitwiseNot", folds=True)
def invert(operator: Operator, x: Term) -> Term:
    return ~x


@composed("BitShift", (2, 2), folds=True, direction=str)
def shift(operator: Operator, x: Term, count: Term) -> Term:
    direction = operator.attributes["direction"]
    require(direction in ("LEFT", "RIGHT"), "its direction must be LEFT or RIGHT")
    return x << count if direction == "LEFT" else x >> count


@composed("BitCast", folds=True, to=np.dtype)
def bit_cast(operator: Operator, x: Term) -> Term:
    to = operator.attributes["to"]
    require(to is not None and to.itemsize == x.dtype.itemsize, "its types differ in width")
    require(to == x.dtype or (to.kind in "iu" and not x.is_float), "it takes only integers")
    return x.to(to)


@composed("IsNaN", folds=True)
def is_nan(operator: Operator, x: Term) -> Term:
    return x.differs(x)


@composed("IsInf", folds=True, detect_negative=1, detect_positive=1)
def is_inf(operator: Operator, x: Term) -> Term:
    negative, positive = (operator.attributes[f"detect_{s}"] for s in ("negative", "positive"))
    if negative and positive:
        return abs(x).equals(math.inf)
    return x.equals(-math.inf if negative else math.inf if positive else math.nan)


@composed("Where", (3, 3), folds=True)
def choose(operator: Operator, condition: Term, a: Term, b: Term) -> Term:
    return where(condition, a, b)


@composed("Min Max", (1, MANY), folds=True)
def extreme(operator: Operator, *terms: Term) -> Term:
    return functools.reduce(Term.minimum if operator.op_type == "Min" else Term.maximum, terms)


@composed("Trilu", (1, 2), folds=True, upper=1)
def triangle(operator: Operator, x: Term, k: Term | None = None) -> Term:
    *_, height, width = x.shape
    diagonals = x.arange(width) - x.arange(height)[:, None]
    first = 0 if k is None else k.reshape(())
    return where(diagonals >= first if operator.attributes["upper"] else diagonals <= first, x, 0)
