"""Arrays from numbers that were written out as flat or nested lists."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import math
from collections.abc import Callable, Iterator
from types import GenericAlias
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.long_list import LongList
from transom.core.spec import MAX_RANK, Shape
from transom.core.stopping import checkpoint
from transom.errors import InvalidTensorError, quote

ROW_TYPES = list, tuple, LongList
WHOLE_BYTES = 512 << 10
"""So many bytes of lists are decoded in one piece, for which every other thread waits."""
NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_SPELLINGS = {name.lower(): value for name, value in NON_FINITE.items()} | {
    "inf": math.inf,
    "-inf": -math.inf,
}
_STEP_VALUES = 1 << 14
"""Long lists are worked through in steps, between which other threads run."""


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For decoding: the garbage collector would walk millions of new lists again and again."""
    if was_enabled := gc.isenabled():  # or another thread's pause could end just before this
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def rows_type(rank: int, container: type) -> Any:
    """For msgspec: lists or tuples that are nested so deep, of whatever may stand for a number."""
    rows: Any = int | float | bool | str | None
    for _ in range(rank):
        rows = GenericAlias(container, (rows, ...) if container is tuple else rows)
    return rows


def collect_young() -> None:
    """For after each run. The collector lets go of tuples only once it has walked them."""
    gc.collect(0)
    gc.collect(1)  # and of tuples of those in a second pass


def join_runs(runs: list[Any]) -> LongList | list[Any]:
    """A list from runs of its members, of which the tuples hold numbers or rows of them."""
    first = runs[0][0]
    is_names = isinstance(first, str) and first[:16].lower() not in _SPELLINGS
    if not is_names and all(type(run) is tuple for run in runs):
        return LongList(runs)
    return [member for run in runs for member in run]


def read_list(data: object, target: DType | None) -> HostArray:
    """The numbers in the widest type of their kind, so that none has changed yet."""
    shape = _shape_of(data)
    fixes: list[Callable[[Any], object]] = []

    def steps() -> Iterator[list[Any]]:
        for step in _steps(data, shape):
            yield functools.reduce(lambda values, fix: list(map(fix, values)), fixes, step)

    kinds = _distinct(type, steps())
    if not kinds <= {bool, int, float}:
        fixes.append(_as_number)
        kinds = _distinct(type, steps())
    if float in kinds and target is DType.S64:  # float64 would round its larger integers
        fixes.append(lambda v: int(v) if isinstance(v, float) and v.is_integer() else v)
        kinds = _distinct(type, steps())
    floats = float in kinds or not kinds or (target is not None and target.is_float)
    storage = np.float64 if floats else np.bool_ if kinds == {bool} else np.int64
    array: HostArray = np.empty(math.prod(shape), storage)
    for index, step in enumerate(steps()):
        try:
            array[index * _STEP_VALUES : (index + 1) * _STEP_VALUES] = step
        except OverflowError:
            limit = 2**1023 if floats else 2**63
            first = next(v for v in step if isinstance(v, int) and not -limit <= v < limit)
            raise InvalidTensorError(
                f"value {quote(first)} does not fit {target or 'any integer type'}",
                "send it as a float, or scale the data down",
            ) from None
    return array.reshape(shape)


def _steps(data: object, shape: Shape) -> Iterator[list[Any]]:
    """What lies as deep in `data` as `shape` is long."""
    members: Iterator[Any] = iter([data])
    for _ in shape:
        members = itertools.chain.from_iterable(members)
    for _ in range(0, math.prod(shape), _STEP_VALUES):
        checkpoint()
        yield list(itertools.islice(members, _STEP_VALUES))


def _distinct(property_of: Callable[[Any], object], steps: Iterator[list[Any]]) -> set[object]:
    return {found for step in steps for found in set(map(property_of, step))}


def _shape_of(data: Any) -> Shape:
    """Level by level, since NumPy would size a text array by its longest stray string."""
    shape: Shape = ()
    first = data
    while type(first) in ROW_TYPES:
        if len(shape) == MAX_RANK:
            raise InvalidTensorError(
                f"data is nested more than {MAX_RANK} deep", f"the highest rank is {MAX_RANK}"
            )
        for rows in _steps(data, shape) if shape else ():
            if set(map(type, rows)).difference(ROW_TYPES) or set(map(len, rows)) != {len(first)}:
                raise InvalidTensorError(
                    f"data is ragged: its rows differ in length along axis {len(shape)}",
                    "give every row the same length",
                )
        shape, first = (*shape, len(first)), next(iter(first), None)
    return shape


def _as_number(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and value.lower() in _SPELLINGS:
        return _SPELLINGS[value.lower()]
    if isinstance(value, ROW_TYPES):
        raise InvalidTensorError("data mixes numbers and lists", "nest every row equally deep")
    raise InvalidTensorError(
        f"data holds {'null' if value is None else quote(value)}, which is not a number",
        'write numbers without quotes, and the others as "NaN", "Infinity" or "-Infinity"',
    )
