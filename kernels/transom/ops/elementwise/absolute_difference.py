"""The distance between two values."""

from collections.abc import Sequence

from transom.core.dtypes import DType
from transom.expr.language import Expr, checked, integer_type, maximum, minimum
from transom.ops.elementwise.base import PLAIN_TYPES, Binary
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.operation import Call

_UNSIGNED = {t: integer_type(t.itemsize, signed=False) for t in (DType.S8, DType.S16, DType.S32)}


class AbsoluteDifference(Binary):
    name = "absolute_difference"
    summary = "Element-wise distance, with broadcasting."
    arithmetic = "`|a - b|`. Signed integers give an unsigned type; a result past s64 is refused."
    types = tuple(Types((t, t), (_UNSIGNED.get(t, t),)) for t in PLAIN_TYPES)
    acl = Acl("NEAbsoluteDifference", "20.08", extensions=("Every unquantized type.",))
    example = {"inputs": {"a": {"dtype": "u8", "data": [1]}, "b": {"dtype": "u8", "data": [9]}}}
    fault_hint = "cast both inputs to f64"

    def formula(self, call: Call[ParamValues], inputs: Sequence[Expr]) -> Expr:
        a, b = inputs
        if a.dtype.is_float:
            return abs(a - b)
        distance = (maximum(a, b) - minimum(a, b)).wrap(call.output.dtype)
        return checked(distance, fault=distance < 0) if a.dtype is DType.S64 else distance
