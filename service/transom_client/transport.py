"""Plain HTTP for the blocking client, through the standard library.

httpx's own transport copies every view that it sends, and copies a reply three times in pieces of
64 KiB. That takes longer than the server takes to answer.
"""

from __future__ import annotations

import contextlib
import http.client
import select
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import httpx

_READ_BYTES = 256 << 10
_TRANSPORT_OPTIONS = ("transport", "mounts", "proxy", "limits", "http1", "http2")


class _Idle(NamedTuple):
    origin: bytes
    connection: http.client.HTTPConnection
    since: float


class PlainTransport(httpx.BaseTransport):
    """Keeps connections alive between requests, with one for each thread that is asking."""

    def __init__(self, most_idle: int, idle_seconds: float) -> None:
        self._most_idle = most_idle
        self._idle_seconds = idle_seconds
        self._idle: list[_Idle] = []  # oldest first
        self._lock = threading.Lock()

    @staticmethod
    def suits(httpx_options: Mapping[str, Any]) -> bool:
        """Whether nobody has asked for something that only httpx's transport does."""
        proxies = urllib.request.getproxies() if httpx_options.get("trust_env", True) else {}
        return not ({"http", "all"} & proxies.keys() or httpx_options.keys() & _TRANSPORT_OPTIONS)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        origin, timeouts = request.url.netloc, request.extensions.get("timeout", {})
        connection = self._reuse(origin) or _connect(request.url, timeouts.get("connect"))
        try:
            _send(connection, request, timeouts.get("write"))
            connection.sock.settimeout(timeouts.get("read"))
            with _reading():
                reply = _final_reply(connection)
        except BaseException:
            connection.close()
            raise
        headers = [(name.encode("latin-1"), v.encode("latin-1")) for name, v in reply.getheaders()]
        body = _Body(reply, connection, lambda: self._keep(origin, connection))
        return httpx.Response(reply.status, headers=headers, stream=body)

    def close(self) -> None:
        with self._lock:
            self._most_idle = 0
            self._drop_surplus()

    def _reuse(self, origin: bytes) -> http.client.HTTPConnection | None:
        with self._lock:
            self._drop_surplus()
            while self._idle:
                idle = self._idle.pop()
                if idle.origin == origin and not _has_news(idle.connection):
                    return idle.connection
                idle.connection.close()
        return None

    def _keep(self, origin: bytes, connection: http.client.HTTPConnection) -> None:
        with self._lock:
            self._idle.append(_Idle(origin, connection, time.monotonic()))
            self._drop_surplus()

    def _drop_surplus(self) -> None:
        expired = time.monotonic() - self._idle_seconds
        while self._idle and (len(self._idle) > self._most_idle or self._idle[0].since < expired):
            self._idle.pop(0).connection.close()


class _Body(httpx.SyncByteStream):
    """A reply's body. Its connection is kept only if all of it was read."""

    def __init__(
        self,
        reply: http.client.HTTPResponse,
        connection: http.client.HTTPConnection,
        keep: Callable[[], None],
    ) -> None:
        self._reply = reply
        self._connection = connection
        self._keep = keep
        self._is_read = False

    def __iter__(self) -> Iterator[bytes]:
        with _reading():
            while piece := self._reply.read(_READ_BYTES):
                yield piece
        if self._reply.length:
            raise httpx.RemoteProtocolError(f"the reply ended {self._reply.length:,} bytes early")
        self._is_read = True

    def close(self) -> None:
        self._reply.close()
        if self._is_read and not self._reply.will_close:
            self._keep()
        else:
            self._connection.close()


def _connect(url: httpx.URL, timeout: float | None) -> http.client.HTTPConnection:
    try:
        connection = http.client.HTTPConnection(url.raw_host.decode(), url.port or 80, timeout)
        connection.connect()
    except TimeoutError as error:
        raise httpx.ConnectTimeout(str(error)) from error
    except (OSError, UnicodeError, http.client.InvalidURL) as error:
        raise httpx.ConnectError(str(error)) from error
    return connection


def _has_news(connection: http.client.HTTPConnection) -> bool:
    """Whether there is something to read, which on an idle connection is its end."""
    poller = select.poll()
    poller.register(connection.sock, select.POLLIN)
    return bool(poller.poll(0))


def _send(
    connection: http.client.HTTPConnection, request: httpx.Request, timeout: float | None
) -> None:
    assert isinstance(request.stream, httpx.SyncByteStream)
    connection.sock.settimeout(timeout)
    try:
        target = request.url.raw_path.decode()
        connection.putrequest(request.method, target, skip_host=True, skip_accept_encoding=True)
        for name, value in request.headers.raw:
            connection.putheader(name, value)
    except ValueError:  # its message would repeat the value, which may be a key
        raise httpx.LocalProtocolError("a header holds a line break") from None
    try:
        connection.endheaders(request.stream, encode_chunked="transfer-encoding" in request.headers)
    except TimeoutError as error:
        raise httpx.WriteTimeout(str(error)) from error
    except OSError:
        pass  # a server that refuses a body stops reading it, and its reply says why


def _final_reply(connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
    """http.client skips only a 100, and would leave the reply after a 103 to the next request."""
    reply = connection.getresponse()
    while reply.status < http.client.OK:
        reply.headers = None  # type: ignore[assignment]
        reply.begin()
    return reply


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpx.ReadTimeout(str(error)) from error
    except OSError as error:
        raise httpx.ReadError(str(error)) from error
    except http.client.HTTPException as error:
        raise httpx.RemoteProtocolError(repr(error)) from error
