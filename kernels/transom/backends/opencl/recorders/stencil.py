"""The launch of any `Stencil`: its fold and its formula, on stencil.cl."""

from __future__ import annotations

from typing import cast

import numpy as np

from transom.backends.opencl.layout import divisor
from transom.backends.opencl.recorders.elementwise import parameters
from transom.backends.opencl.recorders.images import launch_on_images
from transom.backends.opencl.recorders.teams import team_bits
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint
from transom.core.dtypes import DType
from transom.expr import opencl
from transom.expr.formula import Formula, trace
from transom.expr.language import literal
from transom.ops.operation import Call
from transom.ops.vision.stencil import SUM, Footprints, Stencil


@RECORDERS.register(Stencil)
def _stencil(script: Script, call: Call[Footprints], inputs: Views, outputs: Views) -> None:
    params, (kernel, formula) = call.params, stencil_kernel(call)
    cells, group = params.rows.size * params.columns.size, script.group_size(kernel)
    bits = team_bits(group, cells, along_rows=True)
    if params.fold is SUM and call.output.dtype.is_float:  # a member takes whole columns
        bits = min(bits, (params.columns.size - 1).bit_length())
    depth = {"length": 1, "outputs": divisor(1), "size": 1}
    if params.depth:
        lengths = {"length": inputs[0].shape[-4], "outputs": divisor(outputs[0].shape[-4])}
        depth = lengths | params.depth._asdict()
    launch_on_images(
        script,
        kernel,
        inputs[0],
        outputs[0],
        [],
        (params.rows, params.columns),
        depth=depth,
        out_type=outputs[0].type,
        border=params.border.upper(),
        team_bits=bits,
        across_bits=min(bits, params.columns.size.bit_length() - 1),
        parameters=parameters(formula),
    )


def stencil_kernel(call: Call[Footprints]) -> tuple[EntryPoint, Formula]:
    """stencil.cl with a call's fold and finishing formula, and that formula."""
    operation, fold = cast(Stencil, call.operation), call.params.fold
    types = operation.total_types(call)
    total = DType.S32 if DType.S32 in types else types[0]  # narrower sums would gain nothing
    formula = operation.trace(call, total)
    start = fold.identity if total.is_float else np.clip(fold.identity, *total.bounds)
    functions = {
        "identity": trace(lambda: literal(start, total), [], total).code,
        "fold": trace(fold.formula, [total, total], total).code,
        "formula": formula.code,
    }
    totals, _, counts = (opencl.vector(dtype, 4) for dtype in formula.code.inputs)
    arguments = ["total", *(f"convert_{counts}((long4)({n}))" for n in ("folded", "padding"))]
    arguments += opencl.extra_arguments(formula.code)
    generated = f"""
        typedef {totals} Total;
        {"".join(opencl.function(code, name, 4) for name, code in functions.items())}
        #define FORMULA(total, folded, padding) formula({", ".join(arguments)})
        #define TO_TOTAL {"as" if total.is_float else "convert"}_{totals}
        #define FROM_RESULT {"as" if call.output.dtype.is_float else "convert"}_int4
        #define SUMS_FLOATS {int(total.is_float and fold is SUM)}
        #define FOLDS_PADDING {int(call.params.folds_padding)}
        """
    return EntryPoint("stencil", "stencil", generated=generated), formula
