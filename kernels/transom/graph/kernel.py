"""A graph as a kernel, so that planning, scheduling and the routes treat it like any other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transom.core.dtypes import HostArray
from transom.core.request import OutputRequest
from transom.core.spec import Spec, TensorSpec, is_addressable
from transom.errors import Error, OutputTooLargeError, quote
from transom.graph import rows
from transom.graph.cuts import CutGraph, CutRun, Delegated, Staged, is_deferred
from transom.graph.schedule import Schedule, Step
from transom.graph.sizes import OpenSize, Size, evaluate
from transom.graph.structure import Structure, check_input, check_outputs, input_bytes
from transom.ops.absent import ABSENT
from transom.ops.kernel import Input, Kernel, ParamValues
from transom.ops.operation import Call, Program, Window


class GraphKernel(Kernel[Schedule]):
    name = "graph"
    types = ()

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        optional = structure.overrides.specs if structure.overrides else {}
        ports = {name: structure.specs[v] for name, v in structure.inputs.items()} | dict(optional)
        self.inputs = tuple(Input(name, "A graph's input.", name in optional) for name in ports)
        self.outputs = tuple(structure.outputs)
        self.declared = list(ports.values())
        self._cut = (
            CutGraph(structure, GraphKernel) if any(map(is_deferred, structure.nodes)) else None
        )
        self.parts = self._cut.kernels if self._cut else []
        """The other kernels that hold its constants."""
        self._running = set()
        """The other nodes are bound only for the sake of their outputs' shapes."""
        needed = set(structure.outputs.values())
        for node in reversed(structure.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                self._running.add(node)

    def bind(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Call[Any]:
        structure = self.structure
        if len(inputs) > len(structure.inputs):
            return self._bind_overridden(inputs, outputs)
        taken = tuple(map(_take, structure.inputs, inputs, self.declared))
        if self._cut is not None:
            return self._cut.call(taken, CutRun(self._cut, taken, outputs))
        specs = {value: tensor.spec for value, tensor in structure.constants.items()}
        specs.update(zip(structure.inputs.values(), taken, strict=True))
        steps = []

        def resolve(size: OpenSize) -> Size:
            return evaluate(size, lambda each: specs[each.value].shape[each.axis])

        for node in structure.nodes:
            try:
                call = node.resized(resolve).bind([specs[value] for value in node.inputs])
                if not all(is_addressable(spec.shape) for spec in call.outputs):
                    raise OutputTooLargeError("its output has over 2^56 elements")
            except Error as error:
                raise error.within(node.label) from None
            specs.update(zip(node.outputs, call.outputs, strict=True))
            if node in self._running:
                steps.append(Step(call, node.inputs, node.outputs, node.label))
        results = tuple(structure.outputs.values())
        check_outputs(self.outputs, outputs, [specs[value] for value in results])
        sources = tuple(structure.inputs.values())
        schedule = Schedule(tuple(steps), sources, results, structure.constants)
        return Call(self, taken, tuple(specs[value] for value in results), schedule)

    def _bind_overridden(
        self, inputs: Sequence[TensorSpec], outputs: Sequence[OutputRequest]
    ) -> Call[Any]:
        assert self.structure.overrides is not None
        given = [position for position, spec in enumerate(inputs) if spec is not ABSENT]
        names = tuple(self.inputs[i].name for i in given if self.inputs[i].optional)
        kernel = self.structure.overrides.rebuild(names)
        call = kernel.bind([inputs[position] for position in given], {}, outputs)
        return Staged({}).call(inputs, Delegated(kernel, call, given))

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Schedule]:
        call = self.bind(inputs, params, outputs)
        return call.outputs, call.params

    def reference(self, call: Call[Schedule], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        schedule = call.params
        values = {value: tensor.numpy() for value, tensor in schedule.constants.items()}
        values.update(zip(schedule.inputs, inputs, strict=True))
        for node, reads, writes, _ in schedule.steps:
            results = node.operation.reference(node, [values[value] for value in reads])
            values.update(zip(writes, results, strict=True))
        return [values[value] for value in schedule.outputs]

    def ops(self, call: Call[Schedule]) -> int:
        return sum(step.call.operation.ops(step.call) for step in call.params.steps)

    def table_bytes(self, call: Call[Schedule]) -> int:
        nodes = (step.call for step in call.params.steps)
        return sum(node.operation.table_bytes(node) + input_bytes(node.inputs) for node in nodes)

    def lower(self, call: Call[Schedule]) -> Program:
        return call.params.program

    def windows(self, call: Call[Schedule], count: int) -> list[Window]:
        return rows.cut(call, count) or [call.as_window()]

    def stack(
        self, call: Call[Schedule], count: int, shared: Sequence[bool]
    ) -> Call[Schedule] | None:
        return rows.join(call, count, shared)


def _take(name: str, given: TensorSpec, declared: Spec) -> TensorSpec:
    """An input's spec. Plain integers, as in an npy file, stand for a quantized input's values."""
    if not given.dtype.is_quantized and given.dtype.dtype == declared.dtype.dtype:
        given = TensorSpec(
            declared.dtype, given.shape, declared.scale, declared.zero_point, declared.axis
        )
    try:
        check_input(name, given, declared)
    except Error as error:
        raise error.within(f"input {quote(name)}") from None
    return given
