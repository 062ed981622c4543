"""Commands for add and the concatenations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.backends.gles import quantized
from transom.backends.gles.commands import CommandList
from transom.backends.gles.programs import Program
from transom.backends.gles.quantized import Operand, is_signed
from transom.backends.gles.view import View
from transom.core.dtypes import DType
from transom.ops.indexing.concatenate import Placement
from transom.ops.kernel import ParamValues
from transom.ops.operation import Call

_TOP_BITS = {1: 0x80808080, 2: 0x80008000, 4: 0x80000000}
_FLOAT_PROGRAMS = {DType.F32: Program.ADD_F32, DType.F16: Program.ADD_F16}


def add(commands: CommandList, call: Call[ParamValues], views: Sequence[View]) -> None:
    a, b, out = views
    dtype, input_sizes = call.output.dtype, (a.itemsize, b.itemsize)
    if dtype.is_quantized:
        x, y, total = map(Operand, views, call.inputs + call.outputs)
        quantized.add(commands, x, y, total, call.params["rounding"])
    elif dtype.is_float:
        commands.map_vectors(_FLOAT_PROGRAMS[dtype], out, [a, b], input_sizes=input_sizes)
    else:
        commands.map_vectors(
            Program.ADD_INTEGERS,
            out,
            [a, b],
            input_sizes=input_sizes,
            top_bits=_TOP_BITS[out.itemsize],
            is_signed=is_signed(dtype),
            saturates=call.params["policy"] == "saturate" and out.itemsize in input_sizes,
        )


def assemble(commands: CommandList, call: Call[Placement], views: Sequence[View]) -> None:
    *sources, out = views
    if call.params.fill is not None:
        # The fill is real zero, so the two words of an s64 are alike too.
        word = np.full(4, call.params.fill, call.output.dtype.dtype).view(np.uint32)[0]
        commands.map_vectors(Program.FILL, out.as_bytes(), [], word=int(word))
    for index, (source, spec) in enumerate(zip(sources, call.inputs, strict=True)):
        if not spec.size:
            continue
        block = out.select(call.params.box(index, spec.shape))
        if spec.quantized_like(call.output):
            commands.copy(source, block)
        else:
            quantized.requantize(commands, Operand(source, spec), Operand(block, call.output))
