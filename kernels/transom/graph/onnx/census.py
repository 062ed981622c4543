"""An ONNX file made fit to parse: its fields counted, and its weights left where they lie."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from transom.core import mapped
from transom.errors import UnsupportedModelError
from transom.formats import varints

SPAN = struct.Struct("<QQ")
"""What an outline has for each `raw_data`: where that starts and ends in the file."""

_RAW_WEIGHTS = "onnx.TensorProto.raw_data"
_NARROW_WEIGHTS = "onnx.TensorProto.int32_data"
"""Some exporters keep 8-bit and 16-bit weights here, so it may be long."""
_BYTES_PER_NARROW_WEIGHT = 12
_GROWTH = 4
"""An outline is joined, parsed, and read into arrays, which may be rearranged."""
_DEEPEST = 100
"""As protobuf's own parser has it."""
_STEP_BYTES = 1 << 20
_CONTINUING = bytes(range(128, 256))


def outline(data: memoryview, limit: int, reserve: Callable[[int], None]) -> bytes:
    """The model with a `SPAN` in place of each tensor's raw data.

    `limit` is on the fields, and each integer of a packed one: a byte or two can become hundreds.
    """
    census = _Census(data, limit, reserve)
    pieces = census.message(onnx.ModelProto.DESCRIPTOR, 0, len(data), 0) or [data]
    reserve(_GROWTH * sum(map(len, pieces)))
    return b"".join(pieces)


class _Census:
    def __init__(self, data: memoryview, limit: int, reserve: Callable[[int], None]) -> None:
        self._data, self._limit, self._reserve = data, limit, reserve
        self._pages = mapped.pages_of(data)
        self._count = self._released = 0

    def message(self, descriptor: Any, at: int, end: int, depth: int) -> list[bytes | memoryview]:
        """Its outline in pieces, or none if it holds no raw data."""
        data, kept = self._data, at
        pieces: list[bytes | memoryview] = []
        while at < end and depth <= _DEEPEST:
            self._add(1)
            key, at = varints.read(data, at)
            if key & 7 not in (0, varints.LENGTH_DELIMITED):
                at += varints.FIXED_BYTES[key & 7]
                continue
            length_at, (number, at) = at, varints.read(data, at)
            if key & 7 != varints.LENGTH_DELIMITED:
                continue
            start, at = at, at + number
            field = descriptor.fields_by_number.get(key >> 3) if key < 1 << 31 else None
            if field is not None and at <= end and (new := self._field(field, start, at, depth)):
                pieces += [data[kept:length_at], varints.encode(sum(map(len, new))), *new]
                kept = at
        if at != end:
            raise DecodeError
        return [*pieces, data[kept:end]] if pieces else []

    def _field(self, field: Any, start: int, stop: int, depth: int) -> list[bytes | memoryview]:
        if field.message_type is not None:
            return self.message(field.message_type, start, stop, depth + 1)
        if field.full_name == _RAW_WEIGHTS:
            if self._pages is not None and stop - self._released > mapped.CHUNK_BYTES:
                self._pages.release()  # reading a field maps megabytes around it
                self._released = stop
            return [SPAN.pack(start, stop)]
        if field.full_name == _NARROW_WEIGHTS:
            self._reserve(_BYTES_PER_NARROW_WEIGHT * _count_varints(self._data[start:stop]))
        elif field.type in (field.TYPE_INT32, field.TYPE_INT64, field.TYPE_UINT64):
            self._add(_count_varints(self._data[start:stop]))
        return []

    def _add(self, count: int) -> None:
        self._count += count
        if self._count > self._limit:
            raise UnsupportedModelError(
                f"the model has more than {self._limit:,} fields", "keep large tensors as raw_data"
            )


def _count_varints(data: memoryview) -> int:
    steps = mapped.slices([data], _STEP_BYTES)
    return sum(len(bytes(step).translate(None, _CONTINUING)) for step in steps)
