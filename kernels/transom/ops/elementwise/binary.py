"""The element-wise kernels of two inputs, other than `add`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.elementwise.base import (
    WIDENING_TYPES,
    Arithmetic,
    Binary,
    Overflow,
    alike,
    broadcast_shapes,
)
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.sampling import Sampler

Q8 = (DType.QASYMM8, DType.QASYMM8_SIGNED)
_OPERANDS = {
    "a": {"dtype": "u8", "data": [[1, 2, 3], [250, 251, 252]]},
    "b": {"dtype": "u8", "data": [2, 2, 2]},
}
_FIXED_POINT = "ACL 24.11 computes 8-bit quantized values in fixed point, which can be off by one."
_BROADCASTING = "Broadcasting for every type combination, up to rank 8."


class Subtract(Arithmetic):
    name = "subtract"
    summary = "Element-wise difference, with broadcasting."
    arithmetic = """
        Integers give the exact difference, wrapped or saturated as `policy` says. f32 gives the
        IEEE difference. Quantized types always saturate, and round `a`'s product only:

            out = quantize(fma(-float(qb - zb), sb, float(qa - za) * sa))
        """
    types = (
        *alike(DType.U8),
        *WIDENING_TYPES,
        *alike(DType.S16, DType.S32, DType.U32, DType.F32, *Q8),
    )
    acl = Acl(
        "NEArithmeticSubtraction",
        "24.11; 20.08 for quantized types",
        differences=(_FIXED_POINT, "policy=wrap saturates quantized types; ACL refuses it."),
        extensions=("u32.", _BROADCASTING),
    )
    example = {"inputs": _OPERANDS, "outputs": {"out": {"dtype": "s16"}}}

    def reference(self, call: Call[Overflow], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (a, b), (a_spec, b_spec), out = inputs, call.inputs, call.output
        if out.dtype.is_float:
            return [a - b]
        if out.dtype.is_quantized:
            difference = arithmetic.fma(
                -arithmetic.centred(b, b_spec), b_spec.uniform_scale, arithmetic.real(a, a_spec)
            )
            return [arithmetic.quantize(difference, out)]
        return [self.narrow(a.astype(np.int64) - b, call)]


class Multiply(Arithmetic):
    name = "multiply"
    summary = "Element-wise product, with broadcasting."
    arithmetic = """
        Integers give the exact product, wrapped or saturated as `policy` says. f32 gives the IEEE
        product. Quantized types always saturate:

            out = quantize((float(qa - za) * sa) * (float(qb - zb) * sb))
        """
    types = (*alike(DType.U8), *WIDENING_TYPES, *alike(DType.S16, DType.S32, DType.F32, *Q8))
    acl = Acl(
        "NEPixelWiseMultiplication",
        "24.11; 20.08 for quantized types",
        differences=(_FIXED_POINT, "There is no scale factor; it is always 1."),
        extensions=(_BROADCASTING,),
    )
    example = {"inputs": _OPERANDS, "params": {"policy": "wrap"}}

    def infer_output(self, inputs: Sequence[TensorSpec], wanted: OutputRequest) -> TensorSpec:
        for spec in inputs:
            arithmetic.require_finite_reals(spec)
        return super().infer_output(inputs, wanted)

    def reference(self, call: Call[Overflow], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (a, b), out = inputs, call.output
        if out.dtype.is_float:
            return [a * b]
        if out.dtype.is_quantized:
            return [arithmetic.quantize(operator.mul(*_reals(call, inputs)), out)]
        return [self.narrow(a.astype(np.int64) * b, call)]


class Extremum(Binary[None]):
    """The smaller or the larger of two values."""

    arithmetic = """
        For f32 a NaN wins, and -0 is below +0. Quantized inputs are compared by their real values,
        `float(q - z) * s`, and the chosen one, r, is stored with ties going up:

            out = sat(floor(r * (1 / so) + (zo + 0.5)))
        """
    types = alike(DType.U8, DType.S16, DType.S32, DType.F32, *Q8)
    example = {"inputs": _OPERANDS}

    def __init__(self, name: str, choose: Callable[[Any, Any], HostArray], function: str) -> None:
        self.name = name
        self.summary = f"Element-wise {name}, with broadcasting."
        self.acl = Acl(
            function,
            "24.11",
            differences=("Negative signed results round like the rest; ACL truncates them.",),
            extensions=("u8.", _BROADCASTING),
        )
        self._choose = choose

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        return [self.infer_output(inputs, outputs[0])], None

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        chosen, out = self._choose(*_reals(call, inputs)), call.output
        if not out.dtype.is_quantized:
            return [chosen]
        steps = chosen * f32(arithmetic.reciprocal_scale(out)) + f32(out.zero_point + 0.5)
        return [arithmetic.saturate(np.floor(steps), out.dtype)]


MINIMUM = Extremum("minimum", arithmetic.minimum, "NEElementwiseMin")
MAXIMUM = Extremum("maximum", arithmetic.maximum, "NEElementwiseMax")


@dataclass(frozen=True, slots=True)
class Comparison:
    op: str
    """eq, ne, lt, le, gt or ge."""


class Compare(Binary[Comparison]):
    name = "compare"
    summary = "Element-wise comparison to a mask of 255 and 0, with broadcasting."
    arithmetic = """
        255 where `a op b` holds, and 0 elsewhere. Floats compare as IEEE says: the zeros are
        equal, and only `ne` holds with a NaN. Quantized inputs compare by their real values,
        `float(q - z) * s`.
        """
    params = (Choice("op", "The comparison.", ("eq", "ne", "lt", "le", "gt", "ge")),)
    types = tuple(
        Types(row.inputs, (DType.U8,))
        for row in alike(
            DType.U8, DType.S16, DType.S32, DType.U32, DType.F16, DType.F32, *Q8, DType.QSYMM16
        )
    )
    acl = Acl("NEElementwiseComparison", "24.11", extensions=("u32 and qsymm16.", _BROADCASTING))
    example = {"inputs": _OPERANDS, "params": {"op": "gt"}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Comparison]:
        out = outputs[0].resolve(broadcast_shapes(inputs[0].shape, inputs[1].shape))
        return [out], Comparison(params["op"])

    def reference(self, call: Call[Comparison], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        holds = getattr(operator, call.params.op)(*_reals(call, inputs))
        return [np.where(holds, np.uint8(255), np.uint8(0))]

    def sample(self, draw: Sampler, types: Types) -> Request:
        request = super().sample(draw, types)
        if draw.chance(0.2):  # random operands are seldom equal
            return replace(request, inputs=dict.fromkeys("ab", request.inputs["a"]))
        return request


def _reals(call: Call[Any], inputs: Sequence[HostArray]) -> list[HostArray]:
    return [
        arithmetic.real(values, spec) if spec.dtype.is_quantized else values
        for values, spec in zip(inputs, call.inputs, strict=True)
    ]
