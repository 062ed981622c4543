"""QuantizeLinear and DequantizeLinear, and the QOperator nodes that stand for groups of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import Spec
from transom.graph.onnx.context import QUANTIZED_TYPES, Context
from transom.graph.onnx.model import (
    Dequantized,
    Live,
    Operand,
    Operator,
    dtype_of,
    require,
    sizes_of,
)
from transom.graph.onnx.table import Only, rule
from transom.graph.onnx.terms import Term, highest, lowest, where
from transom.graph.sizes import product
from transom.ops.params import normalise_axis

_COMMON: dict[str, Any] = {"axis": 1, "block_size": 0, "output_dtype": object}

QOPERATORS = {
    "QLinearConv": "Conv",
    "QLinearMatMul": "MatMul",
    "com.microsoft.QGemm": "Gemm",
    "com.microsoft.QLinearAdd": "Add",
    "com.microsoft.QLinearAveragePool": "AveragePool",
    "com.microsoft.QLinearConcat": "Concat",
    "com.microsoft.QLinearGlobalAveragePool": "GlobalAveragePool",
    "com.microsoft.QLinearLeakyRelu": "LeakyRelu",
    "com.microsoft.QLinearMul": "Mul",
    "com.microsoft.QLinearSigmoid": "Sigmoid",
    "com.microsoft.QLinearSoftmax": "Softmax",
}
"""Each one's float operator."""


@rule("QuantizeLinear", (2, 3), folds=True, **_COMMON, saturate=1, precision=Only(0))
def quantize_linear(
    context: Context, operator: Operator, x: Operand, scale: Operand, zero: Operand | None = None
) -> Operand:
    dtype = _stored_type(operator, zero)
    require(dtype.kind in "iu", f"quantizing to {dtype} is not supported")
    if not isinstance(x, Live) or dtype_of(x) != np.float32 or not _is_spec(dtype, scale, zero):
        values, scales, zeros = _terms(context, operator, x, scale, zero)
        steps = (values.to(scales.dtype) / scales).unary("round")
        steps = where(steps.equals(steps), steps, 0).to(np.float32 if dtype.itemsize < 4 else float)
        stored = steps if zeros is None else steps + zeros.to(steps.dtype)
        return stored.clip(lowest(dtype), highest(dtype)).to(dtype).operand
    spec = _spec(context, dtype, scale, zero)
    if x.real and _same_quantization(x.value.spec, spec):
        return replace(x, real=False)
    source = x.value if x.real else context.plain(x, x.order)
    return replace(x, value=context.apply("quantize", source, out=spec), real=False)


@rule("DequantizeLinear", (2, 3), folds=True, **_COMMON)
def dequantize_linear(
    context: Context, operator: Operator, x: Operand, scale: Operand, zero: Operand | None = None
) -> Operand:
    dtype, out = dtype_of(x), operator.attributes["output_dtype"] or dtype_of(scale)
    require(dtype.kind in "iu", f"dequantizing {dtype} is not supported")
    is_plain = (
        out == np.float32 and _are_constants(scale, zero) and not operator.attributes["block_size"]
    )
    if is_plain and isinstance(x, np.ndarray):
        return Dequantized(x, *_along_axis(context, operator, x, scale, zero))
    if not (is_plain and isinstance(x, Live) and _is_spec(dtype, scale, zero)):
        values, scales, zeros = _terms(context, operator, x, scale, zero)
        steps = (
            values.to(np.float32) if zeros is None else values.to(np.float32) - zeros.to(np.float32)
        )
        return (steps * scales.to(np.float32)).to(out).operand
    spec = _spec(context, x.value.spec.dtype.dtype, scale, zero)
    same = _same_quantization(x.value.spec, spec)
    return replace(
        x, value=x.value if same else context.apply("view", x.value, out=spec), real=True
    )


def output_spec(
    context: Context, operator: Operator, scale: Operand, zero: Operand | None = None
) -> Spec | None:
    """The quantized type that a QuantizeLinear gives a tensor at run time, if there is one."""
    dtype = _stored_type(operator, zero)
    return _spec(context, dtype, scale, zero) if _is_spec(dtype, scale, zero) else None


