"""Letting an f32 product do the element-wise steps that follow it, which changes no bit."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from transom.core.dtypes import DType, HostArray
from transom.core.spec import Box
from transom.core.window import Part
from transom.ops.elementwise.activation import Activation
from transom.ops.linalg.gemm import Gemm
from transom.ops.nn.convolution import Conv2d, Convolution, DepthwiseConv2d
from transom.ops.operation import Call, Operation, Program, Window


class Epilogue(NamedTuple):
    """What follows a product's bias, in this order. An addend is the last input."""

    has_addend: bool = False
    low: float = -math.inf
    high: float = math.inf
    activation: str = "none"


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
        out = call.part(len(call.inputs), box)
        return Window(fused_call(piece, epilogue), inputs + addend, (out,))


_FUSED_PRODUCT = FusedProduct()


def fused_call(product: Call[Any], epilogue: Epilogue) -> Call[Fused]:
    inputs = product.inputs + product.outputs * epilogue.has_addend
    return Call(_FUSED_PRODUCT, inputs, product.outputs, Fused(product, epilogue))


def fuse(call: Call[Any], program: Program) -> Program:
    """The program, with each product doing what it can of the phases after it."""
    first_scratch = len(call.inputs) + len(call.outputs)
    windows = (window for phase in program.phases for window in phase)
    uses = Counter(part.operand for each in windows for part in each.inputs + each.outputs)
    phases: list[tuple[Window, ...]] = []
    kept = []
    for index, phase in enumerate(program.phases):
        if phases and len(phases[-1]) == len(phase) == 1 and len(phases[-1][0].outputs) == 1:
            [between] = phases[-1][0].outputs
            is_private = between.operand >= first_scratch and uses[between.operand] == 2
            if is_private and (joined := _join(phases[-1][0], phase[0], first_scratch)):
                phases[-1] = (joined,)
                continue
        phases.append(phase)
        kept.append(index)
    labels = tuple(program.labels[index] for index in kept) if program.labels else ()
    return replace(program, phases=tuple(phases), labels=labels)


def _join(first: Window, second: Window, first_scratch: int) -> Window | None:
    """One window for both, if the first is a product whose result only the second reads."""
    call, follower, [between] = first.call, second.call, first.outputs
    product, epilogue = call.params if call.operation is _FUSED_PRODUCT else (call, NO_EPILOGUE)
    if (
        type(product.operation) not in (Gemm, Conv2d, DepthwiseConv2d)
        or product.inputs[0].dtype is not DType.F32
        or between not in second.inputs
        or any(spec != call.output for spec in follower.inputs + follower.outputs)
    ):
        return None
    params, inputs = product.params, first.inputs
    bounds = (params.low, params.high) if isinstance(params, Convolution) else epilogue[1:3]
    is_clamped = {bounds, epilogue[1:3]} != {(-math.inf, math.inf)}
    step = follower.params
    if epilogue.activation != "none":
        return None
    if follower.operation.name == "add" and not (is_clamped or epilogue.has_addend):
        inputs += tuple(part for part in second.inputs if part != between)
        epilogue = epilogue._replace(has_addend=True)
    elif not isinstance(step, Activation):
        return None
    elif step.function == "clamp" and not is_clamped:
        epilogue = epilogue._replace(low=step.low, high=step.high)
    elif step.function == "sigmoid" or (step.function == "silu" and step.alpha == 1):
        epilogue = epilogue._replace(activation=step.function)
    else:
        return None
    if epilogue.has_addend and not _are_dense((inputs[-1], *second.outputs), first_scratch):
        return None  # the loops find both by the same strides
    return Window(fused_call(product, epilogue), inputs, second.outputs)


def _are_dense(parts: Sequence[Part], first_scratch: int) -> bool:
    return all(part.operand >= first_scratch and not part.steps for part in parts)
