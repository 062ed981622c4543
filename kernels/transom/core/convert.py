"""Bringing callers' arrays to our storage types without silently changing a value."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from transom.core import memory
from transom.core.dtypes import DType, HostArray, nearest_dtype
from transom.errors import InvalidTensorError

_CHUNK_ELEMENTS = 1 << 16
"""Values are checked a piece at a time, so that a check needs no second copy of the array."""


def convert(
    array: HostArray, dtype: DType | None = None, *, literal: bool = False
) -> tuple[HostArray, DType, str | None]:
    """`array` in the storage of `dtype`, that type, and a note if values were converted.

    `literal` marks numbers that were written out as a list, and so had no type of their own.
    """
    source = nearest_dtype(array.dtype)
    target = dtype or source
    if array.dtype == target.dtype:
        return array, target, None
    if target.is_quantized and source.is_float and not literal:
        raise InvalidTensorError(
            f"the data is {array.dtype.name}, but {target} holds stored integers",
            "run the quantize kernel on real values",
        )
    converted = memory.allocate(array.shape, target.dtype)
    rounds = target.is_float and (literal or (source is DType.F64 and target is DType.F32))
    try:
        with np.errstate(over="raise", invalid="ignore", under="ignore"):
            np.copyto(converted, array, casting="unsafe")
    except FloatingPointError:  # raised once every value is converted
        _refuse_any(_overflowed, array, converted, target)
    if array.dtype.newbyteorder("=") == target.dtype:
        return converted, target, None
    if not rounds and array.dtype.kind != "b":
        _refuse_any(changed, array, converted, target)
    if literal and dtype is not None:
        return converted, target, None
    return (
        converted,
        target,
        f"{array.dtype.name} {'rounded' if rounds else 'converted'} to {target}",
    )


def _refuse_any(
    test: Callable[[HostArray, HostArray], HostArray],
    original: HostArray,
    converted: HostArray,
    target: DType,
) -> None:
    pieces = np.nditer(
        (original, converted),
        flags=("external_loop", "buffered", "zerosize_ok"),
        order="C",
        buffersize=_CHUNK_ELEMENTS,
    )
    seen = 0
    for before, after in pieces:
        found = np.flatnonzero(test(before, after))
        if found.size:
            index = [int(i) for i in np.unravel_index(seen + found[0], original.shape)]
            raise InvalidTensorError(
                f"value {before[found[0]]} at index {index} does not fit {target}",
                "name a dtype that holds it, or scale the values into range, since cast clips them",
            )
        seen += before.size


def _overflowed(before: HostArray, after: HostArray) -> HostArray:
    return np.asarray(np.isinf(after) & np.isfinite(before))


def changed(before: HostArray, after: HostArray) -> HostArray:
    """Where converting altered a value at all."""
    with np.errstate(over="ignore", invalid="ignore"):
        # Comparing across types may round, and a round trip may wrap; together they miss nothing.
        differ: HostArray = (before != after) | (after.astype(before.dtype) != before)
    if before.dtype.kind != "f":
        return differ
    if after.dtype.kind == "f":
        return np.asarray(differ & ~np.isnan(before))
    return np.asarray(differ | (before >= np.float64(np.iinfo(after.dtype).max + 1)))
