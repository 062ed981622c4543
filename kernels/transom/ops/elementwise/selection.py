"""Kernels that choose one of two values for each element."""

from __future__ import annotations

from collections.abc import Sequence

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.errors import InvalidParamsError
from transom.expr.language import Expr, equal, where
from transom.ops import quantization
from transom.ops.elementwise.base import FLOAT_TYPES, Broadcasting, alike
from transom.ops.hints import Role
from transom.ops.kernel import Acl, Bounds, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.quantization import Q8, real
from transom.ops.real_ranges import output_holding, real_bounds, require_finite_reals
from transom.ops.sampling import Sampler


class Where(Broadcasting):
    name = "where"
    summary = "a where the condition is not 0 and b elsewhere, with broadcasting."
    arithmetic = "The chosen value is copied, so a and b must have one quantization."
    inputs = (
        Input("condition", "A mask, such as compare gives.", role=Role.MASK),
        Input("a", "The values where it is not 0."),
        Input("b", "The values where it is 0."),
    )
    types = tuple(Types((DType.U8, t, t), (t,)) for t in DType if t is not DType.QSYMM8_PER_CHANNEL)
    acl = Acl("NESelect", "20.08", extensions=("Broadcasting, by NumPy's rule.",))
    example = {
        "inputs": {
            "condition": {"dtype": "u8", "data": [255, 0]},
            "a": {"dtype": "f32", "data": [1, 2]},
            "b": {"dtype": "f32", "data": 9},
        }
    }

    def infer_output(
        self, inputs: Sequence[TensorSpec], params: ParamValues, wanted: OutputRequest, shape: Shape
    ) -> TensorSpec:
        _, a, b = inputs
        if not a.quantized_like(b):
            raise InvalidParamsError(
                "a and b differ in scale or zero point", "dequantize both of them"
            )
        return wanted.resolve_unchanged(shape, a)

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        condition, a, b = inputs
        return where(equal(condition, 0), b, a)

    def sample(self, draw: Sampler, types: Types) -> Request:
        condition, a, b = self.sample_inputs(draw, types).values()
        mask = Tensor(condition.numpy() * (draw.random.random(condition.shape) < 0.5))
        like_a = Tensor(b.numpy(), a.dtype, a.scale, a.zero_point)
        return Request({"condition": mask, "a": a, "b": like_a})


class Prelu(Broadcasting):
    name = "prelu"
    summary = "x where it is positive and x * slope elsewhere, with broadcasting."
    arithmetic = "Quantized inputs give that of their real values, which is stored as minimum's is."
    inputs = (Input("x", "The values."), Input("slope", "Usually one for each channel."))
    types = alike(*FLOAT_TYPES, *Q8)
    selects = True
    acl = Acl("NEPReluLayer", "20.08")
    example = {
        "inputs": {"x": {"dtype": "f32", "data": [-2, 3]}, "slope": {"dtype": "f32", "data": 0.25}}
    }

    def infer_output(
        self, inputs: Sequence[TensorSpec], params: ParamValues, wanted: OutputRequest, shape: Shape
    ) -> TensorSpec:
        if not inputs[0].dtype.is_quantized:
            return wanted.resolve(shape)
        for spec in inputs:
            require_finite_reals(spec)
        bounds = self.result_bounds([real_bounds(spec) for spec in inputs])
        return output_holding(wanted, shape, *bounds, inputs[0])

    def result_bounds(self, inputs: Sequence[Bounds]) -> Bounds:
        values, slopes = inputs
        ends = [x if x > 0 else x * slope for x in (*values, 0) for slope in slopes]
        return min(ends), max(ends)

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        is_quantized = call.output.dtype.is_quantized
        x, slope = map(real, inputs, call.inputs) if is_quantized else inputs
        result = where(x > 0, x, x * slope)
        return quantization.quantize_half_up(result, call.output) if is_quantized else result
