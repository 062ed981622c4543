"""A graph bound to input shapes, and the program that runs it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from transom.core.locks import cached_property
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import Part
from transom.ops.indexing.movement import Reshape, StridedCopy
from transom.ops.operation import Call, Program, Window

_LONGEST_VIEW = 8
"""A view of views is rebuilt on every use, so a long chain is cut by a copy."""
_SHORTEST_ROW_BYTES = 64


class Step(NamedTuple):
    """A node's call, and the numbers of the values that it reads and writes."""

    call: Call[Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    label: str


class _Place(NamedTuple):
    """Where a value lives."""

    part: Part
    dense: bool
    """Known to have no gaps, which the caller's own arrays are not."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """The resolved params of a graph's call."""

    steps: tuple[Step, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    constants: Mapping[int, Tensor]

    def spare_values(self) -> Iterator[int]:
        """Numbers that no value has."""
        return itertools.count(min(0, *(step.outputs[0] for step in self.steps)) - 1, -1)

    @cached_property
    def program(self) -> Program:
        """A phase per step, but none for a step whose result can be a view of its input."""
        ports = self.inputs + self.outputs
        places = {value: _Place(Part(operand), False) for operand, value in enumerate(ports)}
        # Constants follow the scratch, whose length is not known yet, so count them from the end.
        places |= {
            value: _Place(Part(operand), True)
            for operand, value in enumerate(self.constants, -len(self.constants))
        }
        scratch: list[TensorSpec] = []
        real_steps = []
        reshaped = {s.inputs[0] for s in self.steps if isinstance(s.call.operation, Reshape)}
        for step in self.steps:
            view = None if step.outputs[0] in places else _view(step, places, reshaped)
            if view is not None:
                places[step.outputs[0]] = view
                continue
            real_steps.append(step)
            for value, spec in zip(step.outputs, step.call.outputs, strict=True):
                if value not in places:
                    places[value] = _Place(Part(len(ports) + len(scratch)), True)
                    scratch.append(spec)
        operands = len(ports) + len(scratch) + len(self.constants)

        def parts(values: tuple[int, ...]) -> tuple[Part, ...]:
            found = (places[value].part for value in values)
            return tuple(Part(part.operand % operands, part.steps) for part in found)

        return Program(
            tuple((Window(s.call, parts(s.inputs), parts(s.outputs)),) for s in real_steps),
            tuple(scratch),
            tuple(self.constants.values()),
            tuple(step.label for step in real_steps),
        )


def view_of_input(call: Call[Any], part: Part) -> Part | None:
    """A call's output as a view of its input. A reshape is one only if no merged axes have gaps."""
    copy = call.params
    if not isinstance(copy, StridedCopy) and not isinstance(call.operation, Reshape):
        return None
    source, out = call.inputs[0], call.output
    if not out.size or (copy is not None and any(stride != 1 for stride in copy.steps)):
        return None
    if copy is not None and out.size < source.size:
        spans = zip(copy.starts, out.shape, strict=True)
        return part.select(tuple(range(at, at + size) for at, size in spans))
    if _reorders(call):  # kernels are as quick on strided rows as on adjacent ones
        keeps_rows = copy.axes[-1] == out.rank - 1
        is_long = out.shape[-1] * out.dtype.itemsize >= _SHORTEST_ROW_BYTES
        return part.transpose(copy.axes) if keeps_rows and is_long else None
    return part if source.shape == out.shape else part.reshape(out.shape)


def _view(step: Step, places: Mapping[int, _Place], reshaped: set[int]) -> _Place | None:
    call = step.call
    if not isinstance(call.params, StridedCopy) and not isinstance(call.operation, Reshape):
        return None
    (part, dense), source, out = places[step.inputs[0]], call.inputs[0], call.output
    if len(part.steps) >= _LONGEST_VIEW or (view := view_of_input(call, part)) is None:
        return None
    if call.params is None and not dense and not _only_splits(source, out):
        return None
    if _reorders(call):  # one copy is needed anyway, and this kernel's is the quicker
        return None if step.outputs[0] in reshaped else _Place(view, False)
    return _Place(view, dense and out.size == source.size)


def _reorders(call: Call[Any]) -> bool:
    axes = () if call.params is None else call.params.axes
    long_axes = [axis for axis in axes if call.inputs[0].shape[axis] != 1]
    return any(a > b for a, b in itertools.pairwise(long_axes))


def _only_splits(source: TensorSpec, out: TensorSpec) -> bool:
    """Whether a reshape merges no axes, and so suits any strides."""
    old, new = ({1, *itertools.accumulate(each.shape, operator.mul)} for each in (source, out))
    return old <= new
