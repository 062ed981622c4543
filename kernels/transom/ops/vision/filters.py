"""The base of kernels that make each pixel of its neighbourhood, in an image with a border."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError
from transom.ops.hints import Role
from transom.ops.kernel import Input
from transom.ops.operation import Call
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import MAX_FOOTPRINT, Border, Halo, sample_border
from transom.ops.vision.image import Geometry, Image, ImageKernel, X

EXAMPLE_X = {"dtype": "u8", "data": [[0, 10, 20, 30], [0, 200, 20, 30], [0, 10, 20, 30]]}

_LEAST_ROW = 256
"""A shorter row takes as long as one of so many elements."""
_OPS_TO_FETCH = 8


@dataclass(frozen=True, eq=False, slots=True)
class Neighbourhoods(Geometry[Halo]):
    """The rows and columns have one stride."""

    border: Border


Resolved = TypeVar("Resolved", bound=Neighbourhoods)


class Filter(ImageKernel[Resolved]):
    inputs: tuple[Input, ...] = (X._replace(role=Role.PIXELS),)

    @abstractmethod
    def filter(self, call: Call[Resolved], inputs: Sequence[HostArray], plane: Shape) -> HostArray:
        """The reference's result, of this height and width, for [..., H, W, C] images."""

    @abstractmethod
    def ops_per_element(self, call: Call[Resolved]) -> int:
        """On the backend that needs the most."""

    def reference(self, call: Call[Resolved], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (x, *others), out, planar = inputs, call.output, call.params.planar
        if not out.size:
            return [np.empty(out.shape, out.dtype.dtype)]
        images = x[..., np.newaxis] if planar else x
        return [
            self.filter(call, [images, *others], Image(out.shape, planar).plane).reshape(out.shape)
        ]

    def ops(self, call: Call[Resolved]) -> int:
        """A stride drops columns only once they are computed."""
        params, out = call.params, Image(call.output.shape, call.params.planar)
        (height, width), channels = out.plane, math.prod(out.shape[out.row_axis + 2 :])
        rows = min(len(params.rows.cells(height)), height * params.rows.size)
        columns = len(params.columns.cells(width))
        fetched = rows * max(columns * channels, _LEAST_ROW)
        computed = height * max((columns - params.columns.size + 1) * channels, _LEAST_ROW)
        images = math.prod(out.shape[: out.row_axis]) if call.output.size else 0
        return images * (fetched * _OPS_TO_FETCH + computed * self.ops_per_element(call))

    def sample_pixels(self, draw: Sampler, dtype: DType) -> tuple[Tensor, dict[str, Any]]:
        """An image, and the params of its layout and border."""
        image, params = self.sample_image(draw)
        x = draw.tensor(dtype, image.shape, tame=draw.chance(0.7))
        return x, params | sample_border(draw, dtype)


def footprint_of(name: str, spec: TensorSpec) -> tuple[Halo, Halo]:
    """Of an input that has a value for each cell."""
    if spec.rank != 2 or not all(1 <= side <= MAX_FOOTPRINT for side in spec.shape):
        raise IncompatibleShapesError(
            f"{name} has shape {list(spec.shape)}, not [KH, KW] with sides from 1 to "
            f"{MAX_FOOTPRINT}",
            "give a list of rows, such as [[1, 1, 1]]; it serves every channel",
        )
    return Halo.centred(spec.shape[0]), Halo.centred(spec.shape[1])


def shifted(
    x: HostArray, border: Border, halo: Halo, axis: int, outputs: int
) -> Iterator[HostArray]:
    """For each cell of the footprint along an axis, its value for every output."""
    cells, span = halo.cells(outputs), (outputs - 1) * halo.stride + 1
    # Padding once is quicker, unless the border would dwarf the image.
    padded = border.take(x, cells, axis) if len(cells) <= 2 * x.shape[axis] else None
    for cell in range(halo.size):
        checkpoint()
        wanted = slice(cell, cell + span, halo.stride)
        if padded is None:
            yield border.take(x, cells[wanted], axis)
        else:
            yield padded.swapaxes(0, axis)[wanted].swapaxes(0, axis)


def cells_of(x: HostArray, params: Neighbourhoods, plane: Shape) -> Iterator[HostArray]:
    """The same for all of the footprint, by row and then by column."""
    for row in shifted(x, params.border, params.rows, -3, plane[0]):
        yield from shifted(row, params.border, params.columns, -2, plane[1])


def sample_footprint(draw: Sampler, most_cells: int) -> list[int]:
    """A height and a width: mostly small and equal, and now and then as long as may be."""
    if draw.chance(0.4):
        return [draw.choice((3, 5, 7))] * 2
    longest = 9, 9, 33, 33, MAX_FOOTPRINT
    first = draw.size(draw.choice(longest))
    second = draw.size(min(most_cells // first, draw.choice(longest)))
    return draw.choice(([first, second], [second, first]))
