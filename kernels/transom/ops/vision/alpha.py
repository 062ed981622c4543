"""Weighing colours by their alpha around a resize, so that hidden ones do not show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from transom.core.dtypes import DType
from transom.core.spec import Box, Shape, TensorSpec
from transom.expr.formula import Formula
from transom.expr.language import Expr, array, equal, where
from transom.ops.elementwise.base import Map
from transom.ops.operation import Call, Program
from transom.ops.pipeline import Steps, Value
from transom.ops.vision.image import Geometry

_OPAQUE = 255


@dataclass(frozen=True, eq=False, slots=True)
class WithAlpha:
    """The resolved params of a call that does `plain` on colours that are multiplied by alpha."""

    plain: Geometry[Any]

    def source(self, x: Shape, box: Box) -> tuple[Box, Self]:
        source, plain = self.plain.source(x, box)
        return source, replace(self, plain=plain)


class _Scaling(NamedTuple):
    axis: int
    """Of the channels, from the end."""
    divides: bool


class _ScaleColours(Map[_Scaling]):
    """Pixels and their alpha -> the colours times alpha or over it, and alpha as it was."""

    name = "scale_colours"

    def formula(self, call: Call[_Scaling], inputs: Sequence[Expr]) -> Expr:
        axis, divides = call.params
        last_is_opaque = np.zeros((call.output.shape[axis], *[1] * (-1 - axis)), np.uint8)
        last_is_opaque[-1] = _OPAQUE
        x, alpha = inputs[0].to(DType.F32), inputs[1] | array(last_is_opaque)
        if not divides:
            return (x * alpha.to(DType.F32) * (1 / _OPAQUE)).round_to(DType.U8)
        return (x * _OPAQUE / where(equal(alpha, 0), _OPAQUE, alpha).to(DType.F32)).to(DType.U8)

    def window_axes(self, call: Call[_Scaling]) -> Sequence[int]:
        return other_axes(call.output, call.params.axis)


_SCALE = _ScaleColours()


def channel_axis(planar: bool) -> int:
    return -3 if planar else -1


def other_axes(spec: TensorSpec, axis: int) -> list[int]:
    return [each for each in range(spec.rank) if each != spec.rank + axis]


def lower(call: Call[Any]) -> Program:
    """Of a call whose params are `WithAlpha`."""
    steps, axis = Steps(call), channel_axis(call.params.plain.planar)
    x, out = steps.operands
    before, after = (steps.new(DType.U8, each.shape) for each in (x, out))

    def scale(pixels: Value, target: Value, *, divides: bool) -> None:
        alpha = pixels.cut(axis, x.shape[axis] - 1, x.shape[axis])
        steps.run(_SCALE, _Scaling(axis, divides), [pixels, alpha], [target])

    scale(x, before, divides=False)
    steps.run(call.operation, call.params.plain, [before], [after])
    scale(after, out, divides=True)
    return steps.program()


def formulas() -> Iterator[Formula]:
    pixel = TensorSpec(DType.U8, (1,))
    for divides in (False, True):
        yield _SCALE.trace(Call(_SCALE, (pixel, pixel), (pixel,), _Scaling(-1, divides)))
