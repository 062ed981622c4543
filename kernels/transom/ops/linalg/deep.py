"""Sums that can pass 32 bits, which is all that a backend's product accumulates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.request import OutputRequest
from transom.core.spec import Box, TensorSpec
from transom.core.window import Part, whole
from transom.expr.formula import Formula
from transom.expr.language import Expr
from transom.ops.elementwise.base import Map
from transom.ops.linalg.output_stage import FloatStage, OutputStage, Stage
from transom.ops.operation import Call, Program, Window
from transom.ops.params import INT32_MAX


def largest_magnitude(spec: TensorSpec) -> int:
    """Of a stored value less the zero point."""
    return max(abs(bound - spec.zero_point) for bound in spec.dtype.bounds)


def largest_sum(a: TensorSpec, b: TensorSpec, depth: int) -> int:
    return depth * largest_magnitude(a) * largest_magnitude(b)


def holding(largest: int, wanted: OutputRequest) -> OutputRequest:
    """The request, with s64 for a default s32 that would not hold a value this large."""
    return wanted._replace(dtype=DType.S64) if wanted.is_default and largest > INT32_MAX else wanted


def is_deep(call: Call[Any], depth: int) -> bool:
    """Whether a product's sums could pass 32 bits, and are not meant to wrap."""
    a, b = call.inputs[:2]
    wraps = call.output.dtype is DType.S32
    return not a.dtype.is_float and not wraps and largest_sum(a, b, depth) > INT32_MAX


class AddHalves(Map[Stage | None]):
    """The outputs of a product, from the s64 sums over each half of its depth."""

    name = "add_halves"

    def formula(self, call: Call[Stage | None], inputs: Sequence[Expr]) -> Expr:
        sums = inputs[0] + inputs[1]
        return sums if call.params is None else call.params.apply(call.output.dtype, sums)

    def window(self, call: Call[Stage | None], box: Box) -> Window:
        return call.restrict(box, [box, box], call.params and call.params.select(box[-1]))

    def formulas(self) -> Iterator[Formula]:
        integers, floats = np.ones(1, np.int32), np.ones(1, np.float32)
        fixed, in_floats = OutputStage(integers, integers, 0, 0, 0), FloatStage(floats, floats)
        uses: list[tuple[DType, Stage | None]] = [(DType.S64, None), (DType.F32, in_floats)]
        uses += [(out, stage) for out in (DType.U8, DType.S8) for stage in (fixed, in_floats)]
        sums = TensorSpec(DType.S64, (1,))
        for out, stage in uses:
            yield self.trace(Call(self, (sums, sums), (TensorSpec(out, (1,)),), stage))


ADD_HALVES = AddHalves()


def in_halves(
    call: Call[Any], halves: Sequence[tuple[Box, Box, Any]], stage: Stage | None
) -> Program:
    """A deep product as two, each given as blocks of its operands and params without a stage.

    Both go to s64, the first with the bias, and either is lowered again if it is still deep.
    """
    out, first_scratch = call.output, len(call.inputs) + 1
    sums, everything = TensorSpec(DType.S64, out.shape), whole(out.shape)
    products = []
    for index, (a_block, b_block, params) in enumerate(halves):
        bias = None if index else everything[-1:]
        half, inputs, _ = call.restrict(everything, [a_block, b_block, bias], params)
        products.append(
            Window(replace(half, outputs=(sums,)), inputs, (Part(first_scratch + index),))
        )
    total = Window(
        Call(ADD_HALVES, (sums, sums), (out,), stage),
        tuple(product.outputs[0] for product in products),
        (Part(len(call.inputs)),),
    )
    return Program((tuple(products), (total,)), (sums, sums))
