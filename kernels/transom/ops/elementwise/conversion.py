"""Kernels that change the type of each element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transom.core.dtypes import BY_STORAGE, DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor
from transom.errors import InvalidParamsError
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.elementwise.base import POLICY, Elementwise, Overflow
from transom.ops.elementwise.binary import Q8
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.sampling import Sampler


@dataclass(frozen=True, slots=True)
class Quantization:
    """The finite f32 constants of `quantize`.

    From f32:  sat(rne(x * factor) + offset), where offset is the zero point, which NaN gives.
    From q8:   sat(rne(float(q) * factor + offset)), on the stored q.
    """

    factor: float
    offset: float


class Quantize(Elementwise[Quantization]):
    name = "quantize"
    summary = "From f32 to a quantized type, or from one quantization to another."
    arithmetic = """
            f32:        out = sat(rne(x * (1 / so)) + zo)
            quantized:  out = sat(rne(float(q) * (1 / (so / s)) + (zo - z * s / so)))

        NaN gives zo, and infinities saturate.
        """
    inputs = (Input("x", "Real values, or quantized ones to requantize."),)
    types = tuple(
        Types((x,), (out,), on_request=True)
        for x in (DType.F32, *Q8)
        for out in (*Q8, DType.QASYMM16)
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

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Quantization]:
        x, out = inputs[0], outputs[0].resolve(inputs[0].shape)
        if x.dtype.is_float:
            return [out], Quantization(arithmetic.reciprocal_scale(out), out.zero_point)
        scale, out_scale = f32(x.uniform_scale), f32(out.uniform_scale)
        with np.errstate(all="ignore"):
            factor = f32(1) / (out_scale / scale)
            offset = f32(out.zero_point) - f32(x.zero_point) * scale / out_scale
        if not math.isfinite(factor) or not math.isfinite(offset):
            raise InvalidParamsError(
                f"going from scale {scale:g} to {out_scale:g} overflows f32",
                "use scales that lie closer together",
            )
        return [out], Quantization(float(factor), float(offset))

    def reference(
        self, call: Call[Quantization], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        if call.inputs[0].dtype.is_float:
            return [arithmetic.quantize_real(inputs[0], call.output)]
        steps = inputs[0].astype(f32) * f32(call.params.factor) + f32(call.params.offset)
        return [arithmetic.saturate(np.rint(steps), call.output.dtype)]

    def sample(self, draw: Sampler, types: Types) -> Request:
        out = types.outputs[0]
        near = draw.choice((0.05, 0.05, 2)) / 256 ** (out.itemsize - 1)
        x = draw.tensor(types.inputs[0], draw.shape())
        return Request({"x": x}, outputs={"out": draw.output(out, near)})


class Dequantize(Elementwise[None]):
    name = "dequantize"
    summary = "From a quantized type to f32."
    arithmetic = "`float(q - z) * s`, with the scale of the element's channel."
    inputs = (Input("x", "Quantized values."),)
    types = tuple(Types((dtype,), (DType.F32,)) for dtype in DType if dtype.is_quantized)
    acl = Acl("NEDequantizationLayer", "24.11", extensions=("qasymm16.", "Scales on any axis."))
    example = {
        "inputs": {"x": {"dtype": "qasymm8", "scale": 0.5, "zero_point": 3, "data": [0, 3, 255]}}
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        return [outputs[0].resolve(inputs[0].shape)], None

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        spec = call.inputs[0]
        shape = [size if axis == spec.axis else 1 for axis, size in enumerate(spec.shape)]
        return [arithmetic.centred(inputs[0], spec) * spec.scales.reshape(shape)]

    def sample(self, draw: Sampler, types: Types) -> Request:
        per_channel = types.inputs[0] is DType.QSYMM8_PER_CHANNEL
        shape = draw.shape(draw.integer(1, 4) if per_channel else None)
        axis = draw.integer(0, len(shape) - 1) if per_channel else -1
        return Request({"x": draw.tensor(types.inputs[0], shape, axis=axis)})


class Cast(Elementwise[Overflow]):
    name = "cast"
    summary = "From one unquantized type to another."
    arithmetic = """
        Between integers the value wraps or saturates as `policy` says. A float result is the
        nearest one, with ties to even. A float becomes an integer by truncating toward zero and
        saturating, under either policy; NaN gives 0.
        """
    inputs = (Input("x", "The values to convert."),)
    params = (POLICY,)
    types = tuple(
        Types((x,), (out,), on_request=True)
        for x in BY_STORAGE.values()
        for out in BY_STORAGE.values()
        if DType.F64 not in (x, out)
    )
    acl = Acl("NECast", "24.11", extensions=("Every pair of unquantized types.",))
    example = {
        "inputs": {"x": {"dtype": "f32", "data": [-1.5, 2.9, 300]}},
        "outputs": {"out": {"dtype": "u8"}},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Overflow]:
        saturate = params["policy"] == "saturate" or inputs[0].dtype.is_float
        return [outputs[0].resolve(inputs[0].shape)], Overflow(saturate)

    def reference(self, call: Call[Overflow], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        x, target = inputs[0], call.output.dtype
        if target.is_float or not call.params.saturate:
            return [x.astype(target.dtype)]
        if x.dtype.kind != "f":
            return [arithmetic.saturate(x, target)]
        low, high = target.bounds
        whole = np.trunc(np.where(np.isnan(x), 0, x).astype(np.float64))
        above = whole >= high + 1  # f64 holds this bound exactly, but not s64's `high`
        inside = np.where(above, 0, np.maximum(whole, low)).astype(target.dtype)
        return [np.where(above, target.dtype.type(high), inside)]

    def sample(self, draw: Sampler, types: Types) -> Request:
        x = draw.tensor(types.inputs[0], draw.shape())
        if draw.chance(0.6):  # reach the edges of every narrower and wider type
            places = draw.random.integers(
                8 * x.dtype.itemsize * (1 + x.dtype.is_float), size=x.shape
            )
            with np.errstate(over="ignore"):
                moved = np.ldexp(x.numpy(), places) if x.dtype.is_float else x.numpy() >> places
            x = Tensor(np.asarray(moved, x.dtype.dtype))
        params = {"policy": draw.choice(POLICY.choices)}
        return Request({"x": x}, params, {"out": OutputRequest(types.outputs[0])})
