"""Telling a front end how far a long transfer has come."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeAlias

Chunks: TypeAlias = Iterable[bytes | memoryview]

REPORTER: ContextVar[Callable[[Chunks, str, int], Chunks] | None] = ContextVar(
    "reporter", default=None
)
"""Given a transfer's chunks, its label and its length, it hands the chunks on."""
LEAST_REPORTED_BYTES = 32 << 20


def track(chunks: Chunks, label: str, total: int) -> Chunks:
    reporter = REPORTER.get() if total >= LEAST_REPORTED_BYTES else None
    return chunks if reporter is None else reporter(chunks, label, total)