def expand(operator: Operator) -> Iterator[Operator]:
    """The DequantizeLinear, float and QuantizeLinear nodes that a QOperator node means."""
    op_type, attributes = QOPERATORS[operator.op_type], dict(operator.attributes)
    require(not attributes.pop("channels_last", 0), "channels_last is not supported")
    opset = operator.opset
    if op_type == "Softmax":
        opset, attributes["axis"] = attributes.pop("opset", None), attributes.get("axis", -1)
        require(isinstance(opset, int), "it has no opset attribute")
    require(operator.outputs, "it has no output")
    triples, bias, quantization = _split_inputs(op_type, operator.inputs)

    def made(kind: str, inputs: tuple[str, ...], role: str, **settings: Any) -> Operator:
        output = f"\0{operator.source.position}.{role}" if role else operator.outputs[0]
        return Operator(kind, inputs, (output,), settings, operator.source, opset)

    # Where several scales run: along the rows of a product's a, the columns of its b, or filters.
    axes = {
        "Conv": (1, 0),
        "Gemm": (int(bool(attributes.get("transA"))), int(not attributes.get("transB"))),
        "MatMul": (-2, -1),
    }.get(op_type, [1] * len(triples))
    reals = [made("DequantizeLinear", t, str(i), axis=axes[i]) for i, t in enumerate(triples)]
    if bias:
        step = made("Mul", (triples[0][1], triples[1][1]), "step")
        yield step
        reals.append(made("DequantizeLinear", (bias, *step.outputs), "bias", axis=-1))
        if op_type == "Gemm":
            attributes["beta"] = attributes.get("alpha", 1.0)
    yield from reals
    quantizes = any(quantization)
    require(all(quantization) or not quantizes, "its output needs a scale and a zero point")
    names = tuple(each.outputs[0] for each in reals)
    core = replace(made(op_type, names, "real" if quantizes else ""), attributes=attributes)
    yield core
    if quantizes:
        yield made("QuantizeLinear", (*core.outputs, *quantization), "")


def _split_inputs(
    op_type: str, inputs: tuple[str, ...]
) -> tuple[list[tuple[str, ...]], str, tuple[str, ...]]:
    """Each tensor with its scale and zero point, the bias, and the output's quantization."""
    if op_type == "Concat":
        return [inputs[at : at + 3] for at in range(2, len(inputs), 3)], "", inputs[:2]
    padded = (*inputs, *[""] * 9)
    if op_type not in ("Conv", "MatMul", "Gemm", "Add", "Mul"):
        return [padded[:3]], "", padded[3:5]
    pairs = [padded[:3], padded[3:6]]
    return (pairs, padded[6], padded[7:9]) if op_type == "Gemm" else (pairs, padded[8], padded[6:8])


def _are_constants(scale: Operand, zero: Operand | None) -> bool:
    return not isinstance(scale, Live) and not isinstance(zero, Live) and dtype_of(scale) == "f4"


def _is_spec(dtype: np.dtype[Any], scale: Operand, zero: Operand | None) -> bool:
    """Whether a quantized type of the kernels can hold them."""
    return (
        dtype in QUANTIZED_TYPES and _are_constants(scale, zero) and product(sizes_of(scale)) == 1
    )


def _terms(
    context: Context, operator: Operator, x: Operand, scale: Operand, zero: Operand | None
) -> tuple[Term, Term, Term | None]:
    """The values, and scales and zero points that broadcast against them."""
    values, block = Term(context, x), operator.attributes["block_size"]

    def spread(given: Operand) -> Term:
        term = Term(context, given)
        if product(term.shape) == 1 or (term.ndim > 1 and not block):
            return term if term.ndim > 1 else term.reshape(())
        axis = values.axis(operator.attributes["axis"])
        if block:
            return term.take(values.arange(values.shape[axis]) // block, axis)
        return term.along(axis, values.ndim)

    return values, spread(scale), None if zero is None else spread(zero)


def _stored_type(operator: Operator, zero: Operand | None) -> np.dtype[Any]:
    if zero is not None:
        return dtype_of(zero)
    named = operator.attributes["output_dtype"]
    return named if isinstance(named, np.dtype) else np.dtype(np.uint8)


def _parameters(
    context: Context, scale: Operand, zero: Operand | None
) -> tuple[HostArray, HostArray]:
    scales = context.constant(scale, "the scale")
    zero_points = np.zeros(()) if zero is None else context.constant(zero, "the zero point")
    if zero_points.size == 1:
        zero_points = zero_points.reshape(())
    return scales, np.broadcast_to(zero_points.astype(np.int64), scales.shape)


def _spec(context: Context, dtype: np.dtype[Any], scale: Operand, zero: Operand | None) -> Spec:
    scales, zero_points = _parameters(context, scale, zero)
    return Spec(QUANTIZED_TYPES[dtype], None, scales.item(), zero_points.item())


def _along_axis(
    context: Context, operator: Operator, values: HostArray, scale: Operand, zero: Operand | None
) -> tuple[HostArray, HostArray]:
    """A constant's scales and zero points, shaped to broadcast against it."""
    scales, zero_points = _parameters(context, scale, zero)
    shape = [1] * values.ndim
    if scales.size != 1 and scales.ndim > 1:  # QLinearMatMul's, for a stack of matrices
        shape[-scales.ndim :] = scales.shape
        require(np.broadcast_shapes(shape, values.shape) == values.shape, "its scales do not fit")
    elif scales.size != 1:
        axis = normalise_axis(operator.attributes["axis"], values.ndim)
        require(scales.size == values.shape[axis], "its scales do not match its axis")
        shape[axis] = scales.size
    return scales.reshape(shape), zero_points.reshape(shape)


def _same_quantization(a: Spec, b: Spec) -> bool:
    return (a.dtype, a.scale, a.zero_point) == (b.dtype, b.scale, b.zero_point)
