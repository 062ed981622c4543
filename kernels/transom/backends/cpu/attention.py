"""The launch of attention."""

from __future__ import annotations

from transom import _native
from transom.backends.cpu.launches import BUILDERS, implementation, storage
from transom.backends.device import Launch
from transom.ops.nn.attention import Attention, Scoring
from transom.ops.operation import Call


@BUILDERS.register(Attention)
def _attention(target: _native.Target, call: Call[Scoring]) -> Launch:
    params, dtype = call.params, storage(call.output.dtype)
    kernel = _native.Attention(target, dtype, params.scale, params.softcap, params.offset)
    return Launch(implementation(call, kernel.isa), kernel.run)
