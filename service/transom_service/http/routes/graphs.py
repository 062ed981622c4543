"""Storing graphs, asking about them and running them."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from transom.core.ids import is_id
from transom.errors import Error, InvalidParamsError, MalformedBodyError, UnknownFieldError, quote
from transom.formats import multipart
from transom.formats.bodies import read_document
from transom.formats.media import Format, declared_format
from transom.graph import OnnxFiles, backend_support
from transom.graph.onnx_files import data_file_names
from transom.ops.params import match_names
from transom_service.http import openapi, paging
from transom_service.http.endpoint import Endpoint, check_query
from transom_service.http.exchange import Exchange
from transom_service.http.replies import Reply
from transom_service.http.running import answer_invalid, answer_run, answer_validate
from transom_service.inference.prepare import find_graph
from transom_service.store.addresses import Address
from transom_service.store.graphs import ONNX, GraphFile, Model

_ONNX_TYPES = (ONNX, "application/x-onnx", "application/x-protobuf")
_FORM_HINT = (
    "name the ONNX file model, and each data file as the model does: "
    "curl -F model=@model.onnx -F model.onnx.data=@model.onnx.data"
)
_BINDING_HINT = (
    'send {"id": ID}, with the 64 hex digits of an upload; '
    "to upload and name at once, POST the file to /v1/graphs?name=NAME"
)
_UPLOAD_KEYS = ("name",)


class _Upload(NamedTuple):
    source: GraphFile
    fields: Sequence[tuple[str, str]] = ()
    """A form's text fields, which count as query keys."""


async def add_graph(exchange: Exchange) -> Reply:
    """Check and store a graph or an ONNX model, and get the id by which to run it.

    A model with external data comes as a form: the part `model`, and a part for each data file.
    The id follows from the content, so an upload can be repeated safely.
    With `name`, in the query or the form, that name is then bound to it, as by a PUT.
    """
    service, query = exchange.service, exchange.query()
    if (name := dict(query).get("name")) is not None:
        service.names.check(name)  # before the body is read
    source, fields = await _read_upload(exchange, _UPLOAD_KEYS)
    check_query([*query, *fields], _UPLOAD_KEYS)
    name = dict(fields).get("name", name)
    model = await _read_model(exchange, source)
    if name is not None:
        service.names.check(name, model)
    model = await service.library.add_graph(model, source, exchange.lease)
    if name is None:
        return exchange.document(model.describe())
    return await _bind(exchange, name, model)


async def bind_name(exchange: Exchange) -> Reply:
    """Bind a name to a stored graph, or move it to another.

    Each worker runs the former graph until it has the new one warm, so no request fails.
    """
    name = exchange.path_param("id")
    exchange.service.names.check(name)
    try:
        body, lease = await exchange.read_body(), exchange.lease
        document = await exchange.compute(lambda: read_document(body, lease)) if body.data else None
    except Error as error:
        if error.status in (400, 413, 415):  # most likely it is the model itself
            error.hint = _BINDING_HINT
        raise
    graph_id = match_names("field", ["id"], document).get("id") if type(document) is dict else None
    if not isinstance(graph_id, str) or not is_id(graph_id.lower()):
        raise InvalidParamsError("the body gives no graph's id", _BINDING_HINT)
    return await _bind(exchange, name, graph_id.lower())


async def list_names(exchange: Exchange) -> Reply:
    """List the names in order, each with its graph and whether the answering worker has it warm."""
    names, page = exchange.service.names, paging.Page.of(dict(exchange.query()))
    await names.refresh()
    rows = [
        {key: value for key, value in each._asdict().items() if value}
        for each in names.states()
        if each.name > page.after
    ]
    return exchange.document(page.document("names", rows, "name"))


async def validate_graph(exchange: Exchange) -> Reply:
    """Say whether a graph would be accepted, with every node that cannot run and why."""
    service, source = exchange.service, (await _read_upload(exchange)).source
    exchange.limit_time()
    try:
        model = await _read_model(exchange, source)
    except Error as error:
        return answer_invalid(exchange, error)
    support = functools.partial(backend_support, model.graph, service.scheduler)
    backends = await exchange.compute(support, heavy=True)
    return exchange.document({"valid": True, **model.describe(), "backends": backends})


async def list_graphs(exchange: Exchange) -> Reply:
    """List the graphs in order of id: all of them, unless `limit` is given."""
    service, page = exchange.service, paging.Page.of(dict(exchange.query()))
    rows = await service.library.list_graphs(page.after, page.wanted)
    await service.names.refresh()
    names = service.names.by_graph()
    rows = [{**row, "names": names[row["id"]]} if row["id"] in names else row for row in rows]
    return exchange.document(page.document("graphs", [_shown(exchange, r) for r in rows], "id"))


