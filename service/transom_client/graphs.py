"""Graphs on a server."""

from __future__ import annotations

import errno
import os
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from transom.core.request import Request
from transom.core.spec import Spec
from transom.core.tensor import Booleans, Tensor
from transom.errors import Error, InvalidParamsError, UnknownGraphError
from transom.formats import msgpack, multipart
from transom.formats.bodies import Body
from transom.graph import Graph
from transom.graph.files import read_graph_file
from transom.graph.graph import graph_request
from transom.runtime.options import parse_options
from transom.runtime.verdict import Verdict
from transom_client import calls
from transom_client.wire import Message, Result, Session, Steps, path_of

Source: TypeAlias = Graph | os.PathLike[str] | str
"""A graph, the path of an ONNX file or a saved graph, or an id or name that the server knows."""


def is_path(source: str) -> bool:
    """Whether a string stands for a file, and not for an id or a name."""
    return os.sep in source or ("." in source and os.path.isfile(source))


def is_onnx_name(source: str) -> bool:
    """Whether a string is a missing file, rather than an unknown name, if it is neither."""
    return source.lower().endswith(".onnx")


class GraphHandle:
    """What a server says of a graph, and the upload to repeat if a server has lost it."""

    id: str
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    previous: str | None = None
    """The id that the upload's name had before, if any."""

    def __init__(self, session: Session, source: Source, name: str | None) -> None:
        self._session = session
        self._path: str | None = None
        self._is_open = False
        self._name = name
        if isinstance(source, Graph):
            self._opening = Message("POST", "/v1/graphs", msgpack.encode_views(source.to_dict()))
        elif not isinstance(source, str) or is_path(source) or (name and is_onnx_name(source)):
            self._opening = _upload(source)
        elif name is not None:
            raise InvalidParamsError("only an upload takes a name", "use set_name(name, graph)")
        else:  # a name stays in the path, since a later deployment may give it another graph
            self._path = path_of("graphs", source)
            self._opening = Message("GET", self._path)

    def _open(self) -> Steps[None]:
        message = self._opening
        if self._name is not None and not self._is_open:  # later, it may have been moved on purpose
            query = urllib.parse.urlencode({"name": self._name})
            message = message._replace(path=f"{message.path}?{query}")
        try:
            reply = yield from self._session.ask(message)
        except UnknownGraphError:
            if message.body or not is_onnx_name(message.path):
                raise
            file = urllib.parse.unquote(message.path.rpartition("/")[2])
            raise FileNotFoundError(errno.ENOENT, "No such file, nor graph's name", file) from None
        self.previous = reply.get("previous", self.previous)
        self.id = reply["id"]
        self.inputs = {name: Spec(**fields) for name, fields in reply["inputs"].items()}
        self.outputs = {name: Spec(**fields) for name, fields in reply["outputs"].items()}
        self._path = self._path or f"/v1/graphs/{self.id}"
        self._is_open = True

    def _run(
        self, inputs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> Steps[dict[str, Tensor]]:
        return (yield from self._ask(calls.run_request, _request(inputs, options)))

    def _validate(self, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Steps[Verdict]:
        try:
            request = _request(inputs, options)
        except Error as error:
            return Verdict(False, error=error)
        return (yield from self._ask(calls.validate_request, request))

    def _ask(
        self, send: Callable[[Session, str, Request], Steps[Result]], request: Request
    ) -> Steps[Result]:
        if not self._is_open:
            yield from self._open()
        try:
            return (yield from send(self._session, str(self._path), request))
        except UnknownGraphError:
            if not self._opening.body:
                raise
        yield from self._open()
        return (yield from send(self._session, str(self._path), request))


def _request(inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Request:
    request = graph_request(inputs, options, _read_input)
    parse_options(options)
    return request


def _read_input(value: object) -> Any:
    """Bools are sent as such, since the graph decides what they become."""
    operand = calls.read_operand(value)
    return Booleans(operand) if type(operand) is Tensor and operand._was_bool else operand


def _upload(path: os.PathLike[str] | str) -> Message:
    files = read_graph_file(path)
    if isinstance(files, Body):
        return Message("POST", "/v1/graphs", [files.data], files.format)
    if not files.data:
        return Message("POST", "/v1/graphs", [files.model], "application/onnx")
    form = multipart.encode([("model", files.model), *files.data.items()])
    return Message("POST", "/v1/graphs", *form)
