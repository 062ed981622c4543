"""The pool2d kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.errors import InvalidParamsError
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, parameter, rint
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.linalg.gemm import sum_tolerance
from transom.ops.nn.sliding import MAX_STEP, PADDING, ImageKernel, Sliding, slidings
from transom.ops.operation import Call, Tolerance, Window
from transom.ops.params import Boolean, Choice, Integers
from transom.ops.quantization import Q8
from transom.ops.rounding import ROUNDING
from transom.ops.sampling import Sampler


@dataclass(frozen=True, slots=True)
class Pooling:
    """Every footprint holds a cell of the image. It may be far larger, so visit only those cells.

    n is 1 for max. An average's is the product over both axes of `counts`. An 8-bit result is

        sat(rne(float(T) * (ratio * (1 / float(n))) + offset))

    where T is the largest stored value, or the sum of the image's cells plus the input's zero point
    for each other cell of the n; past n = 2^23 it needs 64 bits. With equal quantization, and for
    u8, ratio is 1 and offset 0. An 8-bit average that `divides` is ONNX's instead:

        sat(rne(float(T - n * z) * ratio / float(n)) + zo)

    The order of a float sum may depend on the two sizes only.
    """

    op: str
    rows: Sliding
    columns: Sliding
    exclude_padding: bool
    ratio: float
    offset: float
    divides: bool


class Pool2d(ImageKernel[Pooling]):
    name = "pool2d"
    summary = "The maximum or the average of each footprint of an image."
    arithmetic = """
        OH = floor((H + top + bottom - size) / stride) + 1, and OW likewise. `ceil_mode` rounds up
        instead, but drops a footprint that would start past the image. Every footprint must hold a
        cell of the image.

        Padding never wins a maximum; a NaN does, and -0 is below +0. An average divides by n, the
        number of the footprint's cells inside the image, or inside the padded image if
        `exclude_padding` is false. In f32 it is within (n + 2) * 2^-23 of the largest average
        magnitude. For 8 bits, T is the largest q with n = 1, or the sum of the n cells with
        padding counted as z:

            r = s / so
            out = sat(rne(float(T) * (r * (1 / n)) + (zo - z * r)))

        With `rounding=onnx` an average is `sat(rne(float(T - n * z) * r / n) + zo)`.
        """
    inputs = (Input("x", "[N, H, W, C], [H, W, C] or [H, W]."),)
    params = (
        Choice("op", "What to take of each footprint.", ("max", "average")),
        Integers(
            "size", "[height, width]; by default the whole plane.", 1, longest=2, default=None
        ),
        Integers(
            "stride", "[vertical, horizontal]; by default size.", 1, MAX_STEP, 2, default=None
        ),
        PADDING,
        Boolean("exclude_padding", "An average does not count padding.", default=True),
        Boolean(
            "ceil_mode", "Keep a last footprint that overhangs the padded image.", default=False
        ),
        ROUNDING,
    )
    types = (
        Types((DType.F32,), (DType.F32,), "exact", {"op": ("max",)}),
        Types((DType.F32,), (DType.F32,), "bounded", {"op": ("average",)}),
        *(Types((t,), (t,), "exact", {"op": ("max", "average")}) for t in (DType.U8, *Q8)),
    )
    acl = Acl(
        "NEPoolingLayer",
        "24.11",
        differences=(
            "Changing the quantization keeps the fraction of z * r, which ACL truncates.",
            "A quantized average counts padding as real zero.",
            "ceil_mode drops a footprint that lies wholly outside the image.",
        ),
        extensions=("u8.", "Images without a batch or channel axis."),
    )
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[1, 2, 3, 4], [5, 6, 7, 8]]}},
        "params": {"op": "max", "size": 2},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Pooling]:
        x = inputs[0]
        plane = self.image_shape(x)[1:3]
        size = [max(side, 1) for side in plane] if params["size"] is None else params["size"]
        stride = size if params["stride"] is None else params["stride"]
        rows, columns = slidings(size, stride, (1,), params["padding"])
        height = _positions(rows, plane[0], params["ceil_mode"])
        width = _positions(columns, plane[1], params["ceil_mode"])
        out = outputs[0].resolve(self.with_plane(x, height, width), default=x)
        factors = _requantization(x, out)
        divides = (params["op"], params["rounding"]) == ("average", "onnx") and not x.dtype.is_float
        return [out], Pooling(
            params["op"], rows, columns, params["exclude_padding"], *factors, divides
        )

    def reference(self, call: Call[Pooling], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, spec, out = call.params, call.inputs[0], call.output
        x = inputs[0].reshape(self.image_shape(spec))
        shape = self.image_shape(out)
        if params.op == "max" and spec.dtype.is_float:
            return [_float_maximum(x, params, shape).reshape(out.shape)]
        if params.op == "max":
            totals, cells = _fold(np.maximum, x, params, shape), np.ones(1)
        else:
            wide = x.astype(np.float64 if spec.dtype.is_float else np.int64)
            cells = _cells(params, x.shape, shape)
            totals = _fold(np.add, wide - spec.zero_point, params, shape) + cells * spec.zero_point
        if spec.dtype.is_float:
            return [(totals / cells).astype(f32).reshape(out.shape)]
        if params.divides:
            scaled = (totals - cells * spec.zero_point).astype(f32) * f32(params.ratio)
            steps = np.rint(scaled / cells.astype(f32)) + out.zero_point
        else:
            factors = f32(params.ratio) * (f32(1) / cells.astype(f32))
            steps = np.rint(totals.astype(f32) * factors + f32(params.offset))
        return [arithmetic.saturate(steps, out.dtype).reshape(out.shape)]

    def tolerance(self, call: Call[Pooling], inputs: Sequence[HostArray]) -> Tolerance | None:
        if call.params.op == "max" or not call.output.dtype.is_float:
            return None
        [magnitudes] = self.reference(call, [np.abs(inputs[0])])
        return sum_tolerance(self._most_cells(call), magnitudes)

    def ops(self, call: Call[Pooling]) -> int:
        return call.output.size * self._most_cells(call)

    def window(self, call: Call[Pooling], box: Box) -> Window:
        _, height, width, _ = call.inputs[0].shape
        source_rows, rows = call.params.rows.restrict(box[1], height)
        source_columns, columns = call.params.columns.restrict(box[2], width)
        params = replace(call.params, rows=rows, columns=columns)
        return call.restrict(box, [(box[0], source_rows, source_columns, box[3])], params)

    def formulas(self) -> list[Formula]:
        totals = [(total, t) for t in Q8 for total in (t, DType.S16, DType.S32, DType.S64)]
        uses = [(DType.F32, DType.F32), *totals]
        return [finishing(*use, 1, 0) for use in uses] + [
            dividing(*use, 1, 0) for use in totals if use[0].itemsize > 1
        ]

    def sample(self, draw: Sampler, types: Types) -> Request:
        x = draw.tensor(types.inputs[0], sample_image(draw), tame=types.promise == "bounded")
        params: dict[str, Any] = {"op": draw.choice(types.when["op"])}
        params["rounding"] = draw.choice(ROUNDING.choices)
        if draw.chance(0.85):
            size = draw.choice(([2, 2], [3, 3], [draw.integer(1, 7), draw.integer(1, 7)]))
            padding = [draw.integer(0, k - 1) * draw.chance(0.5) for k in size for _ in range(2)]
            for axis, side in enumerate(self.image_shape(x.spec)[1:3]):
                padding[2 * axis] = max(padding[2 * axis], size[axis] - side)
            params |= {
                "size": size,
                "stride": draw.choice((None, 1, 2, [draw.integer(1, 4), draw.integer(1, 4)])),
                "padding": padding,
                "exclude_padding": draw.chance(0.5),
                "ceil_mode": draw.chance(0.4),
            }
        return Request({"x": x}, params, {"out": draw.output(x.dtype)} if draw.chance(0.5) else {})

    def _most_cells(self, call: Call[Pooling]) -> int:
        _, height, width, _ = self.image_shape(call.inputs[0])
        return min(call.params.rows.size, height) * min(call.params.columns.size, width)


def counts(axis: Sliding, length: int, outputs: int, exclude_padding: bool) -> HostArray:
    """How many cells along one axis each output's average divides by."""
    low, high = (0, length) if exclude_padding else (-axis.before, length + axis.after)
    return np.asarray(np.diff(_bounds(axis, outputs).clip(low, high)).ravel())


