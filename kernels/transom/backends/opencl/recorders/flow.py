"""The launch of one level of optical_flow."""

from __future__ import annotations

from transom.backends.opencl.layout import divisor
from transom.backends.opencl.recorders.movement import dense, dense_output
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import declare
from transom.ops.operation import Call
from transom.ops.vision.features.flow import Level, Track

[TRACK] = declare("flow", "track_points", group_sizes=(64,))


@RECORDERS.register(Track)
def _track(script: Script, call: Call[Level], inputs: Views, outputs: Views) -> None:
    (height, width), sources = inputs[0].shape, [dense(script, view) for view in inputs]
    fields = call.params._asdict() | {"size": divisor(call.params.size)}
    with dense_output(script, outputs[0]) as tracked, dense_output(script, outputs[1]) as status:
        buffers = [tracked, status, *sources]
        fields |= {"height": height, "width": width, "offsets": [view.offset for view in buffers]}
        script.launch(TRACK, status.size, buffers, **fields)
