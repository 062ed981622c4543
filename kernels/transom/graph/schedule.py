"""A graph bound to input shapes, and the outline of the program that runs it."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from transom.backends import outline
from transom.backends.device import Device, Launch
from transom.backends.outline import Filling, Outline, Place, View
from transom.backends.program import compiler_for
from transom.backends.scratch import Layout
from transom.backends.steps import Compiler
from transom.core.reuse import Round
from transom.core.spec import TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import Part, Select, Transpose
from transom.core.window import Reshape as Reshaping
from transom.graph.structure import input_bytes
from transom.ops.indexing.concatenate import Concatenate
from transom.ops.indexing.movement import Reshape, StridedCopy
from transom.ops.operation import Call, Footprint, Program

_LONGEST_VIEW = 8
"""A view of views is rebuilt on every use, so a long chain is cut by a copy."""
_SHORTEST_ROW_BYTES = 64
_MOST_OUTLINES = 8


class _Traits(NamedTuple):
    """All that an outline has to know of a call whose output may be a view of its input."""

    is_identity: bool
    is_whole: bool
    merges_axes: bool
    reorders: bool
    has_inverse: bool
    """Whether its input can be a view of its output, whatever the strides."""


@dataclass(frozen=True, eq=False, slots=True)
class Binding:
    """A call, with what planning asks about it."""

    call: Call[Any]
    ops: int
    table_bytes: int
    view: View | None
    inverse: View | None
    traits: _Traits | None
    blocks: Sequence[View]
    """Where in its output each input could be computed, if all that it does is to join them."""

    @classmethod
    def of(cls, call: Call[Any]) -> Binding:
        operation, view, inverse, traits = call.operation, None, None, None
        if (part := _view_of_input(call)) is not None:
            source, out, reorders = call.inputs[0], call.output, _reorders(call)
            view, is_whole = View(source, part.steps), out.size == source.size
            old, new = (_boundaries(source), _boundaries(out)) if is_whole else ({1}, {1})
            if reorders:
                axes = tuple(map(call.params.axes.index, range(out.rank)))
                inverse = View(out, (Transpose(axes),))
            elif is_whole and new <= old:
                inverse = View(out, (Reshaping(source.shape),))
            merges = call.params is None and not old <= new
            traits = _Traits(not part.steps, is_whole, merges, reorders, inverse is not None)
        tables = operation.table_bytes(call) + input_bytes(call.inputs)
        return cls(call, operation.ops(call), tables, view, inverse, traits, _blocks(call))


class Wire(NamedTuple):
    """The number of a node's binding, and those of the values that it reads and writes."""

    binding: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    label: str


