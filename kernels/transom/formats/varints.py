"""Protobuf's integers, for walking a message without parsing it."""

from __future__ import annotations

LENGTH_DELIMITED = 2
FIXED_BYTES = {1: 8, 5: 4}
"""By wire type, which is the low three bits of a field's key."""


def read(data: memoryview, at: int) -> tuple[int, int]:
    """The value, and where it ends. One that does not end raises `IndexError`."""
    value = 0
    for index in range(10):
        value |= (data[at + index] & 127) << 7 * index
        if data[at + index] < 128:
            return value, at + index + 1
    raise IndexError


def encode(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode(value >> 7)
