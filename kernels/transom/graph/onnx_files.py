"""ONNX files. The `onnx` package is imported only once one is read."""

from __future__ import annotations

import importlib.util
import mmap
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from transom.core import mapped, progress
from transom.errors import MalformedBodyError, UnsupportedModelError, quote
from transom.graph.graph import Graph
from transom.graph.structure import MAX_NODES

_EXTERNAL_DATA_KEY = b"\x0a\x08location"
"""How the entry that names a tensor's file starts. Without it a file is complete."""


class OnnxFiles(NamedTuple):
    """A model's bytes, and those of its external data by the locations that it gives them."""

    model: memoryview
    data: Mapping[str, memoryview] = {}


def load_onnx(path: str | os.PathLike[str]) -> Graph:
    """The graph of an ONNX file, with any weights that lie in files beside it.

    `UnsupportedModelError` lists, under `nodes`, everything that cannot be imported.
    """
    return import_onnx(read_onnx(path))


def read_onnx(path: str | os.PathLike[str], max_nodes: int = MAX_NODES) -> OnnxFiles:
    """A private copy of an ONNX file and of its external data."""
    return with_data_files(copy_file(Path(path)), Path(path), max_nodes)


def copy_file(path: Path) -> memoryview:
    """A file's bytes, which nothing done to the file afterwards can change."""
    with path.open("rb") as file:
        return _copy(file, path.name, mapped.Spool())


def with_data_files(model: memoryview, path: Path, max_nodes: int) -> OnnxFiles:
    """The model that was read from `path`, with copies of the files beside it that it names."""
    spool, names = mapped.Spool(), data_file_names(model, max_nodes)
    return OnnxFiles(model, {name: _copy_beside(path, name, spool) for name in names})


def data_file_names(
    model: memoryview, max_nodes: int, reserve: Callable[[int], None] = lambda nbytes: None
) -> list[str]:
    """The files in which the model keeps tensors."""
    if mapped.find(model, _EXTERNAL_DATA_KEY) < 0:
        return []
    _require_onnx()
    from transom.graph.onnx.reading import data_locations

    return data_locations(model, max_nodes, reserve)


def import_onnx(
    source: bytes | memoryview | OnnxFiles,
    max_nodes: int = MAX_NODES,
    reserve: Callable[[int], None] = lambda nbytes: None,
) -> Graph:
    """The graph of a model that has been read. This opens no file that the model names.

    `reserve` hears beforehand of the memory that it needs beside the files' own.
    """
    _require_onnx()
    from transom.graph.onnx.convert import convert
    from transom.graph.onnx.reading import read_model

    model, data = source if isinstance(source, OnnxFiles) else OnnxFiles(memoryview(source))
    files = {name: _unchanging(each, reserve) for name, each in data.items()}
    return convert(read_model(_unchanging(model, reserve), files, max_nodes, reserve), max_nodes)


def _unchanging(data: memoryview, reserve: Callable[[int], None]) -> memoryview:
    """A graph may keep views of it, so not of a caller's own buffer or mapped file."""
    if data.readonly and type(data.obj) is not mmap.mmap:
        return data
    reserve(len(data))
    return memoryview(bytes(data))


def _copy_beside(model: Path, name: str, spool: mapped.Spool) -> memoryview:
    try:
        # A download cache links each file to a folder of blobs, so the model's target counts too.
        folders = model.parent.resolve(), model.resolve().parent
        target = (model.parent / name).resolve()
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError("it is not a path within the model's folder")
        if not any(map(target.is_relative_to, folders)):
            raise ValueError("it is a link out of the model's folder")
        with open(os.open(target, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise ValueError("it is not a regular file")
            return _copy(file, name, spool)
    except (OSError, ValueError, RuntimeError) as error:  # the last is a loop of links
        raise UnsupportedModelError(
            f"the model's weights cannot be read from {quote(name)}: "
            f"{getattr(error, 'strerror', error)}",
            "keep the data file that was exported with it in the same folder, as a regular file",
        ) from error


def _copy(file: BinaryIO, name: str, spool: mapped.Spool) -> memoryview:
    before = os.fstat(file.fileno())
    if not stat.S_ISREG(before.st_mode):  # a pipe
        return memoryview(file.read())
    size = before.st_size
    if spool.takes(size):
        chunks = progress.track(mapped.file_chunks(file, size), f"reading {name}", size)
        data = spool.keep(chunks, size)
    else:
        data = memoryview(file.read())
    after = os.fstat(file.fileno())
    if (after.st_size, after.st_mtime_ns) != (size, before.st_mtime_ns):
        raise MalformedBodyError(
            f"{quote(name)} changed while it was read", "load it once it has been written"
        )
    return data


def _require_onnx() -> None:
    if importlib.util.find_spec("onnx") is None:
        raise UnsupportedModelError(
            "reading ONNX needs the onnx package", "install transom with its onnx extra"
        )
