"""Checking a node whose inputs have open dimensions.

Kernels infer from sizes, not symbols. So a node is tried with several sizes: it is valid if any
fit, and an output dimension is open if it changes. Every run checks the real sizes again.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from transom.core.spec import Spec, TensorSpec, is_addressable
from transom.errors import Error, IncompatibleShapesError, InvalidParamsError
from transom.graph.sizes import Sizes, evaluate, open_sizes
from transom.graph.structure import MAX_PLAN_BYTES, LimitError, Node, check_output, input_bytes
from transom.ops.absent import ABSENT
from transom.ops.operation import Call

_USUAL_SIZES = (5040, 5040 << 16, 1)
"""Two that most things divide, far enough apart to pass any stride or bound, and the least."""
_TRIES_PER_NODE = 500
_TRIES_PER_GRAPH = 20_000


class Prober:
    """Infers the specs of one graph's nodes, within limits on the work of doing so."""

    def __init__(self) -> None:
        self._tries_left = _TRIES_PER_GRAPH
        self._bytes_left = MAX_PLAN_BYTES

    def infer(
        self, node: Node, inputs: Sequence[Spec], shapes: Sequence[Sizes]
    ) -> tuple[Node, list[Spec], Call[Any]]:
        """The node as runs bind it, its output specs and one call that it can make."""
        self.spend(input_bytes(inputs))
        holes = sum((spec.shape or ()).count(None) for spec in inputs) + len(node.sizes)
        # A shape with open dimensions is checked here, and no run's sizes would equal it.
        shapeless = replace(node, requests=tuple(r._replace(shape=None) for r in node.requests))
        trial = replace(shapeless, params=node.kernel.trial_params(inputs, node.params))
        errors: list[Error] = []

        def fitting(choices: Iterable[Sequence[int]]) -> Iterator[Call[Any]]:
            for sizes in choices:
                try:
                    yield _bind(trial, inputs, iter(sizes))
                except (IncompatibleShapesError, InvalidParamsError) as error:
                    errors.append(error)

        calls = list(fitting(dict.fromkeys((size,) * holes for size in _USUAL_SIZES)))
        settled = not holes or len(calls) > 1
        others = itertools.chain(_related(node, shapes), self._search(node, inputs, holes))
        calls = calls or list(itertools.islice(fitting(others), 1))
        if not calls:
            raise _for_any_size(errors, holes)
        alternatives = list(zip(*(call.outputs for call in calls), strict=True))
        if any(spec.dtype is not each[0].dtype for each in alternatives for spec in each):
            # A default type may follow from the sizes, but a value of a graph has one type.
            widest = [
                max((s.dtype for s in each), key=lambda t: t.itemsize) for each in alternatives
            ]
            requests = (r._replace(dtype=t) for r, t in zip(node.requests, widest, strict=True))
            return self.infer(replace(node, requests=tuple(requests)), inputs, shapes)
        if inputs:  # else the table is the output, which each run's limits cover
            self.spend(node.kernel.table_bytes(calls[0]))
        specs = [_merge(each, settled) for each in alternatives]
        for wanted, spec in zip(node.requests, specs, strict=True):
            check_output(wanted, spec)
        return shapeless, specs, calls[0]

    def spend(self, nbytes: int) -> None:
        self._bytes_left -= nbytes
        if self._bytes_left < 0:
            raise LimitError(
                f"the nodes' tables take more than {MAX_PLAN_BYTES:,} bytes",
                "split the graph; large resizes, per-channel scales and lists of inputs count",
            )

    def _search(self, node: Node, inputs: Sequence[Spec], holes: int) -> Iterator[Sequence[int]]:
        sizes = _suggested_sizes(node, inputs) if holes else []
        uniform = ((size,) * holes for size in sizes)
        mixed = itertools.product(sizes, repeat=holes) if holes > 1 else ()
        for choice in itertools.islice(itertools.chain(uniform, mixed), _TRIES_PER_NODE):
            self._tries_left -= 1 + input_bytes(inputs) // 1024
            if self._tries_left < 0:
                return
            yield choice


def _suggested_sizes(node: Node, inputs: Sequence[Spec]) -> list[int]:
    """Sizes that the node's other dimensions and its params could call for."""
    fixed = [size for spec in inputs for size in spec.shape or () if size]
    numbers = [1, *fixed, *(size * node.params.get("groups", 1) for size in fixed)]
    for value in node.params.values():
        listed = [n for n in (value if isinstance(value, tuple) else (value,)) if type(n) is int]
        total = abs(math.prod(listed))
        numbers += [*listed, total // math.gcd(total, math.prod(fixed[:8]))]
    return [size for size in dict.fromkeys(numbers) if size > 0]


def _related(node: Node, shapes: Sequence[Sizes]) -> Iterator[Sequence[int]]:
    """Sizes that keep the relations among the open ones, as `[n, 4]` and `[2 * n, 2]` have."""

    def sizes_at(length: int) -> list[int]:
        sizes = [*open_sizes(shapes), *node.sizes]
        return [cast(int, evaluate(size, lambda _: length)) for size in sizes]

    for length in (1, 64, _USUAL_SIZES[0]):
        with contextlib.suppress(IncompatibleShapesError):
            if sizes := sizes_at(length):
                yield [max(size, 0) for size in sizes]


def _bind(node: Node, inputs: Sequence[Spec], supply: Iterator[int]) -> Call[Any]:
    filled = _filled(inputs, supply)
    return node.resized(lambda size: next(supply)).bind(filled)


def _filled(specs: Sequence[Spec], supply: Iterator[int]) -> list[TensorSpec]:
    return [
        ABSENT
        if spec is ABSENT
        else TensorSpec(
            spec.dtype,
            tuple(next(supply) if size is None else size for size in spec.shape or ()),
            spec.scale,
            spec.zero_point,
            spec.axis,
        )
        for spec in specs
    ]


def _merge(alternatives: Sequence[TensorSpec], settled: bool) -> Spec:
    first = alternatives[0]
    by_axis = zip(*(spec.shape for spec in alternatives), strict=True)
    shape = [sizes[0] if settled and len(set(sizes)) == 1 else None for sizes in by_axis]
    if not is_addressable(shape):
        raise IncompatibleShapesError(f"output shape {shape} has over 2^56 elements")
    return Spec(first.dtype, shape, first.scale, first.zero_point, first.axis)


def _for_any_size(errors: Sequence[Error], holes: int) -> Error:
    error = errors[0]
    if not holes or str(_USUAL_SIZES[0]) not in error.detail:
        return error
    return type(error)(f"{error.detail}, with {_USUAL_SIZES[0]} standing for null", error.hint)
