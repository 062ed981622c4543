"""The top_k kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import InvalidParamsError
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, integer_type, literal, parameter, where
from transom.ops.elementwise.base import PLAIN_TYPES
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.lines import AXIS, AlongAxis, Lines, sample_axis
from transom.ops.needs import Needs, for_types
from transom.ops.operation import Call
from transom.ops.params import Boolean, Integer
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler

MAX_K = 1 << 22
"""Sorting one line cannot be stopped, and takes memory of its own."""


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
        AXIS,
        Boolean("largest", "Keep the largest; false keeps the smallest.", default=True),
    )
    outputs = ("values", "indices")
    types = tuple(Types((dtype,), (dtype, DType.S32)) for dtype in (*PLAIN_TYPES, *Q8))
    acl = Acl("none; CPPTopKV only tests whether a given class is among the best", "24.11")
    example = {"inputs": {"x": {"dtype": "f32", "data": [3, 9, 1, 9, 4]}}, "params": {"k": 3}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Selection]:
        x, k = inputs[0], params["k"]
        axis, along_rows = self.find_axis(x, params)
        if k > x.shape[axis]:
            raise InvalidParamsError(
                f"k is {k}, but axis {axis} of shape {list(x.shape)} has {x.shape[axis]} elements",
                "lower k, or name another axis",
            )
        shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
        specs = outputs[0].resolve_unchanged(shape, x), outputs[1].resolve(shape)
        return specs, Selection(axis, along_rows, k, params["largest"])

    def needs(self, call: Call[Selection]) -> Needs:
        return for_types(call.operands)

    def reference(self, call: Call[Selection], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        x, axis = inputs[0], call.params.axis
        if call.params.largest:  # sorting the reversed line keeps ties in order
            order = x.shape[axis] - 1 - np.flip(np.flip(x, axis).argsort(axis, stable=True), axis)
        else:
            order = x.argsort(axis, stable=True)
        best = order.take(range(call.params.k), axis)
        return [np.take_along_axis(x, best, axis), best.astype(np.int32)]

    def ops(self, call: Call[Selection]) -> int:
        return call.inputs[0].size * (1 + call.params.k.bit_length())

    def formulas(self) -> list[Formula]:
        return [order_keys(row.inputs[0], True) for row in self.types]

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape(draw.choice((1, 1, 2, 2, 2, 3, 4, 6)))
        axis = sample_axis(draw, len(shape))
        k = min(draw.choice((1, 5, 10, draw.size(shape[axis]), shape[axis])), shape[axis])
        params = {"k": k * draw.chance(0.97), "axis": axis, "largest": draw.chance(0.6)}
        return Request({"x": draw.tensor(types.inputs[0], shape)}, params)


def order_keys(dtype: DType, largest: bool) -> Formula:
    """s32 keys, or s64 ones for 64 bits, whose highest come first, in `Selection`'s order."""
    signed = integer_type(max(dtype.itemsize, 4))
    lowest, highest = signed.bounds

    def key(x: Expr) -> Expr:
        if x.dtype.is_float:
            size, infinity = abs(x).bits, literal(np.inf, x.dtype).bits
            rising = where(size > infinity, highest, where(x.bits < 0, -size, size))
        else:
            rising = x.wrap(signed) ^ lowest if x.dtype is DType.U32 else x.to(signed)
        return rising ^ parameter(0 if largest else -1, signed)

    return trace(key, [dtype], signed)
