"""Numbers as callers write them: Python's, NumPy's, whole floats, and query-string text."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.core.long_list import LongList

_LONGEST_NUMBER = 64
_LONGEST_LISTED_TEXT = 2 << 20
_LARGEST_LISTED_ARRAY = 1 << 22


def sole_number(value: Any) -> object:
    """The number in a plain tensor of one element, such as a kernel's result; or else `value`."""
    if hasattr(value, "__dlpack__") and not (isinstance(value, np.ndarray) and value.ndim):
        with contextlib.suppress(AttributeError, RuntimeError, TypeError, ValueError):
            return value.item()
    return value


def as_int(value: object) -> int | None:
    """`value` as an integer, or None if it is not a whole number. Booleans are not."""
    if type(value) is int or type(value := sole_number(value)) is int:
        return value
    if isinstance(value, np.integer):
        return int(value)
    number = as_float(value)
    return int(number) if number is not None and number.is_integer() else None


def as_float(value: object) -> float | None:
    """`value` as a float, or None if it is not a number."""
    value = sole_number(value)
    if isinstance(value, bool) or (isinstance(value, str) and len(value) > _LONGEST_NUMBER):
        return None
    if not isinstance(value, int | float | str | np.integer | np.floating):
        return None
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None


def as_number(value: object) -> float | None:
    """`value` as an int if it is written as one, or else as `as_float` gives it."""
    number = as_float(value := sole_number(value))
    if number is not None and isinstance(value, int | str):
        with contextlib.suppress(ValueError):
            return int(value)
    return number


def as_list(value: object) -> Sequence[object] | None:
    """`value` as a list, or None if it is a single value. Text is JSON or comma-separated."""
    if isinstance(value, list | tuple | range):
        return value
    if isinstance(value, LongList):
        return list(value) if len(value) <= _LARGEST_LISTED_ARRAY else None
    if isinstance(value, np.ndarray) and value.ndim > 0:
        cells = math.prod(size or 1 for size in value.shape)  # an empty array may have many rows
        return list(value.tolist()) if cells <= _LARGEST_LISTED_ARRAY else None
    if not isinstance(value, str) or len(value) > _LONGEST_LISTED_TEXT:
        return None
    if not value.lstrip().startswith("["):
        return value.split(",") if "," in value else None
    try:
        return list(json.loads(value))
    except (ValueError, RecursionError):
        return None


def round_to_f32(value: float) -> float:
    """The nearest f32, which is infinite past its range."""
    with np.errstate(over="ignore"):
        return float(np.float32(value))
