"""Long JSON text, decoded a run of members at a time.

The decoder holds the interpreter's lock until it is done. So it is given only as many members of
a large list or map as fit a window, and other threads run in between.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

import msgspec
import numpy as np

from transom.core.long_list import LongList
from transom.core.spec import MAX_RANK
from transom.core.stopping import checkpoint
from transom.errors import InvalidParamsError, quote
from transom.formats.lists import WHOLE_BYTES, collect_young, collector_paused, join_runs, rows_type

_WINDOW = 64 << 10
_DEEPEST = 64
"""Of the lists and maps that are longer than a window. Each scans its start again."""
_CLOSERS = {"[": "]", "{": "}"}
_SPACE = re.compile(r"[ \t\n\r]*")
_NESTING = np.array([(code in b"[{") - (code in b"]}") for code in range(256)], np.int8)


def unique_members(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """A map's members. A repeated key is refused, since readers disagree on what it means."""
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _given_twice(key)
    return members


def _given_twice(key: object) -> InvalidParamsError:
    return InvalidParamsError(f"key {quote(key)} is given twice", "give it once")


# The standard library's reader takes the bare NaN and Infinity that Python's writer emits.
_DECODER = json.JSONDecoder(object_pairs_hook=unique_members)


def parse(text: str) -> Any:
    """As `json.loads`, but that a long list of numbers is a `LongList`, and its rows tuples."""
    if len(text) <= WHOLE_BYTES:
        with collector_paused():
            return _DECODER.decode(text)
    value, end = _read_value(text, 0, depth=0)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _read_value(text: str, position: int, depth: int) -> tuple[Any, int]:
    """The value at a position, and where the space after it ends."""
    position = _skip_space(text, position)
    opener = text[position : position + 1]
    if opener not in _CLOSERS:
        value, position = _DECODER.raw_decode(text, position)
        return value, _skip_space(text, position)
    if depth == _DEEPEST:
        raise RecursionError
    runs, start = [], _skip_space(text, position + 1)
    end = start if text.startswith(_CLOSERS[opener], start) else None
    while end is None or text.startswith(",", end):
        checkpoint()
        start = start if end is None else _skip_space(text, end + 1)
        run, end = _read_run(text, start, opener, depth)
        runs.append(run)
    if not text.startswith(_CLOSERS[opener], end):
        raise json.JSONDecodeError("Expecting ',' delimiter", text, end)
    end = _skip_space(text, end + 1)
    return (_join_maps(runs) if opener == "{" else join_runs(runs) if runs else []), end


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


def _join_maps(runs: list[dict[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for run in runs:
        if repeated := [key for key in run if key in members]:
            raise _given_twice(repeated[0])
        members |= run
    return members


def _read_run(text: str, start: int, opener: str, depth: int) -> tuple[Any, int]:
    """The members from `start` that fit a window, or else the first alone; and where they end."""
    if (length := _run_length(text[start : start + _WINDOW])) > 0:
        try:
            with collector_paused():
                run = _DECODER.decode(opener + text[start : start + length] + _CLOSERS[opener])
                run = _as_rows(run) if opener == "[" else run
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, text, start + error.pos - 1) from None
        collect_young()
        return run, start + length
    if opener == "[":
        value, end = _read_value(text, start, depth + 1)
        return ((value,) if type(value) is LongList else _as_rows([value])), end
    if not text.startswith('"', start):
        raise json.JSONDecodeError("Expecting property name enclosed in double quotes", text, start)
    key, end = _read_value(text, start, depth)
    if not text.startswith(":", end):
        raise json.JSONDecodeError("Expecting ':' delimiter", text, end)
    value, end = _read_value(text, end + 1, depth + 1)
    return {key: value}, end


def _run_length(window: str) -> int:
    """Up to the end of the list or map that the window starts in, or else to its last comma."""
    if not any(mark in window for mark in '"[]{}'):
        return window.rfind(",")
    plain = window.encode("latin-1", "replace").replace(rb"\\", b"__").replace(rb"\"", b"__")
    codes = np.frombuffer(plain, np.uint8)
    outside_strings = ~np.logical_xor.accumulate(codes == ord('"'))
    depths = np.cumsum(_NESTING[codes] * outside_strings, dtype=np.int32)
    if depths.min() < 0:
        return int(np.argmax(depths < 0))
    commas = np.flatnonzero((codes == ord(",")) & outside_strings & (depths == 0))
    return int(commas[-1]) if len(commas) else 0
