"""Arrays from numbers that were written out as flat or nested lists."""

from __future__ import annotations

import contextlib
import gc
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import MAX_RANK, Shape
from transom.errors import InvalidTensorError, quote

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_SPELLINGS = {name.lower(): value for name, value in NON_FINITE.items()} | {
    "inf": math.inf,
    "-inf": -math.inf,
}
_STEP_VALUES = 1 << 16
"""Long lists are worked through in steps, between which other threads run."""


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For decoding: the garbage collector would walk millions of new lists again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_list(data: object, target: DType | None) -> HostArray:
    """The numbers in the widest type of their kind, so that none has changed yet."""
    shape, values = _flatten(data)
    kinds = _distinct(type, values)
    if not kinds <= {bool, int, float}:
        values = [_as_number(value) for value in values]
        kinds = _distinct(type, values)
    if float in kinds and target is DType.S64:  # float64 would round its larger integers
        values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
        kinds = _distinct(type, values)
    floats = float in kinds or not kinds or (target is not None and target.is_float)
    storage = np.float64 if floats else np.bool_ if kinds == {bool} else np.int64
    array: HostArray = np.empty(len(values), storage)
    try:
        for start in range(0, len(values), _STEP_VALUES):
            array[start : start + _STEP_VALUES] = values[start : start + _STEP_VALUES]
    except OverflowError:
        limit = 2**1023 if floats else 2**63
        first = next(v for v in values if isinstance(v, int) and not -limit <= v < limit)
        raise InvalidTensorError(
            f"value {quote(first)} does not fit {target or 'any integer type'}",
            "send it as a float, or scale the data down",
        ) from None
    return array.reshape(shape)


def _distinct(property_of: Callable[[Any], object], values: list[Any]) -> set[object]:
    steps = (values[start : start + _STEP_VALUES] for start in range(0, len(values), _STEP_VALUES))
    return {found for step in steps for found in set(map(property_of, step))}


def _flatten(data: object) -> tuple[Shape, list[Any]]:
    """Level by level, since NumPy would size a text array by its longest stray string."""
    shape: list[int] = []
    level: list[Any] = [data]
    while level and type(level[0]) is list:
        size = len(level[0])
        if len(shape) == MAX_RANK:
            raise InvalidTensorError(
                f"data is nested more than {MAX_RANK} deep", f"the highest rank is {MAX_RANK}"
            )
        if _distinct(type, level) != {list} or _distinct(len, level) != {size}:
            raise InvalidTensorError(
                f"data is ragged: its rows differ in length along axis {len(shape)}",
                "give every row the same length",
            )
        shape.append(size)
        level = level[0] if len(level) == 1 else list(itertools.chain.from_iterable(level))
    return tuple(shape), level


def _as_number(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and value.lower() in _SPELLINGS:
        return _SPELLINGS[value.lower()]
    if isinstance(value, list):
        raise InvalidTensorError("data mixes numbers and lists", "nest every row equally deep")
    raise InvalidTensorError(
        f"data holds {'null' if value is None else quote(value)}, which is not a number",
        'write numbers without quotes, and the others as "NaN", "Infinity" or "-Infinity"',
    )
