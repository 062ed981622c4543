"""Scan and Loop, unrolled. The graph's limit on nodes bounds their steps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Model, Operand, Operator, require
from transom.graph.onnx.table import rule
from transom.graph.onnx.terms import Term, concatenate
from transom.graph.structure import MAX_NODES

_INPUTS = 1, 4 * MAX_NODES
_COST = 2 << 10
"""What each operator of each step counts for in the budget, since constants add no node."""


@rule(
    "Scan",
    _INPUTS,
    body=Model,
    num_scan_inputs=int,
    scan_input_axes=tuple,
    scan_input_directions=tuple,
    scan_output_axes=tuple,
    scan_output_directions=tuple,
)
def scan(context: Context, operator: Operator, *given: Operand) -> list[Operand]:
    attributes, body = operator.attributes, operator.attributes["body"]
    require(body and operator.opset >= 9, "it needs a body, and opset 9 or later")
    own = len(body.inputs) - body.captures
    count = own - attributes["num_scan_inputs"]
    states, captured = list(given[:count]), given[own:]

    def ways(side: str, number: int) -> list[tuple[int, int]]:
        axes, backwards = (
            attributes[f"scan_{side}_{key}"] or [0] * number for key in ("axes", "directions")
        )
        return [(axis, -1 if back else 1) for axis, back in zip(axes, backwards, strict=True)]

    sequences = [
        Term(context, x).moveaxis(axis, 0)[::step]
        for x, (axis, step) in zip(given[count:own], ways("input", own - count), strict=True)
    ]
    length, *others = (context.fixed(each.shape[0], "its length") for each in sequences)
    require(set(others) <= {length}, "its sequences differ in length")
    steps = []
    for index in range(length or 1):  # a step on zeros gives an empty result its shape
        items = [x[index] if length else x.like(0).expand(x.shape[1:]) for x in sequences]
        results = _step(context, operator, index, [*states, *(x.operand for x in items), *captured])
        states = results[:count] if length else states
        steps.append(results[count:])
    stacks = zip(_stacked(context, steps, length), ways("output", len(steps[0])), strict=True)
    return [*states, *(x[::step].moveaxis(0, axis).operand for x, (axis, step) in stacks)]


@rule("Loop", (0, _INPUTS[1]), body=Model)
def loop(context: Context, operator: Operator, *given: Operand | None) -> list[Operand]:
    body = operator.attributes["body"]
    require(body and len(given) > 1, "it needs a body and its first two inputs")
    own = len(body.inputs) - body.captures
    limit, condition = given[:2]
    states, captured = ([x for x in part if x is not None] for part in (given[2:own], given[own:]))
    most = np.inf if limit is None else context.constant(limit, "its trip count").item()
    going: Operand = np.array(True) if condition is None else condition
    steps: list[Sequence[Operand]] = []
    while len(steps) < most and (condition is None or context.constant(going, "its condition")):
        inputs = [np.array(len(steps)), going, *states, *captured]
        going, *results = _step(context, operator, len(steps), inputs)
        states = results[: len(states)]
        steps.append(results[len(states) :])
    stand_in = [np.array(0), going, *states, *captured]
    shaped = steps or [_step(context, operator, 0, stand_in)[1 + len(states) :]]
    return [*states, *(each.operand for each in _stacked(context, shaped, len(steps)))]


def _step(
    context: Context, operator: Operator, index: int, inputs: Sequence[Operand]
) -> list[Operand]:
    body = operator.attributes["body"]
    context.spend(_COST * (1 + len(body.operators)))
    named = dict(zip((port.name for port in body.inputs), inputs, strict=True))
    return context.inline(body, context.nested(operator.source.position, index), named)


def _stacked(context: Context, steps: Sequence[Sequence[Operand]], length: int) -> list[Term]:
    outputs = zip(*steps, strict=True)
    return [concatenate([Term(context, x)[None] for x in each], 0)[:length] for each in outputs]
