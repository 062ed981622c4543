"""Gives every request an id, and every reply its X-Request-ID."""

from __future__ import annotations

import itertools
import re
import secrets
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HARMLESS_ID = re.compile(rb"[\w.:/+=-]{1,128}")


class RequestIds:
    """Keeps the caller's id if it is safe to log, and leaves it in `scope["state"]`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._prefix = secrets.token_hex(8).encode()
        self._serials = itertools.count()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id = dict(scope["headers"]).get(b"x-request-id")
        if request_id is None or not _HARMLESS_ID.fullmatch(request_id):
            request_id = b"%s%016x" % (self._prefix, next(self._serials))
        scope.setdefault("state", {})["request_id"] = request_id.decode()

        def send_with_id(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            return send(message)

        await self._app(scope, receive, send_with_id)
