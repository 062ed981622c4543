"""What recurrent layers share: shapes, windows, batching, and lowering to products and steps."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.locks import cached_property
from transom.core.request import OutputRequest
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.window import Part, divide, replace_axis, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.expr.formula import Formula
from transom.ops.absent import ABSENT
from transom.ops.hints import Role
from transom.ops.kernel import Input, Kernel, ParamValues
from transom.ops.linalg.gemm import Gemm
from transom.ops.linalg.gemmlowp import Gemmlowp, IntegerProduct
from transom.ops.linalg.matmul import Product, require_shape
from transom.ops.operation import Call, Limit, Program, Window
from transom.ops.params import INT32_MAX, Boolean
from transom.ops.recurrent.cell import STEPS, Cell, Stretch, step_ops
from transom.ops.sampling import Sampler
from transom.ops.widening import widened

REVERSE = Boolean("reverse", "Take the steps from the last to the first.", default=False)
LENGTHS = Input(
    "lengths",
    "[N], from 0 to T. A row takes only the steps t < its length.",
    optional=True,
    role=Role.INDICES,
)
X = Input("x", "[T, N, I]: T steps of N sequences.")

_STRETCH_OPS, _STRETCH_BYTES, _STRETCH_STEPS = 1 << 30, 4 << 20, 4096
"""A job can stop between stretches, and holds the input projection of only one."""
_MOST_STRETCHES = 256
"""Bounds a plan's size. Past this the stretches grow."""
_LEAST_WINDOW_ROWS = 16
"""A window reads all the weights at each step, so a narrower one would take about as long."""
_STATES = ("h0", "c0")
_PER_ROW = (*_STATES, "lengths")
_MATRICES = ("weights", "recurrent", "projection")
_WIDER = {DType.F16: DType.F32}
_GEMM, _GEMMLOWP = Gemm(), Gemmlowp()

Specs = Mapping[str, TensorSpec]


