"""The launch of any `LineKernel`: the kernel of its name, built on lines.cl."""

from __future__ import annotations

import math
from typing import cast

from transom.backends.opencl.layout import divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.recorders.reduce import team_bits
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import Kernel, declare
from transom.ops.lines import LineKernel, Lines
from transom.ops.operation import Call
from transom.ops.registry import KERNELS

_MOST_INPUTS = 3

for _kernel in KERNELS.values():
    if isinstance(_kernel, LineKernel):
        declare(_kernel.name, _kernel.name)


@RECORDERS.register(LineKernel)
def _lines(script: Script, call: Call[Lines], inputs: Views, outputs: Views) -> None:
    floats, integers, table = cast(LineKernel[Lines], call.operation).constants(call)
    kernel, params = Kernel(call.operation.name, call.operation.name), call.params
    inputs, shape = [dense(script, view) for view in inputs], call.output.shape
    lines = call.output.size // shape[params.axis]
    bits = team_bits(script.group_size(kernel), shape[params.axis], params.along_rows)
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
