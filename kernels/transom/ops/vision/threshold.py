"""Choosing each pixel by whether it lies in a range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from transom.core.dtypes import DType
from transom.core.request import OutputRequest
from transom.core.spec import Shape, TensorSpec
from transom.errors import InvalidParamsError
from transom.expr.language import Expr, integer_type, parameter, where
from transom.ops.elementwise.base import Broadcasting
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice, Real
from transom.ops.sampling import Sampler

_VALUES = ("true_value", "false_value")


class Threshold(Broadcasting):
    name = "threshold"
    summary = "Sets, clips or clears the values above a threshold, or within a range."
    arithmetic = """
        | mode | where `threshold < x <= upper` | elsewhere, and for a NaN |
        |---|---|---|
        | `binary` | `true_value` | `false_value` |
        | `binary_inv` | `false_value` | `true_value` |
        | `trunc` | `threshold` | x |
        | `to_zero` | x | 0 |
        | `to_zero_inv` | 0 | x |

        For integers, `threshold` and `upper` are rounded down, and every param must fit x's type.
        `threshold` may also be one less than its lowest value, which `trunc` then stores.
        """
    inputs = (Input("x", "The values, in any shape."),)
    params = (
        Real("threshold", "The highest value that does not pass.", finite=False),
        Choice(
            "mode",
            "What the values become.",
            ("binary", "binary_inv", "trunc", "to_zero", "to_zero_inv"),
            default="binary",
        ),
        Real("upper", "The highest value that passes, if any.", finite=False, default=None),
        Real("true_value", "What `binary` gives where x passes.", finite=False, default=255.0),
        Real("false_value", "What it gives elsewhere.", finite=False, default=0.0),
    )
    types = tuple(Types((t,), (t,)) for t in (DType.U8, DType.U16, DType.S16, DType.F32))
    acl = Acl("NEThreshold", "20.08", extensions=("OpenCV's modes.", "u16, s16 and f32."))
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [99, 100, 101]}},
        "params": {"threshold": 100},
    }

    def infer_output(
        self, inputs: Sequence[TensorSpec], params: ParamValues, wanted: OutputRequest, shape: Shape
    ) -> TensorSpec:
        if not (dtype := inputs[0].dtype).is_float:
            low, high = dtype.bounds
            for name in ("threshold", "upper", *_VALUES):
                value, least = params[name], low - (name == "threshold")
                if value is not None and (
                    not least <= value <= high or (name in _VALUES and value % 1)
                ):
                    raise InvalidParamsError(
                        f"{name} is {value:g}, which does not fit {dtype}",
                        f"give a whole number from {least} to {high}, or cast x to f32",
                    )
        return wanted.resolve(shape)

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        [x], params = inputs, call.params
        level, upper = params["threshold"], math.inf if params["upper"] is None else params["upper"]
        stored = level if x.dtype.is_float else max(math.floor(level), x.dtype.bounds[0])
        true, false = (parameter(params[name], x.dtype) for name in _VALUES)
        inside, outside = {
            "binary": (true, false),
            "binary_inv": (false, true),
            "trunc": (parameter(stored, x.dtype), x),
            "to_zero": (x, parameter(0, x.dtype)),
            "to_zero_inv": (parameter(0, x.dtype), x),
        }[params["mode"]]
        if x.dtype.is_float:
            return where((x > parameter(level)) & (x <= parameter(upper)), inside, outside)
        first, last = math.floor(level) + 1, math.floor(min(upper, x.dtype.bounds[1]))
        if first > last:  # nothing passes, which is everything with the choices exchanged
            (first, last), inside, outside = x.dtype.bounds, outside, inside
        # Whatever lies below the range wraps to above it, so one comparison finds both ends.
        unsigned = integer_type(x.dtype.itemsize, signed=False)
        distance = (x - parameter(first, x.dtype)).view(unsigned)
        return where(distance <= parameter(last - first, unsigned), inside, outside)

    def sample_params(self, draw: Sampler, types: Types) -> dict[str, Any]:
        [dtype] = types.inputs
        low, high = (-3, 3) if dtype.is_float else dtype.bounds
        levels = (low - 1, low, 0, 1.5, high, *(draw.integer(low, high) for _ in range(3)))
        values = {name: draw.integer(low, high) for name in ("upper", *_VALUES) if draw.chance(0.4)}
        return super().sample_params(draw, types) | values | {"threshold": draw.choice(levels)}
