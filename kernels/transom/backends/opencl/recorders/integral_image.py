"""The integral image."""

from __future__ import annotations

import math

from transom.backends.opencl.layout import ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.core.dtypes import DType
from transom.ops.operation import Call
from transom.ops.vision.integral_image import IntegralImage

_NAMES = "sum_bands", "scan_bands", "integrate"
_KERNELS = {
    DType.U32: declare("integral", *_NAMES, Sum="uint", Sums="uint4"),
    # The largest groups would need more local memory than every device has.
    DType.S64: declare("integral", *_NAMES, group_sizes=(128, 64), Sum="long", Sums="long4"),
}
_BAND_ROWS = 16
_STRIP_COLUMNS = 16


@RECORDERS.register(IntegralImage)
def _integral_image(script: Script, call: Call[bool], inputs: Views, outputs: Views) -> None:
    sum_bands, scan_bands, integrate = _KERNELS[call.output.dtype]
    x = dense(script, inputs[0])
    above = dense(script, inputs[1]) if len(inputs) > 1 else None
    *batch, height, width = x.shape
    images, bands = math.prod(batch), ceil_div(height, _BAND_ROWS)
    quads, strips = ceil_div(width, 4), ceil_div(width, _STRIP_COLUMNS)
    with dense_output(script, outputs[0]) as out:
        tops = script.scratch((images, bands, width), out.dtype) if bands > 1 or above else None
        fields = {
            "height": height,
            "width": width,
            "bands": divisor(bands),
            "quad_count": images * bands * quads,
            "quads": divisor(quads),
            "strips": divisor(strips),
            "carried": tops is not None,
            "x_offset": x.offset,
            "out_offset": out.offset,
        }
        if above is not None:
            fields.update(earlier_bands=above.shape[-2], above_offset=above.offset)
        if tops is not None:
            script.launch_items(sum_bands, images * bands * quads, [tops, x], **fields)
            script.launch(scan_bands, images * strips, [tops, above], **fields)
        script.launch(integrate, images * bands, [out, tops, x], **fields)
