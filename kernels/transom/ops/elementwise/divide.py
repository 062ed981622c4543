"""Quotients and remainders."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor
from transom.errors import OutOfRangeError
from transom.expr.language import Expr, checked, equal, parameter, value_type, where
from transom.ops.elementwise.base import FLOAT_TYPES, INTEGER_TYPES, Binary, alike
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.sampling import Sampler

_OPS = ("divide", "floor_divide", "fmod", "mod")
_QUOTIENTS = {t: DType.F32 if t.itemsize <= 2 else DType.F64 for t in INTEGER_TYPES}


class Divide(Binary):
    name = "divide"
    summary = "Element-wise quotient or remainder, with broadcasting."
    arithmetic = """
        A float result is the IEEE quotient, and that is the default for integers too. In an integer
        output, `divide` rounds toward zero and `fmod` is its remainder; `floor_divide` rounds down
        and `mod` is its remainder. A zero divisor and a quotient past the type are refused. If you
        name the output, the first gives 0 and the second wraps.
        """
    params = (Choice("op", "What to compute.", _OPS, default="divide"),)
    types = (
        *(replace(row, when={"op": _OPS[:1]}) for row in alike(*FLOAT_TYPES)),
        *(
            Types(pair, (real,), when={"op": _OPS[:1]})
            for t, real in _QUOTIENTS.items()
            for pair in ((t, t), (t, real), (real, t))
        ),
        *alike(*INTEGER_TYPES),
    )
    acl = Acl("NEElementwiseDivision", "20.08", extensions=("Every unquantized type.", "`op`."))
    example = {"inputs": {"a": {"dtype": "u8", "data": [1, 255]}, "b": {"dtype": "u8", "data": 2}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        return super().infer(inputs, {**params, "refuses": outputs[0].is_default}, outputs)

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        dtype, op = value_type(call.output.dtype), call.params["op"]
        a, b = (x.to(dtype) for x in inputs)
        if dtype.is_float:
            return a / b
        lowest, mask = dtype.bounds[0], a.bits.dtype
        is_zero = equal(b, 0)
        no_result = is_zero | (equal(a, lowest) & equal(b, -1)) if lowest else is_zero
        divisor = where(no_result, 1, b)
        if dtype.itemsize <= 2:  # f32 is exact enough, and has a vector instruction
            quotient = (a.to(DType.F32) / divisor.to(DType.F32)).to(DType.S32).wrap(dtype)
        else:
            quotient = a / divisor
        if lowest:
            remainder = a - quotient * divisor
            floors = parameter(-(op in ("floor_divide", "mod")), mask)
            quotient = quotient + (floors & ((remainder ^ b) < 0) & ~equal(remainder, 0))
        refuses = parameter(-call.params["refuses"], mask)
        if op in ("fmod", "mod"):
            return checked(a - quotient * divisor, fault=refuses & is_zero)
        return checked(where(is_zero, 0, quotient), fault=refuses & no_result)

    def fault(self, call: Call[ParamValues], values: Sequence[Any]) -> OutOfRangeError:
        (a, b), op, dtype = values, call.params["op"], call.output.dtype
        if b == 0:
            return OutOfRangeError(
                f"{op} of {a} and 0 divides by zero",
                "leave out zero divisors, or name the output's type to get 0 for them",
            )
        wider = "" if dtype is DType.S64 else "cast a and b to s64, or "
        return OutOfRangeError(
            f"{op} of {a} and {b} does not fit {dtype}", f"{wider}name the output's type to wrap"
        )

    def sample(self, draw: Sampler, types: Types) -> Request:
        request = super().sample(draw, types)
        b = request.inputs["b"]
        assert isinstance(b, Tensor)
        if b.dtype.is_float or draw.chance(0.3):
            return request
        places = draw.random.integers(8 * b.dtype.itemsize, size=b.shape).astype(b.dtype.dtype)
        return replace(request, inputs={**request.inputs, "b": Tensor(np.asarray(b) >> places)})
