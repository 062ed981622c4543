"""The base of kernels that pick or blend pixels, by a table for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import HostArray
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.operation import Call
from transom.ops.vision.image import Geometry, Image, ImageKernel


@dataclass(frozen=True, eq=False, slots=True)
class Taps:
    """For each output index along one axis, two input indices and the weight w1 of the second.

    w0 is `1 - w1`. Indices may come in any order, but those that never decrease are fastest.
    """

    first: npt.NDArray[np.int32]
    second: npt.NDArray[np.int32]
    weights: npt.NDArray[np.float32]

    @classmethod
    def at(cls, indices: HostArray, length: int, weights: HostArray | None = None) -> Taps:
        """Of these indices, and with `weights` of those after them, clamped into a side."""
        first = np.clip(indices, 0, length - 1).astype(np.int32)
        if weights is None:
            return cls(first, first, np.zeros(len(first), f32))
        return cls(first, np.clip(indices + 1, 0, length - 1).astype(np.int32), weights.astype(f32))

    def restrict(self, outputs: range, length: int) -> tuple[range, Taps]:
        cut = slice(outputs.start, outputs.stop)
        first, second = self.first[cut], self.second[cut]
        start, stop = int(first.min()), int(second.max()) + 1
        return range(start, stop), Taps(first - start, second - start, self.weights[cut])


@dataclass(frozen=True, eq=False, slots=True)
class Resampling(Geometry[Taps]):
    bilinear: bool
    """It blends 8-bit types, u16 or f32. Otherwise it copies the first taps, of up to 32 bits."""


class Resample(ImageKernel[Resampling]):
    """The sample drivers of cpu and opencl run any such kernel, so it needs only its `infer`."""

    def reference(self, call: Call[Resampling], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, out = call.params, call.output
        x = inputs[0][..., np.newaxis] if params.planar else inputs[0]
        if not params.bilinear:
            return [x[..., params.rows.first[:, None], params.columns.first, :].reshape(out.shape)]
        taps = [
            (x[..., row[:, None], column, :].astype(f32), np.outer(down, across)[..., None])
            for row, down in weighted(params.rows)
            for column, across in weighted(params.columns)
        ]
        v = blend(taps).reshape(out.shape)
        if out.dtype.is_float:
            return [v]
        return [arithmetic.saturate(arithmetic.round_half_away(v), out.dtype)]

    def ops(self, call: Call[Resampling]) -> int:
        return call.output.size * (8 if call.params.bilinear else 1)

    def table_bytes(self, call: Call[Resampling]) -> int:
        return 12 * sum(Image(call.output.shape, call.params.planar).plane)


def weighted(taps: Taps) -> tuple[tuple[HostArray, HostArray], ...]:
    return (taps.first, 1 - taps.weights), (taps.second, taps.weights)


def blend(taps: Sequence[tuple[HostArray, HostArray]]) -> HostArray:
    """resize's v, from the values and weights of x00, x01, x10 and x11."""
    v = _weigh(taps)
    return v if np.isfinite(v).all() else np.where(np.isfinite(v), v, _blend_extremes(taps))


def _weigh(taps: Sequence[tuple[HostArray, HostArray]]) -> HostArray:
    v00, v01, v10, v11 = (values * weights for values, weights in taps)
    return np.asarray(v00 + v01 + v10 + v11)


def _blend_extremes(taps: Sequence[tuple[HostArray, HostArray]]) -> HostArray:
    """Without the taps of weight 0, and no larger than the others, which rounding could make it."""
    counted = [(np.where(weights == 0, f32(-0.0), values), weights) for values, weights in taps]
    bound = np.max([np.abs(values) for values, _ in counted], axis=0)
    v = _weigh(counted)
    return np.where(np.abs(v) > bound, np.copysign(bound, v), v)
