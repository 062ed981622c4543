"""The launch of a Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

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


def is_short_convolution(call: Call[Any]) -> bool:
    """Whether it takes Bluestein's two transforms, and lines can stay in the cache between them."""
    if not isinstance(call.operation, Fft) or fourier.passes(call.params.length) is not None:
        return False
    length = fourier.padded_length(call.params.length)
    return length <= _MOST_CACHED_LENGTH and not _folds(call, length)


def _count_lines(call: Call[Transform]) -> int:
    return math.prod(call.output.shape[:-1]) // call.output.shape[call.params.axis]


def _folds(call: Call[Transform], n: int) -> bool:
    adjacent = math.prod(call.output.shape[call.params.axis + 1 : -1])
    is_long = n > _MOST_CACHED_LENGTH and adjacent < _ENOUGH_LINES
    return is_long or (_count_lines(call) < _ENOUGH_LINES and n >= _LEAST_FOLDED_LENGTH)


@BUILDERS.register(Fft)
def _fft(target: _native.Target, call: Call[Transform]) -> Launch:
    params, last = call.params.halves() if is_short_convolution(call) else (call.params, None)
    n, steps, lines = params.length, params.passes, _count_lines(call)
    fold, matrices = 0, []
    if _folds(call, n):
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
        call.params.scale,
    )

    def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
        before, after = params.factors()
        tables = (before, after, last.factors()[1]) if last else (before, None, after)
        factors = (_NO_FACTORS if each is None else each for each in tables)
        operands = (inputs[0], fourier.twiddles(n), *factors)
        return kernel.run(operands, (outputs[0], *(allocate() for allocate in matrices)), ())

    variant = "folded" if fold else "convolved" if last else ""
    return Launch(implementation(call, target.lane_isa, variant), run)
