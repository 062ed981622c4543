"""What the builders of launches share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from transom import _native
from transom.backends.device import Launch
from transom.core.dtypes import BY_STORAGE, DType
from transom.core.spec import TensorSpec
from transom.ops.operation import Call

Builder: TypeAlias = Callable[[_native.Target, Call[Any]], Launch]
"""Makes the launch for one operation's calls."""


def storage(dtype: DType) -> _native.Type:
    """The type that holds a dtype's stored values."""
    return _native.Type[BY_STORAGE[dtype.dtype].name]


def implementation(call: Call[Any], isa: str, variant: str = "") -> str:
    """A name such as `add_u8_avx2`."""
    dtype = (call.inputs or call.outputs)[0].dtype
    return "_".join(filter(None, (call.operation.name, variant, str(dtype), isa)))


def native_launch(
    target: _native.Target, call: Call[Any], kernel: _native.Kernel, variant: str = ""
) -> Launch:
    """The launch of a kernel that takes the call's operands as they are."""
    return Launch(implementation(call, target.lane_isa, variant), kernel.run)


def fold(target: _native.Target, name: str, x: TensorSpec, total: DType) -> _native.Fold:
    """The micro-kernel that reduces `x`'s elements to totals of a type."""
    scale = x.uniform_scale if name == "prod" else 1
    return _native.Fold(target, name, storage(x.dtype), storage(total), scale, x.zero_point)


def row_operation(
    target: _native.Target,
    name: str,
    inputs: Sequence[DType],
    output: DType,
    *,
    floats: Sequence[float] = (),
    integers: Sequence[int] = (),
    table: bytes = b"",
) -> _native.RowOperation:
    """The element-wise micro-kernel of this name and these types, with its constants."""
    types = [storage(dtype) for dtype in inputs]
    return _native.RowOperation(target, name, types, storage(output), floats, integers, table)
