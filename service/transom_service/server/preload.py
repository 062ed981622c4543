"""What requests would import on first use. That stalls, and fails without a descriptor."""

from __future__ import annotations

import codecs
import contextlib
import importlib

from PIL import Image

_CODECS = (
    "cp437",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "utf-32-le",
    "utf-32-be",
)


def preload() -> None:
    with contextlib.suppress(ImportError):  # onnx is an extra
        importlib.import_module("transom.graph.onnx.convert")
    for codec in _CODECS:
        codecs.lookup(codec)
    Image.init()
