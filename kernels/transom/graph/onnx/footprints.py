"""How convolutions and pools slide along the spatial axes, which follow batch and channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from transom.graph.onnx.context import Context
from transom.graph.onnx.model import Dequantized, Operand, Operator, require, sizes_of
from transom.graph.onnx.shapes import reshaped, transposed
from transom.graph.onnx.terms import Term
from transom.graph.sizes import Size, maximum, minimum

SLIDING: dict[str, Any] = {
    "auto_pad": "NOTSET",
    "kernel_shape": tuple,
    "pads": tuple,
    "strides": tuple,
    "dilations": tuple,
}


class Slide(NamedTuple):
    """A footprint's way along one axis of `length`. The defaults leave an axis of 1 alone."""

    length: Size = 1
    taps: Size = 1
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0
    overhangs: bool = False
    """A last footprint that passes the padding counts, if it starts before the padding does."""

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    @property
    def steps(self) -> Size:
        room = self.length + self.before + self.after - self.span
        if not self.overhangs:
            return room // self.stride + 1
        return minimum(room + self.stride - 1, self.length + self.before - 1) // self.stride + 1

    def places(self, graph: Term) -> Term:
        """[taps, steps]: the index under each tap, which may lie in the padding."""
        starts = graph.arange(self.steps) * self.stride - self.before
        return graph.arange(self.taps)[:, None] * self.dilation + starts

    def sharing(self, padding: Size, mode: str) -> Slide:
        """With this much padding in all, of which SAME_UPPER alone puts an odd cell last."""
        before = padding // 2 if mode == "SAME_UPPER" else padding - padding // 2
        return self._replace(before=before, after=padding - before)


def slides_of(operator: Operator, lengths: Sequence[Size], taps: Sequence[Size]) -> list[Slide]:
    attributes, rank = operator.attributes, len(lengths)
    mode = attributes.get("auto_pad", "NOTSET")
    require(mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "its auto_pad is unknown")
    strides, dilations = (attributes.get(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = (mode == "NOTSET" and attributes["pads"]) or (0,) * 2 * rank
    require(
        0 < rank == len(taps) == len(strides) == len(dilations) == len(pads) / 2,
        f"its footprint, strides, dilations or pads do not fit {rank} spatial axes",
    )
    require(min(*strides, *dilations) > 0, "its strides and dilations must be positive")
    overhangs = [mode == "NOTSET" and bool(attributes.get("ceil_mode"))] * rank
    slides = list(map(Slide, lengths, taps, strides, dilations, pads, pads[rank:], overhangs))
    if not mode.startswith("SAME"):
        return slides
    return [s.sharing(maximum(s.span - 1 - (s.length - 1) % s.stride, 0), mode) for s in slides]


def sliding_params(slides: Sequence[Slide]) -> dict[str, Any]:
    """The params `stride` and `padding`."""
    padding = [side for each in slides for side in (each.before, each.after)]
    return {"stride": [each.stride for each in slides], "padding": padding}


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def as_row(context: Context, x: Operand) -> Operand:
    """[N, C, L] as the image [N, C, 1, L]."""
    if isinstance(x, Dequantized):
        return Dequantized(*(each[:, :, None] for each in (x.stored, x.scale, x.zero_point)))
    batch, channels, length = sizes_of(x)
    row = reshaped(context, transposed(x, (0, 2, 1)), [batch, 1, length, channels])
    return transposed(row, (0, 3, 1, 2))


def from_row(context: Context, x: Operand) -> Operand:
    batch, channels, _, length = sizes_of(x)
    line = reshaped(context, transposed(x, (0, 2, 3, 1)), [batch, length, channels])
    return transposed(line, (0, 2, 1))
