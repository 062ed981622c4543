"""The API description, from the route table and the kernels' definitions."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from typing import Any

import transom
from transom.core.pixels import MODES
from transom.formats.media import PICTURE_REPLIES, PICTURES, Format
from transom.ops.kernel import Kernel
from transom.ops.params import Param
from transom.ops.registry import KERNELS
from transom.runtime.options import OPTIONS
from transom_service.http.endpoint import Endpoint
from transom_service.http.paging import MAX_LIMIT
from transom_service.http.schemas import (
    BINARY,
    ID,
    INTEGER,
    NUMBER,
    OBJECT,
    SCHEMAS,
    STRING,
    Schema,
    form_schema,
    named,
    param_schema,
    request_schema,
)

_KERNEL_PREFIX = "/v1/kernels/{name}"
_PROBLEM = {
    "description": "A problem, with a stable code and, where there is one, the way out.",
    "content": {"application/problem+json": {"schema": named("Problem")}},
}
_FILES = {str(each): {"schema": BINARY} for each in (Format.NPY, Format.NPZ, *PICTURES, Format.RAW)}
_REPLY_FILES = {
    str(each): {"schema": BINARY} for each in (Format.NPY, Format.NPZ, *PICTURE_REPLIES)
}
_LIST_AS_TEXT = {**STRING, "pattern": r"^(all|[-0-9.,\[\]enul]*)$"}
"""Generated clients would repeat the key for each entry of a list, whatever `explode` says."""
_OUTPUT_FIELDS = {
    "dtype": SCHEMAS["Spec"]["properties"]["dtype"],
    "scale": SCHEMAS["Spec"]["properties"]["scale"] | {"anyOf": [NUMBER, _LIST_AS_TEXT]},
    "zero_point": INTEGER,
    "axis": INTEGER,
}
_FILE_FIELDS = {
    **_OUTPUT_FIELDS,
    "mode": {"enum": list(MODES), "description": "Converts a picture, and drops its alpha."},
    "shape": {**_LIST_AS_TEXT, "description": "As 2,3. With dtype, it describes raw elements."},
    "strides": {**_LIST_AS_TEXT, "description": "Of raw elements, in bytes."},
}


def documents(schema: Schema, **extras: Any) -> dict[str, Any]:
    """The content of a body that is JSON or msgpack."""
    return {str(Format.JSON): {"schema": schema, **extras}, str(Format.MSGPACK): {"schema": schema}}


def returns(schema: str | Schema) -> dict[str, Any]:
    """An operation that answers with a document: one of `SCHEMAS` by name, or any schema."""
    content = documents(named(schema) if isinstance(schema, str) else schema)
    return {"responses": {"200": {"description": "Success.", "content": content}}}


def lists(schema: str) -> dict[str, Any]:
    """An operation that answers with a page of a listing."""
    limit = {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT}
    after = {**STRING, "description": "The `next` of the page before."}
    return {"parameters": [_query("limit", limit), _query("after", after)], **returns(schema)}


def _takes_request(document: Schema, form: Schema, **extras: Any) -> dict[str, Any]:
    content = {**documents(document, **extras), **_FILES, str(Format.MULTIPART): {"schema": form}}
    return {"requestBody": {"content": content}}  # the query string may say everything


def _query(name: str, schema: Schema) -> dict[str, Any]:
    return {"name": name, "in": "query", "schema": schema}


def _param_in_query(param: Param) -> dict[str, Any]:
    schema = param_schema(param)
    if "array" in schema["type"]:
        description = f"{schema['description']} A list is comma-separated, or JSON."
        schema = {"anyOf": [{"type": schema["type"][0]}, _LIST_AS_TEXT], "description": description}
    return _query(param.name, schema)


def _operand_keys(kernel: Kernel[Any]) -> dict[str, Schema]:
    """The query keys that speak of a kernel's inputs and outputs."""
    inputs = {"": {**NUMBER, "description": "The input, if it is one number."}, ".ref": ID}
    inputs |= {f".{field}": schema for field, schema in _FILE_FIELDS.items()}
    return {
        **{each.name + key: inputs[key] for each in kernel.inputs for key in inputs},
        **{f"{out}.{key}": _OUTPUT_FIELDS[key] for out in kernel.outputs for key in _OUTPUT_FIELDS},
    }


