"""The Open Inference Protocol's routes."""

from __future__ import annotations

import functools
from typing import Any

from transom.errors import MalformedBodyError
from transom.formats import json
from transom.ops.kernel import Kernel
from transom_service.http.endpoint import Endpoint, Handler
from transom_service.http.exchange import Exchange
from transom_service.http.open_inference import HEADER_LENGTH, explain, read_message, write_answer
from transom_service.http.replies import Reply
from transom_service.inference import open_inference


async def check_server_live(exchange: Exchange) -> Reply:
    return Reply.of_document({"live": True})


async def check_server_ready(exchange: Exchange) -> Reply:
    exchange.service.require_readiness()
    # The specification names this field `live`, and clients read `ready`.
    return Reply.of_document({"live": True, "ready": True})


async def describe_server(exchange: Exchange) -> Reply:
    return Reply.of_document(open_inference.SERVER)


async def list_models(exchange: Exchange) -> Reply:
    body = await exchange.read_bytes()
    asked = await exchange.compute(lambda: json.decode(body, exchange.lease)) if body else {}
    if not isinstance(asked, dict):
        raise MalformedBodyError("the body is no JSON object", 'send {"ready": true}, or nothing')
    return Reply.of_document(open_inference.list_models(exchange.service, bool(asked.get("ready"))))


async def check_model_ready(exchange: Exchange) -> Reply:
    name, _ = await _find_model(exchange)
    exchange.service.require_readiness()
    return Reply.of_document({"name": name, "ready": True})


async def describe_model(exchange: Exchange) -> Reply:
    return Reply.of_document(open_inference.describe_model(*await _find_model(exchange)))


async def show_model_config(exchange: Exchange) -> Reply:
    return Reply.of_document(open_inference.describe_config(*await _find_model(exchange)))


async def infer(exchange: Exchange) -> Reply:
    (name, kernel), lease = await _find_model(exchange), exchange.lease
    exchange.admit_job()
    body, header_length = await exchange.read_bytes(), exchange.header(HEADER_LENGTH)
    read = functools.partial(read_message, body, header_length, lease)
    answer = await open_inference.infer(exchange, name, kernel, read, binary=False)
    reply = await exchange.compute(lambda: write_answer(answer, lease))
    timing = b"queue;dur=%.3f, compute;dur=%.3f" % (answer.info.queue_ms, answer.info.compute_ms)
    return reply.with_headers((b"server-timing", timing))


async def _find_model(exchange: Exchange) -> tuple[str, Kernel[Any]]:
    name, version = exchange.path_param("name"), exchange.scope["path_params"].get("version", "")
    return name, await open_inference.find_model(exchange, name, version)


def _endpoint(method: str, path: str, handler: Handler) -> Endpoint:
    return Endpoint(method, f"/v2{path}", handler, explain=explain)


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
    _endpoint("POST", "/repository/index", list_models),
    _endpoint("GET", "/health/live", check_server_live),
    _endpoint("GET", "/health/ready", check_server_ready),
)
