"""Which kernel runs a matrix product, by the device's path and the product's shape."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from transom.backends.opencl.layout import ceil_div
from transom.backends.opencl.script import Script
from transom.backends.opencl.source import GROUP_SIZES, EntryPoint
from transom.backends.opencl.traits import Traits

_ITEMS_PER_ROW = 4
"""In `product_tiles.cl`."""


class Tiling(NamedTuple):
    kernel: EntryPoint
    rows: int
    columns: int = 64
    reads_unsigned: bool = False
    """The kernel takes unsigned bytes of a as they are, and not flipped into signed ones."""
    parts: int = 1
    """How many groups share a tile, each with a slab of its sums."""

    def groups(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns) * self.parts


class FloatShape(NamedTuple):
    """The macros of `product_floats.cl`, for groups of up to `items` work-items."""

    items: int
    across: int
    item_rows: int
    item_quads: int
    depth: int
    nanoseconds: float
    """That a compute unit takes for one term of one tile."""

    def kernel(self, a_size: int = 4, b_size: int = 4) -> EntryPoint:
        names = "across", "item_rows", "item_quads", "depth"
        macros = [(name.upper(), getattr(self, name)) for name in names]
        macros += ("A_SIZE", a_size), ("B_SIZE", b_size)
        group_sizes = tuple(size for size in GROUP_SIZES if size <= self.items)
        return EntryPoint("product_floats", "product_floats", tuple(macros), group_sizes)

    def tiling(self, kernel: EntryPoint, items: int, parts: int) -> Tiling:
        rows, quads = items // self.across * self.item_rows, self.across * self.item_quads
        return Tiling(kernel, rows, 4 * quads, parts=parts)


class MmaShape(NamedTuple):
    """A kernel for tensor cores, and the macros of `product_stages.cl`."""

    file: str
    tile_rows: int
    tile_columns: int
    warps_down: int
    warps_across: int
    chunks: int
    stages: int

    def tiling(self, signed: bool) -> Tiling:
        macros = tuple((name.upper(), getattr(self, name)) for name in self._fields[1:])
        threads = 32 * self.warps_down * self.warps_across
        kernel = EntryPoint(self.file, self.file, (*macros, ("A_SIGNED", int(signed))), (threads,))
        return Tiling(kernel, self.tile_rows, self.tile_columns, reads_unsigned=not signed)


def _plain_kernel(dot: str, language: str = "CL1.2") -> EntryPoint:
    return EntryPoint("product_tiles", "product_tiles", (("DOT", dot),), language=language)


def _row_kernel(a_size: int = 4, b_size: int = 4) -> EntryPoint:
    return EntryPoint("product_row", "product_row", (("A_SIZE", a_size), ("B_SIZE", b_size)))


_BYTES = {
    "portable": _plain_kernel("DOT_PORTABLE"),
    "khr-dot": _plain_kernel("DOT_KHR", "CL3.0"),
    "arm-dot": _plain_kernel("DOT_ARM"),
    "dp4a": _plain_kernel("DOT_DP4A"),
}
MMA_SHAPES = [
    MmaShape("product_mma", 128, 128, 2, 2, 4, 3),
    MmaShape("product_mma", 128, 64, 2, 2, 4, 3),
    MmaShape("product_mma", 64, 64, 2, 2, 8, 3),
]
"""Largest first. Each keeps to the 48 KiB of local memory that NVIDIA's driver promises."""
WGMMA_SHAPES = {
    MmaShape("product_wgmma", 128, 256, 4, 2, 8, 4): 2048,
    MmaShape("product_wgmma", 128, 128, 8, 1, 8, 3): 256,
}
"""With the fewest terms that each pays for. The L2 cache bounds both, and the wide tile reads a
quarter less. But it takes a whole compute unit, which then idles while the sums are stored."""
FLOAT_SHAPES = [
    FloatShape(128, 16, 4, 1, 32, 15),
    FloatShape(128, 8, 2, 1, 32, 9),
    FloatShape(128, 8, 1, 1, 64, 6),
    FloatShape(64, 16, 1, 1, 32, 5),
]
"""Tiles of 32x64, 32x32, 16x32 and 4x64, in 32 KiB of local memory. All times are an H100's."""
NVIDIA_FLOAT_SHAPES = [FloatShape(256, 16, 8, 2, 16, 102), FloatShape(128, 8, 4, 2, 32, 28)]
"""Tiles of 128x128 and 64x64, which need more local memory and registers than others may have."""
_TERM_LATENCY_NS = 8
_SECOND_LAUNCH_NS = 8000
_SLAB_SUM_NS = 0.004
"""To write one of a slab's sums and read it again."""
_MOST_SLAB_SUMS = 1 << 24


