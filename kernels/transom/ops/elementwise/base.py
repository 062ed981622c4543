"""Element-wise kernels of two inputs, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.window import broadcast_source
from transom.errors import IncompatibleShapesError
from transom.ops import arithmetic
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Params, Window, stack_broadcast
from transom.ops.params import Choice
from transom.ops.sampling import Sampler


def broadcast_shapes(a: Shape, b: Shape, what: str = "shapes") -> Shape:
    """NumPy's rule, for sizes past what NumPy itself would accept."""
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise IncompatibleShapesError(
            f"{what} {list(a)} and {list(b)} do not broadcast",
            "counting from the last axis, sizes must be equal or 1",
        )
    return tuple(n if m == 1 else m for m, n in pairs)


class Elementwise(Kernel[Params]):
    """A kernel whose every output element depends on the matching element of each input."""

    def window_axes(self, call: Call[Params]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[Params], box: Box) -> Window:
        return call.restrict(box, [broadcast_source(box, spec.shape) for spec in call.inputs])

    def stack(self, call: Call[Params], count: int, shared: Sequence[bool]) -> Call[Params]:
        return stack_broadcast(call, count, shared)


class Binary(Elementwise[Params]):
    """An element-wise kernel of `a` and `b`."""

    inputs = (Input("a", "The first operand."), Input("b", "The second; shapes broadcast."))

    def infer_output(self, inputs: Sequence[TensorSpec], wanted: OutputRequest) -> TensorSpec:
        a, b = inputs
        out = wanted.resolve(broadcast_shapes(a.shape, b.shape), default=a)
        for spec in inputs:
            arithmetic.require_finite_ratio(spec, out)
        return out

    def sample_params(self, draw: Sampler) -> dict[str, Any]:
        return {p.name: draw.choice(p.choices) for p in self.params if isinstance(p, Choice)}

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape()
        shapes = [draw.broadcastable(shape) if draw.chance(0.3) else shape for _ in range(2)]
        a, b = map(draw.tensor, types.inputs, shapes)
        out = draw.output(types.outputs[0], near=0.1)
        return Request({"a": a, "b": b}, self.sample_params(draw), {"out": out})


@dataclass(frozen=True, slots=True)
class Overflow:
    """What an integer result does past its type's range. Quantized ones always saturate."""

    saturate: bool


POLICY = Choice(
    "policy",
    "What an integer result does when it overflows.",
    ("saturate", "wrap"),
    default="saturate",
)


def alike(*dtypes: DType) -> tuple[Types, ...]:
    """Rows whose two inputs and output share a type."""
    return tuple(Types((dtype, dtype), (dtype,)) for dtype in dtypes)


WIDENING_TYPES = (
    Types((DType.U8, DType.U8), (DType.S16,)),
    Types((DType.U8, DType.S16), (DType.S16,)),
    Types((DType.S16, DType.U8), (DType.S16,)),
)


class Arithmetic(Binary[Overflow]):
    """A binary kernel with an overflow policy."""

    params = (POLICY,)

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Overflow]:
        out = self.infer_output(inputs, outputs[0])
        return [out], Overflow(params["policy"] == "saturate" or out.dtype.is_quantized)

    @staticmethod
    def narrow(exact: Any, call: Call[Overflow]) -> HostArray:
        rule = arithmetic.saturate if call.params.saturate else arithmetic.wrap
        return rule(exact, call.output.dtype)


class Add(Arithmetic):
    name = "add"
    summary = "Element-wise sum, with broadcasting."
    arithmetic = """
        Integers give the exact sum, wrapped or saturated as `policy` says. Floats give the IEEE
        sum and keep subnormals. Quantized types always saturate, and round `b`'s product only:

            out = quantize(fma(float(qa - za), sa, float(qb - zb) * sb))
        """
    types = (
        *alike(DType.U8),
        *WIDENING_TYPES,
        *alike(DType.S16, DType.S32, DType.U32, DType.F16, DType.F32),
        *alike(DType.QASYMM8, DType.QASYMM8_SIGNED, DType.QSYMM16),
    )
    acl = Acl(
        "NEArithmeticAddition",
        "20.08",
        differences=(
            "Every element gets the vector lane's arithmetic; ACL rounds the end of a row "
            "differently, and swaps the operands' roles when a is broadcast.",
            "ACL 24.11 adds 8-bit quantized values in fixed point, which can be off by one.",
        ),
        extensions=("u32.", "Broadcasting for every type combination, up to rank 8."),
    )
    example = {
        "inputs": {
            "a": {"dtype": "u8", "data": [[1, 2, 3], [250, 251, 252]]},
            "b": {"dtype": "u8", "data": [3, 4, 5]},
        },
        "params": {"policy": "saturate"},
    }

    def reference(self, call: Call[Overflow], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (a, b), (a_spec, b_spec), out = inputs, call.inputs, call.output
        if out.dtype.is_float:
            return [a + b]
        if out.dtype.is_quantized:
            total = arithmetic.fma(
                arithmetic.centred(a, a_spec), a_spec.uniform_scale, arithmetic.real(b, b_spec)
            )
            return [arithmetic.quantize(total, out)]
        return [self.narrow(a.astype(np.int64) + b, call)]
