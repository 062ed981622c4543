"""Takes a request straight to its endpoint, which is looked up once for a method and path."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

_LONGEST_PATH = 256


class Shortcut:
    """Routing, and the layers for handlers' errors, cost a tenth of a small request.

    An endpoint answers its own errors. Whatever matches none goes the long way.
    """

    def __init__(self, app: ASGIApp, routes: Sequence[Route]) -> None:
        self._app, self._routes = app, routes
        self._find = functools.lru_cache(1024)(self._match)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        is_plain = scope["type"] == "http" and not scope.get("root_path")
        if is_plain and len(scope["path"]) <= _LONGEST_PATH:
            app, scope["path_params"] = self._find(scope["method"], scope["path"])
        await app(scope, receive, send)

    def _match(self, method: str, path: str) -> tuple[ASGIApp, dict[str, Any]]:
        for route in self._routes:
            if method in (route.methods or ()) and (match := route.path_regex.match(path)):
                return route.app, match.groupdict()
        return self._app, {}
