"""What a device can do, and which calls it therefore has to refuse."""

from __future__ import annotations

from typing import Any, NamedTuple

from transom.backends.device import UnsupportedError
from transom.core.dtypes import DType
from transom.ops.elementwise.base import Map
from transom.ops.indexing.concatenate import Placement
from transom.ops.indexing.movement import StridedCopy
from transom.ops.operation import Call
from transom.ops.reduce.totals import EXTREME_OPS, INDEX_OPS, Reduction

PRODUCT_PATHS = ("mma", "dp4a", "arm-dot", "khr-dot", "portable")
"""The ways to run 8-bit products, fastest first."""

_SAFE_SCALES = (2.0**-40, 2.0**40)
"""With all scales in here, no step of a quantized formula is subnormal."""


class Traits(NamedTuple):
    path: str
    paths: tuple[str, ...]
    is_cpu: bool
    subnormals: bool
    f16_subnormals: bool
    fma: bool
    f64: bool
    exact_division: bool
    compute_units: int
    largest_group: int

    def check(self, call: Call[Any]) -> None:
        """Raise `UnsupportedError` if the device's floats cannot keep the call's promise."""
        name = call.operation.name
        if not self.subnormals and _may_meet_subnormals(call):
            raise UnsupportedError(f"it flushes subnormal floats to zero, which {name} has to keep")
        if not self.f16_subnormals and _computes_in(DType.F16, call):
            raise UnsupportedError(f"it may flush f16 subnormals to zero, which {name} has to keep")
        if not self.f64 and _computes_in(DType.F64, call):
            raise UnsupportedError(f"it has no f64, which this {name} computes in")
        if not self.fma and _needs_fma(call):
            raise UnsupportedError(f"it has no fused multiply-add, which a quantized {name} needs")


def _computes_in(dtype: DType, call: Call[Any]) -> bool:
    only_moves = isinstance(call.params, StridedCopy | Placement)
    return not only_moves and any(spec.dtype is dtype for spec in call.inputs + call.outputs)


def _needs_fma(call: Call[Any]) -> bool:
    """A bounded result can do with whatever the driver makes of one."""
    operation, is_exact = call.operation, call.output.dtype.is_quantized
    return is_exact and isinstance(operation, Map) and operation.trace(call).code.uses("fma")


def _is_integer(dtype: DType) -> bool:
    return not dtype.is_float and not dtype.is_quantized


def _may_meet_subnormals(call: Call[Any]) -> bool:
    params, specs = call.params, call.inputs + call.outputs
    only_orders = isinstance(params, Reduction) and params.op in EXTREME_OPS + INDEX_OPS
    if only_orders or isinstance(params, StridedCopy) or call.operation.name == "top_k":
        return False  # these treat floats as bits
    if isinstance(params, Reduction) and not params.quantized and _is_integer(specs[0].dtype):
        return False  # whole numbers and their means are not that small
    if not isinstance(params, Placement) and any(spec.dtype is DType.F32 for spec in specs):
        return True
    low, high = _SAFE_SCALES
    return any(((spec.scales < low) | (spec.scales > high)).any() for spec in specs)
