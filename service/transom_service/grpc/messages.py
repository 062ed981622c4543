"""The protocol's messages as protobuf. Raw contents go around the parser, which would copy them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from transom.core.spec import MAX_RANK
from transom.errors import (
    BodyTooLargeError,
    InvalidTensorError,
    MalformedBodyError,
    OutputTooLargeError,
    quote,
)
from transom.formats import varints
from transom.formats.allowance import Allowance, Pieces
from transom.formats.layout import bytes_of
from transom.formats.maps import unique_members
from transom_service.grpc.schema import MESSAGES
from transom_service.inference.open_inference import (
    LONGEST_ID,
    STORAGE,
    Answer,
    Input,
    Message,
    Output,
)

LARGEST_BYTES = 2**31 - 1
"""Of a message, in protobuf."""

_MOST_FIELDS = 16_384
"""Of a request itself: its inputs, their raw contents, its outputs and its parameters."""
_RAW_INPUT_KEY = 7 << 3 | varints.LENGTH_DELIMITED
_RAW_OUTPUT_KEY = varints.encode(6 << 3 | varints.LENGTH_DELIMITED)
_GROWTH = 48
"""How many bytes one byte of a message may become, parsed and then as an array."""
_STEP_VALUES = 1 << 16
_CONTENTS = {
    "BOOL": "bool_contents",
    **{f"INT{bits}": "int_contents" for bits in (8, 16, 32)},
    **{f"UINT{bits}": "uint_contents" for bits in (8, 16, 32)},
    **{wide: f"{wide.lower()}_contents" for wide in ("INT64", "UINT64", "FP32", "FP64")},
}
"""Each datatype's field of typed contents."""
_PARAMETER_FIELDS = {str: "string_param", int: "int64_param", float: "double_param"}


def decode(name: str, data: bytes | memoryview, allowance: Allowance) -> Any:
    allowance.count_lists(len(data), _GROWTH)
    try:
        return MESSAGES[name].FromString(bytes(data))
    except DecodeError:
        raise _malformed() from None


def encode(name: str, fields: Mapping[str, Any]) -> bytes:
    data: bytes = MESSAGES[name](**fields).SerializeToString()
    return data


def read_message(data: memoryview, allowance: Allowance) -> tuple[str, str, Message]:
    """A request to infer, after the name and the version of its model."""
    rest, raw = _split_raw(data, allowance)
    allowance.reserve(sum(map(len, rest)))
    request = decode("ModelInferRequest", b"".join(rest), allowance)
    if len(request.id) > LONGEST_ID:
        raise MalformedBodyError(f"the id is longer than {LONGEST_ID:,} characters")
    is_mixed = any(entry.contents.ListFields() for entry in request.inputs if raw)
    if raw and (is_mixed or len(raw) != len(request.inputs)):
        raise MalformedBodyError(
            f"{len(request.inputs)} inputs come with {len(raw)} raw_input_contents"
            + ", and with contents" * is_mixed,
            "give every input raw_input_contents, in their order, or every input contents",
        )
    inputs = [
        Input(entry.name, entry.datatype, entry.shape[:], _read_parameters(entry), values)
        for entry, values in zip(
            request.inputs, raw or map(_read_contents, request.inputs), strict=True
        )
    ]
    outputs = [Output(entry.name, _read_parameters(entry)) for entry in request.outputs]
    message = Message(inputs, request.id or None, _read_parameters(request), outputs)
    return request.model_name, request.model_version, message


