"""Which kernel runs a matrix product, by the device's path and the product's shape."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from transom.backends.opencl.layout import ceil_div
from transom.backends.opencl.script import Script
from transom.backends.opencl.source import Kernel
from transom.backends.opencl.traits import Traits

_ITEMS_PER_ROW = 4
"""In `product_tiles.cl`."""


class Tiling(NamedTuple):
    kernel: Kernel
    rows: int
    columns: int = 64
    reads_unsigned: bool = False
    """The kernel takes unsigned bytes of a as they are, and not flipped into signed ones."""

    def groups(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


class MmaShape(NamedTuple):
    """The macros of `product_mma.cl`."""

    tile_rows: int
    tile_columns: int
    warps_down: int
    warps_across: int
    chunks: int
    stages: int

    def tiling(self, signed: bool) -> Tiling:
        macros = (*((k.upper(), v) for k, v in self._asdict().items()), ("A_SIGNED", int(signed)))
        threads = 32 * self.warps_down * self.warps_across
        kernel = Kernel("product_mma", "product_mma", macros, (threads,))
        return Tiling(kernel, self.tile_rows, self.tile_columns, reads_unsigned=not signed)


def _plain_kernel(dot: str, language: str = "CL1.2") -> Kernel:
    return Kernel("product_tiles", "product_tiles", (("DOT", dot),), language=language)


_FLOATS = _plain_kernel("DOT_FLOAT")
_BYTES = {
    "portable": _plain_kernel("DOT_PORTABLE"),
    "khr-dot": _plain_kernel("DOT_KHR", "CL3.0"),
    "arm-dot": _plain_kernel("DOT_ARM"),
    "dp4a": _plain_kernel("DOT_DP4A"),
}
MMA_SHAPES = [
    MmaShape(128, 128, 2, 2, 4, 3),
    MmaShape(128, 64, 2, 2, 4, 3),
    MmaShape(64, 64, 2, 2, 8, 3),
]
"""Largest first. Each keeps to the 48 KiB of local memory that NVIDIA's driver promises."""


def kernels(traits: Traits) -> list[Kernel]:
    if traits.path != "mma":
        return [_BYTES[traits.path], _FLOATS]
    tilings = (shape.tiling(signed) for shape in MMA_SHAPES for signed in (False, True))
    return [*(tiling.kernel for tiling in tilings), _FLOATS]


def choose_tiling(
    script: Script, dtype: np.dtype[Any], matrices: int, rows: int, columns: int
) -> Tiling:
    """The largest tile that the product mostly fills and that leaves no compute unit idle."""
    traits = script.traits
    if dtype.kind == "f" or traits.path != "mma":
        kernel = _FLOATS if dtype.kind == "f" else _BYTES[traits.path]
        return Tiling(kernel, rows=script.group_size(kernel) // _ITEMS_PER_ROW)
    for shape in MMA_SHAPES:
        tiling = shape.tiling(signed=dtype.kind == "i")
        groups = tiling.groups(rows, columns)
        filled = rows * columns / (groups * tiling.rows * tiling.columns)
        if filled > 0.7 and matrices * groups >= 2 * traits.compute_units:
            break
    return tiling
