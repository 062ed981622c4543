"""The Open Inference Protocol's messages, to and from our own requests and tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.info import Info
from transom.core.scalars import as_float
from transom.core.tensor import Booleans, Tensor
from transom.errors import (
    Error,
    InvalidTensorError,
    MalformedBodyError,
    UnknownFieldError,
    quote,
    suggest,
)
from transom.formats import json
from transom.formats.allowance import Allowance, Pieces
from transom.formats.draft import Draft, Parsed
from transom.formats.layout import bytes_of, parse_full_shape, view_dense
from transom.formats.media import Format
from transom.formats.tensors import read_tensor
from transom.ops.kernel import Kernel
from transom_service.http.replies import Reply

HEADER_LENGTH = b"inference-header-content-length"
MODEL_VERSION = "1"

_STORAGE: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
_DATATYPES = {storage: datatype for datatype, storage in _STORAGE.items()}
_WITH_A_SCALE = {
    "UINT8": DType.QASYMM8,
    "INT8": DType.QASYMM8_SIGNED,
    "UINT16": DType.QASYMM16,
    "INT16": DType.QSYMM16,
}
"""The protocol has no quantized types, so a scale implies these unless a dtype is named."""


class _Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, Any] | None = None
    data: Any = None


class _Output(msgspec.Struct):
    name: str
    parameters: dict[str, Any] | None = None


class _Message(msgspec.Struct):
    inputs: list[_Input]
    id: Annotated[str, msgspec.Meta(max_length=1024)] | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[_Output] | None = None


class Inference(NamedTuple):
    """A request to infer, and how its caller wants to be answered."""

    parsed: Parsed
    id: str | None
    outputs: dict[str, bool]
    """The outputs to send, and for each whether as binary data."""


def datatype_of(dtype: DType, is_bool: bool = False) -> str:
    return "BOOL" if is_bool else _DATATYPES[dtype.dtype]


def explain(error: Error) -> Reply:
    """An error as the protocol has it."""
    body = json.encode({"error": str(error)})
    return Reply.of_problem(error)._replace(pieces=[body], media_type=Format.JSON)


def explain_at(path: str, error: Error) -> Reply:
    """An error that no route has seen, in the form that callers of `path` expect."""
    return explain(error) if f"{path}/".startswith("/v2/") else Reply.of_problem(error)


def read_inference(
    kernel: Kernel[Any], body: memoryview, header_length: str, allowance: Allowance
) -> Inference:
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
        message = msgspec.convert(json.decode(body[:split], allowance), _Message)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise MalformedBodyError(f"the body is no inference request: {error}") from None
    parameters = _given(message.parameters)
    all_binary = bool(parameters.pop("binary_data_output", False))
    outputs = _choose_outputs(kernel, message.outputs, all_binary)
    draft = Draft(kernel, allowance)
    draft.add_query(_as_query(parameters))
    rest = body[split:]
    for entry in message.inputs:
        fields = _given(entry.parameters)
        try:
            fields["data"], rest = _read_data(
                entry, fields.pop("binary_data_size", None), rest, allowance
            )
        except Error as error:
            raise error.within(f"input {quote(entry.name)}") from None
        draft.add_tensor(entry.name, _with_implied_dtype(entry, fields, parameters))
    if rest:
        raise MalformedBodyError(
            f"{len(rest):,} bytes follow the last input", "check each binary_data_size"
        )
    return Inference(draft.finish(), message.id, outputs)


def write_inference(
    model: str, asked: Inference, tensors: Mapping[str, Tensor], info: Info, allowance: Allowance
) -> Reply:
    """The reply, with `info` as its parameters and each output's quantization as that output's."""
    account = {**info, "devices": ",".join(info.devices), "notes": "; ".join(info.notes)}
    if info.profile is not None:  # a parameter cannot be a list
        account["profile"] = json.encode(info.to_dict()["profile"]).decode()
    head = {"model_name": model, "model_version": MODEL_VERSION, "parameters": account}
    if asked.id is not None:
        head["id"] = asked.id
    text: Pieces = [json.encode(head)[:-1] + b',"outputs":[']
    raw: Pieces = []
    for position, (name, is_binary) in enumerate(asked.outputs.items()):
        tensor = tensors[name]
        parameters = tensor.to_dict()
        shape = parameters.pop("shape")
        if isinstance(tensor.scale, tuple):  # a parameter cannot be a list
            parameters["scale"] = ",".join(map(repr, tensor.scale))
        if is_binary:
            parameters["binary_data_size"] = tensor.nbytes
        datatype = datatype_of(tensor.spec.dtype, isinstance(tensor, Booleans))
        entry = {"name": name, "datatype": datatype, "shape": shape}
        text.append(b"," * bool(position) + json.encode({**entry, "parameters": parameters})[:-1])
        if is_binary:
            raw.append(bytes_of(tensor.numpy()))
        else:
            text += b',"data":', *json.encode_values(tensor.numpy().reshape(-1), allowance)
        text.append(b"}")
    text.append(b"]}")
    if not raw:
        return Reply(text, Format.JSON)
    length = (HEADER_LENGTH, b"%d" % sum(map(len, text)))
    return Reply([*text, *raw], "application/octet-stream", 200, [length])


def _given(parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (parameters or {}).items() if value is not None}


def _as_query(parameters: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Our own names, and the protocol's `priority` and `timeout`, of which 0 means the default."""
    for key, value in parameters.items():
        number = as_float(value) if key in ("priority", "timeout") else None
        if number is None or number < 0:
            yield "timeout_ms" if key == "timeout" else key, value
        elif number and key == "timeout":
            yield "timeout_ms", number / 1000
        elif number:
            yield "priority", "high" if number <= 1 else "normal" if number <= 2 else "low"


