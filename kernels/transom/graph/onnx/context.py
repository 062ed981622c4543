"""What converters work with: the builder, the layout of values, and a look at what follows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from transom.core.dtypes import BY_STORAGE, DType, HostArray
from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.errors import UnsupportedModelError
from transom.graph.builder import GraphBuilder, Value
from transom.graph.onnx.model import (
    Dequantized,
    Live,
    Model,
    Operand,
    Operator,
    Size,
    Symbol,
    require,
    sizes_of,
)
from transom.graph.structure import MAX_NAME_LENGTH, LimitError
from transom.ops.registry import KERNELS
from transom.ops.rounding import ROUNDING

QUANTIZED_TYPES = {np.dtype(np.uint8): DType.QASYMM8, np.dtype(np.int8): DType.QASYMM8_SIGNED}
_GROWTH = 8
_FREE_BYTES = 64 << 20


class Clamp(NamedTuple):
    """A Relu or Clip that is the only reader of a value."""

    low: float
    high: float
    operator: Operator


class Context:
    def __init__(self, model: Model, max_nodes: int) -> None:
        self.builder = GraphBuilder(max_nodes=max_nodes)
        self.targets: dict[str, Spec] = {}
        """The values that are only ever quantized, and how."""
        self.clamps: dict[str, Clamp] = {}
        self.absorbed: set[str] = set()
        """The outputs of clamps that the kernel before them has applied."""
        self.sigmoids: dict[Value, Value] = {}
        """The input of each f32 Sigmoid, by its result."""
        self.node_name: str | None = None
        self._bytes_left = _GROWTH * model.nbytes + _FREE_BYTES
        self._made: dict[tuple[object, ...], Value] = {}

    def enter(self, operator: Operator) -> None:
        """Name the nodes that follow after this one."""
        name = operator.source.name[-MAX_NAME_LENGTH:]
        self.node_name = name if name and name.isprintable() else None

    def spend(self, nbytes: int) -> None:
        """Count constants about to be read or made, so that a small file cannot buy much work."""
        self._bytes_left -= nbytes
        if self._bytes_left < 0:
            raise LimitError(
                f"the constants that its nodes use pass {_GROWTH} times the model's size"
            )

    def apply(self, kernel: str, *inputs: Any, **arguments: Any) -> Value:
        """Add a node. One that rounds to a quantized output does so as ONNX does."""
        definition = KERNELS[kernel]
        taken = {dtype for row in definition.types for dtype in row.inputs}
        for each in inputs:  # the builder would narrow them, which keeps only an integer's value
            if isinstance(each, Value) or (isinstance(each, Tensor) and each.dtype.is_float):
                require(each.spec.dtype in taken, f"it is not computed in {each.spec.dtype.dtype}")
        if isinstance(arguments.get("out"), Spec) and ROUNDING in definition.params:
            arguments["rounding"] = "onnx"
        made: Value = self.builder.apply(kernel, *inputs, name=self.node_name, **arguments)
        return made

    def live(self, value: Value, order: Sequence[int], known: Sequence[Size] = ()) -> Live:
        """A node's result. `known` are the leading sizes that it shares with an input."""
        stored = value.spec.shape or ()
        sizes: list[Size] = []
        for axis in range(len(stored)):
            size = stored[order.index(axis)]
            inherited = known[axis] if axis < len(known) else None
            open_size = inherited if isinstance(inherited, Symbol) else Symbol()
            sizes.append(open_size if size is None else size)
        return Live(value, tuple(order), tuple(sizes), value.spec.dtype.is_quantized)

    def target(self, operator: Operator, *inputs: Operand) -> Spec | None:
        """How to quantize the result, if this is a QDQ group that an integer kernel can run."""
        quantized = all(map(is_quantized, inputs))
        return self.targets.get(operator.outputs[0]) if quantized else None

    def constant(self, operand: Operand, what: str) -> HostArray:
        """The values of an input that has to be known on import."""
        if isinstance(operand, Live):
            raise UnsupportedModelError(
                f"{what} must be a constant", "make it an initializer of the model"
            )
        if isinstance(operand, Dequantized):
            self.spend(4 * operand.stored.size)
            return operand.floats()
        require(operand.dtype != object, f"{what} depends on a size that is known only at run time")
        return operand

    def arranged(self, live: Live, order: Sequence[int] | None = None) -> Value:
        """The stored values, in the model's own layout or else with its axes in `order`."""
        order = range(len(live.sizes)) if order is None else order
        if live.order == tuple(order):
            return live.value
        return self._once("transpose", live.value, axes=tuple(map(live.order.index, order)))

    def plain(self, operand: Operand, order: Sequence[int] | None = None) -> Value | Tensor:
        """What the model means by an operand, laid out as `arranged` does."""
        if not isinstance(operand, Live):
            values = self.constant(operand, "its input")
            require(values.dtype in BY_STORAGE, f"{values.dtype} values are not supported")
            return Tensor(_arrange_constant(values, order))
        require(
            operand.real or not operand.value.spec.dtype.is_quantized,
            "it computes on a quantized tensor's stored integers",
            "put a DequantizeLinear before it",
        )
        value = self.arranged(operand, order)
        return self._once("dequantize", value) if operand.real else value

    def stored(self, operand: Operand, dtype: DType, order: Sequence[int] | None) -> Value | Tensor:
        """An operand that `is_quantized`, as `dtype`: changing the sign moves all values by 128."""
        if isinstance(operand, Live):
            value = self.arranged(operand, order)
            spec = value.spec
            if spec.dtype is dtype:
                return value
            zero_point = spec.zero_point + dtype.bounds[0] - spec.dtype.bounds[0]
            return self._once("quantize", value, out=Spec(dtype, None, spec.scale, zero_point))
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
        return self.live(self.builder.constant(tensor), range(tensor.ndim))

    def moved(
        self, source: Live, value: Value, order: Sequence[int], known: Sequence[Size]
    ) -> Live:
        """The result of a kernel that only picks or moves the stored values of `source`."""
        return replace(self.live(value, order, known), real=source.real)

    def _once(self, kernel: str, value: Value, **arguments: Any) -> Value:
        key = kernel, value, *arguments.values()
        if key not in self._made:
            self._made[key] = self.apply(kernel, value, **arguments)
        return self._made[key]


def is_quantized(operand: Operand) -> bool:
    """Whether the operand stands for floats, and is held in 8 bits with one scale."""
    if isinstance(operand, Dequantized):
        return operand.stored.dtype in QUANTIZED_TYPES and operand.scale.size == 1
    return isinstance(operand, Live) and operand.real


def common_order(operands: Sequence[Operand]) -> tuple[int, ...] | None:
    """The layout in which to combine operands that broadcast; None for the model's own."""
    rank = max(len(sizes_of(each)) for each in operands)
    orders = [each.order for each in operands if isinstance(each, Live)]
    if not orders or any(len(order) != rank for order in orders):
        return None
    return max(orders, key=lambda order: order != tuple(range(rank)))


def _arrange_constant(values: HostArray, order: Sequence[int] | None) -> HostArray:
    if order is None:
        return values
    return values.reshape((1,) * (len(order) - values.ndim) + values.shape).transpose(order)
