"""From a description, as the wire formats carry it, to a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Spec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor, as_tensor
from transom.errors import (
    Error,
    InvalidGraphError,
    UnknownFieldError,
    UnknownGraphError,
    quote,
    suggest,
)
from transom.formats.allowance import Allowance
from transom.formats.tensors import match_fields, read_tensor
from transom.graph.builder import GraphBuilder, Value
from transom.graph.graph import Graph
from transom.graph.ordering import in_order, on_cycles, sources_of
from transom.graph.size_format import measured_names, read_sizes
from transom.graph.size_kernels import find_node_kernel
from transom.graph.structure import (
    MAX_NODES,
    LimitError,
    check_name,
    check_output,
    node_label,
    summarise,
)
from transom.ops.params import match_names, parse_named

_GRAPH_FIELDS = ("inputs", "constants", "nodes", "outputs", "booleans")
_NODE_FIELDS = ("kernel", "graph", "name", "inputs", "params", "outputs")
_SPEC_FIELDS = ("dtype", "shape", "scale", "zero_point", "axis")
_OUTPUT_FIELDS = ("name", *_SPEC_FIELDS)
_CONSTANTS_PER_NODE = 4
_MOST_SUGGESTIONS = 10
"""Each compares a name with all the others."""


class References(NamedTuple):
    """The ids that a description names."""

    tensors: list[str]
    graphs: list[str]


def references(description: object) -> References:
    """What has to be fetched before `parse_graph`, which reports whatever is malformed."""
    fields = _graph_fields(description)

    def named(entries: object, key: str) -> list[str]:
        listed = list(entries.values()) if isinstance(entries, Mapping) else entries
        maps = [e for e in listed if isinstance(e, Mapping)] if isinstance(listed, list) else []
        found = (value for entry in maps for k, value in entry.items() if str(k).lower() == key)
        return list(dict.fromkeys(value for value in found if isinstance(value, str)))

    return References(named(fields.get("constants"), "ref"), named(fields.get("nodes"), "graph"))


def _read_inline(value: object) -> Tensor:
    if not isinstance(value, dict):
        return as_tensor(value)
    allowance = Allowance.unlimited()
    tensor = read_tensor(match_fields(value, allowance), allowance, base64=True)
    if not isinstance(tensor, Tensor):
        raise InvalidGraphError("it has no data", "give data, or read_constant to resolve a ref")
    return tensor


def _no_graphs(graph_id: str) -> Graph:
    raise UnknownGraphError(f"no graph has the id {quote(graph_id)}", "pass find_graph")


def parse_graph(
    description: object,
    read_constant: Callable[[Any], Tensor] = _read_inline,
    find_graph: Callable[[str], Graph] = _no_graphs,
    max_nodes: int = MAX_NODES,
) -> Graph:
    """The graph that is described. `InvalidGraphError` lists every faulty node under `nodes`."""
    fields = _graph_fields(description)
    inputs, constants = (_mapping(key, fields.get(key, {})) for key in ("inputs", "constants"))
    nodes, outputs = (_list(key, fields.get(key, [])) for key in ("nodes", "outputs"))
    if len(nodes) > max_nodes or len(constants) > _CONSTANTS_PER_NODE * max_nodes:
        raise LimitError(
            f"the graph has {len(nodes):,} nodes and {len(constants):,} constants; the limits are "
            f"{max_nodes:,} and {_CONSTANTS_PER_NODE * max_nodes:,}",
            "split it, or raise the server's limit",
        )
    parser = _Parser(GraphBuilder(max_nodes=max_nodes), find_graph)
    for name, spec in inputs.items():
        parser.define(name, parser.builder.input(name, _within("input", name, _read_spec, spec)))
    for name, tensor in constants.items():
        checkpoint()
        parser.define(
            name, parser.builder.constant(_within("constant", name, read_constant, tensor))
        )
    parser.add_nodes(nodes)
    if len(set(map(check_name, outputs))) < len(outputs):
        raise InvalidGraphError(f"outputs {quote(outputs)} name a value twice", "list each once")
    results = {name: parser.output(name) for name in outputs}
    ports = {name: parser.output(name) for name in inputs} | results
    for name in map(check_name, _list("booleans", fields.get("booleans", []))):
        if name not in ports or ports[name].spec.dtype is not DType.U8:
            raise InvalidGraphError(
                f"booleans: {quote(name)} is no input or output of type u8",
                "list only those, which hold 0 or 1",
            )
        parser.builder._booleans.add(name)
    return parser.builder.finish(results)


@dataclass
class _Entry:
    """A node as described. Its inputs and outputs go by name."""

    index: int
    label: str
    fields: dict[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str | list[str]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    requests: dict[str, OutputRequest] = field(default_factory=dict)
    measured: set[str] = field(default_factory=set)
    """The values whose sizes its params use."""

    @property
    def reads(self) -> set[str]:
        lists = (each if isinstance(each, list) else [each] for each in self.inputs.values())
        return {name for names in lists for name in names} | self.measured


class _Parser:
    def __init__(self, builder: GraphBuilder, find_graph: Callable[[str], Graph]) -> None:
        self.builder = builder
        self._find_graph = find_graph
        self._values: dict[str, Value | None] = {}
        """None until a node's result is known, which it never is past a faulty node."""
        self._problems: dict[int, tuple[str, Error]] = {}

    def define(self, name: str, value: Value | None = None) -> None:
        if check_name(name) in self._values:
            raise InvalidGraphError(
                f"{quote(name)} is defined twice", "give each value its own name"
            )
        self._values[name] = None
        if value is not None:
            self._resolve(name, value)

    def output(self, name: str) -> Value:
        value = self._values.get(name)
        if value is None:
            raise self._undefined(name).within("outputs")
        return value

    def add_nodes(self, described: Sequence[object]) -> None:
        entries = [_Entry(index, f"node {index}") for index in range(len(described))]
        for entry, node in zip(entries, described, strict=True):
            self._attempt(entry, self._read_entry, node)
        writes = [entry.names.values() for entry in entries]
        sources = sources_of((entry.reads for entry in entries), writes)
        order, stuck = in_order(sources)
        for index in order:
            self._attempt(entries[index], self._add_entry)
        for index in on_cycles(sources, stuck):
            cycle = InvalidGraphError("it depends on its own result", "a graph has no cycles")
            self._problems.setdefault(index, (entries[index].label, cycle))
        if self._problems:
            faults = [({"node": i}, *self._problems[i]) for i in sorted(self._problems)]
            raise summarise(InvalidGraphError, faults)

    def _attempt(self, entry: _Entry, action: Callable[..., None], *arguments: object) -> None:
        checkpoint()
        if entry.index in self._problems:
            return
        try:
            action(entry, *arguments)
        except Error as error:
            if isinstance(error, LimitError | UnknownGraphError) or error.status >= 500:
                raise error.within(entry.label) from None
            self._problems[entry.index] = entry.label, error

    def _read_entry(self, entry: _Entry, node: object) -> None:
        fields = entry.fields = _fields("node", _NODE_FIELDS, node)
        for key, output in _mapping("outputs", fields.get("outputs", {})).items():
            stated = {"name": output} if isinstance(output, str) else output
            stated = _fields("output", _OUTPUT_FIELDS, stated)
            name = stated.pop("name", None)
            self.define(name)
            entry.names[key] = name
            entry.requests[key] = OutputRequest.parse(**stated)
        what = fields.get("kernel", "graph")
        if [type(fields[key]) for key in ("kernel", "graph") if key in fields] != [str]:
            raise InvalidGraphError("it needs a kernel or a graph, by name or id", "give one")
        if not entry.names:
            raise InvalidGraphError("it names no output", 'give "outputs": {"out": {"name": ...}}')
        name = fields.get("name", next(iter(entry.names.values())))
        entry.label = node_label(entry.index, check_name(name), quote(what).strip("'"))
        entry.inputs = {
            key: list(map(check_name, given)) if isinstance(given, list) else check_name(given)
            for key, given in _mapping("inputs", fields.get("inputs", {})).items()
        }
        for param in _mapping("params", fields.get("params", {})).values():
            entry.measured.update(measured_names(param))

    def _add_entry(self, entry: _Entry) -> None:
        params = _mapping("params", entry.fields.get("params", {}))
        graph = self._find_graph(entry.fields["graph"]) if "graph" in entry.fields else None
        kernel = find_node_kernel(entry.fields["kernel"]) if graph is None else graph.kernel
        parse_named("param", kernel.params, {k: read_sizes(v, None) for k, v in params.items()})
        names = match_names("output", kernel.outputs, entry.names)
        for name in sorted(entry.reads):
            if name not in self._values:
                raise self._undefined(name)
        if any(self._values[name] is None for name in entry.reads):
            return
        inputs: dict[str, Any] = {
            key: [self._values[n] for n in given]
            if isinstance(given, list)
            else self._values[given]
            for key, given in entry.inputs.items()
        }
        if graph is None:
            shapes = {n: value.shape for n in entry.measured if (value := self._values[n])}
            params = {key: read_sizes(value, shapes) for key, value in params.items()}
            request = Request(inputs, params, entry.requests)
            made = self.builder._add(kernel, request, entry.fields.get("name"), entry.label)
            results = dict(zip(kernel.outputs, made, strict=True))
        else:
            results = self.builder._inline(graph, inputs, entry.label)
            for key, wanted in match_names("output", kernel.outputs, entry.requests).items():
                check_output(wanted, results[key].spec)
        for key, name in names.items():
            self._resolve(name, results[key])

    def _resolve(self, name: str, value: Value) -> None:
        self._values[name] = value
        self.builder._names[value.number] = name

    def _undefined(self, name: str) -> Error:
        hint = suggest(name, self._values) if len(self._problems) < _MOST_SUGGESTIONS else None
        return InvalidGraphError(
            f"no input, constant or node's output is called {quote(name)}", hint
        )


