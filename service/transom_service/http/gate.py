"""What every request passes on its way in and out: the key, the drain, metrics and the log."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable
from datetime import UTC, datetime

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from transom.errors import DrainingError, Error, UnauthorizedError
from transom_service.http.keys import Keys
from transom_service.http.open_inference import explain_at
from transom_service.inference.service import Service
from transom_service.telemetry.logs import LOG, RequestLine, encodable
from transom_service.telemetry.metrics import OTHER

_PROBES = frozenset(("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready", "/metrics"))
"""These are answered during a drain too, and logged only as debug lines."""
_LONGEST_LOGGED_PATH = 256
_TRY_ANOTHER = "send it again; another replica, or this one once restarted, will take it"


class Gate:
    """Pure ASGI middleware, whose refusals come before any of a body is read."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._keys = Keys(key.get_secret_value() for key in service.settings.api_keys)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        service, started, status = self._service, time.perf_counter(), 0

        def send_and_note(message: Message) -> Awaitable[None]:
            nonlocal status
            status = status or message["status"]
            return send(message)

        refusal: Error | None = self._keys.refusal(scope["path"], scope["headers"])
        if service.draining and refusal is None and scope["path"] not in _PROBES:
            refusal = DrainingError("the server is shutting down", _TRY_ANOTHER)
        service.in_flight += 1
        try:
            if refusal is None:
                await self._app(scope, receive, send_and_note)
            else:
                await self._refuse(scope, refusal, send_and_note)
        except asyncio.CancelledError:
            if not service.draining:
                raise
            if not status:
                cut_off = DrainingError("the server shut down before this was done", _TRY_ANOTHER)
                await self._refuse(scope, cut_off, send_and_note)
        finally:
            service.in_flight -= 1
            self._record(scope, status or 500, time.perf_counter() - started)

    async def _refuse(self, scope: Scope, error: Error, send: Send) -> None:
        scope["state"]["error"] = error
        reply = explain_at(scope["path"], error)
        if isinstance(error, UnauthorizedError):
            reply = reply.with_headers((b"www-authenticate", b"Bearer"))
        else:
            reply = reply.with_headers((b"connection", b"close"))
        await reply.send(send, self._service.settings.body_timeout_seconds)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        state, path, metrics = scope["state"], scope["path"], self._service.metrics
        error, is_probe = state.get("error"), path in _PROBES
        kernel, info = state.get("job", ("", None))
        metrics.count_request(state.get("route", OTHER), status, error, seconds)
        if info is not None:
            metrics.count_job(kernel, info)
        level, label = logging.INFO, "info"
        if is_probe and status != 401:
            level, label = logging.DEBUG, "debug"
        elif status >= 500:
            level, label = logging.WARNING, "warning"
        if level < LOG.level:
            return
        line = RequestLine(
            datetime.now(UTC),
            label,
            "request",
            state["request_id"],
            scope["method"],
            path[:_LONGEST_LOGGED_PATH],
            status,
            seconds * 1e6 // 1 / 1000,
            scope["client"] and scope["client"][0],
        )
        if error is not None:
            line.code, line.detail = error.code, encodable(error.detail) if status >= 500 else None
        if info is not None:
            line.backend, line.queue_ms = info.backend, info.queue_ms
            line.compute_ms = info.compute_ms
        LOG.add(line)
