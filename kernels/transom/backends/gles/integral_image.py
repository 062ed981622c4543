"""Commands for the integral image: small tables of carries, then one pass over the output."""

from __future__ import annotations

from collections.abc import Sequence

from transom.backends.gles.commands import VECTOR_BYTES, CommandList
from transom.backends.gles.programs import Program
from transom.backends.gles.view import View, ceil_div, merge_axes, replace_size
from transom.ops.operation import Call

_BAND_HEIGHT = 32
_SEGMENT_LENGTH = 16


def integral_image(commands: CommandList, call: Call[bool], views: Sequence[View]) -> None:
    x, *above, out = views
    *batch, height, width = out.shape
    if x.strides[-1] != 1:
        source, x = x, commands.scratch("pixels", x.shape, 1)
        commands.copy(source, x)
    strips, bands = ceil_div(width, VECTOR_BYTES), ceil_div(height, _BAND_HEIGHT)

    left = commands.scratch("left", (*batch, height, strips - 1), out.itemsize)
    _sum_segments(commands, x, left, -1, VECTOR_BYTES)
    _accumulate(commands, left, -1)

    earlier = above[0].shape[-2] if above else 0
    top = commands.scratch("top", (*batch, earlier + bands - 1, width), out.itemsize)
    if earlier:
        low_bytes = above[0]._replace(itemsize=out.itemsize)
        commands.copy(low_bytes, top.narrow(-2, 0, earlier))
    own_top = top.narrow(-2, earlier, bands - 1)
    _sum_segments(commands, x, own_top, -2, _BAND_HEIGHT)
    _accumulate(commands, top, -2)
    _accumulate(commands, top, -1)

    operands = [out, x, left, own_top]
    images = [view.batch() for view in operands]
    commands.dispatch(
        Program.INTEGRAL_IMAGE,
        images,
        merge_axes(images),
        images[0].size * bands * width,
        sum_size=out.itemsize,
        height=height,
        width=width,
        band_height=_BAND_HEIGHT,
        bands=bands,
        continues=earlier > 0,
        row_steps=[view.strides[-2] for view in operands],
        column_step=out.strides[-1],
    )


def _sum_segments(
    commands: CommandList, source: View, totals: View, axis: int, length: int
) -> None:
    """Fill `totals` with the sums of the first runs of `length` along `axis`."""
    starts = source.narrow(axis, 0, totals.shape[axis], length)
    _dispatch_segments(commands, [totals, starts], source, axis, length, is_running=False)


def _accumulate(commands: CommandList, sums: View, axis: int, level: int = 0) -> None:
    """Replace values by their running sums along `axis`."""
    if not sums.size or sums.shape[axis] == 1:
        return
    segments = ceil_div(sums.shape[axis], _SEGMENT_LENGTH)
    shape = replace_size(sums.shape, axis, segments - 1)
    carries = commands.scratch(("carries", level), shape, sums.itemsize)
    _sum_segments(commands, sums, carries, axis, _SEGMENT_LENGTH)
    _accumulate(commands, carries, axis, level + 1)
    views = [sums.narrow(axis, 0, segments, _SEGMENT_LENGTH), carries.narrow(axis, -1, segments)]
    _dispatch_segments(commands, views, sums, axis, _SEGMENT_LENGTH, is_running=True)


def _dispatch_segments(
    commands: CommandList,
    views: Sequence[View],
    summed: View,
    axis: int,
    length: int,
    is_running: bool,
) -> None:
    views = [*views, View.positions(views[0].shape, axis, length)]
    commands.dispatch(
        Program.RUNNING_SUMS,
        views,
        merge_axes(views),
        views[0].size,
        is_running=is_running,
        sum_size=views[0].itemsize,
        source_size=summed.itemsize,
        stride=summed.strides[axis],
        axis_length=summed.shape[axis],
        segment_length=length,
    )
