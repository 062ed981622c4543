"""Converting between the formats of a picture or a video frame, which are views of its planes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.hints import Role
from transom.ops.indexing.movement import plain_copy
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.pipeline import Pipeline, Steps, Value
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import CONVENTION
from transom.ops.vision.color_planes import Conversion, ConvertPlanes
from transom.ops.vision.image import LAYOUT, OfImages

_CONVERT = ConvertPlanes()


class Format(NamedTuple):
    channels: int
    """Of the tensor that holds it."""
    is_yuv: bool = False
    is_swapped: bool = False
    """Blue comes before red, V before U, or chroma before the luma that it is packed with."""
    half_heights: int = 2
    """The tensor's height, in halves of the picture's."""
    block: tuple[int, int] = (1, 1)
    """The rows and columns that share their chroma."""


FORMATS = {
    "rgb": Format(3),
    "bgr": Format(3, is_swapped=True),
    "rgba": Format(4),
    "bgra": Format(4, is_swapped=True),
    "gray": Format(1),
    "yuyv": Format(2, is_yuv=True, block=(1, 2)),
    "uyvy": Format(2, is_yuv=True, is_swapped=True, block=(1, 2)),
    "nv12": Format(1, is_yuv=True, half_heights=3, block=(2, 2)),
    "nv21": Format(1, is_yuv=True, is_swapped=True, half_heights=3, block=(2, 2)),
    "iyuv": Format(1, is_yuv=True, half_heights=3, block=(2, 2)),
    "yuv444": Format(1, is_yuv=True, half_heights=6),
}
_TARGETS = tuple(name for name, each in FORMATS.items() if each.channels != 2)
_IYUV = "use iyuv, which is the same format"
_HINTS = {"i420": _IYUV, "yuv420p": _IYUV, "grey": "use gray", "l": "use gray"}
_PACKED = "only a source can be yuyv or uyvy; use nv12, nv21, iyuv or yuv444"


class Recoding(NamedTuple):
    source: str
    target: str
    planar: bool
    is_acl: bool


class ConvertColor(Pipeline[Recoding], OfImages[Recoding]):
    name = "convert_color"
    summary = "Converts among RGB, gray and the YUV formats of cameras and video."
    arithmetic = """
        | format | shape | holds |
        |---|---|---|
        | `rgb`, `bgr`; `rgba`, `bgra` | [H, W, 3]; [H, W, 4] | Alpha is kept, or becomes 255. |
        | `gray` | [H, W] | It is repeated into R, G and B. From YUV it is Y. |
        | `yuyv`, `uyvy` | [H, W, 2] | Two pixels as Y U Y V, or as U Y V Y. W is even. |
        | `nv12`, `nv21` | [3H/2, W] | Y, and then rows of U V or of V U. H and W are even. |
        | `iyuv` | [3H/2, W] | The planes Y, U and V, as in I420. H and W are even. |
        | `yuv444` | [3H, W] | The planes Y, U and V. |

        A batch has N in front, and always a channel axis. Gray does not go to YUV. With
        u = U - 128, v = V - 128, and `rs(s, n) = (s + 2^(n-1)) >> n`, BT.601 in video range is:

            gray = rs(9798 R + 19235 G + 3735 B, 15)
            Y = rs(269484 R + 528482 G + 102760 B, 20) + 16
            U = rs(-155188 R - 305135 G + 460324 B, 20) + 128
            V = rs(460324 R - 385875 G - 74448 B, 20) + 128
            y = 1220542 max(Y - 16, 0)
            R = rs(y + 1673527 v, 20);  G = rs(y - 852492 v - 409993 u, 20)
            B = rs(y + 2116026 u, 20)

        `convention=acl` is BT.709 in full range, in f32, and truncates:

            gray = Y = y = R * 0.2126 + G * 0.7152 + B * 0.0722
            U = (B - y) * 0.5389 + 128;  V = (R - y) * 0.635 + 128
            R = Y + v * 1.5748;  G = Y - (u * 0.1873 + v * 0.4681);  B = Y + u * 1.8556

        Colours outside the range of a byte saturate. Chroma is enlarged by repetition. From RGB, a
        2x2 block takes the chroma of its top left pixel. Under `acl`, and from other YUV, it takes
        `(a + b + 1) >> 1` across and then `(a + b) >> 1` down.
        """
    inputs = (Input("x", "A frame in the source's shape, or a batch.", role=Role.PIXELS),)
    params = (
        Choice("source", "The format of x.", tuple(FORMATS), _HINTS),
        Choice("target", "The output's.", _TARGETS, _HINTS | {"yuyv": _PACKED, "uyvy": _PACKED}),
        CONVENTION,
        LAYOUT,
    )
    types = (Types((DType.U8,), (DType.U8,)),)
    acl = Acl("NEColorConvert", "20.08", extensions=("bgr, bgra and more pairs.", "Batches."))
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[[255, 0, 0], [0, 255, 0], [0, 0, 255]]]}},
        "params": {"source": "rgb", "target": "gray"},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Recoding]:
        [x], names = inputs, (params["source"], params["target"])
        source, target = (FORMATS[name] for name in names)
        if names[0] == "gray" and target.is_yuv:
            raise InvalidParamsError(f"gray does not go to {names[1]}", "convert it to rgb first")
        stacked = f"give its planes one below the other, as [3H{'/2' * (source.block[0] - 1)}, W]"
        if x.rank == 1 and source.half_heights > 2:
            raise IncompatibleShapesError(f"{names[0]} cannot have shape {list(x.shape)}", stacked)
        self.image(x, params)
        planar = self.layout(inputs, params) == "chw"
        _, rows, width, channels = _channels_last(x.shape, planar)
        if channels != source.channels:
            fitting = [name for name, each in FORMATS.items() if each.channels == channels]
            if_planes = f"; if it is {names[0]}, {stacked}" * (source.half_heights > 2)
            raise IncompatibleShapesError(
                f"{names[0]} has {source.channels} channel{'s' * (source.channels > 1)}, "
                f"and shape {list(x.shape)} has {channels}",
                f"if x is {' or '.join(fitting)}, give that as source{if_planes}"
                if fitting
                else "give a frame as [H, W, C] or [H, W], and a batch as [N, H, W, C]",
            )
        height, spare = divmod(2 * rows, source.half_heights)
        if spare:
            raise IncompatibleShapesError(f"{names[0]} cannot have {rows} rows", stacked)
        for name, each in zip(names, (source, target), strict=True):
            if height % each.block[0] or width % each.block[1]:
                sides = "sides" if each.block[0] == 2 else "width"
                raise IncompatibleShapesError(
                    f"{name} needs even {sides}, and the picture is {height} by {width}",
                    "crop it by one pixel with slice",
                )
        shape = converted_shape(x.shape, *names, planar)
        return [outputs[0].resolve(shape)], Recoding(*names, planar, params["convention"] == "acl")

    def define(self, params: Recoding, steps: Steps) -> None:
        _Lowering(params, steps).define()

    def stack(self, call: Call[Recoding], count: int, shared: Sequence[bool]) -> Call[Recoding]:
        def batch(spec: TensorSpec) -> TensorSpec:
            n, rows, width, channels = _channels_last(spec.shape, call.params.planar)
            sides = (channels, rows, width) if call.params.planar else (rows, width, channels)
            return spec.with_shape((count * n, *sides))

        return replace(call, inputs=(batch(call.inputs[0]),), outputs=(batch(call.output),))

    def sample(self, draw: Sampler, types: Types) -> Request:
        name, target = draw.choice(tuple(FORMATS)), draw.choice(_TARGETS)
        target = "rgb" if name == "gray" and FORMATS[target].is_yuv else target
        source, batch = FORMATS[name], draw.choice((1, 1, 2, 3)) * draw.chance(0.97)
        down, across = map(max, source.block, FORMATS[target].block)
        pixels = draw.budget // (2 * max(batch, 1) * down * across)
        columns = draw.size(pixels // 2)
        rows = down * draw.size(pixels // columns) * source.half_heights // 2
        full = batch, rows, across * columns, source.channels
        shape: Shape = draw.choice(
            (full, full[1:], full[1:3] if source.channels == 1 else full[1:])
        )
        [shape], layout = self.sample_layout(draw, [shape])
        params = {"source": name, "target": target, "convention": draw.choice(CONVENTION.choices)}
        return Request({"x": draw.tensor(DType.U8, shape)}, params | {"layout": layout})


def converted_shape(shape: Sequence[Any], source: str, target: str, planar: bool) -> Shape:
    """The output's, in numbers or in a graph's open sizes."""
    n, rows, width, _ = _channels_last(shape, planar)
    old, new = FORMATS[source], FORMATS[target]
    if old.half_heights != new.half_heights:
        rows = rows * new.half_heights // old.half_heights
    sides = (new.channels, rows, width) if planar else (rows, width, new.channels)
    return (n, *sides) if len(shape) == 4 else sides if new.channels > 1 else (rows, width)


def _channels_last(shape: Sequence[Any], planar: bool) -> Shape:
    """N, H, W and C."""
    if len(shape) == 2:
        return (1, *shape, 1)
    n, a, b, c = (1, *shape)[-4:]
    return (n, b, c, a) if planar else (n, a, b, c)


class _Lowering:
    """Frames as planes [..., rows, columns, channels].

    A row of iyuv holds two rows of U or V, and may have a gap after it. So its planes are views
    only in strips of four rows of pixels. Where the height leaves two rows over, its chroma passes
    through dense scratch.
    """

    def __init__(self, params: Recoding, steps: Steps) -> None:
        self._params, self._steps, shape = params, steps, steps.operands[0].shape
        _, rows, self._width, _ = _channels_last(shape, params.planar)
        self._batch, self._height = shape[:-3], 2 * rows // FORMATS[params.source].half_heights
        self._in_strips = "iyuv" in (params.source, params.target) and self._height % 4 == 0
        self._rows = (self._height // 4, 4) if self._in_strips else (self._height,)

    def define(self) -> None:
        source, target, planar, is_acl = self._params
        x, out = (
            _moved_last(each, -3) if planar and len(each.shape) > 2 else each
            for each in self._steps.operands
        )
        inputs, outputs = [self._pixels(x, source)], [self._pixels(out, target)]
        if target == "gray" and (source == "gray" or FORMATS[source].is_yuv):
            at = int(source == "uyvy")
            self._copy(inputs[0].cut(-1, at, at + 1), outputs[0])
            return
        old, dense_old = self._below(x, source)
        new, dense_new = self._below(out, target)
        inputs += self._chroma(dense_old, source)
        outputs += self._chroma(dense_new, target)
        conversion = Conversion(FORMATS[source].is_swapped, FORMATS[target].is_swapped, is_acl)
        self._copy(old, dense_old)
        self._steps.run(_CONVERT, conversion, inputs, outputs)
        self._copy(dense_new, new)

    def _pixels(self, frames: Value, name: str) -> Value:
        """All but the planes of chroma."""
        above = frames.cut(len(self._batch), 0, self._height)
        return above.reshape((*self._batch, *self._rows, self._width, FORMATS[name].channels))

    def _below(self, frames: Value, name: str) -> tuple[Value, Value]:
        """The rows that hold chroma, and the same or else the scratch that stands in for them."""
        down = len(self._batch)
        below = frames.cut(down, self._height, frames.shape[down])
        needs_scratch = name == "iyuv" and not self._in_strips
        return below, self._steps.new(DType.U8, below.shape) if needs_scratch else below

    def _chroma(self, below: Value, name: str) -> list[Value]:
        """As one value with two channels, if the format has planes of it."""
        (*strips, height), each = self._rows, FORMATS[name]
        plane = *strips, height // each.block[0], self._width // each.block[1]
        if each.half_heights == 2:
            return []
        if name in ("nv12", "nv21"):
            return [below.reshape((*self._batch, *plane, 2))]
        return [_moved_last(below.reshape((*self._batch, 2, *plane)), len(self._batch))]

    def _copy(self, source: Value, target: Value) -> None:
        if source is not target:
            copy = plain_copy(source.spec)
            self._steps.run(copy.operation, copy.params, [source], [target])


def _moved_last(value: Value, axis: int) -> Value:
    axes = list(range(len(value.shape)))
    axes.append(axes.pop(axis))
    return value.transpose(*axes)
