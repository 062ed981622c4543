"""Liveness and readiness, which wait for no thread, device or memory; and metrics."""

from __future__ import annotations

from transom_service.http import openapi
from transom_service.http.endpoint import Endpoint
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply


async def check_liveness(exchange: Exchange) -> Reply:
    """Say that the process answers."""
    return exchange.document({"status": "ok"})


async def check_readiness(exchange: Exchange) -> Reply:
    """Say whether the server should be sent work. Load never fails this."""
    exchange.service.require_readiness()
    return exchange.document({"status": "ready"})


async def show_metrics(exchange: Exchange) -> Reply:
    """Give the metrics of all workers, in Prometheus's text format."""
    service = exchange.service
    service.update_gauges()
    text = await service.off_loop(service.metrics.render)
    return Reply([text], "text/plain; version=0.0.4; charset=utf-8")


ENDPOINTS = (
    Endpoint("GET", "/healthz", check_liveness, openapi.returns("Status")),
    Endpoint("GET", "/readyz", check_readiness, openapi.returns("Status")),
    Endpoint("GET", "/metrics", show_metrics, openapi.TEXT),
)
