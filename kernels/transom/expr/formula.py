"""Tracing: from a Python function of expressions to the code and constants that backends take."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from transom.core.dtypes import BY_STORAGE, DType, HostArray
from transom.expr.language import Expr, value_type

MAX_INPUTS = 4
"""Counting arrays of constants."""
MAX_PARAMETERS = 8
"""Of floats, and of integers."""


class Statement(NamedTuple):
    """An operation on the values of earlier statements."""

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: str = ""
    """The position of an input or a parameter, or a literal: as text, which tells -0 from 0."""


class Code(NamedTuple):
    """What is compiled. The last statement is the result, and the types are those of storage."""

    inputs: tuple[DType, ...]
    output: DType
    statements: tuple[Statement, ...]

    @property
    def name(self) -> str:
        """The same in every process, which is how a call finds a loop that the build made."""
        return _name(self)

    def uses(self, *ops: str) -> bool:
        return any(statement.op in ops for statement in self.statements)


class Formula(NamedTuple):
    """Code, and the constants of one use of it. `arrays` are its last inputs."""

    code: Code
    floats: list[float]
    integers: list[int]
    arrays: list[HostArray]
    table: HostArray | None


def trace(
    function: Callable[..., Expr],
    inputs: Sequence[DType],
    output: DType,
    first: Sequence[Expr] = (),
) -> Formula:
    """The formula that takes elements of these tensors' types to one of `output`.

    The parameters in `first` come before all others, used or not, so that a driver can set them.
    """
    result = function(*(Expr("input", value_type(t), value=i) for i, t in enumerate(inputs)))
    if result.dtype is not value_type(output):
        raise TypeError(f"the formula gives {result.dtype}, which is not how {output} is stored")
    floats: list[float] = []
    integers: list[int] = []
    arrays: list[HostArray] = []
    tables: list[HostArray] = []
    statements: dict[Statement, int] = {}  # so a repeated subexpression is computed once

    @functools.cache
    def number(node: Expr) -> int:
        op, detail, args = node.op, node.value, tuple(map(number, node.args))
        if op == "parameter":
            values = floats if node.dtype.is_float else integers
            detail = len(values)
            values.append(node.value)
        elif op == "array":
            op, detail = "input", len(inputs) + len(arrays)
            arrays.append(node.value)
        elif op == "look_up":
            detail = None
            tables.append(node.value)
        statement = Statement(op, node.dtype, args, "" if detail is None else repr(detail))
        return statements.setdefault(statement, len(statements))

    for node in (*first, result):
        number(node)
    stored = (*(BY_STORAGE[t.dtype] for t in inputs), *(BY_STORAGE[a.dtype] for a in arrays))
    if len(stored) > MAX_INPUTS or max(len(floats), len(integers)) > MAX_PARAMETERS or tables[1:]:
        raise ValueError("the formula has too many inputs, parameters or tables")
    code = Code(stored, BY_STORAGE[output.dtype], tuple(statements))
    return Formula(code, floats, integers, arrays, tables[0] if tables else None)


@functools.cache
def _name(code: Code) -> str:
    return "formula_" + hashlib.sha256(repr(code).encode()).hexdigest()[:12]