def _read_spec(value: object) -> Spec:
    if isinstance(value, Spec):
        return value
    fields = _fields("spec", _SPEC_FIELDS, value)
    if "dtype" not in fields:
        raise InvalidGraphError("it has no dtype", 'write {"dtype": "f32", "shape": [null, 3]}')
    return Spec(**fields)


def _within(kind: str, name: str, read: Callable[[Any], Any], value: object) -> Any:
    try:
        return read(value)
    except Error as error:
        raise error.within(f"{kind} {quote(name)}") from None


def _graph_fields(description: object) -> dict[str, Any]:
    try:
        return _fields("graph", _GRAPH_FIELDS, description)
    except UnknownFieldError as error:
        if not any(str(key).lower() in _GRAPH_FIELDS for key in _mapping("a graph", description)):
            error.hint = "this is no graph: give an ONNX file, or what Graph.save wrote"
        raise


def _fields(what: str, declared: Sequence[str], value: object) -> dict[str, Any]:
    return match_names(f"{what} field", declared, _mapping(f"a {what}", value))


def _mapping(what: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidGraphError(f"{what} must be a map, not {quote(value)}")
    return {key: entry for key, entry in value.items() if entry is not None}


def _list(what: str, value: object) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise InvalidGraphError(f"{what} must be a list, not {quote(value)}")
    return value
