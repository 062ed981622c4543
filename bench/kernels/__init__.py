"""The cpu backend beside OpenCV, ONNX Runtime, NumPy and PyTorch.

Everyone fills an output of their own, made beforehand, except where a peer cannot or the case is
named "fresh": there everyone allocates one. A constant operand is constant for the peer too.
"""

from __future__ import annotations

import dataclasses
import importlib
import pkgutil
from collections.abc import Iterator

from bench.harness import Case

_PARITY = 0.95


def cases() -> Iterator[Case]:
    for module in pkgutil.iter_modules(__path__):
        if module.name not in ("common", "photos"):
            for case in importlib.import_module(f"{__name__}.{module.name}").cases():
                yield dataclasses.replace(case, target_if_large=_PARITY)