class Step(NamedTuple):
    """A wire with its call."""

    call: Call[Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    label: str


class _Home(NamedTuple):
    """A value is computed in a view of a later wire's output, which leaves that wire no work."""

    wire: Wire
    view: int


class _Outlined(NamedTuple):
    outline: Outline
    layout: Layout
    scratch: set[int]
    """The specs that scratch operands have."""
    compilers: dict[Device, Compiler]


class Wiring:
    """What the schedules of all shapes share."""

    def __init__(
        self,
        wires: Sequence[Wire],
        inputs: tuple[int, ...],
        outputs: tuple[int, ...],
        constants: Mapping[int, Tensor],
    ) -> None:
        self.wires, self.inputs, self.outputs, self.constants = wires, inputs, outputs, constants
        counts = Counter(wire.binding for wire in wires)
        self.counts = [counts[number] for number in range(len(counts))]
        """How many wires each binding has."""
        sizes = [each.nbytes for each in constants.values()]
        self.constant_bytes = sum(sizes), max(sizes, default=0)
        """Of all, and of the largest."""
        self._outlines: dict[tuple[_Traits | int, ...], _Outlined] = {}

    def outlined(self, bindings: Sequence[Binding]) -> _Outlined:
        traits = tuple([each.traits or len(each.blocks) for each in bindings])
        if (known := self._outlines.get(traits)) is None:
            made = self._outline(bindings)
            known = _Outlined(made, Layout(made), set(made.scratch), {})
            self._outlines = dict([*self._outlines.items(), (traits, known)][-_MOST_OUTLINES:])
        return known

    def _outline(self, bindings: Sequence[Binding]) -> Outline:
        """A step per wire, unless its input and output can be views of each other."""
        ports, traits = self.inputs + self.outputs, [each.traits for each in bindings]
        places = {value: Place(operand) for operand, value in enumerate(ports)}
        # Constants follow the scratch, whose length is not known yet, so count them from the end.
        places |= {v: Place(at) for at, v in enumerate(self.constants, -len(self.constants))}
        dense = set(self.constants)  # known to have no gaps, which the caller's arrays are not
        merged = {w.inputs[0] for w in self.wires if (t := traits[w.binding]) and t.merges_axes}
        homes = self._written_through(traits, merged)
        homes |= self._joined_in_place(bindings, merged, set(homes))
        saved = {home.wire for home in homes.values()}
        first_specs = [0, *itertools.accumulate(len(each.call.outputs) for each in bindings)]
        scratch: list[int] = []
        real = []

        def allocate(value: int, spec: int) -> None:
            if value not in places:
                places[value] = Place(len(ports) + len(scratch))
                scratch.append(spec)
                dense.add(value)

        for wire in self.wires:
            checkpoint()
            own, out = traits[wire.binding], wire.outputs[0]
            if wire in saved:
                continue
            if own is not None and out not in places:
                (operand, views), is_dense = places[wire.inputs[0]], wire.inputs[0] in dense
                # Between these two one copy is needed anyway, and a transpose's is the quicker.
                is_copy = (own.merges_axes and not is_dense) or (own.reorders and out in merged)
                if not is_copy and len(views) < _LONGEST_VIEW:
                    places[out] = Place(operand, views + (wire.binding,) * (not own.is_identity))
                    dense.update([out] * (is_dense and own.is_whole and not own.reorders))
                    continue
            real.append(wire)
            for spec, value in enumerate(wire.outputs, first_specs[wire.binding]):
                if (home := homes.get(value)) is None:
                    allocate(value, spec)
                else:
                    allocate(whole := home.wire.outputs[0], first_specs[home.wire.binding])
                    places[value] = Place(places[whole].operand, (home.view,))
        operands = len(ports) + len(scratch) + len(self.constants)

        def located(values: Iterable[int]) -> tuple[Place, ...]:
            checkpoint()
            return tuple(Place(places[v].operand % operands, places[v].views) for v in values)

        steps = [outline.Step(n, located(x), located(y), label) for n, x, y, label in real]
        return Outline(steps, len(ports), scratch, list(self.constants.values()))

    def _written_through(
        self, traits: Sequence[_Traits | None], merged: set[int]
    ) -> dict[int, _Home]:
        """By input, the copies that are saved if the node before writes into their output."""
        computed = {v for wire in self.wires if not traits[wire.binding] for v in wire.outputs}
        readers = Counter(value for wire in self.wires for value in wire.inputs)
        outputs, saved = set(self.outputs), {}
        for wire in self.wires:
            checkpoint()
            if (own := traits[wire.binding]) and own.has_inverse:
                source, out = wire.inputs[0], wire.outputs[0]
                is_copy = out in outputs or (own.reorders and out in merged)
                is_free = source in computed and source not in outputs
                if is_copy and is_free and (readers[source] == 1 or not own.reorders):
                    saved[source] = _Home(wire, len(traits) + wire.binding)
        return saved

    def _joined_in_place(
        self, bindings: Sequence[Binding], merged: set[int], placed: set[int]
    ) -> dict[int, _Home]:
        """The inputs of the joins whose parts can all be computed where they belong."""
        counts = (len(each.blocks) for each in bindings)
        first_views = [*itertools.accumulate(counts, initial=2 * len(bindings))]
        fixed, homes = {*merged, *placed, *self.outputs}, dict[int, _Home]()
        computed: dict[int, int] = {}  # by each value that is the same array
        for wire in self.wires:
            checkpoint()
            binding, parts = bindings[wire.binding], [computed.get(each) for each in wire.inputs]
            free = [part for part in dict.fromkeys(parts) if part is not None and part not in homes]
            if binding.blocks and free == parts and wire.outputs[0] not in placed:
                views = enumerate(free, first_views[wire.binding])
                homes |= {part: _Home(wire, view) for view, part in views}
            elif binding.traits is None:
                computed |= {value: value for value in wire.outputs if value not in fixed}
            elif binding.traits.is_identity and free and wire.outputs[0] not in fixed:
                computed[wire.outputs[0]] = free[0]
        return homes


class Schedule:
    """The resolved params of a graph's call."""

    def __init__(
        self, wiring: Wiring, bindings: Sequence[Binding], launches: int, made: Round | None = None
    ) -> None:
        """`launches` is what keeping it costs, and `made` is kept for the next shape to reuse."""
        self._wiring, self._bindings, self._launches, self._made = wiring, bindings, launches, made
        self.inputs, self.outputs, self.constants = wiring.inputs, wiring.outputs, wiring.constants
        self.ops = sum(map(operator.mul, wiring.counts, [each.ops for each in bindings]))
        self.table_bytes = sum([each.table_bytes for each in bindings])

    @property
    def steps(self) -> list[Step]:
        return [Step(self._bindings[n].call, x, y, label) for n, x, y, label in self._wiring.wires]

    def with_steps(self, steps: Iterable[Step]) -> Schedule:
        """Another schedule between the same inputs and outputs."""
        numbers: dict[Call[Any], int] = {}
        wires = [Wire(numbers.setdefault(c, len(numbers)), x, y, label) for c, x, y, label in steps]
        wiring = Wiring(wires, self.inputs, self.outputs, self.constants)
        bindings = []
        for call in numbers:
            checkpoint()
            bindings.append(Binding.of(call))
        return Schedule(wiring, bindings, len(wires))

    def spare_values(self) -> Iterator[int]:
        """Numbers that no value has."""
        return itertools.count(min(0, *(wire.outputs[0] for wire in self._wiring.wires)) - 1, -1)

    @property
    def program(self) -> Program:
        outlined, filling = self._filled()
        return outlined.outline.program(filling)

    def footprint(self) -> Footprint:
        outlined, filling = self._filled()
        constant_bytes, largest = self._wiring.constant_bytes
        largest = max([largest, *[filling.specs[spec].nbytes for spec in outlined.scratch]])
        peak = outlined.layout.peak_bytes(filling.specs)
        return Footprint(peak, self._launches, constant_bytes, largest)

    def compile(self, device: Device) -> Launch:
        (made, _, _, compilers), filling = self._filled()
        if device not in compilers:
            compilers[device] = compiler_for(device, made)
        return compilers[device].compile(filling)

    def _filled(self) -> tuple[_Outlined, Filling]:
        calls = [each.call for each in self._bindings]
        views: list[Any] = [each.view for each in self._bindings]  # None where no place has it
        views += [each.inverse for each in self._bindings]
        views += [block for each in self._bindings for block in each.blocks]
        specs = [spec for call in calls for spec in call.outputs]
        return self._wiring.outlined(self._bindings), Filling(calls, views, specs)


def _view_of_input(call: Call[Any]) -> Part | None:
    """A call's output as a view of its input. A reshape is one only if no merged axes have gaps."""
    copy, part = call.params, Part(0)
    if not (isinstance(call.operation, Reshape) if copy is None else type(copy) is StridedCopy):
        return None
    source, out = call.inputs[0], call.output
    if not out.size or (copy is not None and any(stride != 1 for stride in copy.steps)):
        return None
    if copy is not None and out.size < source.size:
        spans = zip(copy.starts, out.shape, strict=True)
        return part.select(tuple(range(at, at + size) for at, size in spans))
    if _reorders(call):
        keeps_rows = copy.axes[-1] == out.rank - 1
        return part.transpose(copy.axes) if keeps_rows and _has_long_rows(out) else None
    return part if source.shape == out.shape else part.reshape(out.shape)


def _blocks(call: Call[Any]) -> list[View]:
    if not isinstance(call.operation, Concatenate):
        return []
    out, parts = call.output, call.inputs
    if not all(each.size and _has_long_rows(each) and each.quantized_like(out) for each in parts):
        return []
    return [View(out, (Select(call.params.box(at, x.shape)),)) for at, x in enumerate(parts)]


def _has_long_rows(spec: TensorSpec) -> bool:
    """Kernels are as quick on such rows with gaps between them as without."""
    return spec.shape[-1] * spec.dtype.itemsize >= _SHORTEST_ROW_BYTES


def _reorders(call: Call[Any]) -> bool:
    axes = () if call.params is None else call.params.axes
    long_axes = [axis for axis in axes if call.inputs[0].shape[axis] != 1]
    return any(a > b for a, b in itertools.pairwise(long_axes))


def _boundaries(spec: TensorSpec) -> set[int]:
    """A reshape that keeps all of these merges no axes, and so suits any strides."""
    return {1, *itertools.accumulate(spec.shape, operator.mul)}
