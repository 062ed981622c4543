"""Sharing a port evenly.

Left to itself, the worker that wakes first takes a whole pool of a client's connections, and keeps
them for as long as they live.
"""

from __future__ import annotations

import asyncio
import select
import socket
import time
from collections.abc import Callable
from typing import Any

from transom_service.server.connection import Connection

_GLANCE_SECONDS = 0.001
_PATIENCE_SECONDS = 0.02
"""For how long another worker's turn is respected. That worker may be busy, or dead."""


class Acceptor:
    """Takes a connection for one worker whenever no other has fewer."""

    def __init__(
        self,
        listener: socket.socket,
        connect: Callable[[], Connection],
        counts: memoryview,
        index: int,
    ) -> None:
        """`counts` is shared by the workers, and each keeps its connections at its `index`."""
        self._listener = listener
        self._connect = connect
        self._counts = counts
        self._index = index
        self._loop = asyncio.get_running_loop()
        self._opening: set[asyncio.Task[Any]] = set()
        self._stirred = asyncio.Event()
        self._poll = select.poll()
        self._poll.register(listener, select.POLLIN)
        counts[index] = 0
        listener.setblocking(False)

    async def run(self) -> None:
        """Accept until cancelled."""
        while True:
            await self._wait_for_caller()
            last_turn = time.monotonic()
            while self._poll.poll(0):
                now = time.monotonic()
                if is_our_turn := self._counts[self._index] <= min(self._counts):
                    last_turn = now
                if (is_our_turn or now - last_turn > _PATIENCE_SECONDS) and self._accept():
                    continue
                timer = self._loop.call_later(_GLANCE_SECONDS, self._stirred.set)
                await self._wait()
                timer.cancel()

    async def _wait_for_caller(self) -> None:
        self._loop.add_reader(self._listener, self._stirred.set)
        try:
            await self._wait()
        finally:
            self._loop.remove_reader(self._listener)

    async def _wait(self) -> None:
        self._stirred.clear()
        await self._stirred.wait()

    def _accept(self) -> bool:
        try:
            accepted, _ = self._listener.accept()
        except OSError:  # another worker was quicker, or there is no descriptor left
            return False
        self._counts[self._index] += 1
        connection = self._connect()
        connection.on_lost = self._count_lost
        opening = self._loop.create_task(
            self._loop.connect_accepted_socket(lambda: connection, accepted)
        )
        self._opening.add(opening)
        opening.add_done_callback(self._opening.discard)
        return True

    def _count_lost(self) -> None:
        self._counts[self._index] -= 1
        self._stirred.set()  # it may be this worker's turn now
