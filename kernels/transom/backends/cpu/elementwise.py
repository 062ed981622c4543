"""Launches of element-wise kernels."""

from __future__ import annotations

from collections.abc import Mapping

from transom import _native
from transom.backends.cpu.launches import Builder, map_kernel, native_launch
from transom.backends.device import Launch
from transom.ops.arithmetic import reciprocal_scale
from transom.ops.elementwise import Overflow
from transom.ops.operation import Call


def _arithmetic(target: _native.Target, call: Call[Overflow]) -> Launch:
    name, out = call.operation.name, call.output
    if out.dtype.is_quantized:
        name += "_quantized"
    elif call.params.saturate and not out.dtype.is_float:
        name += "_saturating"
    kernel = map_kernel(
        target,
        name,
        [spec.dtype for spec in call.inputs],
        out.dtype,
        floats=[*(s.uniform_scale for s in call.inputs), reciprocal_scale(out), out.zero_point],
        integers=[spec.zero_point for spec in call.inputs],
    )
    return native_launch(target, call, kernel)


BUILDERS: Mapping[str, Builder] = {"add": _arithmetic}
