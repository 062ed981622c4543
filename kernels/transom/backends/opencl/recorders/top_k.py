"""The launches of top_k."""

from __future__ import annotations

import itertools
import math

import numpy as np

from transom.backends.opencl.layout import View, ceil_div, divisor, round_up
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.operation import Call
from transom.ops.reduce.top_k import Selection, TopK

_KERNELS = declare("top_k", "sort_runs", "merge_runs", "report")
_LONG_KERNELS = [kernel._replace(macros=(("LONG_KEYS", 1),)) for kernel in _KERNELS]
_BLOCK = 1024


@RECORDERS.register(TopK)
def _top_k(script: Script, call: Call[Selection], inputs: Views, outputs: Views) -> None:
    _select(script, call.params, inputs[0], outputs)


def sort_lines(script: Script, x: View, *, largest: bool) -> Views:
    """`x` sorted stably along its last axis, and where each value came from."""
    outputs = script.scratch(x.shape, x.dtype), script.scratch(x.shape, np.int32)
    _select(script, Selection(len(x.shape) - 1, True, x.shape[-1], largest), x, outputs)
    return outputs


def _select(script: Script, selection: Selection, x: View, outputs: Views) -> None:
    axis, k, x = selection.axis, selection.k, dense(script, x)
    length, is_long = x.shape[axis], x.dtype.itemsize == 8
    sort_runs, merge_runs, report = _LONG_KERNELS if is_long else _KERNELS
    lines, run_bits = x.size // length, (min(length, _BLOCK) - 1).bit_length()
    runs, kept = ceil_div(length, 1 << run_bits), min(k, 1 << run_bits)
    source = {
        "type": x.type,
        "length": length,
        "inner": divisor(math.prod(x.shape[axis + 1 :])),
        "x_offset": x.offset,
    }

    rounds = [(runs, kept)]
    while runs > 1:
        runs, kept = ceil_div(runs, 2), min(k, 2 * kept)
        rounds.append((runs, kept))
    room = lines * max(map(math.prod, rounds)) * (2 if is_long else 1)
    ranks = [script.scratch((room,), np.int64) for _ in rounds[:2]]  # rounds alternate between them

    runs, kept = rounds[0]
    script.launch(
        sort_runs,
        ceil_div(lines * runs, _BLOCK >> run_bits),
        [ranks[0], x],
        count=lines * runs,
        largest=selection.largest,
        run_bits=run_bits,
        runs=divisor(runs),
        kept=divisor(kept),
        **source,
    )
    for (runs, kept), (_, merged_kept) in itertools.pairwise(rounds):
        ranks.reverse()
        count = lines * round_up(runs, 2) * kept
        script.launch_items(
            merge_runs,
            count,
            ranks,
            count=count,
            runs=divisor(round_up(runs, 2)),
            kept=divisor(kept),
            source_runs=runs,
            merged_kept=merged_kept,
        )
    with dense_output(script, outputs[0]) as values, dense_output(script, outputs[1]) as indices:
        script.launch_items(
            report,
            lines * k,
            [values, indices, ranks[0], x],
            count=lines * k,
            kept=divisor(k),
            values_offset=values.offset,
            indices_offset=indices.offset,
            **source,
        )
