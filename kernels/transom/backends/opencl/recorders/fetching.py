"""How the products of `fetched_product.cl` are shared among groups."""

from __future__ import annotations

from transom.backends.opencl.layout import ceil_div, divisor
from transom.backends.opencl.source import Fields
from transom.ops.linalg.slabs import SLAB

GROUP_SIZE = 64
TILE_ROWS = (1, 32)
"""The values of the macro ROWS."""
_LEAST_ROWS_TO_TILE = 5
_MOST_SLAB_BITS = 4


def tile_rows(rows: int) -> int:
    return TILE_ROWS[rows >= _LEAST_ROWS_TO_TILE]


def share(height: int, columns: int, depth: int) -> tuple[int, Fields]:
    """How many groups a tile of this height takes, and the fields that say so."""
    slabs = ceil_div(depth, SLAB) if height == 1 else 1
    slab_bits = min(max(slabs - 1, 0).bit_length(), _MOST_SLAB_BITS)
    groups = ceil_div(columns, GROUP_SIZE >> slab_bits)
    return groups, {"groups_per_tile": divisor(groups), "slab_bits": slab_bits}
