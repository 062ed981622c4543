"""What every request passes: its id, origin and key, the drain, metrics and the log."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from transom.errors import DrainingError, Error, ForbiddenError, OverloadedError, UnauthorizedError
from transom_service.http.open_inference import explain_at
from transom_service.http.origins import Origins
from transom_service.http.routes.pages import ENDPOINTS as PAGES
from transom_service.inference.callers import ANYONE
from transom_service.inference.records import RequestIds, keep
from transom_service.inference.service import TRY_ANOTHER, Service
from transom_service.telemetry.metrics import NO_ROUTE
from transom_service.telemetry.record import LONGEST_PATH, Record

PAST_LIMIT = "transom.past_limit"
"""In the state of a request whose connection is one too many: the limit."""

_PROBES = frozenset(("/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"))
_OPEN_PATHS = _PROBES | {page.path for page in PAGES}
_MONITORING = _PROBES | {"/metrics"}
"""These are answered during a drain too, and logged only as debug lines."""
_RUNNING = re.compile(
    r"(GET|HEAD) (?!.*/v1/tensors).*"
    r"|POST /v1/(kernels|graphs)/[^/]+/(run|validate)"
    r"|POST /v2/(models/.+/infer|repository/index)"
)
"""What a key that is limited to running may ask."""


class Gate:
    """Pure ASGI middleware, whose refusals come before any of a body is read."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._origins = Origins(service.settings)
        self._ids = RequestIds()
        self._next: ASGIApp = self._admit
        if origins := service.settings.cors_origins:  # before the key, which no preflight carries
            self._next = CORSMiddleware(
                self._admit,
                origins,
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=["*"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, headers = time.perf_counter(), 0, dict(scope["headers"])
        request_id = self._ids.choose(headers.get(b"x-request-id"))
        service, state = self._service, scope.setdefault("state", {})
        state["service"], state["request_id"] = service, request_id.decode()

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            return send(message)

        task = asyncio.current_task()
        assert task is not None
        service.in_flight.add(task)
        try:
            if refusal := self._origins.refusal(headers, (scope.get("server") or [""])[0]):
                await self._refuse(scope, refusal, send_with_id)
            else:
                await self._next(scope, receive, send_with_id)
        except asyncio.CancelledError:
            if not service.draining:
                raise
            if not status:
                cut_off = DrainingError("the server shut down before this was done", TRY_ANOTHER)
                await self._refuse(scope, cut_off, send_with_id)
        finally:
            service.in_flight.discard(task)
            self._record(scope, status or 500, time.perf_counter() - started)

    def _admit(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        try:
            self._check(scope)
        except Error as refusal:
            return self._refuse(scope, refusal.with_traceback(None), send)
        return self._app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        """Put the `caller` in the scope's state, and raise unless its request may go on."""
        path, caller = scope["path"], ANYONE
        if path not in _OPEN_PATHS:
            authorization = dict(scope["headers"]).get(b"authorization", b"")
            caller = self._service.callers.identify(authorization, (scope.get("client") or [""])[0])
        scope["state"]["caller"] = caller
        if caller.runs_only and not _RUNNING.fullmatch(f"{scope['method']} {path}"):
            raise ForbiddenError(
                f"the key {caller.name} may only run kernels and stored graphs",
                "run a graph by its name or id, since running a file uploads it; "
                "or use a key that is not limited by :run",
            )
        if self._service.draining and path not in _MONITORING:
            raise DrainingError("the server is shutting down", TRY_ANOTHER)
        is_past_limit = PAST_LIMIT in scope["state"] and path not in _MONITORING
        if is_past_limit and not self._service.turns.is_crowded_out(caller.name):
            raise OverloadedError(
                f"the server has its limit of {scope['state'][PAST_LIMIT]:,} busy connections",
                "try again shortly, or raise its max_connections and its limit on open files",
            )

    async def _refuse(self, scope: Scope, error: Error, send: Send) -> None:
        scope["state"]["error"] = error
        reply = explain_at(scope["path"], error)
        if isinstance(error, UnauthorizedError):
            reply = reply.with_headers((b"www-authenticate", b"Bearer"))
        else:
            reply = reply.with_headers((b"connection", b"close"))
        await reply.send(send, self._service.settings.body_timeout_seconds)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        state, path = scope["state"], scope["path"]
        caller = state.get("caller", ANYONE)
        record = Record(
            state["request_id"],
            scope["method"],
            path[:LONGEST_PATH],
            state.get("route", NO_ROUTE),
            scope["headers"],
            (scope.get("client") or [None])[0],
            caller.name if caller.has_key else None,
            status,
            seconds,
            state.get("error"),
            state.get("job"),
        )
        keep(self._service, record, path in _MONITORING)
