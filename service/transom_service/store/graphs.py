"""Graphs from what is uploaded, and as it is stored."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from transom.core.ids import file_id
from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.errors import InvalidTensorError
from transom.formats import msgpack
from transom.formats.allowance import Allowance, Pieces
from transom.formats.bodies import Body
from transom.formats.media import Format
from transom.formats.tensors import Ref, match_fields, read_tensor
from transom.graph import Graph, OnnxFiles, import_onnx, parse_graph, references
from transom.graph.files import ONNX_START, read_description
from transom_service.store import onnx_bundle
from transom_service.store.addresses import Address
from transom_service.store.entries import GraphHeader
from transom_service.store.migration import REVISION, migrate

ONNX: Literal["application/onnx"] = "application/onnx"


class GraphFile(NamedTuple):
    """A description in msgpack or JSON, or an ONNX file."""

    data: memoryview
    format: Format | Literal["application/onnx"]
    revision: int = REVISION
    files: Mapping[str, memoryview] = {}
    """An ONNX file's external data, by location."""

    @classmethod
    def of(cls, data: memoryview, declared: Format | None = None) -> GraphFile:
        if declared is None and data[:1] == ONNX_START:
            return cls(data, ONNX)
        return cls(data, declared or Body.of(data).format)

    @classmethod
    def of_onnx(cls, files: OnnxFiles) -> GraphFile:
        return cls(files.model, ONNX, files=files.data)

    @property
    def onnx(self) -> OnnxFiles:
        return OnnxFiles(self.data, self.files)


class Model(NamedTuple):
    """A graph under its id, with what it took from the store."""

    id: str
    graph: Graph
    refs: Mapping[Tensor, str]
    """The ids of those of its constants that are stored tensors."""
    nested: Collection[str]
    nbytes: int
    """About what it keeps in memory."""

    def describe(self) -> dict[str, Any]:
        inputs, outputs = _as_dicts(self.graph.inputs), _as_dicts(self.graph.outputs)
        return {"id": self.id, "inputs": inputs, "outputs": outputs}


Fetch: TypeAlias = Callable[[Collection[str], Collection[str]], Mapping[str, Any]]
"""Gives the tensors and the models of some tensor ids and graph ids."""


def read_model(source: GraphFile, fetch: Fetch, allowance: Allowance, max_nodes: int) -> Model:
    """The checked graph. No file is opened for it, whatever it names."""
    if source.format == ONNX:
        graph = import_onnx(source.onnx, max_nodes, allowance.reserve)
        return Model(file_id(*onnx_bundle.join(source.onnx)), graph, {}, (), _footprint(graph))
    description = read_description(Body(source.data, Format(source.format)), allowance)
    named = references(description)
    tensor_ids, graph_ids = ({each.lower() for each in ids} for ids in named)
    stored = fetch(sorted(tensor_ids), sorted(graph_ids))

    def read_constant(value: object) -> Tensor:
        fields = match_fields(value, allowance)
        tensor = read_tensor(fields, allowance, base64=source.format is Format.JSON)
        if isinstance(tensor, Ref):
            found: Tensor = stored[tensor.id]
            return found
        if not isinstance(tensor, Tensor):
            raise InvalidTensorError("it has no data", 'give data, or {"ref": ID}')
        allowance.reserve(tensor.nbytes)  # the graph keeps a copy
        return tensor

    if source.revision < REVISION:
        migrate(description, read_constant)
    graph = parse_graph(
        description, read_constant, lambda name: stored[name.lower()].graph, max_nodes
    )
    known = {stored[tensor_id]: tensor_id for tensor_id in tensor_ids}
    for graph_id in graph_ids:
        known |= stored[graph_id].refs
    refs = {tensor: known[tensor] for tensor in graph.constants if tensor in known}
    return Model(graph.id, graph, refs, sorted(graph_ids), _footprint(graph))


def write_model(
    model: Model, source: GraphFile, nested: list[Address]
) -> tuple[GraphHeader, Pieces]:
    """The model's entry: the ONNX file, or else a description that needs no other graph."""
    pieces = onnx_bundle.join(source.onnx)
    if source.format != ONNX:
        refs = model.refs
        description = model.graph.to_dict(lambda t: {"ref": refs[t]} if t in refs else t)
        pieces = msgpack.encode_views(description)
    header = GraphHeader(
        **model.describe(),
        format="onnx" if source.format == ONNX else "msgpack",
        source_sha256=model.id if source.format == ONNX else file_id(*pieces),
        uses=[*(Address("tensor", each) for each in sorted(set(model.refs.values()))), *nested],
        revision=REVISION,
    )
    return header, pieces


def stored_source(header: GraphHeader, data: memoryview) -> GraphFile:
    if header.format == "onnx":
        return GraphFile.of_onnx(onnx_bundle.split(data))
    return GraphFile(data, Format.MSGPACK, header.revision)


def _footprint(graph: Graph) -> int:
    weights = sum(tensor.nbytes for tensor in graph.constants)
    return weights + 4096 * len(graph.kernel.structure.nodes)


def _as_dicts(specs: Mapping[str, Spec]) -> dict[str, Any]:
    return {name: spec.to_dict() for name, spec in specs.items()}
