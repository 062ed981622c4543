"""Liveness and readiness. Neither waits for a thread, a device or memory."""

from __future__ import annotations

from transom.errors import OverloadedError
from transom_service import openapi
from transom_service.endpoint import Endpoint
from transom_service.exchange import Exchange
from transom_service.replies import Reply


async def check_liveness(exchange: Exchange) -> Reply:
    """Say that the process answers."""
    return exchange.document({"status": "ok"})


async def check_readiness(exchange: Exchange) -> Reply:
    """Say whether the server should be sent work. Load never fails this."""
    if not exchange.service.ready:
        raise OverloadedError("the devices are warming up", "try again shortly")
    return exchange.document({"status": "ready"})


ENDPOINTS = (
    Endpoint("GET", "/healthz", check_liveness, openapi.returns("Status")),
    Endpoint("GET", "/readyz", check_readiness, openapi.returns("Status")),
)
