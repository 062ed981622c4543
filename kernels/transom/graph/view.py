"""A kernel that only graphs have, which gives stored values another meaning without a copy."""

from __future__ import annotations

from collections.abc import Sequence

from transom.core.dtypes import DType
from transom.core.request import OutputRequest
from transom.core.spec import TensorSpec
from transom.ops.indexing.movement import Reshape
from transom.ops.kernel import ParamValues, Types

_FAMILIES = (DType.U8, DType.QASYMM8), (DType.S8, DType.QASYMM8_SIGNED)


class View(Reshape):
    """Gives 8-bit integers a scale and a zero point, or other ones, or none."""

    name = "view"
    params = ()  # type: ignore[assignment]
    types = tuple(Types((a,), (b,)) for family in _FAMILIES for a in family for b in family)

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        return [outputs[0].resolve(inputs[0].shape)], None
