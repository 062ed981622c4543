"""A graph as a kernel, so that planning, scheduling and the routes treat it like any other."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from transom.backends.device import Device, Launch, Memos
from transom.backends.program import SelfCompiling, compile_program
from transom.core.dtypes import DType, HostArray
from transom.core.info import PROFILE
from transom.core.locks import cached_property
from transom.core.request import OutputRequest, Request
from transom.core.spec import Spec, TensorSpec
from transom.core.tensor import Tensor, wrap
from transom.errors import Error, UnsupportedTypesError, quote
from transom.graph import rows
from transom.graph.binding import Binder, Binding
from transom.graph.cuts import CutGraph, CutRun, Delegated, Staged, is_deferred
from transom.graph.schedule import Schedule, Step
from transom.graph.stepping import Stepper
from transom.graph.structure import Node, Structure, check_input, check_outputs, input_bytes
from transom.ops.absent import ABSENT
from transom.ops.coercion import convert_input
from transom.ops.kernel import Input, Kernel, ParamValues
from transom.ops.operation import Call, Footprint, Program, Window
from transom.ops.params import match_names
from transom.runtime.planner import PROGRAMS

Made = TypeVar("Made")

_FEWEST_NODES_TO_STEP = 32
_RUNS_TO_REPAY = 16
"""About how many runs of a program save what making it costs. Two in a row promise as many."""
_MOST_ESTIMATED_BYTES = 64 << 20
"""Past this, intermediates are counted exactly, since limits may hang on it."""


class _Light:
    """The resolved params of a long graph. Its schedules and programs are kept in `PROGRAMS`."""

    def __init__(self, bindings: Sequence[Binding], made: int) -> None:
        self.bindings, self.made = bindings, made
        self.ops = sum([binding.ops for binding in bindings])
        self.heat = 0.0


_Params: TypeAlias = Schedule | _Light


class GraphKernel(SelfCompiling, Kernel[_Params]):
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
        self._last_run: object = None

    @cached_property
    def _binder(self) -> Binder:
        return Binder(self.structure)

    @cached_property
    def _running(self) -> dict[int, Node]:
        """By index. The other nodes are bound only for the sake of their outputs' shapes."""
        needed, running = set(self.structure.outputs.values()), []
        for index, node in reversed(list(enumerate(self.structure.nodes))):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                running.append((index, node))
        return dict(reversed(running))

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self.structure, list(self._running.values()))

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
        bindings, results, made = self._binder.bind(taken)
        check_outputs(self.outputs, outputs, results)
        if len(self._running) < len(bindings):
            bindings = [bindings[index] for index in self._running]
        is_short = len(bindings) < _FEWEST_NODES_TO_STEP
        return Call(
            self, taken, results, self._schedule(bindings) if is_short else _Light(bindings, made)
        )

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
    ) -> tuple[Sequence[TensorSpec], _Params]:
        call = self.bind(inputs, params, outputs)
        return call.outputs, call.params

    def reference(self, call: Call[_Params], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        schedule = self._scheduled(call).params
        values = {value: tensor.numpy() for value, tensor in schedule.constants.items()}
        values.update(zip(schedule.inputs, inputs, strict=True))
        for node, reads, writes, _ in schedule.steps:
            results = node.operation.reference(node, [values[value] for value in reads])
            values.update(zip(writes, results, strict=True))
        return [values[value] for value in schedule.outputs]

    def ops(self, call: Call[_Params]) -> int:
        if isinstance(call.params, _Light):
            return call.params.ops
        return sum(step.call.operation.ops(step.call) for step in call.params.steps)

    def table_bytes(self, call: Call[_Params]) -> int:
        if isinstance(call.params, _Light):
            return sum(binding.table_bytes for binding in set(call.params.bindings))
        nodes = (step.call for step in call.params.steps)
        return sum(node.operation.table_bytes(node) + input_bytes(node.inputs) for node in nodes)

    def footprint(self, call: Call[_Params]) -> Footprint:
        if not isinstance(light := call.params, _Light):
            return super().footprint(call)
        scratch_bytes = self._stepper.scratch_bytes(light.bindings)
        if scratch_bytes > _MOST_ESTIMATED_BYTES:
            scratch_bytes, light.heat = super().footprint(call).scratch_bytes, math.inf
        # It holds little but references to the bindings, which are counted where they are shared.
        return Footprint(scratch_bytes, (16 * light.made + len(light.bindings)) // 256)

    def lower(self, call: Call[_Params]) -> Program:
        return self._scheduled(call).params.program

    def windows(self, call: Call[_Params], count: int) -> list[Window]:
        return rows.cut(self._scheduled(call), count) or [call.as_window()]

    def stack(self, call: Call[_Params], count: int, shared: Sequence[bool]) -> Call[Any] | None:
        return rows.join(self._scheduled(call), count, shared)

    def compile(self, device: Device, call: Call[_Params]) -> Launch:
        """A long graph runs node by node until a shape has proved that it comes again."""
        if not isinstance(light := call.params, _Light):
            return compile_program(device, call)

        def program() -> Launch:
            return _kept((self, light, device), light, lambda: compile_program(device, call))

        stepping = None if light.heat == math.inf else self._stepper.compile(device, light.bindings)

        def run(inputs: Sequence[Any], outputs: Sequence[Any], memos: Memos) -> int:
            launch = PROGRAMS.get((self, light, device))
            if launch is None:
                light.heat += _RUNS_TO_REPAY if self._last_run is light else 1
                is_hot = light.heat >= _RUNS_TO_REPAY or PROFILE.get() is not None
                launch = program() if is_hot or stepping is None else stepping
                if is_hot and stepping is not None:
                    light.heat = 0  # if its program is forgotten, it has to earn another
            self._last_run = light
            windows: int = launch.run(inputs, outputs, memos)
            return windows

        return Launch((stepping or program()).implementation, run)

    def _schedule(self, bindings: Sequence[Binding]) -> Schedule:
        structure, pairs = self.structure, zip(self._running.values(), bindings, strict=True)
        return Schedule(
            tuple(Step(each.call, node.inputs, node.outputs, node.label) for node, each in pairs),
            tuple(structure.inputs.values()),
            tuple(structure.outputs.values()),
            structure.constants,
        )

    def _scheduled(self, call: Call[Any]) -> Call[Schedule]:
        if not isinstance(light := call.params, _Light):
            return call
        schedule = _kept((self, light), light, lambda: self._schedule(light.bindings))
        return replace(call, params=schedule)


def _kept(key: Hashable, light: _Light, make: Callable[[], Made]) -> Made:
    known: Made | None = PROGRAMS.get(key)
    if known is None:
        known = make()
        PROGRAMS.put(key, known, sum(2048 + each.table_bytes for each in light.bindings))
    return known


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
