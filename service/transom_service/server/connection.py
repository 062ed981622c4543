"""uvicorn's HTTP connection, with limits on whatever a client can hold outside a request."""

from __future__ import annotations

import asyncio
import http
import math
import secrets
import time
import urllib.parse
from typing import Any, ClassVar, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from transom.errors import BodyTimeoutError, Error, MalformedBodyError
from transom.formats import json
from transom_service.http.exchange import HAS_ARRIVED, RECEIVE_INTO
from transom_service.server.cycle import Cycle
from transom_service.server.receiver import Receiver
from transom_service.settings import Settings

MAX_HEADER_BYTES = 128 << 10
_TRANSFER_GRACE_SECONDS = 1.0
"""A body or a reply may pause for a lost packet."""


class Connection(HttpToolsProtocol):
    """The server calls `enforce_deadlines` now and then, so a request pays for no timer."""

    all_open: ClassVar[set[Connection]] = set()
    lingering = False
    """Whether it has said all, and only waits for the client to stop sending."""
    _is_idle = False
    """Whether nothing has come since its last reply."""
    _header_bytes = 0
    _trailers: object = None
    """Stands for the latest chunk while that has no data, since trailers may follow it."""
    _waiting_for: object = None
    _waiting_since = 0.0

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.heard_at = time.monotonic()

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.all_open.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.all_open.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._is_idle = False
        if self.lingering:
            return
        self.heard_at = time.monotonic()
        request, trailers, size = self.scope, self._trailers, len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError:
            self._refuse(
                MalformedBodyError(
                    "the request is not valid HTTP/1.1, or its URL is longer than 65,535 bytes",
                    "use http:// and not https://, and put long lists in the body",
                )
            )
            return
        in_trailers = trailers is not None and self._trailers is trailers and self.cycle.more_body
        if not (self._is_in_headers() or in_trailers):
            self._header_bytes = 0
            if self.cycle and self.cycle.more_body and self.cycle.transport is self.transport:
                self.cycle.transport = cast(asyncio.Transport, _ClosingGently(self))
                if self.scheme == "http":  # TLS has buffers of its own between us and the socket
                    self.scope["extensions"] = {RECEIVE_INTO: cast(Any, Receiver(self).fill)}
        elif self.scope is request:  # or else the piece may hold earlier requests too
            self._header_bytes += size
            if self._header_bytes > MAX_HEADER_BYTES:
                self._refuse(MalformedBodyError(f"the headers pass {MAX_HEADER_BYTES:,} bytes"))

    def on_headers_complete(self) -> None:
        """As in the base class, with our own cycle and without the options that we do not offer."""
        parser, scope = self.parser, self.scope
        scope["method"] = parser.get_method().decode("ascii")
        scope["http_version"] = version = parser.get_http_version()
        if parser.should_upgrade():  # `_parse` is about to repeat it
            return
        url = httptools.parse_url(self.url)
        scope["path"] = urllib.parse.unquote(url.path.decode("ascii"))
        scope["raw_path"], scope["query_string"] = url.path, url.query or b""
        was_working = self._is_working()
        self.cycle = Cycle(
            scope,
            self.transport,
            self.flow,
            self.logger,
            self.access_logger,
            False,
            self.server_state.default_headers,
            asyncio.Event(),
            self.expect_100_continue,
            version != "1.0" and parser.should_keep_alive() and self.heard_at < self.deadline,
            self.on_response_complete,
        )
        if was_working:
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, self.app))
        else:
            self._start_asgi_task(self.cycle, self.app)

    def on_message_complete(self) -> None:
        self.scope["state"][HAS_ARRIVED] = True
        super().on_message_complete()

    def on_response_complete(self) -> None:
        """The base class would set a timer for the keep-alive."""
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())
            else:
                self._is_idle = True

    def on_chunk_header(self) -> None:
        """The base class would add the trailers to the request's headers."""
        self._trailers = self.headers = []

    def on_body(self, body: bytes) -> None:
        """The base class appends each piece to a bytearray, and copies that for the app.

        With `bytes` in its place, a piece that the app collects by itself is copied neither time.
        """
        self._trailers = None
        if not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]
        elif type(self.cycle.body) is not bytearray:
            self.cycle.body = bytearray(self.cycle.body)
        super().on_body(body)

    def enforce_deadlines(self, settings: Settings) -> None:
        """Close it if it has been idle for long, stalls in its headers, or reads no reply."""
        now, unsent = time.monotonic(), self.unsent_bytes
        header_seconds = settings.header_timeout_seconds
        if self._is_working() and not (unsent or self.lingering):
            self._waiting_for = None
        elif self._waiting_for != (awaited := (self.cycle, unsent, self._is_idle)):
            self._waiting_for, self._waiting_since = awaited, now
        elif unsent:
            if now - self._waiting_since > settings.body_timeout_seconds:
                self.transport.abort()
        elif self._is_idle and not self.lingering:
            if now - self._waiting_since > settings.keep_alive_seconds:
                self.transport.close()
        elif now - self._waiting_since > header_seconds:
            if self._is_in_headers() and not self.lingering:
                self._refuse(BodyTimeoutError(f"the headers took more than {header_seconds:g} s"))
            self.transport.close()

    def quiet_since(self) -> float:
        """Since when it has waited for its client; infinity while it is the client that waits."""
        if self.unsent_bytes:
            is_stalled = self._waiting_for == (self.cycle, self.unsent_bytes, self._is_idle)
            return self._waiting_since + _TRANSFER_GRACE_SECONDS if is_stalled else math.inf
        if not self._is_working():
            return self.heard_at
        is_receiving = self.cycle.more_body and not (self.flow.read_paused or self.pipeline)
        return self.heard_at + _TRANSFER_GRACE_SECONDS if is_receiving else math.inf

    def drop(self) -> None:
        self.all_open.discard(self)
        self.transport.abort()

    def close_after_reply(self) -> None:
        if self.cycle is not None and not self.cycle.response_started:
            self.cycle.keep_alive = False

    def close_gently(self) -> None:
        """Closing on a client that is still sending would reset it before it reads its reply."""
        is_sending = self.cycle is None or self.cycle.more_body or self._is_in_headers()
        if is_sending and not self.transport.is_closing():
            self.lingering = True
            if self.transport.can_write_eof():
                self.transport.write_eof()
        else:
            self.transport.close()

    def _is_working(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _is_in_headers(self) -> bool:
        return self.scope is not (self.cycle and self.cycle.scope)

    def _parse(self, data: bytes) -> bytes:
        """Feed the parser, and return what it has to be fed again.

        Java's client and `curl --http2` offer an upgrade, after which the parser reads no body. So
        such a request is read again without its offer.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self.scope["method"] == "CONNECT":
                raise httptools.HttpParserError from None
            lines = [b"%s %s HTTP/1.1" % (self.scope["method"].encode(), self.url)]
            lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            return b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
        return b""

    def _should_upgrade(self) -> bool:
        """Keeps the base class from taking the body of a request that `_parse` will repeat."""
        return True

    def _refuse(self, error: Error) -> None:
        """Answer a request that never reaches the app, and close."""
        if not (self._is_working() and self.cycle.response_started):
            body = json.encode(error.to_problem())
            self.transport.write(
                f"HTTP/1.1 {error.status} {http.HTTPStatus(error.status).phrase}\r\n"
                f"content-type: application/problem+json\r\ncontent-length: {len(body)}\r\n"
                f"x-request-id: {secrets.token_hex(16)}\r\nconnection: close\r\n\r\n".encode()
                + body
            )
        if self._is_working():
            self.transport.close()  # which tells the app
        else:
            self.close_gently()


class _ClosingGently:
    """The transport as a request sees it whose body did not come in one piece."""

    def __init__(self, connection: Connection) -> None:
        self.write = connection.transport.write
        self.is_closing = connection.transport.is_closing
        self.close = connection.close_gently
