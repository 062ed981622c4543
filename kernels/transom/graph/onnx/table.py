"""The table of operators that can be imported, and what each one's nodes must look like."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from transom.errors import UnsupportedModelError, quote
from transom.graph.onnx.model import Operand, Operator, require

Converter: TypeAlias = "Callable[..., Operand | Sequence[Operand | None]]"
"""Takes the `Context`, the operator and its inputs, of which absent ones are None."""
Registered = TypeVar("Registered", bound="Callable[..., Any]")


class Only(NamedTuple):
    """An attribute that has to keep its default."""

    value: Any


@dataclass(frozen=True)
class Rule:
    convert: Converter
    inputs: tuple[int, int]
    """The fewest and the most."""
    attributes: Mapping[str, Any]
    """Each one's default, or its type if it has none."""
    folds: bool
    """It gives a constant if its inputs are constants, and adds no node then."""
    commutes: bool
    """Quantizing its first input instead of its output gives the same values."""

    def check(self, operator: Operator) -> Operator:
        """The operator with every attribute and input filled in; needs no other node."""
        fewest, most = self.inputs
        given = operator.inputs
        require(
            fewest <= len(given) <= most and all(given[:fewest]) and any(operator.outputs),
            f"it has {len(given)} inputs and {len(operator.outputs)} outputs, or lacks one",
        )
        attributes = {name: _default(declared) for name, declared in self.attributes.items()}
        for name, value in operator.attributes.items():
            if not _fits(value, self.attributes.get(name, Only(NotImplemented))):
                raise UnsupportedModelError(f"attribute {name}={quote(value)} is not supported")
            attributes[name] = value
        return replace(operator, attributes=attributes)


RULES: dict[str, Rule] = {}
MANY = 1024


def rule(
    op_types: str,
    inputs: tuple[int, int] = (1, 1),
    *,
    folds: bool = False,
    commutes: bool = False,
    **attributes: Any,
) -> Callable[[Registered], Registered]:
    """Register a converter for the operators listed, separated by spaces."""

    def register(convert: Registered) -> Registered:
        for op_type in op_types.split():
            RULES[op_type] = Rule(convert, inputs, attributes, folds, commutes)
        return convert

    return register


def _default(declared: Any) -> Any:
    if isinstance(declared, Only):
        return declared.value
    return None if isinstance(declared, type) else declared


def _fits(value: Any, declared: Any) -> bool:
    if isinstance(declared, Only):
        return type(value) is type(declared.value) and value == declared.value
    return isinstance(value, declared if isinstance(declared, type) else type(declared))
