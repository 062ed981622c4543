"""`gemm_blockwise`, which reads its weights as they are stored."""

from __future__ import annotations

from transom.backends.opencl.layout import Space, ceil_div, divisor
from transom.backends.opencl.recorders.fetching import GROUP_SIZE, TILE_ROWS, share, tile_rows
from transom.backends.opencl.recorders.movement import dense
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.linalg.blockwise import BIAS, ZERO_POINTS, Blocks, GemmBlockwise
from transom.ops.operation import Call

_WORD_BYTES = 4
_KERNELS = {
    rows: declare("blockwise", "blockwise", group_sizes=(GROUP_SIZE,), ROWS=rows)[0]
    for rows in TILE_ROWS
}


@RECORDERS.register(GemmBlockwise)
def _blockwise(script: Script, call: Call[Blocks], inputs: Views, outputs: Views) -> None:
    a, [out] = inputs[0], outputs
    b, scales = dense(script, inputs[1], _WORD_BYTES), dense(script, inputs[2])
    optional = [dense(script, inputs[at]) if call.has(at) else None for at in (ZERO_POINTS, BIAS)]
    rows = Space.of([view.take(range(len(out.shape) - 1)) for view in (a, out)])
    height, depth, columns = tile_rows(rows.size), a.shape[-1], out.shape[-1]
    groups, sharing = share(height, columns, depth)
    script.launch(
        _KERNELS[height],
        ceil_div(rows.size, height) * groups,
        [out, a, b, scales, *optional],
        **sharing,
        rows=rows.size,
        columns=columns,
        depth=depth,
        bits=call.params.bits,
        block_values=divisor(call.params.values),
        blocks=scales.shape[1],
        size=out.dtype.itemsize,
        scale_size=scales.dtype.itemsize,
        has_zero_points=call.has(ZERO_POINTS),
        has_bias=call.has(BIAS),
        steps=[a.strides[-1], out.strides[-1]],
        offsets=[b.offset // _WORD_BYTES, *(x.offset if x else 0 for x in (scales, *optional))],
        walk=rows.walk(),
    )
