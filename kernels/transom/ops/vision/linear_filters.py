"""Weighted sums of each pixel's neighbourhood: filter2d, blur and sobel."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.errors import InvalidParamsError, OutOfRangeError
from transom.expr import evaluation, maths64
from transom.ops.arithmetic import f32, fma, saturate
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.nn.sliding import MAX_STEP, pair
from transom.ops.operation import Call, Limit
from transom.ops.params import INT32_MAX, Boolean, Choice, Integer, Integers, Real
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import BORDER, CONVENTION, MAX_FOOTPRINT, VALUE, Border, Halo
from transom.ops.vision.filters import (
    EXAMPLE_X,
    Filter,
    Neighbourhoods,
    cells_of,
    footprint_of,
    sample_footprint,
    shifted,
)
from transom.ops.vision.image import LAYOUT, PIXEL_TYPES

U8, U16, S16, S32, F32 = DType.U8, DType.U16, DType.S16, DType.S32, DType.F32
Taps: TypeAlias = tuple[float, ...]

_TAP_SUM = 256
_BINOMIAL_TAPS = {1: (), 3: (64,), 5: (16, 64), 7: (8, 28, 56)}
"""Those before the centre."""
_LONGEST_WHOLE_GAUSSIAN = 9
"""Up to here OpenCV's floats take the integers' taps, unless a sigma is given."""


class Division(NamedTuple):
    """How a sum becomes a result, which then saturates."""

    rounding: Literal["nearest_even", "reciprocal", "floor"] = "nearest_even"
    """floor takes the sum as unsigned. A sum of floats is just divided."""
    divisor: int = 1
    bias: int = 0
    """Added before floor."""


@dataclass(frozen=True, eq=False, slots=True)
class Weighing(Neighbourhoods):
    division: Division
    down: Taps = ()
    across: Taps = ()
    """Their products are the weights, unless those are an input."""
    groups: tuple[int, int] = (1, 1)
    """A box of floats first sums groups of so many cells, down and across."""
    refuses_overflow: bool = False

    @property
    def slides(self) -> bool:
        """Whether the backends keep running sums of integers, in place of adding up each cell."""
        is_box = set(self.down + self.across) == {1} and self.division.rounding == "floor"
        height, width, stride = self.rows.size, self.columns.size, self.rows.stride
        return is_box and height + width > 10 * stride and height >= stride


def sums_floats(call: Call[Weighing]) -> bool:
    return any(spec.dtype.is_float for spec in call.inputs)


def border_across(call: Call[Weighing]) -> Border:
    """The border of the sums down the columns, whose integers are s32."""
    border, dtype = call.params.border, f32 if sums_floats(call) else np.int32
    column = [np.array([border.value], dtype)] * len(call.params.down)
    with np.errstate(all="ignore"):
        return border._replace(
            value=_weigh(column, np.array(call.params.down, dtype), call.params.groups[0]).item()
        )


class LinearFilter(Filter[Weighing]):
    fuses = True

    def filter(self, call: Call[Weighing], inputs: Sequence[HostArray], plane: Shape) -> HostArray:
        params, dtype = call.params, f32 if sums_floats(call) else np.int32
        x = inputs[0].astype(dtype)
        if params.down:
            rows = shifted(x, params.border, params.rows, -3, plane[0])
            sums = _weigh(rows, np.array(params.down, dtype), params.groups[0])
            columns = shifted(sums, border_across(call), params.columns, -2, plane[1])
            sums = _weigh(columns, np.array(params.across, dtype), params.groups[1])
        else:
            sums = _weigh(cells_of(x, params, plane), inputs[1].astype(dtype).ravel())
        return _divide(sums, params.division, call.output.dtype)

    def ops_per_element(self, call: Call[Weighing]) -> int:
        params = call.params
        if params.slides:
            return 8 + (params.rows.size + params.columns.size) // 8
        return 2 * (len(params.down + params.across) or call.inputs[1].size)


def _weigh(cells: Iterable[HostArray], weights: HostArray, group: int = 1) -> HostArray:
    if group > 1:  # the weights are all 1
        rest, (groups, singles) = iter(cells), divmod(len(weights), group)
        sums = (_weigh(itertools.islice(rest, group), weights[:group]) for _ in range(groups))
        return _weigh(itertools.chain(sums, rest), weights[: groups + singles])
    total: Any = 0
    for cell, weight in zip(cells, weights, strict=True):
        total = fma(cell, weight, total) if weights.dtype == f32 else total + cell * weight
    return np.asarray(total)


def _divide(sums: HostArray, division: Division, dtype: DType) -> HostArray:
    rounding, divisor, bias = division
    if sums.dtype == f32:
        quotients = sums / f32(divisor)
        if dtype.is_float:
            return quotients
        return saturate(np.rint(np.nan_to_num(quotients)), dtype)
    if rounding == "floor":
        return saturate((sums.view(np.uint32) + np.uint32(bias)) // np.uint32(divisor), dtype)
    if rounding == "reciprocal":
        return saturate(np.trunc(sums.astype(f32) * (f32(1) / f32(divisor))), dtype)
    return saturate(np.rint(sums / divisor), dtype)  # f64 is too fine to make a false tie


class _SumLimit(Limit):
    """No image whose pixels go up to `highest` may have a sum past s32."""

    def check(self, values: HostArray) -> HostArray:
        for signed in (values.clip(0), values.clip(None, 0)):
            if abs(total := int(signed.sum(dtype=np.int64))) * self.highest > INT32_MAX:
                raise OutOfRangeError(
                    f"{self.name} of one sign add up to {total:,}, so with pixels of up to "
                    f"{self.highest} a sum could overflow s32",
                    self.hint,
                )
        return np.empty(0, values.dtype)


class Filter2d(LinearFilter):
    name = "filter2d"
    summary = "A weighted sum of each pixel's neighbourhood, in each channel."
    arithmetic = """
        S is the sum of weight times pixel. The weights are not flipped, and K of them start
        `K // 2` before their pixel. For integers, with an exact quotient:

            out = sat(rne(S / divisor))
            acl, if divisor > 1:  out = sat(trunc(float(S) * (1 / float(divisor))))

        The default output is s32, and weights with which some image's S could pass that type are
        refused. Name an output, such as u8 for a picture, and S wraps at 32 bits and the result
        saturates.

        If x or the weights are f32, S is one fma chain from +0, by row and then by column, and
        the result is `S / float(divisor)` under either convention. An integer output is `sat(rne)`
        of that, and 0 for NaN.
        """
    inputs = (*Filter.inputs, Input("weights", f"[KH, KW], with sides up to {MAX_FOOTPRINT}."))
    params = (
        Integer("divisor", "Of each sum.", 1, default=1),
        BORDER,
        VALUE,
        CONVENTION,
        LAYOUT,
    )
    types = (
        *(Types((U8, weights), (out,)) for weights in (S32, S16) for out in (S32, U8, S16)),
        *(Types((U16, weights), (out,)) for weights in (S32, S16) for out in (S32, U16)),
        *(Types((x, F32), (out,)) for x in (U8, U16) for out in (F32, x)),
        *(Types((F32, weights), (F32,)) for weights in (F32, S32)),
    )
    acl = Acl(
        "NEConvolutionRectangle",
        "20.08",
        differences=("ACL's results are those of convention=acl.",),
        extensions=("Any size, channels, u16 and floats.",),
    )
    example = {
        "inputs": {
            "x": EXAMPLE_X,
            "weights": {"dtype": "s32", "data": [[0, -1, 0], [-1, 5, -1], [0, -1, 0]]},
        },
        "outputs": {"out": {"dtype": "u8"}},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Weighing]:
        (x, weights), [wanted], divisor = inputs, outputs, params["divisor"]
        planar, (rows, columns) = self.image(x, params).planar, footprint_of("weights", weights)
        border = Border.of(params["border"], params["value"], x.dtype)
        is_acl = params["convention"] == "acl" and divisor > 1
        division = Division("reciprocal" if is_acl else "nearest_even", divisor)
        refuses = wanted.is_default and wanted.dtype is S32
        resolved = Weighing(planar, rows, columns, border, division, refuses_overflow=refuses)
        return [wanted.resolve(x.shape)], resolved

    def limit(self, call: Call[Weighing]) -> Limit | None:
        if not call.params.refuses_overflow:
            return None
        hint = "scale the weights down, or give them as floats"
        return _SumLimit(1, "weights", call.inputs[0].dtype.bounds[1], hint)

    def sample(self, draw: Sampler, types: Types) -> Request:
        x, params = self.sample_pixels(draw, types.inputs[0])
        shape, dtype = tuple(sample_footprint(draw, 120)), types.inputs[1]
        weights = draw.tensor(dtype, shape, tame=draw.chance(0.9))
        if not dtype.is_float and draw.chance(0.8):
            most = draw.choice((1, 9, 250 // weights.size + 1, 200, 30_000))
            values = draw.random.integers(draw.choice((0, -most)), most, shape, endpoint=True)
            weights = Tensor(values, dtype)
        divisor = draw.choice((1, 1, 2, 16, 9, draw.size(70_000), draw.integer(1, INT32_MAX)))
        params |= {"divisor": divisor, "convention": draw.choice(("opencv", "opencv", "acl"))}
        return Request({"x": x, "weights": weights}, params, {"out": draw.output(types.outputs[0])})


class Blur(LinearFilter):
    name = "blur"
    summary = "A Gaussian or box blur of each channel, which can also shrink the image."
    arithmetic = """
        S is the sum of `ty[i] * tx[j]` times pixel, and D that of the weights alone:

            out = (S + D // 2) // D;  acl: S // D

        A box's taps are 1, and its time hardly depends on its size. Gaussian taps are symmetric and
        sum to 256, the centre taking the rest. Without a sigma, sizes 3, 5 and 7 start [64],
        [16, 64] and [8, 28, 56], and a larger n takes `sigma = 0.15 * n + 0.35`. In f64:

            g[i] = exp(-(i - n // 2)^2 / (2 * sigma^2))
            c[i] = rne(256 * (g[0] + ... + g[i]) / sum(g));  tap[i] = c[i] - c[i - 1]

        A sigma without a size gives the size `rne(6 * sigma + 1) | 1`. `stride` keeps every
        stride-th row and column from 0, or under acl from `(side - 1) % stride`; size=5 with
        stride=2 makes the next level of a pyramid.

        f32 takes an fma chain from +0 down each column, and another across those sums. Its Gaussian
        taps are `g / sum(g)`, or without a sigma and up to size 9 the integers' over 256. A box is
        then divided by D. Along a side of n >= 9 it first sums each whole group of `floor(sqrt(n))`
        cells, and the chain adds those sums and then the cells that remain.
        """
    params = (
        Choice("kind", "The weights.", ("gaussian", "box"), default="gaussian"),
        Integers(
            "size",
            "The window's odd [height, width], or one for both. By default 3, or as sigma needs.",
            1,
            MAX_FOOTPRINT,
            2,
            default=None,
        ),
        Real("sigma", "A Gaussian's standard deviation; 0 derives it from size.", default=0.0),
        Integer("stride", "Keep one row and column of so many.", 1, MAX_STEP, default=1),
        BORDER,
        VALUE,
        CONVENTION,
        LAYOUT,
    )
    types = tuple(Types((dtype,), (dtype,)) for dtype in PIXEL_TYPES)
    acl = Acl(
        "NEGaussian5x5",
        "20.08",
        differences=("ACL's results are those of convention=acl.",),
        extensions=("Any size, sigma and stride; channels, u16 and f32.",),
    )
    example = {"inputs": {"x": EXAMPLE_X}, "params": {"size": 3}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Weighing]:
        [x], stride, is_acl = inputs, params["stride"], params["convention"] == "acl"
        image, sizes, is_float = self.image(x, params), _blur_sizes(params), x.dtype.is_float
        rows, columns = (
            Halo(size, size // 2 - is_acl * ((side - 1) % stride), stride)
            for size, side in zip(sizes, image.plane, strict=True)
        )
        is_box = params["kind"] == "box"
        down, across = (
            (1,) * n if is_box else _gaussian(n, params["sigma"], is_float) for n in sizes
        )
        total = round(sum(down) * sum(across))
        division = Division("floor", total, 0 if is_acl else total // 2)
        if is_float:
            division = Division(divisor=total)
        border = Border.of(params["border"], params["value"], x.dtype)
        out = outputs[0].resolve(image.with_plane(*(-(-side // stride) for side in image.plane)))
        tall, wide = (math.isqrt(n) if is_float and is_box and n >= 9 else 1 for n in sizes)
        resolved = Weighing(
            image.planar, rows, columns, border, division, down, across, (tall, wide)
        )
        return [out], resolved

    def sample(self, draw: Sampler, types: Types) -> Request:
        x, params = self.sample_pixels(draw, types.inputs[0])
        params |= {
            "kind": draw.choice(("gaussian", "box")),
            "size": [side | 1 for side in sample_footprint(draw, 2000)],
            "stride": draw.choice((1, 1, 1, 2, 2, draw.size(9))),
            "convention": draw.choice(CONVENTION.choices),
        }
        if params["kind"] == "gaussian" and draw.chance(0.4):
            params["sigma"] = draw.choice((0.01, 0.5, 1.3, 4))
            params["size"] = draw.choice((params["size"], None))
        return Request({"x": x}, params)


def _blur_sizes(params: ParamValues) -> tuple[int, int]:
    sigma = params["sigma"]
    if sigma < 0:
        raise InvalidParamsError(f"sigma is {sigma:g}, below 0", "leave it out to follow size")
    if sigma and params["kind"] == "box":
        raise InvalidParamsError("a box has no sigma", "leave it out, or give kind=gaussian")
    if params["size"] is None:
        if (size := round(6 * sigma + 1) | 1 if sigma else 3) > MAX_FOOTPRINT:
            raise InvalidParamsError(
                f"sigma={sigma:g} needs a size above {MAX_FOOTPRINT}",
                f"give size={MAX_FOOTPRINT} to cut the tails off, or blur a smaller image",
            )
        return size, size
    sizes = pair("size", params["size"])
    if even := [size for size in sizes if size % 2 == 0]:
        raise InvalidParamsError(f"size must be odd, not {even[0]}", f"use {even[0] + 1}")
    return sizes


@functools.lru_cache(maxsize=256)
def _gaussian(size: int, sigma: float, is_float: bool) -> Taps:
    """Integer taps lose their common factor, so that their sums may fit fewer bits."""
    first: Sequence[int] | None = None if sigma else _BINOMIAL_TAPS.get(size)
    if first is None:
        exponents = -((np.arange(size) - size // 2) ** 2) / (2 * (sigma or 0.15 * size + 0.35) ** 2)
        bell = evaluation.apply(maths64.exp, exponents, output=DType.F64)
        running = bell.cumsum()
        if is_float and (sigma or size > _LONGEST_WHOLE_GAUSSIAN):
            return tuple((bell / running[-1]).astype(f32).tolist())
        steps = np.rint(_TAP_SUM * running[: size // 2] / running[-1]).astype(int)
        first = np.diff(steps, prepend=0).tolist()
    taps = (*first, _TAP_SUM - 2 * sum(first), *first[::-1])
    common = math.gcd(*taps)
    return tuple(tap / _TAP_SUM if is_float else tap // common for tap in taps)


class Sobel(LinearFilter):
    name = "sobel"
    summary = "A smoothed first or second derivative of each channel."
    arithmetic = """
        The sum of `t(dy)[i] * t(dx)[j]` times pixel. t(d) is the convolution of `size - 1 - d`
        copies of [1, 1] and d of [-1, 1]; size 1 counts as 3 where d > 0. With `scharr`,
        t(0) is [3, 10, 3].

        u8 gives s16, or s32 where a result might not fit that, as at size 7; a named s16
        saturates. f32 takes an fma chain from +0 down each column, and another across those sums.
        """
    params = (
        Integer("dx", "The order of the derivative along a row.", 0, 2, default=0),
        Integer("dy", "The order of the derivative down a column.", 0, 2, default=0),
        Integer("size", "The window's side: 1, 3, 5 or 7.", 1, 7, default=3),
        Boolean("scharr", "Scharr's weights, for one first derivative of size 3.", default=False),
        BORDER,
        VALUE,
        LAYOUT,
    )
    types = tuple(Types((x,), (out,)) for x, out in ((U8, S16), (U8, S32), (U16, S32), (F32, F32)))
    acl = Acl(
        "NESobel3x3",
        "20.08",
        differences=("A call gives one direction.",),
        extensions=("Second derivatives, channels, u16 and f32.",),
    )
    example = {"inputs": {"x": EXAMPLE_X}, "params": {"dx": 1}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Weighing]:
        [x], [wanted], size, orders = inputs, outputs, params["size"], (params["dy"], params["dx"])
        if not any(orders):
            raise InvalidParamsError("dx and dy are both 0", "give dx=1 or dy=1")
        if size % 2 == 0:
            raise InvalidParamsError(f"size must be 1, 3, 5 or 7, not {size}")
        if params["scharr"] and (sum(orders), size) != (1, 3):
            raise InvalidParamsError(
                "scharr is a first derivative of size 3", "give dx=1 or dy=1, and leave size out"
            )
        down, across = (derivative_taps(order, size, params["scharr"]) for order in orders)
        # The weights sum to 0, so half of their magnitude has each sign.
        largest = sum(map(abs, down)) * sum(map(abs, across)) // 2 * U8.bounds[1]
        if wanted.is_default and wanted.dtype is S16 and largest > S16.bounds[1]:
            wanted = wanted._replace(dtype=S32)
        planar, halos = self.image(x, params).planar, (Halo.centred(len(t)) for t in (down, across))
        border = Border.of(params["border"], params["value"], x.dtype)
        rows, columns = halos
        resolved = Weighing(planar, rows, columns, border, Division(), down, across)
        return [wanted.resolve(x.shape)], resolved

    def sample(self, draw: Sampler, types: Types) -> Request:
        x, params = self.sample_pixels(draw, types.inputs[0])
        dx, dy = draw.choice(((1, 0), (0, 1), divmod(draw.integer(1, 8), 3)))
        size = draw.choice((1, 3, 3, 5, 7))
        scharr = (dx + dy, size) == (1, 3) and draw.chance(0.5)
        params |= {"dx": dx, "dy": dy, "size": size, "scharr": scharr}
        return Request({"x": x}, params, {"out": draw.output(types.outputs[0])})


@functools.cache
def derivative_taps(order: int, size: int, scharr: bool = False) -> Taps:
    if scharr and not order:
        return 3, 10, 3
    sums = max(size, 3 if order else 1) - 1 - order
    factors: list[Any] = [[1], *[[1, 1]] * sums, *[[-1, 1]] * order]
    return tuple(np.asarray(functools.reduce(np.convolve, factors)).tolist())