_ANY_REQUEST = {
    **_takes_request(named("Request"), {**OBJECT, "additionalProperties": BINARY}),
    "parameters": [_param_in_query(option) for option in OPTIONS],
}
RUN = {
    **_ANY_REQUEST,
    "responses": {
        "200": {
            "description": "The outputs, in the request's format or the one that Accept names.",
            "headers": {
                "Transom-Output": {"description": "With a file: the specs.", "schema": STRING},
                "Transom-Info": {"description": "With a file: the info.", "schema": STRING},
            },
            "content": {**documents(named("Result")), **_REPLY_FILES},
        }
    },
}
VALIDATE = {**_ANY_REQUEST, **returns("Verdict")}
_TENSOR = documents(named("Tensor"))
_MODEL_FORM = {
    "type": "object",
    "properties": {"model": BINARY},
    "required": ["model"],
    "additionalProperties": BINARY,
}
_GRAPH = {
    **documents(named("Graph")),
    "application/onnx": {"schema": BINARY},
    "multipart/form-data": {"schema": _MODEL_FORM},
}
ADD_TENSOR = {
    "requestBody": {"required": True, "content": {**_TENSOR, **_FILES}},
    "parameters": [_query(name, schema) for name, schema in _FILE_FIELDS.items()],
    **returns("StoredTensor"),
}
READ_TENSOR = {
    "responses": {"200": {"description": "The tensor.", "content": {**_TENSOR, **_REPLY_FILES}}}
}
# Not `required`: with several formats and no query, openapi-python-client's module cannot load.
VALIDATE_GRAPH = {"requestBody": {"content": _GRAPH}, **returns("GraphVerdict")}
ADD_GRAPH = {**VALIDATE_GRAPH, "parameters": [_query("name", STRING)], **returns("StoredGraph")}
BIND_NAME = {"requestBody": {"content": documents(named("Binding"))}, **returns("StoredGraph")}
DELETE = {"responses": {"204": {"description": "It is gone."}}}
TEXT = {
    "responses": {"200": {"description": "Success.", "content": {"text/plain": {"schema": STRING}}}}
}


def describe_api(endpoints: Iterable[Endpoint]) -> dict[str, Any]:
    """The OpenAPI document. Each kernel's routes are listed apart, with its own schema."""
    paths: dict[str, dict[str, Any]] = {}
    schemas = dict(SCHEMAS)
    for endpoint in endpoints:
        if endpoint.openapi is None:
            continue
        operation = _operation(endpoint)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
        if endpoint.path.startswith(_KERNEL_PREFIX) and endpoint.method == "POST":
            for name, kernel in KERNELS.items():
                schemas[f"Request.{name}"] = request_schema(kernel)
                paths[endpoint.path.format(name=name)] = {"post": _specialise(operation, kernel)}
    info = {"title": "transom", "version": transom.__version__}
    components = {
        "schemas": schemas,
        "parameters": {
            key: _query(key, schema)
            for kernel in KERNELS.values()
            for key, schema in _operand_keys(kernel).items()
        },
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    return {
        "openapi": "3.1.0",
        "info": info,
        "paths": paths,
        "components": components,
        "security": [{}, {"key": []}],  # a key is needed only if the server has some
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    stated = endpoint.openapi or {}
    summary, _, description = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    kernel_names = {"enum": list(KERNELS)} if endpoint.path.startswith(_KERNEL_PREFIX) else {}
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {**STRING, **kernel_names}}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    return {
        "operationId": endpoint.handler.__name__,
        "summary": summary,
        "description": description,
        "tags": [endpoint.handler.__module__.rpartition(".")[2]],
        **stated,
        "parameters": [*in_path, *stated.get("parameters", ())],
        "responses": {"default": _PROBLEM, **stated.get("responses", {})},
    }


def _specialise(operation: dict[str, Any], kernel: Kernel[Any]) -> dict[str, Any]:
    in_query = [each for each in operation["parameters"] if each["in"] == "query"]
    in_query += [{"$ref": f"#/components/parameters/{key}"} for key in _operand_keys(kernel)]
    return {
        **operation,
        **_takes_request(
            named(f"Request.{kernel.name}"), form_schema(kernel), example=kernel.example
        ),
        "operationId": operation["operationId"].replace("kernel", kernel.name),
        "description": kernel.summary,
        "tags": [kernel.name],
        "parameters": [*map(_param_in_query, kernel.params), *in_query],
    }
