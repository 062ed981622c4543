"""The one order in which float products are summed.

A slab is one fma chain from +0, in rising order. Slabs are added to a total from +0, in rising
order. A total is therefore never -0, and terms that are zero change none of its bits.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.stopping import checkpoint
from transom.expr.evaluation import fma
from transom.ops.kernel import Types

SLAB = 256
"""The terms in a matrix product's slab, and the input channels in a convolution's."""
FLOAT_TYPES = tuple(
    Types((x, weights, x), (x,))
    for x in (DType.F32, DType.F16)
    for weights in (DType.F32, DType.F16)
)
"""The float rows of a product: the bias and the output have the first input's type."""
_CACHED_SUMS = 1 << 14


def slabs(depth: int) -> Iterator[slice]:
    return (slice(first, first + SLAB) for first in range(0, depth, SLAB))


def matrix_product(a: HostArray, b: HostArray) -> HostArray:
    """[..., M, K] times [..., K, N], in f32."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    total = np.zeros(shape, np.float32)
    for slab in slabs(a.shape[-1]):
        sums = np.zeros(shape, np.float32)
        extend_chains(sums, a[..., slab], b[..., slab, :])
        with np.errstate(all="ignore"):
            total += sums
    return total


@np.errstate(all="ignore")
def extend_chains(sums: HostArray, a: HostArray, b: HostArray) -> None:
    """Adds the terms of [..., M, K] times [..., K, N] to f32 `sums`, by one fma each."""
    height = max(_CACHED_SUMS * sums.shape[-2] // max(sums.size, 1), 1)
    right = np.ascontiguousarray(b, np.float64)
    for top in range(0, sums.shape[-2], height):
        rows = ..., slice(top, top + height), slice(None)
        chains, left = sums[rows], a[rows].astype(np.float64)
        for k in range(a.shape[-1]):
            checkpoint()
            chains = fma(left[..., k, None], right[..., k, None, :], chains)
        sums[rows] = chains
