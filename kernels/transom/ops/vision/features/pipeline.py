"""The base of kernels that are a fixed series of simpler calls."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Shape, TensorSpec
from transom.core.window import Part
from transom.ops.kernel import Kernel
from transom.ops.operation import Call, Operation, Params, Program, Window
from transom.ops.vision.borders import Border
from transom.ops.vision.linear_filters import Sobel

_SOBEL = Sobel()


class Value(NamedTuple):
    """A view of an operand or of scratch."""

    spec: TensorSpec
    part: Part

    def reshape(self, shape: Shape) -> Value:
        if shape == self.spec.shape:
            return self
        return Value(self.spec.with_shape(shape), self.part.reshape(shape))

    def transpose(self, *axes: int) -> Value:
        shape = tuple(self.spec.shape[axis] for axis in axes)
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

    def gradients(self, x: Value, size: int, border: Border) -> list[Value]:
        """gx and gy of [N, H, W, 1] images, in a type that holds them."""
        params = {"size": size, "border": border.kind, "value": border.value, "layout": "hwc"}
        return [self.apply(_SOBEL, x, **params, **{order: 1})[0] for order in ("dx", "dy")]


class Pipeline(Kernel[Params]):
    """Its meaning, its cost and its windows are those of its steps."""

    fuses = False

    @abstractmethod
    def define(self, params: Params, steps: Steps) -> None:
        """Adds the calls that make the outputs among `steps.operands` from the inputs."""

    def lower(self, call: Call[Params]) -> Program:
        steps = Steps(call)
        self.define(call.params, steps)
        return Program(tuple((window,) for window in steps.windows), tuple(steps.scratch))

    def window_axes(self, call: Call[Params]) -> Sequence[int]:
        return ()

    def split(self, call: Call[Params], count: int) -> Program:
        program = self.lower(call)
        return replace(program, phases=tuple(tuple(w.divide(count)) for [w] in program.phases))

    def ops(self, call: Call[Params]) -> int:
        return sum(step.call.operation.ops(step.call) for [step] in self.lower(call).phases)

    def reference(self, call: Call[Params], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        program = self.lower(call)
        made = (np.empty(spec.shape, spec.dtype.dtype) for spec in call.outputs + program.scratch)
        arrays = [*inputs, *made]
        for [(step, reads, writes)] in program.phases:
            results = step.operation.reference(step, [p.view(arrays[p.operand]) for p in reads])
            for part, result in zip(writes, results, strict=True):
                part.view(arrays[part.operand])[...] = result
        return arrays[len(inputs) : len(call.operands)]
