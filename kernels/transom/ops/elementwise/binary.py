"""Sums, differences, products and extremes of two inputs."""

from __future__ import annotations

import itertools
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from transom.core.dtypes import DType
from transom.core.request import OutputRequest
from transom.core.spec import Shape, TensorSpec
from transom.expr import language
from transom.expr.language import Expr, checked, fma, parameter, value_type, where
from transom.ops import quantization
from transom.ops.elementwise.base import PLAIN_TYPES, POLICY, Binary, alike
from transom.ops.kernel import Acl, Bounds, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.quantization import Q8, centred, quantize, real
from transom.ops.real_ranges import (
    output_holding,
    real_bounds,
    require_finite_ratio,
    require_finite_reals,
)
from transom.ops.rounding import ROUNDING

EXAMPLE_INPUTS = {
    "a": {"dtype": "u8", "data": [[1, 2, 3], [250, 251, 252]]},
    "b": {"dtype": "u8", "data": [3, 4, 5]},
}
BROADCASTING = "Broadcasting for every type combination, up to rank 8."
MIXED_TYPES = tuple(
    Types(pair, (wide,))
    for narrow, wide in ((DType.U8, DType.S16), (DType.S32, DType.S64), (DType.F32, DType.F64))
    for pair in ((narrow, wide), (wide, narrow))
)
"""The pairs of unlike types that are taken, each with the one that holds both."""

_FIXED_POINT = "ACL 24.11 computes 8-bit quantized values in fixed point, which can be off by one."
_ARITHMETIC_TYPES = (
    *alike(*PLAIN_TYPES),
    Types((DType.U8, DType.U8), (DType.S16,)),
    *(Types(row.inputs, (DType.S32,), when={"policy": ("saturate",)}) for row in MIXED_TYPES[:2]),
    *MIXED_TYPES,
    *alike(*Q8, DType.QSYMM16),
)
_RULES = """
        Integers of one type give the exact {0}, saturated or wrapped as `policy` says. Under
        `saturate`, u8 with s16 gives s32, and s32 with s64 refuses a result past s64. Floats give
        the IEEE {0} and keep subnormals. Quantized types always saturate, which the default
        output never needs to:
        """
_ONNX = """
        With `rounding=onnx`, `out = sat(rne((real(a) {0} real(b)) / so) + zo)`.
        """


class _OnReals(Binary):
    """A kernel that computes on the real values of quantized inputs."""

    exact: Callable[[Any, Any], Any]
    """What it does to two numbers."""

    def result_bounds(self, inputs: Sequence[Bounds]) -> Bounds:
        corners = list(itertools.starmap(self.exact, itertools.product(*inputs)))
        return min(corners), max(corners)

    def infer_output(
        self, inputs: Sequence[TensorSpec], params: ParamValues, wanted: OutputRequest, shape: Shape
    ) -> TensorSpec:
        if not (wanted.dtype and wanted.dtype.is_quantized):
            return wanted.resolve(shape)
        bounds = self.result_bounds([real_bounds(spec) for spec in inputs])
        out = output_holding(wanted, shape, *bounds, inputs[0])
        for spec in inputs:
            require_finite_ratio(spec, out)
            if self.name == "multiply" or params["rounding"] == "onnx":  # or NaN could arise
                require_finite_reals(spec)
        return out


class Arithmetic(_OnReals):
    """A binary kernel with an overflow policy."""

    params = (POLICY, ROUNDING)
    types = _ARITHMETIC_TYPES
    example = {"inputs": EXAMPLE_INPUTS, "params": {"policy": "saturate"}}
    fault_hint = "cast both inputs to f64; or to s64, so that policy applies"
    saturating: Callable[[Expr, Expr], Expr]
    overflows: Callable[[Expr, Expr], Expr]

    @abstractmethod
    def on_reals(self, a: Expr, b: Expr, a_spec: TensorSpec, b_spec: TensorSpec) -> Expr:
        """The real result for quantized inputs, with ACL's roundings."""

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        out, rounding = call.output, call.params["rounding"]
        if out.dtype.is_quantized and rounding == "onnx":
            return quantize(self.exact(*map(real, inputs, call.inputs)), out, rounding)
        if out.dtype.is_quantized:
            return quantize(self.on_reals(inputs[0], inputs[1], *call.inputs), out)
        a, b = (x.to(value_type(out.dtype)) for x in inputs)
        result: Expr = self.exact(a, b)
        if not self.limits(call):
            return result
        if _refuses_overflow(call.inputs):
            return checked(result, fault=self.overflows(a, b))
        return self.saturating(a, b)

    def limits(self, call: Call[ParamValues]) -> bool:
        """Whether an unquantized result might leave its type, and may not wrap."""
        if call.output.dtype.is_float or call.params["policy"] == "wrap":
            return False
        if call.inputs[0].dtype.is_quantized:  # a product of stored values, which fits
            return False
        low, high = self.result_bounds([real_bounds(spec) for spec in call.inputs])
        lowest, highest = call.output.dtype.bounds
        return low < lowest or high > highest


