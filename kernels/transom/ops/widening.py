"""Running a call in wider types than its operands have."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transom.core.dtypes import DType
from transom.core.request import OutputRequest
from transom.core.spec import TensorSpec
from transom.core.window import Part
from transom.ops.elementwise.conversion import Cast
from transom.ops.operation import Call, Program, Window

_CAST = Cast()


def widened(call: Call[Any], inputs: Sequence[DType], outputs: Sequence[DType]) -> Program | None:
    """The same call on operands of these types, between casts; None if it has those already."""
    given, count = call.inputs + call.outputs, len(call.inputs)
    specs, parts = list(given), list(map(Part, range(len(given))))
    scratch: list[TensorSpec] = []
    before, after = [], []
    for at, (spec, dtype) in enumerate(zip(given, (*inputs, *outputs), strict=True)):
        if dtype is spec.dtype:
            continue
        specs[at], parts[at] = TensorSpec(dtype, spec.shape), Part(len(given) + len(scratch))
        scratch.append(specs[at])
        if at < count:
            before.append(Window(cast_to(spec, dtype), (Part(at),), (parts[at],)))
        else:
            after.append(Window(cast_to(specs[at], spec.dtype), (parts[at],), (Part(at),)))
    if not scratch:
        return None
    wide = replace(call, inputs=tuple(specs[:count]), outputs=tuple(specs[count:]))
    middle = [Window(wide, tuple(parts[:count]), tuple(parts[count:]))]
    return Program(tuple(map(tuple, filter(None, (before, middle, after)))), tuple(scratch))


def cast_to(spec: TensorSpec, dtype: DType) -> Call[Any]:
    """The call that casts a tensor of `spec`."""
    return _CAST.bind([spec], *_CAST.parse({}, {"out": OutputRequest(dtype)}))
