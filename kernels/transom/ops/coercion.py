"""Giving inputs the types that a kernel takes, where that is done without being asked.

s64 and f64 are narrowed where no row takes them, and s32 and f32 are widened to join them or to
be a graph's input. Nothing else is converted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transom.core.cache import Memo
from transom.core.convert import convert
from transom.core.dtypes import NARROWER, DType
from transom.core.request import Operand, OutputRequest
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor, plain_spec, wrap
from transom.errors import Error, InvalidTensorError
from transom.ops.kernel import Kernel, ParamValues, types_of


def conversions(
    kernel: Kernel[Any],
    given: Sequence[DType | None],
    params: ParamValues,
    outputs: Sequence[OutputRequest],
) -> dict[int, DType]:
    """The new type of each input that needs one, by position."""
    if kernel.declared:
        pairs = enumerate(zip(given, (spec.dtype for spec in kernel.declared), strict=False))
        unlike = ((i, a, b) for i, (a, b) in pairs if a and a is not b)
        return {i: b for i, a, b in unlike if (NARROWER.get(a) is b or NARROWER.get(b) is a)}
    if NARROWER.keys().isdisjoint(given):
        return {}
    return nearest_row(kernel, given, params, outputs) or {}


def taken_specs(
    kernel: Kernel[Any],
    specs: Sequence[TensorSpec],
    params: ParamValues,
    outputs: Sequence[OutputRequest],
) -> list[TensorSpec]:
    """The specs to bind `kernel` to."""
    new = conversions(kernel, types_of(specs), params, outputs)
    return [TensorSpec(new[i], spec.shape) if i in new else spec for i, spec in enumerate(specs)]


def convert_operands(operands: dict[str, Operand], taken: Sequence[TensorSpec]) -> list[str]:
    """Convert the operands, in place, to a call's inputs. Returns a note for each conversion."""
    notes = []
    for (label, operand), spec in zip(operands.items(), taken, strict=True):
        source = operand.dtype.dtype
        if isinstance(operand, Tensor):
            if source != spec.dtype.dtype:
                operands[label] = operand = convert_input(label, operand, spec.dtype)
            notes += [f"{label}: {note}" for note in operand._notes]
        elif source != spec.dtype.dtype:
            operands[label] = spec
            notes.append(
                f"{label}: {source.name} converted to {spec.dtype}, provided that every value fits"
            )
    return notes


def convert_input(label: str, tensor: Tensor, dtype: DType) -> Tensor:
    """A tensor in its new type, on the same device. A constant is converted once."""

    def converted() -> Tensor:
        try:
            data, _, note = convert(tensor.numpy(), dtype)
        except Error as error:
            hint = f"this call takes it only as {dtype}: bring the values into that range"
            raise InvalidTensorError(f"{label}: {error.detail}", hint) from None
        spec, notes = plain_spec(data.dtype, data.shape), (*tensor._notes, str(note))
        result = wrap(spec, data, memo=tensor._memo and Memo()).to(tensor.device)
        result._notes = notes
        return result

    return converted() if tensor._memo is None else tensor._memo.get(dtype, converted)


def nearest_row(
    kernel: Kernel[Any],
    given: Sequence[DType | None],
    params: ParamValues,
    outputs: Sequence[OutputRequest],
) -> dict[int, DType] | None:
    """The conversions that reach a row, with narrowing as the last resort; None if none do."""
    rows, exact = kernel.rows(params), tuple(given)
    if any(row.inputs == exact and not row.on_request and row.makes(outputs) for row in rows):
        return {}  # the usual case, on every call with a new number
    wider = {narrow: wide for wide, narrow in NARROWER.items() if wide in given}
    is_named = any(want.dtype for want in outputs)
    found = []
    for row in filter(lambda row: row.makes(outputs), rows):
        pairs = enumerate(zip(given, kernel.input_types(row, len(given)), strict=True))
        changes = {i: (old, new) for i, (old, new) in pairs if old and old is not new}
        narrowed = sum(new is NARROWER.get(old) for old, new in changes.values())
        widened = sum(new is wider.get(old) for old, new in changes.values())
        if narrowed + widened == len(changes):
            cost = row.on_request and not is_named, narrowed, widened
            found.append((cost, {i: new for i, (_, new) in changes.items()}))
    return min(found, key=lambda entry: entry[0])[1] if found else None
