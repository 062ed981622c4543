"""What converters work with: the builder, the layout of values, and a look at what follows.

A converter is registered with `table.rule`, and called as `convert(context, operator, *inputs)`.

- An input is None if absent, an array or `Dequantized` if constant, and otherwise `Live`.
  `sizes_of` and `dtype_of` give any operand's shape and type as the model sees them.
- It returns one operand, or a list with one for each output. `context.uses(operator, i)` says
  whether output i is read; those that are not may be None or left off.
- `context.plain(x, order)` gives what a kernel takes, `context.apply` adds a node, and
  `context.live(value, order)` makes its result an operand again.
- bool is u8 holding 0 or 1: `plain` converts, and `live(..., boolean=True)` marks a result.
- A size is an `int` or an `OpenSize`, which takes `+ - * // %`, `sizes.minimum` and
  `sizes.maximum`, but no `<`. `==` is true only if two are sure to be equal. Any whole number in
  the params of `apply` may be a size. `context.from_sizes` makes a tensor of some.
- `context.sizes(x, what)` reads an input that is a shape, pads or counts; entries may be open.
  `context.constant(x, what)` reads any other input that steers the conversion.
  If the values are known only at run time, both raise `NotYetKnown`: the node is then converted
  when a run reaches it, with that input as a constant. So never ask for data that a kernel could
  take, and do not catch that exception. `context.fixed(size, what)` does the same for a size.
- shapes.py has `reshaped`, `transposed`, `sliced` and `expanded` for any operand.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Spec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.errors import UnsupportedModelError
from transom.graph.builder import GraphBuilder, Value
from transom.graph.onnx.budget import Budget, ask_job
from transom.graph.onnx.model import (
    Dequantized,
    Live,
    Model,
    Operand,
    Operator,
    Size,
    dtype_of,
    require,
    sizes_of,
    stored_type,
)
from transom.graph.size_kernels import MAX_LISTED_SIZES, NODE_KERNELS
from transom.graph.sizes import OpenSize, open_sizes
from transom.graph.structure import MAX_NAME_LENGTH
from transom.ops.rounding import ROUNDING

QUANTIZED_TYPES = {np.dtype(np.uint8): DType.QASYMM8, np.dtype(np.int8): DType.QASYMM8_SIGNED}
Inline: TypeAlias = "Callable[[Model, Context, Mapping[str, Operand]], list[Operand]]"


class Clamp(NamedTuple):
    """A Relu or Clip that is the only reader of a value."""

    low: float
    high: float
    operator: Operator


class Step(NamedTuple):
    """A node that has been added."""

    kernel: str
    source: Value
    """Its first input."""
    arguments: Mapping[str, Any]


class NotYetKnown(UnsupportedModelError):  # noqa: N818 - it is no fault
    """A converter needs the values of an input that a run computes, or else just its sizes."""

    def __init__(self, operand: Live | None, what: str) -> None:
        super().__init__(f"{what} must be known before the model runs")
        self.operand = operand
        self.sizes: Sequence[Size | None] = ()
        """Those that the first output has whatever the values are."""


class Context:
    inline: Inline
    """Converts a subgraph in some context, given its inputs. The importer sets it."""

    def __init__(
        self, used: set[str], budget: Budget, max_nodes: int, scope: tuple[int, ...] = ()
    ) -> None:
        self.builder = GraphBuilder(max_nodes=max_nodes)
        self.builder._freeze = budget.freeze
        self.scope = scope
        """For each If, Scan and Loop around, outermost first: its position, and branch or step."""
        self.used = used
        self.budget = budget
        self.targets: dict[str, Spec] = {}
        """The values that are only ever quantized, and how."""
        self.clamps: dict[str, Clamp] = {}
        self.absorbed: set[str] = set()
        """The outputs of clamps that the kernel before them has applied."""
        self.sigmoids: dict[Value, Value] = {}
        """The input of each f32 Sigmoid, by its result."""
        self.as_floats: dict[Value, Callable[[], Value]] = {}
        """For the s32 sums of a product, a way to have the kernel give them in f32."""
        self.node_name: str | None = None
        self._made: dict[tuple[object, ...], Value] = {}
        self._steps: dict[Value, Step] = {}
        self._held: dict[Value, HostArray] = {}

    def nested(self, *place: int) -> Context:
        """For a subgraph, which adds to the same graph but has names of its own."""
        inner = copy.copy(self)
        inner.scope = (*self.scope, *place)
        inner.used, inner.targets, inner.clamps, inner.absorbed = set(), {}, {}, set()
        return inner

    def enter(self, operator: Operator) -> None:
        """Name the nodes that follow after this one."""
        name = operator.source.name[-MAX_NAME_LENGTH:]
        self.node_name = name if name and name.isprintable() else None

    def spend(self, nbytes: int) -> None:
        """Count constants about to be made."""
        self.budget.make(nbytes)

    def apply(self, kernel: str, *inputs: Any, **arguments: Any) -> Value:
        """Add a node. One that rounds to a quantized output does so as ONNX does."""
        ask_job(checkpoint)
        definition = NODE_KERNELS[kernel]
        taken = {dtype for row in definition.types for dtype in row.inputs}
        for each in inputs:  # the builder would narrow them, which keeps only an integer's value
            if isinstance(each, Value) or (isinstance(each, Tensor) and each.dtype.is_float):
                require(each.spec.dtype in taken, f"it is not computed in {each.spec.dtype.dtype}")
        if isinstance(arguments.get("out"), Spec) and ROUNDING in definition.params:
            arguments["rounding"] = "onnx"
        key = kernel, _identity(inputs), _identity(list(arguments.items()))
        if key not in self._made:  # layers often repeat the same work on a mask or on positions
            made = self._made[key] = self.builder.apply(
                kernel, *inputs, name=self.node_name, **arguments
            )
            if inputs and isinstance(inputs[0], Value):
                self._steps[made] = Step(kernel, inputs[0], arguments)
        return self._made[key]

    def history(self, value: Any, *kernels: str) -> list[Step] | None:
        """The nodes that led to a value, the last one first, if they have these kernels."""
        steps: list[Step] = []
        for kernel in kernels:
            step = self._steps.get(value) if isinstance(value, Value) else None
            if step is None or step.kernel != kernel:
                return None
            steps.append(step)
            value = step.source
        return steps

    def uses(self, operator: Operator, output: int) -> bool:
        """Whether anything reads the operator's output at this position."""
        return output < len(operator.outputs) and operator.outputs[output] in self.used

    def live(
        self,
        value: Value,
        order: Sequence[int] | None = None,
        known: Sequence[Size | None] = (),
        *,
        boolean: bool = False,
    ) -> Live:
        """A node's result. `known` are any leading sizes that the converter is sure of."""
        stored = value.shape
        order = range(len(stored)) if order is None else order
        sizes = [stored[order.index(axis)] for axis in range(len(stored))]
        for axis, size in enumerate(known[: len(sizes)]):
            if size is not None and not isinstance(sizes[axis], int):
                sizes[axis] = size
        return Live(value, tuple(order), tuple(sizes), value.spec.dtype.is_quantized, boolean)

    def from_sizes(self, sizes: object, dtype: npt.DTypeLike = np.int64) -> Operand:
        """A size, or a small array of them, as an integer or bool tensor."""
        array, dtype = np.array(sizes, object), np.dtype(dtype)
        values = tuple(size if isinstance(size, OpenSize) else int(size) for size in array.flat)
        if not any(open_sizes(values)):
            return np.array(values, np.int64).astype(dtype).reshape(array.shape)
        value = self.apply("sizes", values=values, shape=array.shape)
        if dtype != np.int64:
            value = self.apply("cast", value, policy="wrap", out=stored_type(dtype))
        self._held[value] = np.array(values, object).reshape(array.shape)
        return self.live(value, boolean=dtype.kind == "b")

    def held(self, operand: Operand) -> HostArray | None:
        """The elements as an array of sizes, if they are few and follow from shapes alone."""
        if isinstance(operand, Live):
            array = self._held.get(operand.value)
            return None if array is None else array.transpose(np.argsort(operand.order))
        if isinstance(operand, Dequantized) or operand.size > MAX_LISTED_SIZES:
            return None
        return operand.astype(np.int64).astype(object) if operand.dtype.kind in "iub" else None

    def sizes(self, operand: Operand, what: str) -> list[Size]:
        """The elements of an input that gives sizes, bounds or counts."""
        array = self.held(operand)
        array = self.constant(operand, what) if array is None else array
        require(array.dtype.kind in "iuO", f"{what} must be integers")
        return list(array.ravel().tolist())

    def fixed(self, size: Size, what: str) -> int:
        """A size as a number, for a converter that cannot do with an open one."""
        if isinstance(size, OpenSize):
            raise NotYetKnown(None, what)
        return size

    def target(self, operator: Operator, *inputs: Operand) -> Spec | None:
        """How to quantize the result, if this is a QDQ group that an integer kernel can run."""
        quantized = all(map(is_quantized, inputs))
        return self.targets.get(operator.outputs[0]) if quantized else None

    def constant(self, operand: Operand, what: str) -> HostArray:
        """The values of an input that has to be known on import."""
        if isinstance(operand, Live):
            raise NotYetKnown(operand, what)
        if isinstance(operand, Dequantized):
            self.spend(4 * operand.stored.size)
            return operand.floats()
        return operand

    def arranged(self, live: Live, order: Sequence[int] | None = None) -> Value:
        """The stored values, in the model's own layout or else with its axes in `order`."""
        order = range(len(live.sizes)) if order is None else order
        if live.order == tuple(order) or not live.order:
            return live.value
        if added := len(order) - len(live.order):  # as broadcasting would
            if tuple(order) == tuple(range(len(order))):
                return self.arranged(live)
            value = self.apply("expand_dims", live.value, axis=list(range(added)))
            moved = (*range(added), *(added + axis for axis in live.order))
            return self.arranged(self.live(value, moved), order)
        return self.apply("transpose", live.value, axes=tuple(map(live.order.index, order)))

    def plain(self, operand: Operand, order: Sequence[int] | None = None) -> Value | Tensor:
        """What the model means by an operand, laid out as `arranged` does."""
        if not isinstance(operand, Live):
            values = self.constant(operand, "its input")
            return Tensor(_arrange_constant(values.view(stored_type(values.dtype).dtype), order))
        value = self.arranged(operand, order)
        if value.spec.dtype.is_quantized and not operand.real:
            return self.apply("view", value, out=stored_type(dtype_of(operand)))
        return self.apply("dequantize", value) if operand.real else value

    def stored(self, operand: Operand, dtype: DType, order: Sequence[int] | None) -> Value | Tensor:
        """An operand that `is_quantized`, as `dtype`: changing the sign moves all values by 128."""
        if isinstance(operand, Live):
            value = self.arranged(operand, order)
            spec = value.spec
            if spec.dtype is dtype:
                return value
            zero_point = spec.zero_point + dtype.bounds[0] - spec.dtype.bounds[0]
            return self.apply("quantize", value, out=Spec(dtype, None, spec.scale, zero_point))
        assert isinstance(operand, Dequantized)
        shift = dtype.bounds[0] - int(np.iinfo(operand.stored.dtype).min)
        values = (operand.stored.astype(np.int16) + shift).astype(dtype.dtype)
        zero_point = operand.zero_point.item() + shift
        return Tensor(_arrange_constant(values, order), dtype, operand.scale.item(), zero_point)

    def operands(
        self, operands: Sequence[Operand], target: Spec | None, order: Sequence[int] | None
    ) -> list[Value | Tensor]:
        """A kernel's inputs: quantized like `target` if there is one, or else plain."""
        if target is None:
            return [self.plain(each, order) for each in operands]
        return [self.stored(each, target.dtype, order) for each in operands]

    def as_live(self, operand: Operand) -> Live:
        if isinstance(operand, Live):
            return operand
        if isinstance(operand, Dequantized) and is_quantized(operand):
            tensor = self.stored(operand, QUANTIZED_TYPES[operand.stored.dtype], None)
        else:
            tensor = self.plain(operand)
        assert isinstance(tensor, Tensor)
        return self.live(self.builder.constant(tensor), boolean=dtype_of(operand).kind == "b")

    def result(self, operand: Operand) -> Value:
        """An operand as a graph's output."""
        live = self.as_live(operand)
        return self.apply("dequantize", self.arranged(live)) if live.real else self.arranged(live)

    def moved(
        self,
        source: Live,
        value: Value,
        order: Sequence[int] | None = None,
        known: Sequence[Size | None] = (),
    ) -> Live:
        """The result of a kernel that only picks or moves the stored values of `source`."""
        return replace(self.live(value, order, known), real=source.real, boolean=source.boolean)


