"""Types for the numbers and lists that were written without one.

Each takes the type of an operand beside it or a graph's declared one, and otherwise the first type
that the kernel has for it and that holds its values.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.convert import changed
from transom.core.dtypes import NARROWER, DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.scalars import round_to_f32
from transom.core.spec import SMALLEST_SCALE, Spec, TensorSpec, complete
from transom.core.tensor import Tensor, Untyped, plain_spec, wrap
from transom.errors import InvalidTensorError, OutOfRangeError, UnsupportedTypesError, quote
from transom.ops.coercion import nearest_row
from transom.ops.hints import Conversion, Role
from transom.ops.kernel import Kernel, ParamValues, signature, types_of
from transom.ops.real_ranges import output_holding, real_bounds

_WIDE = (DType.S64, DType.F64)
_NARROW = (DType.U32, DType.S16, DType.U16, DType.U8, DType.S8)
_FOR_INTEGERS = (DType.S64, DType.S32, DType.F64, DType.F32, *_NARROW, DType.F16)
_FOR_FLOATS = (DType.F64, DType.F32, DType.F16, DType.S64, DType.S32, *_NARROW)
_SPECS = {dtype: Spec(dtype) for dtype in _FOR_FLOATS}


def type_operands(
    kernel: Kernel[Any], operands: Mapping[str, Operand], request: Request
) -> tuple[dict[str, Tensor], Request]:
    """A tensor for each untyped operand by its label, and the request with what follows of them."""
    untyped = {label: each for label, each in operands.items() if isinstance(each, Untyped)}
    if kernel.declared or not untyped:
        declared = dict(zip(operands, kernel.declared, strict=False))
        return {k: _as_declared(kernel, k, untyped[k], declared[k]) for k in untyped}, request
    params, outputs = kernel.parse(request.params, request.outputs)
    typed = _choose(kernel, operands, untyped, params, outputs)
    types, wanted = {tensor.dtype for tensor in typed.values()}, outputs[0]
    quantized = next((dtype for dtype in types if dtype.is_quantized), None)
    if quantized and wanted.scale is None:
        wanted = _quantized_output(kernel, operands, quantized, wanted)
        named = dict(zip(kernel.outputs, (wanted, *outputs[1:]), strict=True))
        return typed, replace(request, outputs=named)
    is_bare = len(typed) == len(operands) and not wanted.dtype and "policy" not in request.params
    if is_bare and types == {DType.S64}:
        _refuse_overflow(kernel, untyped)
    return typed, request


def _choose(
    kernel: Kernel[Any],
    operands: Mapping[str, Operand],
    untyped: Mapping[str, Untyped],
    params: ParamValues,
    outputs: Sequence[OutputRequest],
) -> dict[str, Tensor]:
    """The operands in the best types that reach a row and hold their values."""
    given = dict(zip(operands, types_of(operands.values()), strict=True))
    is_alone = not any(given[label] for label in operands.keys() - untyped.keys())
    are_whole = all(each.is_whole for each in untyped.values())
    if is_alone and are_whole:
        for label, each in untyped.items():
            if each.dtype.is_float:  # as floats, integers past s64 would give rounded results
                raise UnsupportedTypesError(_misfit(label, each, DType.S64), "write it as a float")

    rows = (kernel.input_types(r, len(given)) for r in kernel.rows(params) if r.makes(outputs))
    places = [place for place, label in enumerate(operands) if label in untyped]
    choices = list(dict.fromkeys(tuple(row[place] for place in places) for row in rows))
    neighbours = _neighbours(kernel, operands)
    models = {
        label: _models({choice[i] for choice in choices}, neighbours[label], are_whole)
        for i, label in enumerate(untyped)
    }
    masks = {each.name for each in kernel.inputs if each.role is Role.MASK}
    models |= {
        k: {DType.U8: _SPECS[DType.U8]} for k in masks & untyped.keys() if untyped[k].is_whole
    }
    orders = [list(each) for each in models.values()]
    choices = [choice for choice in choices if all(map(operator.contains, orders, choice))]
    choices.sort(key=lambda choice: sorted(map(list.index, orders, choice), reverse=True))

    refused = None
    for choice in choices:
        types = dict(zip(untyped, choice, strict=True))
        if nearest_row(kernel, list((given | types).values()), params, outputs) is None:
            continue
        typed = {}
        for label, dtype in types.items():
            flushes = dtype is DType.F32 and DType.F64 not in models[label]  # as narrowing does
            if (tensor := _fit(untyped[label], models[label][dtype], flushes)) is None:
                refused = refused or (label, dtype)
                break
            typed[label] = tensor
        else:
            return typed

    if is_alone and not refused:  # the values are not at fault, and binding says what is
        return {label: Tensor(each) for label, each in untyped.items()}
    own = given | {k: _own_type(each, refused and refused[1]) for k, each in untyped.items()}
    hint = kernel.hint(list(own.values()), params, outputs)
    if refused is None:
        shown = signature([t or DType.S64 for t in own.values()], [w.dtype for w in outputs])
        raise UnsupportedTypesError(f"{kernel.name} does not take {shown}", hint)
    label, dtype = refused
    is_widest = own[label] not in models[label] and NARROWER.get(own[label]) is dtype
    if label in masks and dtype is DType.U8:
        hint = str(Conversion(label, DType.S64, dtype, Role.MASK))
        if any(
            t.is_float for t in kernel.input_types_offered(len(given))[list(given).index(label)]
        ):
            hint += "; or write floats, to have them added"
    elif is_widest or not any(each.dtype is dtype for each in neighbours[label]):
        hint = f"give values that fit {' or '.join(map(str, models[label]))}"
        if dtype.is_float and untyped[label].is_whole:
            hint += ", or write them as floats to have them rounded"
    raise UnsupportedTypesError(_misfit(label, untyped[label], dtype), hint)


def _neighbours(kernel: Kernel[Any], operands: Mapping[str, Operand]) -> dict[str, list[Operand]]:
    """For each operand, those whose type it may take, widest first."""
    # Indices and masks, which are only ever integers, stand apart from the values.
    columns = kernel.input_types_offered(len(operands))
    pixels = {place for place, each in enumerate(kernel.inputs) if each.role is Role.PIXELS}
    kinds = [
        place in pixels or any(t.is_float or t.is_quantized for t in offered)
        for place, offered in enumerate(columns)
    ]
    # A bias counts steps of its product's scales, so the caller has to state those.
    lends_scale = all(each.name != "bias" for each in kernel.inputs)
    groups: dict[bool, dict[DType, Operand]] = {False: {}, True: {}}
    for kind, each, dtype in zip(
        kinds, operands.values(), types_of(operands.values()), strict=True
    ):
        if dtype and not isinstance(each, Untyped) and (lends_scale or not dtype.is_quantized):
            groups[kind].setdefault(dtype, each)
    ranked = [sorted(g.values(), key=lambda each: -each.dtype.itemsize) for g in groups.values()]
    return {label: ranked[kind] for label, kind in zip(operands, kinds, strict=True)}


def _models(
    offered: set[DType], neighbours: Sequence[Operand], are_whole: bool
) -> dict[DType, Operand]:
    """The types to try, best first, each with the operand whose quantization it would have."""
    order = _FOR_INTEGERS if are_whole else _FOR_FLOATS
    free = (_SPECS[dtype] for dtype in order if dtype in _WIDE or DType.S64 not in offered)
    return {each.dtype: each for each in (*neighbours, *free) if each.dtype in offered}


def _own_type(values: Untyped, tried: DType | None) -> DType | None:
    """The type that a hint has to make room for. Whole numbers that met no limit need none."""
    if tried is None and values.is_whole:
        return None
    are_integers = tried is not None and not tried.is_float and not tried.is_quantized
    types = (DType.S32, DType.S64) * are_integers + (DType.F32,)
    return next((t for t in types if _fit(values, _SPECS[t]) is not None), DType.F64)


def _quantized_output(
    kernel: Kernel[Any], operands: Mapping[str, Operand], dtype: DType, wanted: OutputRequest
) -> OutputRequest:
    """The output follows from the values given, and not from all that their type could hold."""
    typed = {k: each for k, each in operands.items() if not isinstance(each, Untyped)}
    specs = {k: TensorSpec(v.dtype, (), v.scale, v.zero_point) for k, v in typed.items()}
    like = next(spec for spec in specs.values() if spec.dtype is dtype)
    if any(spec.scale is None for spec in specs.values()) or wanted.dtype not in (None, dtype):
        return wanted
    bounds = kernel.result_bounds(
        [
            each.bounds if isinstance(each, Untyped) else real_bounds(specs[label])
            for label, each in operands.items()
        ]
    )
    if bounds is None:
        return wanted
    is_default = wanted.dtype is None and wanted.zero_point is None
    asked = wanted._replace(dtype=dtype, is_default=is_default)
    out = output_holding(asked, (), *bounds, like, finest=not kernel.selects)
    return OutputRequest(dtype, out.uniform_scale, out.zero_point, wanted.shape)


def _refuse_overflow(kernel: Kernel[Any], untyped: Mapping[str, Untyped]) -> None:
    """Inputs of one type saturate, but nobody chose the type of these."""
    bounds = kernel.result_bounds([each.bounds for each in untyped.values()])
    for end in bounds or ():
        if not -(2**63) <= end < 2**63:
            raise OutOfRangeError(
                f"{kernel.name} of these numbers can give {end}, which does not fit s64",
                "write them as floats, or give policy=saturate or wrap",
            )


def _as_declared(kernel: Kernel[Any], label: str, values: Untyped, declared: Spec) -> Tensor:
    tensor = _fit(values, declared, flushes=True)
    if tensor is None:
        quantized = declared.dtype.is_quantized
        taken = "bool" if label in kernel.booleans else str(declared.dtype)
        if quantized:
            taken += f" with scale {quote(declared.scale)} and zero point {declared.zero_point}"
        raise InvalidTensorError(
            f"{_misfit(label, values, declared.dtype)}: the graph takes {taken}",
            "give real values in its range, or stored integers with their dtype and scale"
            if quantized
            else "give values of that type",
        )
    return tensor


def _misfit(label: str, values: Untyped, dtype: DType) -> str:
    if values.number is not None:
        return f"{label}: {quote(values.number)} does not fit {dtype}"
    if dtype.is_quantized:
        return f"{label}: the list does not fit {dtype}"
    data = values.numpy()
    return f"{label}: {data[_cast(data, dtype, flushes=False)[1]][0]} does not fit {dtype}"


def _fit(values: Untyped, like: Operand, flushes: bool = False) -> Tensor | None:
    """The values in the type of `like`, if they fit. With `flushes` tiny ones may become 0."""
    key, dtype = (like.dtype, like.scale, like.zero_point, flushes), like.dtype
    if key not in values.forms:  # any number of a graph's nodes may ask
        if dtype.is_quantized:
            values.forms[key] = _fit_quantized(values, like, rounds=flushes)
        else:
            stored, lost = _cast(values.numpy(), dtype, flushes)
            is_huge = values.is_whole and values.dtype.is_float
            fits = not lost.any() and (dtype.is_float or not is_huge)
            values.forms[key] = (
                wrap(plain_spec(dtype.dtype, values.shape), stored) if fits else None
            )
    return values.forms[key]


def _cast(data: HostArray, dtype: DType, flushes: bool) -> tuple[HostArray, HostArray]:
    """The stored values, and which are lost. A float may round, but an integer may not."""
    with np.errstate(all="ignore"):
        stored = data.astype(dtype.dtype, copy=False)
    if not (dtype.is_float and data.dtype.kind == "f"):
        return stored, changed(data, stored)
    lost = np.isinf(stored) != np.isinf(data)
    return stored, lost if flushes else lost | ((stored == 0) != (data == 0))


def _fit_quantized(values: Untyped, like: Operand, rounds: bool) -> Tensor | None:
    """Real values in the quantization of `like`: the nearest steps, or else exact to f32.

    A single number that is none of those steps gets a quantization of its own.
    """
    dtype, data, (low, high) = like.dtype, values.numpy(), like.dtype.bounds
    if not isinstance(like.scale, float):
        return None
    with np.errstate(all="ignore"):
        steps = np.rint(data / like.scale)
        is_exact = np.array_equal(np.float32(steps * like.scale), np.float32(data))
    stored = np.asarray(steps + like.zero_point)
    if np.all((low <= stored) & (stored <= high)) and (rounds or is_exact):
        spec = complete(Spec(dtype, data.shape, like.scale, like.zero_point))
        return wrap(spec, stored.astype(dtype.dtype))
    if rounds or data.size != 1:
        return None
    real = round_to_f32(data.item())
    zero_point = 0 if not dtype.is_asymmetric else low if real > 0 else high
    # Dividing by a power of two is exact, and a large one keeps the range near the value.
    count = (high - low + 1) // (2 if dtype.is_asymmetric else 4)
    if not SMALLEST_SCALE <= (scale := abs(real) / count) < math.inf:
        return None
    own = np.full(data.shape, zero_point + (count if real > 0 else -count), dtype.dtype)
    return Tensor(own, dtype, scale, zero_point)