def kernels(traits: Traits) -> list[EntryPoint]:
    """All but those for f16 operands and the widest tile, which are built when first used."""
    floats = [*(shape.kernel() for shape in float_shapes(traits)), _row_kernel()]
    if not traits.has_tensor_cores:
        return [_BYTES[traits.path], *floats]
    shapes = MMA_SHAPES + [*WGMMA_SHAPES][1:] * (traits.path == "wgmma")
    tilings = (shape.tiling(signed) for shape in shapes for signed in (False, True))
    return [*(tiling.kernel for tiling in tilings), *floats]


def float_shapes(traits: Traits) -> list[FloatShape]:
    return FLOAT_SHAPES + NVIDIA_FLOAT_SHAPES * (traits.has_tensor_cores or traits.path == "dp4a")


def float_tiling(
    script: Script,
    sizes: tuple[int, int],
    matrices: int,
    rows: int,
    columns: int,
    terms: int,
    slabs: int,
) -> Tiling:
    """The tile that should finish first, and whether to give each slab a group of its own."""
    slab_sums = slabs * matrices * rows * columns

    def nanoseconds(choice: tuple[FloatShape, int]) -> float:
        shape, parts = choice
        groups = matrices * shape.tiling(shape.kernel(), shape.items, parts).groups(rows, columns)
        turns = ceil_div(groups, script.traits.compute_units)
        adding = _SECOND_LAUNCH_NS + slab_sums * _SLAB_SUM_NS if parts > 1 else 0
        return terms / parts * (_TERM_LATENCY_NS + turns * shape.nanoseconds) + adding

    ways = (1, slabs) if 0 < slab_sums <= _MOST_SLAB_SUMS else (1,)
    shape, parts = min(itertools.product(float_shapes(script.traits), ways), key=nanoseconds)
    kernel = shape.kernel(*sizes)
    return shape.tiling(kernel, script.group_size(kernel), parts)


def row_tiling(script: Script, sizes: tuple[int, int], slabs: int) -> Tiling | None:
    """For one row of several slabs, if a group has room for two quads of each."""
    kernel = _row_kernel(*sizes)
    across = script.group_size(kernel) // slabs
    return Tiling(kernel, 1, 4 * across) if across > 1 else None


def byte_tiling(
    script: Script, dtype: np.dtype[Any], matrices: int, rows: int, columns: int, terms: int
) -> Tiling:
    """The largest tile that the product mostly fills and that leaves no compute unit idle."""
    traits = script.traits
    if not traits.has_tensor_cores:
        kernel = _BYTES[traits.path]
        return Tiling(kernel, rows=script.group_size(kernel) // _ITEMS_PER_ROW)
    deep = [shape for shape, least in WGMMA_SHAPES.items() if terms >= least]
    for shape in deep * (traits.path == "wgmma") + MMA_SHAPES:
        tiling = shape.tiling(signed=dtype.kind == "i")
        groups = tiling.groups(rows, columns)
        filled = rows * columns / (groups * tiling.rows * tiling.columns)
        if filled > 0.7 and matrices * groups >= 2 * traits.compute_units:
            break
    return tiling
