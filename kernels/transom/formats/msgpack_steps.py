"""The members of a long msgpack list or map, found a window at a time.

Even to skip over a value, the decoder holds the interpreter's lock until it is done.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from transom.core.stopping import checkpoint
from transom.formats.msgpack_census import sized_end

WINDOW_BYTES = 64 << 10
_DEEPEST = 24


class Run(NamedTuple):
    """Some members in a row, still encoded. Only a lone one is longer than a window."""

    members: int
    encoded: memoryview

    def as_array(self) -> bytes:
        return array_header(self.members) + self.encoded


def is_map(tag: int) -> bool:
    return 0x80 <= tag <= 0x8F or tag in (0xDE, 0xDF)


def container_header(encoded: memoryview) -> tuple[int, int]:
    """How many members a map or array has, and where they start; no members for other values."""
    tag = encoded[0]
    if 0x80 <= tag <= 0x9F:
        return tag & 0x0F, 1
    if 0xDC <= tag <= 0xDF:
        start = 5 if tag & 1 else 3
        return int.from_bytes(encoded[1:start]), start
    return 0, 0


def array_header(count: int) -> bytes:
    return struct.pack(">BI", 0xDD, count)


def split(encoded: memoryview) -> list[Run]:
    """All of one array or map. A map's keys count as members too."""
    runs = list(_runs(encoded, depth=0))
    if container_header(encoded)[1] + sum(len(run.encoded) for run in runs) < len(encoded):
        raise msgspec.DecodeError("trailing characters")
    return runs


def _runs(encoded: memoryview, depth: int) -> Iterator[Run]:
    """Of the container with which `encoded` starts."""
    if depth > _DEEPEST:
        raise RecursionError
    left, start = container_header(encoded)
    left, rest, tried = left * (1 + is_map(encoded[0])), encoded[start:], 1
    while left:
        checkpoint()
        count = min(tried, left)
        length = _length_in_window(rest, count)
        if length is None and count > 1:
            tried = count // 2
            continue
        length = length or _long_length(rest, depth)
        yield Run(count, rest[:length])
        left, rest, tried = left - count, rest[length:], count * (1 + (2 * length < WINDOW_BYTES))


def _long_length(encoded: memoryview, depth: int) -> int:
    if encoded and (start := container_header(encoded)[1]) in range(1, len(encoded)):
        return start + sum(len(run.encoded) for run in _runs(encoded, depth + 1))
    if encoded and 0 < (end := sized_end(encoded, 0)) <= len(encoded):
        return end
    raise msgspec.DecodeError("Input data was truncated")


class _MeasuredError(Exception):
    """Leaves the decoder before it complains of the bytes that follow."""


class _Measuring(msgspec.Struct, array_like=True):
    value: msgspec.Raw

    def __post_init__(self) -> None:
        raise _MeasuredError(len(self.value))


_MEASURING = msgspec.msgpack.Decoder(_Measuring)


def _length_in_window(encoded: memoryview, count: int) -> int | None:
    """The bytes that the first `count` values take, if they fit a window."""
    header = array_header(count)
    try:
        _MEASURING.decode(b"\x91" + header + encoded[:WINDOW_BYTES])
    except _MeasuredError as measured:
        length: int = measured.args[0]
        return length - len(header)
    except msgspec.DecodeError as error:
        if "truncated" not in str(error):
            raise
    return None
