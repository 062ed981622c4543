"""Kernels that work on each line along one axis: softmax and top_k."""

from __future__ import annotations

import itertools
import math

import numpy as np

from transom.backends.opencl.layout import ceil_div, divisor, round_up, stored_range
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.recorders.reduce import team_bits
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.nn.along_axis import Normalisation, Selection, Softmax, TopK
from transom.ops.operation import Call
from transom.ops.quantization import reciprocal_scale

[SOFTMAX] = declare("softmax", "softmax")
SORT_RUNS, MERGE_RUNS, REPORT = declare("top_k", "sort_runs", "merge_runs", "report")
_BLOCK = 1024


@RECORDERS.register(Softmax)
def _softmax(script: Script, call: Call[Normalisation], inputs: Views, outputs: Views) -> None:
    params, x = call.params, dense(script, inputs[0])
    length = x.shape[params.axis]
    lines, bits = x.size // length, team_bits(script.group_size(SOFTMAX), length, params.along_rows)
    table = None if params.table is None else script.table(params.table)
    with dense_output(script, outputs[0]) as out:
        script.launch_items(
            SOFTMAX,
            lines << bits,
            [out, x, table],
            type=x.type,
            lines=lines,
            length=length,
            inner=divisor(math.prod(x.shape[params.axis + 1 :])),
            along_rows=params.along_rows,
            team_bits=bits,
            x_offset=x.offset,
            out_offset=out.offset,
            factor=params.beta if table is None else reciprocal_scale(call.output),
            range=stored_range(call.output),
        )


@RECORDERS.register(TopK)
def _top_k(script: Script, call: Call[Selection], inputs: Views, outputs: Views) -> None:
    axis, k, x = call.params.axis, call.params.k, dense(script, inputs[0])
    length = x.shape[axis]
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
    room = lines * max(map(math.prod, rounds))
    ranks = [script.scratch((room,), np.int64) for _ in rounds[:2]]  # rounds alternate between them

    runs, kept = rounds[0]
    script.launch(
        SORT_RUNS,
        ceil_div(lines * runs, _BLOCK >> run_bits),
        [ranks[0], x],
        count=lines * runs,
        largest=call.params.largest,
        run_bits=run_bits,
        runs=divisor(runs),
        kept=divisor(kept),
        **source,
    )
    for (runs, kept), (_, merged_kept) in itertools.pairwise(rounds):
        ranks.reverse()
        count = lines * round_up(runs, 2) * kept
        script.launch_items(
            MERGE_RUNS,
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
            REPORT,
            lines * k,
            [values, indices, ranks[0], x],
            count=lines * k,
            kept=divisor(k),
            values_offset=values.offset,
            indices_offset=indices.offset,
            **source,
        )
