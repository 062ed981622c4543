"""Kernels that work on the cells of `images.cl`: depthwise, and the stencil and sample drivers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from transom.backends.opencl.layout import View, ceil_div, divisor, stored_range
from transom.backends.opencl.recorders.elementwise import parameters
from transom.backends.opencl.recorders.finish import finish
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.recorders.reduce import team_bits
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import EntryPoint, declare
from transom.core.dtypes import DType
from transom.expr import opencl
from transom.expr.formula import Formula, trace
from transom.expr.language import literal
from transom.ops.nn.convolution import Convolution, DepthwiseConv2d
from transom.ops.nn.sliding import Sliding
from transom.ops.operation import Call
from transom.ops.vision.resample import Resample, Resampling
from transom.ops.vision.separable import Filtering
from transom.ops.vision.stencil import SUM, Footprints, Stencil

[DEPTHWISE], [SAMPLE] = declare("depthwise", "depthwise"), declare("sample", "sample")
[FILTER_AXIS] = declare("separable", "filter_axis")


def _launch(
    script: Script,
    kernel: EntryPoint,
    x: View,
    target: View,
    others: Sequence[View | None],
    slidings: Sequence[Sliding],
    /,
    **fields: Any,
) -> None:
    x, quads = dense(script, x), ceil_div(target.shape[-1], 4)
    count = math.prod(target.shape[:-1]) * quads
    rows, columns = ({"length": x.shape[i], "outputs": divisor(target.shape[i])} for i in (-3, -2))
    for slide, sliding in zip((rows, columns), slidings, strict=False):
        slide.update(sliding._asdict())
    with dense_output(script, target) as out:
        images = {
            "count": count,
            "type": x.type,
            "x_offset": x.offset,
            "x_channels": x.shape[-1],
            "out_offset": out.offset,
            "out_channels": out.shape[-1],
            "quads": divisor(quads),
            "rows": rows,
            "columns": columns,
        }
        items = count << fields.get("team_bits", 0)
        script.launch_items(kernel, items, [out, x, *others], images=images, **fields)


@RECORDERS.register(DepthwiseConv2d)
def depthwise(script: Script, call: Call[Convolution], inputs: Views, outputs: Views) -> None:
    params, x, weights, [out] = call.params, inputs[0], dense(script, inputs[1]), outputs
    ending = finish(script, out, inputs[2:], params.stage, low=params.low, high=params.high)
    _launch(
        script,
        DEPTHWISE,
        x,
        out,
        [weights, ending.bias, ending.factors],
        (params.rows, params.columns),
        weights=weights.type,
        weights_offset=weights.offset,
        multiplier=divisor(out.shape[3] // x.shape[3]),
        x_zero_point=call.inputs[0].zero_point,
        weights_zero_point=call.inputs[1].zero_point,
        finish=ending.fields,
    )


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
    _launch(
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


@RECORDERS.register(Resample)
def _resample(script: Script, call: Call[Any], inputs: Views, outputs: Views) -> None:
    (_separable if isinstance(call.params, Filtering) else _sample)(script, call, inputs, outputs)


def _separable(script: Script, call: Call[Filtering], inputs: Views, outputs: Views) -> None:
    params, x = call.params, dense(script, inputs[0])

    def filter_axis(source: View, target: View, axis: int) -> None:
        table = (params.rows if axis == -3 else params.columns).table(params.sums)
        entries = np.column_stack([table.first, table.counts, table.weights.view(np.int32)])
        inner = math.prod(target.shape[axis + 1 :])
        count = target.size // max(inner, 1) * ceil_div(inner, 4)
        script.launch_items(
            FILTER_AXIS,
            count,
            [target, source, script.table(entries)],
            count=count,
            x_type=source.type,
            x_offset=source.offset,
            out_type=target.type,
            out_offset=target.offset,
            length=source.shape[axis],
            outputs=divisor(target.shape[axis]),
            inner=inner,
            quads=divisor(ceil_div(inner, 4)),
            entry_size=entries.shape[1],
            sums=params.sums.upper(),
            scale=params.scale,
            range=stored_range(call.output),
        )

    first, second = (-3, -2) if params.rows_first else (-2, -3)
    with dense_output(script, outputs[0]) as out:
        shape = (*x.shape[:first], out.shape[first], *x.shape[first + 1 :])
        between = script.scratch(shape, params.between.dtype)
        filter_axis(x, between, first)
        filter_axis(between, out, second)


def _sample(script: Script, call: Call[Resampling], inputs: Views, outputs: Views) -> None:
    params = call.params
    per_axis = [
        np.stack([taps.first, taps.second, taps.weights.view(np.int32)], axis=1)
        for taps in (params.rows, params.columns)
    ]
    table, bounds = script.table(np.concatenate(per_axis)), stored_range(call.output)
    _launch(
        script, SAMPLE, inputs[0], outputs[0], [table], (), bilinear=params.bilinear, range=bounds
    )
