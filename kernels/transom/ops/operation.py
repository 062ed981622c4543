"""What backends run and the scheduler splits: operations, calls of them, and programs of calls."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import Box, TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import Part, tile, whole
from transom.errors import OutOfRangeError
from transom.expr.formula import Formula
from transom.ops.absent import ABSENT
from transom.ops.needs import Needs, for_arithmetic

Params = TypeVar("Params")


@dataclass(frozen=True, eq=False, slots=True)
class Call(Generic[Params]):
    """A valid use of an operation, without data.

    An optional input that was not given is left off the end, or is `ABSENT` if a later one was.
    `params` are resolved: normalised, and holding every constant that the arithmetic derives on
    the host, so that no backend derives one differently.
    """

    operation: Operation[Params]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    params: Params

    @property
    def output(self) -> TensorSpec:
        return self.outputs[0]

    @property
    def operands(self) -> tuple[TensorSpec, ...]:
        return self.inputs + self.outputs

    @property
    def nbytes(self) -> int:
        """Bytes read and written, counting each operand once."""
        return sum(spec.nbytes for spec in self.inputs + self.outputs)

    def has(self, position: int) -> bool:
        """Whether the optional input at `position` was given."""
        return position < len(self.inputs) and self.inputs[position] is not ABSENT

    def restrict(
        self,
        box: Box,
        input_boxes: Sequence[Box | None],
        params: Params | None = None,
        other_outputs: Sequence[Box] | None = None,
    ) -> Window:
        """The window that fills `box` of the first output from these blocks of the inputs.

        It fills `other_outputs` of the rest, or else the same box. A block of None drops its input
        from a variadic list, and blocks for optional inputs that were not given are ignored.
        """
        blocks = enumerate(input_boxes[: len(self.inputs)])
        used = [(i, block or ()) for i, block in blocks if block is not None or not self.has(i)]
        boxes = [box, *(other_outputs or [box] * (len(self.outputs) - 1))]
        call = Call(
            self.operation,
            tuple(self.inputs[index].select(block) for index, block in used),
            tuple(spec.select(block) for spec, block in zip(self.outputs, boxes, strict=True)),
            self.params if params is None else params,
        )
        return Window(
            call,
            tuple(self.part(index, block) for index, block in used),
            tuple(itertools.starmap(self.part, enumerate(boxes, len(self.inputs)))),
        )

    def part(self, operand: int, box: Box) -> Part:
        """A block of an operand; the whole of one needs no view."""
        spec = (self.inputs + self.outputs)[operand]
        is_whole = spec is ABSENT or box == whole(spec.shape)
        return Part(operand) if is_whole else Part(operand).select(box)

    def as_window(self) -> Window:
        """The window that is the whole call."""
        parts = tuple(map(Part, range(len(self.inputs) + len(self.outputs))))
        return Window(self, parts[: len(self.inputs)], parts[len(self.inputs) :])

    def stacked(self, count: int, params: Params | None = None) -> Call[Params]:
        """This call with a new first axis of `count` on every operand."""
        return Call(
            self.operation,
            tuple(spec.stacked(count) for spec in self.inputs),
            tuple(spec.stacked(count) for spec in self.outputs),
            self.params if params is None else params,
        )


class Window(NamedTuple):
    """A piece of a job: a smaller call, and the views of the job's operands that it works on."""

    call: Call[Any]
    inputs: tuple[Part, ...]
    outputs: tuple[Part, ...]

    def divide(self, count: int) -> list[Window]:
        """Up to `count` independent windows that together do this one's work."""
        operands = self.inputs + self.outputs

        def locate(parts: tuple[Part, ...]) -> tuple[Part, ...]:
            return tuple(
                Part(operands[part.operand].operand, operands[part.operand].steps + part.steps)
                for part in parts
            )

        pieces = self.call.operation.windows(self.call, count)
        return [Window(piece.call, locate(piece.inputs), locate(piece.outputs)) for piece in pieces]


