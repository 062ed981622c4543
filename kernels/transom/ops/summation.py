"""The order in which floats are summed along a line, in NumPy. Every backend gives these bits.

A term's place follows from its index alone, so neither other lines nor appended zeros change a sum:

1. The line is cut into blocks of 4,096 terms from index 0.
2. In a block, term i is added to partial sum i % 32, in rising order. Each starts from +0.
3. The partial sums fold in halves: p[j] + p[j + 16], then p[j] + p[j + 8], and so on.
4. Blocks add in pairs, b[0] + b[1], b[2] + b[3], ..., and so do those sums until one is left.

What is missing counts as +0. Code may skip adding it, since that can only turn a sum of +0 into -0,
which one last addition of +0 mends. A product has the same order, with 1 in place of +0.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.stopping import checkpoint

BLOCK = 4096
PARTIALS = 32


def line_sum(terms: HostArray, axis: int = -1, *, keepdims: bool = False) -> HostArray:
    """The sum along one axis, in the terms' own type."""
    sums = fold_axes(np.add, terms, [axis])
    return sums if keepdims else sums.squeeze(axis)


def fold_axes(combine: np.ufunc, terms: HostArray, axes: Iterable[int]) -> HostArray:
    """`np.add` or `np.multiply` along each of the axes in turn, which keep a size of 1."""
    with np.errstate(all="ignore"):
        for axis in axes:
            terms = fold_pairs(combine, _block_totals(combine, terms.swapaxes(axis, -1)))
            terms = terms.swapaxes(axis, -1)
        return np.asarray(combine(terms, terms.dtype.type(combine.identity)))


def _block_totals(combine: np.ufunc, lines: HostArray) -> HostArray:
    """Steps 1 to 3, along the last axis. An empty line has one block."""
    *others, length = lines.shape
    whole = length // BLOCK
    parts = [lines[..., : whole * BLOCK].reshape(*others, whole, BLOCK)] if whole else []
    if length % BLOCK or not whole:
        parts.append(lines[..., np.newaxis, whole * BLOCK :])
    return np.concatenate([_fold_block(combine, part) for part in parts], axis=-1)


def _fold_block(combine: np.ufunc, blocks: HostArray) -> HostArray:
    *others, length = blocks.shape
    width = min(PARTIALS, 1 << max(length - 1, 0).bit_length())
    partials = np.full_like(blocks, combine.identity, shape=(*others, width))
    for start in range(0, length, PARTIALS):
        checkpoint()
        present = partials[..., : length - start]
        combine(present, blocks[..., start : start + PARTIALS], out=present)
    while width := width // 2:
        partials = combine(partials[..., :width], partials[..., width:])
    return partials[..., 0]


def fold_pairs(combine: np.ufunc, totals: HostArray) -> HostArray:
    """Step 4, along the last axis."""
    while (count := totals.shape[-1]) > 1:
        pairs = combine(totals[..., : count - 1 : 2], totals[..., 1::2])
        totals = np.concatenate([pairs, totals[..., count // 2 * 2 :]], axis=-1)
    return totals
