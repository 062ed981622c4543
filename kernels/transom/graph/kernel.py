"""A graph as a kernel, so that planning, scheduling and the routes treat it like any other."""

from __future__ import annotations

from collections.abc import Sequence

from transom.core.dtypes import HostArray
from transom.core.request import OutputRequest
from transom.core.spec import Spec, TensorSpec, is_addressable
from transom.errors import Error, OutputTooLargeError, quote
from transom.graph import rows
from transom.graph.schedule import Schedule, Step
from transom.graph.sizes import OpenSize, Size, evaluate
from transom.graph.structure import Structure, check_input, check_output, input_bytes
from transom.ops.kernel import Input, Kernel, ParamValues
from transom.ops.operation import Call, Program, Window


class GraphKernel(Kernel[Schedule]):
    name = "graph"
    types = ()

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.inputs = tuple(Input(name, "An input of the graph.") for name in structure.inputs)
        self.outputs = tuple(structure.outputs)
        self.declared = [structure.specs[value] for value in structure.inputs.values()]
        self._running = set()
        """The other nodes are bound only for the sake of their outputs' shapes."""
        needed = set(structure.outputs.values())
        for node in reversed(structure.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                self._running.add(node)

    def bind(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Call[Schedule]:
        structure = self.structure
        taken = tuple(map(_take, structure.inputs, inputs, self.declared))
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
        for name, value, wanted in zip(self.outputs, results, outputs, strict=True):
            try:
                check_output(wanted, specs[value])
            except Error as error:
                raise error.within(f"output {quote(name)}") from None
        sources = tuple(structure.inputs.values())
        schedule = Schedule(tuple(steps), sources, results, structure.constants)
        return Call(self, taken, tuple(specs[value] for value in results), schedule)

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
