"""The launch of a Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from transom import _native
from transom.backends.cpu.launches import BUILDERS, implementation
from transom.backends.device import Launch, Memos
from transom.core import memory
from transom.core.dtypes import HostArray
from transom.ops.linalg import fourier
from transom.ops.linalg.fft import Fft, Transform
from transom.ops.operation import Call

_ENOUGH_LINES, _LEAST_FOLDED_LENGTH = 8, 256
"""Fewer lines would leave most lanes idle, so each is folded into a matrix, if it is this long."""
_MOST_CACHED_LENGTH = 4096
"""A vector's worth of longer lines does not fit the cache."""
_MATRIX_BYTES_PER_THREAD = 256 << 10
_ROW_PADDING = 16
"""Keeps a column of the matrix from falling into one set of the cache."""
_NO_FACTORS = np.empty((2, 0), np.float32)


@BUILDERS.register(Fft)
def _fft(target: _native.Target, call: Call[Transform]) -> Launch:
    params, shape = call.params, call.output.shape
    n, steps, lines = params.length, params.passes, math.prod(shape[:-1]) // shape[params.axis]
    is_long = n > _MOST_CACHED_LENGTH and math.prod(shape[params.axis + 1 : -1]) < _ENOUGH_LINES
    fold, matrices = 0, []
    if is_long or (lines < _ENOUGH_LINES and n >= _LEAST_FOLDED_LENGTH):
        fold = min(range(1, len(steps)), key=lambda at: steps[at].done + n // steps[at].done)
        count = min(max(target.threads * _MATRIX_BYTES_PER_THREAD // (8 * n), 1), lines)
        matrix = count, n // steps[fold].done, steps[fold].done + _ROW_PADDING, 2
        matrices.append(memory.allocator(matrix, np.dtype(np.float32)))
    kernel = _native.Fft(
        target,
        [_native.FftPass(*each) for each in steps],
        fold,
        params.axis,
        params.swapped,
        params.scale,
    )

    def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
        factors = (_NO_FACTORS if each is None else each for each in params.factors())
        operands = (inputs[0], fourier.twiddles(n), *factors)
        return kernel.run(operands, (outputs[0], *(allocate() for allocate in matrices)), ())

    return Launch(implementation(call, target.lane_isa, "folded" if fold else ""), run)
