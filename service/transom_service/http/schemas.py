"""JSON Schema for what the routes take and give.

Client generators read these, so no schema refers to itself, and none has a `default`: one generator
would make such a member required, and another would send it beside the caller's own value.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

from transom.core.dtypes import DType
from transom.core.spec import MAX_RANK
from transom.formats.lists import NON_FINITE
from transom.ops.kernel import MAX_VARIADIC_INPUTS, Kernel
from transom.ops.params import REQUIRED, Param
from transom.runtime.options import OPTIONS

Schema: TypeAlias = dict[str, Any]

STRING: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object", "additionalProperties": True}
BINARY: Schema = {"type": "string", "format": "binary"}
ID: Schema = {"type": "string", "pattern": "^[0-9a-f]{64}$"}


def named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def list_of(items: Schema, **limits: int) -> Schema:
    return {"type": "array", "items": items, **limits}


def map_of(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def record(required: Mapping[str, Schema], optional: Mapping[str, Schema] | None = None) -> Schema:
    """An object with these members. A reply may gain others in a later release."""
    properties = {**required, **(optional or {})}
    return {"type": "object", "properties": properties, "required": list(required)}


def closed(required: Mapping[str, Schema], optional: Mapping[str, Schema] | None = None) -> Schema:
    """An object with no members but these."""
    return {**record(required, optional), "additionalProperties": False}


def param_schema(param: Param) -> Schema:
    schema = param.schema()
    if "default" in schema:
        schema["description"] += f" Default: {json.dumps(schema.pop('default'))}."
    return schema


_NUMPY_NAME = {**STRING, "pattern": "^(u?int(8|16|32|64)|float(16|32|64)|[<>][iuf][1248])$"}
_DTYPE = {
    "anyOf": [named("Dtype"), _NUMPY_NAME],
    "description": "Requests may also use any letter case, and NumPy's names (uint8, <f4).",
}
_SIZES = list_of({"type": "integer", "minimum": 0}, maxItems=MAX_RANK)
_SCALE = {"type": "number", "exclusiveMinimum": 0}
_QUANTIZATION = {
    "scale": {"anyOf": [_SCALE, list_of(_SCALE)], "description": "A list is per channel."},
    "zero_point": {**INTEGER, "description": "A value means scale * (stored - zero_point)."},
    "axis": {**INTEGER, "description": "The axis along which a list of scales runs."},
}
_VALUES = [NUMBER, BOOLEAN, {**STRING, "pattern": f"^({'|'.join(NON_FINITE)})$"}]
_ROWS = list_of({"anyOf": [*_VALUES, list_of({})]})
_TENSORS = [named("Tensor"), named("Ref"), named("Spec")]
_DATA = {
    "anyOf": [*_VALUES, {**STRING, "contentEncoding": "base64"}, _ROWS],
    "description": "A flat or nested list, or little-endian bytes in C order: "
    "bin in msgpack, base64 in JSON.",
}
_STRIDES = {**_SIZES, "description": "In bytes, for data given as bytes with padded rows."}
_NODE_OUTPUT = record({"name": STRING}, {"dtype": _DTYPE, **_QUANTIZATION})
_BACKENDS = list_of(STRING)
_SUPPORT = map_of(record({"supported": BOOLEAN}, {"reason": STRING}))
_PORTS = {"inputs": map_of(named("OpenSpec")), "outputs": map_of(named("OpenSpec"))}

SCHEMAS: dict[str, Schema] = {
    "Dtype": {**STRING, "enum": [*map(str, DType), "bool"]},
    "Tensor": closed(
        {"data": _DATA}, {"dtype": _DTYPE, "shape": _SIZES, **_QUANTIZATION, "strides": _STRIDES}
    ),
    "Spec": closed({"dtype": _DTYPE, "shape": _SIZES}, _QUANTIZATION),
    "Ref": closed({"ref": ID}),
    "Input": {
        "anyOf": [*_TENSORS, *_VALUES, _ROWS],
        "description": "A spec is enough to validate, but not to run. "
        "A bare number or list takes the other operand's type, or the one that a graph declares.",
    },
    "Output": closed({}, {"dtype": _DTYPE, **_QUANTIZATION}),
    "Options": closed({}, {option.name: param_schema(option) for option in OPTIONS}),
    "Request": closed(
        {"inputs": map_of({"anyOf": [*_TENSORS, *_VALUES, list_of(named("Input"))]})},
        {"params": OBJECT, "outputs": map_of(named("Output")), "options": named("Options")},
    ),
    "Info": record(
        {
            "backend": STRING,
            "devices": list_of(STRING),
            "implementation": STRING,
            "windows": INTEGER,
            "batch_size": INTEGER,
            "queue_ms": NUMBER,
            "compute_ms": NUMBER,
            "notes": list_of(STRING),
        },
        {
            "graph": ID,
            "profile": list_of(
                record(
                    {
                        "node": STRING,
                        "implementation": STRING,
                        "shape": list_of(INTEGER),
                        "ms": NUMBER,
                    }
                )
            ),
        },
    ),
    "Result": record({"outputs": map_of(named("Tensor")), "info": named("Info")}),
    "Problem": record(
        {"status": INTEGER, "title": STRING, "code": STRING, "detail": STRING},
        {"hint": STRING, "missing": list_of(STRING)},
    ),
    "Verdict": record(
        {"valid": BOOLEAN},
        {
            "outputs": map_of(named("Spec")),
            "backends": _SUPPORT,
            "cost": record({"ops": INTEGER, "bytes": INTEGER}),
            "promise": {"enum": ["exact"]},
            "notes": list_of(STRING),
            "error": named("Problem"),
        },
    ),
    "KernelList": record(
        {"kernels": list_of(record({"name": STRING, "summary": STRING, "backends": _BACKENDS}))}
    ),
    "Kernel": record({"name": STRING, "summary": STRING, "acl": OBJECT, "example": OBJECT}),
    "DeviceList": record(
        {
            "devices": list_of(
                record({"id": STRING, "backend": STRING, "name": STRING, "healthy": BOOLEAN})
            ),
            "unavailable": map_of(STRING),
        }
    ),
    "StoredTensor": record({"id": ID, "spec": named("Spec")}, {"notes": list_of(STRING)}),
    "OpenSpec": closed(
        {
            "dtype": _DTYPE,
            "shape": {**_SIZES, "items": {"type": ["integer", "null"], "minimum": 0}},
        },
        _QUANTIZATION,
    ),
    "Node": closed(
        {"outputs": map_of({"anyOf": [STRING, _NODE_OUTPUT]})},
        {
            "kernel": STRING,
            "graph": ID,
            "name": STRING,
            "inputs": map_of({"anyOf": [STRING, list_of(STRING)]}),
            "params": OBJECT,
        },
    ),
    "Graph": closed(
        {"inputs": _PORTS["inputs"], "nodes": list_of(named("Node")), "outputs": list_of(STRING)},
        {
            "constants": map_of({"anyOf": [named("Tensor"), named("Ref"), *_VALUES, _ROWS]}),
            "booleans": list_of(STRING),
        },
    ),
    "StoredGraph": record(
        {"id": ID},
        {
            **_PORTS,
            "names": list_of(STRING),
            "uses": list_of(ID),
            "damaged": BOOLEAN,
            "name": STRING,
            "previous": ID,
        },
    ),
    "GraphList": record({"graphs": list_of(named("StoredGraph"))}, {"next": STRING}),
    "ListedTensor": record(
        {"id": ID}, {"dtype": _DTYPE, "shape": _SIZES, "bytes": INTEGER, "damaged": BOOLEAN}
    ),
    "TensorList": record({"tensors": list_of(named("ListedTensor"))}, {"next": STRING}),
    "Binding": closed({"id": ID}),
    "ListedName": record(
        {"name": STRING, "state": {**STRING, "enum": ["ready", "loading", "failed"]}},
        {"id": ID, "serving": ID, "error": named("Problem")},
    ),
    "NameList": record({"names": list_of(named("ListedName"))}, {"next": STRING}),
    "GraphVerdict": record(
        {"valid": BOOLEAN}, {"id": ID, **_PORTS, "backends": _SUPPORT, "error": named("Problem")}
    ),
    "Status": record({"status": STRING}),
}
"""The named schemas of the API description."""


def request_schema(kernel: Kernel[Any]) -> Schema:
    """The msgpack or JSON body that runs one kernel."""
    tensors = list_of(named("Input"), minItems=1, maxItems=MAX_VARIADIC_INPUTS)
    params = {param.name: param_schema(param) for param in kernel.params}
    needed = {p.name: params[p.name] for p in kernel.params if p.default is REQUIRED}
    sections = {
        "inputs": _inputs(kernel, named("Input"), tensors),
        "params": closed(needed, params),
        "outputs": closed({}, dict.fromkeys(kernel.outputs, named("Output"))),
        "options": named("Options"),
    }
    required = ("inputs", "params") if needed else ("inputs",)
    return closed({name: sections[name] for name in required}, sections)


def form_schema(kernel: Kernel[Any]) -> Schema:
    """The multipart body that runs one kernel: a file per input."""
    return _inputs(kernel, BINARY, list_of(BINARY))


def _inputs(kernel: Kernel[Any], single: Schema, several: Schema) -> Schema:
    every = {
        each.name: {**(several if each.variadic else single), "description": each.doc}
        for each in kernel.inputs
    }
    return closed(
        {each.name: every[each.name] for each in kernel.inputs if not each.optional}, every
    )
