"""Erosion, dilation and the median."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.ops.hints import Role
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.needs import Needs
from transom.ops.nn.sliding import pair
from transom.ops.operation import Call
from transom.ops.params import Choice, Integers, Real
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import MAX_FOOTPRINT, Border, Halo, border_param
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

_SIGN = np.uint32(1 << 31)


@dataclass(frozen=True, eq=False, slots=True)
class Ranking(Neighbourhoods):
    op: str


def of_no_cells(op: str, dtype: DType) -> Border:
    """A constant border that holds the result of an empty mask."""
    low, high = (-np.inf, np.inf) if dtype.is_float else dtype.bounds
    return Border("constant", high if op == "min" else low)


class RankFilter(Filter[Ranking]):
    name = "rank_filter"
    summary = "The minimum (erosion), maximum (dilation) or median of each pixel's neighbourhood."
    arithmetic = """
        Of the window's n cells, or those where `mask` is not 0: the least, the greatest, or entry
        `n // 2` in rising order. K cells start `K // 2` before their pixel. A mask of zeros gives
        the type's highest value for min, and otherwise its lowest.

        Among floats -0 is below +0. A NaN wins a minimum or maximum, and sorts last for a median.

        Without a mask, the time of a minimum, a maximum or a median of u8 hardly depends on the
        size. Any other median takes time by its cells.
        """
    inputs = (
        *Filter.inputs,
        Input(
            "mask",
            f"[KH, KW], with sides up to {MAX_FOOTPRINT}: the window's shape, in place of size.",
            optional=True,
            role=Role.MASK,
        ),
    )
    params = (
        Choice(
            "op",
            "Which of the cells.",
            ("min", "max", "median"),
            {"erode": "use min", "dilate": "use max"},
        ),
        Integers(
            "size",
            "The window's [height, width], or one for both.",
            1,
            MAX_FOOTPRINT,
            2,
            default=(3,),
        ),
        border_param(None),
        Real(
            "value",
            "What a constant border holds: by default 0 for a median, and otherwise what never "
            "wins. Without a border, a median replicates and the others take this constant.",
            finite=False,
            default=None,
        ),
        LAYOUT,
    )
    types = tuple(Types((dtype, DType.U8), (dtype,)) for dtype in PIXEL_TYPES)
    acl = Acl(
        "NENonLinearFilter",
        "20.08",
        differences=("A cross or a disk is given as a mask.",),
        extensions=("Any size, channels, u16 and f32.",),
    )
    example = {"inputs": {"x": EXAMPLE_X}, "params": {"op": "median"}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Ranking]:
        (x, *mask), op, value = inputs, params["op"], params["value"]
        planar, sizes = self.image(x, params).planar, pair("size", params["size"])
        rows, columns = footprint_of("mask", *mask) if mask else map(Halo.centred, sizes)
        if value is None:
            value = 0 if op == "median" else of_no_cells(op, x.dtype).value
        kind = params["border"] or ("replicate" if op == "median" else "constant")
        border = Border.of(kind, value, x.dtype)
        return [outputs[0].resolve(x.shape)], Ranking(planar, rows, columns, border, op)

    def filter(self, call: Call[Ranking], inputs: Sequence[HostArray], plane: Shape) -> HostArray:
        (x, *masks), params = inputs, call.params
        mask = masks[0] != 0 if masks else np.ones((params.rows.size, params.columns.size), bool)
        shape = (*x.shape[:-3], *plane, x.shape[-1])
        if not mask.any():
            return np.full(shape, of_no_cells(params.op, call.output.dtype).value, x.dtype)
        keys, value = (_keys(v, params.op) for v in (x, np.array([params.border.value], x.dtype)))
        border = params.border._replace(value=value.item())
        window = Neighbourhoods(False, params.rows, params.columns, border)

        def cells() -> Iterator[HostArray]:
            return itertools.compress(cells_of(keys, window, plane), mask.flat)

        fold = np.minimum if params.op == "min" else np.maximum
        if params.op == "median":
            keys = _select(cells, int(mask.sum()) // 2, np.zeros(shape, keys.dtype))
        elif mask.all():
            keys = functools.reduce(fold, shifted(keys, border, params.rows, -3, plane[0]))
            keys = functools.reduce(fold, shifted(keys, border, params.columns, -2, plane[1]))
        else:
            keys = functools.reduce(fold, cells())
        is_float = x.dtype.kind == "f"
        return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(x.dtype) if is_float else keys

    def ops_per_element(self, call: Call[Ranking]) -> int:
        params, bits = call.params, 8 * call.output.dtype.itemsize
        height, width = params.rows.size, params.columns.size
        if params.op != "median":
            return height * width if call.has(1) else 8 + (height + width) // 8
        if call.has(1) or bits > 8:
            return 2 * bits * height * width
        return min(2 * bits * height * width, 512 + 8 * width)

    def needs(self, call: Call[Ranking]) -> Needs:
        return Needs.NOTHING

    def sample(self, draw: Sampler, types: Types) -> Request:
        dtype, op = types.inputs[0], draw.choice(("min", "max", "median", "median"))
        x, params = self.sample_pixels(draw.scaled(0.3), dtype)
        inputs: dict[str, Operand] = {"x": x}
        size = sample_footprint(draw, 300 // dtype.itemsize**2 if op == "median" else 2000)
        if draw.chance(0.35):
            chosen = draw.random.random(size) < draw.choice((0, 0.2, 0.6, 0.95, 1))
            inputs["mask"] = Tensor(chosen * np.uint8(draw.choice((1, 255))))
        return Request(inputs, params | {"op": op, "size": size})


def _keys(values: HostArray, op: str) -> HostArray:
    """Unsigned integers in the same order."""
    if values.dtype.kind != "f":
        return values
    bits, nan = values.view(np.uint32), np.uint32(0) if op == "min" else ~np.uint32(0)
    return np.where(np.isnan(values), nan, np.where(bits & _SIGN, ~bits, bits | _SIGN))


def _select(cells: Callable[[], Iterator[HostArray]], rank: int, zeros: HostArray) -> HostArray:
    """The largest number with at most `rank` cells below it, found from its top bit down."""
    found = zeros
    for bit in reversed(range(8 * zeros.itemsize)):
        candidate, below = found | zeros.dtype.type(1 << bit), np.zeros(zeros.shape, np.uint16)
        for cell in cells():
            below += cell < candidate
        found = np.where(below <= rank, candidate, found)
    return found
