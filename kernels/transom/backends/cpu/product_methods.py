"""Choosing how to compute a product, and keeping its packed weights.

Every method gives the same bits, so the choice may depend on anything.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from transom import _native, memory
from transom.cache import Memo
from transom.dtypes import HostArray
from transom.spec import TensorSpec

_CACHE_LINE_BYTES = 64
_MOST_KEPT_BYTES, _MOST_GROWTH = 256 << 20, 9
"""A constant that packs to more would crowd the cache, so it is treated as any other operand."""
_MOST_TEMPORARY_BYTES = 8 << 20
_LEAST_ROWS_TO_PACK_FIRST = 512
"""With fewer rows, each block packs what it needs of a `b` that is no constant."""
_MOST_FEW_ROWS = 8
_MOST_COMPACT_ROWS = 64
_LEAST_DENSE_RUN = 16
"""`few_rows` needs this many adjacent elements along an axis of `b`."""
_LEAST_STRASSEN_ROWS, _LEAST_STRASSEN_DEPTH, _LEAST_STRASSEN_COLUMNS = 180, 256, 128
_WINOGRAD_CHANNELS = range(16, 1025)
_WINOGRAD_SUM_LIMITS = {"winograd2": 1 << 29, "winograd4": 1 << 25}
"""The magnitude below which sums come out exactly."""
_WINOGRAD_FETCH_COST = 8
"""Fetching transformed weights takes about as long as multiplying them by this many squares."""


class Problem(NamedTuple):
    """`entries` separate products of `rows` by `depth` by `columns`."""

    x: TensorSpec
    b: TensorSpec
    entries: int
    rows: int
    depth: int
    columns: int
    layout: Hashable
    """Whatever decides how `b` is viewed as [..., depth, columns]."""
    plane: tuple[int, int] | None = None
    """The output's height and width, if the filter is 3x3 without stride or dilation."""


class _Packed(NamedTuple):
    method: str
    data: HostArray

    @property
    def nbytes(self) -> int:
        return self.data.nbytes


