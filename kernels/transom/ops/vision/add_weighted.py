"""Blending two pictures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transom.core.dtypes import DType
from transom.expr.language import Expr, fma, parameter
from transom.ops.elementwise.base import Binary, alike
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Real
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import CONVENTION

_FACTORS = ("alpha", "beta", "gamma")


class AddWeighted(Binary):
    name = "add_weighted"
    summary = "a * alpha + b * beta + gamma, with broadcasting: a blend of two pictures."
    arithmetic = """
        In f32, `fma(a, alpha, fma(b, beta, gamma))`. An integer result is rounded, with ties to
        even, and saturates as `add` does; an output named as f32 is neither rounded nor clipped.
        With `convention=acl` nothing is fused, the terms are added from the left, and an integer
        result is truncated.
        """
    params = (
        Real("alpha", "The weight of a."),
        Real("beta", "The weight of b."),
        Real("gamma", "What is added to their sum.", default=0.0),
        CONVENTION,
    )
    types = (
        *alike(DType.U8, DType.U16, DType.S16, DType.F32),
        *(Types((t, t), (DType.F32,)) for t in (DType.U8, DType.U16, DType.S16)),
    )
    acl = Acl(
        "NEAccumulateWeighted",
        "20.08",
        extensions=("Any two weights, and gamma.", "Broadcasting.", "u16, s16 and f32."),
    )
    example = {
        "inputs": {"a": {"dtype": "u8", "data": [0, 100]}, "b": {"dtype": "u8", "data": [40, 200]}},
        "params": {"alpha": 0.75, "beta": 0.25},
    }

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        a, b = (each.to(DType.F32) for each in inputs)
        alpha, beta, gamma = (parameter(call.params[name]) for name in _FACTORS)
        dtype = call.output.dtype
        if call.params["convention"] == "acl":
            return (a * alpha + b * beta + gamma).to(dtype)
        total = fma(a, alpha, fma(b, beta, gamma))
        return total if dtype.is_float else total.round_to(dtype)

    def sample_params(self, draw: Sampler, types: Types) -> dict[str, Any]:
        factors = {
            name: draw.choice((0, 0.5, 0.5, 1, -0.25, 3e38, *draw.random.uniform(-2, 2, 4)))
            for name in _FACTORS
        }
        return super().sample_params(draw, types) | {k: float(v) for k, v in factors.items()}
