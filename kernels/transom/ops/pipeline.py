"""The base of kernels that are a fixed series of simpler calls."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Shape, TensorSpec
from transom.core.window import Part, Reshape, replace_axis, whole
from transom.ops.kernel import Kernel
from transom.ops.operation import Call, Operation, Params, Program, Window


class Value(NamedTuple):
    """A view of an operand or of scratch. Each step of its part costs every call some time."""

    spec: TensorSpec
    part: Part

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    def reshape(self, shape: Shape) -> Value:
        if shape == self.shape:
            return self
        operand, steps = self.part
        if steps and isinstance(steps[-1], Reshape):
            steps = steps[:-1]
        return Value(self.spec.with_shape(shape), Part(operand, steps).reshape(shape))

    def cut(self, axis: int, start: int, stop: int) -> Value:
        if (start, stop) == (0, self.shape[axis]):
            return self
        box = replace_axis(whole(self.shape), axis % len(self.shape), range(start, stop))
        return Value(self.spec.select(box), self.part.select(box))

    def transpose(self, *axes: int) -> Value:
        shape = tuple(self.shape[axis] for axis in axes)
        return Value(self.spec.with_shape(shape), self.part.transpose(axes))


class Steps:
    """Collects the calls of a program, each of which is a phase."""

    def __init__(self, call: Call[Any]) -> None:
        self.operands = [Value(spec, Part(at)) for at, spec in enumerate(call.operands)]
        self.scratch: list[TensorSpec] = []
        self.windows: list[Window] = []

    def new(self, dtype: DType, shape: Shape) -> Value:
        self.scratch.append(TensorSpec(dtype, shape))
        return Value(self.scratch[-1], Part(len(self.operands) + len(self.scratch) - 1))

    def run(
        self,
        operation: Operation[Params],
        params: Params,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
    ) -> None:
        specs = [tuple(value.spec for value in values) for values in (inputs, outputs)]
        reads, writes = (tuple(value.part for value in values) for values in (inputs, outputs))
        self.windows.append(Window(Call(operation, specs[0], specs[1], params), reads, writes))

    def apply(self, kernel: Kernel[Any], *inputs: Value, **params: Any) -> list[Value]:
        """A public kernel's results, in their default types."""
        call = kernel.bind([value.spec for value in inputs], *kernel.parse(params, {}))
        outputs = [self.new(spec.dtype, spec.shape) for spec in call.outputs]
        self.run(kernel, call.params, inputs, outputs)
        return outputs

    def program(self) -> Program:
        return Program(tuple((window,) for window in self.windows), tuple(self.scratch))


class Pipeline(Kernel[Params]):
    """Its meaning, its cost and its windows are those of its steps."""

    fuses = False

    @abstractmethod
    def define(self, params: Params, steps: Steps) -> None:
        """Adds the calls that make the outputs among `steps.operands` from the inputs."""

    def lower(self, call: Call[Params]) -> Program:
        steps = Steps(call)
        self.define(call.params, steps)
        return steps.program()

    def window_axes(self, call: Call[Params]) -> Sequence[int]:
        return ()

    def split(self, call: Call[Params], count: int) -> Program:
        program = self.lower(call)
        return replace(program, phases=tuple(tuple(w.divide(count)) for [w] in program.phases))

    def ops(self, call: Call[Params]) -> int:
        return sum(step.call.operation.ops(step.call) for [step] in self.lower(call).phases)

    def reference(self, call: Call[Params], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        return self.lower(call).reference(call, inputs)
