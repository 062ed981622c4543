"""The kernels that convert colours, count values and read tables."""

from __future__ import annotations

from transom.backends.opencl.layout import Space, View, ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output, fill
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import Fields, declare
from transom.ops.operation import Call
from transom.ops.vision.color_planes import Conversion, ConvertPlanes, blocks
from transom.ops.vision.histogram import LEVELS, Bins, Count, Equalize
from transom.ops.vision.lookup import ReadTables

[CONVERT_COLOR] = declare("color", "convert_color")
LOOKUP, HISTOGRAM, EQUALIZE = declare("levels", "lookup", "histogram", "equalize")
_QUAD = 4
_PIXELS_PER_GROUP = 8192


@RECORDERS.register(ConvertPlanes)
def _convert_color(script: Script, call: Call[Conversion], inputs: Views, outputs: Views) -> None:
    *_, height, width, _ = call.output.shape
    grid = blocks(call)[:-1]

    def block_rows(view: View) -> View:
        """Where each row of blocks starts."""
        pitch = view.strides[-3] * (view.shape[-3] // grid[-1])
        return view._replace(shape=grid, strides=(*view.strides[:-3], pitch))

    def plane(view: View) -> Fields:
        return {
            "channels": view.shape[-1],
            "is_halved": view.shape[-2] < width,
            "pitch": view.strides[-3] if view.shape[-3] == height else 0,
            "pixel_step": view.strides[-2],
            "channel_step": view.strides[-1],
        }

    views = inputs[0], inputs[-1], outputs[0], outputs[-1]
    rows, quads = Space.of([block_rows(view) for view in views]), ceil_div(width, _QUAD)
    script.launch_items(
        CONVERT_COLOR,
        rows.size * quads,
        views,
        count=rows.size * quads,
        quads=divisor(quads),
        width=width,
        block_height=height // grid[-1],
        from_yuv=inputs[-1].shape[-1] == 2,
        to_yuv=len(outputs) - 1,
        planes=list(map(plane, views)),
        rows=rows.walk(),
        **call.params._asdict(),
    )


@RECORDERS.register(ReadTables)
def _lookup(script: Script, call: Call[int], inputs: Views, outputs: Views) -> None:
    (x, tables), [out] = inputs, outputs
    firsts = tables.take(range(len(tables.shape) - 1)).broadcast(out.shape)
    runs = Space.of([out, x, firsts]).runs(_QUAD)
    script.launch_items(
        LOOKUP,
        runs["count"],
        [out, x, tables],
        runs=runs,
        x_type=x.type,
        entry_size=out.dtype.itemsize,
        entry_step=tables.strides[-1],
        last=tables.shape[-1] - 1,
        offset=call.params,
    )


@RECORDERS.register(Count)
def _histogram(script: Script, call: Call[Bins], inputs: Views, outputs: Views) -> None:
    x = dense(script, inputs[0])
    images, height, width, channels = x.shape
    quads, shares = ceil_div(channels, _QUAD), ceil_div(height * width, _PIXELS_PER_GROUP)
    with dense_output(script, outputs[0]) as out:
        fill(script, out, 0)
        script.launch(
            HISTOGRAM,
            images * quads * shares,
            [out, x],
            offsets=[out.offset, x.offset],
            pixels=height * width,
            share=_PIXELS_PER_GROUP,
            channels=channels,
            quads=divisor(quads),
            shares=divisor(shares),
            **call.params._asdict(),
        )


@RECORDERS.register(Equalize)
def _equalize(script: Script, call: Call[bool], inputs: Views, outputs: Views) -> None:
    counts = dense(script, inputs[0])
    with dense_output(script, outputs[0]) as tables:
        offsets = [tables.offset, counts.offset]
        script.launch(
            EQUALIZE, tables.size // LEVELS, [tables, counts], offsets=offsets, is_acl=call.params
        )
