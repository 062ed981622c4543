"""A model's tensors as arrays. Large ones are views of the bytes that they came in."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from transom.core.dtypes import HostArray
from transom.errors import MalformedBodyError, UnsupportedModelError, quote
from transom.graph.onnx import census
from transom.graph.onnx.model import require

_LEAST_VIEWED_BYTES = 64 << 10
"""A smaller tensor is copied, so that it does not keep a whole file alive."""
_GROWTH = 3
"""Tensors are rearranged one at a time, and 8-bit ones pass through 16 bits."""
_MOST_SPARSE_BYTES = 256 << 20


def numpy_type(code: int) -> np.dtype[Any] | None:
    """The NumPy type for one of ONNX's element types."""
    return helper.tensor_dtype_to_np_dtype(code) if code in helper.get_all_tensor_dtypes() else None


def location(tensor: onnx.TensorProto) -> str | None:
    """The name of the file that has its data, unless the model itself has."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return str(_external(tensor).get("location", ""))


class Weights:
    """Reads the tensors of a `census.outline`, from the model's bytes and its data files'."""

    def __init__(
        self, model: memoryview, files: Mapping[str, memoryview], reserve: Callable[[int], None]
    ) -> None:
        self._model, self._files, self._reserve = model, files, reserve
        self.nbytes = len(model) + sum(map(len, files.values()))
        self._largest = self._sparse_bytes = 0
        self._copyable = _GROWTH * self.nbytes + _MOST_SPARSE_BYTES

    def dense(self, tensor: onnx.TensorProto) -> HostArray:
        if tensor.data_type == onnx.TensorProto.STRING:
            return np.array("")  # no operator takes text, and objects stand for shapes here
        with _damage(tensor.name):
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a size is negative")
            raw, dtype = self._raw(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if raw is None:
                return np.asarray(numpy_helper.to_array(tensor))
            self._reserve(_GROWTH * max(len(raw) - self._largest, 0))
            self._largest = max(self._largest, len(raw))
            if dtype.kind == "b":  # any byte but 0 is true
                return np.frombuffer(self._copy(raw), np.uint8).astype(bool).reshape(tensor.dims)
            if dtype.isbuiltin != 1:  # such as 4-bit integers, which have to be unpacked
                whole = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims)
                whole.raw_data = self._copy(raw)
                return np.asarray(numpy_helper.to_array(whole))
            kept = self._copy(raw) if len(raw) < _LEAST_VIEWED_BYTES else raw
            return np.frombuffer(kept, dtype).reshape(tensor.dims)

    def sparse(self, tensor: onnx.SparseTensorProto) -> HostArray:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        with _damage(tensor.values.name):
            nbytes = max(math.prod(tensor.dims), 0) * values.itemsize
            self._sparse_bytes += nbytes
            require(
                self._sparse_bytes <= _MOST_SPARSE_BYTES,
                f"the model's sparse tensors take over {_MOST_SPARSE_BYTES:,} bytes when dense",
                "store them dense",
            )
            self._reserve(nbytes)
            if indices.dtype != np.int64 or len(indices) != len(values) or (indices < 0).any():
                raise ValueError("it needs an index from 0 up for each value")
            array = np.zeros(tensor.dims, values.dtype)
            if indices.ndim == 2:
                indices = np.asarray(np.ravel_multi_index(tuple(indices.T), array.shape))
            array.reshape(-1)[indices] = values
            return array

    def _raw(self, tensor: onnx.TensorProto) -> memoryview | None:
        name = location(tensor)
        if name is None:
            if not tensor.HasField("raw_data"):
                return None
            return self._model[slice(*census.SPAN.unpack(tensor.raw_data))]
        if name not in self._files:
            raise UnsupportedModelError(
                f"the model's weights are in another file, {quote(name)}",
                "give load_onnx or the client the model's path, or upload a form with a part for "
                "each file: curl -F model=@model.onnx -F model.onnx.data=@model.onnx.data",
            )
        file, entries = self._files[name], _external(tensor)
        start = int(entries.get("offset") or 0)
        stop = start + int(entries["length"]) if entries.get("length") else len(file)
        if not 0 <= start <= stop <= len(file):
            raise MalformedBodyError(
                f"the model's tensor {quote(tensor.name)} is at bytes {quote(start)} to "
                f"{quote(stop)} of {quote(name)}, which has {len(file):,}",
                "use the whole data file that was exported with this model",
            )
        return file[start:stop]

    def _copy(self, raw: memoryview) -> bytes:
        self._copyable -= len(raw)  # any number of tensors may name the same bytes
        require(self._copyable >= 0, "the model's tensors take many times its files' size")
        self._reserve(len(raw))
        return bytes(raw)


def _external(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


@contextlib.contextmanager
def _damage(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, MemoryError) as error:
        raise MalformedBodyError(
            f"the model's tensor {quote(name)} is damaged: {quote(str(error))}",
            "export the model again",
        ) from error
