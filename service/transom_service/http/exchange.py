"""One request as a route sees it: its headers, its body and its share of the memory budget."""

from __future__ import annotations

import functools
from typing import Any

from starlette.types import Receive, Scope

from transom.core import mapped, memory
from transom.errors import BodyTimeoutError, BodyTooLargeError, MalformedBodyError
from transom.formats import compression
from transom.formats.bodies import Body, parse_query
from transom.formats.growing import GrowingBuffer
from transom.formats.media import declared_format, document_format
from transom_service.http.replies import Reply
from transom_service.inference.context import Context
from transom_service.inference.pace import Pace
from transom_service.inference.service import Service

RECEIVE_INTO = "transom.receive_into"
"""The ASGI extension by which a server fills a body's buffer: `await it(buffer, on_progress)`."""
HAS_ARRIVED = "transom.has_arrived"
"""In the state of a request whose body the server has in full."""


class Exchange(Context):
    """An HTTP request in flight."""

    __slots__ = ("_headers", "negotiated", "receive", "scope")

    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        super().__init__(service, scope["state"]["caller"])
        self.scope = scope
        self.receive = receive
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self.negotiated = False
        """Whether the reply depends on Accept."""

    def header(self, name: bytes) -> str:
        """A header's value by its lower-case name; empty if it is absent."""
        return self._headers.get(name, b"").decode("latin-1")

    def accept(self) -> str:
        """The media types that the caller takes, from all of its Accept headers."""
        self.negotiated, given = True, self.scope["headers"]
        if len(given) == len(self._headers):
            return self.header(b"accept")
        return b",".join(value for name, value in given if name == b"accept").decode("latin-1")

    def path_param(self, name: str) -> str:
        value: str = self.scope["path_params"][name]
        return value

    def query(self) -> list[tuple[str, str]]:
        return parse_query(self.scope["query_string"])

    def document(self, document: Any) -> Reply:
        """A reply without tensor data: JSON, unless Accept asks for msgpack."""
        return Reply.of_document(document, document_format(self.accept()))

    async def read_body(self) -> Body:
        """The body, and its format."""
        content_type = self.header(b"content-type")
        declared = declared_format(content_type)  # a 415 need not wait for the body
        data = await self.read_bytes()
        if declared:
            return Body(data, declared, content_type)
        return Body.of(data, content_type, self.scope["query_string"])

    async def read_bytes(self) -> memoryview:
        """The body in one buffer, decompressed. Its limits are applied before it is read."""
        compressed = compression.is_compressed(self.header(b"content-encoding"))
        if (size := self._length()) is not None:
            self.lease.check_size(size, f"the body of {size:,} bytes")
        if size is not None and HAS_ARRIVED in self.scope["state"]:  # so it needs no timer
            self.lease.admit_body(size)
            data = memoryview((await self._next_piece())[0])
        else:
            self.lease.expect_body(size or 0)
            try:
                with Pace(self.service.settings.body_timeout_seconds) as pace:
                    data = await self._receive(size, pace)
            except TimeoutError:
                raise _stalled() from None
        if compressed:
            self.limit_time_by_query(self.query())
            return await self.compute(
                functools.partial(compression.inflate, data, self.lease), heavy=True
            )
        return data

    async def read_model_bytes(self) -> memoryview:
        """A body that may be an ONNX model: it has its own limit, and if large goes to a file.

        It is charged once, as its weights will be in memory once.
        """
        if compression.is_compressed(self.header(b"content-encoding")):
            return await self.read_bytes()
        settings, size = self.service.settings, self._length()
        most = max(settings.largest_model_bytes, settings.max_body_bytes)
        self.check_model_size(size or 0, most)
        self.lease.expect(size or 0)
        spool, batch, filled, more = None, bytearray(), 0, True
        try:
            with Pace(settings.body_timeout_seconds) as pace:
                while more:
                    piece, more = await self._next_piece()
                    filled += len(piece)
                    self.check_model_size(filled, most)
                    self.lease.reserve(len(piece))
                    batch += piece
                    pace.advance(len(piece))
                    if spool is None and (size or filled) > mapped.IN_MEMORY_BYTES:
                        spool = mapped.Spool()
                        spool.begin(size or most)
                    if spool is not None and (len(batch) >= mapped.CHUNK_BYTES or not more):
                        await self.service.off_loop(spool.write, batch)
                        batch = bytearray()
        except TimeoutError:
            raise _stalled() from None
        return memoryview(batch).toreadonly() if spool is None else spool.finish()

    def check_model_size(self, nbytes: int, most: int) -> None:
        if nbytes > most:
            raise BodyTooLargeError(
                f"the model passes the limit of {most:,} bytes",
                "raise the server's max_model_bytes, or serve the file with --graph",
            )

    async def wait_for_disconnect(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass  # a body that the route has no use for

    def _length(self) -> int | None:
        length = self._headers.get(b"content-length")
        # Python reads only so many digits, and the parser has bounded all but leading zeros.
        return None if length is None else int(b"0" + length.lstrip(b"0"))

    async def _receive(self, size: int | None, pace: Pace) -> memoryview:
        """Pieces are charged as they come, until the lease admits the rest."""
        lease, (piece, more) = self.lease, await self._next_piece()
        if not more and size is not None:
            lease.admit_body(size)
            return memoryview(piece)
        buffer, is_large = GrowingBuffer(), (size or 0) >= memory.SMALLEST_POOLED_BYTES
        while True:
            arrived = buffer.size + len(piece)
            lease.check_size(arrived, "the body")
            lease.admit_piece(len(piece), arrived)
            pace.advance(len(piece))
            if is_large and size and size > arrived and lease.try_admit_rest(size, arrived):
                data = buffer.finish(size)
                data[buffer.size : arrived] = piece
                del piece
                await self._fill(data[arrived:], pace)
                return data
            buffer.append(piece)
            if not more:
                return buffer.finish()
            del piece  # those of many connections would swell the heap for good
            piece, more = await self._next_piece()

    async def _fill(self, room: memoryview, pace: Pace) -> None:
        if receive_into := self.scope.get("extensions", {}).get(RECEIVE_INTO):
            await receive_into(room, pace.advance)
        more = True
        while more:
            piece, more = await self._next_piece()
            room[: len(piece)], room = piece, room[len(piece) :]
            pace.advance(len(piece))

    async def _next_piece(self) -> tuple[bytes, bool]:
        message = await self.receive()
        if message["type"] == "http.disconnect":
            raise MalformedBodyError("the connection closed before the body ended")
        return message.get("body", b""), message.get("more_body", False)


def _stalled() -> BodyTimeoutError:
    return BodyTimeoutError(
        "the body stopped arriving, or arrives too slowly",
        "send as many bytes as Content-Length says, without pausing",
    )
