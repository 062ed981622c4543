"""Storing graphs, asking about them and running them."""

from __future__ import annotations

from transom.errors import Error, MalformedBodyError, quote
from transom.formats import multipart
from transom.formats.media import Format, declared_format
from transom.graph import OnnxFiles, backend_support
from transom_service.http import openapi
from transom_service.http.endpoint import Endpoint
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply
from transom_service.http.running import answer_invalid, answer_run, answer_validate
from transom_service.inference.prepare import find_graph
from transom_service.store.graphs import ONNX, GraphFile

_ONNX_TYPES = (ONNX, "application/x-onnx", "application/x-protobuf")
_FORM_HINT = (
    "name the ONNX file model, and each data file as the model does: "
    "curl -F model=@model.onnx -F model.onnx.data=@model.onnx.data"
)


async def add_graph(exchange: Exchange) -> Reply:
    """Check and store a graph or an ONNX model, and get the id by which to run it.

    A model with external data comes as a form: the part `model`, and a part for each data file.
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


async def _read_source(exchange: Exchange) -> GraphFile:
    content_type = exchange.header(b"content-type")
    is_onnx = content_type.partition(";")[0].strip().lower() in _ONNX_TYPES
    declared = None if is_onnx else declared_format(content_type)
    may_be_onnx = declared in (None, Format.MULTIPART)
    data = await (exchange.read_model_bytes() if may_be_onnx else exchange.read_bytes())
    if not data:
        raise MalformedBodyError(
            "the body is empty", "send a graph; with curl, --data-binary @FILE"
        )
    if declared is Format.MULTIPART:
        source = await exchange.service.off_loop(_read_form, data, content_type)
    else:
        source = GraphFile(data, ONNX) if is_onnx else GraphFile.of(data, declared)
    if source.format == ONNX:
        exchange.check_model_size(len(data), exchange.service.settings.largest_model_bytes)
    else:
        exchange.lease.check_size(len(data), f"the body of {len(data):,} bytes")
    return source


def _read_form(body: memoryview, content_type: str) -> GraphFile:
    parts = multipart.decode(body, content_type)
    model = next((part for part in parts if part.name == "model"), None)
    if model is None:
        raise MalformedBodyError("the form has no part called model", _FORM_HINT)
    files: dict[str, memoryview] = {}
    for name, _, content in (part for part in parts if part is not model):
        if name in files:
            raise MalformedBodyError(f"the form has two parts called {quote(name)}", _FORM_HINT)
        files[name] = content
    return GraphFile.of_onnx(OnnxFiles(model.content, files))


ENDPOINTS = (
    Endpoint("POST", "/v1/graphs/{id}/run", run_graph, openapi.RUN),
    Endpoint("POST", "/v1/graphs/{id}/validate", validate_graph_run, openapi.VALIDATE),
    Endpoint("POST", "/v1/graphs", add_graph, openapi.ADD_GRAPH),
    Endpoint("POST", "/v1/graphs/validate", validate_graph, openapi.VALIDATE_GRAPH),
    Endpoint("GET", "/v1/graphs", list_graphs, openapi.returns("GraphList")),
    Endpoint("GET", "/v1/graphs/{id}", show_graph, openapi.returns("StoredGraph")),
    Endpoint("DELETE", "/v1/graphs/{id}", delete_graph, openapi.DELETE),
)
