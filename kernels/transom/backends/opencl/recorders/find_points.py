"""The launches of find_points."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from transom.backends.opencl.layout import ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output, fill
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint, declare
from transom.ops.operation import Call
from transom.ops.params import INT32_MAX
from transom.ops.vision.features.points import FindPoints, Search

MARK, COUNT, LIST = declare("find_points", "mark_candidates", "count_candidates", "list_candidates")
MERGE, SPACE, REPORT = declare("find_points", "merge_ranks", "space_points", "report_points")
_PIXELS_PER_ITEM = 16
_MERGES_PER_ROUND = 6
_MOST_MERGING_ITEMS = 1 << 17


@RECORDERS.register(FindPoints)
def _find_points(script: Script, call: Call[Search], inputs: Views, outputs: Views) -> None:
    search, (batch, height, width, _) = call.params, inputs[0].shape
    pixels, limit = height * width, outputs[0].shape[1]
    if not pixels or not limit or search.least > INT32_MAX:
        for view, value in zip(outputs, (-1, 0, 0), strict=True):
            fill(script, view, value)
        return
    x, group = dense(script, inputs[0]), script.group_size(MARK)
    chunks = ceil_div(pixels, group * _PIXELS_PER_ITEM)
    in_rounds = search.strongest or search.is_spaced
    room = pixels if in_rounds else min(pixels, limit)
    fields: dict[str, Any] = {
        "type": x.type,
        "x_offset": x.offset,
        "pixels": pixels,
        "height": height,
        "width": divisor(width),
        "least": search.least,
        "chunks": chunks,
        "room": room,
        "limit": limit,
        "is_sorted": search.strongest,
        "merges": _MERGES_PER_ROUND,
        "is_spaced": search.is_spaced,
        "radius": math.isqrt(search.spacing),
        "spacing": (search.spacing, search.spacing >> 32),
    }

    def launch_items(kernel: EntryPoint, per_image: int, buffers: Views, **more: Any) -> None:
        more |= {"count": batch * per_image, "per_image": divisor(per_image)}
        script.launch_items(kernel, batch * per_image, buffers, **fields, **more)

    marks = script.scratch((batch, chunks, group), np.uint32)
    totals, progress = (script.scratch((batch, n), np.uint32) for n in (chunks, 4))
    ranks, by_chunk = script.scratch((batch, room), np.int64), divisor(chunks)
    script.launch(MARK, batch * chunks, [marks, totals, x], per_image=by_chunk, **fields)
    script.launch(COUNT, batch, [totals, progress], **fields)
    script.launch(LIST, batch * chunks, [ranks, marks, totals, x], per_image=by_chunk, **fields)

    if in_rounds:
        struck = script.scratch(x.shape if search.is_spaced else (1,), np.uint8)
        fill(script, struck, 0)
        unfinished = script.repeat_from_here()
        if search.strongest:
            lists = [ranks, script.scratch(ranks.shape, ranks.dtype)]
            for merge in range(_MERGES_PER_ROUND):
                lists.reverse()
                launch_items(MERGE, min(room, _MOST_MERGING_ITEMS), [*lists, progress], merge=merge)
        script.launch(SPACE, batch, [ranks, struck, progress, unfinished], **fields)
    with contextlib.ExitStack() as stack:
        targets = [stack.enter_context(dense_output(script, view)) for view in outputs]
        offsets = [view.offset for view in targets]
        launch_items(REPORT, limit, [*targets, ranks, progress, x], offsets=offsets)
