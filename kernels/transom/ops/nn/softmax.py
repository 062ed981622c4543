"""The softmax kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import InvalidParamsError
from transom.expr.evaluation import apply
from transom.expr.maths import exp_of_negative
from transom.ops import arithmetic, quantization
from transom.ops.arithmetic import f32
from transom.ops.elementwise.activation import unit_interval
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.lines import AXIS, Constants, LineKernel, Lines, sample_axis
from transom.ops.operation import Call, Tolerance
from transom.ops.params import Real
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler

_TABLE_ONE = 1 << 30


@dataclass(frozen=True, eq=False, slots=True)
class Normalisation(Lines):
    """An 8-bit call has a `table`. With E = table[max q - q] and S the 64-bit sum of a line's E,

    out = sat(rne(float(E) * ((1 / so) / float(S))) + zo)
    """

    beta: float
    """Above 0."""
    table: npt.NDArray[np.uint32] | None = None
    """256 entries, falling from 2^30."""


class Softmax(LineKernel[Normalisation]):
    name = "softmax"
    summary = "Exponentials along an axis, scaled to sum to one."
    arithmetic = """
            p = exp(t) / sum of exp(t) along the axis,  where t = beta * (x - max x)

        For a line of n, an f32 result is within a relative (n + 200) * 2^-23, or 2^-125 if that is
        more. A line with a NaN or +inf, or with nothing but -inf, gives NaN.

        Quantized lines use whole numbers, so that every machine agrees. With the table
        E(d) = rne(2^30 * exp(-beta * s * d)), d = max q - q, and S the exact sum of a line's E:

            out = sat(rne(float(E) * ((1 / so) / float(S))) + zo)

        By default so = 1/256, and zo is the lowest stored value.
        """
    inputs = (Input("x", "The scores."),)
    params = (AXIS, Real("beta", "A positive factor on the scores.", default=1.0))
    types = (
        Types((DType.F32,), (DType.F32,), "bounded"),
        *(Types((dtype,), (dtype,)) for dtype in Q8),
    )
    acl = Acl(
        "NESoftmaxLayer",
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
            decays = apply(
                exp_of_negative, -beta * x.uniform_scale * np.arange(256), output=DType.F64
            )
            table = np.rint(decays * _TABLE_ONE).astype(np.uint32)
        out = outputs[0].resolve(x.shape, unit_interval(x))
        return [out], Normalisation(axis, along_rows, beta, table)

    def constants(self, call: Call[Normalisation]) -> Constants:
        params, out = call.params, call.output
        if params.table is None:
            return Constants([params.beta])
        stored = out.zero_point, *out.dtype.bounds
        return Constants([quantization.reciprocal_scale(out)], stored, params.table)

    def reference(
        self, call: Call[Normalisation], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        params, out = call.params, call.output
        if not out.size:
            return [inputs[0]]
        lines = np.ascontiguousarray(np.moveaxis(inputs[0], params.axis, -1), np.float64)
        distances = lines.max(axis=-1, keepdims=True) - lines
        if params.table is None:
            weights = np.exp(-params.beta * distances)
            result = (weights / weights.sum(axis=-1, keepdims=True)).astype(f32)
        else:
            weights = params.table[distances.astype(np.intp)]
            totals = weights.sum(axis=-1, keepdims=True, dtype=np.int64).astype(f32)
            steps = weights.astype(f32) * (f32(quantization.reciprocal_scale(out)) / totals)
            result = arithmetic.saturate(np.rint(steps) + np.float64(out.zero_point), out.dtype)
        return [np.moveaxis(result, -1, params.axis)]

    def tolerance(self, call: Call[Normalisation], inputs: Sequence[HostArray]) -> Tolerance | None:
        if call.params.table is not None:
            return None
        return Tolerance(abs=2.0**-125, rel=(call.output.shape[call.params.axis] + 200) * 2.0**-23)

    def ops(self, call: Call[Normalisation]) -> int:
        return 8 * call.output.size

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape(draw.choice((1, 2, 2, 2, 3, 4, 6)))
        x = draw.tensor(types.inputs[0], shape, tame=draw.chance(0.8))
        params = {"axis": sample_axis(draw, len(shape)), "beta": draw.choice((1, 1, 0.3, 8))}
        outputs = {"out": draw.output(x.dtype, near=0.002)} if draw.chance(0.4) else {}
        return Request({"x": x}, params, outputs)
