"""QuantizeLinear and DequantizeLinear, and the QOperator nodes that stand for groups of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.spec import Spec
from transom.graph.onnx.context import QUANTIZED_TYPES, Context
from transom.graph.onnx.model import Dequantized, Live, Operand, Operator, require
from transom.graph.onnx.table import Only, rule
from transom.ops.params import normalise_axis

_COMMON: dict[str, Any] = {"axis": 1, "block_size": Only(0), "output_dtype": object}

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
    if not isinstance(x, Live):
        values, dtype = context.constant(x, "its input"), _stored_type(context, operator, zero)
        require(dtype.kind in "iu", f"quantizing to {dtype} is not supported")
        scales, zero_point = _along_axis(context, operator, values, scale, zero)
        steps = np.nan_to_num(np.rint(values / scales).astype(np.float64)) + zero_point
        return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)
    spec = output_spec(context, operator, scale, zero)
    if x.real and _same_quantization(x.value.spec, spec):
        return replace(x, real=False)
    source = x.value if x.real else context.plain(x, x.order)
    return replace(x, value=context.apply("quantize", source, out=spec), real=False)


@rule("DequantizeLinear", (2, 3), folds=True, **_COMMON)
def dequantize_linear(
    context: Context, operator: Operator, x: Operand, scale: Operand, zero: Operand | None = None
) -> Operand:
    require((operator.attributes["output_dtype"] or "f4") == np.dtype("f4"), "it must give float32")
    if not isinstance(x, Live):
        stored = context.constant(x, "its input")
        require(stored.dtype.kind in "iu", f"dequantizing {stored.dtype} is not supported")
        return Dequantized(stored, *_along_axis(context, operator, stored, scale, zero))
    require(not x.real, "its input is not quantized")
    spec = _spec(context, x.value.spec.dtype.dtype, scale, zero)
    same = _same_quantization(x.value.spec, spec)
    return replace(
        x, value=x.value if same else context.apply("view", x.value, out=spec), real=True
    )


def output_spec(
    context: Context, operator: Operator, scale: Operand, zero: Operand | None = None
) -> Spec:
    """The quantization that a QuantizeLinear gives a tensor at run time."""
    return _spec(context, _stored_type(context, operator, zero), scale, zero)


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


def _stored_type(context: Context, operator: Operator, zero: Operand | None) -> np.dtype[Any]:
    if zero is not None:
        return context.constant(zero, "the zero point").dtype
    named = operator.attributes["output_dtype"]
    return named if isinstance(named, np.dtype) else np.dtype(np.uint8)


def _parameters(
    context: Context, scale: Operand, zero: Operand | None
) -> tuple[HostArray, HostArray]:
    scales = context.constant(scale, "the scale")
    require(scales.dtype == np.float32, f"a {scales.dtype} scale is not supported")
    zero_points = np.zeros(()) if zero is None else context.constant(zero, "the zero point")
    if zero_points.size == 1:
        zero_points = zero_points.reshape(())
    return scales, np.broadcast_to(zero_points.astype(np.int64), scales.shape)


def _spec(context: Context, dtype: np.dtype[Any], scale: Operand, zero: Operand | None) -> Spec:
    scales, zero_points = _parameters(context, scale, zero)
    require(
        dtype in QUANTIZED_TYPES,
        f"only constants may be quantized to {dtype}",
        "use 8-bit activations",
    )
    require(scales.size == 1, "only constants may have a scale per channel")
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
