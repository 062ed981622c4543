"""How many work-items share a line, as the teams of `team.cl` do."""

from __future__ import annotations

from transom.backends.opencl.layout import ceil_div
from transom.ops.summation import PARTIALS

_ELEMENTS_PER_MEMBER = 32
_LARGEST_COLUMN_TEAM = 32
"""Leaves a group eight teams side by side, so that it still reads whole cache lines."""


def team_bits(group: int, count: int, along_rows: bool, each: int = _ELEMENTS_PER_MEMBER) -> int:
    """The size of the team that shares `count` elements, about `each` to a member, in bits."""
    return bits_for_shares(count, each, group if along_rows else _LARGEST_COLUMN_TEAM)


def bits_for_shares(count: int, each: int, largest: int) -> int:
    return max(min(ceil_div(count, each), largest), 1).bit_length() - 1


def block_team_bits(count: int, batch: int, width: int = 1) -> int:
    """The team for a block of a float sum. Members load `batch` steps of `width` terms at once.

    Each partial sum has a lane of its own, unless the block is short; see summation.cl.
    """
    steps = ceil_div(count, batch * width) if count <= 2 * PARTIALS else PARTIALS // width
    return max(steps - 1, 0).bit_length()
