"""The cpu backend beside OpenCV, ONNX Runtime, NumPy and PyTorch.

Everyone fills an output of their own, made beforehand, except where a peer cannot or the case is
named "fresh": there everyone allocates one. A constant operand is constant for the peer too.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator

from bench.harness import Case


def cases() -> Iterator[Case]:
    for module in pkgutil.iter_modules(__path__):
        if module.name not in ("common", "photos"):
            yield from importlib.import_module(f"{__name__}.{module.name}").cases()
