"""uvicorn's request and reply, at less cost where each comes in one piece."""

from __future__ import annotations

from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

_JOINED_BYTES = 128 << 10


class Cycle(RequestResponseCycle):
    """A short reply leaves in one packet, since a second costs a small request a fifth more."""

    _start: Any = None
    """The reply's first message, which waits for the second."""

    async def send(self, message: Any) -> None:
        start, self._start = self._start, None
        if message["type"] == "http.response.start":
            self._start = message
        elif start is None:
            await super().send(message)
        elif not self._send_whole(start, message):
            await super().send(start)
            await super().send(message)

    def _send_whole(self, start: Any, message: Any) -> bool:
        """Whatever is unusual or wrong about a reply is left to the base class."""
        body, fields = message.get("body", b""), [*self.default_headers, *start["headers"]]
        head = b"\r\n".join(map(b": ".join, fields))
        is_usual = (
            self.keep_alive
            and not (self.flow.write_paused or self.disconnected or message.get("more_body"))
            and self.scope["method"] != "HEAD"
            and len(body) <= _JOINED_BYTES
            and (b"content-length", b"%d" % len(body)) in fields
            and b"\nconnection:" not in head
            and head.count(b"\n") == head.count(b"\r") == len(fields) - 1
        )
        if is_usual:
            self.transport.write(b"".join((STATUS_LINE[start["status"]], head, b"\r\n\r\n", body)))
            self.response_started = self.response_complete = True
            self.waiting_for_100_continue = False
            self.message_event.set()
            self.on_response()
        return is_usual
