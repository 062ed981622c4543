"""Dynamic quantization, and the integer products that follow it.

The kernels take zero points as constants, but here they are data. So the stored values are
multiplied as they are, and `(a - za) @ b` is `a @ b - za * (the sums of b's columns)`. For constant
weights the last term is a short vector, which enters the kernel as its bias.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.spec import Spec
from transom.core.tensor import Tensor
from transom.graph.builder import Value
from transom.graph.onnx.context import QUANTIZED_TYPES
from transom.graph.onnx.convolution import conv_params, conv_slides
from transom.graph.onnx.footprints import SLIDING, Slide, channels_last
from transom.graph.onnx.model import Live, Operator, require
from transom.graph.onnx.products import as_matrices
from transom.graph.onnx.terms import Term, composed, compute_all
from transom.graph.sizes import Size


@composed("DynamicQuantizeLinear")
def dynamic_quantize(operator: Operator, x: Term) -> list[Term]:
    stored, scale, zero_point = compute_all("quantize_dynamic", x.transpose(x.order))
    return [stored.untranspose(x.order), scale, zero_point]


@composed("MatMulInteger", (2, 4))
def matmul_integer(
    operator: Operator, a: Term, b: Term, a_zero: Term | None = None, b_zero: Term | None = None
) -> Term:
    if a.ndim == 1 or b.ndim == 1:
        return as_matrices(a, b, lambda x, y: matmul_integer(operator, x, y, a_zero, b_zero))
    weights, b_zero = _weights(b, b_zero)
    left = a.context.plain(a.operand)
    correction = None
    if a_zero is not None and a_zero.number != 0:
        a_zero = a_zero[:, None] if a_zero.ndim == 1 else a_zero
        sums = _sums(b, weights, [b.ndim - 2])
        correction = -(sums[0] if b.ndim == 2 else sums) * a_zero.to(np.int32)
    result = _product(a, "gemmlowp", left, weights, correction, b.shape[-1])
    if b_zero is None:
        return result
    centred = a.to(np.int32) if a_zero is None else a.to(np.int32) - a_zero.to(np.int32)
    return result - centred.reduce("sum", [-1], keep=True) * b_zero.to(np.int32)


@composed("ConvInteger", (2, 4), **SLIDING, group=1)
def conv_integer(
    operator: Operator, x: Term, w: Term, x_zero: Term | None = None, w_zero: Term | None = None
) -> Term:
    slides, order = conv_slides(operator, x.shape, w.shape), channels_last(x.ndim)
    x, w = x.transpose(order), w.transpose(order)
    if w.dtype != x.dtype:  # the kernel takes one signedness, so move the weights by 128
        w, w_zero = (each.to(x.dtype) ^ 128 for each in (w, w_zero or w.like(0)))
    if x_zero is not None and any(each.before != 0 or each.after != 0 for each in slides):
        # Padding stands for the zero point, which the second xor puts there.
        widths = [(0, 0), *((each.before, each.after) for each in slides), (0, 0)]
        x = (x ^ x_zero).pad(widths) ^ x_zero
        slides = [each._replace(before=0, after=0) for each in slides]
    if is_line := len(slides) == 1:
        x, w, slides = x[:, None], w[:, None], [Slide(), *slides]
    params = conv_params(slides) | {"groups": operator.attributes["group"]}
    pixels = _with_unit_scale(x)

    def convolved(filters: Term, weights: Value | Tensor) -> Term:
        sums = _sums(filters, weights, range(1, w.ndim)).reshape(w.shape[:1])
        correction = x_zero and -sums * x_zero.to(np.int32)
        return _product(x, f"conv{len(slides)}d", pixels, weights, correction, w.shape[0], **params)

    weights, rest = _weights(w, w_zero and w_zero.along(0, w.ndim))
    result = convolved(w, weights)
    if rest is not None:
        ones = w.like(1).expand(w.shape)
        result -= convolved(ones, _with_unit_scale(ones)) * rest.to(np.int32).reshape([-1])
    if is_line:
        result = result.reshape([x.shape[0], result.shape[2], w.shape[0]])
    return result.untranspose(order)


def _weights(w: Term, zero: Term | None) -> tuple[Value | Tensor, Term | None]:
    """What the kernel takes, and the zero points if they are still to be subtracted."""
    if zero is None or isinstance(w.operand, Live) or isinstance(zero.operand, Live):
        return _with_unit_scale(w), zero
    stored, zeros = w.constant("its weights"), zero.constant("their zero point")
    if zeros.size and (zeros == zeros.flat[0]).all():
        return Tensor(stored, QUANTIZED_TYPES[w.dtype], 1.0, int(zeros.flat[0])), None
    centred = stored.astype(np.int16) - zeros
    if centred.min(initial=0) < -128 or centred.max(initial=0) > 127:
        return _with_unit_scale(w), zero
    return Tensor(centred.astype(np.int8), DType.QSYMM8, 1.0), None


def _with_unit_scale(x: Term) -> Value | Tensor:
    require(x.dtype in QUANTIZED_TYPES, "its operands must be 8-bit integers")
    stored, dtype = x.context.plain(x.operand), QUANTIZED_TYPES[x.dtype]
    if isinstance(stored, Tensor):
        return Tensor(stored.numpy(), dtype, 1.0)
    return x.context.apply("view", stored, out=Spec(dtype, None, 1.0))


def _sums(w: Term, weights: Value | Tensor, axes: Sequence[int]) -> Term:
    """Of `weights`, which stands for `w`, less its own zero point."""
    if not isinstance(weights, Tensor):
        return w.to(np.int32).reduce("sum", axes, keep=True)
    stored = weights.numpy()
    sums = stored.sum(tuple(axes), np.int64, keepdims=True)
    return w.like(sums - weights.zero_point * (stored.size // max(sums.size, 1)), np.int32)


def _product(
    graph: Term,
    kernel: str,
    left: Value | Tensor,
    weights: Value | Tensor,
    correction: Term | None,
    columns: Size,
    **params: Any,
) -> Term:
    context = graph.context
    is_bias = correction is not None and correction.shape == (columns,)
    bias = context.plain(correction.operand) if correction and is_bias else None
    as_type: Callable[..., Value] = functools.partial(
        context.apply, kernel, left, weights, bias, **params
    )
    sums = as_type(out=DType.S32)
    context.as_floats[sums] = functools.partial(as_type, out=DType.F32)
    result = Term(context, context.live(sums))
    return result if correction is None or is_bias else result + correction