class Multiplier:
    """Runs one call's product, by the method that suits its shape and the operands at hand."""

    def __init__(
        self,
        target: _native.Target,
        recipe: _native.Recipe,
        problem: Problem,
        as_matrix: Callable[[HostArray], HostArray],
    ) -> None:
        self._target, self._recipe, self._problem = target, recipe, problem
        self._as_matrix = as_matrix
        self._available = _native.product_methods(target)
        self._kernels: dict[tuple[str, bool], _native.Multiply] = {}

    def run(
        self,
        x: HostArray,
        b: HostArray,
        bias: Sequence[HostArray],
        out: HostArray,
        memo: Memo | None,
    ) -> int:
        """`bias` holds one array or none. Returns the number of windows."""
        if memo is not None and self._keeps_packed:
            packed = memo.get(self._memo_key, lambda: self._pack(b))
        elif self._packs_first:
            packed = self._pack(b)
        else:
            matrix = self._as_matrix(b)
            kernel = self._kernel(self._method_for_unpacked(matrix), False)
            return kernel.run((x, matrix, *bias), (out,), ())
        return self._kernel(packed.method, True).run((x, packed.data, *bias), (out,), ())

    def _kernel(self, method: str, packed: bool) -> _native.Multiply:
        kernel = self._kernels.get((method, packed))
        if kernel is None:
            kernel = _native.Multiply(self._target, method, self._recipe, packed)
            self._kernels[method, packed] = kernel
        return kernel

    @cached_property
    def _tiles(self) -> str:
        """The general method, which takes every product."""
        problem = self._problem
        if problem.x.dtype.is_float:
            return "float_tiles"
        compact = problem.rows <= _MOST_COMPACT_ROWS and "compact_tiles" in self._available
        return "compact_tiles" if compact else "tiles"

    def _method_for_unpacked(self, matrix: HostArray) -> str:
        if self._problem.rows <= _MOST_FEW_ROWS and matrix.itemsize == 1:
            axes = zip(matrix.shape[-2:], matrix.strides[-2:], strict=True)
            dense = any(size >= _LEAST_DENSE_RUN and stride == 1 for size, stride in axes)
            if dense and "few_rows" in self._available:
                return "few_rows"
        return self._tiles

    @cached_property
    def _packing_methods(self) -> tuple[str, ...]:
        """Fastest first. All but the last depend on the weights' values."""
        problem = self._problem
        if problem.x.dtype.is_float or "strassen" not in self._available:
            return (self._tiles,)
        large = (
            problem.rows >= _LEAST_STRASSEN_ROWS
            and problem.depth >= _LEAST_STRASSEN_DEPTH
            and problem.columns >= _LEAST_STRASSEN_COLUMNS
            and -problem.columns % 32 < 16 + problem.columns // 32  # it pads to two panels
        )
        general = "strassen" if large else self._tiles
        if problem.plane is None or problem.depth // 9 not in _WINOGRAD_CHANNELS:
            return (general,)
        height, width = problem.plane
        images = problem.rows // (height * width)
        costs = {general: 9 * problem.rows}
        for side in (2, 4):
            squares = images * math.ceil(height / side) * math.ceil(width / side)
            costs[f"winograd{side}"] = (side + 2) ** 2 * (squares + _WINOGRAD_FETCH_COST)
        ranked = sorted(costs, key=costs.__getitem__)
        return tuple(ranked[: ranked.index(general) + 1])

    @cached_property
    def _packed_bytes(self) -> int:
        problem = self._problem
        return problem.entries * max(
            self._packer(method).packed_bytes(problem.depth, problem.columns)
            for method in self._packing_methods
        )

    @cached_property
    def _keeps_packed(self) -> bool:
        fair = max(_MOST_GROWTH * self._problem.b.nbytes, _MOST_TEMPORARY_BYTES)
        return self._packed_bytes <= min(fair, _MOST_KEPT_BYTES)

    @cached_property
    def _packs_first(self) -> bool:
        many_rows = self._problem.rows >= _LEAST_ROWS_TO_PACK_FIRST
        return many_rows and self._packed_bytes <= _MOST_TEMPORARY_BYTES

    @cached_property
    def _memo_key(self) -> Hashable:
        x, b = self._problem.x, self._problem.b
        encodings = x.dtype, x.zero_point, b.dtype, b.zero_point
        # As text, whose hash is kept, since every call looks it up.
        return repr((self._target.isa, self._packing_methods, self._problem.layout, encodings))

    def _packer(self, method: str) -> _native.Pack:
        return _native.Pack(self._target, method, self._recipe)

    def _pack(self, b: HostArray) -> _Packed:
        matrix = self._as_matrix(b)
        method = next(each for each in self._packing_methods if self._is_exact(each, matrix))
        packer = self._packer(method)
        data = _aligned_bytes((*matrix.shape[:-2], 1, packer.packed_bytes(*matrix.shape[-2:])))
        packer.run((matrix,), (data,), ())
        return _Packed(method, data)

    def _is_exact(self, method: str, matrix: HostArray) -> bool:
        """Whether no input at all can take a sum past what the method holds."""
        limit = _WINOGRAD_SUM_LIMITS.get(method)
        x, b = self._problem.x, self._problem.b
        if limit is None or self._problem.depth * _largest(x) * _largest(b) < limit:
            return True
        magnitudes = np.abs(matrix.astype(np.int16) - b.zero_point).sum(axis=-2, dtype=np.int32)
        return int(magnitudes.max()) * _largest(x) < limit


def _largest(spec: TensorSpec) -> int:
    """The greatest magnitude of a stored value less the zero point."""
    return max(abs(bound - spec.zero_point) for bound in spec.dtype.bounds)


def _aligned_bytes(shape: tuple[int, ...]) -> HostArray:
    size = math.prod(shape)
    room = memory.allocate((size + _CACHE_LINE_BYTES,), np.dtype(np.uint8))
    start = -room.ctypes.data % _CACHE_LINE_BYTES
    return room[start : start + size].reshape(shape)
