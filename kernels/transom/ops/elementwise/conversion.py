"""Kernels that change the type of each element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.errors import InvalidParamsError
from transom.expr.language import Expr, checked, equal, parameter
from transom.ops.elementwise.base import PLAIN_TYPES, POLICY, Broadcasting
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.quantization import Q8, quantize, quantize_any, real
from transom.ops.rounding import ROUNDING
from transom.ops.sampling import Sampler


class Quantize(Broadcasting):
    name = "quantize"
    summary = "From f32 to a quantized type, or from one quantization to another."
    arithmetic = """
            f32:        out = sat(rne(x * (1 / so)) + zo)
            quantized:  out = sat(rne(float(q) * (1 / (so / s)) + (zo - z * s / so)))

        Where s / so is more than the output's number of values, that number stands for it.
        With `rounding=onnx`, both are `sat(rne(r / so) + zo)` of the real value r. NaN gives zo,
        and infinities saturate. A per-channel output takes a list of scales and their `axis`.
        """
    inputs = (Input("x", "Real values, or quantized ones to requantize."),)
    params = (ROUNDING,)
    types = tuple(
        Types((x,), (out,), on_request=True)
        for x in (DType.F32, *Q8)
        for out in DType
        if out in (*Q8, DType.QASYMM16) or (out.is_quantized and x.is_float)
    )
    acl = Acl(
        "NEQuantizationLayer",
        "24.11",
        differences=(
            "Huge values saturate; ACL wraps them when the zero point is positive.",
            "Requantizing to qasymm16 keeps the offset's fraction, which ACL rounds first.",
        ),
    )
    example = {
        "inputs": {"x": {"dtype": "f32", "data": [-1, 0, 0.25, 100]}},
        "outputs": {"out": {"dtype": "qasymm8", "scale": 0.1, "zero_point": 128}},
    }

    def infer_output(
        self, inputs: Sequence[TensorSpec], params: ParamValues, wanted: OutputRequest, shape: Shape
    ) -> TensorSpec:
        x, out = inputs[0], wanted.resolve(shape)
        if x.dtype.is_quantized and not all(map(math.isfinite, _factor_and_offset(x, out))):
            raise InvalidParamsError(
                f"going from scale {x.uniform_scale:g} to {out.uniform_scale:g} overflows f32",
                "use scales that lie closer together",
            )
        return out

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        [x], [spec], out, rounding = inputs, call.inputs, call.output, call.params["rounding"]
        if spec.dtype.is_float:
            return quantize_any(x, out, rounding)
        if rounding == "onnx":
            return quantize(real(x, spec), out, rounding)
        factor, offset = map(parameter, _factor_and_offset(spec, out))
        return (x.to(DType.F32) * factor + offset).round_to(out.dtype)

    def sample(self, draw: Sampler, types: Types) -> Request:
        out = types.outputs[0]
        near = draw.choice((0.05, 0.05, 2)) / 256 ** (out.itemsize - 1)
        shape, axis = _sample_channels(draw, out)
        is_per_channel = out is DType.QSYMM8_PER_CHANNEL
        like = draw.tensor(out, shape, axis=axis).spec
        wanted = OutputRequest.like(like) if is_per_channel else draw.output(out, near)
        x = draw.tensor(types.inputs[0], shape)
        return Request({"x": x}, self.sample_params(draw, types), {"out": wanted})


class Dequantize(Broadcasting):
    name = "dequantize"
    summary = "From a quantized type to f32."
    arithmetic = "`float(q - z) * s`, with the scale of the element's channel."
    inputs = (Input("x", "Quantized values."),)
    types = tuple(Types((dtype,), (DType.F32,)) for dtype in DType if dtype.is_quantized)
    acl = Acl("NEDequantizationLayer", "24.11", extensions=("qasymm16.", "Scales on any axis."))
    example = {
        "inputs": {"x": {"dtype": "qasymm8", "scale": 0.5, "zero_point": 3, "data": [0, 3, 255]}}
    }

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        return real(inputs[0], call.inputs[0])

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, axis = _sample_channels(draw, types.inputs[0])
        return Request({"x": draw.tensor(types.inputs[0], shape, axis=axis)})


class Cast(Broadcasting):
    name = "cast"
    summary = "From one unquantized type to another."
    arithmetic = """
        Between integers the value wraps or saturates as `policy` says. A float result is the
        nearest one, with ties to even. A float becomes an integer by truncating toward zero and
        saturating, under either policy; NaN gives 0.

        `refuse` takes s64 to s32 and f64 to f32, and fails if an integer would change or a float
        become infinite. A graph uses it before an input that exists only in 32 bits.
        """
    inputs = (Input("x", "The values to convert."),)
    params = (replace(POLICY, choices=(*POLICY.choices, "refuse")),)
    types = (
        *(
            Types((x,), (out,), when={"policy": POLICY.choices}, on_request=True)
            for x, out in itertools.product(PLAIN_TYPES, repeat=2)
        ),
        *(
            Types((x,), (out,), when={"policy": ("refuse",)}, on_request=True)
            for x, out in ((DType.S64, DType.S32), (DType.F64, DType.F32))
        ),
    )
    fault_hint = "bring the values into that range"
    acl = Acl("NECast", "24.11", extensions=("Every pair of unquantized types.",))
    example = {
        "inputs": {"x": {"dtype": "f32", "data": [-1.5, 2.9, 300]}},
        "outputs": {"out": {"dtype": "u8"}},
    }

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        [x], target = inputs, call.output.dtype
        if call.params["policy"] == "refuse":
            result = x.to(target) if target.is_float else x.wrap(target)
            back = result.to(x.dtype)
            if target.is_float:
                return checked(result, fault=equal(abs(back), math.inf) & (abs(x) < math.inf))
            return checked(result, fault=~equal(back, x))
        wraps = call.params["policy"] == "wrap" and not (x.dtype.is_float or target.is_float)
        return x.wrap(target) if wraps else x.to(target)

    def sample(self, draw: Sampler, types: Types) -> Request:
        params, out = self.sample_params(draw, types), OutputRequest(types.outputs[0])
        x = draw.tensor(types.inputs[0], draw.shape())
        if params["policy"] == "refuse":  # values that pass
            x = Tensor(draw.tensor(types.outputs[0], x.shape).numpy(), x.dtype)
        elif draw.chance(0.6):  # reach the edges of every narrower and wider type
            places = draw.random.integers(
                8 * x.dtype.itemsize * (1 + x.dtype.is_float), size=x.shape
            )
            with np.errstate(over="ignore"):
                moved = np.ldexp(x.numpy(), places) if x.dtype.is_float else x.numpy() >> places
            x = Tensor(np.asarray(moved, x.dtype.dtype))
        return Request({"x": x}, params, {"out": out})


def _sample_channels(draw: Sampler, dtype: DType) -> tuple[Shape, int]:
    if dtype is not DType.QSYMM8_PER_CHANNEL:
        return draw.shape(), -1
    shape = draw.shape(draw.integer(1, 4))
    return shape, draw.integer(0, len(shape) - 1)


def _factor_and_offset(x: TensorSpec, out: TensorSpec) -> tuple[float, float]:
    scale, out_scale = np.float32(x.uniform_scale), np.float32(out.uniform_scale)
    with np.errstate(all="ignore"):
        factor, offset = 1 / (out_scale / scale), out.zero_point - x.zero_point * scale / out_scale
    levels = 256**out.dtype.itemsize
    if factor > levels:  # all but real zero saturates, and a larger offset would lose zo
        return levels, out.zero_point - x.zero_point * levels
    return float(factor), float(offset)
