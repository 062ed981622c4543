"""The launch of `gemm_blockwise`, whose weights are reordered into panels and never widened."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from transom import _native
from transom.backends.cpu.launches import BUILDERS, implementation
from transom.backends.device import Launch, Memos
from transom.core import memory
from transom.core.dtypes import HostArray
from transom.ops.linalg.blockwise import BIAS, ZERO_POINTS, Blocks, GemmBlockwise
from transom.ops.operation import Call

_NONE = np.empty(0, np.uint8)


@BUILDERS.register(GemmBlockwise)
def _blockwise(target: _native.Target, call: Call[Blocks]) -> Launch:
    kernel = _native.Blockwise(target, call.params.bits)
    width, has_zero_points, has_bias = kernel.panel_columns, call.has(ZERO_POINTS), call.has(BIAS)
    transpose, key = _native.StridedCopy(target, (0, 2, 1), (0, 0, 0), (1, 1, 1)), f"panels {width}"

    def panels(matrix: HostArray) -> HostArray:
        """[N, length] as [panels, length, width], with zeros in the columns past N."""
        (full, rest), length = divmod(len(matrix), width), matrix.shape[1]
        packed = memory.allocate((full + bool(rest), length, width), matrix.dtype)
        transpose.run([matrix[: full * width].reshape(full, width, length)], [packed[:full]], ())
        if rest:
            packed[full] = 0
            transpose.run([matrix[None, full * width :]], [packed[full:, :, :rest]], ())
        return packed

    def word_panels(b: HostArray) -> HostArray:
        rows = b.reshape(len(b), b.shape[1] * b.shape[2])
        return panels((rows if rows.strides[1] == 1 else rows.copy()).view(np.uint32))

    def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
        def packed(position: int, pack: Callable[[HostArray], HostArray]) -> HostArray:
            array, memo = inputs[position], memos[position]
            return pack(array) if memo is None else memo.get((key, array.ndim), lambda: pack(array))

        zero_points = packed(ZERO_POINTS, panels) if has_zero_points else _NONE
        weights = packed(1, word_panels), packed(2, panels), zero_points
        return kernel.run((inputs[0], *weights, inputs[BIAS] if has_bias else _NONE), outputs, ())

    return Launch(implementation(call, kernel.isa), run)
