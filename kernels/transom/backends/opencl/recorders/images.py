"""The launch of a kernel that works on the cells of `images.cl`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from transom.backends.opencl.layout import View, ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import Script
from transom.backends.opencl.source import EntryPoint
from transom.ops.nn.sliding import Sliding


def launch_on_images(
    script: Script,
    kernel: EntryPoint,
    x: View,
    target: View,
    others: Sequence[View | None],
    slidings: Sequence[Sliding],
    /,
    **fields: Any,
) -> None:
    x, quads = dense(script, x), ceil_div(target.shape[-1], 4)
    count = math.prod(target.shape[:-1]) * quads
    rows, columns = ({"length": x.shape[i], "outputs": divisor(target.shape[i])} for i in (-3, -2))
    for slide, sliding in zip((rows, columns), slidings, strict=False):
        slide.update(sliding._asdict())
    with dense_output(script, target) as out:
        images = {
            "count": count,
            "type": x.type,
            "x_offset": x.offset,
            "x_channels": x.shape[-1],
            "out_offset": out.offset,
            "out_channels": out.shape[-1],
            "quads": divisor(quads),
            "rows": rows,
            "columns": columns,
        }
        items = count << fields.get("team_bits", 0)
        script.launch_items(kernel, items, [out, x, *others], images=images, **fields)
