"""resize's filters: each result is a weighted sum along one axis, and then along the other."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.stopping import checkpoint
from transom.expr import evaluation, maths64
from transom.expr.formula import Formula, trace
from transom.ops.arithmetic import f32, saturate
from transom.ops.operation import Call
from transom.ops.vision.image import Geometry, Image

FRACTION_BITS = 22
LARGEST_CELL = 1 << 23
"""The bytes of a larger one could overflow a sum of 32 bits."""

Sums: TypeAlias = Literal["fixed", "cells", "floats"]
"""Weights of FRACTION_BITS, and bytes after each pass; exact sums, scaled at the end; or f32."""


@functools.cache
def _sine() -> Formula:
    return trace(maths64.sin_near_zero, [DType.F64], DType.F64)


def _lanczos(t: HostArray) -> HostArray:
    """One sine of a small angle gives both, since sin 3a = (3 - 4 sin^2 a) sin a."""
    angle = np.where(t == 0, 1e-30, t * (np.pi / 3))
    small = evaluation.evaluate(_sine(), [angle / 3])
    sine = (3 - 4 * small * small) * small
    square = sine * sine
    is_zero = (abs(t) >= 3) | ((t == np.rint(t)) & (t != 0))
    return np.where(is_zero, 0, (3 - 4 * square) * square / (3 * angle * angle))


def _bicubic(t: HostArray) -> HostArray:
    a = abs(t)
    near, far = (1.5 * a - 2.5) * a * a + 1, -0.5 * (((a - 5) * a + 8) * a - 4)
    return np.where(a < 1, near, np.where(a < 2, far, 0))


_CURVES: Mapping[str, tuple[float, Callable[[HostArray], HostArray]]] = {
    "box": (0.5, lambda t: ((t > -0.5) & (t <= 0.5)).astype(np.float64)),
    "bilinear": (1, lambda t: np.maximum(1 - abs(t), 0)),
    "bicubic": (2, _bicubic),
    "lanczos": (3, _lanczos),
}
"""Each with its radius."""


class Table(NamedTuple):
    """Output i reads `counts[i]` inputs from `first[i]` on, with the first of `weights[i]`."""

    first: HostArray
    counts: HostArray
    weights: HostArray


class Filter(NamedTuple):
    """How a side of `old` pixels becomes one of `new`, of which a call makes the `outputs`."""

    kind: str
    old: int
    new: int
    outputs: range
    origin: int = 0
    """Where a window's input starts."""

    @property
    def most_taps(self) -> int:
        radius = 0.5 if self.kind == "area" else _CURVES[self.kind][0]
        return min(int(2 * radius * max(self.old / self.new, 1)) + 2, self.old)

    def restrict(self, outputs: range, length: int) -> tuple[range, Filter]:
        own = self.outputs[outputs.start : outputs.stop]
        (start, _), (_, stop) = (each.tolist() for each in self._spans(np.array([own[0], own[-1]])))
        read = range(start - self.origin, stop - self.origin)
        return read, self._replace(outputs=own, origin=start)

    def table(self, sums: Sums) -> Table:
        """No output starts or ends with a weight of 0, which would pass on a NaN."""
        indices = np.arange(self.outputs.start, self.outputs.stop)
        starts, stops = self._spans(indices)
        taps = starts[:, None] + np.arange((stops - starts).max())
        weights = self._weights(indices[:, None], taps, taps < stops[:, None])
        if sums == "fixed":
            weights = np.trunc(weights * (1 << FRACTION_BITS) + np.copysign(0.5, weights))
        weights = (weights != 0 if sums == "cells" else weights).astype(
            f32 if sums == "floats" else np.int32
        )
        skipped, spare = ((each != 0).argmax(1) for each in (weights, weights[:, ::-1]))
        counts = weights.shape[1] - skipped - spare
        if skipped.any():
            places = (skipped[:, None] + np.arange(counts.max())).clip(None, weights.shape[1] - 1)
            weights = np.take_along_axis(weights, places, 1)
        first = starts + skipped - self.origin
        return Table(first.astype(np.int32), counts.astype(np.int32), weights)

    def _spans(self, indices: HostArray) -> tuple[HostArray, HostArray]:
        if self.kind == "area":
            return indices * self.old // self.new, -(-(indices + 1) * self.old // self.new)
        ratio = self.old / self.new
        centres, reach = (indices + 0.5) * ratio, _CURVES[self.kind][0] * max(ratio, 1)
        starts, stops = ((end + 0.5).astype(np.int64) for end in (centres - reach, centres + reach))
        return np.maximum(starts, 0), np.minimum(stops, self.old)

    def _weights(self, indices: HostArray, taps: HostArray, inside: HostArray) -> HostArray:
        old, new, ratio = self.old, self.new, self.old / self.new
        if self.kind == "area":
            ends = np.minimum((indices + 1) * old, (taps + 1) * new)
            overlaps = ends - np.maximum(indices * old, taps * new)
            return np.where(1000 * overlaps > new, overlaps / old, 0)
        t = (taps - (indices + 0.5) * ratio + 0.5) * (1 / max(ratio, 1))
        weights = np.where(inside, _CURVES[self.kind][1](t), 0)
        totals = weights.cumsum(1)[:, -1:]  # in rising order, which `sum` does not promise
        return np.asarray(weights / np.where(totals == 0, 1, totals))


