"""Storing graphs, asking about them and running them."""

from __future__ import annotations

from transom.errors import Error, MalformedBodyError
from transom.formats.media import declared_format
from transom.graph import backend_support
from transom_service.http import openapi
from transom_service.http.endpoint import Endpoint
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply
from transom_service.http.running import answer_invalid, answer_run, answer_validate
from transom_service.inference.prepare import find_graph
from transom_service.store.graphs import ONNX, Source

_ONNX_TYPES = (ONNX, "application/x-onnx", "application/x-protobuf")


async def add_graph(exchange: Exchange) -> Reply:
    """Check and store a graph or an ONNX model, and get the id by which to run it.

    The id follows from the content, so an upload can be repeated safely.
    """
    model = await exchange.service.library.add_graph(await _read_source(exchange), exchange.lease)
    return exchange.document(model.describe())


async def validate_graph(exchange: Exchange) -> Reply:
    """Say whether a graph would be accepted, with every node that cannot run and why."""
    service, source = exchange.service, await _read_source(exchange)
    try:
        model = await service.library.check_graph(source, exchange.lease)
    except Error as error:
        return answer_invalid(exchange, error)
    backends = await service.off_loop(backend_support, model.graph, service.scheduler)
    return exchange.document({"valid": True, **model.describe(), "backends": backends})


async def list_graphs(exchange: Exchange) -> Reply:
    """List the stored graphs and the named ones."""
    return exchange.document({"graphs": await exchange.service.library.list_graphs()})


async def show_graph(exchange: Exchange) -> Reply:
    """Describe a graph, by its id or name."""
    library = exchange.service.library
    return exchange.document(await library.describe_graph(exchange.path_param("id")))


async def delete_graph(exchange: Exchange) -> Reply:
    """Remove a stored graph that no other uses. The stored tensors that it used stay."""
    library = exchange.service.library
    await library.delete(library.graph_address(exchange.path_param("id")), exchange.lease)
    return Reply([], None, 204)


async def run_graph(exchange: Exchange) -> Reply:
    """Run a graph, by its id or name, as a kernel is run."""
    return await answer_run(exchange, await find_graph(exchange, exchange.path_param("id")))


async def validate_graph_run(exchange: Exchange) -> Reply:
    """Say whether a graph would run on these inputs, and what it would give."""
    return await answer_validate(exchange, await find_graph(exchange, exchange.path_param("id")))


async def _read_source(exchange: Exchange) -> Source:
    content_type = exchange.header(b"content-type")
    is_onnx = content_type.partition(";")[0].strip().lower() in _ONNX_TYPES
    declared = None if is_onnx else declared_format(content_type)
    data = await exchange.read_bytes()
    if not data:
        raise MalformedBodyError(
            "the body is empty", "send a graph; with curl, --data-binary @FILE"
        )
    return Source(data, ONNX) if is_onnx else Source.of(data, declared)


ENDPOINTS = (
    Endpoint("POST", "/v1/graphs/{id}/run", run_graph, openapi.RUN),
    Endpoint("POST", "/v1/graphs/{id}/validate", validate_graph_run, openapi.VALIDATE),
    Endpoint("POST", "/v1/graphs", add_graph, openapi.ADD_GRAPH),
    Endpoint("POST", "/v1/graphs/validate", validate_graph, openapi.VALIDATE_GRAPH),
    Endpoint("GET", "/v1/graphs", list_graphs, openapi.returns("GraphList")),
    Endpoint("GET", "/v1/graphs/{id}", show_graph, openapi.returns("StoredGraph")),
    Endpoint("DELETE", "/v1/graphs/{id}", delete_graph, openapi.DELETE),
)
