"""Running sums: the totals of runs, the sums before each run and block, and then the results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from transom.backends.opencl.layout import View, ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint
from transom.core.dtypes import BY_STORAGE
from transom.expr.opencl import C_TYPES
from transom.ops.operation import Call
from transom.ops.reduce.cumsum import RUN, Cumsum, Scan
from transom.ops.summation import BLOCK

_RUNS_PER_BLOCK = BLOCK // RUN


@RECORDERS.register(Cumsum)
def _cumsum(script: Script, call: Call[Scan], inputs: Views, outputs: Views) -> None:
    params, shape, dtype = call.params, call.output.shape, outputs[0].dtype
    outer, inner = math.prod(shape[: params.axis]), math.prod(shape[params.axis + 1 :])
    x = dense(script, inputs[0]).reshape((outer, shape[params.axis], inner))

    def scratch(length: int) -> View:
        return script.scratch((outer, length, inner), dtype)

    def scan(terms: View, piece: int, *views: View | None, exclusive: bool = True) -> None:
        out, totals, runs, blocks = (*views, None, None, None)[:4]
        pieces = ceil_div(terms.shape[1], piece)
        script.launch_items(
            _kernel(terms.dtype, dtype),
            outer * pieces * inner,
            [out, totals, terms, runs, blocks],
            count=outer * pieces * inner,
            length=terms.shape[1],
            piece=piece,
            pieces=divisor(pieces),
            inner=divisor(inner),
            x_offset=terms.offset,
            out_offset=out.offset if out else 0,
            exclusive=exclusive,
            reverse=params.reverse,
            has_out=out is not None,
            has_totals=totals is not None,
            has_runs=runs is not None,
            blocks=blocks.shape[1] if blocks else 0,
            runs_per_block=_RUNS_PER_BLOCK,
        )

    runs, blocks = ceil_div(x.shape[1], RUN), ceil_div(x.shape[1], BLOCK)
    before_runs = before_blocks = None
    if runs > 1:
        run_totals, before_runs, block_totals = scratch(runs), scratch(runs), scratch(blocks)
        scan(x, RUN, None, run_totals)
        scan(run_totals, _RUNS_PER_BLOCK, before_runs, block_totals)
        if blocks > 1:
            scan(block_totals, blocks, before_blocks := scratch(blocks))
    with dense_output(script, outputs[0]) as out:
        scan(x, RUN, out, None, before_runs, before_blocks, exclusive=params.exclusive)


def _kernel(x: np.dtype[Any], total: np.dtype[Any]) -> EntryPoint:
    """Integers are added as unsigned ones, whose overflow is defined."""
    source, target = C_TYPES[BY_STORAGE[x]], "u" * (total.kind == "i") + C_TYPES[BY_STORAGE[total]]
    generated = f"""
        typedef {source} In;
        typedef {source}4 In4;
        typedef {target} Total;
        typedef {target}4 Total4;
        #define TO_TOTAL4 convert_{target}4
        """
    return EntryPoint("cumsum", "cumsum", generated=generated)
