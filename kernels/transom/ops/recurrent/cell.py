"""One step of a recurrence, as a short program that a backend repeats without leaving its loop.

Each row of a batch has its own registers. A stage is a formula, a matrix product or a sum, so the
backends know nothing of gates.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import BY_STORAGE, DType, HostArray
from transom.core.locks import cached_property
from transom.core.spec import TensorSpec
from transom.core.stopping import checkpoint
from transom.expr.evaluation import evaluate
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr
from transom.ops.linalg.slabs import matrix_product
from transom.ops.operation import Call, Operation
from transom.ops.params import INT32_MAX
from transom.ops.summation import BLOCK, line_sum

_LOOP_STEP = 64
"""A formula's loop may run on to a multiple of this many elements, so registers have slack."""
_ALIGNMENT = 64
_LEAST_REFERENCE_BYTES = 128 << 10


class Register(NamedTuple):
    """A vector at an offset, in bytes, within a row. Stages write only whole registers."""

    offset: int
    length: int
    dtype: DType

    def part(self, start: int, length: int) -> Register:
        return Register(self.offset + start * self.dtype.itemsize, length, self.dtype)

    def split(self, count: int) -> list[Register]:
        length = self.length // count
        return [self.part(index * length, length) for index in range(count)]

    def view(self, rows: HostArray) -> HostArray:
        """Its values in [..., bytes]."""
        end = self.offset + self.length * self.dtype.itemsize
        return rows[..., self.offset : end].view(self.dtype.dtype)


class Apply(NamedTuple):
    """A formula of the inputs, among which are its arrays. It alone may write a state."""

    out: Register
    inputs: tuple[Register, ...]
    formula: Formula


class Multiply(NamedTuple):
    """Some rows of a named matrix times a vector: in gemm's order, or exactly in s32."""

    out: Register
    x: Register
    zero_point: int
    matrix: str
    rows: range


class Total(NamedTuple):
    """The sum of at most one block, in the order of a line, in every element of the output."""

    out: Register
    x: Register


