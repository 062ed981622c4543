"""Reads the rest of a large body from the socket straight into the request's buffer.

Passing through the event loop, the HTTP parser and ASGI would copy the bytes three more times.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable


class Receiver(asyncio.BufferedProtocol):
    """Stands in for a connection's protocol until the buffer is full. It reads nothing beyond."""

    def __init__(
        self, transport: asyncio.Transport, buffer: memoryview, on_progress: Callable[[int], None]
    ) -> None:
        self._transport = transport
        self._usual = transport.get_protocol()
        self._room = buffer
        self._on_progress = on_progress
        self._ended = asyncio.Event()
        self.is_full = False

    async def run(self) -> None:
        """Read until the buffer is full or the connection is lost, and leave reading paused."""
        transport = self._transport
        transport.pause_reading()  # the loop chooses how to read only when it starts to
        transport.set_protocol(self)
        transport.resume_reading()
        try:
            await self._ended.wait()
        finally:
            if not self._ended.is_set():
                self._end()
            self._room = memoryview(b"")  # uvloop holds on to this object, so let the buffer go

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room

    def buffer_updated(self, nbytes: int) -> None:
        self._room = self._room[nbytes:]
        self._on_progress(nbytes)
        if not self._room:
            self.is_full = True
            self._end()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()
        self._usual.connection_lost(exc)

    def resume_writing(self) -> None:
        self._usual.resume_writing()  # the previous reply may still be leaving

    def _end(self) -> None:
        self._ended.set()
        if not self._transport.is_closing():
            self._transport.pause_reading()
            self._transport.set_protocol(self._usual)
