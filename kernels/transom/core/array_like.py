"""What lets a tensor stand where a NumPy array would."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from transom.core.dtypes import HostArray
from transom.core.spec import TensorSpec
from transom.core.storage import Array, DeviceArray, to_host

_BLIND_TO_VALUES = (np.shape, np.ndim, np.size, np.save, np.savez, np.savez_compressed)
_NO_ARRAY = np.empty(0)
_NUMPY_MEMBERS = """
    T mT all any argmax argmin argpartition argsort astype clip copy cumprod cumsum diagonal dot
    flat flatten itemsize max mean min nonzero prod ravel repeat reshape round searchsorted squeeze
    std sum swapaxes take trace transpose var
"""
"""None writes in place, which would be lost on a device's tensor."""


class ArrayLike(NDArrayOperatorsMixin):
    """Operators, indexing and conversions. NumPy computes them, and gives its own types.

    A quantized tensor exports its stored integers, but refuses to act as if they were its values.
    """

    __slots__ = ("_data", "spec")

    spec: TensorSpec
    _data: Array

    __hash__ = object.__hash__  # by identity, although == compares elements

    def numpy(self) -> HostArray:
        """The stored values: shared if on the host, or else downloaded once they are ready."""
        return to_host(self._data)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def tobytes(self) -> bytes:
        return self.numpy().tobytes()

    def item(self) -> Any:
        if self.spec.size != 1 or self.spec.dtype.is_quantized:
            raise TypeError(f"{self.spec!r} is not one plain number; use numpy() or dequantize")
        return self.numpy().item()

    def _values(self) -> HostArray:
        self._require_plain()
        return self.numpy()

    def _require_plain(self) -> None:
        if self.spec.dtype.is_quantized:
            raise TypeError(
                f"a {self.spec.dtype} tensor holds stored integers, not real values; "
                "run dequantize for the values, or call numpy() for the integers"
            )

    def _part(self, data: HostArray) -> ArrayLike:
        """A tensor of some of this one's elements."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        return bool(self._values())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return operator.index(self._values())

    def __format__(self, layout: str) -> str:
        return format(self._values(), layout) if layout else str(self)

    def __len__(self) -> int:
        if not self.spec.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.spec.shape[0]

    def __getitem__(self, key: Any) -> Any:
        return self._selected(self.numpy()[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._selected, self.numpy())

    def __contains__(self, value: object) -> bool:
        return value in self._values()

    def _selected(self, data: Any) -> Any:
        """Quantized elements stay a tensor, to keep their scale."""
        if isinstance(self.spec.scale, tuple):
            raise TypeError("an index would lose the channels' scales; dequantize, or use numpy()")
        return self._part(np.asarray(data)) if self.spec.dtype.is_quantized else data

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        written = (*options.get("out", ()), *(inputs[:1] if method == "at" else ()))
        if any(isinstance(getattr(each, "_data", None), DeviceArray) for each in written):
            raise TypeError("NumPy cannot write to a tensor on a device")
        options = {name: _unwrapped(value) for name, value in options.items()}
        return getattr(ufunc, method)(*_unwrapped(inputs), **options)

    def __array_function__(
        self, function: Any, types: Any, args: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        tensors = list(_tensors_in((*args, *options.values())))
        quantizations = {(t.spec.dtype, t.spec.scale, t.spec.zero_point) for t in tensors}
        compares_alike = function is np.array_equal and len(tensors) > len(quantizations)
        if function not in _BLIND_TO_VALUES and not compares_alike:
            for tensor in tensors:
                tensor._require_plain()
        return _NO_ARRAY.__array_function__(function, (np.ndarray,), args, options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    @property
    def __array_struct__(self) -> object:
        """NumPy tries this first. It is quicker than the interface, and keeps a download alive."""
        return self.numpy().__array_struct__

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """For Pillow, which calls `tobytes` only if there are strides."""
        array = self.numpy()
        if array is self._data:
            return {**array.__array_interface__, "strides": array.strides}
        array = np.array(array, order="C", copy=None)
        return {**array.__array_interface__, "strides": array.strides, "data": array}

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the host, to which `__dlpack__` downloads


for _name in _NUMPY_MEMBERS.split():
    setattr(ArrayLike, _name, property(lambda self, name=_name: getattr(self._values(), name)))  # type: ignore[misc]


def _tensors_in(value: Any) -> Iterator[ArrayLike]:
    if isinstance(value, ArrayLike):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _tensors_in(each)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unwrapped, value))
    return value._values() if isinstance(value, ArrayLike) else value
