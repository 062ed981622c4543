"""What an ONNX file would become in memory, counted before it is parsed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from transom.errors import UnsupportedModelError

_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_NARROW_WEIGHTS = "onnx.TensorProto.int32_data"
"""Some exporters keep 8-bit and 16-bit weights here, so it may be long."""
_BYTES_PER_NARROW_WEIGHT = 12
_STEP_BYTES = 1 << 20
_CONTINUING = bytes(range(128, 256))


def admit(data: bytes, limit: int, reserve: Callable[[int], None]) -> None:
    """Count the fields, and each integer of a packed one: a byte or two can become hundreds."""
    messages: list[tuple[Any, int, int]] = [(onnx.ModelProto.DESCRIPTOR, 0, len(data))]
    count = 0
    while messages:
        descriptor, at, end = messages.pop()
        while at < end and count <= limit:
            count += 1
            key, at = _varint(data, at)
            if key & 7 not in (0, _LENGTH_DELIMITED):
                at += _FIXED_BYTES[key & 7]
                continue
            number, at = _varint(data, at)
            if key & 7 != _LENGTH_DELIMITED:
                continue
            start, at = at, at + number
            field = descriptor.fields_by_number.get(key >> 3) if key < 1 << 31 else None
            if field is None or at > end:
                continue
            if field.message_type is not None:
                messages.append((field.message_type, start, at))
            elif field.full_name == _NARROW_WEIGHTS:
                reserve(_BYTES_PER_NARROW_WEIGHT * _count_varints(data, start, at))
            elif field.type in (field.TYPE_INT32, field.TYPE_INT64, field.TYPE_UINT64):
                count += _count_varints(data, start, at)
        if count > limit:
            raise UnsupportedModelError(
                f"the model has more than {limit:,} fields", "keep large tensors as raw_data"
            )
        if at > end:
            raise DecodeError


def _count_varints(data: bytes, start: int, stop: int) -> int:
    steps = (data[at : min(at + _STEP_BYTES, stop)] for at in range(start, stop, _STEP_BYTES))
    return sum(len(step.translate(None, _CONTINUING)) for step in steps)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (data[at + index] & 127) << 7 * index
        if data[at + index] < 128:
            return value, at + index + 1
    raise DecodeError