class Add(Arithmetic):
    name = "add"
    summary = "Element-wise sum, with broadcasting."
    arithmetic = f"""{_RULES.format("sum")}
            out = quantize(fma(float(qa - za), sa, float(qb - zb) * sb))
        {_ONNX.format("+")}"""
    acl = Acl(
        "NEArithmeticAddition",
        "20.08",
        differences=(
            "Every element gets the vector lane's arithmetic; ACL rounds the end of a row "
            "differently, and swaps the operands' roles when a is broadcast.",
            _FIXED_POINT,
        ),
        extensions=("Every unquantized type.", BROADCASTING),
    )
    exact = staticmethod(operator.add)
    saturating = staticmethod(language.add_saturating)
    overflows = staticmethod(language.add_overflows)

    def on_reals(self, a: Expr, b: Expr, a_spec: TensorSpec, b_spec: TensorSpec) -> Expr:
        return fma(centred(a, a_spec), parameter(a_spec.uniform_scale), real(b, b_spec))


class Subtract(Arithmetic):
    name = "subtract"
    summary = "Element-wise difference, with broadcasting."
    arithmetic = f"""{_RULES.format("difference")}
            out = quantize(fma(-float(qb - zb), sb, float(qa - za) * sa))
        {_ONNX.format("-")}"""
    acl = Acl(
        "NEArithmeticSubtraction",
        "24.11; 20.08 for quantized types",
        differences=(_FIXED_POINT, "policy=wrap saturates quantized types; ACL refuses it."),
        extensions=("Every unquantized type.", BROADCASTING),
    )
    example = {"inputs": EXAMPLE_INPUTS, "outputs": {"out": {"dtype": "s16"}}}
    exact = staticmethod(operator.sub)
    saturating = staticmethod(language.subtract_saturating)
    overflows = staticmethod(language.subtract_overflows)

    def on_reals(self, a: Expr, b: Expr, a_spec: TensorSpec, b_spec: TensorSpec) -> Expr:
        return fma(centred(b, b_spec), parameter(-b_spec.uniform_scale), real(a, a_spec))


class Multiply(Arithmetic):
    name = "multiply"
    summary = "Element-wise product, with broadcasting."
    arithmetic = f"""{_RULES.format("product")}
            out = quantize((float(qa - za) * sa) * (float(qb - zb) * sb))
        {_ONNX.format("*")}
        On request, qsymm16 gives `qa * qb` as s32.
        """
    types = (*_ARITHMETIC_TYPES, Types((DType.QSYMM16,) * 2, (DType.S32,), on_request=True))
    acl = Acl(
        "NEPixelWiseMultiplication",
        "24.11; 20.08 for quantized types",
        differences=(_FIXED_POINT, "There is no scale factor; it is always 1."),
        extensions=("Every unquantized type.", BROADCASTING),
    )
    exact = staticmethod(operator.mul)
    saturating = staticmethod(language.multiply_saturating)
    overflows = staticmethod(language.multiply_overflows)

    def on_reals(self, a: Expr, b: Expr, a_spec: TensorSpec, b_spec: TensorSpec) -> Expr:
        return real(a, a_spec) * real(b, b_spec)


class Extremum(_OnReals):
    """The smaller or the larger of two values."""

    arithmetic = """
        Of floats a NaN wins, and -0 is below +0. Quantized inputs are compared by their real
        values, `float(q - z) * s`, and the chosen one, r, is stored with ties going up:

            out = sat(floor(r * (1 / so) + (zo + 0.5)))

        With `rounding=onnx`, `out = sat(rne(r / so) + zo)`.
        """
    params = (ROUNDING,)
    selects = True
    types = (*alike(*PLAIN_TYPES), *MIXED_TYPES, *alike(*Q8))
    example = {"inputs": EXAMPLE_INPUTS}

    def __init__(self, *, largest: bool) -> None:
        self.name, self.exact = ("maximum", max) if largest else ("minimum", min)
        self.summary = f"Element-wise {self.name}, with broadcasting."
        self.acl = Acl(
            "NEElementwiseMax" if largest else "NEElementwiseMin",
            "24.11",
            differences=("Negative signed results round like the rest; ACL truncates them.",),
            extensions=("Every unquantized type.", BROADCASTING),
        )
        self._largest = largest

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        out = call.output
        if not out.dtype.is_quantized:
            choose = language.maximum if self._largest else language.minimum
            return choose(*(x.to(value_type(out.dtype)) for x in inputs))
        a, b = map(real, inputs, call.inputs)
        chosen = where(a > b if self._largest else a < b, a, b)
        if call.params["rounding"] == "onnx":
            return quantize(chosen, out, "onnx")
        return quantization.quantize_half_up(chosen, out)


def _refuses_overflow(inputs: Sequence[TensorSpec]) -> bool:
    """Only inputs of one type saturate by default, and s32 with s64 has no wider type to go to."""
    return {spec.dtype for spec in inputs} == {DType.S32, DType.S64}
