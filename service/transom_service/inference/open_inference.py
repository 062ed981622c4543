"""The Open Inference Protocol, version 2, for any transport. Every kernel and graph is a model.

Replies are plain values under the names that the protocol's JSON and its protobuf messages share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

import transom
from transom.core.dtypes import DType, HostArray
from transom.core.info import Info
from transom.core.long_list import LongList
from transom.core.scalars import as_float
from transom.core.spec import MAX_RANK, Spec
from transom.core.tensor import Booleans, Tensor
from transom.errors import (
    Error,
    InvalidTensorError,
    NotFoundError,
    UnknownFieldError,
    quote,
    suggest,
)
from transom.formats import json
from transom.formats.allowance import Allowance
from transom.formats.draft import Draft, Parsed
from transom.formats.layout import parse_full_shape, view_dense
from transom.formats.tensors import read_tensor
from transom.graph.kernel import GraphKernel
from transom.ops.kernel import Kernel
from transom.ops.registry import KERNELS
from transom_service.inference.context import Context
from transom_service.inference.names import Named
from transom_service.inference.prepare import find_kernel_or_graph, prepare
from transom_service.inference.run import run
from transom_service.inference.service import Service

Document: TypeAlias = dict[str, Any]

MODEL_VERSION = "1"
LONGEST_ID = 1024
STORAGE: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
SERVER = {
    "name": "transom",
    "version": transom.__version__,
    "extensions": ["binary_tensor_data", "model_configuration", "parameters", "schedule_policy"],
}

_DATATYPES = {storage: datatype for datatype, storage in STORAGE.items()}
_WITH_A_SCALE = {
    "UINT8": DType.QASYMM8,
    "INT8": DType.QASYMM8_SIGNED,
    "UINT16": DType.QASYMM16,
    "INT16": DType.QSYMM16,
}
"""The protocol has no quantized types, so a scale implies these unless a dtype is named."""


class Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, Any] | None = None
    data: Any = None
    """Raw bytes as a memoryview, or JSON's values."""


class Output(msgspec.Struct):
    name: str
    parameters: dict[str, Any] | None = None


class Message(msgspec.Struct):
    """A request to infer, as a transport has read it."""

    inputs: list[Input]
    id: Annotated[str, msgspec.Meta(max_length=LONGEST_ID)] | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[Output] | None = None


class Result(NamedTuple):
    """An output that the caller asked for."""

    entry: Document
    """Its name, datatype, shape and parameters."""
    values: HostArray
    is_binary: bool


class Answer(NamedTuple):
    head: Document
    """All of the reply but its outputs."""
    results: list[Result]
    info: Info


async def find_model(context: Context, name: str, version: str) -> Kernel[Any]:
    if version not in ("", MODEL_VERSION):
        raise NotFoundError(f"no model has version {quote(version)}", "use 1, or name no version")
    return await find_kernel_or_graph(context, name)


def list_models(service: Service, only_ready: bool) -> list[Document]:
    """The repository index: the named graphs, and then the kernels."""
    usable = {"state": "READY"} if service.ready else {"state": "LOADING"}
    states = {
        each.name: usable if each.serving else _absence(each) for each in service.names.states()
    }
    models = [
        {"name": name, "version": MODEL_VERSION, **state}
        for name, state in (states | dict.fromkeys(KERNELS, usable)).items()
    ]
    return [each for each in models if each["state"] == "READY" or not only_ready]


def describe_model(name: str, kernel: Kernel[Any]) -> Document:
    inputs, outputs = (
        [{"name": port, "datatype": datatype, "shape": shape} for port, datatype, shape in ports]
        for ports in _ports(kernel)
    )
    model = {"name": name, "versions": [MODEL_VERSION], "platform": "transom"}
    return {**model, "inputs": inputs, "outputs": outputs}


def describe_config(name: str, kernel: Kernel[Any]) -> Document:
    inputs, outputs = (
        [{"name": port, "data_type": f"TYPE_{kind}", "dims": shape} for port, kind, shape in ports]
        for ports in _ports(kernel)
    )
    model = {"name": name, "platform": "transom", "max_batch_size": 0}
    return {**model, "input": inputs, "output": outputs}


async def infer(
    context: Context, name: str, kernel: Kernel[Any], read: Callable[[], Message], *, binary: bool
) -> Answer:
    """Run the model. `binary` says how outputs are sent if the request does not."""
    lease = context.lease

    def read_request() -> tuple[str | None, Parsed, dict[str, bool]]:
        message = read()  # which ends here too: freeing its lists would hold up the event loop
        return message.id, *_read_request(kernel, message, binary, lease)

    given_id, parsed, wanted = await context.compute(read_request, context.is_heavy)
    tensors, info = await run(context, kernel, await prepare(context, kernel, parsed))
    account = {**info, "devices": ",".join(info.devices), "notes": "; ".join(info.notes)}
    if info.profile is not None:  # a parameter cannot be a list
        account["profile"] = json.encode(info.to_dict()["profile"]).decode()
    head = {"model_name": name, "model_version": MODEL_VERSION, "parameters": account}
    if given_id is not None:
        head["id"] = given_id
        context.ran = context.ran and context.ran._replace(inference_id=given_id or None)
    return Answer(head, [_result(each, tensors[each], wanted[each]) for each in wanted], info)


