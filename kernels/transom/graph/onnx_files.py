"""ONNX files. The `onnx` package is imported only once one is read."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

from transom.errors import UnsupportedModelError
from transom.graph.graph import Graph
from transom.graph.structure import MAX_NODES

_EXTERNAL_DATA_KEY = b"\x0a\x08location"
"""How the entry that names a tensor's file starts. Without it a file is complete."""


def load_onnx(path: str | os.PathLike[str]) -> Graph:
    """The graph of an ONNX file, with any weights that lie in files beside it.

    `UnsupportedModelError` lists, under `nodes`, everything that cannot be imported.
    """
    return import_onnx(read_onnx(path))


def read_onnx(path: str | os.PathLike[str], max_nodes: int = MAX_NODES) -> bytes:
    """An ONNX file's bytes, made self-contained if its weights lie in files beside it."""
    data = Path(path).read_bytes()
    if _EXTERNAL_DATA_KEY not in data:
        return data
    _require_onnx()
    from transom.graph.onnx.reading import inline_external_data

    return inline_external_data(data, Path(path).parent, max_nodes)


def import_onnx(
    data: bytes | memoryview,
    max_nodes: int = MAX_NODES,
    reserve: Callable[[int], None] = lambda nbytes: None,
) -> Graph:
    """The graph of a self-contained ONNX file. This opens no file, whatever the model says.

    `reserve` hears beforehand of memory that is out of proportion to the file's size.
    """
    _require_onnx()
    from transom.graph.onnx.convert import convert
    from transom.graph.onnx.reading import read_model

    return convert(read_model(bytes(data), max_nodes, reserve), max_nodes)


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedModelError(
            "reading ONNX needs the onnx package", "install transom with its onnx extra"
        )
