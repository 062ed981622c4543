"""The FastAPI application."""

from __future__ import annotations

import functools

from fastapi import FastAPI, Request, Response
from starlette.routing import Match, Route

from transom.errors import Error, MethodNotAllowedError, NotFoundError, quote, suggest
from transom.runtime.scheduler import Scheduler
from transom_service.http.gate import Gate
from transom_service.http.open_inference import explain_at
from transom_service.http.openapi import describe_api
from transom_service.http.routes import ENDPOINTS
from transom_service.http.shortcut import Shortcut
from transom_service.inference.service import Service
from transom_service.run_directory import RunDirectory
from transom_service.settings import Settings


def create_app(
    settings: Settings | None = None,
    scheduler: Scheduler | None = None,
    directory: RunDirectory | None = None,
) -> FastAPI:
    """The application, with settings from the environment unless they are given."""
    service = Service(settings or Settings(), scheduler, directory)
    routes = [Route(each.path, each, methods=[each.method]) for each in ENDPOINTS]
    app = FastAPI(
        title="transom",
        routes=[*routes],
        lifespan=lambda _: service.running(),
        exception_handlers={404: _no_such_path, 405: _no_such_method},
        redirect_slashes=False,  # curl would print nothing, and behind TLS it would name http://
        openapi_url=None,  # it is among the endpoints
        docs_url=None,  # FastAPI's own pages load scripts from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # the gate has its own
    )
    app.state.service = service
    app.openapi = functools.cache(lambda: describe_api(ENDPOINTS))  # type: ignore[method-assign]
    app.middleware_stack = Gate(Shortcut(app.build_middleware_stack(), routes), service)
    return app


async def _no_such_path(request: Request, _: Exception) -> Response:
    path = request.scope["path"]
    hint = suggest(path, [each.path for each in ENDPOINTS])
    if path.startswith("/v1/names/"):
        hint = "a name is read, bound, run and deleted at /v1/graphs/NAME"
    return _problem(request, NotFoundError(f"no route has the path {quote(path)}", hint))


async def _no_such_method(request: Request, _: Exception) -> Response:
    matching = [r for r in request.app.routes if r.matches(request.scope)[0] is not Match.NONE]
    allowed = ", ".join(sorted({method for route in matching for method in route.methods}))
    error = MethodNotAllowedError(f"this route does not take {request.method}", f"use {allowed}")
    return _problem(request, error, Allow=allowed)


def _problem(request: Request, error: Error, **headers: str) -> Response:
    request.state.error = error
    reply = explain_at(request.scope["path"], error)
    return Response(b"".join(reply.pieces), reply.status, headers, reply.media_type)
