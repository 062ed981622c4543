"""Mathematical functions of each element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest
from transom.core.spec import TensorSpec
from transom.expr import maths, maths64
from transom.expr.evaluation import apply
from transom.expr.language import (
    Expr,
    checked,
    equal,
    floor,
    integer_type,
    look_up,
    rint,
    sqrt,
    value_type,
    where,
)
from transom.ops import quantization
from transom.ops.elementwise import activation
from transom.ops.elementwise.activation import every_real, tabulate
from transom.ops.elementwise.base import FLOAT_TYPES, INTEGER_TYPES, Binary, Elementwise, alike
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.real_ranges import output_holding

_FUNCTIONS: Mapping[str, Callable[[Expr], Expr]] = {
    "abs": lambda v: abs(v) if v.dtype.is_float else where(v < 0, -v, v),
    "negative": operator.neg,
    "sign": lambda v: where(v > 0, 1, where(v < 0, -1, v + 0)),
    "floor": floor,
    "ceil": lambda v: -floor(-v),
    "round": rint,
    "sqrt": sqrt,
    "reciprocal": lambda v: 1 / v,
    "rsqrt": lambda v: 1 / sqrt(v),
    "exp": maths.exp,
    "log": maths.log,
    "erf": maths.erf,
    "sin": maths.sin,
    "cos": maths.cos,
}
_F64_FUNCTIONS: Mapping[str, Callable[[Expr], Expr]] = {
    **_FUNCTIONS,
    "exp": maths64.exp,
    "log": maths64.log,
    "erf": maths64.erf,
    "sin": maths64.sin,
    "cos": maths64.cos,
}
_HINTS = {name: f"use the activation kernel with function={name}" for name in activation.FUNCTIONS}
_WIDER = {
    dtype: integer_type(2 * dtype.itemsize) for dtype in INTEGER_TYPES if dtype is not DType.S64
}


class Unary(Elementwise[tuple[str, HostArray | None]]):
    """A call's params are the function and, for a quantized input, its table."""

    name = "unary"
    params_have_repr = True
    summary = "A mathematical function of each element, such as sqrt, exp, log, erf or sin."
    arithmetic = """
        `round` sends ties to even, and `rsqrt` is `1 / sqrt(v)` with both roundings. Special
        values are C's; [floats.md](floats.md#functions) has the errors. `sin` and `cos` refuse
        an f64 past 2^40. An integer's `abs` or `negative` is wide enough, or past s64 is refused;
        it wraps in a narrower output that you name.

        A quantized result is `sat(rha(f(real(q)) / so) + zo)`, where NaN gives zo, so the output
        must be named if some input has no finite result.
        """
    inputs = (Input("x", "The values."),)
    params = (Choice("function", "The function to apply.", tuple(_FUNCTIONS), _HINTS),)
    types = (
        *(Types((dtype,), (dtype,)) for dtype in (*FLOAT_TYPES, *quantization.Q8)),
        *(
            Types((t,), (wide,), when={"function": ("abs", "negative")})
            for t, wide in _WIDER.items()
        ),
        *(
            Types((t,), (t,), when={"function": ("abs", "negative", "sign")})
            for t in (DType.S8, DType.S16, DType.S32, DType.S64)
        ),
    )
    acl = Acl("NEElementwiseUnaryLayer", "20.08", extensions=("sign, ceil, erf and cos.",))
    fault_hint = "cast an integer to f64, or take whole turns off an angle"
    example = {"inputs": {"x": {"dtype": "f32", "data": [1, 4]}}, "params": {"function": "sqrt"}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], tuple[str, HostArray | None]]:
        [x], function = inputs, params["function"]
        if not x.dtype.is_quantized:
            return [outputs[0].resolve(x.shape)], (function, None)
        results = apply(_FUNCTIONS[function], every_real(x), output=DType.F32)
        low, high = float(results.min()), float(results.max())
        out = output_holding(outputs[0], x.shape, low, high, like=x)
        return [out], (function, tabulate(np.where(np.isnan(results), 0, results), out))

    def formula(self, call: Call[tuple[str, HostArray | None]], inputs: Sequence[Expr]) -> Expr:
        [x], (function, table) = inputs, call.params
        if table is not None:
            return look_up(table, x)
        functions = _F64_FUNCTIONS if x.dtype is DType.F64 else _FUNCTIONS
        result = functions[function](x.to(value_type(call.output.dtype)))
        if x.dtype is DType.S64 and function != "sign":
            return checked(result, fault=equal(x, x.dtype.bounds[0]))
        return result


class Power(Binary):
    name = "power"
    summary = "Each element of a to the power of b's, with broadcasting."
    arithmetic = (
        "C's `pow`, special values included; [floats.md](floats.md#functions) has its error."
    )
    types = alike(*FLOAT_TYPES)
    acl = Acl("NEElementwisePower", "20.08", extensions=("Negative bases.",))
    example = {"inputs": {"a": {"dtype": "f32", "data": [2, 3]}, "b": {"dtype": "f32", "data": 2}}}

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        power = maths64.power if call.output.dtype is DType.F64 else maths.power
        return power(*inputs)