def _choose_outputs(
    kernel: Kernel[Any], wanted: list[_Output] | None, all_binary: bool
) -> dict[str, bool]:
    chosen = {}
    for output in wanted or [_Output(name) for name in kernel.outputs]:
        if output.name not in kernel.outputs:
            raise UnknownFieldError(
                f"unknown output {quote(output.name)}", suggest(output.name, kernel.outputs)
            )
        parameters = _given(output.parameters)
        chosen[output.name] = bool(parameters.pop("binary_data", all_binary))
        if parameters:
            raise UnknownFieldError(
                f"output {quote(output.name)} has the parameter {quote(next(iter(parameters)))}",
                "an output takes only binary_data; to classify, end a graph with top_k",
            )
    return chosen


def _read_data(
    entry: _Input, size: object, rest: memoryview, allowance: Allowance
) -> tuple[HostArray, memoryview]:
    """An input's values as a file would give them, and the raw bytes that follow its own."""
    storage = _STORAGE.get(entry.datatype.upper())
    if storage is None:
        raise InvalidTensorError(
            f"datatype {quote(entry.datatype)} is not supported", "use " + ", ".join(_STORAGE)
        )
    if (size is None) == (entry.data is None):
        raise InvalidTensorError("it needs either data or the parameter binary_data_size")
    if size is None:
        fields = {"dtype": storage, "shape": entry.shape, "data": entry.data}
        tensor = read_tensor(fields, allowance, base64=True)
        assert isinstance(tensor, Tensor)
        return tensor.numpy(), rest
    if type(size) is not int or not 0 <= size <= len(rest):
        raise MalformedBodyError(
            f"binary_data_size is {quote(size)}, and {len(rest):,} bytes remain",
            "send each input's bytes after the JSON, in the order of the inputs",
        )
    return view_dense(rest[:size], storage, parse_full_shape(entry.shape)), rest[size:]


def _with_implied_dtype(
    entry: _Input, fields: dict[str, Any], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    def is_stated(field: str) -> bool:
        owners = entry.name, entry.name.rpartition(".")[0]  # `tensors.scale` speaks of them all
        return field in fields or any(f"{owner}.{field}" in parameters for owner in owners)

    datatype = entry.datatype.upper()
    if datatype not in _WITH_A_SCALE or is_stated("dtype") or not is_stated("scale"):
        return fields
    dtype = DType.QSYMM8_PER_CHANNEL if is_stated("axis") else _WITH_A_SCALE[datatype]
    return {**fields, "dtype": dtype}
