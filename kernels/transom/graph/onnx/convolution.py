"""Conv and ConvTranspose, along one to three axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from transom.core.tensor import Tensor
from transom.graph.builder import Value
from transom.graph.onnx.context import Context
from transom.graph.onnx.footprints import (
    SLIDING,
    Slide,
    as_row,
    channels_last,
    from_row,
    slides_of,
    sliding_params,
)
from transom.graph.onnx.model import Live, Operand, Operator, require, sizes_of
from transom.graph.onnx.products import integer_inputs
from transom.graph.onnx.shapes import transposed
from transom.graph.onnx.table import rule
from transom.graph.onnx.terms import Term, composed, compute
from transom.graph.sizes import Size, maximum

_DEPTHWISE = (2, 3, 0, 1)


@rule("Conv", (2, 3), **SLIDING, group=1)
def conv(
    context: Context, operator: Operator, x: Operand, weights: Operand, bias: Operand | None = None
) -> Operand:
    slides = conv_slides(operator, sizes_of(x), sizes_of(weights))
    if len(slides) > 1:
        return _convolved(context, operator, x, weights, bias, slides)
    x, weights = as_row(context, x), as_row(context, weights)
    return from_row(context, _convolved(context, operator, x, weights, bias, [Slide(), *slides]))


def conv_slides(operator: Operator, x: Sequence[Size], weights: Sequence[Size]) -> list[Slide]:
    require(3 <= len(x) == len(weights) <= 5, "its input and weights must both have rank 3, 4 or 5")
    return slides_of(operator, x[2:], weights[2:])


def conv_params(slides: Sequence[Slide]) -> dict[str, Any]:
    return sliding_params(slides) | {"dilation": [each.dilation for each in slides]}


def _convolved(
    context: Context,
    operator: Operator,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    slides: Sequence[Slide],
) -> Live:
    image, shape, groups = context.as_live(x), sizes_of(weights), operator.attributes["group"]
    order, params = channels_last(len(shape)), conv_params(slides)
    depthwise = shape[1] == 1 < groups == image.sizes[1]
    depthwise &= len(slides) == 2 and not isinstance(weights, Live)
    filters = transposed(weights, _DEPTHWISE if depthwise else order)
    target = context.target(operator, image)
    axis = 2 if depthwise else 0
    integers = integer_inputs(context, image, filters, bias, axis, target.dtype) if target else None
    if integers is None:
        target, inputs = None, [context.plain(each) for each in (filters, bias) if each is not None]
    else:
        inputs, params["offset"] = integers
    if depthwise:
        inputs[0] = _without_last_axis(inputs[0])
    else:
        params["groups"] = groups
    if (clamp := context.clamps.get(operator.outputs[0])) is not None:
        params |= {"min": clamp.low, "max": clamp.high}
        context.absorbed.add(clamp.operator.outputs[0])
    [pixels] = context.operands([image], target, order)
    kernel = "depthwise_conv2d" if depthwise else f"conv{len(slides)}d"
    value = context.apply(kernel, pixels, *inputs, out=target, **params)
    return context.live(value, order, (image.sizes[0], shape[0]))


def _without_last_axis(weights: Value | Tensor) -> Tensor:
    assert isinstance(weights, Tensor)
    values = weights.numpy()[..., 0]
    return Tensor(values, weights.dtype, weights.scale, weights.zero_point, weights.axis)


@composed("ConvTranspose", (2, 3), **SLIDING, group=1, output_padding=tuple, output_shape=tuple)
def conv_transpose(operator: Operator, x: Term, weights: Term, bias: Term | None = None) -> Term:
    slides, extras = _transposed_slides(operator, conv_slides(operator, x.shape, weights.shape))
    groups, order = operator.attributes["group"], channels_last(x.ndim)
    channels, outputs, *taps = weights.shape
    filters = weights.reshape([groups, channels // groups, outputs, *taps]).moveaxis(1, -1)
    filters = filters.reshape([groups * outputs, *taps, channels // groups])
    pixels = x.transpose(order)
    if len(slides) == 3:
        return _transposed_in_3d(pixels, filters, bias, slides, extras, groups).untranspose(order)
    if len(slides) == 1:
        pixels, filters, slides, extras = (
            pixels[:, None],
            filters[:, None],
            [Slide(), *slides],
            [0, *extras],
        )
    params = conv_params(slides) | {"groups": groups, "output_padding": extras}
    result = compute("conv_transpose2d", pixels, filters, bias=bias, **params)
    if x.ndim == 3:
        result = result.reshape([x.shape[0], result.shape[2], groups * outputs])
    return result.untranspose(order)


def _transposed_slides(operator: Operator, slides: list[Slide]) -> tuple[list[Slide], list[Size]]:
    """What to cut from each end of the output, and then what to append."""
    attributes, mode = operator.attributes, operator.attributes["auto_pad"]
    extras: list[Size] = list(attributes["output_padding"] or [0] * len(slides))
    require(len(extras) == len(slides), "its output_padding does not fit its rank")
    if attributes["output_shape"]:
        wanted = attributes["output_shape"][-len(slides) :]
    elif mode.startswith("SAME"):
        wanted = [each.length * each.stride for each in slides]
    else:
        return slides, extras
    for axis, (slide, length) in enumerate(zip(slides, wanted, strict=True)):
        excess = (slide.length - 1) * slide.stride + slide.span + extras[axis] - length
        slides[axis] = slide.sharing(maximum(excess, 0), mode)
        extras[axis] += maximum(-excess, 0)
    return slides, extras


def _transposed_in_3d(
    x: Term,
    filters: Term,
    bias: Term | None,
    slides: Sequence[Slide],
    extras: Sequence[Size],
    groups: int,
) -> Term:
    """A convolution with the mirrored filter, of the input with zeros between its cells."""
    for axis, (slide, extra) in enumerate(zip(slides, extras, strict=True), 1):
        lines = x.moveaxis(axis, 0)
        spread = lines[:, None].pad([(0, 0), (0, slide.stride - 1), *[(0, 0)] * 4])
        spread = spread.reshape([slide.length * slide.stride, *lines.shape[1:]])
        length = (slide.length - 1) * slide.stride + 2 * slide.span - 1 + extra - slide.after
        spread = spread.pad([(slide.span - 1, slide.span + extra), *[(0, 0)] * 4])
        x = spread.cut(0, slide.before, length).moveaxis(0, axis)
    dilation = [each.dilation for each in slides]
    mirrored = filters[:, ::-1, ::-1, ::-1]
    return compute("conv3d", x, mirrored, bias=bias, dilation=dilation, groups=groups)
