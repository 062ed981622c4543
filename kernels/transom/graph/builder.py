"""Building a graph node by node. Every other source of graphs goes through this."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from transom.core.dtypes import DType
from transom.core.mapped import Spool
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Spec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor, Untyped, as_tensor, spooled_constant
from transom.errors import Error, InvalidGraphError, InvalidParamsError, InvalidTensorError, quote
from transom.graph import shape_rules, structure
from transom.graph.cuts import Deferred
from transom.graph.graph import Graph
from transom.graph.probing import Prober
from transom.graph.size_kernels import NODE_KERNELS, find_node_kernel
from transom.graph.sizes import OpenSize, Size, Sizes, dimension, evaluate, map_sizes, open_sizes
from transom.graph.structure import MAX_NODES, Node, Structure, check_name, node_label
from transom.ops import coercion
from transom.ops.kernel import Kernel, ParamValues, types_of
from transom.ops.operation import Call
from transom.ops.params import match_names
from transom.ops.untyped import type_operands
from transom.runtime import planner
from transom.runtime.arguments import build_request, pack_results


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A tensor within a graph that is being built."""

    spec: Spec
    number: int = field(repr=False)
    builder: GraphBuilder = field(repr=False)

    @property
    def shape(self) -> Sizes:
        """Its sizes. Open ones take arithmetic, and may stand for numbers in a node's params."""
        return self.builder._shapes[self.number]