@dataclass(frozen=True, eq=False, slots=True)
class Filtering(Geometry[Filter]):
    sums: Sums
    rows_first: bool
    """The pass down the columns, which gives the output's rows, comes before the one across."""

    @property
    def scale(self) -> float:
        """Of a cell's sum."""
        cell = (self.rows.old // self.rows.new) * (self.columns.old // self.columns.new)
        return float(f32(1) / f32(cell)) if self.sums == "cells" else 1

    @property
    def between(self) -> DType:
        """What the first pass gives."""
        return {"fixed": DType.U8, "cells": DType.S32, "floats": DType.F32}[self.sums]

    @property
    def table_bytes(self) -> int:
        axes = self.rows, self.columns
        return sum(4 * len(axis.outputs) * (axis.most_taps + 2) for axis in axes)


def filtering(planar: bool, rows: Filter, columns: Filter, dtype: DType) -> Filtering:
    """The arithmetic that these filters take on pixels of this type."""
    if dtype is DType.U8 and rows.kind != "area":
        rows_first = rows.old - rows.new > max(2 * (columns.old - columns.new), 0)
        return Filtering(planar, rows, columns, "fixed", rows_first)
    (down, rest), (across, other) = divmod(rows.old, rows.new), divmod(columns.old, columns.new)
    in_cells = dtype is DType.U8 and not rest and not other and down * across <= LARGEST_CELL
    return Filtering(planar, rows, columns, "cells" if in_cells else "floats", in_cells)


def operations(call: Call[Filtering]) -> int:
    params = call.params
    height, width = Image(call.inputs[0].shape, params.planar).plane
    rows, columns = params.rows, params.columns
    down = (
        len(rows.outputs) * rows.most_taps * (width if params.rows_first else len(columns.outputs))
    )
    across = len(columns.outputs) * columns.most_taps
    across *= len(rows.outputs) if params.rows_first else height
    return 2 * (down + across) * (call.inputs[0].size // (height * width))


def reference(call: Call[Filtering], x: HostArray) -> HostArray:
    params, dtype = call.params, call.output.dtype
    passes = (params.columns, -2), (params.rows, -3)
    values = x[..., np.newaxis] if params.planar else x
    for axis_filter, axis in passes[:: -1 if params.rows_first else 1]:
        values = _weigh(values, axis_filter.table(params.sums), axis)
        if params.sums == "fixed":
            values = saturate((values + (1 << FRACTION_BITS - 1)) >> FRACTION_BITS, dtype)
    if params.sums != "fixed" and not dtype.is_float:
        values = saturate(np.rint(values.astype(f32) * f32(params.scale)), dtype)
    return values.reshape(call.output.shape)


def _weigh(x: HostArray, table: Table, axis: int) -> HostArray:
    lines = np.ascontiguousarray(np.moveaxis(x, axis, 0))
    totals = np.zeros((len(table.first), *lines.shape[1:]), table.weights.dtype)
    for tap in range(table.counts.max()):
        checkpoint()
        [some] = np.nonzero(tap < table.counts)
        weights = np.expand_dims(table.weights[some, tap], tuple(range(1, lines.ndim)))
        totals[some] += lines[table.first[some] + tap] * weights
    return np.moveaxis(totals, 0, axis)
