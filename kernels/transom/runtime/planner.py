"""From a request to a plan. Validate and run share this, so they refuse in the same words."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transom.core.cache import BoundedCache
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Spec, TensorSpec, complete, is_addressable
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor, Untyped
from transom.errors import (
    Error,
    InvalidParamsError,
    InvalidTensorError,
    OutputTooLargeError,
    WorkTooLargeError,
)
from transom.ops.absent import ABSENT_TENSOR
from transom.ops.coercion import convert_operands, nearest_row, taken_specs
from transom.ops.hints import say_missing
from transom.ops.kernel import MAX_VARIADIC_INPUTS, Kernel, types_of
from transom.ops.operation import Call
from transom.ops.params import match_names
from transom.ops.stages import Stages
from transom.ops.untyped import type_operands
from transom.runtime.options import Options, parse_options

CALLS: BoundedCache[Any] = BoundedCache(capacity=64 << 20)
"""Plans by their specs and params, and prepared calls by their callers' keys, in rough bytes.

Every key is a tuple that starts with the kernel.
"""
_HEAVIEST_PREPARED_BYTES = 1 << 20


class Limits(NamedTuple):
    """What one job may ask for."""

    output_bytes: int = 1 << 30
    """Its outputs, and apart from them its live intermediates."""
    ops: int = 10**13


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Plan:
    """All that follows from a request's specs and params. It holds no caller's data."""

    kernel: Kernel[Any]
    call: Call[Any]
    ops: int
    traffic: int
    output_bytes: int
    scratch_bytes: int
    weight: int
    """Roughly the bytes that keeping it costs, the launches made for it included."""
    compiled: dict[Hashable, Any] = field(default_factory=dict)
    """The scheduler's launches and routes, which all prepared calls of the plan share."""

    @property
    def outputs(self) -> Sequence[Spec]:
        """With None for a size that depends on values."""
        params = self.call.params
        return params.outputs if isinstance(params, Stages) else self.call.outputs

    def check(self, limits: Limits) -> None:
        """Refuse a job past the limits, before anything is allocated for it."""
        for what, size in (("outputs", self.output_bytes), ("intermediates", self.scratch_bytes)):
            if size > limits.output_bytes:
                raise OutputTooLargeError(
                    f"the {what} would take {size:,} bytes; the limit is {limits.output_bytes:,}",
                    "send the work in smaller pieces, or raise the server's limit",
                )
        if self.ops > limits.ops:
            raise WorkTooLargeError(
                f"the job needs {self.ops:,} operations; the limit is {limits.ops:,}",
                "send the work in smaller pieces, or raise the server's limit",
            )


class Checked(NamedTuple):
    """A request that passed every check that does not depend on the devices."""

    plan: Plan
    operands: dict[str, Operand]
    options: Options
    notes: list[str]


def check_request(kernel: Kernel[Any], request: Request, limits: Limits | None = None) -> Checked:
    """Plan a request, whose inputs may be specs, and convert its values as the plan needs."""
    options = parse_options(request.options)
    operands = order_inputs(kernel, kernel.adapted(request).inputs)
    if Untyped in map(type, operands.values()):
        typed, request = type_operands(kernel, operands, request)
        operands |= typed
    specs = tuple(_spec_of(label, operand) for label, operand in operands.items())
    plan = find_plan(kernel, specs, request.params, request.outputs)
    if limits is not None:
        plan.check(limits)
    try:
        notes = convert_operands(operands, plan.call.inputs)
    except InvalidTensorError as error:
        if nearest_row(kernel, types_of(specs), kernel.parse(request.params, {})[0], ()) == {}:
            error.hint = (
                "only this output narrows it: leave the output's type out, and cast the result"
            )
        raise
    return Checked(plan, operands, options, notes)


def find_plan(
    kernel: Kernel[Any],
    specs: tuple[TensorSpec, ...],
    params: Mapping[str, Any],
    outputs: Mapping[str, OutputRequest],
) -> Plan:
    """The plan for these inputs, in the kernel's order. A repeated request finds it cached."""
    values, wanted = kernel.parse(params, outputs)
    # By repr, since -0.0 equals 0.0 and yet clamps differently.
    key = kernel, specs, tuple(repr(v) if type(v) is float else v for v in values.values()), wanted
    known: Plan | None = CALLS.get(key)
    if known is not None:
        return known
    checkpoint()
    made = _make_plan(kernel, specs, values, wanted)
    CALLS.put(key, made, made.weight)
    return made


