"""From an ONNX file's bytes, which may be hostile, to a `Model`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from transom.errors import MalformedBodyError, quote
from transom.graph.onnx import census
from transom.graph.onnx.model import Model, Operator, Port, Source, require, with_captures
from transom.graph.onnx.weights import Weights, location, numpy_type

_OPERATORS_PER_NODE = 8
"""A quantized convolution is about seven nodes of a file, and one of a graph."""
_FIELDS_PER_NODE = 100
_DEFAULT_DOMAINS = ("", "ai.onnx")
_DEEPEST = 32
"""Of subgraphs and calls of functions."""
_MOST_INLINED_BYTES = 32 << 20


def read_model(
    data: memoryview,
    files: Mapping[str, memoryview],
    max_nodes: int,
    reserve: Callable[[int], None],
) -> Model:
    """The model, with its own functions inlined. `files` are its external data, by location."""
    proto = _parse(data, max_nodes, reserve)
    reader = _Reader(proto, Weights(data, files, reserve), _OPERATORS_PER_NODE * max_nodes)
    return reader.graph(proto.graph, _Scope(_opset(proto.opset_import, 1)))


def data_locations(data: memoryview, max_nodes: int, reserve: Callable[[int], None]) -> list[str]:
    """The files in which the model keeps tensors."""
    tensors = _tensors(_parse(data, max_nodes, reserve))
    return sorted({name for name in map(location, tensors) if name is not None})


def _parse(data: memoryview, max_nodes: int, reserve: Callable[[int], None]) -> onnx.ModelProto:
    hint = "send the whole .onnx file, as binary"
    try:
        outline = census.outline(data, _FIELDS_PER_NODE * max_nodes, reserve)
        proto: onnx.ModelProto = onnx.ModelProto.FromString(outline)
    except (DecodeError, IndexError, KeyError, UnicodeDecodeError) as error:
        if bytes(data[:64]).startswith(b"version https://git-lfs"):
            hint = "this is a Git LFS pointer; fetch the file with git lfs pull"
        raise MalformedBodyError("this is not an ONNX file, or it is cut short", hint) from error
    if not proto.HasField("graph"):
        raise MalformedBodyError("this is not an ONNX file: it holds no graph", hint)
    return proto


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for each in [value] if isinstance(value, Message) else value:
                yield from _tensors(each)


class _Scope(NamedTuple):
    """What a node's names mean. The defaults are those outside any function."""

    opset: int
    depth: int = 0
    prefix: str = ""
    """Sets one call's own values apart from all others."""
    arguments: Mapping[str, str] = {}
    attributes: Mapping[str, Any] = {}

    def name(self, name: str) -> str:
        return self.arguments.get(name, f"{self.prefix}{name}") if name and self.prefix else name

    def names(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.name, names))

    def inner(self) -> _Scope:
        require(
            self.depth < _DEEPEST,
            f"the model's functions and subgraphs nest over {_DEEPEST} deep, or one calls itself",
        )
        return self._replace(depth=self.depth + 1)


