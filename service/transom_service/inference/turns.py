"""Sharing the event loop among callers, which by itself it shares among connections."""

from __future__ import annotations

import asyncio
from collections import deque

STARTS_A_TURN = 8
"""How many of one caller's requests begin in a turn of the loop."""


class Turns:
    """All of it is used from the event loop, so it needs no lock."""

    def __init__(self) -> None:
        self._started: dict[str, int] = {}
        """In this turn. While it has any caller, the next turn is scheduled."""
        self._lines: dict[str, deque[asyncio.Future[None]]] = {}

    @property
    def started(self) -> int:
        """How many requests this turn has begun."""
        return sum(self._started.values())

    def is_crowded_out(self, caller: str) -> bool:
        """Whether the requests that wait for a turn are all other callers'."""
        return bool(self._lines) and caller not in self._lines

    def join(self, caller: str) -> asyncio.Future[None] | None:
        """What a new request has to await first, if its caller has had its share of this turn."""
        if not self._started:
            asyncio.get_running_loop().call_soon(self._next_turn)
        if (started := self._started.get(caller, 0)) < STARTS_A_TURN:
            self._started[caller] = started + 1
            return None
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault(caller, deque()).append(turn)
        return turn

    def _next_turn(self) -> None:
        self._started = {}
        for caller, line in list(self._lines.items()):
            self._started[caller] = count = min(len(line), STARTS_A_TURN)
            for _ in range(count):
                if not (turn := line.popleft()).cancelled():
                    turn.set_result(None)
            if not line:
                del self._lines[caller]
        if self._started:
            asyncio.get_running_loop().call_soon(self._next_turn)
