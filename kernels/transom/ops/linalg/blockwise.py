"""The product with weights that are quantized in blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.absent import ABSENT
from transom.ops.arithmetic import f32
from transom.ops.hints import Role
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.linalg.gemm import sample_factors, sample_slabs
from transom.ops.linalg.matmul import require_shape
from transom.ops.linalg.slabs import FLOAT_TYPES, matrix_product
from transom.ops.operation import Call, Limit, Window
from transom.ops.params import Integer
from transom.ops.sampling import Sampler

ZERO_POINTS, BIAS = 3, 4
"""The positions of the optional inputs."""
_BLOCK_STEP = 8
_MOST_VALUES = 1 << 20
"""Backends pack many rows of b side by side, however few there are."""


@dataclass(frozen=True, eq=False, slots=True)
class Blocks:
    bits: int
    values: int
    """In one block."""


class GemmBlockwise(Kernel[Blocks]):
    name = "gemm_blockwise"
    summary = "Float matrix product with weights of 4 or 8 bits, scaled block by block."
    arithmetic = """
            w[n, k]     = (q[n, k] - zero_points[n, block]) * scales[n, block]
            out[..., n] = sum over k of a[..., k] * w[n, k], plus bias[n]

        A block holds 8 * bytes / bits values of q, low nibble first, which must be a multiple of 8.
        The last block may reach past K, which is at most 2^20. w is rounded to f32, and the result
        then has the bits of `gemm`. a is never quantized, and the weights stay at their own width
        in memory.
        """
    inputs = (
        Input("a", "[..., K]."),
        Input("b", "[N, blocks, bytes], the values of q.", role=Role.CODES),
        Input("scales", "[N, blocks]."),
        Input(
            "zero_points",
            "[N, blocks], a byte each, below 2^bits; by default 2^(bits - 1).",
            optional=True,
            role=Role.CODES,
        ),
        Input("bias", "[N], added to the sums.", optional=True),
    )
    params = (Integer("bits", "The width of a weight: 4 or 8.", 4, 8, default=4),)
    types = tuple(
        Types((a, DType.U8, scales, DType.U8, bias), row.outputs)
        for row in FLOAT_TYPES
        for a, scales, bias in [row.inputs]
    )
    acl = Acl(
        "NEGEMM",
        "24.11",
        extensions=("ACL has no weights in blocks; this is ONNX Runtime's `MatMulNBits`.",),
    )
    example = {
        "inputs": {
            "a": {"dtype": "f32", "data": [[1, 2, 3, 4, 5, 6, 7, 8]]},
            "b": {"dtype": "u8", "data": [[[0x89, 0x88, 0x88, 0xA8]]]},
            "scales": {"dtype": "f32", "data": [[0.5]]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Blocks]:
        (a, b), bits = inputs[:2], params["bits"]
        if bits not in (4, 8):
            raise InvalidParamsError(f"bits must be 4 or 8, not {bits}")
        if a.rank < 1 or b.rank != 3:
            raise IncompatibleShapesError(
                f"a has shape {list(a.shape)} and b has {list(b.shape)}",
                "a is [..., K] and b is [N, blocks, bytes]",
            )
        depth, (columns, blocks, size) = a.shape[-1], b.shape
        values = 8 * size // bits
        if not values or values % _BLOCK_STEP:
            raise IncompatibleShapesError(
                f"b {list(b.shape)} has blocks of {values} values of {bits} bits",
                f"a block holds a positive multiple of {_BLOCK_STEP} values",
            )
        if blocks * values > _MOST_VALUES:
            raise IncompatibleShapesError(
                f"b {list(b.shape)} has {blocks * values:,} values in a row; "
                f"the limit is {_MOST_VALUES:,}"
            )
        if blocks != (needed := -(-depth // values)):
            raise IncompatibleShapesError(
                f"a {list(a.shape)} has K = {depth}, but b {list(b.shape)} has {blocks} blocks "
                f"of {values} values of {bits} bits",
                f"that K takes {needed} such blocks",
            )
        shapes = (columns, blocks), (columns, blocks), (columns,)
        for declared, spec, shape in zip(self.inputs[2:], inputs[2:], shapes, strict=False):
            if spec is not ABSENT:
                require_shape(declared.name, spec, shape)
        return [outputs[0].resolve((*a.shape[:-1], columns))], Blocks(bits, values)

    def limit(self, call: Call[Blocks]) -> Limit | None:
        if call.params.bits == 8 or not call.has(ZERO_POINTS):
            return None
        hint = "give one for each block, not two to a byte; for weights of 8 bits, give bits=8"
        return Limit(ZERO_POINTS, "zero_points", 15, hint)

    def reference(self, call: Call[Blocks], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (a, q, scales), bits, out = inputs[:3], call.params.bits, call.output
        if not out.size:
            return [np.empty(out.shape, out.dtype.dtype)]
        if bits == 4:
            q = np.stack([q & 15, q >> 4], axis=-1).reshape(*scales.shape, call.params.values)
        zeros = inputs[ZERO_POINTS][..., None] if call.has(ZERO_POINTS) else f32(1 << (bits - 1))
        weights = ((q.astype(f32) - zeros) * scales[..., None]).reshape(len(q), -1)
        depth = a.shape[-1]
        sums = matrix_product(a.reshape(out.size // len(q), depth), weights[:, :depth].T)
        return [sum(inputs[BIAS:], sums).astype(out.dtype.dtype).reshape(out.shape)]

    def ops(self, call: Call[Blocks]) -> int:
        depth = call.inputs[0].shape[-1]
        return call.output.size * max(2 * depth, 1) + 2 * call.output.shape[-1] * depth

    def window_axes(self, call: Call[Blocks]) -> Sequence[int]:
        *rows, columns = range(call.output.rank)
        # Cutting the longer side leaves each window the smaller matrix whole.
        is_wide = call.output.shape[columns] ** 2 > call.output.size
        return (columns, *rows) if is_wide else (*rows, columns)

    def window(self, call: Call[Blocks], box: Box) -> Window:
        a, *by_column = call.inputs
        sources = [(box[-1], *whole(spec.shape[1:])) for spec in by_column]
        return call.restrict(box, [(*box[:-1], range(a.shape[-1])), *sources])

    def stack(self, call: Call[Blocks], count: int, shared: Sequence[bool]) -> Call[Blocks] | None:
        if not all(shared[1:]):
            return None
        stacked = call.stacked(count)
        return replace(stacked, inputs=(stacked.inputs[0], *call.inputs[1:]))

    def sample(self, draw: Sampler, types: Types) -> Request:
        bits, values = draw.choice((4, 4, 8)), draw.choice((8, 16, 24, 32, 32, 128, 320))
        side = int(draw.budget**0.5)
        rows = draw.choice(((), (1,), (draw.size(8),), (draw.size(side),), (2, draw.size(side))))
        columns = draw.size(side) * draw.chance(0.98)
        depth = draw.choice((draw.size(side), values * draw.integer(0, 3), sample_slabs(draw)))
        depth = min(depth, draw.budget)
        blocks = columns, -(-depth // values)
        inputs: dict[str, Operand] = {
            "a": sample_factors(draw, types.inputs[0], (*rows, depth)),
            "b": draw.tensor(DType.U8, (*blocks, values * bits // 8)),
            "scales": sample_factors(draw, types.inputs[2], blocks),
        }
        if draw.chance(0.5):
            inputs["zero_points"] = Tensor(draw.tensor(DType.U8, blocks).numpy() >> 8 - bits)
        if draw.chance(0.5):
            inputs["bias"] = sample_factors(draw, types.inputs[BIAS], (columns,))
        return Request(inputs, {"bits": bits})
