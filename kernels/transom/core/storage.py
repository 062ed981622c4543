"""Where tensor data lives: NumPy arrays on the host, and strided views of device buffers."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from transom.core import memory
from transom.core.dtypes import HostArray
from transom.core.spec import Shape


class Memory(ABC):
    """A device's memory. Operations take effect in the order in which they were called."""

    id: str

    @abstractmethod
    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        """A dense array with arbitrary contents, reclaimed when its last view has gone."""

    @abstractmethod
    def upload(self, source: HostArray) -> Any:
        """A dense copy of any host array. The caller may change `source` once this returns."""

    @abstractmethod
    def download(self, source: Any, target: HostArray) -> None:
        """Copy any view into any host array of its shape, waiting for the work that fills it."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for everything started so far."""


@dataclass(slots=True, eq=False)  # never changed, but freezing would cost a call microseconds
class DeviceArray:
    """A view of a device buffer, with the part of NumPy's interface that windows need.

    `offset` and `strides` are in bytes, multiples of the element size. Only a step of a program
    meets negative strides.
    """

    memory: Memory
    buffer: Any
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, memory: Memory, buffer: Any, shape: Shape, dtype: np.dtype[Any]) -> DeviceArray:
        return cls(memory, buffer, dtype, shape, dense_strides(shape, dtype.itemsize))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        expected = dense_strides(self.shape, self.dtype.itemsize)
        return self.strides == expected or all(
            size == 1 or stride == wanted
            for size, stride, wanted in zip(self.shape, self.strides, expected, strict=True)
        )

    def __getitem__(self, index: tuple[slice, ...]) -> DeviceArray:
        """A block, given as one slice per axis."""
        spans = [range(size)[cut] for size, cut in zip(self.shape, index, strict=True)]
        skipped = sum(span.start * stride for span, stride in zip(spans, self.strides, strict=True))
        strides = tuple(s.step * stride for s, stride in zip(spans, self.strides, strict=True))
        shape = tuple(map(len, spans))
        return replace(self, shape=shape, strides=strides, offset=self.offset + skipped)

    def transpose(self, axes: Shape) -> DeviceArray:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def reshape(self, shape: Shape) -> DeviceArray:
        """A view in another shape. Axes may be split, and merged where no gap lies between."""
        if self.is_dense or not self.size:
            return replace(self, shape=shape, strides=dense_strides(shape, self.dtype.itemsize))
        # NumPy works out the strides, on a stand-in whose memory is never read.
        layout = np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), self.shape, self.strides)
        return replace(self, shape=shape, strides=layout.reshape(shape, copy=False).strides)


Array: TypeAlias = HostArray | DeviceArray


@functools.lru_cache(maxsize=4096)
def dense_strides(shape: Shape, itemsize: int) -> Shape:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def owner(array: HostArray) -> HostArray:
    """The array that this one is a view of, or else itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def to_host(array: Array) -> HostArray:
    """`array` itself if it is on the host, or else a copy there."""
    if isinstance(array, np.ndarray):
        return array
    target = memory.allocate(array.shape, array.dtype)
    array.memory.download(array, target)
    return target
