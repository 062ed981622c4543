"""Graphs on a server."""

from __future__ import annotations

import os
import urllib.parse
from collections.abc import Mapping
from typing import Any, TypeAlias

from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.errors import UnknownGraphError
from transom.formats import msgpack, multipart
from transom.graph import Graph, OnnxFiles, read_onnx
from transom.graph.graph import graph_request
from transom.runtime.options import parse_options
from transom_client import calls
from transom_client.wire import Message, Session, Steps

Source: TypeAlias = Graph | os.PathLike[str] | str
"""A graph, the path of an ONNX file, or an id or name that the server knows."""


class GraphHandle:
    """What a server says of a graph, and the upload to repeat if a server has lost it."""

    id: str
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]

    def __init__(self, session: Session, source: Source) -> None:
        self._session = session
        self._path: str | None = None
        self._is_open = False
        if isinstance(source, Graph):
            self._opening = Message("POST", "/v1/graphs", msgpack.encode_views(source.to_dict()))
        elif not isinstance(source, str) or source.lower().endswith(".onnx") or os.sep in source:
            self._opening = _upload(read_onnx(source))
        else:  # a name stays in the path, since a later deployment may give it another graph
            self._path = f"/v1/graphs/{urllib.parse.quote(source, safe='')}"
            self._opening = Message("GET", self._path)

    def _open(self) -> Steps[None]:
        reply = yield from self._session.ask(self._opening)
        self.id = reply["id"]
        self.inputs = {name: Spec(**fields) for name, fields in reply["inputs"].items()}
        self.outputs = {name: Spec(**fields) for name, fields in reply["outputs"].items()}
        self._path = self._path or f"/v1/graphs/{self.id}"
        self._is_open = True

    def _run(
        self, inputs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Steps[dict[str, Tensor]]:
        request = graph_request(inputs, options, calls.read_operand)
        parse_options(options)
        if not self._is_open:
            yield from self._open()
        try:
            return (yield from calls.run_request(self._session, f"{self._path}/run", request))
        except UnknownGraphError:
            if not self._opening.body:
                raise
        yield from self._open()
        return (yield from calls.run_request(self._session, f"{self._path}/run", request))


def _upload(files: OnnxFiles) -> Message:
    if not files.data:
        return Message("POST", "/v1/graphs", [files.model], "application/onnx")
    form = multipart.encode([("model", files.model), *files.data.items()])
    return Message("POST", "/v1/graphs", *form)
