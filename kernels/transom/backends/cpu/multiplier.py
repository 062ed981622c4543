"""Running one call's product, and packing its weights once if they are a constant."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from transom import _native
from transom.backends.cpu.product_methods import (
    MOST_FEW_ROWS,
    Problem,
    available_methods,
    is_exact,
    method_for_unpacked,
    methods_for_packed,
)
from transom.backends.cpu.replay import NativeCall
from transom.backends.device import Memos
from transom.core import memory
from transom.core.cache import Memo
from transom.core.dtypes import HostArray

_CACHE_LINE_BYTES = 64
_SMALL_PACKED_BYTES = 8 << 20
"""Weights may always be packed whole into this much, even for one call."""
_MOST_KEPT_BYTES, _MOST_GROWTH = 256 << 20, 9
"""A constant that packs to more would crowd the cache, so it is read as any other operand is."""
_LEAST_ROWS_TO_PACK_FIRST = 512
"""With fewer rows, each block packs what it needs of a `b` that is no constant."""


class _Packed(NamedTuple):
    method: str
    data: HostArray

    @property
    def nbytes(self) -> int:
        return self.data.nbytes


class _Kernels(dict[str, _native.Multiply]):
    """By method, each made when it is first needed."""

    def __init__(self, target: _native.Target, config: _native.ProductConfig, packed: bool) -> None:
        self._target, self._config, self._packed = target, config, packed

    def __missing__(self, method: str) -> _native.Multiply:
        self[method] = _native.Multiply(self._target, method, self._config, self._packed)
        return self[method]


class Multiplier:
    """A product that is ready for its operands.

    `as_matrix` views `b` as [..., depth, columns], and `layout` tells that view from any other.
    """

    def __init__(
        self,
        target: _native.Target,
        config: _native.ProductConfig,
        problem: Problem,
        as_matrix: Callable[[HostArray], HostArray],
        layout: Hashable,
    ) -> None:
        self._problem, self._as_matrix = problem, as_matrix
        self._available = available_methods(target)
        self._packed_kernels = _Kernels(target, config, packed=True)
        self._unpacked_kernels = _Kernels(target, config, packed=False)
        methods = methods_for_packed(problem, self._available)
        self._packers = {method: _native.Pack(target, method, config) for method in methods}
        # Looking at floats for a narrower form pays only if the result is kept.
        self._quick_methods = methods[-1:] if problem.x.dtype.is_float else methods

        size = problem.entries * max(
            packer.packed_bytes(problem.depth, problem.columns) for packer in self._packers.values()
        )
        is_small = size <= _SMALL_PACKED_BYTES
        self._keeps = is_small or size <= min(_MOST_GROWTH * problem.b.nbytes, _MOST_KEPT_BYTES)
        self._packs_first = is_small and problem.rows >= _LEAST_ROWS_TO_PACK_FIRST
        encodings = [(spec.dtype, spec.zero_point) for spec in (problem.x, problem.b)]
        # As text, which keeps its hash, since every call looks it up.
        self._memo_key = repr((target.isa, methods, layout, encodings))

    def resolve(
        self, inputs: Sequence[HostArray], outputs: Sequence[HostArray], memos: Memos
    ) -> NativeCall:
        """For a launch's operands, with the images viewed as `Multiply` takes them."""
        operands, memo = list(inputs), memos[1]
        if memo is not None and self._keeps:
            method, operands[1] = memo.get(
                self._memo_key, lambda: self._pack(inputs[1], self._packers)
            )
        elif self._packs_first:
            method, operands[1] = self._pack(inputs[1], self._quick_methods)
        else:
            operands[1] = self._as_matrix(inputs[1])
            method = method_for_unpacked(self._problem, self._available, operands[1])
            return NativeCall(self._unpacked_kernels[method], operands, outputs)
        return NativeCall(self._packed_kernels[method], operands, outputs)

    def packed_kernel(self) -> _native.Multiply:
        """For native code that repeats a matrix product, on what `pack` gives."""
        [method] = self._quick_methods
        return self._packed_kernels[method]

    def pack(self, b: HostArray, memo: Memo | None) -> HostArray:
        if memo is None or not self._keeps:
            return self._pack(b, self._quick_methods).data
        return memo.get(
            (self._memo_key, "repeated"), lambda: self._pack(b, self._quick_methods)
        ).data

    def _pack(self, b: HostArray, methods: Iterable[str]) -> _Packed:
        matrix = self._as_matrix(b)
        if matrix.ndim < 2:
            raise ValueError("the weights have the wrong rank")
        method = next(each for each in methods if is_exact(each, self._problem, matrix))
        packer = self._packers[method]
        data = _aligned_bytes((*matrix.shape[:-2], 1, packer.packed_bytes(*matrix.shape[-2:])))
        packer.run((matrix,), (data,), ())
        return _Packed(method, data)


def float_rows_class(rows: int) -> tuple[bool, ...]:
    """All that the number of rows decides for a product of floats."""
    return rows >= _LEAST_ROWS_TO_PACK_FIRST, *(rows <= most for most in MOST_FEW_ROWS)


def _aligned_bytes(shape: tuple[int, ...]) -> HostArray:
    size = math.prod(shape)
    if size >= memory.SMALLEST_POOLED_BYTES:  # on a page; spare bytes could cost a huge one
        return memory.POOL.take(size).reshape(shape)
    room = memory.allocate((size + _CACHE_LINE_BYTES,), np.dtype(np.uint8))
    start = -room.ctypes.data % _CACHE_LINE_BYTES
    return room[start : start + size].reshape(shape)
