"""Binding a graph's nodes to input shapes, at the cost of a look-up for most of them.

Nodes that are alike share a signature, and equal specs are one object. So the layers of a model
are bound and compiled once between them, and a new shape costs only the nodes that it changes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from transom.backends.device import Device
from transom.core.spec import TensorSpec, is_addressable
from transom.errors import Error, OutputTooLargeError
from transom.graph.sizes import Dimension, OpenSize, evaluate
from transom.graph.structure import Node, Structure, input_bytes
from transom.ops.operation import Call

_CAPACITY_BYTES = 32 << 20
_BINDING_BYTES = 2048
_HEAVIEST_KEPT_BYTES = 1 << 20


@dataclass(frozen=True, eq=False, slots=True)
class _Known:
    """A spec that hashes by identity, which runs no Python."""

    spec: TensorSpec


@dataclass(frozen=True, eq=False, slots=True)
class Binding:
    """A node's call, with what planning asks about it."""

    call: Call[Any]
    outputs: tuple[_Known, ...]
    ops: int
    table_bytes: int
    output_bytes: int
    compiled: dict[Device, Any] = field(default_factory=dict)


class _Memo:
    """All graphs share it. A full one is replaced, so that a look-up needs no lock or ranking."""

    def __init__(self) -> None:
        self.bindings: dict[Hashable, Binding] = {}
        self.specs: dict[TensorSpec, _Known] = {}
        self.nbytes = 0

    def known(self, spec: TensorSpec) -> _Known:
        return self.specs.get(spec) or self.specs.setdefault(spec, _Known(spec))


_memo = [_Memo()]


class _Entry(NamedTuple):
    node: Node
    new_sizes: tuple[tuple[int, OpenSize], ...]
    """The sizes that it is the first to use, and their slots."""
    key: Callable[[Sequence[Any]], Hashable]
    outputs: slice


class Bound(NamedTuple):
    bindings: list[Binding]
    outputs: tuple[TensorSpec, ...]
    made: int
    """How many of the bindings were not known before."""


class Binder:
    """Works on a list with a slot for each value, signature and open size."""

    def __init__(self, structure: Structure) -> None:
        slots: dict[Hashable, int] = {v: i for i, v in enumerate(structure.inputs.values())}
        self._blank: list[Any] = [None] * len(slots)

        def slot(key: Hashable, content: object = None) -> int:
            if slots.setdefault(key, len(slots)) == len(self._blank):
                self._blank.append(content)
            return slots[key]

        constants = _Memo()
        for value, tensor in structure.constants.items():
            slot(value, constants.known(tensor.spec))
        self._entries = []
        for node in structure.nodes:
            # By repr, in which -0.0 is not 0.0 and all open sizes are alike.
            signature = slot((node.kernel, repr(node.params), node.requests), object())
            new = tuple((slot(size), size) for size in node.sizes if size not in slots)
            key = itemgetter(signature, *(slots[each] for each in (*node.inputs, *node.sizes)))
            writes = [slot(value) for value in node.outputs]
            self._entries.append(_Entry(node, new, key, slice(writes[0], writes[-1] + 1)))
        self._slots = slots
        self._results = [slots[value] for value in structure.outputs.values()]

    def bind(self, inputs: Sequence[TensorSpec]) -> Bound:
        """A binding for each node."""
        if _memo[0].nbytes > _CAPACITY_BYTES:
            _memo[0] = _Memo()
        memo, slots, known = _memo[0], self._slots, self._blank.copy()
        known[: len(inputs)] = map(memo.known, inputs)
        find, bindings, made = memo.bindings.get, [], 0

        def length(each: Dimension) -> int:
            size: int = known[slots[each.value]].spec.shape[each.axis]
            return size

        for node, new_sizes, key, outputs in self._entries:
            try:
                for slot, size in new_sizes:
                    known[slot] = evaluate(size, length)
                if (binding := find(key(known))) is None:
                    binding, made = self._bind(node, known, memo), made + 1
                    if binding.table_bytes <= _HEAVIEST_KEPT_BYTES:
                        memo.bindings[key(known)] = binding
                        memo.nbytes += _BINDING_BYTES + 2 * binding.table_bytes
            except Error as error:
                raise error.within_node(node.label) from None
            known[outputs] = binding.outputs
            bindings.append(binding)
        return Bound(bindings, tuple(known[slot].spec for slot in self._results), made)

    def _bind(self, node: Node, known: Sequence[Any], memo: _Memo) -> Binding:
        specs = [known[self._slots[value]].spec for value in node.inputs]
        call = node.resized(lambda size: known[self._slots[size]]).bind(specs)
        if not all(is_addressable(spec.shape) for spec in call.outputs):
            raise OutputTooLargeError("its output has over 2^56 elements")
        return Binding(
            call,
            tuple(map(memo.known, call.outputs)),
            call.operation.ops(call),
            call.operation.table_bytes(call) + input_bytes(call.inputs),
            sum(spec.nbytes for spec in call.outputs),
        )
