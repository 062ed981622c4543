"""Letting a product do the element-wise f32 steps that follow it, which changes no bit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Box, TensorSpec
from transom.core.window import broadcast_source
from transom.ops.elementwise.activation import Activation
from transom.ops.elementwise.binary import Add
from transom.ops.linalg.gemm import Gemm
from transom.ops.linalg.gemmlowp import Gemmlowp
from transom.ops.linalg.output_stage import FloatStage, Stage
from transom.ops.nn.convolution import Conv2d, Convolution, DepthwiseConv2d
from transom.ops.operation import Call, Operation, Window


class Epilogue(NamedTuple):
    """What follows a product's bias, in this order. An addend is the last input."""

    has_addend: bool = False
    low: float = -math.inf
    high: float = math.inf
    activation: str = "none"
    vectors: tuple[TensorSpec, ...] = ()
    """For integer sums, in place of all that: further inputs, a factor and then perhaps a term."""


NO_EPILOGUE = Epilogue()


class Fused(NamedTuple):
    product: Call[Any]
    epilogue: Epilogue


class FusedProduct(Operation[Fused]):
    """Only the cpu's own programs hold it, so it has no definition but the steps it replaces."""

    name = "fused_product"

    def reference(self, call: Call[Fused], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        raise NotImplementedError

    def ops(self, call: Call[Fused]) -> int:
        product = call.params.product
        return product.operation.ops(product)

    def window_axes(self, call: Call[Fused]) -> Sequence[int]:
        product = call.params.product
        return product.operation.window_axes(product)

    def window(self, call: Call[Fused], box: Box) -> Window:
        product, epilogue = call.params
        piece, inputs, _ = product.operation.window(product, box)
        addend = (call.part(len(inputs), box),) * epilogue.has_addend
        boxes = [broadcast_source(box, spec.shape) for spec in epilogue.vectors]
        parts = tuple(itertools.starmap(call.part, enumerate(boxes, len(inputs))))
        vectors = tuple(map(TensorSpec.select, epilogue.vectors, boxes))
        out = call.part(len(call.inputs), box)
        fused = fused_call(piece, epilogue._replace(vectors=vectors))
        return Window(fused, inputs + addend + parts, (out,))


_FUSED_PRODUCT = FusedProduct()
_CONVERSION = np.array([1, -0.0], np.float32).tobytes()


def fused_call(product: Call[Any], epilogue: Epilogue) -> Call[Fused]:
    inputs = product.inputs + product.outputs * epilogue.has_addend + epilogue.vectors
    return Call(_FUSED_PRODUCT, inputs, product.outputs, Fused(product, epilogue))


def join(call: Call[Any], follower: Call[Any], position: int, is_dense: bool) -> Call[Any] | None:
    """As `Device.join`."""
    if _adds_bias(call, follower, position):
        return replace(call, inputs=(*call.inputs, follower.inputs[1 - position]))
    product, epilogue = call.params if call.operation is _FUSED_PRODUCT else (call, NO_EPILOGUE)
    if type(product.operation) in (Gemmlowp, Conv2d) and _only_converts(product.params.stage):
        return _join_vector(product, epilogue, follower, position)
    if (
        type(product.operation) not in (Gemm, Conv2d, DepthwiseConv2d)
        or product.inputs[0].dtype is not DType.F32
        or any(spec != call.output for spec in follower.inputs + follower.outputs)
    ):
        return None
    params = product.params
    clamps: list[Epilogue | Convolution] = (
        [epilogue, params] if isinstance(params, Convolution) else [epilogue]
    )
    is_clamped = any((each.low, each.high) != (-math.inf, math.inf) for each in clamps)
    step = follower.params
    if epilogue.activation != "none":
        return None
    if isinstance(follower.operation, Add) and not (is_clamped or epilogue.has_addend):
        epilogue = epilogue._replace(has_addend=True)
    elif not isinstance(step, Activation):
        return None
    elif step.function == "clamp" and not is_clamped:
        epilogue = epilogue._replace(low=step.low, high=step.high)
    elif step.function == "sigmoid" or (step.function == "silu" and step.alpha == 1):
        epilogue = epilogue._replace(activation=step.function)
    else:
        return None
    if epilogue.has_addend and not is_dense:
        return None  # the loops find both by the same strides
    return fused_call(product, epilogue)


def _adds_bias(call: Call[Any], follower: Call[Any], position: int) -> bool:
    if type(call.operation) is not Gemm or call.has(2) or not isinstance(follower.operation, Add):
        return False
    is_f32 = all(spec.dtype is DType.F32 for spec in call.operands + follower.operands)
    return is_f32 and follower.inputs[1 - position].shape == call.output.shape[-1:]


def _only_converts(stage: Stage | None) -> bool:
    """Whether it is `float(sum) * 1 + -0`, as after dynamic quantization."""
    return isinstance(stage, FloatStage) and stage.table().tobytes() == _CONVERSION


def _join_vector(
    product: Call[Any], epilogue: Epilogue, follower: Call[Any], position: int
) -> Call[Fused] | None:
    """The stage takes over a product with a value for each column, and then a sum with one."""
    if (follower.operation.name, len(epilogue.vectors)) not in (("multiply", 0), ("add", 1)):
        return None
    out, vector = product.output, follower.inputs[1 - position]
    if follower.output != out or out.dtype is not DType.F32:
        return None
    if vector.dtype is not DType.F32 or math.prod(vector.shape[:-1]) != 1:
        return None
    return fused_call(product, epilogue._replace(vectors=(*epilogue.vectors, vector)))
