"""The `pad` kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops import arithmetic
from transom.ops.indexing.concatenate import Assemble, Placement
from transom.ops.indexing.extension import MODES, Extend, Extension
from transom.ops.indexing.movement import EVERY_TYPE
from transom.ops.indexing.movement_params import Number, Widths
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.real_ranges import real_bounds
from transom.ops.sampling import Sampler


class Pad(Assemble):
    name = "pad"
    summary = "Surrounds a tensor with a constant, or with its own elements."
    arithmetic = """
        `widths` is a pair [before, after] per axis; as in NumPy, one pair or one number serves
        every axis. `value` is a real value, which a quantized type stores as `quantize` would.
        One that would be clipped or become infinite is refused, unless the output's type is named.

        The other modes are NumPy's, and repeat if a width exceeds the axis. An empty axis can be
        padded only with a constant.

        | mode | `a b c`, with a width of 2 |
        |---|---|
        | `reflect` | `c b a b c b a` |
        | `symmetric` | `b a a b c c b` |
        | `edge` | `a a a b c c c` |
        | `wrap` | `b c a b c a b` |
        """
    inputs = (Input("x", "The tensor."),)
    params = (
        Widths("widths", "[[before, after], ...], a pair per axis."),
        Number("value", "The real value of a constant border.", default=0),
        Choice(
            "mode",
            "What the border holds.",
            ("constant", *MODES),
            {"replicate": "use mode=edge", "circular": "use mode=wrap"},
            default="constant",
        ),
    )
    acl = Acl("NEPadLayer", "24.11", extensions=(*EVERY_TYPE, "`edge` and `wrap`."))
    example = {
        "inputs": {"x": {"dtype": "s16", "data": [[1, 2, 3], [4, 5, 6]]}},
        "params": {"widths": [[1, 0], [1, 0]]},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Placement]:
        x, widths = inputs[0], params["widths"]
        if len(widths) == 1:
            widths *= x.rank
        if len(widths) != x.rank:
            raise InvalidParamsError(
                f"widths has {len(widths)} pairs, but x has shape {list(x.shape)}",
                "give [before, after] for each axis",
            )
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
        out, fill = outputs[0].resolve_unchanged(shape, x), _stored(params["value"], x)
        if outputs[0].is_default:
            _require_held(params["value"], fill, x)
        offset = tuple(before for before, _ in widths)
        return [out], Placement((offset,), None if shape == x.shape else fill)

    def bind_typed(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Call[Any]:
        """A border that is no constant makes the call one of `Extend`."""
        call, mode = super().bind_typed(inputs, params, outputs), params["mode"]
        if mode == "constant":
            return call
        if params["value"]:
            raise InvalidParamsError(f"mode={mode} has no value", "leave it out")
        if call.output.size and not inputs[0].size:
            raise IncompatibleShapesError(
                f"x has shape {list(inputs[0].shape)}, and so nothing for mode={mode} to repeat",
                "use mode=constant",
            )
        starts = tuple(-before for before in call.params.offsets[0])
        return Call(Extend(), call.inputs, call.outputs, Extension(mode, starts))

    def sample(self, draw: Sampler, types: Types) -> Request:
        x = draw.tensor(types.inputs[0], draw.shape(draw.choice((0, 1, 2, 2, 3, 4, 4))))
        widths = [[draw.choice((0, 0, 1, 2, 5)) for _ in range(2)] for _ in x.shape]
        if x.size and draw.chance(0.6):
            return Request({"x": x}, {"widths": widths, "mode": draw.choice(MODES)})
        fractional = x.dtype.is_float or x.dtype.is_quantized
        values: Any = (-0.0, 1.5, -math.inf) if fractional else (7, *x.dtype.bounds)
        params = {"widths": widths, "value": draw.choice((0, *values))}
        return Request({"x": x}, params, {"out": OutputRequest(x.dtype)})


def _require_held(value: float, stored: float, spec: TensorSpec) -> None:
    if spec.dtype.is_quantized:
        (low, high), slack = real_bounds(spec), spec.uniform_scale / 2
        if not low - slack <= value <= high + slack:
            raise InvalidParamsError(
                f"value {value} is outside x's range of {low:g} to {high:g}",
                f"dequantize x first, or ask for out as {spec.dtype} to clip the value",
            )
    elif math.isinf(stored) and not math.isinf(value):
        raise InvalidParamsError(f"value {value} overflows {spec.dtype}", "cast x to f64")


def _stored(value: float, spec: TensorSpec) -> float:
    with np.errstate(over="ignore"):
        if spec.dtype.is_float:
            return float(spec.dtype.dtype.type(value))
        if spec.dtype.is_quantized:
            return int(arithmetic.quantize_real(value, spec))
    low, high = spec.dtype.bounds
    if not low <= value <= high or value != int(value):
        raise InvalidParamsError(
            f"value {value} does not fit {spec.dtype}", f"use a whole number from {low} to {high}"
        )
    return int(value)