class _Reader:
    def __init__(self, proto: onnx.ModelProto, weights: Weights, most_nodes: int) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
        self._weights, self._most_nodes = weights, most_nodes
        self._nodes = self._inlined_bytes = 0

    def graph(self, graph: onnx.GraphProto, scope: _Scope) -> Model:
        initializers = {scope.name(t.name): self._weights.dense(t) for t in graph.initializer}
        for tensor in graph.sparse_initializer:
            initializers[scope.name(tensor.values.name)] = self._weights.sparse(tensor)
        ports = [_port(scope.name(each.name), each.type) for each in graph.input]
        operators: list[Operator] = []
        for node in graph.node:
            self._add(node, scope, operators)
        return Model(
            tuple(port for port in ports if port.name not in initializers),
            initializers,
            tuple(operators),
            scope.names(output.name for output in graph.output),
            self._weights.nbytes,
            tuple(port for port in ports if port.name in initializers),
        )

    def _add(self, node: onnx.NodeProto, scope: _Scope, operators: list[Operator]) -> None:
        self._nodes += 1
        require(
            self._nodes <= self._most_nodes, f"the model has more than {self._most_nodes:,} nodes"
        )
        is_standard = node.domain in _DEFAULT_DOMAINS
        op_type = quote(node.op_type if is_standard else f"{node.domain}.{node.op_type}").strip("'")
        inputs, outputs = scope.names(node.input), scope.names(node.output)
        attributes = self._attributes(node.attribute, scope)
        source = Source(len(operators), str(node.name), op_type)
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            call = Operator(op_type, inputs, outputs, attributes, source, scope.opset)
            self._inline(function, call, scope, operators)
            return
        for name in ("to", "dtype", "output_dtype"):
            if type(code := attributes.get(name)) is int and code:
                attributes[name] = numpy_type(code)
        operator = Operator(op_type, inputs, outputs, attributes, source, scope.opset)
        operators.append(with_captures(operator) if op_type in ("If", "Loop", "Scan") else operator)

    def _inline(
        self, function: onnx.FunctionProto, call: Operator, outer: _Scope, operators: list[Operator]
    ) -> None:
        self._inlined_bytes += function.ByteSize()
        require(
            self._inlined_bytes <= _MOST_INLINED_BYTES,
            f"the model's functions take over {_MOST_INLINED_BYTES:,} bytes when inlined",
        )
        arguments = dict.fromkeys(function.input, "")
        arguments.update(zip(function.input, call.inputs, strict=False))
        results = zip(function.output, call.outputs, strict=False)
        arguments.update((own, given) for own, given in results if given)
        scope = outer.inner()._replace(
            opset=_opset(function.opset_import, outer.opset),
            prefix=f"call#{self._nodes}/",
            arguments=arguments,
        )
        defaults = self._attributes(function.attribute_proto, scope)
        scope = scope._replace(attributes={**defaults, **call.attributes})
        for node in function.node:
            self._add(node, scope, operators)

    def _attributes(self, given: Iterable[onnx.AttributeProto], scope: _Scope) -> dict[str, Any]:
        attributes = {}
        for each in given:
            if not each.ref_attr_name:
                attributes[each.name] = self._attribute(each, scope)
            elif each.ref_attr_name in scope.attributes:
                attributes[each.name] = scope.attributes[each.ref_attr_name]
        return attributes

    def _attribute(self, attribute: onnx.AttributeProto, scope: _Scope) -> Any:
        """The value, or None for the kinds that no operator takes. A subgraph is a `Model`."""
        match attribute.type:
            case onnx.AttributeProto.INT:
                return attribute.i
            case onnx.AttributeProto.FLOAT:
                return attribute.f
            case onnx.AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case onnx.AttributeProto.INTS:
                return tuple(attribute.ints)
            case onnx.AttributeProto.FLOATS:
                return np.array(attribute.floats, np.float32)
            case onnx.AttributeProto.STRINGS:
                return tuple(each.decode(errors="replace") for each in attribute.strings)
            case onnx.AttributeProto.TENSOR:
                return self._weights.dense(attribute.t)
            case onnx.AttributeProto.SPARSE_TENSOR:
                return self._weights.sparse(attribute.sparse_tensor)
            case onnx.AttributeProto.GRAPH:
                return self.graph(attribute.g, scope.inner())
        return None


def _opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return max((o.version for o in imports if o.domain in _DEFAULT_DOMAINS), default=default)


def _port(name: str, kind: onnx.TypeProto) -> Port:
    declared = kind.tensor_type

    def size(dim: Any) -> int | None:
        return int(dim.dim_value) if dim.HasField("dim_value") and dim.dim_value >= 0 else None

    sizes = tuple(map(size, declared.shape.dim)) if declared.HasField("shape") else None
    return Port(name, numpy_type(declared.elem_type), sizes)
