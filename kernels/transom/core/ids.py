"""Content ids. They are public and stored, so a canonical form never changes once released."""

from __future__ import annotations

import hashlib
import math
import re
import struct
from typing import Any

import numpy as np

from transom.core import mapped, progress
from transom.core.dtypes import DType, HostArray
from transom.core.spec import MAX_RANK, Spec, TensorSpec, complete
from transom.core.tensor import Tensor

_ID = re.compile("[0-9a-f]{64}")
_TENSOR_MAGIC = b"transom tensor 1"
_FIXED_FIELDS = struct.Struct("<16s24s4q")  # magic, dtype, zero point, axis, rank, scale count
_DATA_ALIGNMENT = 64
LONGEST_OUTLINE_BYTES = _FIXED_FIELDS.size + 8 * MAX_RANK


def is_id(text: object) -> bool:
    """Whether `text` has an id's form, which no path or other key of a store has."""
    return isinstance(text, str) and _ID.fullmatch(text) is not None


def file_id(*pieces: bytes | memoryview) -> str:
    """The id of the file that the pieces make together: its SHA-256."""
    digest = hashlib.sha256()
    for chunk in progress.track(mapped.slices(pieces), "hashing", sum(map(len, pieces))):
        digest.update(chunk)
    return digest.hexdigest()


def tensor_id(tensor: Tensor) -> str:
    """The id of a tensor, whatever its strides, device or wire format."""
    return file_id(*canonical_form(tensor))


def canonical_form(tensor: Tensor) -> tuple[bytes, memoryview]:
    """A tensor's header and dense data, as docs/storage.md lays them out."""
    spec = tensor.spec
    scales = b"" if spec.scale is None else spec.scales.astype("<f4").tobytes()
    fields = _FIXED_FIELDS.pack(
        _TENSOR_MAGIC,
        str(spec.dtype).encode(),
        spec.zero_point,
        -1 if spec.axis is None else spec.axis,
        spec.rank,
        len(scales) // 4,
    )
    header = fields + struct.pack(f"<{spec.rank}q", *spec.shape) + scales
    dense = np.ascontiguousarray(tensor.numpy(), spec.dtype.dtype.newbyteorder("<"))
    return header + bytes(-len(header) % _DATA_ALIGNMENT), dense.reshape(-1).view(np.uint8).data


def parse_outline(start: memoryview) -> dict[str, Any]:
    """The dtype, shape and data size that a form begins with, or a `ValueError`."""
    try:
        magic, name, _, _, rank, _ = _FIXED_FIELDS.unpack_from(start)
        shape = struct.unpack_from(f"<{rank}q", start, _FIXED_FIELDS.size)
    except struct.error as error:
        raise ValueError(error) from None
    dtype = DType(name.rstrip(b"\0").decode())
    nbytes = math.prod(shape) * dtype.dtype.itemsize
    if magic != _TENSOR_MAGIC or min(shape, default=0) < 0 or nbytes >> 63:
        raise ValueError("it is no tensor's form")
    return {"dtype": str(dtype), "shape": list(shape), "bytes": nbytes}


def parse_canonical_form(form: memoryview) -> tuple[TensorSpec, HostArray]:
    """The spec and a view of the data. The caller has checked `form` against its id."""
    _, name, zero_point, axis, rank, scale_count = _FIXED_FIELDS.unpack_from(form)
    shape = struct.unpack_from(f"<{rank}q", form, _FIXED_FIELDS.size)
    scales = struct.unpack_from(f"<{scale_count}f", form, _FIXED_FIELDS.size + 8 * rank)
    dtype = DType(name.rstrip(b"\0").decode())
    if dtype is DType.QSYMM8_PER_CHANNEL:
        spec = complete(Spec(dtype, shape, scales, axis=axis))
    else:
        spec = complete(Spec(dtype, shape, scales[0] if scales else None, zero_point))
    data = np.frombuffer(form[len(form) - spec.nbytes :], dtype.dtype.newbyteorder("<"))
    return spec, data.reshape(shape)
