"""Attention, in rounds whose scores take turns in one scratch buffer of bounded size."""

from __future__ import annotations

import math

import numpy as np

from transom.backends.opencl.layout import Space, View, ceil_div, divisor
from transom.backends.opencl.recorders.fetching import GROUP_SIZE, TILE_ROWS, share, tile_rows
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import DECLARED, EntryPoint, Fields
from transom.expr import maths, opencl
from transom.ops.nn.attention import Attention, Scoring
from transom.ops.operation import Call
from transom.ops.summation import PARTIALS

SCORES_AT_ONCE = 1 << 23
"""Or one row of them, if that is more."""

_FUNCTIONS = "".join(
    opencl.function(maths.library()[name], f"library_{name}", 2)
    for name in ("exp_of_negative", "tanh")
)
_KERNELS = {
    rows: [
        EntryPoint("attention", name, (("ROWS", rows),), (GROUP_SIZE,), generated=_FUNCTIONS)
        for name in ("score", "weigh", "blend")
    ]
    for rows in TILE_ROWS
}
DECLARED.extend(kernel for kernels in _KERNELS.values() for kernel in kernels)


@RECORDERS.register(Attention)
def _attention(script: Script, call: Call[Scoring], inputs: Views, outputs: Views) -> None:
    (q, k, v, *masks), [out] = inputs, outputs
    (heads, keys, depth), (query_heads, queries, value_depth) = k.shape[-3:], out.shape[-3:]
    rows = query_heads // heads * queries
    height = tile_rows(min(rows, SCORES_AT_ONCE // max(keys, 1)))
    tiles = math.prod(out.shape[:-3]) * heads * ceil_div(rows, height)
    rounds = ceil_div(tiles, max(SCORES_AT_ONCE // max(height * keys, 1), 1))
    at_once = ceil_div(tiles, rounds)
    scores = script.scratch((at_once * height * max(keys, 1),), np.float32)

    score, weigh, blend = _KERNELS[height]
    scoring_groups, scoring = share(height, keys, depth)
    blending_groups, blending = share(height, value_depth, keys)
    common = {
        **_fields(call.params, inputs, out),
        "tiles_per_head": divisor(ceil_div(rows, height)),
    }
    mask = masks[0] if masks else None
    for first in range(0, tiles, at_once):
        count = min(at_once, tiles - first)
        fields = {**common, "first_tile": first, "tiles": count}
        script.launch(score, count * scoring_groups, [scores, None, q, k], **scoring, **fields)
        script.launch_items(weigh, count * height * PARTIALS, [scores, None, mask, None], **fields)
        script.launch(blend, count * blending_groups, [scores, out, None, v], **blending, **fields)


def _fields(params: Scoring, inputs: Views, out: View) -> Fields:
    q, k, v, *masks = inputs
    (heads, keys, depth), (query_heads, queries, value_depth) = k.shape[-3:], out.shape[-3:]
    group, axis = query_heads // heads, len(out.shape) - 3
    by_query = [
        view.broadcast((*out.shape[:-1], length))
        for view, length in zip((q, out, *masks), (depth, value_depth, keys), strict=False)
    ]
    order = [*range(axis + 1), axis + 2, axis + 1]
    rows = [view.split(axis, (heads, group)).take(order) for view in by_query]
    shared = [x.broadcast((*out.shape[:-3], *x.shape[-3:])).take(range(axis + 1)) for x in (k, v)]
    return {
        "rows_per_head": group * queries,
        "group": divisor(group),
        "keys": keys,
        "depth": depth,
        "value_depth": value_depth,
        "offset": params.offset,
        "scale": params.scale,
        "softcap": params.softcap,
        "size": out.dtype.itemsize,
        "mask_size": masks[0].dtype.itemsize if masks else 0,
        "row_steps": [view.strides[-1] for view in by_query],
        "key_steps": [k.strides[-2], v.strides[-2]],
        "term_steps": [k.strides[-1], v.strides[-1]],
        "rows": Space.of(rows, in_order=True).walk(),
        "heads": Space.of(shared, in_order=True).walk(),
    }