def sample_image(draw: Sampler) -> Shape:
    """The shape of an image with rows and columns, in any of the three layouts."""
    batch, channels = draw.choice((1, 1, 2, 3)), draw.choice((1, 3, 4, draw.size(70)))
    side = math.isqrt(2 * draw.budget // (batch * channels))
    shape = batch * draw.chance(0.97), draw.size(side), draw.size(side), channels
    return draw.choice((shape, shape, shape, shape[1:], shape[1:3]))


def _positions(axis: Sliding, length: int, ceil: bool) -> int:
    count = axis.positions(length, ceil) if length else 0
    if not length or axis.before >= axis.size or (count - 1) * axis.stride - axis.before >= length:
        raise InvalidParamsError(
            f"a footprint of {axis.size} would hold no cell of an image side of {length} "
            f"with padding {axis.before} and {axis.after}",
            "keep the padding below the size, and the image not empty",
        )
    return count


def _requantization(x: TensorSpec, out: TensorSpec) -> tuple[float, float]:
    with np.errstate(all="ignore"):
        ratio = f32(x.uniform_scale) / f32(out.uniform_scale)
        offset = f32(out.zero_point) - f32(x.zero_point) * ratio
    if not math.isfinite(offset):
        raise InvalidParamsError(
            f"the scale ratio {x.uniform_scale:g} / {out.uniform_scale:g} overflows f32",
            "give the output a larger scale",
        )
    return float(ratio), float(offset)


def _bounds(axis: Sliding, outputs: int) -> HostArray:
    """Each footprint's start and stop, as a row."""
    return np.asarray(np.arange(outputs)[:, None] * axis.stride - axis.before + [0, axis.size])


def _cells(params: Pooling, x: Shape, out: Shape) -> HostArray:
    rows = counts(params.rows, x[1], out[1], params.exclude_padding)
    columns = counts(params.columns, x[2], out[2], params.exclude_padding)
    return np.outer(rows, columns)[..., None]


def _fold(combine: np.ufunc, x: HostArray, params: Pooling, out: Shape) -> HostArray:
    """`combine` over the image's cells in each footprint, one axis after the other."""
    passes = [(1, params.rows), (2, params.columns)]
    if out[1] * x.shape[2] > 8 * (out[1] * out[2] + x.shape[1] * x.shape[2]):
        passes.reverse()  # padding adds so many rows that the columns had better shrink first
    for axis, sliding in passes:
        starts, stops = _bounds(sliding, out[axis]).clip(0, x.shape[axis]).T
        lines = np.moveaxis(x, axis, 0)
        folded = lines[starts]
        for step in range(1, int((stops - starts).max())):
            checkpoint()
            inside = starts + step < stops
            folded[inside] = combine(folded[inside], lines[starts[inside] + step])
        x = np.moveaxis(folded, 0, axis)
    return x


def _float_maximum(x: HostArray, params: Pooling, out: Shape) -> HostArray:
    largest = _fold(np.maximum, x, params, out)
    positive_zero = _fold(np.logical_or, (x == 0) & ~np.signbit(x), params, out)
    return np.where(largest == 0, np.where(positive_zero, f32(0), f32(-0.0)), largest)


def finishing(total: DType, out: DType, ratio: float, offset: float) -> Formula:
    """From a footprint's total to its result. The driver works the divisor into the parameters."""

    def finish(x: Expr) -> Expr:
        if x.dtype.is_float:
            return x / parameter(1, DType.S64).to(DType.F32)
        if x.dtype.itemsize > 1:
            wide = DType.S64 if x.dtype is DType.S64 else DType.S32
            x = x.to(wide) + parameter(0, wide)
        return (x.to(DType.F32) * parameter(ratio) + parameter(offset)).round_to(out)

    return trace(finish, [total], out)


def dividing(total: DType, out: DType, ratio: float, zero_point: int) -> Formula:
    """As `finishing`, for ONNX's average. The driver gives `-n * z` and n as the integers."""

    def finish(x: Expr) -> Expr:
        wide = DType.S64 if x.dtype is DType.S64 else DType.S32
        scaled = (x.to(wide) + parameter(0, wide)).to(DType.F32) * parameter(ratio)
        steps = rint(scaled / parameter(1, wide).to(DType.F32))
        return (steps + parameter(zero_point)).round_to(out)

    return trace(finish, [total], out)
