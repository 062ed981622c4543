"""Routes as plain ASGI: a handler turns an exchange into a reply, or raises."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from starlette.types import Receive, Scope, Send

from transom.errors import (
    BodyTimeoutError,
    Error,
    InvalidParamsError,
    UnknownFieldError,
    quote,
    suggest,
)
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply
from transom_service.inference.records import as_error
from transom_service.inference.service import Service

Handler: TypeAlias = Callable[[Exchange], Awaitable[Reply]]


@dataclass(frozen=True)
class Endpoint:
    """A method and path, and what answers them. The handler's docstring describes it."""

    method: str
    path: str
    handler: Handler
    openapi: Mapping[str, Any] | None = None
    """Its OpenAPI operation, beyond what the path and docstring say; None leaves it out."""
    explain: Callable[[Error], Reply] = Reply.of_problem
    query: Collection[str] | None = ()
    """The keys that its query string may have. None leaves refusing others to the handler."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """For logs and metrics, `scope["state"]` gets `route`, and any `error` or `job`."""
        state = scope["state"]
        service: Service = state["service"]
        state["route"] = self.path
        exchange = Exchange(service, scope, receive)
        try:
            try:
                if turn := service.turns.join(exchange.caller.name):
                    await turn
                if self.query is not None and scope["query_string"]:
                    check_query(exchange.query(), self.query)
                reply = await self.handler(exchange)
            except Exception as failure:
                error = state["error"] = as_error(failure, state["request_id"])
                reply = self.explain(error)
                if isinstance(error, BodyTimeoutError):
                    reply = reply.with_headers((b"connection", b"close"))
            if exchange.negotiated:
                reply = reply.with_headers((b"vary", b"Accept"))
            exchange.lease.release(keep=reply.nbytes)
            await reply.send(send, service.settings.body_timeout_seconds)
        finally:
            exchange.lease.release()
            state["job"] = exchange.ran


def check_query(given: list[tuple[str, str]], known: Collection[str]) -> None:
    values = dict(given)
    for key, value in given:
        if key not in known:
            raise UnknownFieldError(f"unknown query key {quote(key)}", suggest(key, known))
        if value != values[key]:
            raise InvalidParamsError(f"{key} is given twice, differently", "give it once")
