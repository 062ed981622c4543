"""Seeded random tensors that lean to where kernels break: vector edges, extremes and ties."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Self, TypeVar

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest
from transom.core.spec import Shape
from transom.core.tensor import Tensor

Option = TypeVar("Option")

_EDGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096, 16384, 65536)


class Sampler:
    """Draws the pieces of a request. `budget` is about the most elements in one tensor."""

    def __init__(self, seed: int | Sequence[int], budget: int = 4096) -> None:
        self.random = np.random.default_rng(seed)
        self.budget = budget

    def scaled(self, share: float) -> Self:
        """A sampler with a share of the budget, which draws from the same stream."""
        smaller = copy.copy(self)
        smaller.budget = max(int(self.budget * share), 1)
        return smaller

    def choice(self, options: Sequence[Option]) -> Option:
        return options[int(self.random.integers(len(options)))]

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def integer(self, low: int, high: int) -> int:
        """A number from `low` to `high`, both included."""
        return int(self.random.integers(low, high, endpoint=True))

    def size(self, limit: int) -> int:
        """A length from 1 to `limit`, usually within one of a vector or tile edge."""
        limit = max(limit, 1)
        if self.chance(0.3):
            return self.integer(1, limit)
        edge = self.choice([edge for edge in _EDGES if edge <= limit])
        return min(max(edge + self.integer(-1, 1), 1), limit)

    def shape(self, rank: int | None = None, *, empty: bool = True) -> Shape:
        """A shape within the budget, now and then with a zero dimension if `empty` allows."""
        if rank is None:
            rank = self.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8))
        sizes: list[int] = []
        for later in reversed(range(rank)):
            sizes.append(self.size(self.budget // math.prod(sizes) >> later))
        if rank and empty and self.chance(0.04):
            sizes[0] = 0
        return tuple(int(size) for size in self.random.permutation(sizes))

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        kept = shape[self.integer(0, len(shape)) :] if self.chance(0.3) else shape
        return tuple(1 if self.chance(0.4) else size for size in kept)

    def scale(self, near: float = 0.05) -> float:
        """A scale around `near`; powers of two are frequent, since they make exact ties."""
        exponent = math.log2(near) + self.random.uniform(-2, 2)
        return float(np.float32(2.0 ** (round(exponent) if self.chance(0.4) else exponent)))

    def zero_point(self, dtype: DType) -> int:
        if not dtype.is_asymmetric:
            return 0
        return self.choice((0, *dtype.bounds, *(self.integer(*dtype.bounds) for _ in range(5))))

    def tensor(self, dtype: DType, shape: Shape, *, axis: int = -1, tame: bool = False) -> Tensor:
        """Random values and quantization. `tame` floats are finite and moderate, as sums need."""
        values = self._floats(dtype, shape, tame) if dtype.is_float else self._ints(dtype, shape)
        if dtype is DType.QSYMM8_PER_CHANNEL:
            return Tensor(values, dtype, [self.scale() for _ in range(shape[axis])], axis=axis)
        if dtype.is_quantized:
            return Tensor(values, dtype, self.scale(), self.zero_point(dtype))
        return Tensor(values, dtype)

    def output(self, dtype: DType, near: float = 0.05) -> OutputRequest:
        """An output of `dtype`, with a scale around `near` if it is quantized."""
        if not dtype.is_quantized:
            return OutputRequest(dtype)
        return OutputRequest(dtype, self.scale(near), self.zero_point(dtype))

    def clamp(self, dtype: DType) -> dict[str, int]:
        """Now and then, the params `qmin` and `qmax`."""
        low, high = sorted(self.integer(*dtype.bounds) for _ in range(2))
        return {name: at for name, at in (("qmin", low), ("qmax", high)) if self.chance(0.25)}

    def _ints(self, dtype: DType, shape: Shape) -> HostArray:
        low, high = dtype.bounds
        if self.chance(0.15):
            low, high = max(low, -3), 3  # many ties
        values = np.asarray(self.random.integers(low, high, shape, dtype.dtype, endpoint=True))
        return self._sprinkle(values, (low, low + 1, 0, high - 1, high))

    def _floats(self, dtype: DType, shape: Shape, tame: bool) -> HostArray:
        values = np.asarray(self.random.standard_normal(shape) * self.choice((0.5, 1, 4)))
        stored = np.asarray(values.round() if self.chance(0.2) else values, dtype.dtype)
        if tame:
            return stored
        limits = np.finfo(dtype.dtype)
        if self.chance(0.15):  # every magnitude
            exponents = self.random.integers(limits.minexp - limits.nmant, limits.maxexp - 5, shape)
            stored = np.asarray(np.ldexp(values, exponents), dtype.dtype)
        magnitudes = (0.0, limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf)
        specials = [sign * float(value) for value in magnitudes for sign in (1, -1)]
        return self._sprinkle(stored, self.choice((specials[:2], specials, [*specials, np.nan])))

    def _sprinkle(self, values: HostArray, specials: Sequence[float]) -> HostArray:
        chosen = self.random.random(values.shape) < self.choice((0, 0, 0.001, 0.02, 0.2, 1))
        pool = np.array(specials, values.dtype)
        return np.where(chosen, pool[self.random.integers(len(pool), size=values.shape)], values)
