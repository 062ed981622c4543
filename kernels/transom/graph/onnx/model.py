"""An ONNX model as plain data, and the values that its names stand for during an import."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.core.dtypes import BY_STORAGE, DType, HostArray
from transom.errors import Error, UnsupportedModelError, quote
from transom.graph.builder import Value
from transom.graph.sizes import Size as Size

NHWC = (0, 2, 3, 1)


class Source(NamedTuple):
    """A node of the file, as errors name it."""

    position: int
    name: str
    op_type: str

    @property
    def label(self) -> str:
        kind = self.op_type if self.op_type in ("input", "output") else f"{self.op_type} node"
        return f"{kind} {quote(self.name) if self.name else self.position}"


@dataclass(frozen=True)
class Operator:
    """A node. Outside the default domain `op_type` is qualified; an absent input is ""."""

    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    source: Source
    opset: int
    """The version of the default domain that gives the node its meaning."""


class Port(NamedTuple):
    """A model's input. `dtype` is None if it is no tensor, and `sizes` if its rank is open."""

    name: str
    dtype: np.dtype[Any] | None
    sizes: tuple[int | None, ...] | None


@dataclass(frozen=True)
class Model:
    inputs: tuple[Port, ...]
    initializers: Mapping[str, HostArray]
    operators: tuple[Operator, ...]
    outputs: tuple[str, ...]
    nbytes: int
    overridable: tuple[Port, ...] = ()
    """The inputs that are also initializers."""
    captures: int = 0
    """How many of a subgraph's inputs, the last ones, are values of the graph around it."""


def with_captures(operator: Operator) -> Operator:
    """A node whose further inputs, and its subgraphs' own, are the outer values that those read."""
    branches = {key: x for key, x in operator.attributes.items() if isinstance(x, Model)}
    captured: dict[str, None] = {}
    for branch in branches.values():
        own = {"", *branch.initializers, *(n for each in branch.operators for n in each.outputs)}
        own.update(port.name for port in branch.inputs)
        read = (*(name for each in branch.operators for name in each.inputs), *branch.outputs)
        captured.update(dict.fromkeys(name for name in read if name not in own))
    ports = tuple(Port(name, None, None) for name in captured)
    closed = {
        key: replace(branch, inputs=(*branch.inputs, *ports), captures=len(ports))
        for key, branch in branches.items()
    }
    attributes = {**operator.attributes, **closed}
    return replace(operator, inputs=(*operator.inputs, *captured), attributes=attributes)


@dataclass(frozen=True, eq=False)
class Live:
    """A tensor computed at run time. Transposing and dequantizing are put off until needed."""

    value: Value
    order: tuple[int, ...]
    """Axis i of `value` is the model's axis `order[i]`."""
    sizes: tuple[Size, ...]
    """The model's shape."""
    real: bool = False
    """`value` is quantized, and the model means the floats that it stands for."""
    boolean: bool = False
    """The model means bool, which `value` holds as u8 0 or 1."""


@dataclass(frozen=True, eq=False)
class Dequantized:
    """The constant `(stored - zero_point) * scale`, kept in parts for the integer kernels."""

    stored: HostArray
    scale: HostArray
    zero_point: HostArray
    """Both have `stored`'s rank, and broadcast against it."""

    def floats(self) -> HostArray:
        centred = self.stored.astype(np.float32) - self.zero_point.astype(np.float32)
        return np.asarray(centred * self.scale)

    def transpose(self, axes: tuple[int, ...]) -> Dequantized:
        parts = self.stored, self.scale, self.zero_point
        return Dequantized(*(part.transpose(axes) for part in parts))


Operand: TypeAlias = Live | Dequantized | HostArray
"""An array is a constant."""


def sizes_of(operand: Operand) -> tuple[Size, ...]:
    if isinstance(operand, Live):
        return operand.sizes
    return operand.stored.shape if isinstance(operand, Dequantized) else operand.shape


def dtype_of(operand: Operand) -> np.dtype[Any]:
    """The type that the model gives it."""
    if isinstance(operand, np.ndarray):
        return operand.dtype
    if isinstance(operand, Dequantized) or operand.real:
        return np.dtype(np.float32)
    return np.dtype(np.bool_) if operand.boolean else operand.value.spec.dtype.dtype


def stored_type(dtype: np.dtype[Any]) -> DType:
    """The type that holds one of the model's in a graph."""
    require(dtype.kind == "b" or dtype in BY_STORAGE, f"{dtype} values are not supported")
    return DType.U8 if dtype.kind == "b" else BY_STORAGE[dtype]


def constant_bytes(operand: Operand | None) -> int:
    if isinstance(operand, Dequantized):
        return operand.stored.nbytes
    return operand.nbytes if isinstance(operand, np.ndarray) else 0


MALFORMED = Error, ValueError, TypeError, IndexError, ArithmeticError
"""Ours, and NumPy's and Python's complaints about a node's own numbers."""


def as_error(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    return UnsupportedModelError(f"it is malformed: {quote(str(error))}")


def outputs_given(
    operator: Operator, made: Operand | Sequence[Operand | None], used: set[str]
) -> dict[int, Operand]:
    """What a converter gave, by position. It has to give every output that is read."""
    listed = made if isinstance(made, Sequence) else [made]
    given = zip(range(len(operator.outputs)), listed, strict=False)
    results = {
        position: each if isinstance(each, Live | Dequantized) else np.asarray(each)
        for position, each in given
        if each is not None and operator.outputs[position]
    }
    for position, name in enumerate(operator.outputs):
        require(position in results or name not in used, f"its output {position} is not supported")
    return results


def require(condition: object, detail: str, hint: str | None = None) -> None:
    if not condition:
        raise UnsupportedModelError(detail, hint)


def require_inference(*, trains: object) -> None:
    require(not trains, "training mode is not supported", "call eval() before exporting")
