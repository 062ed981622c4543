"""Finding groups of nodes that one kernel can compute.

A pattern sees only how nodes are connected. Types and shapes are known once the group's inputs are
converted; its converter may then decline, and the nodes are converted one by one after all.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Live, Operand, Operator
from transom.graph.onnx.terms import Term

_COMMUTATIVE = ("Add", "Mul")
_INPUTS_READ = {"CastLike": 1, "Shape": 0, "Size": 0}
"""Of any others these take only the type or the shape."""
_CLOSE = {2: 1e-3, 4: 1e-6}
"""By item size: how far an exporter's rounded constant may lie from the true one."""


class Fixed(NamedTuple):
    """A value that follows from constants and shapes alone."""

    label: str


class Op:
    """A node's first output. Inputs after those listed may be anything."""

    def __init__(self, op_type: str, *inputs: Pattern, label: str = "") -> None:
        self.op_type, self.inputs, self.label = op_type, inputs, label


Pattern: TypeAlias = "Op | Fixed | str | float | list[Pattern]"
"""Text labels any value, a number is that constant, and a list holds alternatives, best first.
Where a label recurs, so must the value."""
Fuse: TypeAlias = "Callable[[Match], Term | None]"
_FUSIONS: list[tuple[Pattern, Fuse]] = []


def fusion(pattern: Pattern) -> Callable[[Fuse], Fuse]:
    def register(fuse: Fuse) -> Fuse:
        _FUSIONS.append((pattern, fuse))
        return fuse

    return register


@dataclass(frozen=True)
class Match:
    context: Context
    values: Mapping[str, Operand]
    """The import's own, by name; they are there by the time that the match is converted."""
    names: Mapping[str, str] = field(default_factory=dict)
    """By label."""
    parts: Mapping[str, Operator] = field(default_factory=dict)
    """By first output, each after those that it reads."""

    def __contains__(self, label: str) -> bool:
        return label in self.names

    def __getitem__(self, label: str) -> Term:
        return Term(self.context, self.values[self.names[label]])

    def get(self, label: str) -> Term | None:
        return self[label] if label in self.names else None

    def arguments(self, label: str) -> list[Term | None]:
        """The inputs of a node that reads none of the group's values but its first."""
        names = self.node(label).inputs[1:]
        return [Term(self.context, self.values[name]) if name else None for name in names]

    def node(self, label: str) -> Operator:
        return self.parts[self.names[label]]

    @property
    def root(self) -> Operator:
        return [*self.parts.values()][-1]

    @property
    def inputs(self) -> set[str]:
        return {name for part in self.parts.values() for name in part.inputs} - {"", *self.parts}


class Group(NamedTuple):
    match: Match
    fuse: Fuse


def find_groups(
    context: Context,
    operators: Sequence[Operator],
    values: Mapping[str, Operand],
    outputs: Collection[str],
) -> list[Operator | Group]:
    """The operators, with a group in place of the nodes that it computes."""
    finder, empty = _Finder(operators, values, outputs), Match(context, values)
    steps: list[Operator | Group] = []
    inner: set[str] = set()
    needed: set[str] = set()  # a group's inner value may still be measured
    for operator in reversed(operators):
        name = operator.outputs[0]
        if name in inner and name not in needed:
            continue
        if name not in inner and (group := finder.ending_in(operator, empty)):
            inner.update(group.match.parts)
            steps.append(group)
        else:
            needed.update(operator.inputs)
            steps.append(operator)
    return steps[::-1]


class _Finder:
    def __init__(
        self, operators: Sequence[Operator], values: Mapping[str, Operand], outputs: Collection[str]
    ) -> None:
        self._values, self._outputs = values, outputs
        self._makers = {each.outputs[0]: each for each in operators}
        self._readers: dict[str, set[str]] = defaultdict(set)
        self._fixed = {"", *(name for name, each in values.items() if not isinstance(each, Live))}
        for each in operators:
            read = each.inputs[: _INPUTS_READ.get(each.op_type)]
            if self._fixed.issuperset(read):
                self._fixed.update(each.outputs)
            for name in read:
                self._readers[name].add(each.outputs[0])

    def ending_in(self, root: Operator, empty: Match) -> Group | None:
        name = root.outputs[0]
        if self._makers[name] is not root:
            return None
        for pattern, fuse in _FUSIONS:
            for match in self._matches(pattern, name, empty):
                if self._is_closed(match, name):
                    return Group(match, fuse)
        return None

    def _is_closed(self, match: Match, root: str) -> bool:
        """Whether nothing else reads what the group computes on its way."""
        return all(
            name not in self._outputs and self._readers[name] <= match.parts.keys()
            for name in match.parts.keys() - {root}
        )

    def _matches(self, pattern: Pattern, name: str, match: Match) -> Iterator[Match]:
        if isinstance(pattern, list):
            for each in pattern:
                yield from self._matches(each, name, match)
        elif isinstance(pattern, Op):
            node = self._makers.get(name)
            if node and node.op_type == pattern.op_type and not any(node.outputs[1:]):
                for inputs in (node.inputs, node.inputs[::-1])[
                    : 1 + (node.op_type in _COMMUTATIVE)
                ]:
                    for found in self._all_match(pattern.inputs, inputs, match):
                        found = replace(found, parts={**found.parts, name: node})
                        yield from _labelled(found, pattern.label, name)
        elif isinstance(pattern, Fixed):
            yield from _labelled(match, pattern.label, name) if name in self._fixed else ()
        elif isinstance(pattern, str):
            yield from _labelled(match, pattern, name)
        elif _is_number(self._values.get(name), pattern):
            yield match

    def _all_match(
        self, patterns: Sequence[Pattern], names: Sequence[str], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield match
        elif names and names[0]:
            for found in self._matches(patterns[0], names[0], match):
                yield from self._all_match(patterns[1:], names[1:], found)


def _labelled(match: Match, label: str, name: str) -> Iterator[Match]:
    if not label:
        yield match
    elif match.names.get(label, name) == name:
        yield replace(match, names={**match.names, label: name})


def _is_number(value: Operand | None, number: float) -> bool:
    """Only a scalar will do, since any other shape might add axes to the result."""
    if not isinstance(value, np.ndarray) or value.ndim or value.dtype.kind not in "fi":
        return False
    is_rounded = value.dtype.kind == "f" and (2 * number) % 1
    return math.isclose(
        value.item(), number, rel_tol=_CLOSE.get(value.itemsize, 0) * bool(is_rounded)
    )
