"""Matrix products: Gemm, MatMul and Einsum; and Det."""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from transom.core.dtypes import DType
from transom.core.tensor import Tensor
from transom.graph.builder import Value
from transom.graph.onnx.context import Context, is_quantized
from transom.graph.onnx.model import Dequantized, Live, Operand, Operator, require
from transom.graph.onnx.table import MANY
from transom.graph.onnx.terms import Term, composed, compute, where
from transom.graph.sizes import open_sizes, product
from transom.ops.params import INT32_MAX

_F32_EPSILON = 2.0**-23


@composed("Gemm", (2, 3), alpha=1.0, beta=1.0, transA=0, transB=0)
def gemm(operator: Operator, a: Term, b: Term, c: Term | None = None) -> Term:
    alpha, beta = operator.attributes["alpha"], operator.attributes["beta"]
    require(a.ndim > 0 and b.ndim == 2, "it takes a matrix or vectors, and a matrix")
    a = a.moveaxis(-1, -2) if operator.attributes["transA"] and a.ndim > 1 else a
    b = b.moveaxis(1, 0) if operator.attributes["transB"] else b
    # As in BLAS, not even an infinity in c counts if beta is 0.
    c = None if c is None or beta == 0 else _scaled(c, beta)
    if alpha == 1 and (c is None or c.shape in (b.shape[1:], (1, b.shape[1]))):
        return multiplied(a, b, c and c.reshape(b.shape[1:]), operator)
    result = _scaled(multiplied(a, b), alpha)
    return result if c is None else result + c


def _scaled(x: Term, factor: float) -> Term:
    if x.is_float or factor.is_integer():
        return x if factor == 1 else x * factor
    return (x.to(np.float64) * factor).to(x.dtype)


@composed("MatMul", (2, 2))
def matmul(operator: Operator, a: Term, b: Term) -> Term:
    return multiplied(a, b, None, operator)


def multiplied(a: Term, b: Term, bias: Term | None = None, ending: Operator | None = None) -> Term:
    """`a @ b + bias`. If that is all of the operator `ending`, it may be quantized at once."""
    require(a.ndim and b.ndim, "it does not take scalars")
    if a.ndim == 1 or b.ndim == 1:
        return as_matrices(a, b, lambda x, y: multiplied(x, y, bias, ending))
    if a.dtype not in (np.float32, np.float16):
        depths = a.shape[-1], b.shape[-2]
        require(depths.count(1) != 1 or any(open_sizes(depths)), "its operands differ in depth")
        sums = (a[..., None] * b[..., None, :, :]).reduce("sum", [-2])
        return sums if bias is None else sums + bias
    context, addend = a.context, None if bias is None else bias.operand
    left = context.as_live(a.operand)
    target = ending and context.target(ending, left)
    dtype = target.dtype if target else left.value.spec.dtype
    integers = (
        integer_inputs(context, left, b.operand, addend, b.ndim - 1, dtype) if left.real else None
    )
    if integers is None and b.order[-1] == b.ndim - 2:  # its columns lie in memory as rows
        return compute("gemm", a, b.moveaxis(-1, -2), bias=bias, transpose_b=True)
    if integers is None:
        return compute("gemm", a, b, bias=bias)
    stored, (inputs, offset) = context.stored(left, dtype, None), integers
    value = context.apply("gemmlowp", stored, *inputs, offset=offset, out=target or DType.F32)
    return Term(context, context.live(value))


