"""Operators as ONNX itself defines them, by function bodies of simpler operators."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from transom.errors import UnsupportedModelError
from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Model, Operand, Operator, dtype_of, sizes_of
from transom.graph.onnx.reading import read_model
from transom.graph.onnx.table import RULES, rule
from transom.graph.structure import MAX_NODES


def _defines_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


_SCHEMAS = {
    schema.name: schema
    for schema in onnx.defs.get_all_schemas()
    if not schema.domain and _defines_body(schema)
}
_OF_SEQUENCES = {"SequenceMap"}
_DOMAIN = "body"
_COST = 16 << 10
"""What reading a body counts for in the budget, so that a small file cannot ask for very many."""


def has_body(operator: Operator) -> bool:
    return operator.op_type in _SCHEMAS


def expand(context: Context, operator: Operator, *inputs: Operand | None) -> list[Operand | None]:
    """The outputs, from the operator's body."""
    context.spend(_COST)
    model = _body(operator, inputs)
    named = {f"in{position}": x for position, x in enumerate(inputs) if x is not None}
    results = dict(zip(model.outputs, context.inline(model, context.nested(), named), strict=True))
    return [results.get(f"out{position}") for position in range(len(operator.outputs))]


def add_rules() -> None:
    """For the operators that have a body and no converter."""
    for name in _SCHEMAS.keys() - RULES.keys() - _OF_SEQUENCES:
        schema = _SCHEMAS[name]
        attributes: dict[str, Any] = dict.fromkeys(schema.attributes, object)
        rule(name, (schema.min_input, schema.max_input), **attributes)(expand)


def _body(operator: Operator, inputs: tuple[Operand | None, ...]) -> Model:
    """A model that calls the body as a function of its own, which reading inlines."""
    try:
        schema = onnx.defs.get_schema(operator.op_type, operator.opset)
    except onnx.defs.SchemaError:
        raise UnsupportedModelError(f"opset {operator.opset} does not have it") from None
    if not _defines_body(schema):
        schema = _SCHEMAS[operator.op_type]
    node = _node(operator, schema)
    function = _function(schema, node, inputs)
    function.domain = node.domain = _DOMAIN
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], operator.op_type, [], outputs)
    opsets = [helper.make_opsetid("", max(operator.opset, schema.since_version))]
    data = helper.make_model(graph, functions=[function], opset_imports=opsets).SerializeToString()
    model = read_model(memoryview(data), {}, MAX_NODES, reserve=lambda nbytes: None)
    name = operator.source.name
    named = (replace(each, source=each.source._replace(name=name)) for each in model.operators)
    return replace(model, operators=tuple(named))


def _node(operator: Operator, schema: Any) -> onnx.NodeProto:
    inputs = [name and f"in{position}" for position, name in enumerate(operator.inputs)]
    outputs = [name and f"out{position}" for position, name in enumerate(operator.outputs)]
    node = helper.make_node(operator.op_type, inputs, outputs)
    for name, declared in schema.attributes.items():
        value = operator.attributes.get(name)
        if isinstance(value, np.dtype):
            value = helper.np_dtype_to_tensor_dtype(value)
        if value is not None:
            kind: Any = int(declared.type)
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        elif declared.required:
            raise UnsupportedModelError(f"it has no {name} attribute")
        elif declared.default_value.type:
            node.attribute.append(declared.default_value)
    return node


def _function(
    schema: Any, node: onnx.NodeProto, inputs: tuple[Operand | None, ...]
) -> onnx.FunctionProto:
    if not schema.has_context_dependent_function:
        data = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        types = [_type(each).SerializeToString() for each in inputs]
        version = max(schema.context_dependent_function_opset_versions)
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except (RuntimeError, onnx.defs.SchemaError, onnx.shape_inference.InferenceError):
            data = b""
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    if not function.node:
        raise UnsupportedModelError("ONNX does not define it for these inputs and attributes")
    function.name = node.op_type
    return function


def _type(operand: Operand | None) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    sizes = [size if isinstance(size, int) else None for size in sizes_of(operand)]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype_of(operand)), sizes)
