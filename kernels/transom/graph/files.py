"""Reading a graph from a file, whether it was saved here or is an ONNX model."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from transom.errors import MalformedBodyError
from transom.formats.allowance import Allowance
from transom.formats.bodies import Body, read_document
from transom.formats.media import Format
from transom.graph.graph import Graph
from transom.graph.onnx_files import OnnxFiles, copy_file, import_onnx, with_data_files
from transom.graph.parsing import parse_graph
from transom.graph.structure import MAX_NODES

ONNX_START = b"\x08"
"""Its first field, the IR version; no JSON or msgpack map starts so."""


def load_graph(path: str | os.PathLike[str]) -> Graph:
    """The graph of a file that `Graph.save` wrote, of any other description, or of an ONNX file."""
    content = read_graph_file(path)
    if isinstance(content, OnnxFiles):
        return import_onnx(content)
    return parse_graph(read_description(content, Allowance.unlimited()))


def read_description(body: Body, allowance: Allowance) -> Any:
    """The plain values of what is given as a graph, and is not ONNX."""
    if body.format not in (Format.JSON, Format.MSGPACK):
        raise MalformedBodyError(
            f"this is {body.format}, not a graph",
            "give an ONNX file, or a graph in msgpack or JSON; a tensor is stored at /v1/tensors",
        )
    return read_document(body, allowance)


def read_graph_file(path: str | os.PathLike[str], max_nodes: int = MAX_NODES) -> OnnxFiles | Body:
    """A private copy of an ONNX file with its external data, or of a description."""
    data = copy_file(file := Path(path))
    if data[:1] == ONNX_START or file.suffix.lower() == ".onnx":
        return with_data_files(data, file, max_nodes)
    return Body.of(data)
