"""Continuing a tensor past its ends with its own elements: tile, and pad's modes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import MAX_ELEMENTS, Box, Shape, TensorSpec
from transom.ops.indexing.concatenate import MOVABLE_TYPES
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.needs import Needs
from transom.ops.operation import Call, Operation, Window
from transom.ops.params import Integers
from transom.ops.sampling import Sampler

MODES = ("reflect", "symmetric", "edge", "wrap")


class ExtendedAxis(NamedTuple):
    """Output index i reads position `p = (start + i) % period`, or `mirror - p` from `size` on.

    With a period of 0, it reads the position nearest to `start + i`.
    """

    size: int
    start: int
    period: int
    mirror: int

    def sources(self, length: int) -> HostArray:
        positions = np.arange(self.start, self.start + length)
        if not self.period:
            return positions.clip(0, self.size - 1)
        positions %= self.period
        return np.where(positions < self.size, positions, self.mirror - positions)


@dataclass(frozen=True, slots=True)
class Extension:
    """The output is the block of the endless tensor that begins at `starts`.

    The input gets leading axes of size 1 if it has too few. Only the size of an element matters.
    """

    mode: str
    starts: Shape

    def axes(self, x: TensorSpec) -> list[ExtendedAxis]:
        sizes = (1,) * (len(self.starts) - x.rank) + x.shape
        return list(map(self._axis, sizes, self.starts))

    def _axis(self, size: int, start: int) -> ExtendedAxis:
        if self.mode == "edge":
            return ExtendedAxis(size, start, 0, 0)
        mirror = {"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size - 1}[self.mode]
        period = max(mirror + (self.mode == "symmetric"), 1)
        return ExtendedAxis(size, start % period, period, mirror)


class Extend(Operation[Extension]):
    """An operation that an `Extension` describes."""

    name = "pad"

    def needs(self, call: Call[Extension]) -> Needs:
        return Needs.NOTHING

    def reference(self, call: Call[Extension], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        axes, out = call.params.axes(call.inputs[0]), call.output
        if not out.size:
            return [np.empty(out.shape, out.dtype.dtype)]
        x = inputs[0].reshape([axis.size for axis in axes])
        return [x[np.ix_(*map(ExtendedAxis.sources, axes, out.shape))]]

    def window_axes(self, call: Call[Extension]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[Extension], box: Box) -> Window:
        x, sources, starts = call.inputs[0], [], []
        for axis, span in zip(call.params.axes(x), box, strict=True):
            first = axis.start + span.start
            first = first % axis.period if axis.period else first
            is_inside = 0 <= first <= axis.size - len(span)
            sources.append(range(first, first + len(span)) if is_inside else range(axis.size))
            starts.append(0 if is_inside else first)
        source = tuple(sources[len(box) - x.rank :])
        return call.restrict(box, [source], replace(call.params, starts=tuple(starts)))

    def stack(self, call: Call[Extension], count: int, shared: Sequence[bool]) -> Call[Extension]:
        x, out = (spec.stacked(count, call.output.rank) for spec in call.inputs + call.outputs)
        return Call(self, (x,), (out,), replace(call.params, starts=(0, *call.params.starts)))


class Tile(Extend, Kernel[Extension]):
    name = "tile"
    summary = "Repeats a tensor along its axes."
    arithmetic = """
        As in NumPy: whichever of `x`'s shape and `repeats` is shorter gets leading ones, and each
        size is then multiplied by its count.
        """
    inputs = (Input("x", "The tensor."),)
    params = (Integers("repeats", "How many copies lie along each axis.", 0, MAX_ELEMENTS),)
    types = MOVABLE_TYPES
    acl = Acl("NETile", "20.08", extensions=("Every type but qsymm8_per_channel, up to rank 8.",))
    example = {"inputs": {"x": {"dtype": "s16", "data": [1, 2]}}, "params": {"repeats": [2, 3]}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Extension]:
        x, rank = inputs[0], max(inputs[0].rank, len(params["repeats"]))
        sizes, counts = ((1,) * (rank - len(each)) + each for each in (x.shape, params["repeats"]))
        shape = tuple(size * count for size, count in zip(sizes, counts, strict=True))
        return [outputs[0].resolve_unchanged(shape, x)], Extension("wrap", (0,) * rank)

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape()
        repeats = [draw.choice((1, 1, 2, 3, 7)) * draw.chance(0.98) for _ in shape]
        sizes = tuple(-(-size // max(n, 1)) for size, n in zip(shape, repeats, strict=True))
        if draw.chance(0.2):
            sizes, repeats = sizes[1:], [*shape[:1], *repeats[1:]]
        elif draw.chance(0.2):
            repeats = repeats[1:]
        return Request({"x": draw.tensor(types.inputs[0], sizes)}, {"repeats": repeats})
