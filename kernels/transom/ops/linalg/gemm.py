"""The float matrix product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.linalg.matmul import TRANSPOSE_B, Matmul, Product, sample_shapes
from transom.ops.linalg.slabs import FLOAT_TYPES, SLAB, matrix_product
from transom.ops.operation import Call
from transom.ops.sampling import Sampler


class Gemm(Matmul[Product]):
    name = "gemm"
    summary = "Float matrix product with an optional bias."
    arithmetic = """
            out[m, n] = sum over k of a[m, k] * b[k, n], plus bias[n]

        Terms go in slabs of 256 from k = 0. A slab is one fma chain from +0, in rising order. The
        slabs are added to a total from +0, in rising order, and the bias last. f16 is widened to
        f32, and an f16 output is rounded once. A sum of n terms is within (n + 2) * 2^-23 of the
        sum of their magnitudes.
        """
    inputs = (
        Input("a", "[..., M, K]."),
        Input("b", "[..., K, N]; batch axes broadcast."),
        Input("bias", "[N], added to the sums.", optional=True),
    )
    params = (TRANSPOSE_B,)
    types = FLOAT_TYPES
    acl = Acl(
        "NEGEMM",
        "24.11",
        differences=("alpha and beta are always 1, and the addend is a bias vector.",),
        extensions=("Broadcast batch axes and transpose_b.",),
    )
    example = {
        "inputs": {
            "a": {"dtype": "f32", "data": [[1, 2], [3, 4]]},
            "b": {"dtype": "f32", "data": [[0.5], [-1]]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Product]:
        shape = self.output_shape(inputs, params["transpose_b"])
        return [outputs[0].resolve(shape)], Product(params["transpose_b"])

    def reference(self, call: Call[Product], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        a, b, *bias = inputs
        sums = matrix_product(a, b.mT if call.params.transpose_b else b)
        with np.errstate(all="ignore"):
            return [sum(bias, sums).astype(call.output.dtype.dtype)]

    def sample(self, draw: Sampler, types: Types) -> Request:
        transpose_b = draw.chance(0.4)
        a_shape, b_shape, columns = sample_shapes(draw, transpose_b)
        if draw.chance(0.2):
            rows, columns = draw.size(draw.budget // 300), draw.size(max(draw.budget // 1500, 40))
            depth = sample_slabs(draw)
            a_shape, b_shape = (rows, depth), (columns, depth) if transpose_b else (depth, columns)
        shapes = {"a": a_shape, "b": b_shape} | ({"bias": (columns,)} if draw.chance(0.5) else {})
        inputs: dict[str, Operand] = {
            name: sample_factors(draw, dtype, shape)
            for (name, shape), dtype in zip(shapes.items(), types.inputs, strict=False)
        }
        return Request(inputs, {"transpose_b": transpose_b})


def sample_slabs(draw: Sampler) -> int:
    """A depth of several slabs, which often ends next to the edge of one."""
    return SLAB * draw.integer(1, 4) + draw.choice((-1, 0, 1, 2, draw.integer(3, SLAB)))


def sample_factors(draw: Sampler, dtype: DType, shape: Shape, axis: int = -1) -> Tensor:
    """An operand of a product. Most are tame, since one NaN hides the rest of its sum."""
    tensor = draw.tensor(dtype, shape, axis=axis, tame=draw.chance(0.85))
    if not dtype.is_float or draw.chance(0.85):
        return tensor
    with np.errstate(all="ignore"):  # sums that are subnormal, or that underflow to either zero
        return Tensor(np.ldexp(tensor.numpy(), np.finfo(dtype.dtype).minexp - draw.integer(0, 9)))
