"""The argmax_pool2d kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.stopping import checkpoint
from transom.errors import IncompatibleShapesError
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.nn.pooling import CEIL_MODE, SIZE, STRIDE, footprints, sample_footprints
from transom.ops.nn.sliding import PADDING, Sliding
from transom.ops.operation import Call, Window
from transom.ops.params import INT32_MAX
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler
from transom.ops.vision.image import LAYOUT
from transom.ops.vision.regions import RegionKernel, Regions, axes_of


@dataclass(frozen=True, eq=False, slots=True)
class IndexedFootprints(Regions):
    """A cell's index is `first_index + y * index_pitch + x`, in a window too."""

    rows: Sliding
    columns: Sliding
    index_pitch: int
    first_index: int = 0


class ArgmaxPool2d(RegionKernel[IndexedFootprints]):
    name = "argmax_pool2d"
    summary = "The largest cell of each footprint of an image, and where it lies."
    arithmetic = """
        The footprints are `pool2d`'s. Each gives its first NaN in row-major order, or else its
        first largest cell; -0 and +0 tie. The index is `y * W + x`, so a plane has at most 2^31
        cells.
        """
    params = (SIZE, STRIDE, PADDING, CEIL_MODE, LAYOUT)
    outputs = ("values", "indices")
    types = tuple(Types((t,), (t, DType.S32)) for t in (DType.F32, DType.F16, DType.U8, *Q8))
    acl = Acl(
        "NEPoolingLayer",
        "24.11",
        differences=("An index counts the cells of one plane, as in PyTorch, and is s32.",),
    )
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[1, 9, 3, 4], [5, 6, 7, 8]]}},
        "params": {"size": 2},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], IndexedFootprints]:
        image = self.image(x := inputs[0], params)
        (rows, columns), plane = footprints(image.plane, params)
        height, width = image.plane
        if height * width - 1 > INT32_MAX:
            raise IncompatibleShapesError(
                f"the indices of a {height}x{width} image do not fit s32", "pool it in bands"
            )
        shape = image.with_plane(*plane)
        specs = outputs[0].resolve_unchanged(shape, x), outputs[1].resolve(shape)
        return specs, IndexedFootprints(axes_of(image), rows, columns, width)

    def operand_axes(self, call: Call[IndexedFootprints]) -> Sequence[str]:
        return [call.params.axes] * 3

    def fill(
        self,
        call: Call[IndexedFootprints],
        inputs: Sequence[HostArray],
        outputs: Sequence[HostArray],
    ) -> None:
        params, [x], (values, indices) = call.params, inputs, outputs
        tops, bottoms = _spans(params.rows, values.shape[1], x.shape[1])[..., None]
        lefts, rights = _spans(params.columns, values.shape[2], x.shape[2])
        values[...], indices[...] = (
            x[:, tops, lefts],
            (tops * params.index_pitch + lefts)[..., None],
        )
        for down in range((bottoms - tops).max()):
            for across in range((rights - lefts).max()):
                checkpoint()
                # A shorter footprint repeats a cell, which cannot win a second time.
                row, column = (
                    np.minimum(tops + down, bottoms - 1),
                    np.minimum(lefts + across, rights - 1),
                )
                cells = x[:, row, column]
                wins = ~((cells <= values) | np.isnan(values))
                np.copyto(values, cells, where=wins)
                np.copyto(indices, (row * params.index_pitch + column)[..., None], where=wins)
        indices += params.first_index

    def ops(self, call: Call[IndexedFootprints]) -> int:
        params, sides = call.params, call.inputs[0].shape[call.params.axes.index("h") :]
        return call.output.size * math.prod(
            map(min, (params.rows.size, params.columns.size), sides)
        )

    def window(self, call: Call[IndexedFootprints], box: Box) -> Window:
        params, x, source = call.params, call.inputs[0], list(box)
        down, across = params.axes.index("h"), params.axes.index("w")
        source[down], rows = params.rows.restrict(box[down], x.shape[down])
        source[across], columns = params.columns.restrict(box[across], x.shape[across])
        first = params.first_index + source[down].start * params.index_pitch + source[across].start
        moved = replace(params, rows=rows, columns=columns, first_index=first)
        return call.restrict(box, [tuple(source)], moved)

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        x = draw.tensor(types.inputs[0], image.shape)
        return Request({"x": x}, params | sample_footprints(draw, image.plane))


def _spans(axis: Sliding, outputs: int, length: int) -> HostArray:
    """The starts and the stops of the footprints, within a side."""
    starts = np.arange(outputs) * axis.stride - axis.before
    return np.stack([starts, starts + axis.size]).clip(0, length)