@dataclass(frozen=True, slots=True)
class Program:
    """A call as phases that run in order, each made of windows that are independent."""

    phases: tuple[tuple[Window, ...], ...]
    scratch: tuple[TensorSpec, ...] = ()
    constants: tuple[Tensor, ...] = ()

    @property
    def width(self) -> int:
        """How many windows the widest phase has."""
        return max(map(len, self.phases), default=1)

    def reference(self, call: Call[Any], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        """The call's outputs, from the references of its windows."""
        made = (np.empty(spec.shape, spec.dtype.dtype) for spec in call.outputs + self.scratch)
        arrays = [*inputs, *made, *(each.numpy() for each in self.constants)]
        for step, reads, writes in itertools.chain(*self.phases):
            results = step.operation.reference(step, [p.view(arrays[p.operand]) for p in reads])
            for part, result in zip(writes, results, strict=True):
                part.view(arrays[part.operand])[...] = result
        return arrays[len(inputs) : len(call.operands)]

    def lifetimes(self, call: Call[Any]) -> dict[int, range]:
        """The phases during which each scratch operand is in use, by operand number."""
        first = len(call.inputs) + len(call.outputs)
        spans: dict[int, range] = {}
        for index, phase in enumerate(self.phases):
            for window in phase:
                for operand, _ in window.inputs + window.outputs:
                    if first <= operand < first + len(self.scratch):
                        start = spans[operand].start if operand in spans else index
                        spans[operand] = range(start, index + 1)
        return spans

    def peak_scratch_bytes(self, call: Call[Any]) -> int:
        """The most scratch that is in use at once."""
        first = len(call.inputs) + len(call.outputs)
        changes = [0] * (len(self.phases) + 1)
        for operand, span in self.lifetimes(call).items():
            changes[span.start] += self.scratch[operand - first].nbytes
            changes[span.stop] -= self.scratch[operand - first].nbytes
        return max(itertools.accumulate(changes))


class Footprint(NamedTuple):
    scratch_bytes: int
    """The most that a run holds at once."""
    launches: int
    """How many a plan keeps."""
    constant_bytes: int = 0
    largest_bytes: int = 0
    """Of any one constant or scratch operand."""


class Limit(NamedTuple):
    """A small input whose values must lie from 0 to `highest`."""

    position: int
    name: str
    highest: int
    hint: str

    def check(self, values: HostArray) -> HostArray:
        """The values that lie outside, which are none if this returns."""
        outside: HostArray = values[(values < 0) | (values > self.highest)]
        if outside.size:
            raise OutOfRangeError(
                f"{self.name} has {outside[0]}, which is outside 0 to {self.highest}", self.hint
            )
        return outside


class Operation(ABC, Generic[Params]):
    """The meaning of a computation, and the ways it may be cut up and joined.

    Splitting, lowering and stacking must leave every output bit as it was. The defaults do none
    of them, which is always right.
    """

    name: str
    fuses = True
    """Whether its float arithmetic may have a fused multiply-add."""

    @abstractmethod
    def reference(self, call: Call[Params], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        """The outputs, in plain NumPy that reads like the arithmetic."""

    def ops(self, call: Call[Params]) -> int:
        """The number of arithmetic operations; a multiply-add counts as two."""
        return max(spec.size for spec in call.inputs + call.outputs)

    def traffic(self, call: Call[Params]) -> int:
        """The bytes that it reads and writes, from which its time is estimated."""
        return call.nbytes

    def limit(self, call: Call[Params]) -> Limit | None:
        """What the host checks before each launch, so that no backend has to."""
        return None

    def needs(self, call: Call[Params]) -> Needs:
        """What a device must have to give its bits. Asking for too much only costs a refusal."""
        needs = for_arithmetic(call.operands)
        return needs if self.fuses else needs & ~Needs.FMA

    def check_values(self, call: Call[Params], fetch: Callable[[int], HostArray]) -> None:
        """Raise the reference's error for any fault that shows without computing a result.

        `fetch` gives the input at a position, which it may have to download.
        """
        return

    def table_bytes(self, call: Call[Params]) -> int:
        """The memory that the resolved params hold, if that can be much."""
        return 0

    def footprint(self, call: Call[Params]) -> Footprint:
        """The memory that it takes beyond its operands."""
        if (program := self.lower(call)) is None:
            return Footprint(0, 1)
        constants = [each.spec.nbytes for each in program.constants]
        largest = max([0, *constants, *(spec.nbytes for spec in program.scratch)])
        launches = sum(map(len, program.phases))
        return Footprint(program.peak_scratch_bytes(call), launches, sum(constants), largest)

    def formulas(self) -> Iterable[Formula]:
        """A use of every formula that the cpu backend needs for it; the build compiles them."""
        return ()

    def window_axes(self, call: Call[Params]) -> Sequence[int]:
        """The first output's axes that windows may cut, best first. Every output must have them."""
        return ()

    def window(self, call: Call[Params], box: Box) -> Window:
        """The window that computes `box` of the first output; needed if there are `window_axes`."""
        raise NotImplementedError

    def windows(self, call: Call[Params], count: int) -> list[Window]:
        """Up to `count` independent windows that cover the outputs."""
        boxes = tile(call.output.shape, count, self.window_axes(call))
        return [self.window(call, box) for box in boxes] if len(boxes) > 1 else [call.as_window()]

    def split(self, call: Call[Params], count: int) -> Program:
        """The call as about `count` windows per phase, for several devices or a small one."""
        return Program((tuple(self.windows(call, count)),))

    def lower(self, call: Call[Params]) -> Program | None:
        """The simpler calls that every backend runs in this one's place, if any."""
        return None

    def stack(self, call: Call[Params], count: int, shared: Sequence[bool]) -> Call[Params] | None:
        """One call that does the work of `count` callers, if there is one.

        Each of its operands holds the callers' arrays one after another, in any shape. An input
        that is `shared`, being the same constant for all, may keep its spec instead.
        """
        return None


def stack_broadcast(call: Call[Params], count: int, shared: Sequence[bool]) -> Call[Params]:
    """`Operation.stack` for inputs whose leading axes broadcast against the output's."""
    inputs = tuple(
        spec if same and not all(shared) else spec.stacked(count, call.output.rank)
        for spec, same in zip(call.inputs, shared, strict=True)
    )
    return replace(call, inputs=inputs, outputs=tuple(out.stacked(count) for out in call.outputs))