class Cell:
    """A step, made by appending stages. `specs` has a vector or matrix for each given input."""

    def __init__(self, specs: Mapping[str, TensorSpec]) -> None:
        self.specs = specs
        self.size = 0
        self.stages: list[Apply | Multiply | Total] = []
        self.loads: dict[str, Register] = {}
        """Where each of these inputs is put before the first step."""
        self._constants: list[tuple[Register, HostArray]] = []
        self.is_float = specs["recurrent"].dtype.is_float
        self.projected = self.register(specs["recurrent"].shape[0], self._sum_type)
        """W x, which is put here before each step."""
        self.length = self.load("lengths", 1, DType.S32)
        self._constants.append((self.length, np.array(INT32_MAX)))
        self.states: dict[str, Register] = {}
        """By the input that starts them. The first is also each step's output."""

    @property
    def _sum_type(self) -> DType:
        return DType.F32 if self.is_float else DType.S32

    @property
    def hidden(self) -> Register:
        return self.states["h0"]

    @cached_property
    def initial(self) -> HostArray:
        """A row's bytes before the loads."""
        row = np.zeros(self.size, np.uint8)
        for register, values in self._constants:
            register.view(row)[...] = values
        return row

    @property
    def products(self) -> list[Multiply]:
        return [stage for stage in self.stages if isinstance(stage, Multiply)]

    @property
    def formulas(self) -> list[Formula]:
        return [stage.formula for stage in self.stages if isinstance(stage, Apply)]

    def register(self, length: int, dtype: DType = DType.F32) -> Register:
        """A new one, of zeros."""
        made = Register(self.size, length, BY_STORAGE[dtype.dtype])
        self.size += -(-(length + _LOOP_STEP) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        return made

    def load(self, name: str, length: int, dtype: DType = DType.F32) -> Register:
        """An input, or zeros if it was not given."""
        self.loads[name] = self.register(length, dtype)
        return self.loads[name]

    def state(self, name: str, length: int, dtype: DType = DType.F32) -> Register:
        self.states[name] = self.load(name, length, dtype)
        return self.states[name]

    def apply(
        self, function: Callable[..., Expr], *inputs: Register, to: Register | DType | None = None
    ) -> Register:
        """The result goes to a state, or to a new register of this type or the first input's."""
        length = inputs[0].length
        out = to if isinstance(to, Register) else self.register(length, to or inputs[0].dtype)
        formula = trace(function, [each.dtype for each in inputs], out.dtype)
        arrays = [self.register(length, BY_STORAGE[each.dtype]) for each in formula.arrays]
        self._constants += zip(arrays, formula.arrays, strict=True)
        self.stages.append(Apply(out, (*inputs, *arrays), formula))
        return out

    def multiply(
        self, matrix: str, x: Register, rows: range | None = None, zero_point: int = 0
    ) -> Register:
        rows = rows or range(self.specs[matrix].shape[0])
        out = self.register(len(rows), self._sum_type)
        self.stages.append(Multiply(out, x, zero_point, matrix, rows))
        return out

    def total(self, x: Register, length: int) -> Register:
        """The sum of a register, `length` times over."""
        if x.length > BLOCK:
            half = 1 << (x.length - 1).bit_length() - 1
            halves = x.part(0, half), x.part(half, x.length - half)
            return self.apply(Expr.__add__, *(self.total(each, length) for each in halves))
        out = self.register(length, x.dtype)
        self.stages.append(Total(out, x))
        return out


class Stretch(NamedTuple):
    """Consecutive steps of a cell."""

    cell: Cell
    names: tuple[str, ...]
    """Of the inputs after the first."""
    first: int
    """The time of the operands' first index."""
    reverse: bool


class Steps(Operation[Stretch]):
    """From W x [..., T, N, gates * H] to the outputs [..., T, N, P] and the last states.

    The further inputs are matrices, and loads that broadcast to [..., N, length]. A row keeps its
    states at the times from its length on, where its output is real zero.
    """

    name = "steps"

    def reference(self, call: Call[Stretch], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (cell, names, _, _), (projected, *others) = call.params, inputs
        outputs = [np.empty(spec.shape, spec.dtype.dtype) for spec in call.outputs]
        *callers, batch, _ = outputs[1].shape
        # A narrow cell's registers are mostly slack, so all rows at once could dwarf the operands.
        height = max(
            max(8 * projected.nbytes, _LEAST_REFERENCE_BYTES) // (cell.size * math.prod(callers)), 1
        )
        for top in range(0, batch, height):
            rows = ..., slice(top, top + height), slice(None)
            given = {
                name: array[rows] if name in cell.loads and array.ndim > 1 else array
                for name, array in zip(names, others, strict=True)
            }
            _run_steps(call, projected[rows], given, [out[rows] for out in outputs])
        return outputs

    def ops(self, call: Call[Stretch]) -> int:
        cell = call.params.cell
        return call.inputs[0].size // cell.projected.length * step_ops(cell)


STEPS = Steps()


def step_ops(cell: Cell) -> int:
    """For one row."""
    products = sum(2 * stage.out.length * stage.x.length for stage in cell.products)
    return products + 8 * sum(max(stage.out.length, _LOOP_STEP) for stage in cell.stages)


def _run_steps(
    call: Call[Stretch],
    projected: HostArray,
    given: Mapping[str, HostArray],
    outputs: Sequence[HostArray],
) -> None:
    (cell, _, first, reverse), (out, *states) = call.params, outputs
    rows, steps = np.tile(cell.initial, (*states[0].shape[:-1], 1)), range(out.shape[-3])
    for name in given.keys() & cell.loads.keys():
        cell.loads[name].view(rows)[...] = given[name]
    for step in reversed(steps) if reverse else steps:
        checkpoint()
        cell.projected.view(rows)[...] = projected[..., step, :, :]
        is_active = cell.length.view(rows) > first + step
        for stage in cell.stages:
            np.copyto(stage.out.view(rows), _run_stage(cell, stage, rows, given), where=is_active)
        out[..., step, :, :] = np.where(is_active, cell.hidden.view(rows), call.output.zero_point)
    for state, register in zip(states, cell.states.values(), strict=True):
        state[...] = register.view(rows)


def _run_stage(
    cell: Cell, stage: Apply | Multiply | Total, rows: HostArray, given: Mapping[str, HostArray]
) -> HostArray:
    match stage:
        case Apply(_, inputs, formula):
            return evaluate(formula._replace(arrays=[]), [each.view(rows) for each in inputs])
        case Total(_, x):
            return line_sum(x.view(rows), keepdims=True)
        case Multiply(_, x, zero_point, name, span):
            matrix = given[name][span.start : span.stop].T
            if cell.is_float:
                return matrix_product(x.view(rows), matrix)
            weights = matrix.astype(np.float64) - cell.specs[name].zero_point
            return ((x.view(rows).astype(np.float64) - zero_point) @ weights).astype(np.int32)
