"""The integral image."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import Part, divide, replace_axis, whole
from transom.errors import IncompatibleShapesError
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Program, Window
from transom.ops.reduce.phases import REDUCE_PARTIAL
from transom.ops.reduce.totals import Reduction
from transom.ops.sampling import Sampler

_MOST_BANDS = 256
"""Each band reads the sums of all those above it, which must stay small beside the image."""


class IntegralImage(Kernel[None]):
    """A window that is a band of rows has a second input, `above`: s64 [..., bands, W], the column
    sums of each earlier band. Their low 32 bits are added to the band's first row."""

    name = "integral_image"
    summary = "Each pixel's sum over everything above and to the left of it."
    arithmetic = """
        `out[y, x]` is the sum of `x[0..y, 0..x]`, both ends included, wrapped to 32 bits. There is
        no extra row or column of zeros. Box sums taken with `policy=wrap` are right even where the
        integral has wrapped.
        """
    inputs = (Input("x", "An image [H, W], or a batch of them [..., H, W]."),)
    types = (Types((DType.U8,), (DType.U32,)),)
    acl = Acl(
        "NEIntegralImage",
        "20.08",
        differences=("A single row is right; ACL adds what the output buffer held.",),
        extensions=("Leading batch axes.", "Runs on several threads."),
    )
    example = {"inputs": {"x": {"dtype": "u8", "data": [[1, 2, 3], [4, 5, 6]]}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        if inputs[0].rank < 2:
            raise IncompatibleShapesError(
                f"integral_image takes [..., H, W], not shape {list(inputs[0].shape)}",
                "give a single row the shape [1, W]",
            )
        return [outputs[0].resolve(inputs[0].shape)], None

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        columns = inputs[0].cumsum(axis=-2, dtype=np.uint32)
        for above in inputs[1:]:
            columns += above.sum(axis=-2, keepdims=True).astype(np.uint32)
        return [columns.cumsum(axis=-1, dtype=np.uint32)]

    def ops(self, call: Call[None]) -> int:
        return 2 * call.output.size

    def window_axes(self, call: Call[None]) -> Sequence[int]:
        return range(call.output.rank - 2)

    def window(self, call: Call[None], box: Box) -> Window:
        return call.restrict(box, [box[:-2] + whole(spec.shape[-2:]) for spec in call.inputs])

    def split(self, call: Call[None], count: int) -> Program:
        *batch, height, width = call.output.shape
        bands = divide(height, max(1, min(count, height, _MOST_BANDS)))
        if math.prod(batch) >= len(bands) or not call.output.size:
            return super().split(call, count)
        sums = TensorSpec(DType.S64, (*batch, len(bands) - 1, width))
        first = [_column_sums(call, sums, index, rows) for index, rows in enumerate(bands[:-1])]
        second = [_band(call, sums, index, rows) for index, rows in enumerate(bands)]
        return Program((tuple(first), tuple(second)), (sums,))

    def stack(self, call: Call[None], count: int, shared: Sequence[bool]) -> Call[None]:
        return call.stacked(count)

    def sample(self, draw: Sampler, types: Types) -> Request:
        return Request({"x": draw.tensor(DType.U8, draw.shape(draw.choice((2, 2, 2, 3, 4))))})


def _rows(spec: TensorSpec, rows: range) -> Box:
    return replace_axis(whole(spec.shape), spec.rank - 2, rows)


def _column_sums(call: Call[None], sums: TensorSpec, index: int, rows: range) -> Window:
    x = call.inputs[0]
    source, target = _rows(x, rows), _rows(sums, range(index, index + 1))
    params = Reduction("sum", (x.rank - 2,), keepdims=True, count=len(rows), along_rows=False)
    return Window(
        Call(REDUCE_PARTIAL, (x.select(source),), (sums.select(target),), params),
        (Part(0).select(source),),
        (Part(2).select(target),),
    )


def _band(call: Call[None], sums: TensorSpec, index: int, rows: range) -> Window:
    box, above = _rows(call.output, rows), _rows(sums, range(index))
    band = call.restrict(box, [box])
    if index == 0:
        return band
    inputs = (*band.call.inputs, sums.select(above))
    carried = Call(call.operation, inputs, band.call.outputs, None)
    return Window(carried, (*band.inputs, Part(2).select(above)), band.outputs)
