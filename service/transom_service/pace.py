"""The deadline of a transfer, which holds memory for as long as it lasts."""

from __future__ import annotations

import asyncio

SLOWEST_BYTES_PER_SECOND = 32 << 10


class Pace:
    """Moves a timeout on as bytes pass, so that neither a stall nor a trickle goes on for long."""

    __slots__ = ("_due", "_now", "_stall_seconds", "_timeout")

    def __init__(self, timeout: asyncio.Timeout, stall_seconds: float) -> None:
        self._timeout = timeout
        self._stall_seconds = stall_seconds
        self._now = asyncio.get_running_loop().time
        self._due = self._now() + stall_seconds

    def advance(self, nbytes: int) -> None:
        earned = self._due + nbytes / SLOWEST_BYTES_PER_SECOND
        self._due = min(earned, self._now() + self._stall_seconds)
        # Setting a timer for every piece would cost more than copying the piece.
        lag = self._due - (self._timeout.when() or 0)
        if lag > self._stall_seconds / 16 and not self._timeout.expired():
            self._timeout.reschedule(self._due)
