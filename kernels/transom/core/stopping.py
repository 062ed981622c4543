"""Where work that is under way learns that its job should stop."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

CHECKPOINT: ContextVar[Callable[[], None]] = ContextVar("checkpoint", default=lambda: None)
"""The scheduler sets it to the check of the job that this thread works on."""


def checkpoint() -> None:
    """Raise if the job should stop. Long work calls this between its steps."""
    CHECKPOINT.get()()


RESERVE: ContextVar[Callable[[int], None]] = ContextVar("reserve", default=lambda nbytes: None)
"""Takes the bytes that planning a job's next stage needs, and raises to refuse them."""
