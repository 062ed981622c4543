"""Convolutions, pooling and matrix products."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from transom.core.dtypes import DType
from transom.core.spec import Shape
from transom.core.tensor import Tensor
from transom.errors import UnsupportedModelError
from transom.graph.builder import Value
from transom.graph.onnx.context import Context, is_quantized
from transom.graph.onnx.elementwise import combine
from transom.graph.onnx.model import (
    NHWC,
    Dequantized,
    Live,
    Operand,
    Operator,
    Size,
    require,
    sizes_of,
)
from transom.graph.onnx.shapes import given_axes, reshaped, transposed
from transom.graph.onnx.table import Only, rule
from transom.ops.params import INT32_MAX, normalise_axis

_SLIDING: dict[str, Any] = {
    "auto_pad": "NOTSET",
    "kernel_shape": tuple,
    "pads": (0, 0, 0, 0),
    "strides": (1, 1),
}
_POOL = {**_SLIDING, "ceil_mode": 0, "dilations": Only((1, 1))}
_DEPTHWISE = (2, 3, 0, 1)
_F32_EPSILON = 2.0**-23


@rule("Conv", (2, 3), **_SLIDING, dilations=(1, 1), group=1)
def conv(
    context: Context, operator: Operator, x: Operand, weights: Operand, bias: Operand | None = None
) -> Operand:
    image, shape, attributes = _image(context, x), sizes_of(weights), operator.attributes
    require(len(shape) == 4, "only 2-D convolutions are supported")
    params = _sliding_params(attributes, image, shape[2:]) | {"dilation": attributes["dilations"]}
    depthwise = shape[1] == 1 < attributes["group"] == image.sizes[1]
    depthwise &= not isinstance(weights, Live)
    filters = transposed(weights, _DEPTHWISE if depthwise else NHWC)
    target = context.target(operator, image)
    axis = 2 if depthwise else 0
    integers = (
        _integer_inputs(context, image, filters, bias, axis, target.dtype) if target else None
    )
    if integers is None:
        target, inputs = None, [context.plain(each) for each in (filters, bias) if each is not None]
    else:
        inputs, params["offset"] = integers
    if depthwise:
        inputs[0] = _without_last_axis(inputs[0])
    else:
        params["groups"] = attributes["group"]
    if (clamp := context.clamps.get(operator.outputs[0])) is not None:
        params |= {"min": clamp.low, "max": clamp.high}
        context.absorbed.add(clamp.operator.outputs[0])
    [pixels] = context.operands([image], target, NHWC)
    kernel = "depthwise_conv2d" if depthwise else "conv2d"
    value = context.apply(kernel, pixels, *inputs, out=target, **params)
    return context.live(value, NHWC, image.sizes[:1])


@rule("MaxPool", commutes=True, **_POOL, storage_order=0)
@rule("AveragePool", **_POOL, count_include_pad=0)
def pool(context: Context, operator: Operator, x: Operand) -> Operand:
    image, attributes = _image(context, x), operator.attributes
    require(attributes["kernel_shape"], "it has no kernel_shape")
    return _pooled(
        context,
        operator,
        image,
        size=attributes["kernel_shape"],
        ceil_mode=bool(attributes["ceil_mode"]) and attributes["auto_pad"] == "NOTSET",
        exclude_padding=not attributes.get("count_include_pad"),
        **_sliding_params(attributes, image, attributes["kernel_shape"]),
    )


@rule("GlobalMaxPool", commutes=True)
@rule("GlobalAveragePool")
def global_pool(context: Context, operator: Operator, x: Operand) -> Operand:
    return _pooled(context, operator, _image(context, x))


@rule("ReduceMean", (1, 2), axes=tuple, keepdims=1, noop_with_empty_axes=0)
def reduce_mean(
    context: Context, operator: Operator, x: Operand, axes: Operand | None = None
) -> Operand:
    source, keep = context.as_live(x), bool(operator.attributes["keepdims"])
    rank = len(source.sizes)
    reduced = {normalise_axis(axis, rank) for axis in given_axes(context, operator, axes)}
    if not reduced and operator.attributes["noop_with_empty_axes"]:
        return x
    reduced = reduced or set(range(rank))
    plane = sorted(reduced) if rank == 4 and reduced in ({2, 3}, {1, 2}) else None
    if plane and (source.real or source.value.spec.dtype is DType.F32):
        channels = 1 if plane == [2, 3] else 3
        means = _pooled(context, operator, source, (0, *plane, channels))
        return (
            means if keep else reshaped(context, means, (source.sizes[0], source.sizes[channels]))
        )
    stored_axes = [source.order.index(axis) for axis in reduced]
    values = context.plain(source, source.order)
    value = context.apply(
        "reduce", values, op="mean", axis=stored_axes, keepdims=keep, out=values.spec.dtype
    )
    kept = [axis for axis in range(rank) if keep or axis not in reduced]
    order = [kept.index(axis) for axis in source.order if axis in kept]
    return context.live(value, order, [source.sizes[axis] for axis in kept])


@rule("Gemm", (2, 3), alpha=1.0, beta=1.0, transA=0, transB=0)
def gemm(
    context: Context, operator: Operator, a: Operand, b: Operand, c: Operand | None = None
) -> Operand:
    attributes = operator.attributes
    rank = len(sizes_of(a))
    is_matrix = rank == 2 or (rank > 2 and not attributes["transA"])
    require(is_matrix and len(sizes_of(b)) == 2, "its operands must be matrices")
    a = transposed(a, (1, 0)) if attributes["transA"] else a
    b = transposed(b, (1, 0)) if attributes["transB"] else b
    columns = sizes_of(b)[1]
    if attributes["beta"] == 0:
        c = None  # as in BLAS, not even an infinity in it counts
    if c is not None and attributes["beta"] != 1:
        c = combine(context, "multiply", c, np.array(attributes["beta"], np.float32))
    if attributes["alpha"] == 1 and (c is None or sizes_of(c) in ((columns,), (1, columns))):
        return _product(
            context, a, b, c if c is None else reshaped(context, c, [columns]), operator
        )
    result: Operand = _product(context, a, b)
    if attributes["alpha"] != 1:
        result = combine(context, "multiply", result, np.array(attributes["alpha"], np.float32))
    return result if c is None else combine(context, "add", result, c)


@rule("MatMul", (2, 2))
def matmul(context: Context, operator: Operator, a: Operand, b: Operand) -> Operand:
    row, column = len(sizes_of(a)) == 1, len(sizes_of(b)) == 1
    a = reshaped(context, a, [1, -1]) if row else a
    b = reshaped(context, b, [-1, 1]) if column else b
    result = _product(context, a, b, None, operator)
    if not row and not column:
        return result
    *batch, rows, columns = result.sizes
    return reshaped(context, result, batch + [rows] * (not row) + [columns] * (not column))


def _product(
    context: Context,
    a: Operand,
    b: Operand,
    bias: Operand | None = None,
    ending: Operator | None = None,
) -> Live:
    """`a @ b + bias`. If that is all of the operator `ending`, it may be quantized at once."""
    left, rank = context.as_live(a), len(sizes_of(b))
    target = ending and context.target(ending, left)
    dtype = target.dtype if target else left.value.spec.dtype
    integers = _integer_inputs(context, left, b, bias, rank - 1, dtype) if left.real else None
    if integers is None:
        operands = [context.plain(each) for each in (left, b, bias) if each is not None]
        value = context.apply("gemm", *operands)
    else:
        rows, (inputs, offset) = context.stored(left, dtype, None), integers
        value = context.apply("gemmlowp", rows, *inputs, offset=offset, out=target or DType.F32)
    known = left.sizes[:-1] if rank == 2 else ()
    return context.live(value, range(len(value.spec.shape or ())), known)


def _integer_inputs(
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


def _without_last_axis(weights: Value | Tensor) -> Tensor:
    assert isinstance(weights, Tensor)
    values = weights.numpy()[..., 0]
    return Tensor(values, weights.dtype, weights.scale, weights.zero_point, weights.axis)


def _image(context: Context, x: Operand) -> Live:
    require(len(sizes_of(x)) == 4, "only images of rank 4 are supported")
    return context.as_live(x)


def _pooled(
    context: Context, operator: Operator, image: Live, order: Sequence[int] = NHWC, **params: Any
) -> Live:
    batch = image.sizes[:1]
    if "Max" in operator.op_type:  # the largest stored value is the largest real one
        value = context.apply(
            "pool2d", context.arranged(image, order), op="max", layout="hwc", **params
        )
        return context.moved(image, value, order, batch)
    target = context.target(operator, image)
    fixed = [size for axis in order[1:] if isinstance(size := image.sizes[axis], int) and size]
    sums_in_32_bits = len(fixed) == 3 and fixed[0] * fixed[1] * 255 <= INT32_MAX
    if image.real and target is None and not params and sums_in_32_bits:
        value = _exact_plane_mean(context, context.arranged(image, order))
    else:
        [pixels] = context.operands([image], target, order)
        value = context.apply("pool2d", pixels, op="average", layout="hwc", out=target, **params)
    return context.live(value, order, batch)


def _exact_plane_mean(context: Context, image: Value) -> Value:
    """The f32 mean of quantized planes, as a product with ones: unlike a float sum, it is exact."""
    _, height, width, channels = cast(Shape, image.spec.shape)
    cells = height * width
    context.spend(cells)
    ones = Tensor(np.ones((1, cells), np.int8), DType.QSYMM8, 1 / cells)
    rows = context.apply("reshape", image, shape=[-1, cells, channels])
    means = context.apply("gemmlowp", ones, rows, out=DType.F32)
    return context.apply("reshape", means, shape=[-1, 1, 1, channels])


def _sliding_params(
    attributes: Mapping[str, Any], image: Live, size: Sequence[Size]
) -> dict[str, Any]:
    """The params `stride` and `padding`."""
    mode, strides, dilations = (attributes[key] for key in ("auto_pad", "strides", "dilations"))
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "its auto_pad is unknown")
    if not mode.startswith("SAME"):
        top, left, bottom, right = attributes["pads"] if mode == "NOTSET" else (0, 0, 0, 0)
        return {"stride": strides, "padding": (top, bottom, left, right)}
    padding = []
    for side, taps, stride, dilation in zip(image.sizes[2:], size, strides, dilations, strict=True):
        length = 1 if stride == 1 else side
        if not isinstance(length, int) or not isinstance(taps, int):
            raise UnsupportedModelError(f"{mode} with a stride needs a fixed height and width")
        total = max((taps - 1) * dilation - (length - 1) % stride, 0)
        padding += [total // 2, total - total // 2][:: 1 if mode == "SAME_UPPER" else -1]
    return {"stride": strides, "padding": padding}
