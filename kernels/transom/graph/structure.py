"""What a valid graph is made of. Values are numbered; only inputs and outputs need names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from transom.core.dtypes import DType
from transom.core.pixels import FLAT_HINT
from transom.core.request import OutputRequest
from transom.core.spec import Spec, TensorSpec, shapes_agree
from transom.core.tensor import Tensor
from transom.errors import (
    Error,
    IncompatibleShapesError,
    InvalidGraphError,
    InvalidTensorError,
    UnsupportedTypesError,
    quote,
)
from transom.graph.sizes import OpenSize, Size, Sizes, map_sizes, open_sizes
from transom.ops.hints import Conversion, Remedy
from transom.ops.kernel import Kernel, ParamValues
from transom.ops.operation import Call

MAX_NODES = 10_000
MAX_PORTS = 1024
"""Of a graph's inputs, and of its outputs."""
MAX_NAME_LENGTH = 256
MAX_PLAN_BYTES = 8 << 20
"""Of what planning derives for all nodes together: resize taps, per-channel factors and so on."""
_MOST_IN_DETAIL = 20
_ANY_OUTPUT = OutputRequest()


class LimitError(InvalidGraphError):
    """The graph passes a limit, so checking further nodes has no point."""


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """A use of a kernel. Inputs, requests and outputs are in the kernel's order."""

    kernel: Kernel[Any]
    inputs: tuple[int, ...]
    params: ParamValues
    requests: tuple[OutputRequest, ...]
    outputs: tuple[int, ...]
    name: str | None
    label: str
    """How errors refer to it."""
    sized: tuple[str, ...] = ()
    """The params that hold open sizes. They are parsed anew once those are known."""

    @property
    def sizes(self) -> list[OpenSize]:
        return list(open_sizes([self.params[name] for name in self.sized]))

    @property
    def measured(self) -> list[int]:
        """The values whose shapes its params depend on."""
        return sorted({each.value for size in self.sizes for each in size.dimensions})

    def resized(self, change: Callable[[OpenSize], Size]) -> Node:
        """The node with each open size in its params changed."""
        if not self.sized:
            return self
        params, sized = dict(self.params), []
        for param in (each for each in self.kernel.params if each.name in self.sized):
            params[param.name] = value = map_sizes(params[param.name], change)
            if any(open_sizes(value)):
                sized.append(param.name)
            else:
                params[param.name] = param.parse(value)
        return replace(self, params=params, sized=tuple(sized))

    def params_for(self, lengths: Mapping[OpenSize, int]) -> ParamValues:
        """Its params, once all its open sizes are known."""
        params = dict(self.params)
        for param in self.kernel.params:
            if param.name in self.sized:
                params[param.name] = param.parse(map_sizes(params[param.name], lengths.__getitem__))
        return params

    def bind(self, inputs: Sequence[TensorSpec]) -> Call[Any]:
        return self.kernel.bind(inputs, self.params, self.requests)


class Overrides(NamedTuple):
    """Constants that a caller may give values for."""

    specs: Mapping[str, Spec]
    rebuild: Callable[[tuple[str, ...]], Kernel[Any]]
    """Gives the graph in which some of them are further inputs."""


@dataclass(frozen=True, eq=False, slots=True)
class Structure:
    """Nodes come after those they read from, and all lead to an output.

    Each output is a different result of a node. It has an input's name only if it copies it.
    """

    inputs: Mapping[str, int]
    constants: Mapping[int, Tensor]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, int]
    specs: Sequence[Spec]
    """By value. A dimension is None if it may depend on the inputs' sizes."""
    names: Mapping[int, str]
    """The names that other values had in a description; they need not be unique."""
    samples: Mapping[Node, Call[Any]]
    """A call that each node can make, with which to ask backends about it."""
    shapes: Sequence[Sizes]
    """By value, with open sizes where `specs` has None."""
    overrides: Overrides | None = None
    booleans: frozenset[str] = frozenset()
    """The inputs and outputs that a model declares as bool."""


def node_label(index: int, name: str | None, what: str) -> str:
    return f"node {index} ({what})" if name is None else f"node {index} {quote(name)} ({what})"


