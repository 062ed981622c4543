"""The f32 matrix product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.linalg.matmul import TRANSPOSE_B, Matmul, Product, sample_shapes
from transom.ops.operation import Call, Tolerance
from transom.ops.sampling import Sampler


class Gemm(Matmul[Product]):
    """The order of a sum may depend on K only, since windows and batches change M and N."""

    name = "gemm"
    summary = "f32 matrix product with an optional bias."
    arithmetic = """
            out[m, n] = sum over k of a[m, k] * b[k, n], plus bias[n]

        A sum of n terms is within (n + 2) * 2^-23 of the largest sum of their magnitudes. Sums of
        small whole numbers are exact.
        """
    inputs = (
        Input("a", "[..., M, K]."),
        Input("b", "[..., K, N]; batch axes broadcast."),
        Input("bias", "[N], added to the sums.", optional=True),
    )
    params = (TRANSPOSE_B,)
    types = (Types((DType.F32,) * 3, (DType.F32,), "bounded"),)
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
        return [_wide_product(call, inputs).astype(np.float32)]

    def tolerance(self, call: Call[Product], inputs: Sequence[HostArray]) -> Tolerance:
        terms = call.inputs[0].shape[-1] + len(inputs) - 2
        with np.errstate(invalid="ignore"):
            return sum_tolerance(terms, _wide_product(call, [np.abs(each) for each in inputs]))

    def sample(self, draw: Sampler, types: Types) -> Request:
        transpose_b = draw.chance(0.4)
        a_shape, b_shape, columns = sample_shapes(draw, transpose_b)
        shapes = {"a": a_shape, "b": b_shape} | ({"bias": (columns,)} if draw.chance(0.5) else {})
        inputs: dict[str, Operand] = {
            name: draw.tensor(DType.F32, shape, tame=True) for name, shape in shapes.items()
        }
        return Request(inputs, {"transpose_b": transpose_b})


def row_products(a: HostArray, b: HostArray) -> HostArray:
    """`a @ b.mT` in f64, one dot product at a time: BLAS's order would depend on M and N."""
    a, b = (np.ascontiguousarray(each, np.float64) for each in (a, b))
    return np.asarray(np.vecdot(a[..., :, None, :], b[..., None, :, :]))


def sum_tolerance(terms: int, magnitudes: HostArray) -> Tolerance:
    """The bound on f32 sums of `terms` terms, given each one's sum of magnitudes."""
    largest = float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
    return Tolerance(abs=(terms + 2) * (2.0**-23 * largest + 2.0**-149))


def _wide_product(call: Call[Product], inputs: Sequence[HostArray]) -> HostArray:
    a, b, *bias = inputs
    sums = row_products(a, b if call.params.transpose_b else b.mT)
    return np.asarray(sums + bias[0]) if bias else sums