def write_answer(answer: Answer, allowance: Allowance) -> bytes:
    """The protocol has all outputs raw or none. So they are, unless all can be typed as asked."""
    results = answer.results
    count = sum(result.values.size for result in results)
    is_typed = count <= allowance.list_bytes // 2 and all(
        not result.is_binary and result.entry["datatype"] in _CONTENTS for result in results
    )
    nbytes = sum(result.values.nbytes for result in results)
    allowance.reserve(count * _GROWTH if is_typed else 2 * nbytes)  # gRPC makes a copy too
    reply = MESSAGES["ModelInferResponse"](**_with_parameters(answer.head))
    raw: Pieces = []
    for entry, values, _ in results:
        output = reply.outputs.add(**_with_parameters(entry))
        if is_typed:
            contents, flat = getattr(output.contents, _CONTENTS[output.datatype]), values.ravel()
            for start in range(0, flat.size, _STEP_VALUES):
                contents.extend(flat[start : start + _STEP_VALUES].tolist())
        else:
            raw += _RAW_OUTPUT_KEY, varints.encode(values.nbytes), bytes_of(values)
    pieces = [reply.SerializeToString(), *raw]
    if sum(map(len, pieces)) > LARGEST_BYTES:
        raise OutputTooLargeError("the reply passes gRPC's limit of 2 GiB", "use HTTP")
    return b"".join(pieces)


def _split_raw(data: memoryview, allowance: Allowance) -> tuple[Pieces, list[memoryview]]:
    """The request without its raw contents, and views of those."""
    rest: Pieces = []
    raw, at, kept = [], 0, 0
    try:
        for count in range(_MOST_FIELDS + 1):
            if at >= len(data):
                break
            if count == _MOST_FIELDS // 64:
                allowance.expect_slow_work()
            key, after_key = varints.read(data, start := at)
            if key & 7 in varints.FIXED_BYTES:
                at = after_key + varints.FIXED_BYTES[key & 7]
                continue
            number, at = varints.read(data, after_key)
            if key & 7 == varints.LENGTH_DELIMITED:
                at += number
            elif key & 7:
                raise _malformed()
            if key == _RAW_INPUT_KEY:
                rest.append(data[kept:start])
                raw.append(data[at - number : (kept := at)])
        else:
            raise BodyTooLargeError(f"the request has more than {_MOST_FIELDS:,} fields")
    except IndexError:
        raise _malformed() from None
    if at > len(data):
        raise _malformed()
    return [*rest, data[kept:]], raw


def _read_contents(entry: Any) -> memoryview | None:
    """Typed contents as the raw ones that they stand for."""
    datatype, given = entry.datatype.upper(), entry.contents.ListFields()
    if datatype not in STORAGE:
        return None  # the datatype is what will be refused
    field, label = _CONTENTS.get(datatype, "raw_input_contents"), f"input {quote(entry.name)}"
    if wrong := [each.name for each, _ in given if each.name != field]:
        raise InvalidTensorError(f"{label} is {datatype}, and has {wrong[0]}", f"use {field}")
    values = given[0][1] if given else ()
    if len(entry.shape) <= MAX_RANK and len(values) != math.prod(entry.shape):
        raise InvalidTensorError(
            f"{label} has {len(values):,} values, and the shape {entry.shape[:]}",
            f"give each element in {field}, or their bytes in raw_input_contents",
        )
    array = np.empty(len(values), STORAGE[datatype])
    try:
        for start in range(0, len(values), _STEP_VALUES):
            array[start : start + _STEP_VALUES] = values[start : start + _STEP_VALUES]
    except OverflowError as error:
        raise InvalidTensorError(f"{label}: {error}", "use a wider datatype") from None
    return bytes_of(array)


def _read_parameters(owner: Any) -> dict[str, Any]:
    pairs = [(each.key, each.value.ListFields()) for each in owner.parameters]
    return unique_members([(key, chosen[0][1] if chosen else None) for key, chosen in pairs])


def _with_parameters(fields: Mapping[str, Any]) -> dict[str, Any]:
    pairs = [
        {"key": key, "value": {_PARAMETER_FIELDS[type(value)]: value}}
        for key, value in fields["parameters"].items()
    ]
    return {**fields, "parameters": pairs}


def _malformed() -> MalformedBodyError:
    return MalformedBodyError(
        "the message is not valid protobuf for this method",
        "generate the client from the Open Inference Protocol's .proto file",
    )
