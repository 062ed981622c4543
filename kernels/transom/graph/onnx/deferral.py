"""Converting a node when a run reaches it, because its converter needs values that a run makes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from transom.core.cache import BoundedCache
from transom.core.dtypes import BY_STORAGE, HostArray
from transom.core.spec import Spec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import Error, InvalidTensorError
from transom.graph.cuts import Deferred
from transom.graph.graph import Graph
from transom.graph.onnx import sharing
from transom.graph.onnx.budget import Budget, Stopped
from transom.graph.onnx.context import Context, NotYetKnown
from transom.graph.onnx.model import (
    MALFORMED,
    Live,
    Operand,
    Operator,
    as_error,
    constant_bytes,
    dtype_of,
    outputs_given,
)
from transom.graph.onnx.table import RULES
from transom.graph.sizes import Size
from transom.graph.structure import LimitError
from transom.ops.kernel import Kernel

_MOST_TRIALS = 200
_LARGEST_KEY_BYTES = 4096
_KEPT_EXPANSIONS = 64
_EXPANSION_BYTES = 64 << 10
"""The least that a kept expansion counts for."""
_NODE_BYTES = 256
_Expansion = tuple[Graph, dict[int, Operand]]
"""A node as a graph, and by position what its converter gave for each output that is read."""


def defer(
    context: Context,
    operator: Operator,
    inputs: Sequence[Operand | None],
    known_sizes: Sequence[Size | None],
) -> list[Operand | None]:
    """The outputs of a deferred node. Their types and ranks come from trying made-up values."""
    used = {name for name in operator.outputs if name in context.used}
    node = _Node(operator, inputs, used, context)
    graph, results = node.trial(context.budget)
    specs = [
        Spec(BY_STORAGE[spec.dtype.dtype], [None] * len(spec.shape or ()))
        for spec in graph.outputs.values()
    ]
    values = context.builder._defer(
        Deferred(operator.op_type, node.expand, graph._structure.samples),
        [each.value for each in inputs if isinstance(each, Live)],
        specs,
        [known_sizes],
        context.node_name,
    )
    made = {
        position: context.live(value, boolean=dtype_of(result).kind == "b")
        for (position, result), value in zip(results.items(), values, strict=True)
    }
    return [made.get(position) for position in range(len(operator.outputs))]


def _detached(live: Live) -> Live:
    """Without the builder, which holds constants that the finished graph has dropped."""
    return replace(live, value=replace(live.value, builder=cast(Any, None)))


class _Node:
    def __init__(
        self, operator: Operator, inputs: Sequence[Operand | None], used: set[str], outer: Context
    ):
        self._inline, self._scope = outer.inline, outer.scope
        self._max_nodes = outer.builder._max_nodes
        self._operator, self._used = operator, used or {next(filter(None, operator.outputs))}
        self._constants = [None if isinstance(each, Live) else each for each in inputs]
        self.lives = {i: _detached(x) for i, x in enumerate(inputs) if isinstance(x, Live)}
        self._steering: frozenset[int] = frozenset()
        """The inputs whose values the converter has asked for so far."""
        self._fixed_bytes = sum(map(constant_bytes, self._constants))
        self._expansions: BoundedCache[Graph] = BoundedCache(
            self._fixed_bytes + _KEPT_EXPANSIONS * _EXPANSION_BYTES
        )

    def trial(self, budget: Budget) -> _Expansion:
        """The node for any values that its converter takes."""
        errors: list[Error] = []

        def attempts(
            specs: Mapping[int, Spec], values: Mapping[int, HostArray]
        ) -> Iterator[_Expansion | None]:
            try:
                yield self._convert(specs, values, budget)
            except _Wanted as wanted:
                for guess in _stand_ins(self.lives[wanted.position]):
                    yield from attempts(specs, {**values, wanted.position: guess})
            except LimitError:
                raise
            except MALFORMED as error:
                errors.append(as_error(error))
                yield None

        for resize in _RESIZINGS:
            specs = {i: _resized(live.value.spec, resize) for i, live in self.lives.items()}
            for found in filter(None, itertools.islice(attempts(specs, {}), _MOST_TRIALS)):
                return found
        raise errors[0]

    def expand(self, inputs: Sequence[Tensor]) -> tuple[Kernel[Any], Sequence[Tensor]]:
        tensors = dict(zip(self.lives, inputs, strict=True))
        specs = {position: tensor.spec for position, tensor in tensors.items()}
        graph = None
        while graph is None:
            steering = self._steering
            values = {i: self._read(i, tensors[i]) for i in sorted(steering)}
            nbytes = sum(each.nbytes for each in values.values())
            key: Hashable = None
            if nbytes <= _LARGEST_KEY_BYTES:
                key = *specs.values(), *((i, each.tobytes()) for i, each in values.items())
            try:
                graph = self._expansions.get(key) or self._fresh(specs, values, nbytes, key)
            except _Wanted as wanted:
                self._steering = steering | {wanted.position}
        return graph.kernel, [tensors[int(name)] for name in graph.inputs]

    def _fresh(
        self, specs: Mapping[int, Spec], values: Mapping[int, HostArray], nbytes: int, key: Hashable
    ) -> Graph:
        try:
            with np.errstate(all="ignore"):
                graph = self._convert(specs, values, Budget(8 * nbytes + self._fixed_bytes))[0]
        except Stopped as stopped:
            raise stopped.reason from None
        except MALFORMED as error:
            checkpoint()  # folding constants may have met the deadline
            fault = as_error(error)
            raise InvalidTensorError(f"with these inputs, {fault.detail}", fault.hint) from None
        own = sum(each.nbytes for each in graph.constants if not sharing.is_shared(each))
        weight = max(own + _NODE_BYTES * len(graph._structure.nodes), _EXPANSION_BYTES)
        return graph if key is None else self._expansions.put(key, graph, weight)

    def _read(self, position: int, tensor: Tensor) -> HostArray:
        """A copy of an input as the model sees it."""
        live, stored = self.lives[position], tensor.numpy()
        values = stored.transpose(np.argsort(live.order)).astype(dtype_of(live))
        if live.real:
            return np.asarray((values - tensor.zero_point) * np.float32(tensor.spec.uniform_scale))
        return values

    def _convert(
        self, specs: Mapping[int, Spec], values: Mapping[int, HostArray], budget: Budget
    ) -> _Expansion:
        context = Context(self._used, budget, self._max_nodes, self._scope)
        operands: list[Operand | None] = list(self._constants)
        context.inline = self._inline
        context.enter(self._operator)
        unread = {}
        for position, live in self.lives.items():
            if position in values:
                operands[position] = values[position]
            else:
                value = context.builder.input(str(position), specs[position])
                operands[position] = unread[position] = context.moved(live, value, live.order)
        try:
            made = RULES[self._operator.op_type].convert(context, self._operator, *operands)
        except NotYetKnown as error:
            if error.operand is None or not unread:
                raise
            # If it asks for something that it derived, any input may be behind that.
            asked = [i for i, live in unread.items() if live.value is error.operand.value]
            raise _Wanted(min(asked or unread, key=lambda i: len(unread[i].sizes))) from None
        given = outputs_given(self._operator, made, self._used)
        results = {i: x for i, x in given.items() if self._operator.outputs[i] in self._used}
        outputs = {f"out{i}": context.result(each) for i, each in results.items()}
        return context.builder.finish(outputs), results


class _Wanted(Exception):  # noqa: N818 - it is no fault
    def __init__(self, position: int) -> None:
        self.position = position


_RESIZINGS: Sequence[Callable[[int | None], int | None]] = (
    lambda size: size,
    lambda size: None,  # made-up values need not suit the real sizes
    lambda size: 16 if size is None else size,  # for a converter that needs them fixed
    lambda size: 1 if size is None else size,
)


def _resized(spec: Spec, resize: Callable[[int | None], int | None]) -> Spec:
    return Spec(spec.dtype, list(map(resize, spec.shape or ())), spec.scale, spec.zero_point)


def _stand_ins(live: Live) -> Iterator[HostArray]:
    """Values that suit as sizes, as axes, as flags or as offsets."""
    shape, dtype = [size if isinstance(size, int) else 1 for size in live.sizes], dtype_of(live)
    if math.prod(shape) * dtype.itemsize > _LARGEST_KEY_BYTES:
        yield np.broadcast_to(np.zeros((), dtype), shape)
        return
    rising = np.arange(math.prod(shape)).reshape(shape)
    for values in {each.tobytes(): each for each in (rising * 0 + 1, rising, rising * 0)}.values():
        yield np.asarray(values).astype(dtype)
