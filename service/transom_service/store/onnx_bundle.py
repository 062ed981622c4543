"""A model and its external data as one run of bytes, as docs/storage.md lays it out."""

from __future__ import annotations

import itertools
import json

from transom.core import mapped
from transom.formats.allowance import Pieces
from transom.graph import OnnxFiles

_MAGIC = b"transom onnx 1\n"
"""No protobuf starts so."""


def join(files: OnnxFiles) -> Pieces:
    """The bytes behind the model's id. They must never change."""
    if not files.data:
        return [files.model]
    named = [("", files.model), *sorted(files.data.items())]
    index = json.dumps([[name, len(data)] for name, data in named], separators=(",", ":"))
    return [_MAGIC + index.encode() + b"\n", *(data for _, data in named)]


def split(joined: memoryview) -> OnnxFiles:
    """The caller has checked `joined` against its checksum."""
    if joined[: len(_MAGIC)] != _MAGIC:
        return OnnxFiles(joined)
    start = mapped.find(joined, b"\n", len(_MAGIC)) + 1
    names, sizes = zip(*json.loads(bytes(joined[len(_MAGIC) : start])), strict=True)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=start))
    model, *data = (joined[low:high] for low, high in bounds)
    return OnnxFiles(model, dict(zip(names[1:], data, strict=True)))
