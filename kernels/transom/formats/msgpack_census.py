"""What a msgpack body would become as Python objects, counted before any is made.

A decoder holds the interpreter's lock until it is done. This goes in short steps.
"""

from __future__ import annotations

import re

from transom.core.stopping import checkpoint
from transom.formats.allowance import Allowance

_OBJECT_GROWTH = 96
"""An empty list is one byte here, and about this many as Python objects."""
_UNEXAMINED_BYTES = 4 << 10
_STEP_BYTES = 16 << 10
_STEP_CONTAINERS = 256
_LEAST_STEP_BYTES = 32
"""What a step counts as at least, which bounds their number."""

_SCALAR = b"|".join(
    [
        rb"[\x00-\x7f\xe0-\xff\xc0\xc2\xc3]+",
        rb"[\xcc\xd0].|\xcb.{8}|[\xcd\xd1\xd4]..|[\xca\xce\xd2].{4}|[\xcf\xd3].{8}",
        rb"\xd5.{3}|\xd6.{5}|\xd7.{9}|\xd8.{17}",
        *(rb"\x%x.{%d}" % (0xA0 + length, length) for length in range(32)),
    ]
)
_CONTAINER = rb"[\x80-\x9f]|[\xdc\xde]..|[\xdd\xdf].{4}"
_SIZED_BY_TAG = re.compile(
    rb"(?:(?:%s)*(?:%s)?){0,%d}" % (_SCALAR, _CONTAINER, _STEP_CONTAINERS), re.DOTALL
)
"""Scalars, and the headers of containers. A flat run of them needs no idea of nesting."""
_NO_CONTAINER_TAGS = bytes(
    tag for tag in range(256) if not re.match(_CONTAINER, bytes([tag] * 5), re.DOTALL)
)

_BIN_LENGTHS = {0xC4: 1, 0xC5: 2, 0xC6: 4}
_LENGTHS = {**_BIN_LENGTHS, 0xD9: 1, 0xDA: 2, 0xDB: 4, 0xC7: 1, 0xC8: 2, 0xC9: 4}
"""For the tags of bin, str and ext, how many bytes state the length."""
_EXTENSIONS = range(0xC7, 0xCA)


def admit(body: memoryview, allowance: Allowance) -> int:
    """Count all but the bins' contents. It stops where the body is invalid, as a decoder will.

    It returns about how many bytes the scalars and the containers take.
    """
    if len(body) <= _UNEXAMINED_BYTES:
        allowance.count_lists(len(body), _OBJECT_GROWTH)
        return len(body)
    position = listed = 0
    while position < len(body):
        checkpoint()
        match = _SIZED_BY_TAG.match(body, position, position + _STEP_BYTES)
        assert match is not None
        run = bytes(body[position : match.end()])
        # Bytes inside numbers may look like tags too, so neither bound is enough alone.
        containers = min(len(run.translate(None, _NO_CONTAINER_TAGS)), _STEP_CONTAINERS)
        allowance.count_lists(max(len(run), _LEAST_STEP_BYTES), _OBJECT_GROWTH, containers)
        position, listed = position + len(run), listed + len(run)
        if position < len(body) and (end := sized_end(body, position)):
            if body[position] not in _BIN_LENGTHS:
                allowance.count_lists(min(end, len(body)) - position, growth=4)
            position = end
        elif not run:
            break
    return listed


def sized_end(body: memoryview, position: int) -> int:
    """Where the bin, str or ext at a position ends, by the length that it states; or else 0."""
    if (tag := body[position]) not in _LENGTHS:
        return 0
    start = position + 1 + _LENGTHS[tag]
    return start + int.from_bytes(body[position + 1 : start]) + (tag in _EXTENSIONS)
