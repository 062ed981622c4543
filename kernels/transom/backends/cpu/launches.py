"""What the builders of launches share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

from transom import _native
from transom.backends.cpu.replay import Checking
from transom.backends.device import Launch
from transom.backends.dispatch import Implementations
from transom.core.cache import BoundedCache
from transom.core.dtypes import BY_STORAGE, DType
from transom.core.spec import TensorSpec
from transom.expr.formula import Formula
from transom.ops.operation import Call

Builder: TypeAlias = Callable[[_native.Target, Call[Any]], Launch]
"""Makes the launch for one operation's calls."""
BUILDERS: Implementations[Builder] = Implementations("cpu")
Made = TypeVar("Made")
_SHAPELESS: BoundedCache[Any] = BoundedCache(capacity=2048)


def for_any_shape(
    key: Hashable, build: Callable[..., Made], target: _native.Target, *others: Any
) -> Made:
    """`build(target, *others)`, once for each key but None. A new shape then finds it made."""
    if key is None:
        return build(target, *others)
    key = build, target, key
    made: Made = _SHAPELESS.get(key) or _SHAPELESS.put(key, build(target, *others))
    return made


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


def checking(call: Call[Any], launch: Launch) -> Launch:
    return launch._replace(run=Checking(call, launch))


def rows_of(target: _native.Target, formula: Formula) -> _native.RowOperation:
    """The loop that the build made of a formula, with its constants."""
    code, table = formula.code, b"" if formula.table is None else formula.table.tobytes()
    types = [storage(dtype) for dtype in (code.output, *code.inputs)]
    return _native.RowOperation(target, code.name, types, formula.floats, formula.integers, table)
