"""Requests, replies and retries, without any I/O, so that both clients share them.

A call is a generator: it yields each `Message` to send, and is sent back what came of it.
"""

from __future__ import annotations

import itertools
import random
import ssl
import urllib.parse
from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import httpx
import numpy as np

from transom.core import memory, progress
from transom.core.mapped import slices
from transom.errors import Error, InvalidParamsError, quote
from transom.formats import json, msgpack
from transom.formats.allowance import Allowance
from transom.formats.media import Format

Result = TypeVar("Result")

SLICE_BYTES = 1 << 20
"""A tensor goes a piece at a time: httpx copies each, and the timeout holds for each."""
_ALIGNMENT = 64
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_TRANSIENT_STATUSES = (502, 503)
_TRANSIENT_FAILURES = (httpx.NetworkError, httpx.RemoteProtocolError, httpx.ConnectTimeout)


class UnreachableError(Error, code="unreachable", status=503):
    """No transom server answered: the connection failed, or something else replied."""


class Message(NamedTuple):
    """A request. Every route can safely be asked twice."""

    method: str
    path: str
    body: Sequence[bytes | memoryview] = ()
    content_type: str = Format.MSGPACK
    pause: float = 0
    """Seconds to wait before sending it."""

    def headers(self) -> dict[str, str]:
        if not self.body:
            return {}
        return {"content-type": self.content_type, "content-length": str(sum(map(len, self.body)))}

    def stream(self) -> Iterator[Any]:
        chunks = slices(self.body, SLICE_BYTES)
        return iter(progress.track(chunks, "sending", sum(map(len, self.body))))

    async def stream_async(self) -> AsyncIterator[Any]:
        for piece in self.stream():
            yield piece


class Answer:
    """A reply, gathered into one buffer of which the outputs become views."""

    def __init__(self, response: httpx.Response) -> None:
        self.response = response
        self._filled = 0
        self._buffer: bytearray | memoryview = bytearray()
        length = response.headers.get("content-length", "")
        if length.isdecimal() and "content-encoding" not in response.headers:
            size = int(length)
            if size >= memory.SMALLEST_POOLED_BYTES:
                # The last output's data ends the reply, so aligning the end aligns that output.
                skipped = -size % _ALIGNMENT
                self._buffer = memory.POOL.take(skipped + size).data[skipped:]

    def add(self, piece: bytes) -> None:
        self._buffer[self._filled : self._filled + len(piece)] = piece
        self._filled += len(piece)

    @property
    def body(self) -> memoryview:
        return memoryview(self._buffer)[: self._filled]

    def document(self) -> Any:
        """The msgpack body, in which a run's output data are writable views."""
        body = self.body
        document = msgpack.decode(body, Allowance.unlimited())
        for fields in document["outputs"].values() if "info" in document else ():
            if isinstance(data := fields.get("data"), memoryview):  # msgspec's are read-only
                start = _address(data) - _address(body)
                fields["data"] = body[start : start + len(data)]
        return document


Outcome: TypeAlias = Answer | httpx.RequestError
Steps: TypeAlias = Generator[Message, Outcome, Result]


class Session(NamedTuple):
    """What every call of one client shares."""

    url: str
    retries: int

    def ask(self, message: Message) -> Steps[Any]:
        """The document that the server answers with, or the error that it reports."""
        for attempt in itertools.count():
            outcome = yield message
            if attempt >= self.retries or not _is_transient(outcome):
                break
            message = message._replace(pause=_pause(attempt, outcome))
        if isinstance(outcome, httpx.RequestError):
            raise UnreachableError(
                f"{self.url} did not answer: {str(outcome) or type(outcome).__name__}",
                _connection_hint(self.url, outcome),
            ) from outcome
        response = outcome.response
        media_type = response.headers.get("content-type", "").partition(";")[0]
        if response.status_code == httpx.codes.NO_CONTENT and message.method == "DELETE":
            return None
        if response.is_success and media_type == Format.MSGPACK:
            return outcome.document()
        if media_type == "application/problem+json":
            raise Error.from_problem(json.decode(outcome.body, Allowance.unlimited()))
        raise UnreachableError(
            f"{self.url} answered {response.status_code}, but not as transom does: "
            + quote(bytes(outcome.body[:200]).decode(errors="replace")),
            "check the URL, and the limits of any proxy in front of the server",
        )


def path_of(kind: str, id_or_name: str) -> str:
    """A name of dots alone is escaped, or it would lead to another route."""
    segment = urllib.parse.quote(id_or_name, safe="")
    if not segment:
        raise InvalidParamsError("the id or name is empty", "give one")
    return f"/v1/{kind}/{segment if segment.strip('.') else segment.replace('.', '%2E')}"


def _address(view: memoryview) -> int:
    return np.frombuffer(view, np.uint8).ctypes.data


def _is_transient(outcome: Outcome) -> bool:
    if isinstance(outcome, Answer):
        return outcome.response.status_code in _TRANSIENT_STATUSES
    return isinstance(outcome, _TRANSIENT_FAILURES) and not _tls_refusal(outcome)


def _tls_refusal(failure: BaseException | None) -> ssl.SSLError | None:
    """The cause, if TLS failed otherwise than by a connection that was dropped."""
    while failure is not None:
        if type(failure) in (ssl.SSLError, ssl.SSLCertVerificationError):
            return cast(ssl.SSLError, failure)
        failure = failure.__cause__ or failure.__context__
    return None


def _connection_hint(url: str, failure: httpx.RequestError) -> str:
    refusal = _tls_refusal(failure)
    if isinstance(refusal, ssl.SSLCertVerificationError):
        return "put its authority's PEM file in SSL_CERT_FILE, and use a host that it certifies"
    if refusal and isinstance(failure, httpx.ConnectError) and "ALERT" not in str(refusal):
        return "if it does not speak TLS, use http://"
    if isinstance(failure, httpx.ConnectError | httpx.TimeoutException) and not refusal:
        return "check the URL, and that `transom serve` is running"
    if url.startswith("http://"):
        return "if it speaks TLS, use https://; or else see its log"
    return (
        "it may require a client's certificate: "
        "give the command --cert, or the client an SSLContext as verify"
    )


def _pause(attempt: int, outcome: Outcome) -> float:
    """Doubling, no shorter than the server asks, and spread so that callers return apart."""
    asked = outcome.response.headers.get("retry-after", "") if isinstance(outcome, Answer) else ""
    least = max(
        _FIRST_PAUSE_SECONDS * 2.0 ** min(attempt, 16), int(asked) if asked.isdecimal() else 0
    )
    return min(least, _LONGEST_PAUSE_SECONDS) * random.uniform(1, 1.5)
