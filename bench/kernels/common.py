"""What the kernel families' cases share: data, names and transom's side of a match."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import transom
from bench.harness import Match, Timed
from bench.peers import Array

Shape = tuple[int, ...]

FRAME_4K = (2160, 3840)
FRAME_1080P = (1080, 1920)
AWKWARD_FRAME = (2161, 3833)
MATRIX = (2048, 4096)
AWKWARD_MATRIX = (2053, 4099)
SMALL = (128, 128)

ONE_STEP = "ONNX Runtime rounds in its own way here and is allowed one step"


def label(shape: Shape) -> str:
    return "x".join(map(str, shape))


def random(shape: Shape, dtype: str, seed: int = 0) -> Array:
    """Values over an integer type's whole range, or normal floats, aligned to a cache line."""
    generator, element = np.random.default_rng(seed), transom.DType(dtype).dtype
    array = empty(shape, element)
    if element.kind == "f":
        array[...] = generator.standard_normal(shape, np.float32)
    else:
        limits = np.iinfo(element)
        array[...] = generator.integers(limits.min, limits.max, shape, element, endpoint=True)
    return array


def empty(shape: Shape, dtype: Any) -> Array:
    """Zeros aligned to a cache line, so that nobody gains or loses by the allocator's whim."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def channels_first(image: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(image, -1, 1))


def channels_last(planes: Any) -> Array:
    return np.moveaxis(np.asarray(planes), 1, -1)


class Subject:
    """One call of a transom kernel, with the reference's answer to it."""

    def __init__(self, kernel: str, *inputs: Any, **arguments: Any) -> None:
        self._call = functools.partial(getattr(transom, kernel), *inputs, **arguments)
        self._reference = self._call(backend="reference")
        self.expected = np.asarray(self._reference)
        operands = [each for x in inputs for each in (x if isinstance(x, list) else [x])]
        self._nbytes = sum(each.nbytes for each in operands) + self.expected.nbytes

    @property
    def rounding(self) -> float:
        """Room for a float result's order of summation, and far less than any real mistake."""
        return 1e-3 * float(np.abs(self.expected).max())

    def output(self, dtype: Any = None) -> Array:
        """A new array for one contender's result."""
        return empty(self.expected.shape, dtype or self.expected.dtype)

    def against(
        self,
        peers: Mapping[str, Timed | Callable[[], Any]],
        *,
        fresh: bool = False,
        atol: float = 0,
        operations: int = 0,
        note: str = "",
    ) -> Match:
        """The match. `atol` holds for transom and for the peers that are given as bare calls."""
        call = functools.partial(self._call, backend="cpu")
        if not fresh:
            like = self._reference
            quantization = (like.scale, like.zero_point) if like.dtype.is_quantized else ()
            out = transom.Tensor(self.output(), like.dtype, *quantization)
            call = functools.partial(call, out=out)
        timed = {k: v if isinstance(v, Timed) else Timed(v, atol=atol) for k, v in peers.items()}
        return Match(Timed(call, atol=atol), timed, self.expected, self._nbytes, operations, note)
