"""What fills the slot of an optional input that was left out before one that was given.

It is an empty constant, so windows, batches, graphs and transfers carry it like any other input,
and every input keeps its declared position.
"""

from __future__ import annotations

import numpy as np

from transom.core.cache import Memo
from transom.core.dtypes import DType
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.tensor import wrap


class _Absent(TensorSpec):
    """Equal to nothing else, and the same however it is cut or stacked."""

    __slots__ = ()

    def _fields(self) -> tuple[object, ...]:
        return ()

    def with_shape(self, shape: Shape) -> TensorSpec:
        return self

    def select(self, box: Box) -> TensorSpec:
        return self


ABSENT: TensorSpec = _Absent(DType.U8, (0,))
ABSENT_TENSOR = wrap(ABSENT, np.empty(0, np.uint8), memo=Memo())
