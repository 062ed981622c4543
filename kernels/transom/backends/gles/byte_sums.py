"""The first level of a sum of bytes that lie in aligned vectors: see sum_bytes.comp.

A source is [results..., reduced axes...], with `kept` axes of results.
"""

from __future__ import annotations

import math

from transom.backends.gles.commands import VECTOR_BYTES, CommandList
from transom.backends.gles.programs import Program
from transom.backends.gles.view import Axis, View, ceil_div, merge_axes

TOTAL_BYTES = 8
_SHORTEST_LINE = 64
"""In vectors. A shorter one is not worth a dispatch more."""
_ROW_STEPS, _COLUMN_STEPS = 64, 128
"""Vectors per member. Along columns each member stores 16 totals, so there are fewer members."""


def team_size(count: int, along_rows: bool) -> int:
    """How many totals are left of `count` bytes."""
    return ceil_div(count, VECTOR_BYTES * _ROW_STEPS if along_rows else _COLUMN_STEPS)


def is_in_vectors(source: View, kept: int, along_rows: bool) -> bool:
    line, *others = _reduced_axes(source, kept)
    results = [Axis(source.shape[axis], (source.strides[axis],)) for axis in range(kept)]
    *outer, row = [*results, line] if along_rows else [line, *results]
    starts = (source.offset, row.size, *(axis.strides[0] for axis in outer if axis.size > 1))
    return (
        not others
        and row.strides == (1,)
        and math.gcd(*starts) % VECTOR_BYTES == 0
        and line.size >= _SHORTEST_LINE * (VECTOR_BYTES if along_rows else 1)
    )


def add(commands: CommandList, source: View, kept: int, along_rows: bool, signed: bool) -> View:
    """Totals [results..., members] of a source that `is_in_vectors`."""
    [(length, [pitch])] = _reduced_axes(source, kept)
    members = team_size(length, along_rows)
    if along_rows:
        length, pitch = length // VECTOR_BYTES, VECTOR_BYTES
    # Neighbouring invocations are the members of one team, or else take neighbouring vectors.
    order = [*range(kept + 1)] if along_rows else [kept, *range(kept)]
    starts = source.take(range(kept)).append(members, pitch).take(order)
    totals = commands.scratch("byte sums", starts.shape, TOTAL_BYTES)
    views = [totals, starts, View.positions(starts.shape, order.index(kept), 1)]
    if not along_rows:
        vectors = starts.shape[-1] // VECTOR_BYTES
        views = [view.narrow(-1, 0, vectors, VECTOR_BYTES) for view in views]
    commands.dispatch(
        Program.SUM_BYTES,
        views,
        merge_axes(views),
        views[0].size,
        line_length=length,
        pitch=pitch,
        team_size=members,
        along_rows=along_rows,
        is_signed=signed,
    )
    return totals.take(order.index(axis) for axis in range(kept + 1))


def _reduced_axes(source: View, kept: int) -> list[Axis]:
    return merge_axes([source.take(range(kept, len(source.shape)))])
