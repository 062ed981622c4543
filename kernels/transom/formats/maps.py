"""Decoded maps. A repeated key is refused, since readers disagree on what it means."""

from __future__ import annotations

from collections import Counter
from typing import Any

from transom.errors import InvalidParamsError, quote


def unique_members(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _given_twice(key)
    return members


def join_maps(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """One map from runs of its members."""
    members: dict[str, Any] = {}
    for run in runs:
        if repeated := [key for key in run if key in members]:
            raise _given_twice(repeated[0])
        members |= run
    return members


def _given_twice(key: object) -> InvalidParamsError:
    return InvalidParamsError(f"key {quote(key)} is given twice", "give it once")
