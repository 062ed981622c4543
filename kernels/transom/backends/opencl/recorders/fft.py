"""A Fourier transform: one launch for each pass, to and fro between two scratch arrays."""

from __future__ import annotations

import math

from transom.backends.opencl.layout import Space, View, divisor
from transom.backends.opencl.script import RECORDERS, Script, Views
from transom.backends.opencl.source import Fields, declare
from transom.ops.linalg import fourier
from transom.ops.linalg.fft import Fft, Transform
from transom.ops.operation import Call

[FFT_PASS] = declare("fft", "fft_pass")


@RECORDERS.register(Fft)
def _fft(script: Script, call: Call[Transform], inputs: Views, outputs: Views) -> None:
    params, [x], [out] = call.params, inputs, outputs
    axis, steps = params.axis, params.passes or (fourier.Pass(1, 1, 0),)
    shape = (*out.shape[:axis], params.length, *out.shape[axis + 1 :])
    spare = [script.scratch(shape, out.dtype) for _ in steps[1:3]]
    stations = [x, *(spare[index % 2] for index in range(len(steps) - 1)), out]
    twiddles = script.table(fourier.twiddles(params.length))
    before, after = (None if each is None else script.table(each) for each in params.factors())
    others = [each for each in range(len(shape) - 1) if each != axis]
    for step, source, target in zip(steps, stations, stations[1:], strict=False):
        is_first, is_last = source is x, target is out
        lines = Space.of([target.take(others), source.take(others)], in_order=True)
        butterflies = params.length // step.radix
        script.launch_items(
            FFT_PASS,
            lines.size * butterflies,
            [target, source, twiddles, before, after],
            count=lines.size * butterflies,
            inner=divisor(math.prod(shape[axis + 1 : -1])),
            butterflies=divisor(butterflies),
            done=divisor(step.done),
            radix=step.radix,
            start=step.start,
            pitch=twiddles.strides[0],
            scale=params.scale if is_last else 1,
            source=_side(source, axis, before if is_first else None, params.swapped and is_first),
            target=_side(target, axis, after if is_last else None, params.swapped and is_last),
            lines=lines.walk(),
        )


def _side(view: View, axis: int, factors: View | None, swapped: bool) -> Fields:
    """As a `Side`."""
    return {
        "length": view.shape[axis],
        "stride": view.strides[axis],
        "parts": view.shape[-1],
        "part_stride": view.strides[-1],
        "swapped": swapped,
        "factor_pitch": 0 if factors is None else factors.strides[0],
    }
