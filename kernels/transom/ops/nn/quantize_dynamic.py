"""The quantize_dynamic kernel: a pass that finds the scale and zero point, and then a formula."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.core.window import Part
from transom.expr.language import Expr, add_saturating, equal, where
from transom.ops.elementwise.base import Map
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Operation, Program, Window
from transom.ops.sampling import Sampler

_SCALE, _ZERO_POINT = TensorSpec(DType.F32, ()), TensorSpec(DType.U8, ())


class QuantizeDynamic(Kernel[None]):
    name = "quantize_dynamic"
    summary = "Floats to bytes, with a scale and zero point that are fitted to the values."
    arithmetic = """
        lo and hi are the extremes of 0 and all finite x. In f32:

            scale = (hi - lo) / 255, or 1 if that is 0
            zero_point = sat(rne(-lo / scale))
            out = sat(rne(x / scale) + zero_point), and zero_point for a NaN

        Where hi - lo would overflow, both are halved first. A call has one scale, so it is never
        batched with another caller's or split among devices.
        """
    inputs = (Input("x", "The values."),)
    outputs = ("out", "scale", "zero_point")
    types = tuple(Types((t,), (DType.U8, DType.F32, DType.U8)) for t in (DType.F32, DType.F16))
    acl = Acl("none; it is ONNX's DynamicQuantizeLinear", "24.11")
    example = {"inputs": {"x": {"dtype": "f32", "data": [-1, 0, 0.5, 4.1]}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        out, scale, zero_point = outputs
        return [out.resolve(inputs[0].shape), scale.resolve(()), zero_point.resolve(())], None

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        return self.lower(call).reference(call, inputs)

    def ops(self, call: Call[None]) -> int:
        return 6 * call.output.size

    def lower(self, call: Call[None]) -> Program:
        (fit, apply), (x, out, *fitted) = _steps(call.inputs[0]), map(Part, range(4))
        return Program(((Window(fit, (x,), (*fitted,)),), (Window(apply, (x, *fitted), (out,)),)))

    def sample(self, draw: Sampler, types: Types) -> Request:
        return Request({"x": draw.tensor(types.inputs[0], draw.shape(), tame=draw.chance(0.4))})


class FitQuantization(Operation[None]):
    """x -> its scale and zero point."""

    name = "quantize_dynamic_fit"

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        [x], f32 = inputs, np.float32
        finite = np.isfinite(x)
        low, high = f32(x.min(initial=0, where=finite)), f32(x.max(initial=0, where=finite))
        scale = (high - low) / f32(255) if np.isfinite(high - low) else (high / 2 - low / 2) / 127.5
        scale = f32(scale or 1)
        return [
            np.asarray(scale),
            np.asarray(min(np.rint(-low / scale), f32(255))).astype(np.uint8),
        ]


class ApplyQuantization(Map[None]):
    """x, a scale and a zero point -> bytes."""

    name = "quantize_dynamic_apply"

    def formula(self, call: Call[None], inputs: Sequence[Expr]) -> Expr:
        x, scale, zero_point = inputs
        steps = (where(equal(x, x), x, 0) / scale).round_to(DType.S16)
        return add_saturating(steps, zero_point.to(DType.S16)).to(DType.U8)


_FIT, _APPLY = FitQuantization(), ApplyQuantization()


def _steps(x: TensorSpec) -> tuple[Call[None], Call[None]]:
    fitted, out = (_SCALE, _ZERO_POINT), TensorSpec(DType.U8, x.shape)
    return Call(_FIT, (x,), fitted, None), Call(_APPLY, (x, *fitted), (out,), None)
