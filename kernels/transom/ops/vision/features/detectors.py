"""Operations whose results each depend on the pixels around one place."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Box, Shape
from transom.ops.operation import Call, Operation, Window
from transom.ops.vision.borders import Border, Halo
from transom.ops.vision.image import Geometry, Image

_LEAST_ROW = 64
"""A shorter row takes about as long as one of so many elements."""

Resolved = TypeVar("Resolved", bound=Geometry[Halo])


class Local(Operation[Resolved]):
    """Its inputs are images of one shape, which it reads through a halo."""

    fuses = False
    keeps_channels = False
    """Each channel of the output is made of the same one of the inputs."""

    def window_axes(self, call: Call[Resolved]) -> Sequence[int]:
        return range(call.output.rank - (not self.keeps_channels))

    def window(self, call: Call[Resolved], box: Box) -> Window:
        shape = call.inputs[0].shape
        source, params = call.params.source(shape, box)
        if not self.keeps_channels:
            source = (*source[:-1], range(shape[-1]))
        return call.restrict(box, [source] * len(call.inputs), params)


@dataclass(frozen=True, eq=False, slots=True)
class Surroundings(Geometry[Halo]):
    border: Border
    """A constant one is 0."""
    inner: tuple[range, range]
    """The rows and columns of the output that are computed. The rest is 0."""
    settings: Any
    """A named tuple of numbers. The cpu's loops get them in order, and opencl's by name."""

    @classmethod
    def of(
        cls, image: Image, size: int, border: Border, settings: Any, margin: int = 0
    ) -> Surroundings:
        rows, columns = (range(min(margin, n), max(n - margin, 0)) for n in image.plane)
        halo = Halo.centred(size)
        return cls(image.planar, halo, halo, border, (rows, columns), settings)


class Detector(Local[Surroundings]):
    """A result for each pixel. The backends find their loops by its name."""

    keeps_channels = True

    @abstractmethod
    def results(self, call: Call[Surroundings], padded: Sequence[HostArray]) -> HostArray:
        """From [..., H, W, C] inputs with their borders."""

    @abstractmethod
    def ops_per_pixel(self, call: Call[Surroundings]) -> int: ...

    def working_types(self, call: Call[Surroundings]) -> Sequence[DType]:
        """The narrowest lanes that keep its arithmetic exact, where that depends on the call."""
        return ()

    def reference(
        self, call: Call[Surroundings], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        params, out = call.params, np.zeros(call.output.shape, call.output.dtype.dtype)
        if out.size:
            target, *images = (x[..., np.newaxis] if params.planar else x for x in (out, *inputs))
            cells = params.rows.cells(target.shape[-3]), params.columns.cells(target.shape[-2])
            results = self.results(call, [params.border.pad(x, *cells) for x in images])
            rows, columns = (slice(span.start, span.stop) for span in params.inner)
            target[..., rows, columns, :] = results[..., rows, columns, :]
        return [out]

    def ops(self, call: Call[Surroundings]) -> int:
        out, halo = Image(call.output.shape, call.params.planar), call.params.rows.size - 1
        height, width = out.plane
        row = (width + halo) * math.prod(out.shape[out.row_axis + 2 :])
        rows = math.prod(out.shape[: out.row_axis]) * (height + halo)
        return bool(call.output.size) * rows * max(row, _LEAST_ROW) * self.ops_per_pixel(call)

    def window(self, call: Call[Surroundings], box: Box) -> Window:
        window = super().window(call, box)
        spans = box[Image(call.output.shape, call.params.planar).row_axis :]
        inner = tuple(map(_within, call.params.inner, spans))
        params = replace(window.call.params, inner=inner)
        return window._replace(call=replace(window.call, params=params))


def _within(inner: range, span: range) -> range:
    """What a span has of `inner`, counted from its own start."""
    return range(*(min(max(end - span.start, 0), len(span)) for end in (inner.start, inner.stop)))


def neighbour(padded: HostArray, reach: int, offset: Shape) -> HostArray:
    """For each pixel of images that are padded by `reach`, the one at [down, across] from it."""
    spans = (slice(reach + step, step - reach or None) for step in offset)
    return padded[..., *spans, :]
