"""Which of the native methods suits a product. All give the same bits, so only speed decides."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from transom import _native
from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.ops.linalg.deep import largest_magnitude
from transom.ops.nn.convolution import Convolution
from transom.ops.operation import Call

_WORD_METHODS = ("compact_tiles", "strassen", "winograd2", "winograd4")
_PAYING = {"avx2": _WORD_METHODS, "neon": _WORD_METHODS, "avx512-vnni": ("winograd4",)}
"""They multiply 16-bit words, so they mostly lose to the tiles of an ISA that multiplies bytes."""
MOST_FEW_ROWS = 4, 8
"""For a `b` that is dense along its depth, and along its columns."""
_LEAST_DENSE_RUN = 32
"""`few_rows` needs this many adjacent elements along an axis of `b`."""
_MOST_COMPACT_ROWS = 64
_LEAST_AMX_ROWS, _LEAST_AMX_PRODUCTS, _MOST_AMX_DEPTH = 16, 1 << 17, 16384
"""With fewer rows, reading `b` binds; with fewer products, setting up the registers does."""
_LEAST_STRASSEN_ROWS, _LEAST_STRASSEN_DEPTH, _LEAST_STRASSEN_COLUMNS = 180, 256, 96
_MOST_CACHED_WEIGHTS, _LEAST_CACHED_STRASSEN_ROWS = 1 << 22, 48
"""Strassen's larger weights cost less to fetch, and pay sooner, while they fit in a cache."""
_STRASSEN_COST = 0.93
"""Seven eighths of the multiplications, and the additions that replace the rest."""
_MOST_WINOGRAD_CHANNELS = 1024
_STRIP_COLUMNS = 16
_MOST_DIRECT_TAPS = {"direct_depthwise": 25, "float_direct_depthwise": 9}
"""With more, it pays to stage each input once."""
_MOST_THIN_CHANNELS, _MOST_THIN_TAPS = 4, 256
"""With so few channels the staged method would leave most lanes idle."""
_LEAST_LINE_CHANNELS, _MOST_LINE_TAPS = 16, 121
_SUM_LIMITS = {"winograd2": 1 << 29, "winograd4": 1 << 25}
"""The magnitude below which a method's sums are exact. The others are exact modulo 2^32."""
_SPARE_BITS = {"float_bf16_tiles": 0xFFFF, "float_half_tiles": 0x1FFF}
"""Of an f32 that these keep in 16 bits. Many models were trained so, and then saved as f32."""
_LEAST_NARROWED_WEIGHTS, _SCANNED_AT_ONCE = 1 << 16, 1 << 16


class Problem(NamedTuple):
    """`entries` separate products of `rows` by `depth` by `columns`."""

    x: TensorSpec
    b: TensorSpec
    entries: int
    rows: int
    depth: int
    columns: int
    taps: int = 1
    plane: tuple[int, int] | None = None
    """The output's height and width, if the filter is 3x3 without stride or dilation."""


class _WinogradTerms(NamedTuple):
    least_channels: int
    tap_cost: float
    """The general method's multiplication, in those of words."""
    fetch_cost: int
    """Fetching transformed weights takes about as long as multiplying them by this many squares."""


_AGAINST_WORDS, _AGAINST_BYTES = _WinogradTerms(16, 1, 8), _WinogradTerms(32, 0.5, 24)


@functools.lru_cache(maxsize=16)
def available_methods(target: _native.Target) -> Collection[str]:
    """Those that can pay on this ISA."""
    useless = set(_WORD_METHODS).difference(_PAYING.get(target.isa, ()))
    return frozenset(_native.product_methods(target)).difference(useless)


def method_for_unpacked(problem: Problem, available: Collection[str], b: HostArray) -> str:
    """The method for a `b` [..., depth, columns] that is given as it lies."""
    few_rows = "float_few_rows" if problem.x.dtype.is_float else "few_rows"
    if problem.x.dtype.is_float and (problem.taps > 1 or problem.b.dtype is DType.F16):
        return _tiles(problem, available)
    for size, stride, most_rows in zip(b.shape[-2:], b.strides[-2:], MOST_FEW_ROWS, strict=True):
        is_dense = size >= _LEAST_DENSE_RUN and stride == b.itemsize
        if is_dense and problem.rows <= most_rows and few_rows in available:
            return few_rows
    return _tiles(problem, available)


