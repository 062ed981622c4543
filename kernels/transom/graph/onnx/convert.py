"""The order of an import: check every node, fold the constants, look ahead, and build."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from transom.core.dtypes import BY_STORAGE
from transom.core.spec import Spec
from transom.core.storage import owner
from transom.errors import Error, UnsupportedModelError, quote
from transom.graph.graph import Graph
from transom.graph.onnx import (  # noqa: F401 - they add rules
    attention,
    bodies,
    branches,
    constants,
    convolution,
    elementwise,
    indexing,
    integers,
    logic,
    loops,
    microsoft,
    movement,
    normalization,
    quantization,
    random,
    recurrent,
    resize,
    rotary,
    sampling,
    size_arithmetic,
    spectra,
)
from transom.graph.onnx.budget import Budget, Stopped
from transom.graph.onnx.context import Clamp, Context, NotYetKnown
from transom.graph.onnx.deferral import defer
from transom.graph.onnx.model import (
    MALFORMED,
    Live,
    Model,
    Operand,
    Operator,
    Port,
    Source,
    as_error,
    constant_bytes,
    dtype_of,
    outputs_given,
    require,
    stored_type,
)
from transom.graph.onnx.passes import fusions  # noqa: F401 - it adds patterns
from transom.graph.onnx.passes.patterns import Group, find_groups
from transom.graph.onnx.table import MANY, RULES
from transom.graph.ordering import in_order, sources_of
from transom.graph.structure import LimitError, Overrides, summarise

bodies.add_rules()
OPERATORS = tuple(sorted([*RULES, *quantization.QOPERATORS]))
"""All that can be imported."""
_OPERATORS_HINT = "docs/onnx.md lists the supported operators"


def convert(model: Model, max_nodes: int) -> Graph:
    """The model's graph. `UnsupportedModelError` lists every node that stands in the way."""
    try:
        with np.errstate(all="ignore"):  # a model's constants may be anything
            context = Context(set(), Budget(model.nbytes), max_nodes)
            context.builder._overrides = _overrides(model, max_nodes)
            return _Import(model, context).run()
    except Stopped as stopped:
        raise stopped.reason from None
    except UnsupportedModelError:
        raise
    except Error as error:
        raise UnsupportedModelError(error.detail, error.hint) from None


def _overrides(model: Model, max_nodes: int) -> Overrides | None:
    """Initializers that are also inputs stay constants, except in a graph made for such a run."""
    ports = [port for port in model.overridable if port.dtype in BY_STORAGE or port.dtype == bool]
    if not ports:
        return None

    @functools.lru_cache(maxsize=4)
    def variant(names: tuple[str, ...]) -> Graph:
        inputs = (*model.inputs, *(port for port in ports if port.name in names))
        kept = {name: x for name, x in model.initializers.items() if name not in names}
        changed = replace(model, inputs=inputs, initializers=kept, overridable=())
        return convert(changed, max_nodes)

    specs = {port.name: Spec(stored_type(np.dtype(port.dtype)), port.sizes) for port in ports}
    return Overrides(specs, lambda names: variant(names).kernel)


def _inline(model: Model, context: Context, inputs: Mapping[str, Operand]) -> list[Operand]:
    return _Import(model, context).inline(inputs)


def _is_view(result: Operand | None, source: Operand | None) -> bool:
    if not isinstance(result, np.ndarray) or not isinstance(source, np.ndarray):
        return False
    return owner(result) is owner(source)


