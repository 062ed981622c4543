"""Keeping the padding of a float convolution from adding anything, whatever the weights are.

The native loops multiply it as zeros, which an infinite or NaN weight turns into NaN.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from transom import _native
from transom.backends.cpu.fusion import NO_EPILOGUE, Epilogue
from transom.backends.cpu.replay import NativeCall, Resolving, resolve
from transom.backends.device import Launch, Memos
from transom.core.dtypes import HostArray
from transom.core.stopping import checkpoint
from transom.ops.nn.convolution import Convolution
from transom.ops.nn.sliding import Sliding
from transom.ops.operation import Call

_Builder: TypeAlias = Callable[[_native.Target, Call[Convolution], Epilogue], Launch]


def skipping_padding(build: _Builder) -> Callable[..., Launch]:
    """`build`, with launches that compute again any sum that the padding has turned into NaN."""

    def build_skipping(
        target: _native.Target, call: Call[Convolution], epilogue: Epilogue = NO_EPILOGUE
    ) -> Launch:
        launch, params = build(target, call, epilogue), call.params
        is_padded = any(axis.before or axis.after for axis in (params.rows, params.columns))
        if not (is_padded and call.inputs[0].dtype.is_float):
            return launch
        # A tap that meets the padding for any output meets it for one at a corner.
        down, across = (slice(None, None, max(size - 1, 1)) for size in call.output.shape[1:3])

        def if_finite(
            inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos
        ) -> NativeCall | None:
            is_finite = memos[1] and memos[1].get("is_finite", lambda: _is_finite(inputs[1]))
            return resolve(launch, inputs, outputs, memos) if is_finite else None

        def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
            windows, [out] = launch.run(inputs, outputs, memos), outputs
            if math.isnan(out[0, down, across].max()) and not _is_finite(inputs[1]):
                for piece, operands, part in _borders(call, inputs, out):
                    checkpoint()
                    build(target, piece, epilogue).run(operands, [part], [None] * len(operands))
            return windows

        return Launch(launch.implementation, Resolving(if_finite, run))

    return build_skipping


def _is_finite(weights: HostArray) -> Any:
    return np.isfinite(weights).all()


def _borders(
    call: Call[Convolution], inputs: Sequence[HostArray], out: HostArray
) -> Iterator[tuple[Call[Convolution], list[HostArray], HostArray]]:
    """Each block of outputs that has the same taps on the padding, with their weights zeroed."""
    (x, weights), params = inputs[:2], call.params
    for (rows, down), (columns, across) in itertools.product(
        _spans(params.rows, x.shape[1], out.shape[1]),
        _spans(params.columns, x.shape[2], out.shape[2]),
    ):
        taps = (..., down, across, slice(None))
        if weights[taps].size == weights.size:
            continue
        box = range(out.shape[0]), rows, columns, range(out.shape[3])
        piece, parts, [written] = call.operation.window(call, box)
        operands = [part.view(inputs[part.operand]) for part in parts]
        operands += map(written.view, inputs[len(parts) :])  # an addend
        operands[1] = np.zeros_like(weights)
        operands[1][taps] = weights[taps]
        yield piece, operands, written.view(out)


def _spans(axis: Sliding, length: int, outputs: int) -> Iterator[tuple[range, slice]]:
    """Runs of outputs, each with the taps that meet the image."""
    starts = np.arange(outputs) * axis.stride - axis.before
    taps = np.clip(-((starts - [[0], [length]]) // axis.dilation), 0, axis.size)
    changes = np.flatnonzero(np.diff(taps).any(axis=0)) + 1
    for first, end in itertools.pairwise([0, *changes.tolist(), outputs]):
        yield range(first, end), slice(*taps[:, first])
