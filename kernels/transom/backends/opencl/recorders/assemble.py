"""Kernels that place their inputs in a larger tensor: the concatenations and pad."""

from __future__ import annotations

from transom.backends.opencl.recorders.elementwise import map_formula
from transom.backends.opencl.recorders.movement import copy, fill
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.ops.indexing.concatenate import Assemble, Placement, requantization
from transom.ops.operation import Call


@RECORDERS.register(Assemble)
def _assemble(script: Script, call: Call[Placement], inputs: Views, outputs: Views) -> None:
    [out] = outputs
    if call.params.fill is not None:
        fill(script, out, call.params.fill)
    for index, (view, spec) in enumerate(zip(inputs, call.inputs, strict=True)):
        block = out.select(call.params.box(index, spec.shape))
        if spec.quantized_like(call.output):
            copy(script, view, block)
        else:
            map_formula(script, requantization(spec, call.output), [view], block)
