"""Operands with NumPy's notation, for the operators that are compositions of kernels.

    @composed("Softsign", widens=True)
    def softsign(operator: Operator, x: Term) -> Term:
        return x / (1 + abs(x))

Each step is a node. A step on constants alone is worked out at once by the kernel's reference, so
it has the bits that a run would give. A Python number or a size takes the other operand's type.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from transom.core.dtypes import DType
from transom.core.request import OutputRequest
from transom.core.tensor import Tensor
from transom.graph.builder import Value
from transom.graph.onnx import shapes
from transom.graph.onnx.context import Context, common_order
from transom.graph.onnx.model import Live, Operand, Operator, dtype_of, sizes_of, stored_type
from transom.graph.onnx.table import Registered, rule
from transom.graph.size_kernels import NODE_KERNELS
from transom.graph.sizes import OpenSize, Size, Sizes
from transom.ops.params import normalise_axis

Other: TypeAlias = "Term | OpenSize | float | npt.NDArray[Any]"
_Index: TypeAlias = int | slice | EllipsisType | None
_MOST_GROWN = 1 << 16
"""A constant larger than this and than its sources is left for runs to compute."""


def _operator(kernel: str, *, swapped: bool = False, **params: str) -> Callable[..., Term]:
    def method(self: Term, other: Other) -> Term:
        pair = self, self.like(other)
        return elementwise(kernel, *pair[:: -1 if swapped else 1], out=self.dtype, **params)

    return method


def _comparison(op: str) -> Callable[..., Term]:
    def method(self: Term, other: Other) -> Term:
        mask = elementwise("compare", self, self.like(other), op=op, out=np.uint8)
        return elementwise("bitwise", mask, mask.like(1), op="and", out=np.bool_)

    return method


@dataclass(frozen=True, eq=False)
class Term:
    context: Context
    operand: Operand
    __array_ufunc__ = None  # so that NumPy's numbers defer to the operators here

    @property
    def shape(self) -> Sizes:
        return sizes_of(self.operand)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.operand)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def order(self) -> tuple[int, ...]:
        """The permutation that gives the values as they lie in memory."""
        return self.operand.order if isinstance(self.operand, Live) else tuple(range(self.ndim))

    @property
    def number(self) -> Any:
        """Its value if it is a single constant, and otherwise None."""
        known = isinstance(self.operand, np.ndarray) and self.operand.size == 1
        return self.constant("it").item() if known else None

    __add__ = __radd__ = _operator("add", policy="wrap")
    __sub__ = _operator("subtract", policy="wrap")
    __rsub__ = _operator("subtract", swapped=True, policy="wrap")
    __mul__ = __rmul__ = _operator("multiply", policy="wrap")
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swapped=True)
    __floordiv__ = _operator("divide", op="floor_divide")
    __mod__ = _operator("divide", op="mod")
    __and__ = _operator("bitwise", op="and")
    __or__ = _operator("bitwise", op="or")
    __xor__ = _operator("bitwise", op="xor")
    __lshift__ = _operator("bitwise", op="left_shift")
    __rshift__ = _operator("bitwise", op="right_shift")
    minimum, maximum = _operator("minimum"), _operator("maximum")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    equals, differs = _comparison("eq"), _comparison("ne")

    def __neg__(self) -> Term:
        return self.unary("negative")

    def __abs__(self) -> Term:
        return self if self.dtype.kind == "u" else self.unary("abs")

    def __invert__(self) -> Term:
        return self ^ ~np.zeros((), self.dtype)

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Term:
        entries = list(index) if isinstance(index, tuple) else [index]
        at = entries.index(...) if ... in entries else len(entries)
        skipped = self.ndim - sum(each is not None and each is not ... for each in entries)
        entries[at : at + 1] = [slice(None)] * skipped
        read = [each for each in entries if each is not None]
        cuts = {
            axis: each if isinstance(each, slice) else slice(each, each + 1 or None)
            for axis, each in enumerate(read)
            if isinstance(each, int | slice) and each != slice(None)
        }
        block = self._with(shapes.sliced(self.context, self.operand, cuts)) if cuts else self
        sizes = (n for n, each in zip(block.shape, read, strict=True) if isinstance(each, slice))
        return block.reshape(
            [1 if each is None else next(sizes) for each in entries if not isinstance(each, int)]
        )

    def like(self, value: Other, dtype: npt.DTypeLike | None = None) -> Term:
        """A number, a size or an array as a term, by default of this one's type."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(value, Term):
            return value
        if isinstance(value, OpenSize):
            return self._with(self.context.from_sizes(value)).to(dtype)
        return self._with(np.asarray(value).astype(dtype))

    def arange(self, count: Size, dtype: npt.DTypeLike = np.int64) -> Term:
        """The first `count` whole numbers, in this term's graph."""
        if isinstance(count, int) and count <= _MOST_GROWN:
            return self.like(np.arange(count), dtype)
        return self._with(self.context.live(self.context.apply("arange", stop=count))).to(dtype)

    def constant(self, what: str) -> npt.NDArray[Any]:
        return self.context.constant(self.operand, what)

    def axis(self, axis: int) -> int:
        return normalise_axis(axis, self.ndim)

    def to(self, dtype: npt.DTypeLike) -> Term:
        return self._with(shapes.converted(self.context, self.operand, np.dtype(dtype)))

    def reshape(self, sizes: Sequence[Size]) -> Term:
        return self._with(shapes.reshaped(self.context, self.operand, sizes))

    def expand(self, sizes: Sequence[Size]) -> Term:
        return self._with(shapes.expanded(self.context, self.operand, sizes))

    def transpose(self, axes: Iterable[int]) -> Term:
        return self._with(shapes.transposed(self.operand, tuple(axes)))

    def untranspose(self, axes: Sequence[int]) -> Term:
        return self.transpose(map(axes.index, range(len(axes))))

    def moveaxis(self, source: int, destination: int) -> Term:
        axes = list(range(self.ndim))
        axes.insert(self.axis(destination), axes.pop(self.axis(source)))
        return self.transpose(axes)

    def along(self, axis: int, rank: int) -> Term:
        """With ones appended, so that its first axis meets `axis` of a tensor of this rank."""
        return self.reshape([*self.shape, *[1] * (rank - axis - self.ndim)])

    def cut(self, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Term:
        return self[(*[slice(None)] * self.axis(axis), slice(start, stop, step))]

    def pad(self, widths: Sequence[tuple[Size, Size]], value: float = 0) -> Term:
        stored = self.transpose(self.order)
        padded = compute("pad", stored, widths=[widths[i] for i in self.order], value=value)
        return padded.to(self.dtype).untranspose(self.order)

    def take(self, indices: Term, axis: int, form: str = "take") -> Term:
        return fold("gather", self, indices, axis=self.axis(axis), form=form, out=self.dtype)

    def unary(self, function: str) -> Term:
        return elementwise("unary", self, function=function, out=self.dtype)

    def sqrt(self) -> Term:
        return self.unary("sqrt")

    def clip(self, low: Other, high: Other) -> Term:
        return self.maximum(low).minimum(high)

    def reduce(self, op: str, axes: Iterable[int], *, keep: bool = False) -> Term:
        """An integer total wraps, and an index is s64."""
        reduced, is_index = {self.axis(axis) for axis in axes}, op.startswith("arg")
        is_total = op in ("sum", "sum_square", "prod") and not self.is_float
        result = fold(
            "reduce",
            self.transpose(self.order),
            op=op,
            axis=sorted(map(self.order.index, reduced)),
            keepdims=keep,
            out=np.int32 if is_index else np.int64 if is_total else self.dtype,
        )
        kept = [axis for axis in range(self.ndim) if keep or axis not in reduced]
        result = result.untranspose([kept.index(axis) for axis in self.order if axis in kept])
        return result.to(np.int64 if is_index else self.dtype)

    def _with(self, operand: Operand) -> Term:
        return Term(self.context, operand)


def composed(
    op_types: str, inputs: tuple[int, int] = (1, 1), *, widens: bool = False, **settings: Any
) -> Callable[[Registered], Registered]:
    """`rule`, for a converter that takes the operator and terms, and gives terms.

    If it `widens`, it sees f16 as f32, and its f32 results are rounded to f16 once.
    """

    def register(convert: Registered) -> Registered:
        def on_operands(context: Context, operator: Operator, *given: Operand | None) -> Any:
            terms = [None if each is None else Term(context, each) for each in given]
            is_half = widens and terms[0] is not None and terms[0].dtype == np.float16
            if widens:
                terms = [each and _swapped(each, np.float16, np.float32) for each in terms]
            made = convert(operator, *terms)
            results = [made] if isinstance(made, Term) else made
            if is_half:
                results = [each and _swapped(each, np.float32, np.float16) for each in results]
            return [each and each.operand for each in results]

        rule(op_types, inputs, **settings)(on_operands)
        return convert

    return register


def _swapped(term: Term, old: type, new: type) -> Term:
    return term.to(new) if term.dtype == old else term


def compute(kernel: str, *terms: Term, **arguments: Any) -> Term:
    """A node's result, for terms that are laid out as the kernel takes them."""
    [result] = compute_all(kernel, *terms, **arguments)
    return result


def compute_all(kernel: str, *terms: Term, **arguments: Any) -> list[Term]:
    context = terms[0].context
    named = {
        name: context.plain(each.operand) if isinstance(each, Term) else each
        for name, each in arguments.items()
    }
    made = context.apply(kernel, *(context.plain(each.operand) for each in terms), **named)
    return [Term(context, context.live(each)) for each in _listed(made)]


def fold(kernel: str, *terms: Term, out: npt.DTypeLike, **params: Any) -> Term:
    """`compute`, or a constant if the terms are. `out` is the type that the model means."""
    return _fold(kernel, terms, None, np.dtype(out), params)


def elementwise(kernel: str, *terms: Term, out: npt.DTypeLike, **params: Any) -> Term:
    """`fold` for a kernel that broadcasts, and so can keep its operands' layout."""
    order = common_order([each.operand for each in terms])
    return _fold(kernel, terms, order, np.dtype(out), params)


def where(condition: Term, a: Other, b: Other) -> Term:
    typed = a if isinstance(a, Term) else b
    assert isinstance(typed, Term)
    return elementwise("where", condition, typed.like(a), typed.like(b), out=typed.dtype)


def concatenate(parts: Sequence[Term], axis: int) -> Term:
    context = parts[0].context
    return Term(context, shapes.joined(context, [each.operand for each in parts], axis))


def polynomial(x: Term, factors: Sequence[float]) -> Term:
    """Horner's rule, with the highest power's factor first."""
    return functools.reduce(lambda total, each: total * x + each, factors[1:], x.like(factors[0]))


def lowest(dtype: np.dtype[Any]) -> float:
    return -math.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else np.iinfo(dtype).min


def highest(dtype: np.dtype[Any]) -> float:
    return math.inf if dtype.kind == "f" else 1 if dtype.kind == "b" else np.iinfo(dtype).max


def _fold(
    kernel: str,
    terms: Sequence[Term],
    order: Sequence[int] | None,
    out: np.dtype[Any],
    params: dict[str, Any],
) -> Term:
    context, stored = terms[0].context, stored_type(out)
    inputs = [context.plain(each.operand, order) for each in terms]
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    if len(tensors) == len(inputs):
        values = _evaluated(kernel, tensors, stored, params)
        if values is not None:
            context.spend(values.nbytes)
            return Term(context, values.view(out))
    value = context.apply(kernel, *inputs, out=stored, **params)
    return Term(context, context.live(value, order, boolean=out.kind == "b"))


def _evaluated(
    kernel: str, tensors: Sequence[Tensor], out: DType, params: dict[str, Any]
) -> npt.NDArray[Any] | None:
    definition = NODE_KERNELS[kernel]
    parsed = definition.parse(params, {"out": OutputRequest(out)})
    call = definition.bind([each.spec for each in tensors], *parsed)
    if call.output.size > max(_MOST_GROWN, *(each.spec.size for each in tensors)):
        return None
    if not call.output.size:
        return np.empty(call.output.shape, out.dtype)
    [values] = definition.reference(call, [each.numpy() for each in tensors])
    return np.asarray(values, out.dtype).reshape(call.output.shape)


def _listed(made: Value | Sequence[Value]) -> Sequence[Value]:
    return [made] if isinstance(made, Value) else made
