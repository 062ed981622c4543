"""Typed params: each parses a caller's value and describes itself as JSON Schema."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Final, TypeVar

import numpy as np

from transom.core.scalars import as_float, as_int, as_list, round_to_f32, sole_number
from transom.core.spec import MAX_RANK
from transom.errors import InvalidParamsError, UnknownFieldError, quote, suggest

Value = TypeVar("Value")

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

REQUIRED: Final = object()
"""The default of a param that has none. A default of None makes a param optional."""


@dataclass(frozen=True)
class Param(ABC):
    """A named setting of a kernel. Every kind also reads its query-string spelling."""

    name: str
    doc: str
    _: KW_ONLY
    default: Any = REQUIRED

    @abstractmethod
    def parse(self, value: object) -> Hashable:
        """The value in its one normal form, or `InvalidParamsError`."""

    @abstractmethod
    def value_schema(self) -> dict[str, Any]:
        """JSON Schema for the values that `parse` takes."""

    def schema(self) -> dict[str, Any]:
        has_default = self.default is not REQUIRED and self.default is not None
        default = list(self.default) if isinstance(self.default, tuple) else self.default
        described = {**self.value_schema(), "description": self.doc}
        return {**described, "default": default} if has_default else described

    def refuse(self, value: object, wanted: str, hint: str | None = None) -> InvalidParamsError:
        return InvalidParamsError(f"{self.name} must be {wanted}, not {quote(value)}", hint)


@dataclass(frozen=True)
class Choice(Param):
    choices: tuple[str, ...]
    hints: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For values that callers bring from elsewhere, where the nearest spelling would mislead."""

    def parse(self, value: object) -> str:
        folded = value.strip().lower() if isinstance(value, str) else ""
        if folded in self.choices:
            return folded
        hint = self.hints.get(folded) or suggest(value, self.choices)
        raise self.refuse(value, "one of " + ", ".join(self.choices), hint)

    def value_schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self.choices)}


@dataclass(frozen=True)
class Boolean(Param):
    def parse(self, value: object) -> bool:
        if isinstance(value := sole_number(value), bool | np.bool_):
            return bool(value)
        if isinstance(value, str) and value.lower() in ("true", "false"):
            return value.lower() == "true"
        if (number := as_int(value)) in (0, 1):
            return bool(number)
        raise self.refuse(value, "true or false")

    def value_schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Integer(Param):
    minimum: int = INT32_MIN
    maximum: int = INT32_MAX

    def parse(self, value: object) -> int:
        number = as_int(value)
        if number is None or not self.minimum <= number <= self.maximum:
            raise self.refuse(value, f"a whole number from {self.minimum} to {self.maximum}")
        return number

    def value_schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": self.minimum, "maximum": self.maximum}


@dataclass(frozen=True)
class Real(Param):
    """A number, rounded to f32."""

    finite: bool = True

    def parse(self, value: object) -> float:
        number = as_float(value)
        rounded = math.nan if number is None else round_to_f32(number)
        if math.isnan(rounded) or (self.finite and math.isinf(rounded)):
            raise self.refuse(value, "a finite number" if self.finite else "a number")
        return rounded

    def value_schema(self) -> dict[str, Any]:
        return {"type": "number"}


@dataclass(frozen=True)
class Reals(Param):
    """A list of finite numbers, rounded to f32; one number parses as a list of one."""

    def parse(self, value: object) -> tuple[float, ...]:
        listed = as_list(value)
        return tuple(map(Real(self.name, self.doc).parse, [value] if listed is None else listed))

    def value_schema(self) -> dict[str, Any]:
        return {"type": ["number", "array"], "items": {"type": "number"}}


@dataclass(frozen=True)
class Integers(Param):
    """A list of whole numbers; one number parses as a list of one."""

    minimum: int = INT32_MIN
    maximum: int = INT32_MAX
    longest: int | None = MAX_RANK

    def parse(self, value: object) -> tuple[int, ...] | None:
        listed = as_list(value)
        if listed is not None and self.longest is not None and len(listed) > self.longest:
            raise self.refuse(value, f"at most {self.longest} numbers")
        return tuple(map(self._element().parse, [value] if listed is None else listed))

    def value_schema(self) -> dict[str, Any]:
        element = self._element().value_schema()
        length = {} if self.longest is None else {"maxItems": self.longest}
        return {**element, "type": ["integer", "array"], "items": element, **length}

    def _element(self) -> Integer:
        return Integer(self.name, self.doc, self.minimum, self.maximum)


@dataclass(frozen=True)
class Axes(Integers):
    """One axis, a list of them, or "all", which parses as None."""

    def parse(self, value: object) -> tuple[int, ...] | None:
        return None if isinstance(value, str) and value.lower() == "all" else super().parse(value)

    def value_schema(self) -> dict[str, Any]:
        listed = super().value_schema()
        return {**listed, "type": [*listed["type"], "string"], "pattern": "^all$"}


def out_of_range(doc: str) -> Choice:
    """The param of a kernel whose data says where to read or write."""
    return Choice("out_of_range", doc, ("error", "ignore"), default="error")


def normalise_axis(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        hint = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise InvalidParamsError(f"axis {axis} is out of range for rank {rank}", hint)
    return axis % rank


def match_names(
    kind: str, declared: Collection[str], given: Mapping[str, Value | None]
) -> dict[str, Value]:
    """`given` under the declared spellings, in whatever letter case it came, without its Nones."""
    matched: dict[str, Value] = {}
    for key, value in given.items():
        if value is None:
            continue
        name = key if key in declared else _match_folded(kind, declared, key)
        if name in matched:
            raise InvalidParamsError(f"{kind} {quote(name)} is given twice", "give it once")
        matched[name] = value
    return matched


def _match_folded(kind: str, declared: Collection[str], key: object) -> str:
    folded = str(key).lower()
    matches = [name for name in declared if name.lower() == folded]
    if len(matches) != 1:
        raise UnknownFieldError(f"unknown {kind} {quote(key)}", suggest(key, declared))
    return matches[0]


def parse_named(kind: str, params: Sequence[Param], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every param by name, in order: parsed, or its default."""
    matched = match_names(kind, [param.name for param in params], given)
    values = {}
    for param in params:
        if param.name in matched:
            values[param.name] = param.parse(matched[param.name])
        elif param.default is REQUIRED:
            choices = f" One of {', '.join(param.choices)}." if isinstance(param, Choice) else ""
            raise InvalidParamsError(f"{kind} {param.name} is required", param.doc + choices)
        else:
            values[param.name] = param.default
    return values
