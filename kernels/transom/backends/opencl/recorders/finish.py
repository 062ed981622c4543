"""The arguments of `finish.cl`: how the sums of a product or a convolution become outputs."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from transom.backends.opencl.layout import View
from transom.backends.opencl.recorders.movement import dense
from transom.backends.opencl.script import Script, Views
from transom.backends.opencl.source import Fields
from transom.ops.linalg.output_stage import FloatStage, Stage


class Finish(NamedTuple):
    fields: Fields
    bias: View | None = None
    factors: View | None = None


def finish(
    script: Script,
    out: View,
    biases: Views = (),
    stage: Stage | None = None,
    low: float = -math.inf,
    high: float = math.inf,
) -> Finish:
    """Adds the bias if there is one, then requantizes, scales or clamps."""
    fields: dict[str, Any] = {"out": out.type, "low": low, "high": high}
    bias = dense(script, biases[0]) if biases else None
    if bias is not None:
        fields.update(has_bias=True, half_bias=bias.dtype.itemsize == 2, bias_offset=bias.offset)
    if stage is None:
        return Finish(fields, bias)
    table, ending = stage.table(), "IN_FLOATS" if isinstance(stage, FloatStage) else "FIXED_POINT"
    fields.update(ending=ending, per_column=len(table) > 1)
    fields["range"] = {"zero_point": stage.zero_point, "low": stage.low, "high": stage.high}
    return Finish(fields, bias, script.table(table))
