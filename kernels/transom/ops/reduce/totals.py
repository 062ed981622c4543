"""A resolved reduction, and its totals in NumPy. finishing.py takes totals to results."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Shape, TensorSpec
from transom.ops import arithmetic, summation
from transom.ops.arithmetic import f32

EXTREME_OPS = ("min", "max")
INDEX_OPS = ("argmin", "argmax")


class Chunking(NamedTuple):
    """How a long reduction is cut: `axis` into runs of `length`, with all reduced axes after it."""

    axis: int
    length: int
    chunks: int
    """How many runs `axis` has; the last may be short."""
    chunk_elements: int
    """The reduced elements in a full chunk."""
    axis_elements: int
    """The reduced elements in all the chunks along `axis`."""


@dataclass(frozen=True, slots=True)
class Reduction:
    """A resolved reduction."""

    op: str
    """One of the kernel's, or `sum_high`: the sum of the high words of s64."""
    axes: tuple[int, ...]
    """Ascending. An index counts over them in C order."""
    keepdims: bool
    count: int
    """How many of the caller's elements make one result: the n of a mean."""
    along_rows: bool = True
    """Whether the caller's innermost axis longer than 1 is reduced; only speed depends on it."""
    chunking: Chunking | None = None
    total: DType = DType.S64
    """The type of the totals, or of the extreme values. Integer totals wrap."""
    quantized: TensorSpec | None = None
    """The caller's input, if finishing needs its scale and zero point."""
    is_composite: bool = False
    """Whether it runs as composite.py's program."""

    @property
    def rounds(self) -> bool:
        """Whether its totals depend on their order, which is then that of ops/summation.py."""
        return self.total.is_float and self.op not in EXTREME_OPS + INDEX_OPS

    def accumulation(self, *, of_totals: bool = False) -> str:
        """The op that makes the totals: of elements, or of the totals of chunks."""
        is_sum = self.op == "mean" or (of_totals and self.op.startswith("sum"))
        return "sum" if is_sum else self.op

    def output_shape(self, shape: Shape) -> Shape:
        if self.keepdims:
            return tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))
        return tuple(size for axis, size in enumerate(shape) if axis not in self.axes)


def quantized_mean_factors(spec: TensorSpec, count: int) -> tuple[float, float]:
    """A and B of a quantized mean. They are not always 1/n and 0, and that decides ties."""
    scale, zero_point = f32(spec.uniform_scale), f32(spec.zero_point)
    with np.errstate(over="ignore", invalid="ignore"):
        return float(scale / (scale * f32(count))), float(zero_point - scale * zero_point / scale)


def as_rows(x: HostArray, axes: tuple[int, ...]) -> HostArray:
    """A dense matrix with a row per result."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (kept, axes)]
    return np.ascontiguousarray(x.transpose(*kept, *axes)).reshape(sizes)


def accumulate(params: Reduction, x: HostArray, spec: TensorSpec) -> HostArray:
    """The total of each result, in C order."""
    op = params.accumulation()
    if op in EXTREME_OPS + INDEX_OPS:
        return _extreme(op.removeprefix("arg"), as_rows(x, params.axes))
    if not params.rounds or not x.size:
        return sum_or_product(op, as_rows(x, params.axes).astype(params.total.dtype))
    terms = arithmetic.real(x, spec) if spec.dtype.is_quantized else x.astype(params.total.dtype)
    terms = terms * terms if op == "sum_square" else terms
    return summation.fold_axes(combining(op), terms, params.axes).ravel()


def combining(op: str) -> np.ufunc:
    return np.multiply if op == "prod" else np.add


def sum_or_product(op: str, rows: HostArray) -> HostArray:
    """In the rows' own type."""
    if op == "prod":
        return np.asarray(rows.prod(axis=1))
    terms = rows * rows if op == "sum_square" else rows >> 32 if op == "sum_high" else rows
    return np.asarray(terms.sum(axis=1))


def first_extreme(op: str, rows: HostArray) -> HostArray:
    """The index of each row's first NaN, or else of its first extreme; the zeros tie."""
    return np.asarray(rows.argmin(axis=1) if op == "argmin" else rows.argmax(axis=1))


def _extreme(op: str, rows: HostArray) -> HostArray:
    result = np.asarray(rows.min(axis=1) if op == "min" else rows.max(axis=1))
    if rows.dtype.kind != "f":
        return result
    # NumPy picks either zero; here -0 is below +0.
    preferred = rows.dtype.type(-0.0 if op == "min" else 0.0)
    present = ((rows == 0) & (np.signbit(rows) == np.signbit(preferred))).any(axis=1)
    return np.where(result == 0, np.where(present, preferred, -preferred), result)
