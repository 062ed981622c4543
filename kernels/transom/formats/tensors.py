"""Tensors from the fields that describe them on the wire."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from transom.core.convert import convert
from transom.core.dtypes import (
    TEXT_HINT,
    DType,
    HostArray,
    nearest_dtype,
    parse_dtype,
    parse_storage,
)
from transom.core.ids import is_id
from transom.core.request import Operand
from transom.core.spec import Shape, Spec, complete
from transom.core.tensor import Tensor, Untyped, plain_spec, wrap
from transom.errors import InvalidTensorError, MalformedBodyError, UnknownRefError, quote
from transom.formats.allowance import Allowance
from transom.formats.base64 import BASE64_HINT, decode_base64
from transom.formats.files import File
from transom.formats.layout import parse_full_shape, view_dense, view_strided
from transom.formats.lists import NON_FINITE, read_list
from transom.formats.msgpack import STRUCT_HINT, USE_BIN_HINT
from transom.ops.params import match_names

Fields: TypeAlias = dict[str, Any]
"""A tensor's fields under their declared names, unchecked. `data` may be an array or a `File`."""

FIELD_NAMES = ("dtype", "shape", "data", "scale", "zero_point", "axis", "strides", "mode", "ref")
_QUANTIZATION = frozenset(("scale", "zero_point", "axis"))


class Ref(NamedTuple):
    """A stored tensor, by an id that is known to be 64 hex digits."""

    id: str


def match_fields(value: object, allowance: Allowance) -> Fields:
    """The fields of whatever stands for a tensor: a map, or bare data."""
    if isinstance(value, dict):
        fields = match_names("tensor field", FIELD_NAMES, value)
        for name, field in fields.items():
            if type(field) is np.ndarray and name != "data":
                admit_as_list(field, allowance)
        return fields
    if isinstance(value, list) and value and _is_text(value[0]):
        if all(isinstance(each, str) for each in value):
            raise InvalidTensorError("it holds text, not numbers", TEXT_HINT)
        raise InvalidTensorError("a tensor must be a map with dtype, shape and data", STRUCT_HINT)
    if _is_text(value):
        raise InvalidTensorError(
            f"{quote(value)} is not a tensor",
            'write {"dtype": ..., "shape": ..., "data": ...}, or {"ref": ID}; ' + TEXT_HINT,
        )
    return {"data": value}


def admit_as_list(array: HostArray, allowance: Allowance) -> None:
    """Count an array that stands where a list belongs, since it is about to become one."""
    allowance.count_lists(math.prod(size or 1 for size in array.shape) * array.ndim, growth=96)


def read_tensor(fields: Fields, allowance: Allowance, *, base64: bool = False) -> Operand | Ref:
    """The tensor, spec or reference that `fields` describe. Bytes are viewed, not copied."""
    if "ref" in fields:
        return _read_ref(fields)
    data = fields.get("data")
    if isinstance(data, File):
        pixels = data.read(fields, allowance)
        if pixels is not None:
            return _from_file(pixels, fields, allowance)
        data = data.content
    if "mode" in fields:
        raise InvalidTensorError("mode applies only to a picture file", "leave it out")
    if data is None:
        return _read_spec(fields)
    if isinstance(data, str) and _is_text(data):
        if not base64:
            raise MalformedBodyError("data is a msgpack str", USE_BIN_HINT)
        allowance.reserve(len(data))
        data = _decode_base64(data)
    if isinstance(data, bytes | memoryview):
        return _from_bytes(data, fields, allowance)
    if "strides" in fields:
        raise InvalidTensorError("strides apply only to data given as bytes", "leave them out")
    if isinstance(data, np.ndarray | np.generic):
        return _from_file(np.asarray(data), fields, allowance)
    if isinstance(data, dict):
        raise InvalidTensorError(
            "data is a map, not bytes or a list",
            "in JavaScript, wrap an ArrayBuffer in a Uint8Array for msgpack, "
            "and pass a typed array through Array.from for JSON",
        )
    return _from_list(data, fields, allowance)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value not in NON_FINITE


def _read_ref(fields: Fields) -> Ref:
    given = fields["ref"]
    if len(fields) > 1:
        others = ", ".join(name for name in fields if name != "ref")
        raise InvalidTensorError(
            f"ref comes with {others}", "a stored tensor has its own spec and data: give ref alone"
        )
    if not isinstance(given, str) or not is_id(given.lower()):
        raise UnknownRefError(
            f"{quote(given)} is not the id of a tensor",
            "use the 64 hex digits that POST /v1/tensors returned",
            missing=[given[:80] if isinstance(given, str) else quote(given)],
        )
    return Ref(given.lower())


