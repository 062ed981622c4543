"""The 8-bit matrix product with its fused output stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import divide, replace_axis, whole
from transom.errors import InvalidTensorError
from transom.expr.formula import Formula
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.linalg import deep
from transom.ops.linalg.matmul import TRANSPOSE_B, Matmul, Product, sample_shapes
from transom.ops.linalg.output_stage import (
    STAGE_PARAMS,
    Stage,
    finish_sums,
    product_stage,
    sample_stage,
)
from transom.ops.operation import Call, Program
from transom.ops.params import INT32_MAX
from transom.ops.sampling import Sampler

A_TYPES = (DType.QASYMM8, DType.QASYMM8_SIGNED, DType.QSYMM8, DType.U8, DType.S8)
B_TYPES = (*A_TYPES, DType.QSYMM8_PER_CHANNEL)


@dataclass(frozen=True, eq=False)
class IntegerProduct(Product):
    stage: Stage | None
    """None for an s32 or s64 output."""

    def select(self, columns: range) -> Self:
        return replace(self, stage=self.stage and self.stage.select(columns))


class Gemmlowp(Matmul[IntegerProduct]):
    name = "gemmlowp"
    summary = "Exact 8-bit matrix product, to s32, s64, f32 or requantized 8 bits."
    arithmetic = """
            acc[m, n] = sum over k of (a[m, k] - za) * (b[k, n] - zb), plus bias[n]

        Plain u8 and s8 have scale 1 and zero point 0. `acc` is exact at any depth, and is the
        default output: s32, or s64 if there is a bias or if K and the zero points allow a sum
        past 32 bits. An s32 output that the caller names is `sat(wrap(sum) + bias[n])`. An f32
        output is `float(acc) * (sa * sb[n]) + offset[n]`.

        For an 8-bit output, F is `sa * sb[n] / so` in f32. With `rounding=acl` it is written as
        `f * 2^e` with 0.5 <= f < 1, and `gemmlowp_output_stage` is applied with multiplier
        `f * 2^31` and shift `-e`. With `rounding=onnx`, which also takes an `offset`:

            out = clamp(sat(rne(float(acc) * F + offset[n] / so) + zo), qmin, qmax)
        """
    inputs = (
        Input("a", "[..., M, K]."),
        Input("b", "[..., K, N]; batch axes broadcast, and per-channel scales run along N."),
        Input("bias", "[N], added to the sums.", optional=True),
    )
    params = (TRANSPOSE_B, *STAGE_PARAMS)
    types = tuple(
        Types((a, b, DType.S32), (out,))
        for a in A_TYPES
        for b in B_TYPES
        for out in (DType.S32, DType.S64, a, DType.F32)
    )
    acl = Acl(
        "NEGEMMLowpMatrixMultiplyCore",
        "24.11",
        differences=(
            "Operands of mixed signedness are each read as their own type.",
            "Products of -128 are right on cores without dot-product instructions.",
            "Zero points are subtracted; ACL's offsets are their negations.",
        ),
        extensions=(
            "qsymm8, u8 and s8 operands.",
            "f32 output, and a bias with s32 output.",
            "Broadcast batch axes and transpose_b.",
        ),
    )
    example = {
        "inputs": {
            "a": {"dtype": "qasymm8", "scale": 0.5, "zero_point": 128, "data": [[130, 255]]},
            "b": {"dtype": "qsymm8", "scale": 0.25, "data": [[1, -2], [127, 4]]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], IntegerProduct]:
        a, b, transpose_b = inputs[0], inputs[1], params["transpose_b"]
        shape = self.output_shape(inputs, transpose_b)
        largest = deep.largest_sum(a, b, a.shape[-1]) + (len(inputs) > 2) * INT32_MAX
        out = deep.holding(largest, outputs[0]).resolve(shape)
        column_axis = b.rank - 1 - transpose_b
        if b.axis not in (None, column_axis):
            raise InvalidTensorError(
                f"b has scales along axis {b.axis}", f"they must run along N, axis {column_axis}"
            )
        return [out], IntegerProduct(transpose_b, product_stage(a, b, out, params))

    def reference(
        self, call: Call[IntegerProduct], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        a, b = (inputs[i].astype(np.float64) - call.inputs[i].zero_point for i in (0, 1))
        exact = a @ (b.mT if call.params.transpose_b else b)  # f64 holds every partial sum
        bias = inputs[2] if len(inputs) > 2 else None
        return [finish_sums(exact.astype(np.int64), bias, call.params.stage, call.output.dtype)]

    def lower(self, call: Call[IntegerProduct]) -> Program | None:
        (a, b), params = call.inputs[:2], call.params
        if not deep.is_deep(call, a.shape[-1]):
            return None
        halves = [
            (
                replace_axis(whole(a.shape), a.rank - 1, span),
                replace_axis(whole(b.shape), b.rank - 2 + params.transpose_b, span),
                replace(params, stage=None),
            )
            for span in divide(a.shape[-1], 2)
        ]
        return deep.in_halves(call, halves, params.stage)

    def formulas(self) -> Iterator[Formula]:
        return deep.ADD_HALVES.formulas()

    def sample(self, draw: Sampler, types: Types) -> Request:
        transpose_b, out = draw.chance(0.4), types.outputs[0]
        a_shape, b_shape, columns = sample_shapes(draw, transpose_b)
        a = draw.tensor(types.inputs[0], a_shape)
        b = draw.tensor(types.inputs[1], b_shape, axis=-1 - transpose_b)
        inputs: dict[str, Operand] = {"a": a, "b": b}
        if draw.chance(0.5):
            inputs["bias"] = sample_bias(draw, columns)
        params: dict[str, Any] = {"transpose_b": transpose_b}
        if out.itemsize == 1:
            params |= draw.clamp(out)
        step = a.spec.uniform_scale * float(b.spec.scales.mean())
        typical = step * draw.choice((0.5, 100, 100, 100)) * max(a_shape[-1], 1) ** 0.75
        params |= sample_stage(draw, out, columns, typical)
        return Request(inputs, params, {"out": draw.output(out, near=typical)})


def sample_bias(draw: Sampler, length: int) -> Tensor:
    """Usually a bias of the size that networks have, and sometimes one that saturates."""
    if draw.chance(0.2):
        return draw.tensor(DType.S32, (length,))
    return Tensor(draw.random.integers(-20000, 20000, length, np.int32))
