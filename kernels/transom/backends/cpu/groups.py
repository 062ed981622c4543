"""The launch of group and instance normalization, in three passes over x."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom import _native
from transom.backends.cpu.launches import checking, implementation
from transom.backends.device import Launch, Memos
from transom.core import memory
from transom.core.dtypes import DType, HostArray
from transom.ops.nn.normalize import Moments, Normalize
from transom.ops.operation import Call
from transom.ops.summation import BLOCK

_LEAST_ROW = 32
_NEUTRAL = np.array(1, np.float32), np.array(-0.0, np.float32)
"""A weight and a bias that change no bit."""


def is_of_images(call: Call[Any]) -> bool:
    """Whether it normalizes f32 over two adjacent axes, and at most the last one besides."""
    if not isinstance(call.operation, Normalize) or call.output.dtype is not DType.F32:
        return False
    axes, shape = call.params.axes, call.output.shape
    down, across = axes[0], axes[0] + 1
    return (
        axes in ((down, across), (down, across, len(shape) - 1))
        and all(shape[axis] <= BLOCK for axis in axes)
        and math.prod(shape[across:]) >= _LEAST_ROW
        and all(
            ((1,) * (len(shape) - spec.rank) + spec.shape)[down : across + 1] == (1, 1)
            for position, spec in enumerate(call.inputs)
            if position and call.has(position)
        )
    )


def groups_launch(target: _native.Target, call: Call[Moments]) -> Launch:
    params, shape, down = call.params, call.output.shape, call.params.axis
    images = math.prod(shape[:down]), *shape[down : down + 2], math.prod(shape[down + 2 :])
    per_channel = *shape[:down], 1, 1, *shape[down + 2 :]
    given = [position for position in (1, 2) if call.has(position)]
    kernel = _native.NormalizeGroups(
        target,
        shape[-1] if len(params.axes) == 3 else 1,
        _native.Moments(params.centres, params.count, params.divisor, params.added, params.least),
    )

    def run(inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos) -> int:
        [out], terms = outputs, np.empty((2, *per_channel), np.float32)
        terms[0], terms[1] = (inputs[at] if at in given else _NEUTRAL[at - 1] for at in (1, 2))
        dense = out if out.flags.c_contiguous else memory.allocate(shape, out.dtype)
        windows = kernel.run((np.ascontiguousarray(inputs[0]).reshape(images), *terms), [dense], ())
        if dense is not out:
            np.copyto(out, dense)
        return windows

    return checking(call, Launch(implementation(call, target.lane_isa, "groups"), run))
