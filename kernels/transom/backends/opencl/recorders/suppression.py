"""The launches of non_max_suppression."""

from __future__ import annotations

import numpy as np

from transom.backends.opencl.layout import Space, divisor
from transom.backends.opencl.recorders.movement import fill
from transom.backends.opencl.recorders.top_k import sort_lines
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.indexing.suppression import NonMaxSuppression, Thresholds
from transom.ops.operation import Call

KEEP, STRIKE = declare("suppression", "keep_boxes", "strike_boxes")


@RECORDERS.register(NonMaxSuppression)
def _suppression(script: Script, call: Call[Thresholds], inputs: Views, outputs: Views) -> None:
    (boxes, scores), (indices, counts) = inputs, outputs
    length, k, lines = scores.shape[-1], indices.shape[-1], counts.shape
    if k:
        fill(script, indices, -1)
    if not length or not k:
        fill(script, counts, 0)
        return
    scores, order = sort_lines(script, scores.broadcast((*lines, length)), largest=True)
    room, leading = min(k, length, script.group_size(KEEP)), range(len(lines))
    fresh = script.scratch((counts.size, room, 4), np.float32)
    progress = script.scratch((counts.size, 3), np.uint32)
    fill(script, progress, 0)
    boxes = boxes.broadcast((*lines, length, 4))
    space = Space.of([view.take(leading) for view in (indices, counts, boxes)], in_order=True)
    fields = {
        "count": scores.size,
        "length": divisor(length),
        "k": k,
        "room": room,
        "iou_threshold": call.params.iou,
        "score_threshold": call.params.score,
        "lines": space.walk(),
        "index_step": indices.strides[-1],
        "box_step": boxes.strides[-2],
        "corner_step": boxes.strides[-1],
    }
    unfinished = script.repeat_from_here()
    buffers = [indices, counts, progress, fresh, unfinished, boxes, scores, order]
    script.launch(KEEP, counts.size, buffers, **fields)
    script.launch_items(STRIKE, scores.size, [scores, order, boxes, progress, fresh], **fields)
