"""The first step of quantize_dynamic: the range of each share of x, and then that of the ranges."""

from __future__ import annotations

import numpy as np

from transom.backends.opencl.layout import ceil_div
from transom.backends.opencl.recorders.movement import dense
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.nn.quantize_dynamic import FitQuantization
from transom.ops.operation import Call

[FIT] = declare("fit_quantization", "fit_quantization")
_ELEMENTS_PER_GROUP = 4096
_MOST_GROUPS = 2048


@RECORDERS.register(FitQuantization)
def _fit(script: Script, call: Call[None], inputs: Views, outputs: Views) -> None:
    x = dense(script, inputs[0])
    if (groups := min(ceil_div(x.size, _ELEMENTS_PER_GROUP), _MOST_GROUPS)) > 1:
        ranges = script.scratch((groups, 2), np.float32)
        script.launch(FIT, groups, [ranges, None, x], type=x.type, count=x.size, offsets=[x.offset])
        x = ranges
    offsets = [view.offset for view in (x, *outputs)]
    script.launch(FIT, 1, [*outputs, x], type=x.type, count=x.size, offsets=offsets)
