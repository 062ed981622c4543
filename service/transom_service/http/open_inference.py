"""The Open Inference Protocol's messages as JSON, followed by their binary tensors."""

from __future__ import annotations

import msgspec

from transom.errors import Error, InvalidTensorError, MalformedBodyError, quote
from transom.formats import json
from transom.formats.allowance import Allowance, Pieces
from transom.formats.layout import bytes_of
from transom.formats.media import Format
from transom_service.http.replies import Reply
from transom_service.inference.open_inference import Answer, Input, Message

HEADER_LENGTH = b"inference-header-content-length"


def explain(error: Error) -> Reply:
    """An error as the protocol has it."""
    body = json.encode({"error": str(error)})
    return Reply.of_problem(error)._replace(pieces=[body], media_type=Format.JSON)


def explain_at(path: str, error: Error) -> Reply:
    """An error that no route has seen, in the form that callers of `path` expect."""
    return explain(error) if f"{path}/".startswith("/v2/") else Reply.of_problem(error)


def read_message(body: memoryview, header_length: str, allowance: Allowance) -> Message:
    """Read JSON, as much as `header_length` states or else all, and then raw tensors."""
    is_number = header_length.isdecimal() and len(header_length) < 20
    if header_length and not (is_number and int(header_length) <= len(body)):
        raise MalformedBodyError(
            f"Inference-Header-Content-Length is {quote(header_length)}, "
            f"and the body has {len(body):,} bytes",
            "give the length of the JSON that starts the body",
        )
    split = int(header_length or len(body))
    try:
        message = msgspec.convert(json.decode(body[:split], allowance), Message)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise MalformedBodyError(f"the body is no inference request: {error}") from None
    rest = body[split:]
    for entry in message.inputs:
        try:
            rest = _take_raw_data(entry, rest)
        except Error as error:
            raise error.within(f"input {quote(entry.name)}") from None
    if rest:
        raise MalformedBodyError(
            f"{len(rest):,} bytes follow the last input", "check each binary_data_size"
        )
    return message


def write_answer(answer: Answer, allowance: Allowance) -> Reply:
    text: Pieces = [json.encode(answer.head)[:-1] + b',"outputs":[']
    raw: Pieces = []
    for position, (entry, values, is_binary) in enumerate(answer.results):
        if is_binary:
            entry["parameters"]["binary_data_size"] = values.nbytes
        text.append(b"," * bool(position) + json.encode(entry)[:-1])
        if is_binary:
            raw.append(bytes_of(values))
        else:
            text += b',"data":', *json.encode_values(values.reshape(-1), allowance)
        text.append(b"}")
    text.append(b"]}")
    if not raw:
        return Reply(text, Format.JSON)
    length = (HEADER_LENGTH, b"%d" % sum(map(len, text)))
    return Reply([*text, *raw], "application/octet-stream", 200, [length])


def _take_raw_data(entry: Input, rest: memoryview) -> memoryview:
    """Give an input the bytes that it claims, and return those that follow."""
    size = (entry.parameters or {}).get("binary_data_size")
    if (size is None) == (entry.data is None):
        raise InvalidTensorError("it needs either data or the parameter binary_data_size")
    if size is None:
        return rest
    if type(size) is not int or not 0 <= size <= len(rest):
        raise MalformedBodyError(
            f"binary_data_size is {quote(size)}, and {len(rest):,} bytes remain",
            "send each input's bytes after the JSON, in the order of the inputs",
        )
    entry.data = rest[:size]
    return rest[size:]