class GraphBuilder:
    """Collects a graph's nodes, checking each as it is added.

    Every kernel is a method, with the arguments of its function in `transom`. Whatever is passed as
    an input and is not a value of this graph becomes a constant.

        build = transom.GraphBuilder()
        x = build.input("x", Spec("f32", (None, 10)))
        values, indices = build.top_k(build.softmax(x), k=3)
        graph = build.finish({"scores": values, "classes": indices})
    """

    def __init__(self, *, max_nodes: int = MAX_NODES) -> None:
        self._max_nodes = max_nodes
        self._specs: list[Spec] = []
        self._shapes: list[Sizes] = []
        self._inputs: dict[str, int] = {}
        self._constants: dict[int, Tensor] = {}
        self._spool = Spool()
        self._freeze: Callable[[Tensor, Spool], Tensor] = spooled_constant
        self._kept: dict[Hashable, int] = {}
        self._converted: dict[tuple[int, DType | Spec], Value] = {}
        self._names: dict[int, str] = {}
        self._samples: dict[Node, Call[Any]] = {}
        self._prober = Prober()
        self._overrides: structure.Overrides | None = None
        self._booleans: set[str] = set()

    def input(self, name: str, spec: Spec) -> Value:
        """Declare an input. A dimension of None takes any size."""
        if check_name(name) in self._inputs:
            raise InvalidGraphError(f"input {quote(name)} is declared twice", "rename one")
        if len(self._inputs) >= structure.MAX_PORTS:
            raise InvalidGraphError(f"a graph takes at most {structure.MAX_PORTS} inputs")
        if spec.shape is None or (spec.dtype.is_quantized and spec.scale is None):
            raise InvalidTensorError(
                f"input {quote(name)} needs a shape, and a scale if it is quantized",
                "write null (None) for a dimension that takes any size",
            )
        self._inputs[name] = len(self._specs)
        return self._new_value(spec)

    def constant(self, tensor: object) -> Value:
        """Keep a copy of a tensor in the graph, for any number of nodes to use."""
        source = as_tensor(tensor)
        if isinstance(source, Untyped):  # each node that uses it keeps it in the type that it needs
            self._constants[len(self._specs)] = source
            return self._new_value(source.spec)
        frozen = self._freeze(source, self._spool)
        key = frozen._memo, frozen.spec  # one stored tensor may be named any number of times
        if key not in self._kept:
            self._constants[len(self._specs)] = frozen
            self._kept[key] = self._new_value(frozen.spec).number
        return Value(frozen.spec, self._kept[key], self)

    def apply(self, kernel: str, /, *inputs: Any, name: str | None = None, **arguments: Any) -> Any:
        """Add a node, as `transom.run` would run it; `name` is for error messages."""
        definition = find_node_kernel(kernel)
        label = node_label(len(self._samples), name, definition.name)
        try:
            request, targets = build_request(definition, inputs, arguments, self._read)
            if targets or request.options:
                raise InvalidParamsError(
                    "a node takes no options, and no array to fill", "give options to Graph.run"
                )
            return pack_results(definition.outputs, self._add(definition, request, name, label))
        except Error as error:
            raise error.within(label) from None

    def include(self, graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Value]:
        """Add all the nodes of another graph, and return its outputs by name."""
        return self._inline(graph, inputs, node_label(len(self._samples), None, "graph"))

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        """The graph with these outputs, without whatever does not lead to them."""
        if not 0 < len(outputs) <= structure.MAX_PORTS:
            raise InvalidGraphError(f"a graph has from 1 to {structure.MAX_PORTS} outputs")
        sources = {*self._inputs.values(), *self._constants}
        results: dict[str, int] = {}
        for name, given in outputs.items():
            value = self._value(given)
            if self._inputs.get(check_name(name), value.number) != value.number:
                raise InvalidGraphError(f"{quote(name)} names an input already", "rename one")
            if value.number in sources or value.number in results.values():
                value = self.apply("slice", value, name=name)  # a copy
            results[name] = value.number
        needed, nodes = set(results.values()), []
        for node in reversed(self._samples):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs, node.measured)
                nodes.append(node)
        return Graph(
            Structure(
                dict(self._inputs),
                {value: tensor for value, tensor in self._constants.items() if value in needed},
                tuple(reversed(nodes)),
                results,
                tuple(self._specs),
                dict(self._names),
                {node: self._samples[node] for node in nodes},
                tuple(self._shapes),
                self._overrides,
                frozenset(self._booleans),
            )
        )

    def __getattr__(self, kernel: str) -> Callable[..., Any]:
        if kernel not in NODE_KERNELS:
            raise AttributeError(f"GraphBuilder has no method or kernel {kernel!r}")
        return functools.partial(self.apply, kernel)

    def _new_value(self, spec: Spec, derived: shape_rules.Partial | None = None) -> Value:
        """`derived` is what a shape rule says. Any other open size is a new dimension."""
        number, tried = len(self._specs), spec.shape or ()
        if derived is None or len(derived) != len(tried):
            derived = tried
        known = [tried[axis] if size is None else size for axis, size in enumerate(derived)]
        fixed = tuple(size if isinstance(size, int) else None for size in known)
        if fixed != tried:
            spec = Spec(spec.dtype, fixed, spec.scale, spec.zero_point, spec.axis)
        self._specs.append(spec)
        self._shapes.append(
            tuple(dimension(number, i) if size is None else size for i, size in enumerate(known))
        )
        return Value(spec, number, self)

    def _value(self, given: object) -> Value:
        if not isinstance(given, Value):
            return self.constant(given)
        if given.builder is not self:
            raise InvalidGraphError("the value belongs to another graph", "join them with include")
        return given

    def _read(self, given: object) -> Operand:
        # Requests only pass operands along, so here values can stand in for them.
        return cast(Operand, self._value(given))

    def _add(
        self, kernel: Kernel[Any], request: Request, name: str | None, label: str
    ) -> list[Value]:
        """Add the node for a request whose operands are values."""
        given = match_names("param", [param.name for param in kernel.params], request.params)
        sized = {key: value for key, value in given.items() if any(open_sizes(value))}
        trial = {key: map_sizes(value, lambda size: 1) for key, value in sized.items()}
        values, request = self._typed(
            kernel, Request(request.inputs, given | trial, request.outputs)
        )
        params, requests = kernel.parse(request.params, request.outputs)
        inputs = tuple(v.number for v in self._coerce(kernel, values, params, requests, label))
        name = None if name is None else check_name(name)
        params = {**params, **{key: _shaped_like(params[key], sized[key]) for key in sized}}
        names = tuple(key for key in params if key in sized)
        return self._append(Node(kernel, inputs, params, requests, (), name, label, names))

    def _typed(self, kernel: Kernel[Any], request: Request) -> tuple[dict[str, Value], Request]:
        """A node's inputs in order, with the types that a call would give to untyped constants."""
        operands = planner.order_inputs(kernel, request.inputs)
        values = {name: self._value(operand) for name, operand in operands.items()}
        known = {name: self._constants.get(v.number, v.spec) for name, v in values.items()}
        typed, request = type_operands(kernel, known, request)
        for name, tensor in typed.items():
            number = values[name].number
            if (number, tensor.spec) not in self._converted:
                if tensor.dtype.is_quantized:  # every node might need it at another scale
                    self._prober.spend(tensor.nbytes)
                self._converted[number, tensor.spec] = self.constant(tensor)
            values[name] = self._converted[number, tensor.spec]
            if number in self._names:
                self._names[values[name].number] = self._names[number]
        return values, request

    def _coerce(
        self,
        kernel: Kernel[Any],
        values: Mapping[str, Value],
        params: ParamValues,
        requests: Sequence[OutputRequest],
        label: str,
    ) -> list[Value]:
        """A node's inputs, converted as the operands of a call would be."""
        types = types_of(value.spec for value in values.values())
        new = coercion.conversions(kernel, types, params, requests)
        return [
            self._convert(value, new[position], name, label) if position in new else value
            for position, (name, value) in enumerate(values.items())
        ]

    def _convert(self, value: Value, dtype: DType, name: str, label: str) -> Value:
        """A constant is converted now, and any other value by a node of its own."""
        key = value.number, dtype
        if key in self._converted:
            return self._converted[key]
        if value.number in self._constants:
            made = self.constant(coercion.convert_input(name, self._constants[value.number], dtype))
        else:
            params = {} if dtype.holds(value.spec.dtype) else {"policy": "refuse"}
            request = Request({"x": self._read(value)}, params, {"out": OutputRequest(dtype)})
            [made] = self._add(NODE_KERNELS["cast"], request, None, f"{label}, input {name}")
        self._converted[key] = made
        return made

    def _defer(
        self,
        kernel: Deferred,
        inputs: Sequence[Value],
        outputs: Sequence[Spec],
        known: Sequence[shape_rules.Partial],
        name: str | None,
    ) -> list[Value]:
        """Add a deferred node. `known` has any sizes that its first outputs are sure to have."""
        label = node_label(len(self._samples), name, kernel.operator)
        values = list(itertools.starmap(self._new_value, itertools.zip_longest(outputs, known)))
        reads, writes = (tuple(value.number for value in each) for each in (inputs, values))
        self._samples[Node(kernel, reads, {}, (), writes, name, label)] = Call(kernel, (), (), None)
        return values

    def _append(self, node: Node) -> list[Value]:
        if len(self._samples) >= self._max_nodes:
            raise structure.LimitError(
                f"the graph has more than {self._max_nodes:,} nodes, nested graphs included",
                "split it, or raise the server's limit",
            )
        shapes = [self._shapes[value] for value in node.inputs]
        node, specs, sample = self._prober.infer(
            node, [self._specs[v] for v in node.inputs], shapes
        )
        is_open = node.sized or any(open_sizes(shapes))
        derived = shape_rules.output_shape(node.kernel, shapes, node.params) if is_open else None
        values = [self._new_value(spec, derived) for spec in specs]
        numbers = tuple(value.number for value in values)
        self._samples[replace(node, outputs=numbers)] = sample
        return values

    def _inline(self, graph: Graph, inputs: Mapping[str, Any], label: str) -> dict[str, Value]:
        if graph._structure.overrides is not None:
            match_names("input", graph.inputs, inputs)  # only a run can override a constant
        inner = graph._structure
        given, _ = self._typed(graph.kernel, Request({n: self._read(v) for n, v in inputs.items()}))
        values = {value: self.constant(tensor) for value, tensor in inner.constants.items()}
        taken = self._coerce(graph.kernel, given, {}, (), label)
        values.update(zip(inner.inputs.values(), taken, strict=True))
        for name, value in inner.inputs.items():
            try:
                structure.check_input(name, values[value].spec, inner.specs[value])
            except Error as error:
                raise error.within(f"input {quote(name)}") from None

        def moved(size: OpenSize) -> Size:
            return evaluate(size, lambda each: values[each.value].shape[each.axis])

        for node in inner.nodes:
            checkpoint()
            reads = tuple(values[value].number for value in node.inputs)
            nested = f"{label}, {node.label}"[-2 * structure.MAX_NAME_LENGTH :]
            if isinstance(node.kernel, Deferred):
                specs = [inner.specs[value] for value in node.outputs]
                made = self._defer(
                    node.kernel, [values[v] for v in node.inputs], specs, (), node.name
                )
                values.update(zip(node.outputs, made, strict=True))
                continue
            try:
                results = self._append(replace(node.resized(moved), inputs=reads, label=nested))
            except Error as error:
                raise error.within(node.label) from None
            values.update(zip(node.outputs, results, strict=True))
        return {name: values[value] for name, value in inner.outputs.items()}


def _shaped_like(parsed: Any, given: Any) -> Any:
    """A param's normal form, with the open sizes of `given` where their stand-ins went."""
    if not isinstance(parsed, tuple):
        return given if isinstance(given, OpenSize) else parsed
    if not isinstance(given, list | tuple):
        return tuple(_shaped_like(entry, given) for entry in parsed)
    if len(parsed) == 1 < len(given):  # one pair for every axis
        return (_shaped_like(parsed[0], given),)
    return tuple(map(_shaped_like, parsed, given * len(parsed)))
