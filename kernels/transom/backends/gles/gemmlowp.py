"""Commands for the 8-bit matrix product and its element-wise stages."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from transom.backends.gles.commands import CommandList, Uniform
from transom.backends.gles.programs import GROUP_SIZE, Program
from transom.backends.gles.quantized import is_signed
from transom.backends.gles.view import View, ceil_div, merge_axes
from transom.core.dtypes import DType
from transom.core.spec import Box, TensorSpec
from transom.ops.linalg.gemmlowp import IntegerProduct
from transom.ops.linalg.gemmlowp_stages import Offsets
from transom.ops.linalg.output_stage import FloatStage, Stage
from transom.ops.operation import Call

_TILE = 64
"""The rows, and columns, that a work group of product.comp fills."""


def gemmlowp(commands: CommandList, call: Call[IntegerProduct], views: Sequence[View]) -> None:
    a, b, *bias, out = views
    params, (*batch, rows, columns), depth = call.params, out.shape, a.shape[-1]
    if not params.transpose_b:
        b = b.take([*range(len(b.shape) - 2), -1, -2])
    a, b = a.broadcast((*batch, rows, depth)), b.broadcast((*batch, columns, depth))
    if call.output.dtype is DType.S32 and not bias:
        _multiply(commands, a, b, out, call.inputs[:2])
        return
    epilogue = _Epilogue(commands, out, bias, params.stage)
    for box in commands.blocks(out.shape, 4):
        sums = commands.scratch("sums", tuple(map(len, box)), 4)
        a_block, b_block = a.select(box[:-1]), b.select((*box[:-2], box[-1]))
        _multiply(commands, a_block, b_block, sums, call.inputs[:2])
        epilogue.apply(sums, box)


def output_stage(commands: CommandList, call: Call[Stage | None], views: Sequence[View]) -> None:
    """Also adds the halves of a deep product, of which the second serves as the bias."""
    sums, *bias, out = views
    _Epilogue(commands, out, bias, call.params).apply(sums)


def offset_contribution(commands: CommandList, call: Call[Offsets], views: Sequence[View]) -> None:
    products, row_sums, column_sums, out = views
    commands.map_elements(
        Program.OFFSET_CONTRIBUTION,
        out,
        [products, row_sums.append(1), column_sums],
        a_zero_point=call.params.a_zero_point,
        b_zero_point=call.params.b_zero_point,
        constant=(call.params.constant, call.params.constant >> 32),
    )


def _multiply(
    commands: CommandList, a: View, b: View, out: View, specs: Sequence[TensorSpec]
) -> None:
    """The sums of `a` [..., M, K] and `b` [..., N, K]."""
    extent, depth = out.shape[-2:], a.shape[-1]
    tiles = [ceil_div(size, _TILE) for size in extent]
    sign_bits = [0x80 * is_signed(spec.dtype) for spec in specs]
    for start in range(0, max(depth, 1), commands.limits.product_depth):
        length = min(depth - start, commands.limits.product_depth)
        matrices = [out.batch(), *(side.narrow(-1, start, length).batch() for side in (a, b))]
        commands.dispatch(
            Program.PRODUCT,
            matrices,
            merge_axes(matrices),
            matrices[0].size * math.prod(tiles) * GROUP_SIZE,
            extent=extent,
            tiles=tiles,
            depth=length,
            output_steps=out.strides[-2:],
            a_steps=a.strides[-2:],
            b_steps=b.strides[-2:],
            sign_bits=sign_bits,
            zero_points=[spec.zero_point + bit for spec, bit in zip(specs, sign_bits, strict=True)],
            accumulates=start > 0,
        )


class _Epilogue:
    """What follows the sums: the bias if there is one, and then any stage."""

    def __init__(
        self, commands: CommandList, out: View, bias: Sequence[View], stage: Stage | None
    ) -> None:
        factors = np.zeros((1, 2), np.int32) if stage is None else stage.table()
        table = commands.table(factors)
        if len(factors) > 1:
            table = table.append(len(factors), factors.strides[0])
        self._commands = commands
        self._out = out
        self._columns = [view.broadcast(out.shape) for view in (bias[0] if bias else table, table)]
        self._uniforms: dict[str, Uniform] = {
            "has_bias": bool(bias),
            "wide_bias": any(view.itemsize == 8 for view in bias),
            "in_floats": isinstance(stage, FloatStage),
            "zero_point": stage.zero_point if stage else 0,
            "bounds": (stage.low, stage.high) if stage else (0, 0),
        }

    def apply(self, sums: View, box: Box = ()) -> None:
        """Fill a block of the output, or all of it, from its sums."""
        inputs = [sums, *(view.select(box) for view in self._columns)]
        uniforms = {**self._uniforms, "wide_sums": sums.itemsize == 8}
        self._commands.map_elements(Program.OUTPUT_STAGE, self._out.select(box), inputs, **uniforms)