def summarise(kind: type[Error], faults: Sequence[tuple[dict[str, Any], str, Error]]) -> Error:
    """One error for all faulty nodes, each given as its identifying fields, label and error."""
    told = [f"{label}: {error.detail}" for _, label, error in faults[:_MOST_IN_DETAIL]]
    if len(faults) > len(told):
        told.append(f"and {len(faults) - len(told):,} more, listed under nodes")
    nodes = [
        {**fields, "code": error.code, "detail": f"{label}: {error.detail}", "hint": error.hint}
        for fields, label, error in faults
    ]
    return kind("; ".join(told), faults[0][2].hint, nodes=nodes)


def input_bytes(inputs: Sequence[Spec]) -> int:
    """About how much a node's inputs add to a plan: each channel's scale becomes a factor."""
    return sum(64 + 8 * len(spec.scale) if isinstance(spec.scale, tuple) else 64 for spec in inputs)


def check_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidGraphError(
            f"{quote(name)} is not a name", f"use 1 to {MAX_NAME_LENGTH} printable characters"
        )
    return name


def check_input(name: str, given: Spec, declared: Spec) -> None:
    """Refuse what does not fit a declared input. None matches any size, on either side."""
    if hint := _picture_hint(given, declared):
        raise (IncompatibleShapesError if given.dtype is declared.dtype else UnsupportedTypesError)(
            f"it is {given.dtype} {_shown(given.shape)}, "
            f"but the graph takes {declared.dtype} {_shown(declared.shape)}",
            hint,
        )
    if given.dtype is not declared.dtype:
        way = Conversion(name, given.dtype, declared.dtype)
        raise UnsupportedTypesError(
            f"it is {given.dtype}, but the graph takes {declared.dtype}",
            str(Remedy([way], {})) if way.is_possible else "give the stored integers of that type",
        )
    if (given.scale, given.zero_point) != (declared.scale, declared.zero_point):
        raise InvalidTensorError(
            f"it has scale {quote(given.scale)} and zero point {given.zero_point}, but the graph "
            f"takes {quote(declared.scale)} and {declared.zero_point}",
            "no conversion keeps every value; quantize its real values as the graph takes them",
        )
    if given.axis != declared.axis or not shapes_agree(given.shape, declared.shape):
        raise IncompatibleShapesError(
            f"it has shape {_shown(given.shape)}, but the graph takes {_shown(declared.shape)}",
            "check the layout and the batch axis; null stands for any size",
        )


def _picture_hint(given: Spec, declared: Spec) -> str | None:
    """For a picture as it comes from a file, where neither a cast nor a reshape would do."""
    shape, wanted = given.shape or (), declared.shape or ()
    if given.dtype is not DType.U8 or len(wanted) < 3:
        return None
    if len(shape) == 1:
        return FLAT_HINT
    if len(wanted) != 4 or len(shape) not in (2, 3) or shape[2:] not in ((), (3,), (4,)):
        return None
    scale = "scale its 0 to 255 as the model was trained, " * (declared.dtype is not DType.U8)
    is_planar = wanted[1] in (1, 3) and wanted[3] not in (1, 3)
    transpose = "transpose it to channels first, " * is_planar
    return (
        f"if this is a picture, resize it, {scale}{transpose}and add a batch axis; "
        "a graph that includes the model can do all that, as examples/classify.py shows"
    )


def check_output(wanted: OutputRequest, made: Spec) -> None:
    """Refuse a request for an output other than the one that the graph makes."""
    stated = zip(wanted, (made.dtype, made.scale, made.zero_point), strict=False)
    if any(want is not None and want != value for want, value in stated):
        raise UnsupportedTypesError(
            f"the graph makes it as {made!r}", "leave its type out, or convert it in a further node"
        )
    if wanted.shape is not None and not shapes_agree(wanted.shape, made.shape):
        raise IncompatibleShapesError(
            f"it has shape {_shown(made.shape)}, not {_shown(wanted.shape)}",
            "leave the output's shape out; it is inferred",
        )


def check_outputs(
    names: Iterable[str], wanted: Sequence[OutputRequest], made: Sequence[Spec]
) -> None:
    for name, request, spec in zip(names, wanted, made, strict=True):
        try:
            if request != _ANY_OUTPUT:
                check_output(request, spec)
        except Error as error:
            raise error.within(f"output {quote(name)}") from None


def _shown(shape: Sequence[int | None] | None) -> str:
    return str(list(shape or ())).replace("None", "null")
