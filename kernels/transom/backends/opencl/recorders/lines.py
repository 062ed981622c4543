"""The launch of any `LineKernel`: the kernel of its name, built on lines.cl."""

from __future__ import annotations

import math
from typing import cast

from transom.backends.opencl.layout import ceil_div, divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.recorders.teams import block_team_bits
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import DECLARED, EntryPoint
from transom.expr import maths, opencl
from transom.ops.lines import LineKernel, Lines
from transom.ops.operation import Call
from transom.ops.registry import KERNELS
from transom.ops.summation import BLOCK, PARTIALS

_MOST_INPUTS = 3
_TERMS_PER_QUAD = 4
_FUNCTIONS = "".join(opencl.function(code, f"{name}4", 4) for name, code in maths.library().items())
_LOOPS = {
    name: EntryPoint(kernel.name, name, generated=_FUNCTIONS)
    for kernel in KERNELS.values()
    if isinstance(kernel, LineKernel)
    for name in kernel.loop_names()
}
DECLARED.extend(_LOOPS.values())


@RECORDERS.register(LineKernel)
def _lines(script: Script, call: Call[Lines], inputs: Views, outputs: Views) -> None:
    operation, params = cast(LineKernel[Lines], call.operation), call.params
    kernel, (floats, integers, table) = _LOOPS[operation.loop_name(call)], operation.constants(call)
    inputs, shape = [dense(script, view) for view in inputs], call.output.shape
    lines = call.output.size // shape[params.axis]
    bits = block_team_bits(shape[params.axis], _TERMS_PER_QUAD)
    if params.along_rows:  # the team takes several blocks at once
        blocks = min(ceil_div(shape[params.axis], BLOCK), script.group_size(kernel) // PARTIALS)
        bits += (blocks - 1).bit_length()
    unused = [None] * (_MOST_INPUTS - len(inputs))
    with dense_output(script, outputs[0]) as out:
        script.launch_items(
            kernel,
            lines << bits,
            [out, *inputs, *unused, None if table is None else script.table(table)],
            types=[view.type for view in (out, *inputs)],
            offsets=[view.offset for view in (out, *inputs)],
            lines=lines,
            length=shape[params.axis],
            inner=divisor(math.prod(shape[params.axis + 1 :])),
            along_rows=params.along_rows,
            team_bits=bits,
            floats=floats,
            integers=integers,
        )
