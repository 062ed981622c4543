"""Arrays as views of received bytes, and bytes as views of arrays."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.scalars import as_int, as_list
from transom.core.spec import Shape, parse_shape
from transom.errors import InvalidTensorError, quote

_NUMBER_CODE = re.compile(r"[<>=|]?(b1|[iu][1248]|f[248])")


def parse_type_code(code: object) -> np.dtype[Any]:
    """The NumPy type that a file declares. Only numbers pass, so nothing is ever unpickled."""
    if isinstance(code, str) and _NUMBER_CODE.fullmatch(code):
        return np.dtype(code)
    if code in ("<V2", "|V2"):
        hint = "if it is bfloat16, convert it to float32 before saving"
    elif code in ("|O", "O"):
        hint = "object arrays are never unpickled; save a rectangular array of numbers"
    else:
        hint = "save an array of integers, floats or booleans"
    raise InvalidTensorError(f"NumPy type {quote(code)} is not supported", hint)


def parse_full_shape(value: object) -> Shape:
    """A shape in which every size is given."""
    shape = parse_shape(value)
    if None in shape:
        raise InvalidTensorError(f"shape {quote(value)} is incomplete", "give every dimension")
    return shape  # type: ignore[return-value]


def view_dense(data: bytes | memoryview, storage: np.dtype[Any], shape: Shape) -> HostArray:
    """`data` as an array in C order, which it must fill exactly."""
    needed = math.prod(shape) * storage.itemsize
    if len(data) != needed:
        hint = "check shape and dtype; if the rows are padded, give strides"
        if len(shape) > 1 and 2 * len(data) == 3 * shape[0] * shape[1]:
            hint += f"; as NV12 or I420, its shape is {[3 * shape[0] // 2, shape[1]]}"
        raise InvalidTensorError(
            f"data has {len(data):,} bytes, but shape {list(shape)} of {storage.name} "
            f"takes {needed:,}",
            hint,
        )
    return np.ndarray(shape, storage, data)


def view_strided(
    data: bytes | memoryview, storage: np.dtype[Any], shape: Shape, strides: object
) -> HostArray:
    """`data` as an array with a caller's strides. It need only reach the last element."""
    listed = as_list(strides)
    if listed is None:
        listed = [strides]
    steps = [as_int(step) for step in listed[: len(shape) + 1]]
    valid = [step for step in steps if step is not None and 0 <= step < 2**56]
    if not len(valid) == len(steps) == len(shape):
        raise InvalidTensorError(
            f"strides {quote(strides)} do not fit shape {list(shape)}",
            "give one stride per axis, in bytes and not negative",
        )
    if 0 in shape:
        return np.empty(shape, storage)
    reach = storage.itemsize + sum((n - 1) * step for n, step in zip(shape, valid, strict=True))
    if reach > len(data):
        raise InvalidTensorError(
            f"data has {len(data):,} bytes, but strides {valid} reach {reach:,}",
            "check shape and strides; the data must reach the last element",
        )
    return np.ndarray(shape, storage, data, strides=valid)


def bytes_of(array: HostArray) -> memoryview:
    """An array's bytes in C order: a view if it is dense, and otherwise a copy."""
    return np.ascontiguousarray(array).data.cast("B") if array.size else memoryview(b"")
