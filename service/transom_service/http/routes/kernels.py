"""Running kernels, and asking about them and the devices first."""

from __future__ import annotations

from transom.api.describe import describe_kernel, summarise_kernels
from transom.ops.registry import find_kernel
from transom_service.http import openapi
from transom_service.http.endpoint import Endpoint
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply
from transom_service.http.running import answer_run, answer_validate


async def run_kernel(exchange: Exchange) -> Reply:
    """Run a kernel."""
    return await answer_run(exchange, find_kernel(exchange.path_param("name")))


async def validate_kernel(exchange: Exchange) -> Reply:
    """Say whether a request would run, and what it would give.

    The body is run's, and specs may stand for the tensors.
    """
    return await answer_validate(exchange, find_kernel(exchange.path_param("name")))


async def list_kernels(exchange: Exchange) -> Reply:
    """List the kernels, with the backends that run them here."""
    service = exchange.service
    return exchange.document(await service.off_loop(summarise_kernels, service.scheduler))


async def show_kernel(exchange: Exchange) -> Reply:
    """Describe a kernel: its inputs, params, types and an example."""
    service, kernel = exchange.service, find_kernel(exchange.path_param("name"))
    return exchange.document(await service.off_loop(describe_kernel, service.scheduler, kernel))


async def list_devices(exchange: Exchange) -> Reply:
    """List the devices, and say why any backend has none."""
    service = exchange.service
    return exchange.document(await service.off_loop(service.scheduler.pool.describe))


ENDPOINTS = (
    Endpoint("POST", "/v1/kernels/{name}/run", run_kernel, openapi.RUN, query=None),
    Endpoint("POST", "/v1/kernels/{name}/validate", validate_kernel, openapi.VALIDATE, query=None),
    Endpoint("GET", "/v1/kernels", list_kernels, openapi.returns("KernelList")),
    Endpoint("GET", "/v1/kernels/{name}", show_kernel, openapi.returns("Kernel")),
    Endpoint("GET", "/v1/devices", list_devices, openapi.returns("DeviceList")),
)
