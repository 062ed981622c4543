"""The launches of hog: the histograms of cells, and then the blocks of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from transom.backends.opencl.layout import View, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.operation import Call
from transom.ops.vision.features.hog import (
    Blocks,
    Cells,
    HogBlocks,
    HogCells,
    polar_table,
    softening,
)

CELLS, FACTORS, BLOCKS = declare("hog", "hog_cells", "hog_factors", "hog_blocks")


@RECORDERS.register(HogCells)
def _hog_cells(script: Script, call: Call[Cells], inputs: Views, outputs: Views) -> None:
    x, shape = dense(script, inputs[0]), outputs[0].shape
    table = script.table(polar_table(call.params.signed))
    tallies, count = script.scratch(shape, np.int64), math.prod(shape[:-1])
    with dense_output(script, outputs[0]) as out:
        fields = _hog_fields(call, x, out) | {
            "border": call.params.border.kind.upper(),
            "value": call.params.border.value,
            "bins": divisor(shape[-1]),
            "turn": divisor(call.params.turn),
            "scale": call.params.scale,
        }
        script.launch_items(CELLS, count, [out, tallies, x, table], count=count, **fields)


@RECORDERS.register(HogBlocks)
def _hog_blocks(script: Script, call: Call[Blocks], inputs: Views, outputs: Views) -> None:
    cells, (*blocks, length) = dense(script, inputs[0]), outputs[0].shape
    factors, count = script.scratch((*blocks, 2), np.float32), math.prod(blocks)
    with dense_output(script, outputs[0]) as out:
        fields = _hog_fields(call, cells, out) | {
            "bins": divisor(cells.shape[-1]),
            "length": divisor(length),
            "block_row": divisor(length // call.params.rows.size),
            "norm": call.params.norm.upper(),
            "softening": softening(length),
            "clip": call.params.clip,
        }
        script.launch_items(FACTORS, count, [factors, cells], count=count, **fields)
        script.launch_items(BLOCKS, out.size, [out, factors, cells], count=out.size, **fields)


def _hog_fields(call: Call[Cells] | Call[Blocks], x: View, out: View) -> dict[str, Any]:
    rows, columns = (
        {"length": x.shape[axis], "outputs": divisor(out.shape[axis]), **halo._asdict()}
        for axis, halo in ((1, call.params.rows), (2, call.params.columns))
    )
    return {"rows": rows, "columns": columns, "out_offset": out.offset, "x_offset": x.offset}