def cache_call(key: Hashable, entry: object, plan: Plan) -> None:
    """Keep a caller's entry for a prepared call. It keeps its plan alive, so it weighs as much.

    A heavy plan would crowd out the rest, and its work dwarfs the checks that an entry saves.
    """
    if plan.weight <= _HEAVIEST_PREPARED_BYTES:
        CALLS.put(key, entry, plan.weight)


def forget_plans(kernel: Kernel[Any]) -> None:
    """Drop a kernel's cached plans and prepared calls, and with them whatever they keep alive."""
    CALLS.discard_where(lambda key: isinstance(key, tuple) and key[0] is kernel)


def order_inputs(
    kernel: Kernel[Any], given: Mapping[str, Operand | list[Operand] | None]
) -> dict[str, Operand]:
    """The inputs in the kernel's order, labelled as in a query string: `a`, `tensors.0`.

    An optional input that is left out before a given one keeps its slot, as `ABSENT_TENSOR`.
    """
    named = match_names("input", [declared.name for declared in kernel.inputs], given)
    ordered: dict[str, Operand] = {}
    for declared in kernel.inputs:
        operands = _listed(named.get(declared.name))
        most = MAX_VARIADIC_INPUTS if declared.variadic else 1
        if not operands and not declared.optional:
            needed = (each.name for each in kernel.inputs if not each.optional)
            raise InvalidParamsError(
                say_missing([name for name in needed if not _listed(named.get(name))]),
                f"{kernel.name} takes " + ", ".join(each.name for each in kernel.inputs),
            )
        if len(operands) > most:
            raise InvalidParamsError(
                f"input {declared.name} has {len(operands)} tensors", f"it takes at most {most}"
            )
        for index, operand in enumerate(operands or [ABSENT_TENSOR]):
            ordered[f"{declared.name}.{index}" if declared.variadic else declared.name] = operand
    while ordered and next(reversed(ordered.values())) is ABSENT_TENSOR:
        ordered.popitem()
    return ordered


def _listed(value: Operand | list[Operand] | None) -> list[Operand]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _spec_of(label: str, operand: Operand) -> TensorSpec:
    try:
        return operand.spec if isinstance(operand, Tensor) else complete(operand)
    except Error as error:
        raise error.within(label) from None


def _make_plan(
    kernel: Kernel[Any],
    specs: Sequence[TensorSpec],
    params: Mapping[str, Any],
    wanted: Sequence[OutputRequest],
) -> Plan:
    call = kernel.bind(taken_specs(kernel, specs, params, wanted), params, wanted)
    for spec in call.outputs:
        if not is_addressable(spec.shape):
            raise OutputTooLargeError(f"output shape {list(spec.shape)} has over 2^56 elements")
    output_bytes = sum(spec.nbytes for spec in call.outputs)
    if isinstance(call.params, Stages):  # it costs at least what its first stage does
        first = call.params.first and find_plan(*call.params.first, {}, {})
        ops, scratch_bytes = (first.ops, first.scratch_bytes) if first else (0, 0)
        weight = _weigh(call, 1, params)
        return Plan(kernel, call, ops, call.nbytes, output_bytes, scratch_bytes, weight)
    scratch_bytes, launches, _, _ = call.operation.footprint(call)
    return Plan(
        kernel,
        call,
        ops=kernel.ops(call),
        traffic=kernel.traffic(call),
        output_bytes=output_bytes,
        scratch_bytes=scratch_bytes,
        weight=_weigh(call, launches, params),
    )


def _weigh(call: Call[Any], launches: int, params: Mapping[str, Any]) -> int:
    lists = [*params.values(), *(spec.scale for spec in call.inputs)]
    listed = sum(1024 + 128 * len(v) if isinstance(v, tuple) else 256 for v in lists)
    tables = 2 * call.operation.table_bytes(call)  # devices copy them
    return 16384 + 4096 * launches + listed + tables
