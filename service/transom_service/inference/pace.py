"""The deadline of a transfer, which holds memory for as long as it lasts."""

from __future__ import annotations

import asyncio
from typing import Self

SLOWEST_BYTES_PER_SECOND = 32 << 10


class Pace:
    """Raises `TimeoutError` from its block once a transfer has stalled, or trickled for long.

    Unlike `asyncio.timeout`, it sets no new timer when its deadline moves.
    """

    __slots__ = ("_due", "_expired", "_loop", "_stall_seconds", "_timer")

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._loop = asyncio.get_running_loop()
        self._due = self._loop.time() + stall_seconds
        self._expired: asyncio.Task[object] | None = None

    def __enter__(self) -> Self:
        task = asyncio.current_task(self._loop)
        assert task is not None
        self._timer = self._loop.call_later(self._stall_seconds, self._check, task)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        if self._expired and not self._expired.uncancel() and kind is asyncio.CancelledError:
            raise TimeoutError

    def advance(self, nbytes: int) -> None:
        earned = self._due + nbytes / SLOWEST_BYTES_PER_SECOND
        self._due = min(earned, self._loop.time() + self._stall_seconds)

    def _check(self, task: asyncio.Task[object]) -> None:
        if (remaining := self._due - self._loop.time()) > 0:
            self._timer = self._loop.call_later(remaining, self._check, task)
        else:
            self._expired = task
            task.cancel()
