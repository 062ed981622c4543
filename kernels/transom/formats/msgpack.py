"""msgpack, read and written without copying tensor data."""

from __future__ import annotations

import functools
import struct
from typing import Any, NoReturn

import msgspec

from transom.core.long_list import LongList
from transom.core.spec import MAX_RANK
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import InvalidTensorError, MalformedBodyError
from transom.formats.allowance import Allowance, Pieces
from transom.formats.layout import bytes_of, parse_full_shape, parse_type_code, view_dense
from transom.formats.lists import WHOLE_BYTES, collect_young, collector_paused, join_runs, rows_type
from transom.formats.maps import unique_members
from transom.formats.media import TRUNCATION_HINT
from transom.formats.msgpack_census import admit
from transom.formats.msgpack_steps import (
    WINDOW_BYTES,
    Run,
    array_header,
    container_header,
    is_map,
    split,
)

USE_BIN_HINT = "use bin for bytes: in C++, pack a std::vector<char> and not a std::string"
STRUCT_HINT = (
    "write structs as maps: in Rust use to_vec_named, with serde_bytes for data; "
    "in C++ use MSGPACK_DEFINE_MAP"
)

_SMALL_VALUE_BYTES = 256
"""Up to here, copying a value's data is quicker than picking it out."""
_LONGEST_TEXT_BYTES = 64 << 10
_DEEPEST = 6 + MAX_RANK
"""A tensor's place in a graph, and its axes."""
_MEMBER_BYTES = 64
"""What each member of an opened container counts as, which bounds how many are visited."""
_NUMPY_MARK = b"\xc4\x02nd"

_BINS, _TEXTS = b"\xc4\xc5\xc6", b"\xd9\xda\xdb"
_EXTENSIONS = b"\xd4\xd5\xd6\xd7\xd8"


def _refuse_extension(code: int, _: object = None) -> NoReturn:
    hints = {
        0x00: "msgpackr writes undefined that way: set encodeUndefinedAsNil, or leave it out",
        0x72: "msgpackr writes records that way: set useRecords to false",
    }
    raise MalformedBodyError(
        f"msgpack ext type {code} ({code & 0xFF:#04x}) is not supported",
        hints.get(code, "use plain maps, arrays, numbers and bin"),
    )


_VALUE = msgspec.msgpack.Decoder(ext_hook=_refuse_extension)
_ITEMS = msgspec.msgpack.Decoder(list[msgspec.Raw])
_MEMBERS = (
    msgspec.msgpack.Decoder(dict[str, msgspec.Raw]),
    msgspec.msgpack.Decoder(dict[bytes, msgspec.Raw]),  # as msgpack-numpy writes them
)


def decode(body: memoryview, allowance: Allowance) -> Any:
    """Plain values, in which large bins are views of `body` and msgpack-numpy's maps are arrays."""
    read = _decode_in_steps if admit(body, allowance) > WHOLE_BYTES else _decode
    try:
        return read(body, allowance, depth=0)
    except RecursionError:
        raise MalformedBodyError(
            "the msgpack is nested too deeply", "a tensor has at most 8 axes"
        ) from None
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError) as error:
        if "utf-8" in str(error).lower():
            raise MalformedBodyError("a msgpack str is not UTF-8", USE_BIN_HINT) from None
        hint = TRUNCATION_HINT if "truncated" in str(error) else "send exactly one msgpack map"
        raise MalformedBodyError(f"the body is not valid msgpack: {error}", hint) from None


def _decode(encoded: memoryview, allowance: Allowance, depth: int) -> Any:
    """No large value is left to the decoder whole, unless it is lists of scalars.

    Its bins would be copied, and a map whose keys are lists with equal hashes could take hours.
    """
    if len(encoded) <= _SMALL_VALUE_BYTES:
        copy = bytes(encoded)
        value = _VALUE.decode(copy)
        # The decoder drops a repeated key's first value, and then the bytes cannot come back.
        if _ENCODER.encode(value) == copy:
            return _restore_arrays(value) if _NUMPY_MARK in copy else value
    tag = encoded[0]
    if tag in _BINS:
        return encoded[1 + (1 << _BINS.index(tag)) :]  # msgspec 0.19 misstates a view's length
    if tag in _TEXTS and len(encoded) > _LONGEST_TEXT_BYTES:
        raise MalformedBodyError(f"a msgpack str has {len(encoded):,} bytes", USE_BIN_HINT)
    if tag in _EXTENSIONS:
        _refuse_extension(encoded[1])
    count, start = container_header(encoded)
    if not count:
        return _VALUE.decode(encoded)
    if depth > _DEEPEST:
        raise RecursionError
    if not is_map(tag) and (rows := _decode_rows(encoded)) is not None:
        return rows
    checkpoint()
    allowance.count_lists(count * _MEMBER_BYTES, growth=4)
    if not is_map(tag):
        return [_decode(memoryview(raw), allowance, depth + 1) for raw in _ITEMS.decode(encoded)]
    members = _split_map(encoded)
    if len(members) < count:
        members = _split_any_map(encoded[start:], count, allowance)
    opened = {key: _decode(memoryview(raw), allowance, depth + 1) for key, raw in members.items()}
    return _restore_array(opened) if b"nd" in opened else opened


