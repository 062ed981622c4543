"""Replies, and sending them without copying their data."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.types import Send

from transom.core.mapped import slices
from transom.errors import Error
from transom.formats import json, msgpack
from transom.formats.allowance import Pieces
from transom.formats.media import Format
from transom_service.inference.pace import Pace

_SLICE_BYTES = 1 << 20
"""Bounds what the transport holds, and copies if it must, for a slow reader."""
_JOINED_BYTES = 128 << 10
_RETRY_AFTER = (b"retry-after", b"1")


class Reply(NamedTuple):
    pieces: Pieces
    media_type: str | None
    status: int = 200
    headers: Sequence[tuple[bytes, bytes]] = ()

    @classmethod
    def of_document(cls, document: Any, reply_format: Format = Format.JSON) -> Reply:
        """Plain values, as JSON or msgpack."""
        encode = msgpack.encode if reply_format is Format.MSGPACK else json.encode
        return cls([encode(document)], reply_format)

    @classmethod
    def of_problem(cls, error: Error) -> Reply:
        """An error as RFC 9457 has it."""
        headers = [_RETRY_AFTER] if error.status == 503 else []
        body = json.encode(error.to_problem())
        return cls([body], "application/problem+json", error.status, headers)

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.pieces))

    def with_headers(self, *headers: tuple[bytes, bytes]) -> Reply:
        return Reply(self.pieces, self.media_type, self.status, [*self.headers, *headers])

    async def send(self, send: Send, stall_seconds: float) -> None:
        """Send the reply. If its reader stalls, leave it unfinished, which ends the connection."""
        nbytes, headers = self.nbytes, list(self.headers)
        if self.media_type is not None:
            headers.append((b"content-type", self.media_type.encode()))
        if self.status != 204:
            headers.append((b"content-length", b"%d" % nbytes))
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        if nbytes <= _JOINED_BYTES:
            await send({"type": "http.response.body", "body": b"".join(self.pieces)})
            return
        with contextlib.suppress(TimeoutError), Pace(stall_seconds) as pace:
            for piece in slices(self.pieces, _SLICE_BYTES):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                pace.advance(len(piece))
            await send({"type": "http.response.body"})  # waits for the last slice to leave
