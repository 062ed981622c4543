"""A program without its shapes, which the steps refer to by number.

All that takes a pass over the steps is done once for an outline. Another set of shapes then costs
only as much as there are distinct calls.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from transom.core.spec import TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import Part, ViewSteps
from transom.ops.operation import Call, Program, Window


class Place(NamedTuple):
    """An operand, numbered as in a `Part`, and the views that are taken of it in turn."""

    operand: int
    views: tuple[int, ...] = ()


class Step(NamedTuple):
    call: int
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    label: str | None
    """How errors and profiles refer to it, if they should."""


@dataclass(frozen=True, eq=False, slots=True)
class View:
    source: TensorSpec
    steps: ViewSteps


class Filling(NamedTuple):
    """What an outline's numbers stand for."""

    calls: Sequence[Call[Any]]
    views: Sequence[View]
    specs: Sequence[TensorSpec]


class Join(NamedTuple):
    """Two calls, of which the second alone reads the first's result, as its input `position`."""

    first: int
    second: int
    position: int
    is_dense: bool
    """Whether the second's other operands are known to have no gaps."""


@dataclass(frozen=True, eq=False, slots=True)
class Outline:
    steps: Sequence[Step]
    first_scratch: int
    scratch: Sequence[int]
    """The spec of each scratch operand."""
    constants: Sequence[Tensor]

    @property
    def first_constant(self) -> int:
        return self.first_scratch + len(self.scratch)

    def program(self, filling: Filling) -> Program:
        def parts(places: Sequence[Place]) -> tuple[Part, ...]:
            return tuple(
                Part(operand, tuple(step for view in views for step in filling.views[view].steps))
                for operand, views in places
            )

        phases = []
        for call, inputs, outputs, _ in self.steps:
            checkpoint()
            phases.append((Window(filling.calls[call], parts(inputs), parts(outputs)),))
        scratch = tuple(filling.specs[spec] for spec in self.scratch)
        return Program(tuple(phases), scratch, tuple(self.constants))

    def fused(self, join: Callable[[Join], int | None]) -> Outline:
        """With one step for any two that `join` gives a call for."""
        reads = Counter(place.operand for step in self.steps for place in step.inputs)
        writes = Counter(place.operand for step in self.steps for place in step.outputs)
        steps: dict[int, Step] = {}  # in order, by the index of the first that each stands for
        makers: dict[Place, int] = {}  # of the scratch that one step writes and one reads
        latest: dict[int, int] = {}  # the last step so far to write each operand that several do
        for index, step in enumerate(self.steps):
            checkpoint()
            latest |= {each.operand: index for each in step.outputs if writes[each.operand] > 1}
            sources = [(makers[each], at) for at, each in enumerate(step.inputs) if each in makers]
            for source, at in sorted(sources, reverse=True):
                first, others = steps[source], step.inputs[:at] + step.inputs[at + 1 :]
                # It moves past the steps in between, so they must not change what it reads.
                if any(latest.get(place.operand, -1) >= source for place in first.inputs):
                    continue
                is_dense = all(map(self._is_dense, others + step.outputs))
                if (call := join(Join(first.call, step.call, at, is_dense))) is not None:
                    del steps[source]
                    step = Step(call, first.inputs + others, step.outputs, first.label)
                    index = source
                    break
            steps[index] = step
            made, *more = step.outputs
            is_scratch = made.operand >= self.first_scratch
            if is_scratch and not more and reads[made.operand] == writes[made.operand] == 1:
                makers[made] = index
        return replace(self, steps=list(steps.values()))

    def _is_dense(self, place: Place) -> bool:
        return place.operand >= self.first_scratch and not place.views


def outline_of(call: Call[Any], program: Program) -> tuple[Outline, Filling]:
    """The windows of the program that `call` lowers to, one after another."""
    specs = [*call.operands, *program.scratch, *(each.spec for each in program.constants)]
    calls: dict[Call[Any], int] = {}
    views: list[View] = []

    def place(part: Part) -> Place:
        if not part.steps:
            return Place(part.operand)
        if part not in places:
            places[part] = Place(part.operand, (len(views),))
            views.append(View(specs[part.operand], part.steps))
        return places[part]

    places: dict[Part, Place] = {}
    steps = []
    for own, inputs, outputs in (window for phase in program.phases for window in phase):
        checkpoint()
        number = calls.setdefault(own, len(calls))
        steps.append(Step(number, tuple(map(place, inputs)), tuple(map(place, outputs)), None))
    outline = Outline(steps, len(call.operands), range(len(program.scratch)), program.constants)
    return outline, Filling(list(calls), views, program.scratch)
