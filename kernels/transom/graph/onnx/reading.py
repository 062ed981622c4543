"""From an ONNX file's bytes, which may be hostile, to a `Model`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from transom.core.dtypes import HostArray
from transom.errors import MalformedBodyError, UnsupportedModelError, quote
from transom.graph.onnx import census
from transom.graph.onnx.model import Model, Operator, Port, Source, require, with_captures

_OPERATORS_PER_NODE = 8
"""A quantized convolution is about seven nodes of a file, and one of a graph."""
_FIELDS_PER_NODE = 100
_DEFAULT_DOMAINS = ("", "ai.onnx")


def read_model(data: bytes, max_nodes: int, reserve: Callable[[int], None]) -> Model:
    proto = _parse(data, max_nodes, reserve)
    graph = proto.graph
    require(
        len(graph.node) <= _OPERATORS_PER_NODE * max_nodes,
        f"the model has more than {_OPERATORS_PER_NODE * max_nodes:,} nodes",
    )
    for tensor in filter(external_data_helper.uses_external_data, _tensors(graph)):
        location = next((e.value for e in tensor.external_data if e.key == "location"), "")
        raise UnsupportedModelError(
            f"the model's weights are in another file, {quote(location)}",
            "upload it by its path with the Python client, which inlines them, or export it with "
            "external_data=False",
        )
    opset = max((o.version for o in proto.opset_import if o.domain in _DEFAULT_DOMAINS), default=1)
    return _model(graph, opset, len(data))


def _model(graph: onnx.GraphProto, opset: int, nbytes: int = 0) -> Model:
    initializers = {tensor.name: _array(tensor) for tensor in graph.initializer}
    return Model(
        tuple(_port(each) for each in graph.input if each.name not in initializers),
        initializers,
        tuple(_operator(position, node, opset) for position, node in enumerate(graph.node)),
        tuple(output.name for output in graph.output),
        nbytes,
        tuple(_port(each) for each in graph.input if each.name in initializers),
    )


def inline_external_data(data: bytes, directory: Path, max_nodes: int) -> bytes:
    """The model with the weights that it keeps in `directory`, outside which it may not reach."""
    proto = _parse(data, max_nodes, reserve=lambda nbytes: None)
    if not any(map(external_data_helper.uses_external_data, _tensors(proto.graph))):
        return data
    try:
        external_data_helper.load_external_data_for_model(proto, str(directory))
        return bytes(proto.SerializeToString())
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise UnsupportedModelError(
            f"the model's weights cannot be read: {error}",
            "keep the data file that was exported with it in the same folder, as a regular file",
        ) from error


def numpy_type(code: int) -> np.dtype[Any] | None:
    """The NumPy type for one of ONNX's element types."""
    return helper.tensor_dtype_to_np_dtype(code) if code in helper.get_all_tensor_dtypes() else None


def _parse(data: bytes, max_nodes: int, reserve: Callable[[int], None]) -> onnx.ModelProto:
    hint = "send the whole .onnx file, as binary"
    try:
        census.admit(data, _FIELDS_PER_NODE * max_nodes, reserve)
        proto: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except (DecodeError, IndexError, KeyError, UnicodeDecodeError) as error:
        if data.startswith(b"version https://git-lfs"):
            hint = "this is a Git LFS pointer; fetch the file with git lfs pull"
        raise MalformedBodyError("this is not an ONNX file, or it is cut short", hint) from error
    if not proto.HasField("graph"):
        raise MalformedBodyError("this is not an ONNX file: it holds no graph", hint)
    return proto


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """All the tensors that an import reads."""
    yield from graph.initializer
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _array(tensor: onnx.TensorProto) -> HostArray:
    if tensor.data_type == onnx.TensorProto.STRING:
        return np.array("")  # no operator takes text, and objects stand for shapes here
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        return np.asarray(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, MemoryError) as error:
        raise MalformedBodyError(
            f"the model's tensor {quote(tensor.name)} is damaged: {quote(str(error))}",
            "export the model again",
        ) from error


def _port(info: onnx.ValueInfoProto) -> Port:
    declared = info.type.tensor_type

    def size(dim: Any) -> int | None:
        return int(dim.dim_value) if dim.HasField("dim_value") and dim.dim_value >= 0 else None

    sizes = tuple(map(size, declared.shape.dim)) if declared.HasField("shape") else None
    return Port(info.name, numpy_type(declared.elem_type), sizes)


def _operator(position: int, node: onnx.NodeProto, opset: int) -> Operator:
    qualified = node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
    op_type = quote(qualified).strip("'")
    attributes = {each.name: _attribute(each, opset) for each in node.attribute}
    for name in ("to", "output_dtype"):
        if type(code := attributes.get(name)) is int and code:
            attributes[name] = numpy_type(code)
    source = Source(position, str(node.name), op_type)
    operator = Operator(op_type, tuple(node.input), tuple(node.output), attributes, source, opset)
    return with_captures(operator) if op_type == "If" else operator


def _attribute(attribute: onnx.AttributeProto, opset: int) -> Any:
    """The value, or None for the kinds that no operator here takes."""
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
        case onnx.AttributeProto.TENSOR:
            return _array(attribute.t)
        case onnx.AttributeProto.GRAPH:
            return _model(attribute.g, opset)
    return None
