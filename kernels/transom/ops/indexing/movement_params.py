"""The kinds of param that only slice and pad have."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from transom.core.scalars import as_float, as_int, as_list
from transom.core.spec import MAX_ELEMENTS, MAX_RANK
from transom.ops.params import Integer, Param

_INT64 = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class PerAxis(Param):
    """A list of whole numbers or nulls, or one number, which stays a number."""

    def parse(self, value: object) -> int | tuple[int | None, ...]:
        listed = as_list(value)
        if listed is None:
            return self._index(value)
        if len(listed) > MAX_RANK:
            raise self.refuse(value, f"at most {MAX_RANK} numbers")
        return tuple(None if _is_null(entry) else self._index(entry) for entry in listed)

    def value_schema(self) -> dict[str, Any]:
        entries = {"items": {"type": ["integer", "null"]}, "maxItems": MAX_RANK}
        return {"type": ["integer", "array"], **entries}

    def _index(self, value: object) -> int:
        return Integer(self.name, self.doc, *_INT64).parse(value)


@dataclass(frozen=True)
class Widths(Param):
    """Pairs of sizes. One pair, or one number, parses as a list of one pair."""

    def parse(self, value: object) -> tuple[tuple[int, int], ...]:
        listed = as_list(value)
        if listed is None or (len(listed) and as_list(listed[0]) is None):
            return (self._pair(value),)
        if len(listed) > MAX_RANK:
            raise self.refuse(value, f"at most {MAX_RANK} pairs")
        return tuple(map(self._pair, listed))

    def value_schema(self) -> dict[str, Any]:
        size = self._size().value_schema()
        pair = {**size, "type": ["integer", "array"], "items": size, "minItems": 1, "maxItems": 2}
        return {**size, "type": ["integer", "array"], "items": pair, "maxItems": MAX_RANK}

    def _size(self) -> Integer:
        return Integer(self.name, self.doc, 0, MAX_ELEMENTS)

    def _pair(self, value: object) -> tuple[int, int]:
        listed = as_list(value)
        sides = [value] if listed is None else listed
        if len(sides) not in (1, 2):
            raise self.refuse(value, "pairs of [before, after]", "for example [[1, 0], [2, 2]]")
        return self._size().parse(sides[0]), self._size().parse(sides[-1])


@dataclass(frozen=True)
class Number(Param):
    """Any number, unrounded, since it may have to fill 64 bits."""

    def parse(self, value: object) -> float:
        number = as_float(value)
        if number is None:
            raise self.refuse(value, "a number")
        if isinstance(value, str) and value.removeprefix("-").isdecimal() and number:
            return int(value)
        whole = as_int(value)
        is_negative_zero = number == 0 and math.copysign(1, number) < 0
        return number if whole is None or is_negative_zero or abs(whole) > 2**63 else whole

    def value_schema(self) -> dict[str, Any]:
        return {"type": "number"}


def _is_null(entry: object) -> bool:
    return entry is None or (isinstance(entry, str) and entry.lower() in ("", "null", "none"))
