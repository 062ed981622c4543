"""Graphs with deferred nodes, which cannot be planned until some of their inputs are known.

Such a graph is cut into ordinary ones. Each is planned when a run reaches it, and cached as usual.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple, NoReturn, TypeAlias

from transom.backends.device import Device, Launch, UnsupportedError
from transom.backends.program import SelfCompiling, compile_call
from transom.core.info import PROFILE, NodeTime
from transom.core.request import OutputRequest
from transom.core.spec import Spec, TensorSpec, shapes_agree
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor, wrap
from transom.errors import DeadlineExceededError, Error, IncompatibleShapesError
from transom.graph.sizes import OpenSize, Size, evaluate
from transom.graph.structure import Node, Structure, check_outputs
from transom.ops.kernel import Kernel
from transom.ops.operation import Call
from transom.ops.stages import RunStage, Stages

Expand: TypeAlias = Callable[[Sequence[Tensor]], tuple[Kernel[Any], Sequence[Tensor]]]
"""From a deferred node's inputs to the graph that stands for it, and that graph's inputs."""


class Staged(SelfCompiling, Kernel[Any]):
    """What a staged call is a call of. A device takes it if it takes all the sample calls."""

    name = "graph"

    def __init__(self, samples: Mapping[Node, Call[Any]]) -> None:
        self._samples = samples
        self._able: weakref.WeakSet[Device] = weakref.WeakSet()

    def compile(self, device: Device, call: Call[Any]) -> Launch:
        for reason in () if device in self._able else refusals(self._samples, device):
            raise UnsupportedError(reason)
        self._able.add(device)
        return Launch("stages", self._only_in_stages)

    def _only_in_stages(self, *arguments: object, **keywords: object) -> NoReturn:
        raise NotImplementedError("only its stages are planned and run")

    infer = reference = _only_in_stages

    def call(self, inputs: Sequence[TensorSpec], stages: Stages) -> Call[Stages]:
        outputs = (
            TensorSpec(s.dtype, tuple(size or 0 for size in s.shape or ()), s.scale, s.zero_point)
            for s in stages.outputs
        )
        return Call(self, tuple(inputs), tuple(outputs), stages)


class Deferred(Staged):
    """The kernel of one deferred node. `samples` are those of a graph that it may expand to."""

    name = "deferred"

    def __init__(self, operator: str, expand: Expand, samples: Mapping[Node, Call[Any]]) -> None:
        super().__init__(samples)
        self.operator, self.expand = operator, expand


class _Piece(NamedTuple):
    """Ordinary nodes as a graph of their own, or else one deferred node."""

    work: Kernel[Any] | Node
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class CutGraph(Staged):
    def __init__(self, structure: Structure, make_kernel: Callable[[Structure], Kernel[Any]]):
        super().__init__(structure.samples)
        self.structure = structure
        self.pieces = _cut(structure, make_kernel)
        last = {value: i for i, piece in enumerate(self.pieces) for value in piece.inputs}
        self.last_reader = last | dict.fromkeys(structure.outputs.values(), len(self.pieces))
        self.kernels = [each.work for each in self.pieces if isinstance(each.work, Kernel)]


class CutRun(Stages):
    """A cut graph for one set of input shapes."""

    def __init__(
        self, graph: CutGraph, inputs: Sequence[TensorSpec], wanted: Sequence[OutputRequest]
    ) -> None:
        self._graph, self._wanted, structure = graph, wanted, graph.structure
        known = dict(zip(structure.inputs.values(), inputs, strict=True))
        self._inputs, self.first = tuple(inputs), None
        work, reads, writes = graph.pieces[0]
        if isinstance(work, Kernel):
            self.first = work, tuple(known[value] for value in reads)
            call = work.bind(self.first[1], {}, [OutputRequest()] * len(writes))
            known.update(zip(writes, call.outputs, strict=True))
        self.outputs = [_foreseen(structure, value, known) for value in structure.outputs.values()]
        check_outputs(structure.outputs, wanted, self.outputs)

    def run(self, inputs: Sequence[Tensor], run_stage: RunStage) -> Sequence[Tensor]:
        graph, structure = self._graph, self._graph.structure
        given = zip(structure.inputs.values(), self._inputs, inputs, strict=True)
        fixed = {value: wrap(spec, each._data, memo=each._memo) for value, spec, each in given}
        fixed |= structure.constants
        made: dict[int, Tensor] = {}
        for index, (work, reads, writes) in enumerate(graph.pieces):
            tensors = [made[value] if value in made else fixed[value] for value in reads]
            run = functools.partial(_holding, run_stage, sum(x.nbytes for x in made.values()))
            if isinstance(work, Kernel):
                results = run(work, tensors)
            else:
                results = _run_deferred(work, tensors, [structure.specs[v] for v in writes], run)
            made.update(zip(writes, results, strict=True))
            made = {v: x for v, x in made.items() if graph.last_reader.get(v, 0) > index}
        outputs = [made[value] for value in structure.outputs.values()]
        check_outputs(structure.outputs, self._wanted, [each.spec for each in outputs])
        return outputs


class Delegated(Stages):
    """Another graph does the work, on the inputs at some positions."""

    def __init__(self, kernel: Kernel[Any], call: Call[Any], positions: Sequence[int]) -> None:
        self.outputs = call.params.outputs if isinstance(call.params, Stages) else call.outputs
        self.first = kernel, call.inputs
        self._kernel, self._positions = kernel, positions

    def run(self, inputs: Sequence[Tensor], run_stage: RunStage) -> Sequence[Tensor]:
        return run_stage(self._kernel, [inputs[position] for position in self._positions], 0)


def refusals(samples: Mapping[Node, Call[Any]], device: Device) -> Iterator[str]:
    """Why the device cannot run each of the nodes that it cannot."""
    for node, sample in samples.items():
        checkpoint()
        try:
            compile_call(device, sample)
        except UnsupportedError as error:
            yield f"{node.label}: {error}"


def is_deferred(node: Node) -> bool:
    return isinstance(node.kernel, Deferred)


def _holding(
    run_stage: RunStage, nbytes: int, kernel: Kernel[Any], inputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    return run_stage(kernel, inputs, nbytes)


def _run_deferred(
    node: Node,
    inputs: Sequence[Tensor],
    declared: Sequence[Spec],
    run: Callable[[Kernel[Any], Sequence[Tensor]], Sequence[Tensor]],
) -> list[Tensor]:
    assert isinstance(node.kernel, Deferred)
    try:
        started = perf_counter()
        expansion = node.kernel.expand(inputs)
        if (profile := PROFILE.get()) is not None:
            profile.append(NodeTime(node.label, "planning", [], (perf_counter() - started) * 1000))
        return list(map(_as_declared, run(*expansion), declared))
    except DeadlineExceededError:
        raise
    except Error as error:
        raise error.within_node(node.label) from None


def _as_declared(result: Tensor, spec: Spec) -> Tensor:
    """The stored values alone count, since a scale too may have been unknown."""
    if result.dtype.dtype != spec.dtype.dtype or not shapes_agree(result.shape, spec.shape):
        raise IncompatibleShapesError(
            f"for these values it gives {result.spec!r}, but later nodes were built for {spec!r}",
            "a value has one type and rank; export the model with this node's inputs fixed",
        )
    if result.dtype is spec.dtype and spec.scale is None:
        return result
    return wrap(TensorSpec(spec.dtype, result.shape, spec.scale, spec.zero_point), result._data)


def _foreseen(structure: Structure, value: int, known: Mapping[int, TensorSpec]) -> Spec:
    def length(size: Size) -> int | None:
        if isinstance(size, OpenSize) and any(x.value not in known for x in size.dimensions):
            return None
        number = evaluate(size, lambda each: known[each.value].shape[each.axis])
        return number if isinstance(number, int) and number >= 0 else None

    if value in known:
        return known[value]
    spec = structure.specs[value]
    with contextlib.suppress(IncompatibleShapesError):  # the run will name the node
        if (shape := tuple(map(length, structure.shapes[value]))) != spec.shape:
            return Spec(spec.dtype, shape, spec.scale, spec.zero_point, spec.axis)
    return spec


def _cut(structure: Structure, make_kernel: Callable[[Structure], Kernel[Any]]) -> list[_Piece]:
    """As few pieces as can be: each has all that the deferred nodes before it make possible."""
    ready: dict[int, int] = defaultdict(int)
    levels: dict[int, list[Node]] = defaultdict(list)
    for node in structure.nodes:
        checkpoint()
        level = max((ready[value] for value in (*node.inputs, *node.measured)), default=0)
        levels[level].append(node)
        ready.update(dict.fromkeys(node.outputs, level + is_deferred(node)))
    pieces, needed = [], set(structure.outputs.values())
    for _, nodes in sorted(levels.items(), reverse=True):
        for node in filter(is_deferred, reversed(nodes)):
            pieces.append(_Piece(node, node.inputs, node.outputs))
            needed.update(node.inputs)
        if plain := tuple(node for node in nodes if not is_deferred(node)):
            made = {value for node in plain for value in node.outputs}
            read = {value for node in plain for value in (*node.inputs, *node.measured)}
            inputs = sorted(read - made - structure.constants.keys())
            outputs = sorted(made & needed)
            part = replace(
                structure,
                inputs={f"v{value}": value for value in inputs},
                constants={v: structure.constants[v] for v in read & structure.constants.keys()},
                nodes=plain,
                outputs={f"v{value}": value for value in outputs},
                overrides=None,
                booleans=frozenset(),
            )
            pieces.append(_Piece(make_kernel(part), tuple(inputs), tuple(outputs)))
            needed.update(inputs)
    return pieces[::-1]