def methods_for_packed(problem: Problem, available: Collection[str]) -> tuple[str, ...]:
    """Fastest first. The last is exact for all weights; for the others, ask `is_exact`."""
    general = _tiles(problem, available)
    if problem.x.dtype.is_float:
        may_narrow = problem.b.dtype is DType.F32 and problem.b.size >= _LEAST_NARROWED_WEIGHTS
        return (*_SPARE_BITS, general) if may_narrow else (general,)
    if "strassen" in available and _suits_strassen(problem):
        general = "strassen"
    terms = _AGAINST_WORDS if "winograd2" in available else _AGAINST_BYTES
    channels = problem.depth // 9
    if problem.plane is None or not terms.least_channels <= channels <= _MOST_WINOGRAD_CHANNELS:
        return (general,)
    height, width = problem.plane
    images = problem.rows // (height * width)
    costs = {general: 9 * problem.rows * terms.tap_cost}
    for side in (2, 4):
        squares = images * math.ceil(height / side) * math.ceil(width / side)
        if f"winograd{side}" in available:
            costs[f"winograd{side}"] = (side + 2) ** 2 * (squares + terms.fetch_cost)
    ranked = sorted(costs, key=costs.__getitem__)
    return tuple(ranked[: ranked.index(general) + 1])


def methods_for_depthwise(
    call: Call[Convolution], is_fused: bool, available: Collection[str]
) -> tuple[str, str]:
    """For an `x` whose channels lie side by side, and for any other."""
    (x, weights), out = call.inputs[:2], call.output
    taps = call.params.rows.size * call.params.columns.size
    prefix, channels = "float_" if x.dtype.is_float else "", x.shape[3]
    staged, direct = f"{prefix}depthwise", f"{prefix}direct_depthwise"
    most_taps = _MOST_THIN_TAPS if channels <= _MOST_THIN_CHANNELS else _MOST_DIRECT_TAPS[direct]
    is_alike = (out.dtype, out.shape[3]) == (x.dtype, channels)
    if direct not in available or not is_alike or x.dtype is DType.F16:
        return staged, staged
    if x.dtype.is_float and channels >= _LEAST_LINE_CHANNELS and taps <= _MOST_LINE_TAPS:
        return "float_line_depthwise", staged
    if is_fused or weights.dtype is DType.F16 or taps > most_taps:
        return staged, staged
    if channels == _STRIP_COLUMNS:  # it fills the staged method's vectors, and half the other's
        return staged, staged
    return direct, direct if channels == 1 else staged


def is_exact(method: str, problem: Problem, b: HostArray) -> bool:
    """Whether the method holds these weights, and whatever sum any input makes with them."""
    if method in _SPARE_BITS and problem.b.dtype is DType.F32:
        return _survive_narrowing(method, b)
    if method not in _SUM_LIMITS:
        return True
    limit, largest_input = _SUM_LIMITS[method], largest_magnitude(problem.x)
    if problem.depth * largest_magnitude(problem.b) * largest_input < limit:
        return True
    magnitudes = np.abs(b.astype(np.int16) - problem.b.zero_point).sum(axis=-2, dtype=np.int32)
    return int(magnitudes.max()) * largest_input < limit


def _survive_narrowing(method: str, weights: HostArray) -> bool:
    """In pieces, since the first settles it for most weights."""
    pieces: Iterable[Any] = np.nditer(
        weights, ("external_loop", "buffered"), buffersize=_SCANNED_AT_ONCE
    )
    return all(
        not np.bitwise_or.reduce(piece.view(np.uint32)) & _SPARE_BITS[method]
        and (method == "float_bf16_tiles" or _have_f16_exponents(piece))
        for piece in pieces
    )


def _have_f16_exponents(values: HostArray) -> bool:
    """Whether they are within f16's range, and multiples of its least value."""
    if not np.abs(values).max() < 1 << 16:
        return False
    kept = np.rint(values * np.float32(2**24)) * np.float32(2**-24)
    # By their bits, since the caller's float mode may take a subnormal for 0.
    return np.array_equal(kept.view(np.uint32), values.view(np.uint32))


def _tiles(problem: Problem, available: Collection[str]) -> str:
    """The general method, which takes every product."""
    if problem.x.dtype.is_float:
        return "float_half_tiles" if problem.b.dtype is DType.F16 else "float_tiles"
    if "amx_tiles" in available and _suits_amx(problem):
        return "amx_tiles"
    compact = problem.rows <= _MOST_COMPACT_ROWS and "compact_tiles" in available
    return "compact_tiles" if compact else "tiles"


def _suits_amx(problem: Problem) -> bool:
    return (
        problem.rows >= _LEAST_AMX_ROWS
        and problem.depth <= _MOST_AMX_DEPTH
        and problem.rows * problem.depth * problem.columns >= _LEAST_AMX_PRODUCTS
    )


def _suits_strassen(problem: Problem) -> bool:
    panels = math.ceil(problem.columns / _STRIP_COLUMNS)
    is_cached = problem.b.size <= _MOST_CACHED_WEIGHTS
    return (
        problem.rows >= (_LEAST_CACHED_STRASSEN_ROWS if is_cached else _LEAST_STRASSEN_ROWS)
        and problem.depth >= _LEAST_STRASSEN_DEPTH
        and problem.columns >= _LEAST_STRASSEN_COLUMNS
        and (panels + panels % 2) * _STRASSEN_COST < panels  # it takes them in pairs
    )
