"""The Open Inference Protocol, version 2: every kernel and graph is a model."""

from __future__ import annotations

import functools
from typing import Any

import transom
from transom.core.spec import Spec
from transom.errors import NotFoundError, quote
from transom.graph.kernel import GraphKernel
from transom.ops.kernel import Kernel
from transom_service.http import open_inference
from transom_service.http.endpoint import Endpoint, Handler
from transom_service.http.exchange import Exchange
from transom_service.http.open_inference import HEADER_LENGTH, MODEL_VERSION, datatype_of
from transom_service.http.replies import Reply
from transom_service.http.routes.health import require_readiness
from transom_service.inference.prepare import find_kernel_or_graph, prepare
from transom_service.inference.run import run


async def check_server_live(exchange: Exchange) -> Reply:
    return Reply.of_document({"live": True})


async def check_server_ready(exchange: Exchange) -> Reply:
    require_readiness(exchange.service)
    # The specification names this field `live`, and clients read `ready`.
    return Reply.of_document({"live": True, "ready": True})


async def describe_server(exchange: Exchange) -> Reply:
    extensions = ["binary_tensor_data", "model_configuration", "parameters", "schedule_policy"]
    server = {"name": "transom", "version": transom.__version__, "extensions": extensions}
    return Reply.of_document(server)


async def check_model_ready(exchange: Exchange) -> Reply:
    await _find_model(exchange)
    require_readiness(exchange.service)
    return Reply.of_document({"name": exchange.path_param("name"), "ready": True})


async def describe_model(exchange: Exchange) -> Reply:
    inputs, outputs = (
        [{"name": name, "datatype": datatype, "shape": shape} for name, datatype, shape in ports]
        for ports in _ports(await _find_model(exchange))
    )
    model = {
        "name": exchange.path_param("name"),
        "versions": [MODEL_VERSION],
        "platform": "transom",
    }
    return Reply.of_document({**model, "inputs": inputs, "outputs": outputs})


async def show_model_config(exchange: Exchange) -> Reply:
    inputs, outputs = (
        [{"name": name, "data_type": f"TYPE_{kind}", "dims": shape} for name, kind, shape in ports]
        for ports in _ports(await _find_model(exchange))
    )
    model = {"name": exchange.path_param("name"), "platform": "transom", "max_batch_size": 0}
    return Reply.of_document({**model, "input": inputs, "output": outputs})


async def infer(exchange: Exchange) -> Reply:
    kernel, lease = await _find_model(exchange), exchange.lease
    exchange.admit_job()
    body, header_length = await exchange.read_bytes(), exchange.header(HEADER_LENGTH)
    asked = await exchange.compute(
        functools.partial(open_inference.read_inference, kernel, body, header_length, lease)
    )
    outputs, info = await run(exchange, kernel, await prepare(exchange, kernel, asked.parsed))
    name = exchange.path_param("name")
    reply = await exchange.compute(
        functools.partial(open_inference.write_inference, name, asked, outputs, info, lease)
    )
    timing = b"queue;dur=%.3f, compute;dur=%.3f" % (info.queue_ms, info.compute_ms)
    return reply.with_headers((b"server-timing", timing))


async def _find_model(exchange: Exchange) -> Kernel[Any]:
    version = exchange.scope["path_params"].get("version", MODEL_VERSION)
    if version != MODEL_VERSION:
        raise NotFoundError(f"no model has version {quote(version)}", "use 1, or name no version")
    return await find_kernel_or_graph(exchange, exchange.path_param("name"))


def _ports(kernel: Kernel[Any]) -> list[list[tuple[str, str, list[int]]]]:
    """The inputs and the outputs. A kernel takes many types and ranks, so it shows its first."""
    sides: list[dict[str, Spec]]
    if isinstance(kernel, GraphKernel):
        graph = kernel.structure
        sides = [
            {name: graph.specs[value] for name, value in side.items()}
            for side in (graph.inputs, graph.outputs)
        ]
    else:
        row = kernel.types[0]
        labels = [each.name + ".0" * each.variadic for each in kernel.inputs]
        sides = [
            {name: Spec(dtype.dtype, [None]) for name, dtype in zip(names, dtypes, strict=True)}
            for names, dtypes in ((labels, row.inputs), (kernel.outputs, row.outputs))
        ]
    return [
        [
            (
                name,
                datatype_of(spec.dtype, name in kernel.booleans),
                [-1 if n is None else n for n in spec.shape or ()],
            )
            for name, spec in side.items()
        ]
        for side in sides
    ]


def _endpoint(method: str, path: str, handler: Handler) -> Endpoint:
    return Endpoint(method, f"/v2{path}", handler, explain=open_inference.explain)


ENDPOINTS = (
    *(
        _endpoint(method, model + action, handler)
        for model in ("/models/{name}", "/models/{name}/versions/{version}")
        for method, action, handler in (
            ("POST", "/infer", infer),
            ("GET", "", describe_model),
            ("GET", "/ready", check_model_ready),
            ("GET", "/config", show_model_config),
        )
    ),
    _endpoint("GET", "", describe_server),
    _endpoint("GET", "/health/live", check_server_live),
    _endpoint("GET", "/health/ready", check_server_ready),
)
