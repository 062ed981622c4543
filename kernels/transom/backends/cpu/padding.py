"""Keeping the padding of an f32 convolution from adding anything, whatever the weights are.

The native loops multiply it as zeros, which an infinite or NaN weight turns into NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from transom import _native
from transom.backends.cpu.launches import Builder
from transom.backends.device import Launch, Memos
from transom.core.dtypes import HostArray
from transom.ops import arithmetic
from transom.ops.nn.convolution import Convolution
from transom.ops.operation import Call


def skipping_padding(build: Builder) -> Builder:
    """`build`, with launches that compute again any sum that the padding has turned into NaN."""

    def build_skipping(target: _native.Target, call: Call[Convolution]) -> Launch:
        launch, params = build(target, call), call.params
        is_padded = any(axis.before or axis.after for axis in (params.rows, params.columns))
        if not (is_padded and call.inputs[0].dtype.is_float):
            return launch
        # A tap that meets the padding for any output meets it for one at a corner.
        down, across = (slice(None, None, max(size - 1, 1)) for size in call.output.shape[1:3])
        unclamped = replace(call, params=replace(params, low=-math.inf, high=math.inf))

        def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
            windows, [out] = launch.run(inputs, outputs, memos), outputs
            if math.isnan(out[0, down, across].max()) and not np.isfinite(inputs[1]).all():
                sums, is_affected = _sums_without_padding(build(target, unclamped), inputs, out)
                # The others keep the bits that they have in a window without padding.
                np.copyto(out, arithmetic.clamp(sums, params.low, params.high), where=is_affected)
            return windows

        return Launch(launch.implementation, run)

    return build_skipping


@np.errstate(invalid="ignore")
def _sums_without_padding(
    launch: Launch, inputs: Sequence[HostArray], like: HostArray
) -> tuple[HostArray, HostArray]:
    """The sums without the padding, and in which of them it meets a weight that is not finite.

    Such weights' terms add up to an infinity if all are infinities of one sign, and otherwise to
    NaN. Two convolutions with finite weights count them.
    """

    def convolve(*operands: HostArray) -> HostArray:
        out = np.empty(like.shape, np.float32)
        launch.run([each.astype(np.float32) for each in operands], [out], [None] * len(operands))
        return out

    x, weights, *bias = inputs
    no_bias = [np.zeros_like(each) for each in bias]
    is_nonfinite, signs = ~np.isfinite(weights), np.where(np.isinf(weights), np.sign(weights), 0)
    sums = convolve(x, np.where(is_nonfinite, signs, weights), *bias)
    count = convolve(np.ones_like(x), is_nonfinite, *no_bias)
    balance = convolve(np.sign(x), signs, *no_bias)
    nonfinite_sums = np.where(np.abs(balance) == count, balance * np.inf, np.nan)
    np.add(sums, nonfinite_sums, out=sums, where=count > 0)
    sums[np.isnan(sums)] = np.nan  # which of two NaNs NumPy keeps depends on their position
    is_affected = np.isnan(convolve(np.ones_like(x), np.where(is_nonfinite, np.inf, 0), *no_bias))
    return sums, is_affected
