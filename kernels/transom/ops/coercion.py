"""Giving inputs the types that a kernel takes, where that is done without being asked.

A bare number takes the type of the operand beside it. s64 and f64 are narrowed where no row takes
them, and s32 and f32 are widened to join them. Nothing else is converted.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from transom.core.cache import Memo
from transom.core.convert import convert
from transom.core.dtypes import DType
from transom.core.request import Operand, OutputRequest
from transom.core.scalars import round_to_f32
from transom.core.spec import SMALLEST_SCALE, Spec, TensorSpec
from transom.core.tensor import Number, Tensor, plain_spec, wrap
from transom.errors import Error, InvalidTensorError, UnsupportedTypesError, quote
from transom.ops.kernel import Kernel, ParamValues, types_of

_NARROWER: Mapping[DType | None, DType] = {DType.S64: DType.S32, DType.F64: DType.F32}


def conversions(
    kernel: Kernel[Any],
    given: Sequence[DType | None],
    params: ParamValues,
    outputs: Sequence[OutputRequest],
) -> dict[int, DType]:
    """The new type of each input that needs one, by position."""
    if _NARROWER.keys().isdisjoint(given):
        return {}
    if not kernel.declared:
        return _nearest_row(kernel, given, params, outputs) or {}
    pairs = enumerate(zip(given, kernel.declared, strict=True))
    return {i: spec.dtype for i, (old, spec) in pairs if _NARROWER.get(old) is spec.dtype}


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


def type_numbers(
    kernel: Kernel[Any],
    operands: Mapping[str, Operand],
    params: ParamValues,
    outputs: Sequence[OutputRequest],
) -> dict[str, Tensor]:
    """A tensor for each bare number among the operands, by its label."""
    numbers = {label: each.value for label, each in operands.items() if isinstance(each, Number)}
    if kernel.declared or not numbers:
        declared = dict(zip(operands, kernel.declared, strict=False))
        return {label: _as_declared(label, numbers[label], declared[label]) for label in numbers}

    given = dict(zip(operands, types_of(operands.values()), strict=True))

    def types_with(dtype: DType) -> list[DType | None]:
        return list((given | dict.fromkeys(numbers, dtype)).values())

    def fitted(like: Operand) -> dict[str, Tensor]:
        tensors = {label: t for label in numbers if (t := _fit(numbers[label], like)) is not None}
        return tensors if len(tensors) == len(numbers) else {}

    others = [each for label, each in operands.items() if given[label] and label not in numbers]
    are_floats = not others and float in map(type, numbers.values())
    wide = [DType.F64] if are_floats else [DType.S64, DType.F64]
    named = [want.dtype for want in outputs if want.dtype and not want.dtype.is_quantized]
    candidates = [*others, *(plain_spec(dtype.dtype, ()) for dtype in wide + named)]
    for like in candidates:
        if _nearest_row(kernel, types_with(like.dtype), params, outputs) is None:
            continue
        if found := fitted(like):
            return found
        if not others:
            break  # integers past s64 must not become floats, whose sum would round
    if found := fitted(candidates[0]):
        return found  # the numbers are not at fault, and binding says what is

    first = candidates[0]
    label = next(label for label in numbers if _fit(numbers[label], first) is None)
    integers = [] if first.dtype.is_float or first.dtype.is_quantized else [DType.S32, DType.S64]
    own = next((t for t in (*integers, DType.F32, DType.F64) if others and fitted(Spec(t))), None)
    raise UnsupportedTypesError(
        f"{label}: {quote(numbers[label])} does not fit {first.dtype}",
        kernel.hint(types_with(own), params, outputs) if own else "write it as a float",
    )


def _nearest_row(
    kernel: Kernel[Any],
    given: Sequence[DType | None],
    params: ParamValues,
    outputs: Sequence[OutputRequest],
) -> dict[int, DType] | None:
    """The conversions that reach a row, with narrowing as the last resort; None if none do."""
    rows, exact = kernel.rows(params), tuple(given)
    if any(row.inputs == exact and not row.on_request and row.makes(outputs) for row in rows):
        return {}  # the usual case, on every call with a new number
    wider = {narrow: wide for wide, narrow in _NARROWER.items() if wide in given}
    is_named = any(want.dtype for want in outputs)
    found = []
    for row in filter(lambda row: row.makes(outputs), rows):
        pairs = enumerate(zip(given, kernel.input_types(row, len(given)), strict=True))
        changes = {i: (old, new) for i, (old, new) in pairs if old and old is not new}
        narrowed = sum(new is _NARROWER.get(old) for old, new in changes.values())
        widened = sum(new is wider.get(old) for old, new in changes.values())
        if narrowed + widened == len(changes):
            cost = row.on_request and not is_named, narrowed, widened
            found.append((cost, {i: new for i, (_, new) in changes.items()}))
    return min(found, key=lambda entry: entry[0])[1] if found else None


def _as_declared(label: str, value: float, declared: Spec) -> Tensor:
    quantized = declared.dtype.is_quantized
    tensor = _nearest_step(value, declared) if quantized else _fit(value, declared)
    if tensor is None:
        raise InvalidTensorError(
            f"{label}: {quote(value)} does not fit {declared!r}, which the graph takes",
            "give a value of that type",
        )
    return tensor


def _fit(value: float, like: Operand) -> Tensor | None:
    """A number in the type of `like`. A float may round, but not to zero or to infinity."""
    dtype = like.dtype
    if dtype.is_quantized:
        return _fit_quantized(value, like)
    if dtype.is_float:
        with np.errstate(over="ignore"):
            stored = float(dtype.dtype.type(value))
        if isinstance(value, int) and abs(value) <= 2**63:
            fits = stored == value
        else:
            fits = math.isinf(stored) == math.isinf(value) and bool(stored) == bool(value)
    else:
        fits = dtype.bounds[0] <= value <= dtype.bounds[1] and value == int(value)
    return wrap(plain_spec(dtype.dtype, ()), np.array(value, dtype.dtype)) if fits else None


def _fit_quantized(value: float, like: Operand) -> Tensor | None:
    """A real value, exact to f32: in the quantization of `like`, or else in one of its own."""
    real, dtype = round_to_f32(value), like.dtype
    shared = _nearest_step(value, like)
    if shared is not None:
        steps = shared.numpy().item() - shared.zero_point
        if round_to_f32(steps * shared.spec.uniform_scale) == real:
            return shared
    low, high = dtype.bounds
    zero_point = 0 if not dtype.is_asymmetric else low if real > 0 else high
    # Dividing by a power of two is exact, and a large one keeps the range near the value.
    steps = (high - low + 1) // (2 if dtype.is_asymmetric else 4)
    scale = abs(real) / steps
    if not SMALLEST_SCALE <= scale < math.inf or dtype is DType.QSYMM8_PER_CHANNEL:
        return None
    return Tensor(zero_point + (steps if real > 0 else -steps), dtype, scale, zero_point)


def _nearest_step(value: float, like: Operand) -> Tensor | None:
    """A real value in the quantization of `like`, unless it is out of range or would become 0."""
    if not isinstance(like.scale, float) or not math.isfinite(value / like.scale):
        return None
    steps, (low, high) = round(value / like.scale), like.dtype.bounds
    if not low <= steps + like.zero_point <= high or bool(steps) != bool(value):
        return None
    return Tensor(steps + like.zero_point, like.dtype, like.scale, like.zero_point)
