"""What a device can do, and which calls it therefore has to refuse."""

from __future__ import annotations

from typing import Any, NamedTuple

from transom.backends.device import UnsupportedError
from transom.core.dtypes import DType
from transom.ops.elementwise.base import Map
from transom.ops.indexing.addressing import Addressing
from transom.ops.indexing.concatenate import Placement
from transom.ops.indexing.extension import Extension
from transom.ops.indexing.movement import StridedCopy
from transom.ops.operation import Call
from transom.ops.reduce.totals import EXTREME_OPS, INDEX_OPS, Reduction

PRODUCT_PATHS = ("mma", "dp4a", "arm-dot", "khr-dot", "portable")
"""The ways to run 8-bit products, fastest first."""

_SAFE_SCALES = (2.0**-40, 2.0**40)
"""With all scales in here, no step of a quantized formula is subnormal."""
_ROUNDING = ("add", "subtract", "multiply", "divide", "fma", "sqrt", "floor", "rint")
_FUSING_KERNELS = ("attention", "gemm_blockwise", "gemm", "conv2d", "depthwise_conv2d", "softmax")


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
        """Raise `UnsupportedError` if the device's floats cannot give the defined bits."""
        if _only_copies(call.params):
            return
        name = call.operation.name
        if not self.subnormals and _meets_any_float(call):
            raise UnsupportedError(f"it flushes subnormal floats to zero, which {name} has to keep")
        if not self.f16_subnormals and _computes_in(DType.F16, call):
            raise UnsupportedError(f"it may flush f16 subnormals to zero, which {name} has to keep")
        if not self.f64 and _computes_in(DType.F64, call):
            raise UnsupportedError(f"it has no f64, which this {name} computes in")
        if (
            not self.fma
            and _fuses(call)
            and (_meets_any_float(call) or not _is_quantized_map(call))
        ):
            raise UnsupportedError(f"it has no fused multiply-add, which this {name} needs")


def _only_copies(params: object) -> bool:
    is_replacing = isinstance(params, Addressing) and params.op == "replace"
    return is_replacing or isinstance(params, StridedCopy | Extension)


def _computes_in(dtype: DType, call: Call[Any]) -> bool:
    only_moves = isinstance(call.params, Placement)
    return not only_moves and any(spec.dtype is dtype for spec in call.inputs + call.outputs)


def _is_quantized_map(call: Call[Any]) -> bool:
    """Its values are tame enough for the multiply-add that expr.cl makes of plain operations."""
    return isinstance(call.operation, Map) and call.output.dtype.is_quantized


def _fuses(call: Call[Any]) -> bool:
    operation = call.operation
    if isinstance(operation, Map):
        return operation.trace(call).code.uses("fma")
    return call.inputs[0].dtype.is_float and operation.name in _FUSING_KERNELS


def _meets_any_float(call: Call[Any]) -> bool:
    """Whether a result can depend on arithmetic at the ends of f32's range."""
    low, high = _SAFE_SCALES
    if any(
        ((spec.scales < low) | (spec.scales > high)).any() for spec in call.inputs + call.outputs
    ):
        return True
    # A quantized result is the same for any value near 0 or past the limits.
    if call.output.dtype.is_quantized or not any(spec.dtype.is_float for spec in call.inputs):
        return False
    if not any(spec.dtype is DType.F32 for spec in call.inputs + call.outputs):
        return False
    if isinstance(call.operation, Map):
        code = call.operation.trace(call).code
        return code.uses(*_ROUNDING) or DType.F64 in (*code.inputs, code.output)
    only_orders = isinstance(call.params, Reduction) and call.params.op in EXTREME_OPS + INDEX_OPS
    return not (only_orders or isinstance(call.params, Placement) or call.operation.name == "top_k")