def _decode_in_steps(encoded: memoryview, allowance: Allowance, depth: int) -> Any:
    """As `_decode`, for a body with many lists. A long list of numbers becomes a `LongList`."""
    if len(encoded) <= WINDOW_BYTES or not container_header(encoded)[0]:
        return _decode(encoded, allowance, depth)
    if depth > _DEEPEST:
        raise RecursionError

    def members_of(run: Run) -> list[memoryview]:
        allowance.count_lists(run.members * _MEMBER_BYTES, growth=4)
        if run.members == 1:
            return [run.encoded]
        allowance.reserve(len(run.encoded))
        return [memoryview(raw) for raw in _ITEMS.decode(run.as_array())]

    def read_run(run: Run) -> Any:
        is_short = len(run.encoded) <= WINDOW_BYTES
        if is_short and (rows := _decode_rows(memoryview(run.as_array()), tuple)) is not None:
            collect_young()
            return rows
        values = [_decode_in_steps(each, allowance, depth + 1) for each in members_of(run)]
        return tuple(values) if not is_short and type(values[0]) is LongList else values

    if not is_map(encoded[0]):
        return join_runs(list(map(read_run, split(encoded))))
    members = _pair_up([each for run in split(encoded) for each in members_of(run)])
    opened = {key: _decode_in_steps(each, allowance, depth + 1) for key, each in members.items()}
    return _restore_array(opened) if b"nd" in opened else opened


def _decode_rows(encoded: memoryview, container: type = list) -> Any:
    """Nested lists whose scalars all lie as deep as the first; None for any other array."""
    rank, rest = 0, encoded
    while rank < MAX_RANK and rest and not is_map(rest[0]):
        if not (start := container_header(rest)[1]):
            break
        rank, rest = rank + 1, rest[start:]
    try:
        with collector_paused():
            return _rows_decoder(rank, container).decode(encoded)
    except msgspec.ValidationError:
        return None


@functools.cache
def _rows_decoder(rank: int, container: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(rows_type(rank, container))


def _split_map(encoded: memoryview) -> dict[Any, msgspec.Raw]:
    """A map's values, still encoded; none if its keys are of mixed or other types."""
    for decoder in _MEMBERS:
        try:
            return decoder.decode(encoded)
        except msgspec.ValidationError:
            continue
    return {}


def _split_any_map(pairs: memoryview, count: int, allowance: Allowance) -> dict[Any, msgspec.Raw]:
    """The same, by way of a copy, for repeated keys or msgpack-numpy's keys beside our own."""
    allowance.reserve(len(pairs))
    return _pair_up(_ITEMS.decode(array_header(2 * count) + pairs))


def _pair_up(items: list[Any]) -> dict[Any, Any]:
    """A map's encoded values by their keys, from keys and values in turn."""
    if any(container_header(memoryview(key))[1] for key in items[::2]):
        raise MalformedBodyError("a msgpack map has a list or a map as a key", "use str keys")
    return unique_members(list(zip(map(_VALUE.decode, items[::2]), items[1::2], strict=True)))


def _restore_arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [_restore_arrays(item) for item in value]
    if not isinstance(value, dict):
        return value
    if b"nd" in value:
        return _restore_array(value)
    return {key: _restore_arrays(item) for key, item in value.items()}


def _restore_array(fields: dict[Any, Any]) -> Any:
    """The array or scalar in msgpack-numpy's layout, whose own decoder would unpickle objects."""
    code = "O" if fields.get(b"kind") in (b"O", "O") else fields.get(b"type")
    storage = parse_type_code(code)
    data, is_array = fields.get(b"data"), fields[b"nd"] is True
    if not isinstance(data, bytes | memoryview):
        raise InvalidTensorError("a msgpack-numpy array has no bytes under data", USE_BIN_HINT)
    array = view_dense(data, storage, parse_full_shape(fields.get(b"shape")) if is_array else ())
    restored = array if is_array else array[()]
    added = [(key, value) for key, value in fields.items() if isinstance(key, str)]
    return unique_members([*added, ("data", restored)]) if added else restored


def _tensor_fields(value: object) -> dict[str, Any]:
    if not isinstance(value, Tensor):
        raise TypeError(f"{type(value).__name__} has no msgpack form")
    return {**value.to_dict(), "data": bytes_of(value.numpy())}


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_tensor_fields)


def encode(document: Any) -> bytes:
    """Plain values and tensors as one run of bytes."""
    return _ENCODER.encode(document)


def encode_views(document: Any) -> Pieces:
    """The same bytes as `encode` gives, with each tensor's data as a view of that tensor."""
    pieces: Pieces = []
    pending = bytearray()
    _write(document, pieces, pending)
    return [*pieces, bytes(pending)] if pending else pieces


def _write(value: Any, pieces: Pieces, pending: bytearray) -> None:
    if isinstance(value, Tensor):
        _write(_tensor_fields(value), pieces, pending)
    elif isinstance(value, memoryview) and len(value) > 0xFFFF:
        pieces += bytes(pending) + struct.pack(">BI", 0xC6, len(value)), value
        pending.clear()
    elif isinstance(value, dict):
        pending += _header(len(value), 0x80, 0xDE)
        for key, item in value.items():
            _ENCODER.encode_into(key, pending, -1)
            _write(item, pieces, pending)
    elif isinstance(value, list) and any(isinstance(item, dict | Tensor) for item in value):
        pending += _header(len(value), 0x90, 0xDC)
        for item in value:
            _write(item, pieces, pending)
    else:
        _ENCODER.encode_into(value, pending, -1)


def _header(count: int, short_tag: int, long_tag: int) -> bytes:
    if count < 16:
        return bytes([short_tag | count])
    if count <= 0xFFFF:
        return struct.pack(">BH", long_tag, count)
    return struct.pack(">BI", long_tag + 1, count)
