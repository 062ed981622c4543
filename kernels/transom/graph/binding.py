"""Binding a graph's nodes to input shapes, at the cost of only those that are distinct.

Values that have had equal specs at every shape so far form a group, and so do nodes that do the
same to the same groups. One node stands for its group, so a model's layers are bound once between
them. A shape that tells a group's values apart divides it for good.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from transom.core.request import OutputRequest
from transom.core.reuse import Round, Rounds
from transom.core.spec import TensorSpec, is_addressable
from transom.core.stopping import CHECKPOINT, checkpoint
from transom.core.window import picker
from transom.errors import Error, IncompatibleShapesError, OutputTooLargeError
from transom.graph.schedule import Binding, Schedule, Wire, Wiring
from transom.graph.sizes import Dimension, OpenSize, Size, dimension, evaluate
from transom.graph.structure import Node, Structure
from transom.graph.tables import explain_shapes


class _Group(NamedTuple):
    node: Node
    typed: Sequence[OutputRequest]
    own_sizes: Sequence[OpenSize]
    signature: int
    read: Callable[[Sequence[Any]], Sequence[Any]]
    sizes: Sequence[Size]
    """`own_sizes`, with slots in place of values."""
    writes: Sequence[int]


class _Grouping:
    """Works on a list with a slot for each group of values."""

    def __init__(
        self, structure: Structure, signatures: Sequence[int], marks: Mapping[int, Hashable]
    ) -> None:
        """Values with equal marks share a slot."""
        self._structure = structure
        numbers: dict[Hashable, int] = {}
        self.slots = slots = {v: numbers.setdefault(m, len(numbers)) for v, m in marks.items()}
        self._blank: list[TensorSpec | None] = [None] * len(numbers)
        for value, tensor in structure.constants.items():
            self._blank[slots[value]] = tensor.spec
        self._inputs = [slots[value] for value in structure.inputs.values()]
        self._groups: list[_Group] = []
        self.of_nodes = []
        moved: dict[OpenSize, Size] = {}
        groups: dict[Hashable, int] = {}
        for node, signature in zip(structure.nodes, signatures, strict=True):
            checkpoint()
            own = node.sizes
            for size in (size for size in own if size not in moved):
                moved[size] = evaluate(size, lambda each: dimension(slots[each.value], each.axis))
            reads, writes = (tuple(map(slots.__getitem__, v)) for v in (node.inputs, node.outputs))
            sizes = tuple(moved[size] for size in own)
            self.of_nodes.append(groups.setdefault((signature, reads, sizes, writes), len(groups)))
            if len(groups) > len(self._groups):
                typed = node.kernel.typed_outputs(
                    structure.samples[node].inputs, node.params, node.requests
                )
                self._groups.append(
                    _Group(node, typed, own, signature, picker(reads), sizes, writes)
                )

    def bind(
        self, inputs: Sequence[TensorSpec], made: Round
    ) -> tuple[list[Binding], list[TensorSpec]] | None:
        """A binding for each group of nodes and a spec for each slot, unless a slot needs two."""
        specs: list[Any] = self._blank.copy()
        bindings, lengths = [], dict[Size, Size]()

        def length(each: Dimension) -> int:
            size: int = specs[each.value].shape[each.axis]
            return size

        def own_length(size: OpenSize) -> Size:
            return evaluate(size, lambda each: length(each._replace(value=self.slots[each.value])))

        if not _agree(specs, self._inputs, inputs):
            return None
        stop = CHECKPOINT.get()
        for group in self._groups:
            stop()
            node, _, _, signature, read, sizes, writes = group
            try:
                for size in sizes:
                    if size not in lengths:
                        lengths[size] = evaluate(size, length)
                given = tuple(read(specs)), tuple(map(lengths.__getitem__, sizes))
                bindings.append(binding := made.get((signature, given), _bind, group, *given))
            except Error as error:
                named = error.within_node(node.label)
                if isinstance(error, IncompatibleShapesError):
                    explain_shapes(named, self._structure, node, own_length)
                raise named from None
            if not _agree(specs, writes, binding.call.outputs):
                return None
        return bindings, specs


def _agree(known: list[Any], slots: Iterable[int], specs: Iterable[TensorSpec]) -> bool:
    """Fills the slots that are empty, and says whether the others held these specs."""
    for slot, spec in zip(slots, specs, strict=True):
        if known[slot] is None:
            known[slot] = spec
        elif known[slot] is not spec and known[slot] != spec:
            return False
    return True


def _bind(group: _Group, inputs: Sequence[TensorSpec], lengths: Sequence[int]) -> Binding:
    node, sizes = group.node, group.own_sizes
    params = node.params_for(dict(zip(sizes, lengths, strict=True))) if sizes else node.params
    call = node.kernel.bind_typed(inputs, params, group.typed)
    if not all(is_addressable(spec.shape) for spec in call.outputs):
        raise OutputTooLargeError("its output has over 2^56 elements")
    return Binding.of(call)


class _Known(NamedTuple):
    grouping: _Grouping
    wiring: Wiring
    running: Callable[[Sequence[Binding]], Sequence[Binding]]
    """Picks the wiring's bindings. The others are made only for their outputs' shapes."""
    results: Callable[[Sequence[TensorSpec]], Sequence[TensorSpec]]


class Binder:
    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self._known: _Known | None = None
        self._signatures: list[int] = []
        self._rounds = Rounds()

    def bind(self, inputs: Sequence[TensorSpec]) -> tuple[Schedule, tuple[TensorSpec, ...]]:
        """The schedule for these inputs, and the outputs."""
        known, made = self._known, self._rounds.start()
        bound = known and known.grouping.bind(inputs, made)
        if not known or not bound:
            known = self._known = self._regroup(known.grouping.slots if known else {}, inputs, made)
            bound = known.grouping.bind(inputs, made)
            assert bound is not None
        bindings, earlier = known.running(bound[0]), set(made.earlier.values())
        new = list(compress(known.wiring.counts, [each not in earlier for each in bindings]))
        self._rounds.finish(made)
        # Keeping a step costs about an eighth of what its launch does.
        schedule = Schedule(known.wiring, bindings, len(new) + sum(new) // 8, made)
        return schedule, tuple(known.results(bound[1]))

    def _regroup(self, old: Mapping[int, int], inputs: Sequence[TensorSpec], made: Round) -> _Known:
        structure = self._structure
        signatures = self._signatures = self._signatures or _signatures(structure.nodes)
        values = [*structure.inputs.values(), *structure.constants]
        values += [value for node in structure.nodes for value in node.outputs]
        apart = _Grouping(structure, signatures, {value: value for value in values})
        bound = apart.bind(inputs, made)
        assert bound is not None
        marks = {value: (old.get(value), bound[1][slot]) for value, slot in apart.slots.items()}
        grouping = _Grouping(structure, signatures, marks)
        needed, running, wires = set(structure.outputs.values()), dict[int, int](), []
        for node, group in reversed(list(zip(structure.nodes, grouping.of_nodes, strict=True))):
            checkpoint()
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                number = running.setdefault(group, len(running))
                wires.append(Wire(number, node.inputs, node.outputs, node.label))
        outputs = tuple(structure.outputs.values())
        wiring = Wiring(wires[::-1], tuple(structure.inputs.values()), outputs, structure.constants)
        results = picker([grouping.slots[value] for value in outputs])
        return _Known(grouping, wiring, picker(list(running)), results)


def _signatures(nodes: Iterable[Node]) -> list[int]:
    """Equal numbers for nodes that differ at most in their inputs and open sizes."""
    numbers: dict[Hashable, int] = {}
    signatures = []
    for node in nodes:
        checkpoint()
        # By repr, in which -0.0 is not 0.0 and all open sizes are alike.
        key = node.kernel, repr(node.params), node.requests
        signatures.append(numbers.setdefault(key, len(numbers)))
    return signatures
