"""Operations on the bits of integers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor, Untyped
from transom.errors import InvalidParamsError
from transom.expr.language import Expr, integer_type, where
from transom.ops.elementwise.base import INTEGER_TYPES, Broadcasting, alike
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.sampling import Sampler


class Bitwise(Broadcasting):
    name = "bitwise"
    summary = "And, or, xor, not and shifts of integers, with broadcasting."
    arithmetic = """
        `left_shift` drops the bits that leave the type, and `right_shift` rounds down. A count
        outside 0 to bits - 1 shifts every bit out. `not` inverts a mask of 255 and 0, as compare
        gives; for one of 1 and 0, use `xor` with 1. A call's bool arrays count as masks of 255
        and 0, so the result is true where NumPy's is; in a shift or beside a number, true is 1.
        """
    inputs = (
        Input("a", "The first operand."),
        Input("b", "The second, or the count of a shift; none for `not`.", optional=True),
    )
    params = (
        Choice("op", "The operation.", ("and", "or", "xor", "not", "left_shift", "right_shift")),
    )
    types = alike(*INTEGER_TYPES)
    acl = Acl("NEBitwiseAnd", "20.08", extensions=("Every integer type.", "Shifts."))
    example = {
        "inputs": {"a": {"dtype": "u8", "data": [12, 255]}, "b": {"dtype": "u8", "data": 10}},
        "params": {"op": "and"},
    }

    def input_counts(self, params: ParamValues) -> Sequence[int]:
        return [1 if params["op"] == "not" else 2]

    def adapted(self, request: Request) -> Request:
        words = " ".join(value for value in request.params.values() if isinstance(value, str))
        if "shift" in words.lower() or Untyped in map(type, request.inputs.values()):
            return request
        return replace(request, inputs={k: _as_mask(v) for k, v in request.inputs.items()})

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        if len(inputs) > self.input_counts(params)[0]:
            raise InvalidParamsError("op=not takes no b", "leave it out")
        if len(inputs) < self.input_counts(params)[0]:
            raise InvalidParamsError(f"op={params['op']} needs input b", "give it")
        return super().infer(inputs, params, outputs)

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        a, b, op = inputs[0], inputs[-1], call.params["op"]
        if not op.endswith("shift"):
            return {"and": a & b, "or": a | b, "xor": a ^ b, "not": ~a}[op]
        last = 8 * a.dtype.itemsize - 1
        # No ISA shifts narrower lanes by counts of their own.
        lanes = integer_type(4, signed=a.dtype.bounds[0] < 0) if last < 31 else a.dtype
        value, count = a.to(lanes), b.to(lanes)
        is_past = (count < 0) | (count > last)
        places = where(is_past, last, count)
        if op == "left_shift":
            return where(is_past, 0, value << places).wrap(a.dtype)
        return where(is_past, value >> last >> 1, value >> places).wrap(a.dtype)

    def sample(self, draw: Sampler, types: Types) -> Request:
        request, dtype = super().sample(draw, types), types.inputs[0]
        b = request.inputs.get("b")
        if not (isinstance(b, Tensor) and request.params["op"].endswith("shift")):
            return request
        counts = draw.random.integers(-2, 8 * dtype.itemsize + 2, b.shape)
        near = Tensor(np.asarray(counts).astype(dtype.dtype))
        return replace(request, inputs={**request.inputs, "b": near if draw.chance(0.8) else b})


def _as_mask(operand: Any) -> Any:
    if not (isinstance(operand, Tensor) and operand._was_bool):
        return operand
    mask = Tensor(np.where(operand.numpy(), np.uint8(255), np.uint8(0))).to(operand.device)
    mask._notes = ("bool converted to a mask of 255 and 0",)
    return mask
