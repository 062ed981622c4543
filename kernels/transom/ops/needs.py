"""What a device's floats have to do, beyond OpenCL's minimum, to give a call's defined bits."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from transom.core.dtypes import DType
from transom.core.spec import TensorSpec

_SAFE_SCALES = (2.0**-40, 2.0**40)
"""With all scales in here, no step of a quantized formula is subnormal."""


class Needs(enum.Flag):
    NOTHING = 0
    SUBNORMALS = enum.auto()
    """Those of f32, in which f16 is computed too."""
    FMA = enum.auto()
    F16_SUBNORMALS = enum.auto()
    F64 = enum.auto()
    ARITHMETIC = SUBNORMALS | FMA


def for_types(specs: Sequence[TensorSpec]) -> Needs:
    """To read and write these operands as numbers."""
    dtypes = {spec.dtype for spec in specs}
    halves = Needs.F16_SUBNORMALS if DType.F16 in dtypes else Needs.NOTHING
    return halves | Needs.F64 if DType.F64 in dtypes else halves


def for_scales(specs: Sequence[TensorSpec]) -> Needs:
    """To go between these operands' stored values and the reals."""
    low, high = _SAFE_SCALES
    are_extreme = any(((spec.scales < low) | (spec.scales > high)).any() for spec in specs)
    return Needs.ARITHMETIC if are_extreme else Needs.NOTHING


def for_sums(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> Needs:
    """For a product, whose sums of integers become floats only by way of the scales."""
    return for_arithmetic(inputs) | for_types(outputs) | for_scales(outputs)


def for_arithmetic(specs: Sequence[TensorSpec]) -> Needs:
    """To compute anything at all with these operands."""
    if any(spec.dtype.is_float for spec in specs):
        return Needs.ARITHMETIC | for_types(specs)
    return for_scales(specs)
