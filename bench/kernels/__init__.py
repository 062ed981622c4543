"""The cpu backend beside OpenCV, ONNX Runtime, NumPy and PyTorch.

Everyone fills an output of their own, made beforehand, except where a peer cannot or the case is
named "fresh": there everyone allocates one. A constant operand is constant for the peer too.
"""

from __future__ import annotations

from collections.abc import Iterator

from bench.harness import Case
from bench.kernels import (
    convolutions,
    elementwise,
    functions,
    indexing,
    layers,
    movement,
    products,
    reductions,
    regions,
    transformers,
)


def cases() -> Iterator[Case]:
    for family in (
        elementwise,
        reductions,
        movement,
        products,
        layers,
        convolutions,
        functions,
        indexing,
        regions,
        transformers,
    ):
        yield from family.cases()
