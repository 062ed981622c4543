"""The softmax kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import InvalidParamsError, UnsupportedTypesError
from transom.expr.evaluation import apply
from transom.expr.maths import exp_of_negative, log
from transom.ops import arithmetic, quantization
from transom.ops.arithmetic import f32
from transom.ops.elementwise.activation import unit_interval
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.lines import AXIS, Constants, LineKernel, Lines, sample_lines, sample_terms
from transom.ops.operation import Call
from transom.ops.params import Boolean, Real
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler
from transom.ops.summation import line_sum

_TABLE_ONE = 1 << 30


@dataclass(frozen=True, eq=False, slots=True)
class Normalisation(Lines):
    """An 8-bit call has a `table`. With E = table[max q - q] and S the 64-bit sum of a line's E,

    out = sat(rne(float(E) * ((1 / so) / float(S))) + zo)
    """

    beta: float
    """Above 0."""
    is_log: bool
    table: npt.NDArray[np.uint32] | None = None
    """256 entries, falling from 2^30."""

    @property
    def factors(self) -> tuple[float, float]:
        """What floats are multiplied by before and after their largest is subtracted.

        A small beta could bring a difference that overflows back into range, so they are halved.
        """
        return (0.5, 2 * self.beta) if self.beta < 1 else (1, self.beta)


class Softmax(LineKernel[Normalisation]):
    name = "softmax"
    summary = "Exponentials along an axis, scaled to sum to one."
    arithmetic = """
            t = beta * (x - max x);   S = sum of exp(t) along the axis
            out = exp(t) * (1 / S),   or with log=true,  t - log(S)

        S is summed in [the order of a line](floats.md), and exp(t) is 0 from t = -88 down, so
        padding a line with -inf or very low scores changes no other result. f16 is computed in f32.
        For a line of n, an f32 result is within a relative (n + 200) * 2^-23, or 2^-125 if that is
        more, and a logarithm within (n + 200 + 4 |out|) * 2^-23. A line with a NaN or +inf, or with
        nothing but -inf, gives NaN.

        Quantized lines use whole numbers, so that every machine agrees. With the table
        E(d) = rne(2^30 * exp(-beta * s * d)), d = max q - q, and S the exact sum of a line's E:

            out = sat(rne(float(E) * ((1 / so) / float(S))) + zo)

        By default so = 1/256, and zo is the lowest stored value.
        """
    inputs = (Input("x", "The scores."),)
    params = (
        AXIS,
        Real("beta", "A positive factor on the scores.", default=1.0),
        Boolean("log", "Give the logarithms. Only for floats.", default=False),
    )
    types = tuple(Types((dtype,), (dtype,)) for dtype in (DType.F32, DType.F16, *Q8))
    acl = Acl(
        "NESoftmaxLayer, NELogSoftmaxLayer",
        "24.11",
        differences=(
            "Signed scores more than 127 below the largest are right; ACL caps the distance.",
            "Quantized results come from a table, and can differ by one step near a tie.",
        ),
        extensions=("Any output quantization.", "Up to rank 8."),
    )
    example = {"inputs": {"x": {"dtype": "f32", "data": [[1, 2, 3], [0, 0, 0]]}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Normalisation]:
        x, beta = inputs[0], params["beta"]
        axis, along_rows = self.find_axis(x, params)
        if beta <= 0:
            raise InvalidParamsError(
                f"beta must be above 0, not {beta:g}", "to favour low scores, negate them"
            )
        table = None
        if x.dtype.is_quantized:
            if params["log"]:
                raise UnsupportedTypesError(
                    f"softmax with log=true does not take {x.dtype}", "dequantize x"
                )
            decays = apply(
                exp_of_negative, -beta * x.uniform_scale * np.arange(256), output=DType.F64
            )
            table = np.rint(decays * _TABLE_ONE).astype(np.uint32)
        out = outputs[0].resolve(x.shape, unit_interval(x))
        return [out], Normalisation(axis, along_rows, beta, params["log"], table)

    def loop_names(self) -> Sequence[str]:
        return "softmax", "log_softmax", "quantized_softmax"

    def loop_name(self, call: Call[Normalisation]) -> str:
        if call.params.table is not None:
            return "quantized_softmax"
        return "log_softmax" if call.params.is_log else "softmax"

    def constants(self, call: Call[Normalisation]) -> Constants:
        params, out = call.params, call.output
        if params.table is None:
            return Constants(params.factors)
        stored = out.zero_point, *out.dtype.bounds
        return Constants([quantization.reciprocal_scale(out)], stored, params.table)

    def reference(
        self, call: Call[Normalisation], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        [x], params, out = inputs, call.params, call.output
        if not out.size:
            return [x]
        if params.table is None:
            return [_of_floats(x.astype(f32), params).astype(x.dtype)]
        weights = params.table[x.max(params.axis, keepdims=True) - x.astype(np.intp)]
        totals = weights.sum(params.axis, np.int64, keepdims=True).astype(f32)
        steps = weights.astype(f32) * (f32(quantization.reciprocal_scale(out)) / totals)
        return [arithmetic.saturate(np.rint(steps) + np.float64(out.zero_point), out.dtype)]

    def ops(self, call: Call[Normalisation]) -> int:
        return 8 * call.output.size

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, axis = sample_lines(draw)
        x = sample_terms(draw, types.inputs[0], shape)
        is_log = x.dtype.is_float and draw.chance(0.4)
        params = {"axis": axis, "beta": draw.choice((1, 1, 0.3, 8)), "log": is_log}
        outputs = {"out": draw.output(x.dtype, near=0.002)} if draw.chance(0.4) else {}
        return Request({"x": x}, params, outputs)


def _of_floats(x: HostArray, params: Normalisation) -> HostArray:
    before, after = map(f32, params.factors)
    highest = x.max(params.axis, keepdims=True) + f32(0)  # either zero becomes +0
    scores = (x * before - highest * before) * after
    weights = apply(exp_of_negative, scores, output=DType.F32)
    totals = line_sum(weights, params.axis, keepdims=True)
    if params.is_log:
        return np.asarray(scores - apply(log, totals, output=DType.F32))
    return np.asarray(weights * (1 / totals))
