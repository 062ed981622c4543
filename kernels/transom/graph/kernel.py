"""A graph as a kernel, so that planning, scheduling and the routes treat it like any other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transom.backends.device import Device, Launch, Memos
from transom.backends.program import NOTHING, SelfCompiling
from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Spec, TensorSpec
from transom.core.tensor import Tensor, wrap
from transom.errors import Error, OutOfRangeError, UnsupportedTypesError, quote
from transom.graph import rows
from transom.graph.binding import Binder
from transom.graph.cuts import CutGraph, CutRun, Delegated, Staged, is_deferred
from transom.graph.schedule import Schedule
from transom.graph.structure import Structure, check_input, check_outputs
from transom.graph.tables import explain_index
from transom.ops.absent import ABSENT
from transom.ops.coercion import convert_input
from transom.ops.kernel import Input, Kernel, ParamValues
from transom.ops.operation import Call, Footprint, Program, Window
from transom.ops.params import match_names


class GraphKernel(SelfCompiling, Kernel[Schedule]):
    name = "graph"
    types = ()

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        optional = structure.overrides.specs if structure.overrides else {}
        ports = {name: structure.specs[v] for name, v in structure.inputs.items()} | dict(optional)
        self.inputs = tuple(Input(name, "A graph's input.", name in optional) for name in ports)
        self.outputs = tuple(structure.outputs)
        self.declared = list(ports.values())
        self._types = {name: spec.dtype for name, spec in ports.items()}
        self.booleans = structure.booleans
        self._cut = (
            CutGraph(structure, GraphKernel) if any(map(is_deferred, structure.nodes)) else None
        )
        self.parts = self._cut.kernels if self._cut else []
        """The other kernels that hold its constants."""
        self._binder = Binder(structure)

    def adapted(self, request: Request) -> Request:
        """Every plain type holds a bool, which its spec does not tell from u8."""
        inputs = match_names("input", self._types, request.inputs)
        for name, given in inputs.items():
            dtype = self._types[name]
            if isinstance(given, Tensor) and given._was_bool and not dtype.is_quantized:
                taken = given if dtype is DType.U8 else convert_input(name, given, dtype)
                notes = () if name in self.booleans else (f"bool converted to {dtype}",)
                inputs[name] = wrap(taken.spec, taken._data, None, taken._memo, notes)
        return replace(request, inputs=inputs)

    def bind(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> Call[Any]:
        structure = self.structure
        if len(inputs) > len(structure.inputs):
            return self._bind_overridden(inputs, outputs)
        for name, given in zip(structure.inputs, inputs, strict=True):
            if name in self.booleans and given.dtype is not DType.U8:
                raise UnsupportedTypesError(
                    f"input {quote(name)}: it is {given.dtype}, but the graph takes bool",
                    "give booleans, for example by comparing it with 0",
                )
        taken = tuple(map(_take, structure.inputs, inputs, self.declared))
        if self._cut is not None:
            return self._cut.call(taken, CutRun(self._cut, taken, outputs))
        schedule, results = self._binder.bind(taken)
        check_outputs(self.outputs, outputs, results)
        return Call(self, taken, results, schedule)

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
        return call.params.ops

    def table_bytes(self, call: Call[Schedule]) -> int:
        return call.params.table_bytes

    def footprint(self, call: Call[Schedule]) -> Footprint:
        return call.params.footprint()

    def lower(self, call: Call[Schedule]) -> Program:
        return call.params.program

    def windows(self, call: Call[Schedule], count: int) -> list[Window]:
        return rows.cut(call, count) or [call.as_window()]

    def stack(self, call: Call[Schedule], count: int, shared: Sequence[bool]) -> Call[Any] | None:
        return rows.join(call, count, shared)

    def compile(self, device: Device, call: Call[Schedule]) -> Launch:
        if not any(spec.size for spec in call.outputs):
            return NOTHING
        launch = call.params.compile(device)

        def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
            try:
                return launch.run(inputs, outputs, memos)
            except OutOfRangeError as error:
                explain_index(error, self.structure)
                raise

        return Launch(launch.implementation, run)


def _take(name: str, given: TensorSpec, declared: Spec) -> TensorSpec:
    """An input's spec. Plain integers, as in an npy file, stand for a quantized input's values."""
    is_plain = declared.dtype.is_quantized and not given.dtype.is_quantized
    if is_plain and given.dtype.dtype == declared.dtype.dtype:
        given = TensorSpec(
            declared.dtype, given.shape, declared.scale, declared.zero_point, declared.axis
        )
    try:
        check_input(name, given, declared)
    except Error as error:
        raise error.within(f"input {quote(name)}") from None
    return given