def as_matrices(a: Term, b: Term, multiply: Callable[[Term, Term], Term]) -> Term:
    """A product in which a vector `a` is a row, and a vector `b` a column."""
    result = multiply(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    *batch, rows, columns = result.shape
    return result.reshape(batch + [rows] * (a.ndim > 1) + [columns] * (b.ndim > 1))


@composed("Einsum", (1, MANY), equation=str)
def einsum(operator: Operator, *terms: Term) -> Term:
    inputs, output = _labels(operator.attributes["equation"] or "", [each.ndim for each in terms])
    (result, labels), *others = map(_diagonal, terms, inputs)
    for position, (term, its) in enumerate(others, 1):
        needed = output + "".join(later for _, later in others[position:])
        left, right = _summed(result, labels, needed + its), _summed(term, its, needed + labels)
        result, labels = _contracted(*left, *right, needed)
    result, labels = _summed(result, labels, output)
    return result.transpose(map(labels.index, output))


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A character for each axis of the inputs and the output. Digits stand for an ellipsis."""
    left, arrow, output = equation.replace(" ", "").partition("->")
    inputs = left.split(",")
    require(len(inputs) == len(ranks), "its equation does not match its inputs")
    spans = [rank - len(each.replace("...", "")) for each, rank in zip(inputs, ranks, strict=True)]
    digits = string.digits[: max(spans)]
    if not arrow:
        once = (label for label, count in Counter(left).items() if count == 1 and label.isalpha())
        output = "..." + "".join(sorted(once))
    inputs = [
        each.replace("...", digits[len(digits) - n :])
        for each, n in zip(inputs, spans, strict=True)
    ]
    require(list(map(len, inputs)) == list(ranks), "its equation does not match its inputs' ranks")
    return inputs, output.replace("...", digits)


def _diagonal(x: Term, labels: str) -> tuple[Term, str]:
    for label in labels:
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            square = x.moveaxis(last, -1).moveaxis(first, -2)
            *others, side, width = square.shape
            require(side == width or any(open_sizes([side, width])), "a diagonal needs a square")
            x = square.reshape([*others, side * side]).take(x.arange(side) * (side + 1), -1)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return x, labels


def _summed(x: Term, labels: str, needed: str) -> tuple[Term, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.reduce("sum", axes) if axes else x, "".join(each for each in labels if each in needed)


def _contracted(a: Term, ours: str, b: Term, theirs: str, needed: str) -> tuple[Term, str]:
    """One batched product, which sums the labels that both have and that nothing later needs."""
    batch = [each for each in ours if each in theirs and each in needed]
    inner = [each for each in ours if each in theirs and each not in needed]
    rows, columns = (
        [each for each in ours if each not in theirs],
        [each for each in theirs if each not in ours],
    )

    def matrices(x: Term, labels: str, first: list[str], second: list[str]) -> Term:
        groups = [*([each] for each in batch), first, second]
        sizes = [product(x.shape[labels.index(each)] for each in group) for group in groups]
        return x.transpose(map(labels.index, batch + first + second)).reshape(sizes)

    result = multiplied(matrices(a, ours, rows, inner), matrices(b, theirs, inner, columns))
    sides = [a.shape[ours.index(each)] for each in rows] + [
        b.shape[theirs.index(each)] for each in columns
    ]
    return result.reshape([*result.shape[:-2], *sides]), "".join(batch + rows + columns)


@composed("Det", widens=True)
def determinant(operator: Operator, x: Term) -> Term:
    """Gaussian elimination, with each column's largest entry as its pivot."""
    require(x.ndim > 1, "it takes matrices")
    side, width = (x.context.fixed(size, "its size") for size in x.shape[-2:])
    require(side == width, "its matrices must be square")
    result = x.like(1).expand([*x.shape[:-2], 1, 1])
    for size in range(side, 0, -1):
        best = abs(x[..., :1]).reduce("argmax", [-2], keep=True)
        row = x.take(best.expand([*x.shape[:-2], 1, size]), -2, "elements")
        others = where(x.arange(size)[:, None].equals(best), x[..., :1, :], x)[..., 1:, :]
        pivot = row[..., :1]
        result *= where(best.equals(0), pivot, -pivot)
        x = others[..., 1:] - others[..., :1] / where(pivot.equals(0), 1, pivot) * row[..., 1:]
    return result[..., 0, 0]


def integer_inputs(
    context: Context, x: Live, weights: Operand, bias: Operand | None, axis: int, dtype: DType
) -> tuple[list[Value | Tensor], list[float] | None] | None:
    """The later inputs and the `offset` of an integer kernel whose channels run along `axis`.

    A bias is an input if it is a whole number of the sums' steps, and otherwise the offset.
    """
    stored = _symmetric(weights, axis) if isinstance(weights, Dequantized) else None
    if stored is None and not is_quantized(weights):
        return None
    inputs = [context.stored(weights, dtype, None) if stored is None else stored]
    if bias is None:
        return inputs, None
    if isinstance(bias, Live):
        return None
    step = np.asarray(x.value.spec.scale, np.float32) * np.asarray(inputs[0].spec.scale, np.float32)
    reals = context.constant(bias, "its bias")
    require(reals.ndim == 1, "its bias must be a vector")
    steps = reals.astype(np.float64) / step
    if isinstance(bias, Dequantized):  # whose integers may have more digits than f32
        steps = (bias.stored - bias.zero_point) * (bias.scale.astype(np.float64) / step)
    whole = np.rint(steps)
    if np.all(
        (np.abs(steps - whole) <= np.abs(steps) * _F32_EPSILON) & (np.abs(whole) <= INT32_MAX)
    ):
        return [*inputs, Tensor(whole.astype(np.int32))], None
    return (inputs, reals.tolist()) if np.isfinite(reals / step).all() else None


def _symmetric(weights: Dequantized, axis: int) -> Tensor | None:
    """The weights without a zero point, if 8 bits hold them so and scales run along `axis`."""
    scales = weights.scale.ravel()
    if weights.stored.itemsize != 1 or scales.size not in (1, weights.scale.shape[axis]):
        return None
    centred = weights.stored.astype(np.int16) - weights.zero_point.astype(np.int16)
    if centred.min(initial=0) < -128 or centred.max(initial=0) > 127:
        return None
    if scales.size == 1:
        return Tensor(centred.astype(np.int8), DType.QSYMM8, scales.item())
    return Tensor(centred.astype(np.int8), DType.QSYMM8_PER_CHANNEL, scales, axis=axis)