class Recurrence(Kernel[ParamValues]):
    """A layer, defined by its cell. A batch of callers adds a first axis to what has rows."""

    gates: int
    outputs: tuple[str, ...] = ("out", "h")
    variants: tuple[Mapping[str, Any], ...] = ({},)
    """Params that between them use every formula."""

    @abstractmethod
    def define(self, cell: Cell, params: ParamValues) -> None:
        """Appends the stages of one step."""

    def check(self, specs: Specs, params: ParamValues) -> None:
        """Refuses whatever else is wrong, once the shapes agree."""

    def shapes(
        self, steps: int, batch: int, depth: int, units: int, width: int
    ) -> dict[str, Shape]:
        """Of each input, for T, N, I, H and P."""
        rows = self.gates * units
        shapes = {
            "x": (steps, batch, depth),
            "weights": (rows, depth),
            "recurrent": (rows, width),
            "h0": (batch, width),
            "c0": (batch, units),
            "lengths": (batch,),
            "peephole": (3 * units,),
            "projection": (width, units),
            "projection_bias": (width,),
        }
        return {each.name: shapes.get(each.name, (rows,)) for each in self.inputs}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        specs, (x, weights, recurrent) = self._named(inputs), inputs[:3]
        if x.rank != 3 or x.shape[0] > INT32_MAX:
            raise IncompatibleShapesError(
                f"x has shape {list(x.shape)}, not [T, N, I] with T below 2^31",
                "time comes first; one sequence is [T, 1, I]",
            )
        if (
            weights.rank != 2
            or recurrent.rank != 2
            or not recurrent.size
            or recurrent.shape[0] % self.gates
        ):
            raise IncompatibleShapesError(
                f"weights has shape {list(weights.shape)}, and recurrent {list(recurrent.shape)}",
                f"each is a matrix with {self.gates} * H rows, for H units and at least one",
            )
        if "projection_bias" in specs and "projection" not in specs:
            raise InvalidParamsError("projection_bias needs a projection", "give one, or neither")
        (steps, batch, depth), units = x.shape, recurrent.shape[0] // self.gates
        width = recurrent.shape[1] if "projection" in specs else units
        shapes = self.shapes(steps, batch, depth, units, width)
        for name, spec in specs.items():
            require_shape(name, spec, shapes[name])
        self.check(specs, params)
        made = [((steps, batch, width), "h0"), ((batch, width), "h0"), ((batch, units), "c0")]
        return [
            wanted.resolve_unchanged(shape, specs.get(like, x))
            for wanted, (shape, like) in zip(outputs, made, strict=False)
        ], params

    def limit(self, call: Call[ParamValues]) -> Limit | None:
        if not call.has(position := self._names.index("lengths")):
            return None
        return Limit(position, "lengths", call.inputs[0].shape[-3], "x is [T, N, I], time first")

    def cell(self, specs: Specs, params: ParamValues) -> Cell:
        """It does not depend on T or N, so calls that differ only in those share it."""
        kept = [
            (k, v.with_shape(v.shape[-1:]) if k in ("x", *_STATES) else v) for k, v in specs.items()
        ]
        return _cell(
            self, tuple(each for each in kept if each[0] != "lengths"), tuple(params.items())
        )

    def formulas(self) -> Iterator[Formula]:
        for row in self.types:
            specs = {
                name: TensorSpec(dtype, shape, 2.0**-8 if dtype.is_quantized else None)
                for dtype, (name, shape) in zip(
                    row.inputs, self.shapes(*[1] * 5).items(), strict=True
                )
            }
            for params in self.variants:
                yield from self.cell(specs, self.parse(params, {})[0]).formulas

    def reference(
        self, call: Call[ParamValues], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        return self.lower(call).reference(call, inputs)

    def lower(self, call: Call[ParamValues]) -> Program:
        types = [
            spec.dtype if name in _MATRICES else _WIDER.get(spec.dtype, spec.dtype)
            for name, spec in zip(self._names, call.inputs, strict=False)
        ]
        outputs = [_WIDER.get(spec.dtype, spec.dtype) for spec in call.outputs]
        return widened(call, types, outputs) or self._in_stretches(call)

    def _in_stretches(self, call: Call[ParamValues]) -> Program:
        """For each stretch of time, the input projection as one product, and then the steps."""
        (x, weights), specs = call.inputs[:2], self._named(call.inputs)
        cell, reverse, axis = self.cell(specs, call.params), call.params["reverse"], x.rank - 3
        steps, width = x.shape[axis], cell.projected.length
        needs = (
            self.ops(call) // _STRETCH_OPS,
            call.output.size // cell.hidden.length * width * 4 // _STRETCH_BYTES,
        )
        count = min(max(*needs, steps // _STRETCH_STEPS) + 1, max(steps, 1), _MOST_STRETCHES)

        operands = {
            name: (spec, Part(position))
            for position, (name, spec) in enumerate(zip(self._names, call.inputs, strict=False))
            if position > 1 and spec is not ABSENT
        }
        if "lengths" in operands:
            spec, part = operands["lengths"]
            operands["lengths"] = spec.with_shape((*spec.shape, 1)), part.reshape((*spec.shape, 1))
        out, first_scratch, states = (
            len(call.inputs),
            len(call.inputs + call.outputs),
            call.outputs[1:],
        )
        scratch: list[TensorSpec] = []
        phases: list[Window] = []
        for index, times in enumerate(divide(steps, count)[:: -1 if reverse else 1], 1):
            source, target = (replace_axis(whole(s.shape), axis, times) for s in (x, call.output))
            inputs = x.select(source), weights
            sums = TensorSpec(cell.projected.dtype, (*inputs[0].shape[:-1], width))
            projected = Part(first_scratch + len(scratch))
            scratch += [sums] if index == count else [sums, *states]
            first_state = 1 + (out if index == count else projected.operand)
            carried = [Part(first_state + each) for each in range(len(states))]
            product: Call[Any] = (
                Call(_GEMM, inputs, (sums,), Product(True))
                if cell.is_float
                else Call(_GEMMLOWP, inputs, (sums,), IntegerProduct(True, None))
            )
            given, parts = zip(*operands.values(), strict=True)
            stretch = Stretch(cell, tuple(operands), times.start, reverse)
            phases += [
                Window(product, (call.part(0, source), Part(1)), (projected,)),
                Window(
                    Call(STEPS, (sums, *given), (call.output.select(target), *states), stretch),
                    (projected, *parts),
                    (call.part(out, target), *carried),
                ),
            ]
            operands.update(zip(cell.states, zip(states, carried, strict=True), strict=True))
        return Program(tuple((window,) for window in phases), tuple(scratch))

    def ops(self, call: Call[ParamValues]) -> int:
        cell = self.cell(self._named(call.inputs), call.params)
        return call.output.size // cell.hidden.length * (2 * call.inputs[1].size + step_ops(cell))

    def table_bytes(self, call: Call[ParamValues]) -> int:
        cell = self.cell(self._named(call.inputs), call.params)
        tables = {f.table.tobytes() for f in cell.formulas if f.table is not None}
        return cell.size + sum(map(len, tables))

    def window_axes(self, call: Call[ParamValues]) -> Sequence[int]:
        return [call.output.rank - 2]

    def windows(self, call: Call[ParamValues], count: int) -> list[Window]:
        return super().windows(call, min(count, call.output.shape[-2] // _LEAST_WINDOW_ROWS))

    def window(self, call: Call[ParamValues], box: Box) -> Window:
        def rows_of(spec: TensorSpec, axis: int = call.output.rank - 3) -> Box:
            return replace_axis(whole(spec.shape), axis, box[-2])

        x, *others = call.inputs
        blocks = [
            rows_of(spec) if name in _PER_ROW else whole(spec.shape)
            for name, spec in zip(self._names[1:], others, strict=False)
        ]
        states = [rows_of(spec) for spec in call.outputs[1:]]
        return call.restrict(box, [rows_of(x, x.rank - 2), *blocks], other_outputs=states)

    def stack(
        self, call: Call[ParamValues], count: int, shared: Sequence[bool]
    ) -> Call[ParamValues] | None:
        has_rows = [name in ("x", *_PER_ROW) for name in self._names[: len(shared)]]
        if call.output.rank > 3 or not all(map(max, has_rows, shared)):
            return None  # one launch has one set of weights
        inputs = (
            s.stacked(count) if own else s for s, own in zip(call.inputs, has_rows, strict=True)
        )
        return replace(call.stacked(count), inputs=tuple(inputs))

    def sample_shapes(self, draw: Sampler, chances: Mapping[str, float]) -> dict[str, Shape]:
        """For the required inputs and some others, each of which has a chance of a half or this."""
        side = int(draw.budget**0.5)
        names = [
            i.name for i in self.inputs if not i.optional or draw.chance(chances.get(i.name, 0.5))
        ]
        if "projection" not in names and "projection_bias" in names:
            names.remove("projection_bias")
        units = draw.size(draw.choice((side // 2, 9, 5)))
        width = draw.size(side // 4) if "projection" in names else units
        batch = draw.choice((1, draw.size(8), draw.size(min(70, draw.budget // (16 * units)))))
        steps, batch, depth = (
            size * draw.chance(0.98) for size in (draw.integer(1, 3), batch, draw.size(side // 8))
        )
        shapes = self.shapes(steps, batch, depth, units, width)
        return {name: shapes[name] for name in names}

    @cached_property
    def _names(self) -> list[str]:
        return [each.name for each in self.inputs]

    def _named(self, inputs: Sequence[TensorSpec]) -> dict[str, TensorSpec]:
        return {k: v for k, v in zip(self._names, inputs, strict=False) if v is not ABSENT}


def sample_lengths(draw: Sampler, x: Shape) -> HostArray:
    return draw.random.integers(0, x[0] + 1, x[1], np.int32)


@functools.lru_cache(maxsize=64)
def _cell(
    layer: Recurrence,
    specs: tuple[tuple[str, TensorSpec], ...],
    params: tuple[tuple[str, Any], ...],
) -> Cell:
    cell = Cell(dict(specs))
    layer.define(cell, dict(params))
    return cell
