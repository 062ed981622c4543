"""Listing, naming and deleting what a server stores."""

from __future__ import annotations

from typing import Any

import msgspec

from transom.formats.tensors import Ref
from transom.graph import Graph
from transom_client.calls import StoredTensor
from transom_client.graphs import GraphHandle
from transom_client.wire import Message, Session, Steps, path_of

_PAGE = 1000


def tensors(session: Session) -> Steps[list[dict[str, Any]]]:
    """Every stored tensor's `id`, `dtype`, `shape` and `bytes`."""
    return _list(session, "tensors")


def graphs(session: Session) -> Steps[list[dict[str, Any]]]:
    """Every graph's `id`, `inputs`, `outputs`, `names` and `uses`."""
    return _list(session, "graphs")


def names(session: Session) -> Steps[list[dict[str, Any]]]:
    """Every `name`, with its graph's `id` and its `state` in the worker that answers."""
    return _list(session, "names")


def set_name(session: Session, name: str, graph: GraphHandle | Graph | str) -> Steps[str | None]:
    """Bind a name to a stored graph, or move it there. Returns the id that it had, if any."""
    graph_id = graph if isinstance(graph, str) else (yield from _id_of(graph))
    body = msgspec.msgpack.encode({"id": graph_id})
    reply = yield from session.ask(Message("PUT", path_of("graphs", name), [body]))
    previous: str | None = reply.get("previous")
    return previous


def delete_graph(session: Session, graph: GraphHandle | Graph | str) -> Steps[None]:
    """Delete a graph; or, given a name, only that name."""
    id_or_name = graph if isinstance(graph, str) else (yield from _id_of(graph))
    yield from session.ask(Message("DELETE", path_of("graphs", id_or_name)))


def delete_tensor(session: Session, tensor: StoredTensor | Ref | str) -> Steps[None]:
    """Delete a stored tensor that no graph uses."""
    tensor_id = tensor if isinstance(tensor, str) else tensor.id
    yield from session.ask(Message("DELETE", path_of("tensors", tensor_id)))


def _id_of(graph: GraphHandle | Graph) -> Steps[str]:
    if isinstance(graph, GraphHandle) and not graph._is_open:
        yield from graph._open()
    return graph.id


def _list(session: Session, kind: str) -> Steps[list[dict[str, Any]]]:
    rows, after = [], ""
    while True:
        page = yield from session.ask(Message("GET", f"/v1/{kind}?limit={_PAGE}&after={after}"))
        rows += page[kind]
        if not (after := page.get("next", "")):
            return rows
