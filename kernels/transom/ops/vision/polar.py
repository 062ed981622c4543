"""Gradients as a length and a direction, each of which is a formula."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import Part
from transom.errors import IncompatibleShapesError
from transom.expr.formula import Formula
from transom.expr.language import Expr, floor, maximum, minimum, sqrt, where
from transom.ops.elementwise.base import Map
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Program, Window
from transom.ops.params import Boolean, Choice
from transom.ops.sampling import Sampler

_NORMS = ("l2", "l1")


def magnitude(gx: Expr, gy: Expr, norm: str) -> Expr:
    """Of s16 gradients, as s32."""
    x, y = gx.to(DType.S32), gy.to(DType.S32)
    if norm == "l1":
        return maximum(x, -x) + maximum(y, -y)
    squares = x * x + y * y  # 2^31 wraps, which changes only its sign
    # f32 gives the root to well within a quarter, so the nearest integer is this one or the next.
    root = _nearest(sqrt(abs(squares.to(DType.F32))) - 0.5)
    return root - (squares - root * root > root)


def phase(gx: Expr, gy: Expr, *, signed: bool) -> Expr:
    """Of s16 gradients, as s32: 0 to 256 for a whole turn if `signed`, and else 0 to 180."""
    x, y = (each.to(DType.S32).to(DType.F32) for each in (gx, gy))
    across, down = abs(x), abs(y)
    # Floats that are not negative are ordered as their bits are, which need no care for NaN.
    smaller, larger = minimum(across.bits, down.bits), maximum(across.bits, down.bits)
    one = 0x3F800000
    z = smaller.view(DType.F32) / maximum(larger, one).view(DType.F32)
    turn, per_radian = (256, 40.743665) if signed else (360, 57.29578)
    angle = ((0.2447 + z * 0.0663) * (z * (1 - z)) + z * 0.78539816) * per_radian
    angle = where(across < down, turn / 4 - angle, angle)
    angle = where(x < 0, turn / 2 - angle, angle)
    angle = where(y < 0, turn - angle, angle)
    if not signed:
        angle = where(angle > 180, angle - 180, angle)
    return _nearest(floor(angle + 0.5))


def _nearest(value: Expr) -> Expr:
    """To a float within 2^22, as s32. The bits of floats near 1.5 * 2^23 count in ones."""
    return (value + 1.5 * 2**23).bits - 0x4B400000


class Magnitude(Map[str]):
    """gx and gy -> their length in this norm."""

    name = "polar_magnitude"

    def formula(self, call: Call[str], inputs: Sequence[Expr]) -> Expr:
        return magnitude(inputs[0], inputs[1], call.params).to(call.output.dtype)


class Phase(Map[bool]):
    """gx and gy -> their direction, signed or not."""

    name = "polar_phase"

    def formula(self, call: Call[bool], inputs: Sequence[Expr]) -> Expr:
        return (phase(*inputs, signed=call.params) & 255).to(DType.U8)


MAGNITUDE, PHASE = Magnitude(), Phase()


class Polar(Kernel[ParamValues]):
    name = "polar"
    summary = "The magnitude and the direction of gradients, such as sobel gives."
    arithmetic = """
        `magnitude` is `|gx| + |gy|`, or the integer nearest the exact root of `gx^2 + gy^2`. As
        s16 it saturates, which no gradient of u8 pixels up to sobel's size 5 comes near; an output
        named as s32 holds every value. `phase` runs from the x axis towards the y axis: in 256ths
        of a turn, or if not `signed` in degrees from 0 to 180. With T = 256 and K = 40.743665, or
        T = 360 and K = 57.29578, in f32:

            z = min(|gx|, |gy|) / max(|gx|, |gy|, 1)
            t = ((0.2447 + 0.0663 * z) * (z * (1 - z)) + 0.78539816 * z) * K
            if |gx| < |gy|: t = T / 4 - t
            if gx < 0: t = T / 2 - t
            if gy < 0: t = T - t
            if not signed and t > 180: t = t - 180
            phase = floor(t + 0.5) mod 256

        t is within 0.1 degrees of the true angle.
        """
    inputs = (Input("gx", "The gradient along x."), Input("gy", "That along y, in the same shape."))
    params = (
        Choice("norm", "The magnitude's norm.", _NORMS, default="l2"),
        Boolean("signed", "Whether opposite directions differ.", default=True),
    )
    outputs = ("magnitude", "phase")
    types = tuple(Types((DType.S16,) * 2, (t, DType.U8)) for t in (DType.S16, DType.S32))
    acl = Acl(
        "NEMagnitude, NEPhase",
        "20.08",
        differences=("Roots and quotients are exact; ACL's estimates can be off by 1.",),
        extensions=("An s32 magnitude.",),
    )
    example = {
        "inputs": {"gx": {"dtype": "s16", "data": [3, 0]}, "gy": {"dtype": "s16", "data": [4, -9]}}
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        gx, gy = inputs
        if gx.shape != gy.shape:
            raise IncompatibleShapesError(
                f"gx has shape {list(gx.shape)}, and gy {list(gy.shape)}", "give them one shape"
            )
        return [wanted.resolve(gx.shape) for wanted in outputs], params

    def reference(
        self, call: Call[ParamValues], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        return self.lower(call).reference(call, inputs)

    def ops(self, call: Call[ParamValues]) -> int:
        return 40 * call.output.size

    def formulas(self) -> Iterator[Formula]:
        gradients = (TensorSpec(DType.S16, ()),) * 2
        for row in self.types:
            for norm in _NORMS:
                out = TensorSpec(row.outputs[0], ())
                yield MAGNITUDE.trace(Call(MAGNITUDE, gradients, (out,), norm))
        for signed in (True, False):
            yield PHASE.trace(Call(PHASE, gradients, (TensorSpec(DType.U8, ()),), signed))

    def window_axes(self, call: Call[ParamValues]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[ParamValues], box: Box) -> Window:
        return call.restrict(box, [box, box])

    def lower(self, call: Call[ParamValues]) -> Program:
        steps = enumerate(_steps(call), len(call.inputs))
        return Program((tuple(Window(step, (Part(0), Part(1)), (Part(i),)) for i, step in steps),))

    def stack(
        self, call: Call[ParamValues], count: int, shared: Sequence[bool]
    ) -> Call[ParamValues]:
        return call.stacked(count)

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape()
        gradients = {each.name: draw.tensor(DType.S16, shape) for each in self.inputs}
        params = {"norm": draw.choice(_NORMS), "signed": draw.chance(0.5)}
        return Request(gradients, params, {"magnitude": draw.output(types.outputs[0])})


def _steps(call: Call[ParamValues]) -> tuple[Call[Any], ...]:
    lengths, angles = call.outputs
    return (
        Call(MAGNITUDE, call.inputs, (lengths,), call.params["norm"]),
        Call(PHASE, call.inputs, (angles,), call.params["signed"]),
    )
