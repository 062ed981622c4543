"""The definition of a public kernel, from which validation, docs and tests all derive."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec, shapes_agree
from transom.errors import IncompatibleShapesError, UnsupportedTypesError
from transom.ops.absent import ABSENT
from transom.ops.operation import Call, Operation, Params
from transom.ops.params import Param
from transom.ops.sampling import Sampler

Promise: TypeAlias = Literal["exact", "bounded"]
ParamValues: TypeAlias = Mapping[str, Any]
"""Every declared param by name: parsed, or its default."""

MAX_VARIADIC_INPUTS = 1024


class Input(NamedTuple):
    """An input. Optional ones come last, and a variadic one stands alone."""

    name: str
    doc: str
    optional: bool = False
    variadic: bool = False


@dataclass(frozen=True)
class Types:
    """A row of a kernel's type table: a type per declared input and output."""

    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    promise: Promise = "exact"
    when: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Limits the row to these values of some params."""
    on_request: bool = False
    """The row is chosen only when the caller names its output type."""

    def __str__(self) -> str:
        return signature(self.inputs, self.outputs)


class Acl(NamedTuple):
    """How a kernel relates to the Arm Compute Library."""

    function: str
    version: str
    differences: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()


class Kernel(Operation[Params]):
    """An operation that callers name, with its signature, type table and documentation."""

    summary: str
    arithmetic: str
    """Markdown that defines the result, for the kernel reference."""
    inputs: tuple[Input, ...]
    params: tuple[Param, ...] = ()
    outputs: tuple[str, ...] = ("out",)
    types: tuple[Types, ...]
    """Where several rows fit, the first is the default."""
    acl: Acl
    example: Mapping[str, Any]
    """A request that runs as JSON."""

    @abstractmethod
    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Params]:
        """The output specs and resolved params. Types are settled; all else is checked here."""

    def sample(self, draw: Sampler, types: Types) -> Request:
        """A random valid request for a row of `types`, leaning to awkward cases; needed if any."""
        raise NotImplementedError

    def accepts(self, position: int, dtype: DType) -> bool:
        """Whether any row takes `dtype` as the input at `position`."""
        column = min(position, len(self.inputs) - 1)
        return any(row.inputs[column] is dtype for row in self.types)

    def bind(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Call[Params], Promise]:
        """The call that these arguments make, or the error that says why they make none."""
        row = self._choose_types(
            [None if s is ABSENT else s.dtype for s in inputs], params, outputs
        )
        typed = [want._replace(dtype=t) for want, t in zip(outputs, row.outputs, strict=True)]
        specs, resolved = self.infer(inputs, params, typed)
        for name, want, spec in zip(self.outputs, outputs, specs, strict=True):
            if want.shape is not None and not shapes_agree(want.shape, spec.shape):
                raise IncompatibleShapesError(
                    f"{name} has shape {list(spec.shape)}, not {list(want.shape)}",
                    "leave the output's shape out; it is inferred",
                )
        return Call(self, tuple(inputs), tuple(specs), resolved), row.promise

    def _choose_types(
        self, given: Sequence[DType | None], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Types:
        if self.inputs[0].variadic:
            given = list(dict.fromkeys(given))
            if len(given) > 1:
                raise UnsupportedTypesError(
                    f"{self.name} does not mix {given[0]} and {given[1]}",
                    f"cast all of {self.inputs[0].name} to one type",
                )
        wanted = [want.dtype for want in outputs]
        rows = [row for row in self.types if all(params[k] in v for k, v in row.when.items())]
        fitting = [row for row in rows if not _mismatches(given, row.inputs)]
        fitting = [row for row in fitting if not _mismatches(wanted, row.outputs)]
        for row in fitting:
            if any(wanted) or not row.on_request:
                return row
        if fitting:
            raise UnsupportedTypesError(
                f"{self.name} needs its output's dtype",
                f"give {self.outputs[0]}.dtype as one of "
                + ", ".join(str(row.outputs[0]) for row in fitting),
            )
        conditions = "".join(f" with {name}={params[name]}" for name in rows[0].when)
        raise UnsupportedTypesError(
            f"{self.name}{conditions} does not take {signature(given, wanted)}",
            self._nearest_way_out(rows, given, wanted),
        )

    def _nearest_way_out(
        self, rows: Sequence[Types], given: Sequence[DType | None], wanted: Sequence[DType | None]
    ) -> str:
        present = {index: dtype for index, dtype in enumerate(given) if dtype is not None}

        def distance(row: Types) -> tuple[int, int, int]:
            casts = _mismatches(given, row.inputs)
            lossy = sum(not _holds(row.inputs[index], present[index]) for index in casts)
            return len(casts), lossy, len(_mismatches(wanted, row.outputs))

        row = min(rows, key=distance)
        steps = [
            f"{_verb(present[index], row.inputs[index])} {self.inputs[index].name} "
            f"to {row.inputs[index]}"
            for index in _mismatches(given, row.inputs)
        ]
        steps += [
            f"ask for {self.outputs[index]} as {row.outputs[index]}"
            for index in _mismatches(wanted, row.outputs)
        ]
        supported = signature(row.inputs[: len(given)], row.outputs)
        return f"{' and '.join(steps)}; {supported} is supported"


def signature(inputs: Sequence[DType | None], outputs: Sequence[DType | None]) -> str:
    named = ", ".join(str(dtype) for dtype in outputs if dtype is not None)
    return f"({', '.join(map(str, inputs))})" + (f" -> {named}" if named else "")


def _mismatches(given: Sequence[DType | None], row: Sequence[DType]) -> list[int]:
    return [index for index, dtype in enumerate(given) if dtype not in (None, row[index])]


def _holds(wide: DType, narrow: DType) -> bool:
    same_family = wide.is_quantized == narrow.is_quantized
    return same_family and (wide.is_float >= narrow.is_float) and wide.itemsize >= narrow.itemsize


def _verb(source: DType, target: DType) -> str:
    if target.is_quantized:
        return "quantize"
    return "dequantize" if source.is_quantized else "cast"
