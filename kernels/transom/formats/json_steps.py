"""Long JSON text, decoded a window at a time.

The decoder holds the interpreter's lock until it is done. So it is given only as many members of
a large list or map as fit a window, and other threads run in between.
"""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

import msgspec
import numpy as np

from transom.core.long_list import LongList
from transom.core.spec import MAX_RANK
from transom.core.stopping import checkpoint
from transom.errors import InvalidTensorError
from transom.formats.base64 import BASE64_HINT, decode_base64_pieces
from transom.formats.lists import WHOLE_BYTES, collect_young, collector_paused, join_runs, rows_type
from transom.formats.maps import join_maps, unique_members

LONGEST_TEXT_BYTES = 4 << 20
"""A longer string can only be a tensor's data, so it comes back as the bytes of its base64."""

_WINDOW = 64 << 10
_DEEPEST = 64
"""Of the lists and maps that are longer than a window. Each scans its start again."""
_LONGEST_SCALAR = 1024
_LONGEST_ESCAPE = len(rb"\u0000")
_CLOSERS = {b"[": b"]", b"{": b"}"}
_SPACE = re.compile(rb"[ \t\n\r]*")
_NESTING = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)

# The standard library's reader takes the bare NaN and Infinity that Python's writer emits.
_DECODER = json.JSONDecoder(object_pairs_hook=unique_members)


def parse(text: memoryview) -> Any:
    """As `json.loads` for UTF-8, but that a long list of numbers is a `LongList` of tuples."""
    if len(text) <= WHOLE_BYTES:
        with collector_paused():
            return _DECODER.decode(str(text, "utf-8"))
    value, end = _read_value(text, 0, depth=0)
    if end < len(text):
        raise _fault("Extra data", end)
    return value


def _fault(message: str, position: int) -> ValueError:
    return ValueError(f"{message}: byte {position}")


def _decode(piece: bytes | memoryview, position: int) -> Any:
    """The value in a piece of the text that starts at `position`."""
    try:
        return _DECODER.decode(str(piece, "utf-8"))
    except json.JSONDecodeError as error:
        raise _fault(error.msg, position + len(error.doc[: error.pos].encode())) from None
    except UnicodeDecodeError as error:
        raise _fault("Invalid UTF-8", position + error.start) from None


def _byte_at(text: memoryview, position: int) -> bytes:
    return bytes(text[position : position + 1])


def _skip_space(text: memoryview, position: int) -> int:
    while (match := _SPACE.match(text, position, position + _WINDOW)) and match.end() > position:
        position = match.end()
        checkpoint()
    return position


def _read_value(text: memoryview, position: int, depth: int) -> tuple[Any, int]:
    """The value at a position, and where the space after it ends."""
    position = _skip_space(text, position)
    if (opener := _byte_at(text, position)) in _CLOSERS:
        value, end = _read_container(text, position, depth)
    elif opener == b'"':
        value, end = _read_string(text, position)
    else:
        word = re.split(rb"[\s,\]}]", text[position : position + _LONGEST_SCALAR], maxsplit=1)[0]
        value, end = _decode(word, position), position + len(word)
    return value, _skip_space(text, end)


def _read_container(text: memoryview, position: int, depth: int) -> tuple[Any, int]:
    if depth == _DEEPEST:
        raise RecursionError
    opener, runs, start = _byte_at(text, position), [], _skip_space(text, position + 1)
    end = start if _byte_at(text, start) == _CLOSERS[opener] else None
    while end is None or _byte_at(text, end) == b",":
        checkpoint()
        start = start if end is None else _skip_space(text, end + 1)
        run, end = _read_run(text, start, opener, depth)
        runs.append(run)
    if _byte_at(text, end) != _CLOSERS[opener]:
        raise _fault("Expecting ',' delimiter", end)
    return (join_maps(runs) if opener == b"{" else join_runs(runs) if runs else []), end + 1


def _read_string(text: memoryview, position: int) -> tuple[str | memoryview, int]:
    cuts = _cut_string(text, position)
    if (end := cuts[-1] + 1) - position <= LONGEST_TEXT_BYTES:
        return _decode(text[position:end], position), end

    def unescaped(start: int, stop: int) -> bytes:
        piece = bytes(text[start:stop])
        return _decode(b'"%s"' % piece, start - 1).encode() if b"\\" in piece else piece

    try:
        pieces = itertools.starmap(unescaped, itertools.pairwise(cuts))
        return decode_base64_pieces(pieces, end - position), end
    except ValueError as error:
        raise InvalidTensorError(
            f"a string of {end - position:,} bytes is not base64: {error}", BASE64_HINT
        ) from None


def _cut_string(text: memoryview, position: int) -> list[int]:
    """Places between its escapes, at most a window apart, from its start to its closing quote."""
    cuts = [position + 1]
    while True:
        checkpoint()
        window = _masked(bytes(text[cuts[-1] : cuts[-1] + _WINDOW]))
        if (length := window.find(b'"')) >= 0:
            return [*cuts, cuts[-1] + length]
        if len(window) < _WINDOW:
            raise _fault("Unterminated string", position)
        escape = window.find(b"\\", -_LONGEST_ESCAPE)
        cuts.append(cuts[-1] + (_WINDOW if escape < 0 else escape))


def _masked(window: bytes) -> bytes:
    """Without escaped quotes and backslashes, so that each one left means what it seems to."""
    return window.replace(rb"\\", b"__").replace(rb"\"", b"__") if b"\\" in window else window


def _as_rows(run: list[Any]) -> list[Any] | tuple[Any, ...]:
    """The run as nested tuples, if its scalars all lie as deep as the first."""
    rank, first = 1, run[0]
    while type(first) is list and rank < MAX_RANK:
        rank, first = rank + 1, first[0] if first else None
    try:
        rows: tuple[Any, ...] = msgspec.convert(run, rows_type(rank, tuple))
    except msgspec.ValidationError:
        return run
    return rows


def _read_run(text: memoryview, start: int, opener: bytes, depth: int) -> tuple[Any, int]:
    """The members from `start` that fit a window, or else the first alone; and where they end."""
    window = bytes(text[start : start + _WINDOW])
    if (length := _run_length(window)) > 0:
        with collector_paused():
            run = _decode(opener + window[:length] + _CLOSERS[opener], start - 1)
            run = _as_rows(run) if opener == b"[" else run
        collect_young()
        return run, start + length
    if opener == b"[":
        value, end = _read_value(text, start, depth + 1)
        return ((value,) if type(value) is LongList else _as_rows([value])), end
    key, end = _read_value(text, start, depth) if window.startswith(b'"') else (None, start)
    if not isinstance(key, str):
        raise _fault("Expecting property name enclosed in double quotes", start)
    if _byte_at(text, end) != b":":
        raise _fault("Expecting ':' delimiter", end)
    value, end = _read_value(text, end + 1, depth + 1)
    return {key: value}, end


def _run_length(window: bytes) -> int:
    """Up to the end of the list or map that the window starts in, or else to its last comma."""
    if not any(mark in window for mark in b'"[]{}'):
        return window.rfind(b",")
    codes = np.frombuffer(_masked(window), np.uint8)
    outside_strings = ~np.logical_xor.accumulate(codes == ord('"'))
    depths = np.cumsum(_NESTING[codes] * outside_strings, dtype=np.int32)
    if depths.min() < 0:
        return int(np.argmax(depths < 0))
    commas = np.flatnonzero((codes == ord(",")) & outside_strings & (depths == 0))
    return int(commas[-1]) if len(commas) else 0
