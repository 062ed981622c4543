"""The integral image."""

from __future__ import annotations

import math
from collections.abc import Sequence

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import Part, divide, replace_axis, whole
from transom.errors import IncompatibleShapesError
from transom.ops.hints import Role
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call, Program, Window
from transom.ops.reduce.phases import REDUCE_PARTIAL
from transom.ops.reduce.totals import Reduction
from transom.ops.sampling import Sampler
from transom.ops.vision.layout import HasLayout, layout_param

_MOST_BANDS = 256
"""Each band reads the sums of all those above it, which must stay small beside the image."""


class IntegralImage(HasLayout[bool]):
    """The resolved param says whether channels come last. No backend gets such a call.

    A window that is a band of rows has a second input, `above`: s64 [..., bands, W], the column
    sums of each earlier band. They are added to the band's first row.
    """

    name = "integral_image"
    summary = "Each pixel's sum over everything above and to the left of it."
    arithmetic = """
        `out[y, x]` is the sum of `x[0..y, 0..x]`, both ends included. There is no extra row or
        column of zeros. The output is u32 if `255 * H * W` fits it, and otherwise s64, as it is in
        a graph that leaves H or W open. An output named as u32 wraps; box sums taken from it with
        `policy=wrap` are still right.
        """
    inputs = (
        Input(
            "x",
            "An image [H, W], planes [..., H, W], or by layout [..., H, W, C].",
            role=Role.PIXELS,
        ),
    )
    usual_layout = "chw"
    params = (layout_param(usual_layout),)
    types = (Types((DType.U8,), (DType.U32,)), Types((DType.U8,), (DType.S64,)))
    acl = Acl(
        "NEIntegralImage",
        "20.08",
        differences=("A single row is right; ACL adds what the output buffer held.",),
        extensions=("Batches and channels.", "s64.", "Runs on several threads."),
    )
    example = {"inputs": {"x": {"dtype": "u8", "data": [[1, 2, 3], [4, 5, 6]]}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], bool]:
        if inputs[0].rank < 2:
            raise IncompatibleShapesError(
                f"integral_image takes [..., H, W], not shape {list(inputs[0].shape)}",
                "give a single row the shape [1, W]",
            )
        x, wanted = inputs[0], outputs[0]
        channels_last = x.rank > 2 and self.layout(inputs, params) == "hwc"
        plane = x.shape[-3:-1] if channels_last else x.shape[-2:]
        if wanted.is_default and 255 * math.prod(plane) > DType.U32.bounds[1]:
            wanted = wanted._replace(dtype=DType.S64)
        return [wanted.resolve(x.shape)], channels_last

    def reference(self, call: Call[bool], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (down, across), total = _plane_axes(call), call.output.dtype.dtype
        columns = inputs[0].cumsum(axis=down, dtype=total)
        for above in inputs[1:]:
            columns += above.sum(axis=down, keepdims=True).astype(total)
        return [columns.cumsum(axis=across, dtype=total)]

    def ops(self, call: Call[bool]) -> int:
        return 2 * call.output.size

    def window_axes(self, call: Call[bool]) -> Sequence[int]:
        return [axis for axis in range(call.output.rank) if axis not in _plane_axes(call)]

    def window(self, call: Call[bool], box: Box) -> Window:
        return call.restrict(box, [box, *(box[:-2] + whole(s.shape[-2:]) for s in call.inputs[1:])])

    def lower(self, call: Call[bool]) -> Program | None:
        return Program(((_as_planes(call),),)) if call.params else None

    def split(self, call: Call[bool], count: int) -> Program:
        planes = _as_planes(call)
        *batch, height, width = planes.call.output.shape
        bands = divide(height, max(1, min(count, height, _MOST_BANDS)))
        if math.prod(batch) >= len(bands) or not call.output.size:
            return super().split(call, count)
        sums = TensorSpec(DType.S64, (*batch, len(bands) - 1, width))
        first = [_column_sums(planes, sums, index, rows) for index, rows in enumerate(bands[:-1])]
        second = [_band(planes, sums, index, rows) for index, rows in enumerate(bands)]
        return Program((tuple(first), tuple(second)), (sums,))

    def stack(self, call: Call[bool], count: int, shared: Sequence[bool]) -> Call[bool]:
        return call.stacked(count)

    def sample(self, draw: Sampler, types: Types) -> Request:
        [shape], layout = self.sample_layout(draw, [draw.shape(draw.choice((2, 2, 3, 3, 4)))])
        out = draw.output(types.outputs[0])
        return Request({"x": draw.tensor(DType.U8, shape)}, {"layout": layout}, {"out": out})


def _plane_axes(call: Call[bool]) -> tuple[int, int]:
    down = call.output.rank - (3 if call.params else 2)
    return down, down + 1


def _as_planes(call: Call[bool]) -> Window:
    """The whole call, on views that have their channels first."""
    if not call.params:
        return call.as_window()
    axes = *call.operation.window_axes(call), *_plane_axes(call)
    shape = tuple(call.output.shape[axis] for axis in axes)
    x, out = (spec.with_shape(shape) for spec in call.inputs + call.outputs)
    planes = Call(call.operation, (x,), (out,), False)
    return Window(planes, (Part(0).transpose(axes),), (Part(1).transpose(axes),))


def _rows(spec: TensorSpec, rows: range) -> Box:
    return replace_axis(whole(spec.shape), spec.rank - 2, rows)


def _column_sums(planes: Window, sums: TensorSpec, index: int, rows: range) -> Window:
    x = planes.call.inputs[0]
    source, target = _rows(x, rows), _rows(sums, range(index, index + 1))
    params = Reduction("sum", (x.rank - 2,), keepdims=True, count=len(rows), along_rows=False)
    return Window(
        Call(REDUCE_PARTIAL, (x.select(source),), (sums.select(target),), params),
        (planes.inputs[0].select(source),),
        (Part(2).select(target),),
    )


def _band(planes: Window, sums: TensorSpec, index: int, rows: range) -> Window:
    call, above = planes.call, _rows(sums, range(index))
    box, count = _rows(call.output, rows), 2 if index else 1
    specs = call.inputs[0].select(box), sums.select(above)
    parts = planes.inputs[0].select(box), Part(2).select(above)
    band = Call(call.operation, specs[:count], (call.output.select(box),), False)
    return Window(band, parts[:count], (planes.outputs[0].select(box),))
