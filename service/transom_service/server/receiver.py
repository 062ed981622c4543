"""Reads the rest of a large body from the socket straight into the request's buffer.

Passing through the event loop, the HTTP parser and ASGI would copy the bytes three more times.
This reaches into uvicorn's protocol, which is why pyproject.toml caps its version.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import httptools

if TYPE_CHECKING:
    from transom_service.server.connection import Connection


class Receiver(asyncio.BufferedProtocol):
    """Stands in for a connection's protocol until the buffer is full. It reads nothing beyond."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._ended = asyncio.Event()

    async def fill(self, buffer: memoryview, on_progress: Callable[[int], None]) -> None:
        """Fill `buffer` with all of the body that the app has yet to receive.

        The app's next `receive` then gives the end of the body, or a disconnect.
        """
        connection, transport = self._connection, self._connection.transport
        if transport.is_closing():
            connection.cycle.disconnected = True
            connection.cycle.message_event.set()
            return
        self._room, self._on_progress = buffer, on_progress
        transport.pause_reading()  # the loop chooses how to read only when it starts to
        transport.set_protocol(self)
        transport.resume_reading()
        try:
            await self._ended.wait()
        finally:
            self._hand_back()
            if self._room:  # nobody knows any more where the next request starts
                connection.lingering, connection.cycle.keep_alive = True, False
            else:  # the old parser awaits the bytes that it never saw
                connection.parser = httptools.HttpRequestParser(connection)
                connection.on_message_complete()
            self._room = memoryview(b"")  # uvloop holds on to this object, so let the buffer go
            if not transport.is_closing():
                connection.flow.read_paused = True
                connection.flow.resume_reading()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room

    def buffer_updated(self, nbytes: int) -> None:
        self._room = self._room[nbytes:]
        self._on_progress(nbytes)
        self._connection.heard_at = time.monotonic()
        if not self._room:
            self._hand_back()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()
        self._connection.connection_lost(exc)

    def resume_writing(self) -> None:
        self._connection.resume_writing()  # the previous reply may still be leaving

    def _hand_back(self) -> None:
        transport = self._connection.transport
        if not (self._ended.is_set() or transport.is_closing()):
            transport.pause_reading()
            transport.set_protocol(self._connection)
        self._ended.set()
