"""The resize kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.expr.formula import Formula
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.nn.sliding import pair
from transom.ops.operation import Call, Program
from transom.ops.params import INT32_MAX, Boolean, Choice
from transom.ops.quantization import Q8
from transom.ops.sampling import Sampler
from transom.ops.vision import alpha, separable
from transom.ops.vision.alpha import WithAlpha
from transom.ops.vision.image import LAYOUT, MAX_SIDE, SIZE, Geometry, Image
from transom.ops.vision.resample import Resample, Resampling, Taps
from transom.ops.vision.separable import Filter, Filtering

_LONGEST_F32_SIDE = 1 << 14
"""Further along, a position in f32 can be off by enough to move a byte by half a step."""
_FILTERS = ("bicubic", "lanczos", "box", "area")


class Resize(Resample):
    """Its resolved params are a `Resampling` or a `Filtering`, or `WithAlpha` of one."""

    name = "resize"
    summary = "Resizes an image. To shrink a picture, give antialias, lanczos or area."
    arithmetic = """
        Nearest and plain bilinear read at most four pixels, so they lose thin lines when shrinking.
        Every other choice is a filter, which reads all that an output covers. Each channel is
        resized by itself, so a picture with transparency needs `alpha=true`.

        **Sizes.** `within` and `cover` scale both sides by the least or the greatest of out / in,
        and round half up to at least 1. `crop` keeps `size` of what `cover` gives, from
        (side - size) // 2 on.

        **Nearest and bilinear.** Per axis, with h = 0.5 for `center` and 0 for `top_left`, k = 1 if
        `align_corners` and out > 1 and else 0, and r = (in - k) / (out - k), output index i reads:

            nearest:   index floor((i + h) * r), or rha(i * r) with align_corners; both exact
            bilinear:  p = fma(i, r, h * (r - 1));  j = floor(p);  w1 = p - j;  w0 = 1 - w1
                       indices j and j + 1, each clamped into the image
            v = x00 * (wy0 * wx0) + x01 * (wy0 * wx1) + x10 * (wy1 * wx0) + x11 * (wy1 * wx1)

        For bilinear, r and p are f32; on an input side over 16,384 they are exact. A tap of weight
        0 adds nothing, even if it is infinite or NaN, and finite taps give a finite result.
        Integer types interpolate their stored values, give `sat(rha(v))` and keep any quantization.

        **Filters** take sides of up to 262,144. With r = in / out and s = max(r, 1), input j has a
        weight in f64, and an output's weights are divided by their sum:

            t = (j + 0.5 - (i + 0.5) * r) / s;  a = |t|
            box:       1 if -0.5 < t <= 0.5           bilinear:  1 - a if a < 1
            lanczos:   sinc(t) * sinc(t / 3) if a < 3
            bicubic:   (1.5 a - 2.5) a^2 + 1 if a < 1, or -0.5 (((a - 5) a + 8) a - 4) if a < 2

        On u8 these give Pillow's bytes: a weight is `rha(w * 2^22)`, and each pass rounds its sums
        half up and saturates them. The pass across comes first, unless H - OH > max(2 (W - OW), 0).

        `area` only shrinks, and is OpenCV's INTER_AREA: input j weighs the share of the output that
        it fills, or nothing if at most a thousandth of it lies there. On u8 with whole ratios, a
        cell of n <= 2^23 pixels with the sum S gives `rne(float(S) * (1 / float(n)))`, but one of
        2x2 gives `(S + 2) >> 2`.

        All else rounds the weights to f32, and sums the products in f32 from +0 by rising j, across
        and then down. Integer types give `sat(rne(v))`. Bicubic and lanczos overshoot at edges, and
        f32 keeps that.

        **Alpha.** With `alpha=true`, the last of 2 or 4 channels of u8 is an opacity a. As in
        Pillow, each colour c first becomes `rne(c * a / 255)`, and after the resize
        `sat(255 * c // a)` unless a is 0. Nearest, which mixes no pixels, skips both steps.
        """
    params = (
        SIZE,
        Choice(
            "interpolation",
            "How to sample. The last four imply antialias.",
            ("bilinear", "nearest", *_FILTERS),
            {"cubic": "use bicubic", "linear": "use bilinear"},
            default="bilinear",
        ),
        Choice("sampling", "Where a pixel's value lies.", ("center", "top_left"), default="center"),
        Boolean("align_corners", "Map corners onto corners; needs top_left.", default=False),
        LAYOUT,
        Boolean("antialias", "Filter when shrinking, so that thin lines survive.", default=False),
        Choice(
            "fit",
            "All but stretch keep the aspect: the largest image within size, the smallest that "
            "covers it, or that one cropped to size about its centre.",
            ("stretch", "within", "cover", "crop"),
            {"contain": "use fit=within", "inside": "use fit=within", "fill": "use fit=stretch"},
            default="stretch",
        ),
        Boolean(
            "alpha",
            "The last channel is opacity: keep the colours of clear pixels out of the edges.",
            default=False,
        ),
    )
    types = tuple(Types((dtype,), (dtype,)) for dtype in (DType.U8, DType.U16, DType.F32, *Q8))
    acl = Acl(
        "NEScale",
        "24.11",
        differences=(
            "The border is always replicated.",
            "f32 finds its positions as the 8-bit types do, which can change a last bit.",
            "nearest finds its indices in integers; ACL's f32 can land on a neighbour.",
            "area averages just an output's own cell, where ACL's AREA reads past it.",
        ),
        extensions=("Images without a batch or channel axis.", "The filters, fit and alpha."),
    )
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[0, 100], [200, 255]]}},
        "params": {"size": [3, 4]},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Any]:
        x, size = inputs[0], pair("size", params["size"])
        image = self.image(x, params)
        plane = image.plane
        if not all(0 < side <= INT32_MAX for side in plane):
            raise IncompatibleShapesError(
                f"a {plane[0]}x{plane[1]} image cannot be resized",
                "height and width must be from 1 to 2^31 - 1",
            )
        if params["align_corners"] and params["sampling"] != "top_left":
            raise InvalidParamsError(
                "align_corners does not go with center sampling", "add sampling=top_left"
            )
        whole = fitted(plane, size, params["fit"])
        kept = size if params["fit"] == "crop" else whole
        if max(kept) > MAX_SIDE or max(whole) > INT32_MAX:
            raise IncompatibleShapesError(
                f"to cover {size[0]}x{size[1]}, a {plane[0]}x{plane[1]} image would become "
                f"{whole[0]}x{whole[1]}",
                "use fit=within, or slice its longer side first",
            )
        out = outputs[0].resolve_unchanged(image.with_plane(*kept), x)
        rows, columns = (
            Filter(params["interpolation"], old, new, range((new - n) // 2, (new + n) // 2))
            for old, new, n in zip(plane, whole, kept, strict=True)
        )
        if params["alpha"] and not _may_have_alpha(x, image):
            raise InvalidParamsError(
                f"alpha needs u8 with 2 or 4 channels, and x is {x.dtype} {list(x.shape)}",
                "leave alpha out for a picture that has none",
            )
        plain = _geometry(image, x.dtype, rows, columns, params)
        return [out], WithAlpha(plain) if params["alpha"] and rows.kind != "nearest" else plain

    def lower(self, call: Call[Any]) -> Program | None:
        return alpha.lower(call) if isinstance(call.params, WithAlpha) else super().lower(call)

    def window_axes(self, call: Call[Any]) -> Sequence[int]:
        if isinstance(call.params, WithAlpha):
            return alpha.other_axes(call.output, alpha.channel_axis(call.params.plain.planar))
        return super().window_axes(call)

    def formulas(self) -> Iterator[Formula]:
        return alpha.formulas()

    def reference(self, call: Call[Any], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        if isinstance(call.params, WithAlpha):
            return alpha.lower(call).reference(call, inputs)
        if isinstance(call.params, Filtering):
            return [separable.reference(call, inputs[0])]
        return super().reference(call, inputs)

    def ops(self, call: Call[Any]) -> int:
        if isinstance(call.params, WithAlpha):
            return 16 * call.nbytes + self.ops(replace(call, params=call.params.plain))
        if isinstance(call.params, Filtering):
            return separable.operations(call)
        return super().ops(call)

    def table_bytes(self, call: Call[Any]) -> int:
        if isinstance(call.params, WithAlpha):
            return self.table_bytes(replace(call, params=call.params.plain))
        if isinstance(call.params, Filtering):
            return call.params.table_bytes
        return super().table_bytes(call)

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        x, plane = draw.tensor(types.inputs[0], image.shape), image.plane
        most = math.isqrt(2 * draw.budget // max(x.size // math.prod(plane), 1))
        size = [draw.choice((2 * side, -(-side // 2), draw.size(most))) for side in plane]
        kind = draw.choice(("bilinear", "bilinear", "bilinear", "nearest", "area", *_FILTERS))
        if kind == "area":
            divisors = [[n for n in range(1, side + 1) if side % n == 0] for side in plane]
            size = list(map(draw.choice, divisors) if draw.chance(0.5) else map(min, size, plane))
        antialias = kind == "bilinear" and draw.chance(0.3)
        sampling = (
            "center" if antialias or kind in _FILTERS else draw.choice(("center", "top_left"))
        )
        params |= {
            "size": size,
            "interpolation": kind,
            "sampling": sampling,
            "align_corners": sampling == "top_left" and draw.chance(0.5),
            "antialias": antialias,
            "fit": draw.choice(("stretch", "stretch", "stretch", "within", "crop")),
            "alpha": _may_have_alpha(x.spec, image) and draw.chance(0.5),
        }
        return Request({"x": x}, params)


def fitted(
    plane: Sequence[Any],
    size: Sequence[Any],
    fit: str,
    least: Callable[[Any, Any], Any] = min,
    greatest: Callable[[Any, Any], Any] = max,
) -> Sequence[Any]:
    """The height and width before any cropping: of numbers, or of a graph's open sizes."""
    if fit == "stretch":
        return size
    choose = least if fit == "within" else greatest
    return [
        choose(size[a], greatest((2 * plane[a] * size[b] + plane[b]) // (2 * plane[b]), 1))
        for a, b in ((0, 1), (1, 0))
    ]


def _geometry(
    image: Image, dtype: DType, rows: Filter, columns: Filter, params: ParamValues
) -> Geometry[Any]:
    if params["antialias"] or rows.kind in _FILTERS:
        _check_filters(rows, columns, params)
        halves = rows.kind == "area" and image.plane == (2 * rows.new, 2 * columns.new)
        if not (halves and dtype is DType.U8):  # else bilinear gives just the same
            return separable.filtering(image.planar, rows, columns, dtype)
    taps = _taps(rows, params), _taps(columns, params)
    return Resampling(image.planar, *taps, rows.kind != "nearest")


def _may_have_alpha(x: TensorSpec, image: Image) -> bool:
    channels = x.shape[alpha.channel_axis(image.planar)] if x.rank > 2 else 1
    return x.dtype is DType.U8 and channels in (2, 4)


def _check_filters(rows: Filter, columns: Filter, params: ParamValues) -> None:
    if rows.kind == "nearest":
        raise InvalidParamsError(
            "nearest cannot antialias", "use interpolation=box, or leave antialias out"
        )
    if params["sampling"] != "center":
        raise InvalidParamsError(
            f"{rows.kind if rows.kind in _FILTERS else 'antialias'} needs center sampling",
            "leave sampling and align_corners out",
        )
    if max(rows.old, columns.old) > MAX_SIDE:
        raise IncompatibleShapesError(
            f"a {rows.old}x{columns.old} image is too long to filter: the limit is {MAX_SIDE:,}",
            "shrink it with pool2d first",
        )
    if rows.kind == "area" and (rows.new > rows.old or columns.new > columns.old):
        raise IncompatibleShapesError(
            f"area cannot enlarge {rows.old}x{columns.old} to {rows.new}x{columns.new}",
            "use interpolation=box, or bilinear with antialias=true",
        )


def _taps(axis: Filter, params: ParamValues) -> Taps:
    old, new = axis.old, axis.new
    halves, corner = int(params["sampling"] == "center"), int(params["align_corners"] and new > 1)
    source, target = old - corner, new - corner
    index = np.arange(axis.outputs.start, axis.outputs.stop, dtype=np.int64)
    scaled, unit = (2 * index + halves) * source, 2 * target  # (i + h) * r, as a fraction
    if params["interpolation"] == "nearest":
        return Taps.at((scaled + corner * target) // unit, old)
    if old > _LONGEST_F32_SIDE or new > MAX_SIDE:
        floor, rest = np.divmod(scaled - halves * target, unit)
        return Taps.at(floor, old, rest / unit)
    ratio = f32(source) / f32(target)
    position = arithmetic.fma(index.astype(f32), ratio, f32(halves / 2) * (ratio - f32(1)))
    floor = np.floor(position)
    return Taps.at(floor.astype(np.int64), old, position - floor)