async def show_graph(exchange: Exchange) -> Reply:
    """Describe a graph, by its id or name."""
    described = await exchange.service.names.describe(exchange.path_param("id"))
    return exchange.document(_shown(exchange, described))


async def delete_graph(exchange: Exchange) -> Reply:
    """Remove a name, whose graph stays; or by its id, a graph that no name or other graph uses."""
    service, id_or_name = exchange.service, exchange.path_param("id")
    if is_id(id_or_name.lower()):
        await service.library.delete(Address("graph", id_or_name.lower()), exchange.lease)
    else:
        await service.names.unbind(id_or_name)
    return Reply([], None, 204)


async def run_graph(exchange: Exchange) -> Reply:
    """Run a graph, by its id or name, as a kernel is run."""
    return await answer_run(exchange, await find_graph(exchange, exchange.path_param("id")))


async def validate_graph_run(exchange: Exchange) -> Reply:
    """Say whether a graph would run on these inputs, and what it would give."""
    return await answer_validate(exchange, await find_graph(exchange, exchange.path_param("id")))


def _shown(exchange: Exchange, graph: dict[str, Any]) -> dict[str, Any]:
    """Whoever knows a tensor's id can read it through a kernel, so a limited key learns none."""
    if exchange.caller.runs_only:
        return {key: value for key, value in graph.items() if key != "uses"}
    return graph


async def _bind(exchange: Exchange, name: str, graph: str | Model) -> Reply:
    model, previous = await exchange.service.names.bind(name, graph, exchange.lease)
    moved: dict[str, Any] = {"previous": previous} if previous else {}
    return exchange.document({**model.describe(), "name": name, **moved})


async def _read_upload(exchange: Exchange, keys: Collection[str] = ()) -> _Upload:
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
        read = functools.partial(_read_form, exchange, data, content_type, keys)
        upload = await exchange.compute(read, heavy=True)
    else:
        upload = _Upload(GraphFile(data, ONNX) if is_onnx else GraphFile.of(data, declared))
    if upload.source.format == ONNX:
        exchange.check_model_size(len(data), exchange.service.settings.largest_model_bytes)
    else:
        exchange.lease.check_size(len(data), f"the body of {len(data):,} bytes")
    return upload


async def _read_model(exchange: Exchange, source: GraphFile) -> Model:
    """A few bytes may wrap a large stored graph, so this takes its turn among the callers."""
    read = functools.partial(exchange.service.library.read_model, source, exchange.lease)
    return await exchange.compute(read, heavy=True)


def _read_form(
    exchange: Exchange, body: memoryview, content_type: str, keys: Collection[str]
) -> _Upload:
    """Every data file is a part of the id, so none may come that the model does not name."""
    parts: dict[str, multipart.Part] = {}
    for part in multipart.decode(body, content_type):
        if parts.setdefault(part.name, part) is not part:
            raise MalformedBodyError(
                f"the form has two parts called {quote(part.name)}", _FORM_HINT
            )
    if "model" not in parts:
        raise MalformedBodyError("the form has no part called model", _FORM_HINT)
    model, lease = parts.pop("model").content, exchange.lease
    max_nodes = exchange.service.settings.max_graph_nodes
    named = data_file_names(model, max_nodes, lease.reserve) if parts else []
    files = {name: parts.pop(name).content for name in named if name in parts}
    for name, part in parts.items():
        if name not in keys or part.is_file:
            known = ", ".join(["model", *(f"{key} (as text)" for key in keys), *named[:20]])
            raise UnknownFieldError(
                f"the model has no use for the form's part {quote(name)}", f"send only {known}"
            )
    fields = [(name, part.text(lease)) for name, part in parts.items()]
    return _Upload(GraphFile.of_onnx(OnnxFiles(model, files)), fields)


ENDPOINTS = (
    Endpoint("POST", "/v1/graphs/{id}/run", run_graph, openapi.RUN, query=None),
    Endpoint("POST", "/v1/graphs/{id}/validate", validate_graph_run, openapi.VALIDATE, query=None),
    Endpoint("POST", "/v1/graphs", add_graph, openapi.ADD_GRAPH, query=_UPLOAD_KEYS),
    Endpoint("POST", "/v1/graphs/validate", validate_graph, openapi.VALIDATE_GRAPH),
    Endpoint("GET", "/v1/graphs", list_graphs, openapi.lists("GraphList"), query=paging.QUERY),
    Endpoint("GET", "/v1/names", list_names, openapi.lists("NameList"), query=paging.QUERY),
    Endpoint("PUT", "/v1/graphs/{id}", bind_name, openapi.BIND_NAME),
    Endpoint("GET", "/v1/graphs/{id}", show_graph, openapi.returns("StoredGraph")),
    Endpoint("DELETE", "/v1/graphs/{id}", delete_graph, openapi.DELETE),
)
