"""If. A constant condition leaves one branch inlined, and any other makes a deferred node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError, InvalidTensorError
from transom.graph.cuts import Deferred
from transom.graph.graph import Graph
from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Live, Model, Operand, Operator, dtype_of, require, sizes_of
from transom.graph.onnx.table import rule
from transom.graph.structure import MAX_NODES
from transom.ops.kernel import Kernel


@rule("If", (1, 4 * MAX_NODES), then_branch=Model, else_branch=Model)
def if_(
    context: Context, operator: Operator, condition: Operand, *captured: Operand
) -> list[Operand]:
    branches = [operator.attributes[key] for key in ("else_branch", "then_branch")]
    require(
        all(each and len(each.outputs) == len(operator.outputs) for each in branches),
        "it needs two branches, each with all of its outputs",
    )
    if isinstance(condition, Live):
        return _deferred(context, operator.source.position, branches, condition, captured)
    side = int(bool(context.constant(condition, "its condition").item()))
    inner = context.nested(operator.source.position, side)
    return context.inline(branches[side], inner, _named(branches[side], captured))


def _named(branch: Model, captured: Sequence[Operand]) -> dict[str, Operand]:
    return dict(zip((port.name for port in branch.inputs), captured, strict=True))


def _deferred(
    context: Context,
    place: int,
    branches: Sequence[Model],
    condition: Live,
    captured: Sequence[Operand],
) -> list[Operand]:
    def build(side: int) -> tuple[Graph, list[Operand]]:
        branch, scope = branches[side], (*context.scope, place, side)
        own = Context(set(), context.budget, context.builder._max_nodes, scope)
        inputs = [
            own.moved(x, own.builder.input(str(position), x.value.spec), x.order)
            if isinstance(x, Live)
            else x
            for position, x in enumerate(captured)
        ]
        results = context.inline(branch, own, _named(branch, inputs))
        outputs = {f"out{position}": own.result(x) for position, x in enumerate(results)}
        return own.builder.finish(outputs), results

    (otherwise, others), (then, results) = map(build, (0, 1))
    require(
        list(map(dtype_of, others)) == list(map(dtype_of, results)), "its branches differ in type"
    )
    ranks = [[len(sizes_of(each)) for each in side] for side in (others, results)]

    def expand(inputs: Sequence[Tensor]) -> tuple[Kernel[Any], Sequence[Tensor]]:
        if inputs[0].size != 1:
            raise InvalidTensorError(f"its condition has {inputs[0].size} elements, not one")
        if inputs[0].numpy().item():
            return then.kernel, inputs[1:]
        if ranks[0] != ranks[1]:
            raise IncompatibleShapesError(
                f"its else branch gives ranks {ranks[0]}, but later nodes were built for the "
                f"then branch's {ranks[1]}",
                "export the model with a fixed condition, or with branches of equal rank",
            )
        return otherwise.kernel, inputs[1:]

    values = context.builder._defer(
        Deferred("If", expand, {**then._structure.samples, **otherwise._structure.samples}),
        [x.value for x in (condition, *captured) if isinstance(x, Live)],
        list(map(_either, then.outputs.values(), otherwise.outputs.values())),
        (),
        context.node_name,
    )
    return [
        context.live(value, boolean=dtype_of(result).kind == "b")
        for value, result in zip(values, results, strict=True)
    ]


def _either(then: Spec, otherwise: Spec) -> Spec:
    """If the ranks differ, as where PyTorch squeezes an open axis, only `then` can be taken."""
    ours, theirs = then.shape or (), otherwise.shape or ()
    theirs = theirs if len(theirs) == len(ours) else ours
    return Spec(
        then.dtype.dtype, [m if m == n else None for m, n in zip(ours, theirs, strict=True)]
    )
