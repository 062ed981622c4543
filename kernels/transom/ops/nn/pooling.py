"""The pool2d kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.request import OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.errors import InvalidParamsError
from transom.expr.language import Expr, literal, parameter, rint
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.lines import sample_terms
from transom.ops.nn.sliding import MAX_STEP, PADDING, Sliding, slidings
from transom.ops.operation import Call
from transom.ops.params import Boolean, Choice, Integers, Param
from transom.ops.quantization import Q8
from transom.ops.rounding import ROUNDING
from transom.ops.sampling import Sampler
from transom.ops.vision.image import LAYOUT, Image
from transom.ops.vision.stencil import MAX, SUM, Border, Footprints, Stencil

SIZE = Integers("size", "[height, width]; by default the whole plane.", 1, longest=2, default=None)
STRIDE = Integers(
    "stride", "[vertical, horizontal]; by default size.", 1, MAX_STEP, 2, default=None
)
CEIL_MODE = Boolean(
    "ceil_mode", "Keep a last footprint that overhangs the padded image.", default=False
)


class Pool2d(Stencil):
    name = "pool2d"
    summary = "The maximum or the average of each footprint of an image."
    arithmetic = """
        OH = floor((H + top + bottom - size) / stride) + 1, and OW likewise. `ceil_mode` rounds up
        instead, but drops a footprint that would start past the image. Every footprint must hold a
        cell of the image.

        Padding never wins a maximum; a NaN does, and -0 is below +0. An average divides by n, the
        number of the footprint's cells inside the image, or inside the padded image if
        `exclude_padding` is false. Floats are summed in f32, down each column of the footprint
        and then across those sums, each from +0 in rising order. A sum that overflows is taken
        again at a scale of 2^-64, so an f32 average is always within (n + 2) * 2^-23 of the average
        magnitude. For 8 bits, T is the largest q with n = 1, or the sum of the n cells with padding
        counted as z:

            r = s / so
            out = sat(rne(float(T) * (r * (1 / n)) + (zo - z * r)))

        With `rounding=onnx` an average is `sat(rne(float(T - n * z) * r / n) + zo)`.
        """
    params: tuple[Param, ...] = (
        Choice("op", "What to take of each footprint.", ("max", "average")),
        SIZE,
        STRIDE,
        PADDING,
        Boolean("exclude_padding", "An average does not count padding.", default=True),
        CEIL_MODE,
        ROUNDING,
        LAYOUT,
    )
    types = tuple(
        Types((t,), (t,), when={"op": ("max", "average")})
        for t in (DType.F32, DType.F16, DType.U8, *Q8)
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
    ) -> tuple[Sequence[TensorSpec], Footprints]:
        return self.resolve(inputs[0], self.image(inputs[0], params), params, outputs[0])

    def resolve(
        self, x: TensorSpec, image: Image, params: ParamValues, wanted: OutputRequest
    ) -> tuple[Sequence[TensorSpec], Footprints]:
        """`infer` for the last two sides of an image."""
        (rows, columns), plane = footprints(image.plane, params)
        out = wanted.resolve(image.with_plane(*plane), default=x)
        _requantization(x, out)
        fold = SUM if params["op"] == "average" else MAX
        border: Border = "exclude" if params["exclude_padding"] else "constant"
        return [out], Footprints(image.planar, rows, columns, fold, border, params)

    def finish(self, call: Call[Footprints], total: Expr, folded: Expr, padding: Expr) -> Expr:
        [x], out, averages = call.inputs, call.output, call.params.fold is SUM
        if not averages and x.quantized_like(out):
            return total
        if x.dtype.is_float:
            return (total / (folded + padding).to(total.dtype)).to(out.dtype)
        ratio, offset = map(parameter, _requantization(x, out))
        if averages:
            cells = (folded + padding).to(DType.F32)
            zero_point = parameter(x.zero_point, folded.dtype)
            if call.params.options["rounding"] == "onnx":
                centred = (total.to(folded.dtype) - folded * zero_point).to(DType.F32)
                steps = rint(centred * ratio / cells)
                return (steps + parameter(out.zero_point)).round_to(out.dtype)
            total = total.to(folded.dtype) + padding * zero_point
            ratio *= literal(1, DType.F32) / cells
        return (total.to(DType.F32) * ratio + offset).round_to(out.dtype)

    def sample(self, draw: Sampler, types: Types) -> Request:
        image, params = self.sample_image(draw)
        return self.sample_pooling(draw, types, image.shape, image.plane, params)

    def sample_pooling(
        self, draw: Sampler, types: Types, shape: Shape, sides: Shape, params: dict[str, Any]
    ) -> Request:
        x = sample_terms(draw, types.inputs[0], shape)
        params["op"] = draw.choice(types.when["op"])
        params["rounding"] = draw.choice(ROUNDING.choices)
        params |= sample_footprints(draw, sides) | {"exclude_padding": draw.chance(0.5)}
        return Request({"x": x}, params, {"out": draw.output(x.dtype)} if draw.chance(0.5) else {})


def footprints(sides: Shape, params: ParamValues) -> tuple[Sequence[Sliding], Shape]:
    """The sliding along each side, and how many footprints it has."""
    size = [max(side, 1) for side in sides] if params["size"] is None else params["size"]
    stride = size if params["stride"] is None else params["stride"]
    axes = slidings(size, stride, (1,), params["padding"])
    counts = (
        count_footprints(*each, params["ceil_mode"]) for each in zip(axes, sides, strict=True)
    )
    return axes, tuple(counts)


def sample_footprints(draw: Sampler, sides: Shape) -> dict[str, Any]:
    """Params for `footprints`."""
    if draw.chance(0.15):
        return {}
    size = draw.choice(([2] * len(sides), [3] * len(sides), [draw.integer(1, 7) for _ in sides]))
    padding = [draw.integer(0, k - 1) * draw.chance(0.5) for k in size for _ in range(2)]
    for axis, side in enumerate(sides):
        padding[2 * axis] = max(padding[2 * axis], size[axis] - side)
    stride = draw.choice((None, 1, 2, [draw.integer(1, 4) for _ in sides]))
    return {"size": size, "stride": stride, "padding": padding, "ceil_mode": draw.chance(0.4)}


def count_footprints(axis: Sliding, length: int, ceil: bool) -> int:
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
