"""A client's connection, passed on to grpcio while the bytes of its requests are counted.

grpcio shows a message only once it has all of it, and inflates it first. By itself it could be
made to hold any amount of memory. So the server accepts the connections, and relays each to a
private socket. On the way it reads HTTP/2's frame headers, and changes two things: a request gets
the header `TAG`, by which its call finds its `Upload`; and no message says that it is compressed.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from typing import cast

from transom.formats.allowance import Pieces
from transom_service.grpc.headers import (
    CONTINUATION,
    END_STREAM,
    HEADERS,
    BadHeadersError,
    HeaderBlocks,
)

TAG = "transom-stream"
DESCRIPTORS = 3
"""For the client's socket, and both ends of the private one."""
MAX_STREAMS = 256
"""Calls at once on one connection. Clients queue any more."""

_PREFACE_BYTES = 24
_FRAME_HEADER_BYTES = 9
_PREFIX_BYTES = 5
"""Before a message: whether it is compressed, and its length."""
_DATA, _RST_STREAM = 0, 3


class Upload:
    """How much of a request's one message has come."""

    __slots__ = ("_prefix", "arrived", "ended", "moved")

    def __init__(self) -> None:
        self.arrived = 0
        self.ended = False
        self.moved = asyncio.Event()
        self._prefix = b""

    @property
    def size(self) -> int:
        """The length that the message says it has, or 0 until it has said."""
        return int.from_bytes(self._prefix[1:]) if len(self._prefix) == _PREFIX_BYTES else 0

    def take(self, piece: memoryview) -> Pieces:
        """Count the piece, and give what to pass on."""
        is_first, missing = not self._prefix, _PREFIX_BYTES - len(self._prefix)
        self._prefix += piece[:missing]
        self.arrived += len(piece[missing:])
        self.moved.set()
        return [b"\0", piece[1:]] if is_first else [piece]

    def end(self) -> None:
        self.ended = True
        self.moved.set()


class Relay(asyncio.Protocol):
    """The client's side of one connection. It is in `relays`, by a secret, while it is open."""

    def __init__(self, address: str, relays: dict[str, Relay], stall_seconds: float) -> None:
        self.uploads: dict[int, Upload] = {}
        """By stream. A message that has come whole has none."""
        self.on_sent: set[Callable[[int], None]] = set()
        self._address, self._relays, self._stall_seconds = address, relays, stall_seconds
        self._secret = secrets.token_hex(8)
        self._inner: asyncio.Transport | None = None
        self._unsent: Pieces = []
        self._header = b""
        self._blocks = HeaderBlocks()
        self._left, self._kind, self._flags, self._stream = _PREFACE_BYTES, -1, 0, 0
        self._last_stream = self._calls = 0
        self._open: set[int] = set()
        """The streams that the client has begun and not reset, until their calls end."""
        self._used_at = time.monotonic()

    @contextlib.contextmanager
    def serving(self, stream: int) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls, self._used_at = self._calls - 1, time.monotonic()
            self.uploads.pop(stream, None)
            self._open.discard(stream)

    def is_open(self, stream: int) -> bool:
        return stream in self._open and not self.transport.is_closing()

    def idle_since(self) -> float:
        return math.inf if self._calls else self._used_at

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.client: str = (transport.get_extra_info("peername") or [""])[0]
        self._relays[self._secret] = self
        self._connecting = asyncio.create_task(self._connect())

    def connection_lost(self, exc: Exception | None) -> None:
        self._relays.pop(self._secret, None)
        for upload in self.uploads.values():
            upload.end()
        if self._inner is not None:
            self._inner.abort()

    def data_received(self, data: bytes) -> None:
        try:
            self._read_frames(memoryview(data))
        except BadHeadersError:
            self.drop()
            return
        if len(self._open) > 4 * MAX_STREAMS:  # of streams that grpcio itself has refused
            self.drop()
        elif self._inner is None:
            self.transport.pause_reading()
        else:
            self._flush(self._inner)

    def pause_writing(self) -> None:
        if self._inner is not None and not self._inner.is_closing():
            self._inner.pause_reading()

    def resume_writing(self) -> None:
        if self._inner is not None and not self._inner.is_closing():
            self._inner.resume_reading()

    def drop(self) -> None:
        self._relays.pop(self._secret, None)
        self.transport.abort()

    def close(self) -> None:
        """Close once the client has read what is left, or has stalled."""
        if not self.transport.is_closing():
            self.transport.close()
            asyncio.get_running_loop().call_later(self._stall_seconds, self.drop)

    async def _connect(self) -> None:
        try:
            with socket.socket(socket.AF_UNIX) as private:
                private.setblocking(False)
                private.connect(self._address)  # at once, or not at all
                inner, _ = await asyncio.get_running_loop().create_unix_connection(
                    lambda: _Inner(self), sock=socket.socket(fileno=private.detach())
                )
        except OSError:  # as during the drain
            self.drop()
            return
        if self.transport.is_closing():
            inner.abort()
            return
        self._inner = inner
        self.transport.resume_reading()
        self._flush(inner)

    def _flush(self, inner: asyncio.Transport) -> None:
        pieces, self._unsent = self._unsent, []
        if not inner.is_closing():
            inner.write(b"".join(pieces))

    def _read_frames(self, rest: memoryview) -> None:
        while rest:
            if not self._left:
                missing = _FRAME_HEADER_BYTES - len(self._header)
                self._header, rest = self._header + rest[:missing], rest[missing:]
                if len(self._header) < _FRAME_HEADER_BYTES:
                    break
                self._begin_frame()
            piece, rest = rest[: self._left], rest[self._left :]
            self._left -= len(piece)
            if self._kind in (HEADERS, CONTINUATION):
                self._blocks.take(piece)
            elif piece:
                upload = self.uploads.get(self._stream) if self._kind == _DATA else None
                self._unsent += upload.take(piece) if upload else [piece]
            if not self._left:
                self._end_frame()

    def _begin_frame(self) -> None:
        header, self._header = self._header, b""
        self._left, self._kind, self._flags = int.from_bytes(header[:3]), header[3], header[4]
        self._stream = int.from_bytes(header[5:]) & ~(1 << 31)
        if self._kind not in (HEADERS, CONTINUATION):
            self._unsent.append(header)

    def _end_frame(self) -> None:
        kind, flags, stream = self._kind, self._flags, self._stream
        is_last = kind == _RST_STREAM or (kind == _DATA and flags & END_STREAM)
        if kind in (HEADERS, CONTINUATION) and self._blocks.end_frame(kind, flags):
            self._unsent.append(self._blocks.frames(stream, (TAG, f"{self._secret}:{stream}")))
            is_last = self._blocks.ends_stream
            if stream > self._last_stream:
                self._last_stream, self.uploads[stream] = stream, Upload()
                self._open.add(stream)
        if kind == _RST_STREAM:
            self._open.discard(stream)
        if is_last and (upload := self.uploads.get(stream)):
            upload.end()
            if kind == _RST_STREAM or upload.arrived <= upload.size:  # or its call must see it
                del self.uploads[stream]


class _Inner(asyncio.Protocol):
    """grpcio's side."""

    def __init__(self, relay: Relay) -> None:
        self._relay, self._client = relay, relay.transport

    def data_received(self, data: bytes) -> None:
        if not self._client.is_closing():
            self._client.write(data)
            for notify in self._relay.on_sent:
                notify(len(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self._relay.close()

    def pause_writing(self) -> None:
        if not self._client.is_closing():
            self._client.pause_reading()

    def resume_writing(self) -> None:
        if not self._client.is_closing():
            self._client.resume_reading()
