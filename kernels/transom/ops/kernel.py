"""The definition of a public kernel, from which validation, docs and tests all derive."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.core.dtypes import NARROWER, DType
from transom.core.locks import cached_property
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Spec, TensorSpec, shapes_agree
from transom.core.tensor import Booleans, Tensor
from transom.errors import IncompatibleShapesError, UnsupportedTypesError
from transom.ops.absent import ABSENT, ABSENT_TENSOR
from transom.ops.hints import Conversion, Remedy, Role, way_to_picture
from transom.ops.operation import Call, Operation, Params
from transom.ops.params import Param, match_names, parse_named
from transom.ops.sampling import Sampler

ParamValues: TypeAlias = Mapping[str, Any]
"""Every declared param by name: parsed, or its default."""
Bounds: TypeAlias = tuple[float, float]

MAX_VARIADIC_INPUTS = 1024
_INFERRED = OutputRequest()


class Input(NamedTuple):
    """An input. Optional ones come last, and a variadic one stands alone."""

    name: str
    doc: str
    optional: bool = False
    variadic: bool = False
    role: Role = Role.VALUES


@dataclass(frozen=True)
class Types:
    """A row of a kernel's type table: a type per declared input and output."""

    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    when: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Limits the row to these values of some params."""
    on_request: bool = False
    """The row is chosen only when the caller names its output type."""

    def __str__(self) -> str:
        return signature(self.inputs, self.outputs)

    def makes(self, outputs: Sequence[OutputRequest]) -> bool:
        """Whether it has every output type that the caller named."""
        return not _mismatches([want.dtype for want in outputs], self.outputs)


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
    declared: Sequence[Spec] = ()
    """In place of `types`, the spec that each input must have, as a graph declares it."""
    selects = False
    """Its results are mostly values of its inputs, which a finer scale would only round."""
    booleans: frozenset[str] = frozenset()
    """The inputs and outputs of a graph that its model declares as bool."""
    acl: Acl
    example: Mapping[str, Any]
    """A request that runs as JSON."""

    @abstractmethod
    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Params]:
        """The output specs and resolved params. Types are settled; all else is checked here.

        An output that `is_default` may be given the type of another row for the same inputs.
        """

    def trial_params(self, inputs: Sequence[Spec], params: ParamValues) -> ParamValues:
        """The params with which a graph tries sizes for the open dimensions of these inputs."""
        return params

    def result_bounds(self, inputs: Sequence[Bounds]) -> Bounds | None:
        """The lowest and highest result for inputs within these bounds, if that is plain to see."""
        return None

    def sample(self, draw: Sampler, types: Types) -> Request:
        """A random valid request for a row of `types`, leaning to awkward cases; needed if any."""
        raise NotImplementedError

    def parse(
        self, params: Mapping[str, Any], outputs: Mapping[str, OutputRequest]
    ) -> tuple[ParamValues, tuple[OutputRequest, ...]]:
        """A request's params and outputs, as `bind` takes them."""
        values = parse_named("param", self.params, params)
        named = match_names("output", self.outputs, outputs)
        return values, tuple(named.get(name, _INFERRED) for name in self.outputs)

    def adapted(self, request: Request) -> Request:
        """The request, with any input replaced whose meaning its spec does not show."""
        return request

    def named(self, results: Sequence[Tensor]) -> dict[str, Tensor]:
        """A job's results as the caller gets them."""
        pairs = zip(self.outputs, results, strict=True)
        return {name: Booleans(each) if name in self.booleans else each for name, each in pairs}

    def rows(self, params: ParamValues) -> list[Types]:
        """The rows of `types` that apply with these params."""
        return [
            row
            for row in self.types
            if not row.when or all(params[name] in values for name, values in row.when.items())
        ]

    def bind(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Call[Params]:
        """The call that these arguments make, or the error that says why they make none."""
        return self.bind_typed(inputs, params, self.typed_outputs(inputs, params, outputs))

    def typed_outputs(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Sequence[OutputRequest]:
        """The outputs with the types of the row that fits, which no shape changes."""
        row = self._choose_types(types_of(inputs), params, outputs)
        return [
            want._replace(dtype=dtype, is_default=want.dtype is None)
            for want, dtype in zip(outputs, row.outputs, strict=True)
        ]

    def bind_typed(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Call[Params]:
        """As `bind`, for what `typed_outputs` gave."""
        specs, resolved = self.infer(inputs, params, outputs)
        for name, want, spec in zip(self.outputs, outputs, specs, strict=True):
            if spec.dtype is not want.dtype:
                self._choose_types(
                    types_of(inputs), params, [OutputRequest(x.dtype) for x in specs]
                )
            if want.shape is not None and not shapes_agree(want.shape, spec.shape):
                raise IncompatibleShapesError(
                    f"{name} has shape {list(spec.shape)}, not {list(want.shape)}",
                    "leave the output's shape out; it is inferred",
                )
        return Call(self, tuple(inputs), tuple(specs), resolved)

    def input_types(self, row: Types, count: int) -> Sequence[DType]:
        """A row's type for each of `count` inputs."""
        return row.inputs * count if self.inputs[0].variadic else row.inputs[:count]

    def input_types_offered(self, count: int) -> Sequence[frozenset[DType]]:
        """Every type that any row has, for each of `count` inputs."""
        return self._columns * count if self.inputs[0].variadic else self._columns[:count]

    @cached_property
    def _columns(self) -> list[frozenset[DType]]:
        return list(map(frozenset, itertools.zip_longest(*(row.inputs for row in self.types))))

    @cached_property
    def _deciding(self) -> set[str]:
        """The params that some row depends on."""
        return {name for row in self.types for name in row.when}

    @cached_property
    def _chosen(self) -> dict[tuple[object, ...], Types]:
        """Every new shape of a graph asks again."""
        return {}

    def hint(
        self, given: Sequence[DType | None], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> str:
        """The steps to the nearest row, losing nothing if any way does."""
        names = [declared.name for declared in self.inputs]
        if self.inputs[0].variadic:
            given = list(dict.fromkeys(given))
            names = [f"each {dtype} of {names[0]}" for dtype in given]
        roles = [declared.role for declared in self.inputs] * len(given)
        wanted = [want.dtype for want in outputs]
        given = [  # what is narrowed without being asked needs no step
            NARROWER[dtype] if dtype not in offered and NARROWER.get(dtype, 0) in offered else dtype
            for dtype, offered in zip(given, self.input_types_offered(len(given)), strict=True)
        ]
        integers = [t.bounds for t in given if t and not t.is_float and not t.is_quantized]
        is_open = len(integers) == len(given) and not any(wanted)
        results = self.result_bounds(integers) if is_open else None
        ways = []
        for row in self.rows(params):
            inputs = zip(names, given, self.input_types(row, len(given)), roles, strict=False)
            steps = [Conversion(n, old, new, r) for n, old, new, r in inputs if old and old != new]
            asked = [0] if row.on_request and not any(wanted) else _mismatches(wanted, row.outputs)
            asks = {self.outputs[index]: row.outputs[index] for index in asked}
            if all(step.is_possible for step in steps):
                clips = results is not None and not _holds(row.outputs[0], results)
                ways.append((Remedy(steps, asks, clips), row))
        remedy, row = min(ways, key=lambda way: way[0].cost)
        supported = f"{signature(row.inputs[: len(given)], row.outputs)} is supported"
        is_for_eyes = roles[0] is Role.PIXELS and wanted[0] is DType.U8 != row.outputs[0]
        after = f"for a picture of the result, {way_to_picture(row.outputs[0])}" * is_for_eyes
        return "; ".join(filter(None, (str(remedy), supported, after)))

    def _choose_types(
        self, given: Sequence[DType | None], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Types:
        if given and self.inputs[0].variadic:
            given = list(dict.fromkeys(given))
            if len(given) > 1:
                raise UnsupportedTypesError(
                    f"{self.name} does not mix {given[0]} and {given[1]}",
                    self.hint(given, params, outputs),
                )
        wanted = [want.dtype for want in outputs]
        key = (*given, *wanted, *(params[name] for name in self._deciding))
        if known := self._chosen.get(key):
            return known
        rows = self.rows(params)
        fitting = [row for row in rows if not _mismatches(given, row.inputs) and row.makes(outputs)]
        for row in fitting:
            if any(wanted) or not row.on_request:
                return self._chosen.setdefault(key, row)
        if fitting:
            raise UnsupportedTypesError(
                f"{self.name} needs its output's dtype",
                f"give {self.outputs[0]}.dtype as one of "
                + ", ".join(str(row.outputs[0]) for row in fitting),
            )
        conditions = "".join(f" with {name}={params[name]}" for name in rows[0].when)
        raise UnsupportedTypesError(
            f"{self.name}{conditions} does not take {signature(given, wanted)}",
            self.hint(given, params, outputs),
        )


def types_of(inputs: Iterable[Operand]) -> list[DType | None]:
    """The type of each input, and None for an absent one."""
    return [None if each is ABSENT or each is ABSENT_TENSOR else each.dtype for each in inputs]


def signature(inputs: Sequence[DType | None], outputs: Sequence[DType | None]) -> str:
    named = ", ".join(str(dtype) for dtype in outputs if dtype is not None)
    return f"({', '.join(map(str, inputs))})" + (f" -> {named}" if named else "")


def _holds(dtype: DType, bounds: Bounds) -> bool:
    if dtype.is_float:  # up to where it has every integer
        return max(map(abs, bounds)) <= 2 << int(np.finfo(dtype.dtype).nmant)
    low, high = dtype.bounds
    return not dtype.is_quantized and low <= bounds[0] and bounds[1] <= high


def _mismatches(given: Sequence[DType | None], row: Sequence[DType]) -> list[int]:
    return [index for index, dtype in enumerate(given) if dtype not in (None, row[index])]
