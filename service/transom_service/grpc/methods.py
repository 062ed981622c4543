"""The methods: each turns a call into its reply's bytes, or raises."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from transom.errors import NotFoundError, UnknownGraphError, UnknownKernelError
from transom.ops.kernel import Kernel
from transom_service.grpc.call import Call
from transom_service.grpc.messages import encode, read_message, write_answer
from transom_service.inference import open_inference
from transom_service.inference.service import Service

Method: TypeAlias = Callable[[Call], Awaitable[bytes]]


async def check_server_live(call: Call) -> bytes:
    return encode("ServerLiveResponse", {"live": True})


async def check_server_ready(call: Call) -> bytes:
    return encode("ServerReadyResponse", {"ready": _is_ready(call.service)})


async def check_health(call: Call) -> bytes:
    status = "SERVING" if _is_ready(call.service) else "NOT_SERVING"
    return encode("HealthCheckResponse", {"status": status})


async def describe_server(call: Call) -> bytes:
    return encode("ServerMetadataResponse", open_inference.SERVER)


async def list_models(call: Call) -> bytes:
    only_ready = (await call.read("RepositoryIndexRequest")).ready
    models = open_inference.list_models(call.service, only_ready)
    return encode("RepositoryIndexResponse", {"models": models})


async def check_model_ready(call: Call) -> bytes:
    try:
        await _find_model(call)
    except (NotFoundError, UnknownGraphError, UnknownKernelError):  # as Triton's clients expect
        return encode("ModelReadyResponse", {"ready": False})
    return encode("ModelReadyResponse", {"ready": _is_ready(call.service)})


async def describe_model(call: Call) -> bytes:
    return encode("ModelMetadataResponse", open_inference.describe_model(*await _find_model(call)))


async def show_model_config(call: Call) -> bytes:
    config = open_inference.describe_config(*await _find_model(call))
    return encode("ModelConfigResponse", {"config": config})


async def infer(call: Call) -> bytes:
    call.admit_job()
    data = await call.read_bytes()
    name, version, message = await call.compute(lambda: read_message(data, call.lease))
    call.model_name = name
    kernel = await open_inference.find_model(call, name, version)
    answer = await open_inference.infer(call, name, kernel, lambda: message, binary=True)
    return await call.compute(lambda: write_answer(answer, call.lease))


async def _find_model(call: Call) -> tuple[str, Kernel[Any]]:
    asked = await call.read("ModelRequest")
    call.model_name = asked.name
    return asked.name, await open_inference.find_model(call, asked.name, asked.version)


def _is_ready(service: Service) -> bool:
    return service.ready and not service.draining


_SERVICE = "/inference.GRPCInferenceService"
PROBES: dict[str, Method] = {
    f"{_SERVICE}/ServerLive": check_server_live,
    f"{_SERVICE}/ServerReady": check_server_ready,
    "/grpc.health.v1.Health/Check": check_health,
}
"""These need no key."""
METHODS: dict[str, Method] = {
    f"{_SERVICE}/ModelInfer": infer,
    f"{_SERVICE}/ModelReady": check_model_ready,
    f"{_SERVICE}/ModelMetadata": describe_model,
    f"{_SERVICE}/ModelConfig": show_model_config,
    f"{_SERVICE}/ServerMetadata": describe_server,
    f"{_SERVICE}/RepositoryIndex": list_models,
    **PROBES,
}
"""None changes the store, so a key that is limited to running may call them all."""