def is_quantized(operand: Operand) -> bool:
    """Whether the operand stands for floats, and is held in 8 bits with one scale."""
    if isinstance(operand, Dequantized):
        return operand.stored.dtype in QUANTIZED_TYPES and operand.scale.size == 1
    return isinstance(operand, Live) and operand.real


def common_order(operands: Sequence[Operand]) -> tuple[int, ...] | None:
    """The layout in which to combine operands that broadcast; None for the model's own."""
    rank = max(len(sizes_of(each)) for each in operands)
    orders = [each.order for each in operands if isinstance(each, Live) and len(each.order) == rank]
    # What is combined tends to go on to a convolution, or else to kernels that take it as it is.
    ranking = [tuple(range(rank)), (0, *range(2, rank), 1)]
    return max(orders, key=lambda x: ranking.index(x) if x in ranking else -1, default=None)


def _arrange_constant(values: HostArray, order: Sequence[int] | None) -> HostArray:
    if order is None:
        return values
    return values.reshape((1,) * (len(order) - values.ndim) + values.shape).transpose(order)


def _identity(argument: Any) -> object:
    """Equal only for arguments that mean the same. Large constants are not worth comparing."""
    if isinstance(argument, list | tuple):
        return tuple(map(_identity, argument))
    if isinstance(argument, Tensor | np.ndarray):
        values = np.asarray(argument)
        kind = argument.spec if isinstance(argument, Tensor) else (values.dtype.str, values.shape)
        return (kind, values.tobytes()) if values.size <= MAX_LISTED_SIZES else object()
    return repr(argument) if isinstance(argument, float | np.generic) else argument
