"""The compare kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.expr.language import Expr, equal, parameter, resize_mask, where
from transom.ops.elementwise.base import PLAIN_TYPES, Binary, alike
from transom.ops.elementwise.binary import BROADCASTING, EXAMPLE_INPUTS, MIXED_TYPES
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.quantization import Q8, real
from transom.ops.real_ranges import require_finite_reals
from transom.ops.sampling import Sampler


class Compare(Binary):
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
        for row in (*alike(*PLAIN_TYPES), *MIXED_TYPES, *alike(*Q8, DType.QSYMM16))
    )
    acl = Acl(
        "NEElementwiseComparison",
        "24.11",
        extensions=("Every unquantized type, and qsymm16.", BROADCASTING),
    )
    example = {"inputs": EXAMPLE_INPUTS, "params": {"op": "gt"}}

    def infer_output(
        self, inputs: Sequence[TensorSpec], params: ParamValues, wanted: OutputRequest, shape: Shape
    ) -> TensorSpec:
        for spec in inputs:
            require_finite_reals(spec)
        return wanted.resolve(shape)

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        if call.inputs[0].dtype.is_quantized:
            a, b = map(real, inputs, call.inputs)
        else:
            wider = max((x.dtype for x in inputs), key=lambda dtype: dtype.itemsize)
            a, b = (x.to(wider) for x in inputs)
        # The answer for each way in which two values can relate, so that all six ops share a loop.
        holds = getattr(operator, call.params["op"])
        below, same, above, unordered = (
            parameter(-holds(value, 0), a.bits.dtype) for value in (-1, 0, 1, math.nan)
        )
        unequal = where(b < a, above, unordered) if a.dtype.is_float else above
        return resize_mask(where(a < b, below, where(equal(a, b), same, unequal)), 1).view(DType.U8)

    def sample(self, draw: Sampler, types: Types) -> Request:
        request = super().sample(draw, types)
        if len(set(types.inputs)) == 1 and draw.chance(0.2):  # random operands are seldom equal
            return replace(request, inputs=dict.fromkeys("ab", request.inputs["a"]))
        return request
