"""Kernels that work on each line along one axis: softmax and top_k."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import replace_axis
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.expr.evaluation import apply
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, parameter, where
from transom.expr.maths import exp_of_negative
from transom.ops import arithmetic, quantization
from transom.ops.arithmetic import f32
from transom.ops.elementwise.activation import unit_interval
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Tolerance, Window
from transom.ops.params import INT32_MAX, INT32_MIN, Boolean, Integer, Real, normalise_axis
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler

_AXIS = Integer("axis", "The axis along which the lines run.", default=-1)
_TABLE_ONE = 1 << 30
MAX_K = 1 << 22
"""Sorting one line cannot be stopped, and takes memory of its own."""


@dataclass(frozen=True, eq=False, slots=True)
class Lines:
    axis: int
    """Counted from the front. Its length is below 2^31."""


LineParams = TypeVar("LineParams", bound=Lines)


class AlongAxis(Kernel[LineParams]):
    """A kernel whose lines along one axis are independent."""

    def find_axis(self, x: TensorSpec, params: ParamValues) -> int:
        axis = normalise_axis(params["axis"], x.rank)
        if x.shape[axis] > INT32_MAX:
            raise IncompatibleShapesError(
                f"axis {axis} has {x.shape[axis]:,} elements", f"{self.name} takes 2^31 - 1 at most"
            )
        return axis

    def window_axes(self, call: Call[LineParams]) -> Sequence[int]:
        return [axis for axis in range(call.output.rank) if axis != call.params.axis]

    def window(self, call: Call[LineParams], box: Box) -> Window:
        axis = call.params.axis
        return call.restrict(box, [replace_axis(box, axis, range(call.inputs[0].shape[axis]))])

    def stack(self, call: Call[LineParams], count: int, shared: Sequence[bool]) -> Call[LineParams]:
        return call.stacked(count, replace(call.params, axis=call.params.axis + 1))


@dataclass(frozen=True, eq=False, slots=True)
class Normalisation(Lines):
    """An 8-bit call has a `table`. With E = table[max q - q] and S the 64-bit sum of a line's E,

        out = sat(rne(float(E) * ((1 / so) / float(S))) + zo)

    The order of a float sum may depend on the line's length and on `along_rows` only.
    """

    beta: float
    """Above 0."""
    along_rows: bool
    """Whether the caller's axis is the innermost one longer than 1."""
    table: npt.NDArray[np.uint32] | None = None
    """256 entries, falling from 2^30."""


class Softmax(AlongAxis[Normalisation]):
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
    params = (_AXIS, Real("beta", "A positive factor on the scores.", default=1.0))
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
        axis = self.find_axis(x, params)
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
        along_rows = all(size == 1 for size in x.shape[axis + 1 :])
        out = outputs[0].resolve(x.shape, unit_interval(x))
        return [out], Normalisation(axis, beta, along_rows, table)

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
        params = {"axis": _sample_axis(draw, len(shape)), "beta": draw.choice((1, 1, 0.3, 8))}
        outputs = {"out": draw.output(x.dtype, near=0.002)} if draw.chance(0.4) else {}
        return Request({"x": x}, params, outputs)


@dataclass(frozen=True, eq=False, slots=True)
class Selection(Lines):
    """Stored values are compared. All NaNs tie above +inf, and the zeros tie."""

    k: int
    largest: bool


class TopK(AlongAxis[Selection]):
    name = "top_k"
    summary = "The k largest or smallest values along an axis, in order, with their indices."
    arithmetic = """
        The best value comes first, and among equal values the one with the lowest index. NaN
        counts as the largest value, and -0 equals +0. Values keep their quantization.
        """
    inputs = (Input("x", "The values to choose from."),)
    params = (
        Integer("k", "How many to keep of each line.", 0, MAX_K),
        _AXIS,
        Boolean("largest", "Keep the largest; false keeps the smallest.", default=True),
    )
    outputs = ("values", "indices")
    types = tuple(
        Types((dtype,), (dtype, DType.S32))
        for dtype in (
            *(DType.F32, DType.F16, DType.S32, DType.U32),
            *(DType.U8, DType.S8, DType.U16, DType.S16, *Q8),
        )
    )
    acl = Acl("none; CPPTopKV only tests whether a given class is among the best", "24.11")
    example = {"inputs": {"x": {"dtype": "f32", "data": [3, 9, 1, 9, 4]}}, "params": {"k": 3}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Selection]:
        x, k = inputs[0], params["k"]
        axis = self.find_axis(x, params)
        if k > x.shape[axis]:
            raise InvalidParamsError(
                f"k is {k}, but axis {axis} of shape {list(x.shape)} has {x.shape[axis]} elements",
                "lower k, or name another axis",
            )
        shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
        specs = outputs[0].resolve_unchanged(shape, x), outputs[1].resolve(shape)
        return specs, Selection(axis, k, params["largest"])

    def reference(self, call: Call[Selection], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        x, axis = inputs[0], call.params.axis
        keys = x.astype(np.float64)
        keys = np.nan_to_num(keys, nan=2e300, posinf=1e300, neginf=-1e300)
        order = np.argsort(-keys if call.params.largest else keys, axis, stable=True)
        best = order.take(range(call.params.k), axis)
        return [np.take_along_axis(x, best, axis), best.astype(np.int32)]

    def ops(self, call: Call[Selection]) -> int:
        return call.inputs[0].size * (1 + call.params.k.bit_length())

    def formulas(self) -> list[Formula]:
        return [order_keys(row.inputs[0], True) for row in self.types]

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape(draw.choice((1, 1, 2, 2, 2, 3, 4, 6)))
        axis = _sample_axis(draw, len(shape))
        k = min(draw.choice((1, 5, 10, draw.size(shape[axis]), shape[axis])), shape[axis])
        params = {"k": k * draw.chance(0.97), "axis": axis, "largest": draw.chance(0.6)}
        return Request({"x": draw.tensor(types.inputs[0], shape)}, params)


def _sample_axis(draw: Sampler, rank: int) -> int:
    return draw.choice((-1, draw.integer(-rank, rank - 1)))


def order_keys(dtype: DType, largest: bool) -> Formula:
    """s32 keys whose highest come first. NaN is above all, and the zeros tie."""

    def key(x: Expr) -> Expr:
        if x.dtype.is_float:
            magnitude = abs(x).bits
            rising = where(
                magnitude > 0x7F800000, INT32_MAX, where(x.bits < 0, -magnitude, magnitude)
            )
        else:
            rising = x.wrap(DType.S32) ^ INT32_MIN if x.dtype is DType.U32 else x.to(DType.S32)
        return rising ^ parameter(0 if largest else -1, DType.S32)

    return trace(key, [dtype], DType.S32)
