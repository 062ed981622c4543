"""Cutting a graph's call into rows and joining callers' rows.

Both are put together from what each node's own kernel offers, which is the proof that rows are
independent and the reason why no bit changes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import cast

from transom.core.spec import MAX_RANK, Box, Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.window import Part, Select, divide, whole
from transom.graph.schedule import Schedule, Step
from transom.ops.indexing.movement import Reshape, Slice, StridedCopy
from transom.ops.operation import Call, Window

_MOST_STEPS = 20_000
"""In all of a call's windows together, since each is planned and compiled."""


def cut(call: Call[Schedule], count: int) -> list[Window] | None:
    """Up to `count` windows along the first axis, or None if some node mixes its rows."""
    lengths = {spec.shape[:1] for spec in call.outputs}
    if len(lengths) > 1 or not call.output.rank:
        return None
    length = call.output.shape[0]
    count = min(count, length, _MOST_STEPS // len(call.params.steps))
    if count < 2:
        return None
    windows = []
    for rows in divide(length, count):
        if (window := _window(call, rows)) is None:
            return None
        windows.append(window)
    return windows


def _window(call: Call[Schedule], rows: range) -> Window | None:
    schedule, length = call.params, call.output.shape[0]
    is_cut = dict.fromkeys(schedule.outputs, True) | dict.fromkeys(schedule.constants, False)
    spare_values, steps = schedule.spare_values(), []
    window_of = functools.cache(  # alike nodes go on sharing a call
        lambda node: node.operation.window(node, _rows_of(node.output.shape, rows))
    )
    for step in reversed(schedule.steps):
        checkpoint()
        node, out = step.call, step.call.output
        if not all(is_cut.get(value, True) for value in step.outputs):
            return None  # every window would have to repeat all of this step
        if 0 not in node.operation.window_axes(node) or out.shape[0] != length or not out.size:
            return None
        window = window_of(node)
        if len(window.inputs) != len(step.inputs):
            return None
        for spec, part in zip(node.outputs, window.outputs, strict=True):
            if spec.shape[:1] != (length,) or _box(part, spec) != _rows_of(spec.shape, rows):
                return None
        inputs, crops = [], []
        for value, spec, part in zip(step.inputs, node.inputs, window.inputs, strict=True):
            box = _box(part, spec)
            cuts = box[:1] != whole(spec.shape[:1])
            if cuts != is_cut.setdefault(value, cuts):
                return None
            if cuts and (box[0] != rows or spec.shape[0] != length):
                return None
            if box[1:] == whole(spec.shape[1:]):
                inputs.append(value)
            else:  # a stride or a slice leaves a border unread
                inputs.append(next(spare_values))
                crops.append(Step(_crop(spec, box), (value,), (inputs[-1],), step.label))
        steps += [Step(window.call, tuple(inputs), step.outputs, step.label), *crops]

    def block(value: int, spec: TensorSpec) -> Box:
        return _rows_of(spec.shape, rows) if is_cut.get(value) else whole(spec.shape)

    inputs = list(map(block, schedule.inputs, call.inputs))
    outputs = list(map(block, schedule.outputs, call.outputs))
    narrowed = Call(
        call.operation,
        tuple(map(TensorSpec.select, call.inputs, inputs)),
        tuple(map(TensorSpec.select, call.outputs, outputs)),
        schedule.with_steps(reversed(steps)),
    )
    parts = tuple(itertools.starmap(call.part, enumerate(inputs + outputs)))
    return Window(narrowed, parts[: len(inputs)], parts[len(inputs) :])


def _box(part: Part, spec: TensorSpec) -> Box:
    return cast(Select, part.steps[0]).box if part.steps else whole(spec.shape)


def _rows_of(shape: Shape, rows: range) -> Box:
    return (rows, *whole(shape[1:]))


def _crop(spec: TensorSpec, box: Box) -> Call[StridedCopy]:
    """The call that takes `box` from a tensor that already has only its rows."""
    starts = 0, *(span.start for span in box[1:])
    copy = StridedCopy(tuple(range(spec.rank)), starts, (1,) * spec.rank)
    return Call(Slice(), (spec.select(_rows_of(spec.shape, box[0])),), (spec.select(box),), copy)


def join(call: Call[Schedule], count: int, shared: Sequence[bool]) -> Call[Schedule] | None:
    """One call for `count` callers, or None if some node cannot serve them together."""
    schedule = call.params
    common = {*schedule.constants, *itertools.compress(schedule.inputs, shared)}
    specs: dict[int, TensorSpec] = {}
    """Of the values that hold every caller's data, in the shape first asked for."""
    spare_values = schedule.spare_values()
    stack = functools.cache(lambda node, *same: node.operation.stack(node, count, same))
    reshape = functools.cache(lambda old, new: Call(Reshape(), (old,), (new,), None))
    steps = []
    for step in schedule.steps:
        checkpoint()
        node, same = step.call, [value in common for value in step.inputs]
        if all(same):
            common.update(step.outputs)
            steps.append(step)
            continue
        if any(spec.rank >= MAX_RANK for spec in node.inputs + node.outputs):
            return None
        stacked = stack(node, *same)
        if stacked is None:
            return None
        inputs = []
        for value, old, new in zip(step.inputs, node.inputs, stacked.inputs, strict=True):
            if value in common and new != old:
                return None
            if value not in common and specs.setdefault(value, new) != new:
                view = reshape(specs[value], new)
                steps.append(Step(view, (value,), (next(spare_values),), step.label))
                inputs.append(steps[-1].outputs[0])
            else:
                inputs.append(value)
        specs.update(zip(step.outputs, stacked.outputs, strict=True))
        steps.append(Step(stacked, tuple(inputs), step.outputs, step.label))
    if not common.isdisjoint(schedule.outputs):
        return None
    return Call(
        call.operation,
        tuple(
            spec if value in common else specs.get(value, spec.stacked(count))
            for value, spec in zip(schedule.inputs, call.inputs, strict=True)
        ),
        tuple(specs[value] for value in schedule.outputs),
        schedule.with_steps(steps),
    )