def _absence(name: Named) -> Document:
    """Why a name runs no graph here."""
    if name.error is None:
        return {"state": "LOADING"}
    return {"state": "UNAVAILABLE", "reason": name.error["detail"]}


def _read_request(
    kernel: Kernel[Any], message: Message, binary: bool, allowance: Allowance
) -> tuple[Parsed, dict[str, bool]]:
    """Our request, and the outputs to send, with whether each is to be binary."""
    parameters = _given(message.parameters)
    binary = bool(parameters.pop("binary_data_output", binary))
    outputs = _choose_outputs(kernel, message.outputs, binary)
    draft = Draft(kernel, allowance)
    draft.add_query(_as_query(parameters))
    for entry in message.inputs:
        fields = _given(entry.parameters)
        fields.pop("binary_data_size", None)
        try:
            fields["data"] = _read_data(entry, allowance)
        except Error as error:
            raise error.within(f"input {quote(entry.name)}") from None
        draft.add_tensor(entry.name, _with_implied_dtype(entry, fields, parameters))
    return draft.finish(), outputs


def _given(parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """MLServer's `content_type` names the Python type to decode into, which says nothing here."""
    pairs = (parameters or {}).items()
    return {key: value for key, value in pairs if value is not None and key != "content_type"}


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
    kernel: Kernel[Any], wanted: list[Output] | None, all_binary: bool
) -> dict[str, bool]:
    chosen = {}
    for output in wanted or [Output(name) for name in kernel.outputs]:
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


def _read_data(entry: Input, allowance: Allowance) -> HostArray:
    """An input's values as a file would give them."""
    storage, data = STORAGE.get(entry.datatype.upper()), entry.data
    if storage is None:
        raise InvalidTensorError(
            f"datatype {quote(entry.datatype)} is not supported", "use " + ", ".join(STORAGE)
        )
    if isinstance(data, memoryview):
        return view_dense(data, storage, parse_full_shape(entry.shape))

    def read(values: object) -> HostArray:
        fields = {"dtype": storage, "shape": entry.shape, "data": values}
        tensor = read_tensor(fields, allowance, base64=True)
        assert isinstance(tensor, Tensor)
        return tensor.numpy()

    try:
        return read(data)
    except InvalidTensorError:
        if storage.kind != "f" or not isinstance(data, list | LongList):
            raise
    return read(_with_nan_for_null(data, MAX_RANK))


def _with_nan_for_null(data: object, depth: int) -> object:
    """JSON has no NaN, so KServe's and MLServer's clients write null."""
    if isinstance(data, LongList) and depth:
        return data.map(lambda each: _with_nan_for_null(each, depth - 1))
    if isinstance(data, list | tuple) and depth:
        return tuple([_with_nan_for_null(each, depth - 1) for each in data])
    return np.nan if data is None else data


def _with_implied_dtype(
    entry: Input, fields: dict[str, Any], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    def is_stated(field: str) -> bool:
        owners = entry.name, entry.name.rpartition(".")[0]  # `tensors.scale` speaks of them all
        return field in fields or any(f"{owner}.{field}" in parameters for owner in owners)

    datatype = entry.datatype.upper()
    if datatype not in _WITH_A_SCALE or is_stated("dtype") or not is_stated("scale"):
        return fields
    dtype = DType.QSYMM8_PER_CHANNEL if is_stated("axis") else _WITH_A_SCALE[datatype]
    return {**fields, "dtype": dtype}


def _result(name: str, tensor: Tensor, is_binary: bool) -> Result:
    parameters = tensor.to_dict()
    if isinstance(tensor.scale, tuple):  # a parameter cannot be a list
        parameters["scale"] = ",".join(map(repr, tensor.scale))
    datatype = _datatype_of(tensor.spec.dtype, isinstance(tensor, Booleans))
    entry = {"name": name, "datatype": datatype, "shape": parameters.pop("shape")}
    return Result({**entry, "parameters": parameters}, tensor.numpy(), is_binary)


def _datatype_of(dtype: DType, is_bool: bool) -> str:
    return "BOOL" if is_bool else _DATATYPES[dtype.dtype]


def _ports(kernel: Kernel[Any]) -> list[list[tuple[str, str, list[int]]]]:
    """The inputs and the outputs. A kernel takes many types and ranks, so it shows its first."""
    sides: list[dict[str, Spec]]
    if isinstance(kernel, GraphKernel):
        graph = kernel.structure
        sides = [
            {name: graph.specs[value] for name, value in side.items()}
            for side in (graph.inputs, graph.outputs)
        ]
    else:
        row = kernel.types[0]
        labels = [each.name + ".0" * each.variadic for each in kernel.inputs]
        sides = [
            {name: Spec(dtype.dtype, [None]) for name, dtype in zip(names, dtypes, strict=True)}
            for names, dtypes in ((labels, row.inputs), (kernel.outputs, row.outputs))
        ]
    return [
        [
            (
                name,
                _datatype_of(spec.dtype, name in kernel.booleans),
                [-1 if n is None else n for n in spec.shape or ()],
            )
            for name, spec in side.items()
        ]
        for side in sides
    ]