class _Import:
    def __init__(self, model: Model, context: Context) -> None:
        self._model = model
        self._context, context.inline = context, _inline
        context.used.update(filter(None, model.outputs))
        context.used.update(name for each in model.operators for name in each.inputs if name)
        self._values: dict[str, Operand] = dict(model.initializers)
        self._failed: set[str] = set()
        """The values that come from or after a faulty node."""
        self._faults: dict[Source, Error] = {}
        self._outputs = set(model.outputs)

    def run(self) -> Graph:
        for position, port in enumerate(self._model.inputs, -len(self._model.inputs)):
            with self._attempt(Source(position, str(port.name), "input"), [port.name]):
                self._declare(port)
        results = {}
        self._convert_all()
        self._context.node_name = None
        for position, name in enumerate(self._model.outputs, len(self._model.operators)):
            with self._attempt(Source(position, str(name), "output"), []):
                if name not in self._failed:
                    results[name] = self._context.result(self._operand(name))
                    if dtype_of(self._values[name]).kind == "b":
                        self._context.builder._booleans.add(name)
        if self._faults:
            raise self._refusal()
        return self._context.builder.finish(results)

    def inline(self, inputs: Mapping[str, Operand]) -> list[Operand]:
        """The outputs of a model that is part of another."""
        self._values.update(inputs)
        self._convert_all()
        if self._faults:
            raise self._refusal()
        return list(map(self._operand, self._model.outputs))

    def _convert_all(self) -> None:
        given = self._model.operators
        order, stuck = in_order(sources_of((x.inputs for x in given), [x.outputs for x in given]))
        # The nodes of a cycle come last, to be refused one by one.
        operators = [each for at in order + stuck for each in self._checked(given[at])]
        remaining = [operator for operator in operators if not self._fold(operator)]
        self._look_ahead(remaining)
        for step in find_groups(self._context, remaining, self._values, self._outputs):
            if isinstance(step, Operator):
                self._convert(step)
            elif not self._fuse(step):
                for name, part in step.match.parts.items():
                    if name not in self._values or part is step.match.root:
                        self._convert(part)

    def _fuse(self, group: Group) -> bool:
        """Convert a group as one. Its own nodes will report whatever is wrong with it."""
        match, root = group.match, group.match.root
        if root.outputs[0] in self._values or not match.inputs <= self._values.keys():
            return False
        self._context.enter(root)
        self._context.budget.read(sum(constant_bytes(self._values[name]) for name in match.inputs))
        try:
            made = group.fuse(match)
        except LimitError:
            raise
        except MALFORMED:
            return False
        if made is not None:
            self._values[root.outputs[0]] = made.operand
        return made is not None

    @contextlib.contextmanager
    def _attempt(self, source: Source, outputs: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except MALFORMED as error:
            self._faults.setdefault(source, as_error(error))
            self._failed.update(filter(None, outputs))

    def _declare(self, port: Port) -> None:
        if port.dtype is None:
            raise UnsupportedModelError("non-tensor values are not supported")
        dtype = stored_type(port.dtype)
        if port.sizes is None:
            raise UnsupportedModelError("it has no shape", "declare at least its rank")
        value = self._context.builder.input(port.name, Spec(dtype, port.sizes))
        if port.dtype.kind == "b":  # a caller's u8 may be a mask of 255
            self._context.builder._booleans.add(port.name)
            value = self._context.apply("minimum", value, np.ones((), np.uint8))
        self._values[port.name] = self._context.live(value, boolean=port.dtype.kind == "b")

    def _checked(self, operator: Operator) -> list[Operator]:
        with self._attempt(operator.source, operator.outputs):
            require(
                operator.op_type in OPERATORS, "this operator is not supported", _OPERATORS_HINT
            )
            parts = [operator] if operator.op_type in RULES else quantization.expand(operator)
            return [RULES[part.op_type].check(part) for part in parts]
        return []

    def _fold(self, operator: Operator) -> bool:
        """Convert a node of constants now, since looking ahead needs scales and bounds."""
        known = (self._is_constant(name) for name in operator.inputs if name)
        if not RULES[operator.op_type].folds or not all(known):
            return False
        self._convert(operator)
        return True

    def _is_constant(self, name: str) -> bool:
        return name in self._values and not isinstance(self._values[name], Live)

    def _look_ahead(self, operators: Sequence[Operator]) -> None:
        """Find the values that are only quantized or only clamped, so that kernels can do that."""
        readers_of = defaultdict(list)
        for operator in operators:
            for name in operator.inputs if operator.op_type != "Shape" else ():
                readers_of[name].append(operator)
        for name in (operator.outputs[0] for operator in reversed(operators)):
            readers = readers_of.get(name)
            if not readers or name in self._outputs:
                continue
            targets = {self._target_through(reader, name) for reader in readers}
            if len(targets) == 1 and (target := targets.pop()) is not None:
                self._context.targets[name] = target
            if len(readers) == 1 and readers[0].op_type in ("Relu", "Clip"):
                limits = self._settings(readers[0])
                bounds = None if limits is None else elementwise.constant_bounds(readers[0], limits)
                if bounds is not None:
                    self._context.clamps[name] = Clamp(*bounds, readers[0])

    def _target_through(self, reader: Operator, name: str) -> Spec | None:
        if reader.inputs[0] != name:
            return None
        if RULES[reader.op_type].commutes:
            return self._context.targets.get(reader.outputs[0])
        settings = self._settings(reader) if reader.op_type == "QuantizeLinear" else None
        if settings is None or settings[0] is None:
            return None
        try:
            return quantization.output_spec(self._context, reader, settings[0], *settings[1:])
        except (Error, ValueError, TypeError):
            return None  # converting the reader will report it

    def _settings(self, operator: Operator) -> list[Operand | None] | None:
        """The inputs after the first, if they are constants or absent."""
        names = operator.inputs[1:]
        if not all(self._is_constant(name) for name in names if name):
            return None
        return [self._values[name] if name else None for name in names]

    def _convert(self, operator: Operator) -> None:
        outputs = list(filter(None, operator.outputs))
        if not self._failed.isdisjoint(operator.inputs):
            self._failed.update(outputs)
            return
        with self._attempt(operator.source, outputs):
            for name in outputs:
                require(name not in self._values, f"{quote(name)} is defined twice")
            self._context.enter(operator)
            inputs = [self._operand(name) if name else None for name in operator.inputs]
            if not any(isinstance(each, Model) for each in operator.attributes.values()):
                self._context.budget.read(sum(map(constant_bytes, inputs)))  # else its nodes will
            rule = RULES[operator.op_type]
            require(rule.inputs[1] != MANY or all(operator.inputs), "an input is missing")
            made = outputs_given(operator, self._outputs_of(operator, inputs), self._context.used)
            self._values.update({operator.outputs[i]: result for i, result in made.items()})
            if inputs and _is_view(made.get(0), inputs[0]):
                self._context.budget.refund(constant_bytes(made[0]))

    def _outputs_of(
        self, operator: Operator, inputs: Sequence[Operand | None]
    ) -> Operand | Sequence[Operand | None]:
        context = self._context
        try:
            made = size_arithmetic.fold(context, operator, inputs)
            return made or RULES[operator.op_type].convert(context, operator, *inputs)
        except NotYetKnown as unknown:
            return defer(context, operator, inputs, unknown.sizes)
        except UnsupportedModelError as refusal:
            if not bodies.has_body(operator) or RULES[operator.op_type].convert is bodies.expand:
                raise
            try:  # simpler operators may have a type or an option that the kernel lacks
                return bodies.expand(context, operator, *inputs)
            except UnsupportedModelError:
                raise refusal from None

    def _operand(self, name: str) -> Operand:
        require(name in self._values, f"no earlier node, input or initializer makes {quote(name)}")
        return self._values[name]

    def _refusal(self) -> Error:
        faults = [
            (
                {"operator": source.op_type, "node": source.name or source.position},
                source.label,
                error,
            )
            for source, error in sorted(self._faults.items(), key=lambda fault: fault[0])
        ]
        refusal = summarise(UnsupportedModelError, faults)
        counts = Counter(source.op_type for source in self._faults)
        listed = ", ".join(f"{op_type} ({count})" for op_type, count in counts.most_common(50))
        return refusal.within(f"cannot import {listed}")