def _read_spec(fields: Fields) -> Operand:
    if "dtype" not in fields:
        raise InvalidTensorError("it has neither data nor a dtype", "give dtype, shape and data")
    spec = Spec(fields["dtype"], fields.get("shape"), *_quantization(fields))
    if spec.shape is not None and 0 in spec.shape and None not in spec.shape:
        empty = complete(spec)  # some encoders write empty bytes as nil
        return wrap(empty, np.empty(empty.shape, empty.dtype.dtype))
    return spec


def _decode_base64(text: str) -> bytes | memoryview:
    try:
        return decode_base64(text)
    except ValueError as error:
        raise InvalidTensorError(f"data is text, but not base64: {error}", BASE64_HINT) from None


def _from_bytes(data: bytes | memoryview, fields: Fields, allowance: Allowance) -> Tensor:
    if "dtype" not in fields:
        raise InvalidTensorError("data given as bytes needs a dtype", "give dtype and shape")
    declared = parse_storage(fields["dtype"])
    storage, target = (declared.dtype, declared) if type(declared) is DType else (declared, None)
    assert isinstance(storage, np.dtype)
    if "shape" in fields:
        shape = parse_full_shape(fields["shape"])
    elif len(data) == storage.itemsize:
        shape = ()  # some encoders write an empty list as nil
    else:
        raise InvalidTensorError("data given as bytes needs a shape", "give shape")
    if "strides" not in fields:
        return _finish(view_dense(data, storage, shape), target, fields, allowance)
    array = view_strided(data, storage, shape, fields["strides"])
    # Strides that overlap let a few bytes stand for an array that a backend may have to pack.
    allowance.check_size(array.nbytes, f"a tensor of shape {list(shape)}")
    allowance.reserve(max(array.nbytes - len(data), 0))
    return _finish(array, target, fields, allowance)


def _from_file(array: HostArray, fields: Fields, allowance: Allowance) -> Tensor:
    if "shape" in fields and (shape := parse_full_shape(fields["shape"])) != array.shape:
        raise _shape_conflict(array.shape, shape)
    target = parse_dtype(fields["dtype"]) if "dtype" in fields else None
    return _finish(array, target, fields, allowance)


def _from_list(data: object, fields: Fields, allowance: Allowance) -> Tensor:
    if len(fields) == 1 and isinstance(data, int | float | str) and not isinstance(data, bool):
        return Untyped(NON_FINITE[data] if isinstance(data, str) else data)
    declared = parse_storage(fields["dtype"]) if "dtype" in fields else None
    target = nearest_dtype(declared) if isinstance(declared, np.dtype) else declared
    array = read_list(data, target)
    if "shape" in fields:
        array = _shaped(array, parse_full_shape(fields["shape"]), target)
    if isinstance(declared, np.dtype) and declared == array.dtype:
        target = None  # bool by name, whose conversion gets its note
    tensor = _finish(array, target, fields, allowance, literal=True)
    is_bare = fields.keys() <= {"data", "shape"} and tensor.dtype.itemsize == 8
    return Untyped(array) if is_bare else tensor


def _shaped(array: HostArray, shape: Shape, target: DType | None) -> HostArray:
    size = math.prod(shape)
    if array.ndim > 1 and array.shape != shape and (size or array.size):
        raise _shape_conflict(array.shape, shape)
    if array.size != size:
        are_bytes = target is not None and array.size == size * target.itemsize
        raise InvalidTensorError(
            f"data has {array.size:,} values, but shape {list(shape)} takes {size:,}",
            "if these are bytes, send them as msgpack's bin (serde_bytes in Rust) or as base64"
            if are_bytes
            else "check the shape, or leave it out and nest the lists",
        )
    return array.reshape(shape)


def _shape_conflict(actual: Shape, stated: Shape) -> InvalidTensorError:
    return InvalidTensorError(
        f"the data has shape {list(actual)}, not {list(stated)}", "leave shape out"
    )


def _finish(
    array: HostArray,
    target: DType | None,
    fields: Fields,
    allowance: Allowance,
    *,
    literal: bool = False,
) -> Tensor:
    """The tensor, its values converted to `target` or else to the nearest of our types."""
    dtype = target or nearest_dtype(array.dtype)
    if dtype.is_quantized or not _QUANTIZATION.isdisjoint(fields):
        spec = complete(Spec(dtype, array.shape, *_quantization(fields)))
    else:
        spec = plain_spec(dtype.dtype, array.shape)
    if dtype.itemsize == 8:
        allowance.reserve(spec.nbytes // 2)  # a kernel may take it only in 32 bits
    if array.dtype == dtype.dtype:
        return wrap(spec, array)
    allowance.reserve(spec.nbytes)
    converted, _, note = convert(array, target, literal=literal)
    return wrap(spec, converted, notes=() if note is None else (note,))


def _quantization(fields: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    return fields.get("scale"), fields.get("zero_point"), fields.get("axis")
