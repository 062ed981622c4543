"""The hog kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.scalars import round_to_f32
from transom.core.spec import TensorSpec
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.arithmetic import f32
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.nn.sliding import pair
from transom.ops.operation import Call
from transom.ops.params import Boolean, Choice, Integer, Integers, Real
from transom.ops.pipeline import Steps
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import (
    MAX_FOOTPRINT,
    VALUE,
    Border,
    Halo,
    border_param,
    sample_border,
)
from transom.ops.vision.features.detectors import Local, neighbour
from transom.ops.vision.features.gradients import GrayPipeline
from transom.ops.vision.features.gray import as_batch, sample_pixels
from transom.ops.vision.image import LAYOUT, Geometry
from transom.ops.vision.polar import Polar

MAX_BINS, MAX_BLOCK_VALUES = 256, 1 << 16
_NORMS = ("l2_hys", "l2", "l1_sqrt")
SIZES = ("cell", "block", "stride")


@dataclass(frozen=True, eq=False, slots=True)
class Cells(Geometry[Halo]):
    """A halo's stride is the cell's side, and it reads a pixel more at each end."""

    border: Border
    signed: bool

    @property
    def turn(self) -> int:
        """D: twice the phase that comes round to the first bin again."""
        return 510 if self.signed else 360

    @property
    def scale(self) -> float:
        return float(1 / f32(self.turn))


@dataclass(frozen=True, eq=False, slots=True)
class Blocks(Geometry[Halo]):
    norm: str
    clip: float


class HogCells(Local[Cells]):
    """[N, H, W, 1] pixels -> [N, rows, columns, bins]."""

    name = "hog_cells"

    def reference(self, call: Call[Cells], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, (batch, rows, columns, bins) = call.params, call.output.shape
        padded = params.border.pad(
            inputs[0], params.rows.cells(rows), params.columns.cells(columns)
        )
        shape = batch, rows, params.rows.stride, columns, params.columns.stride
        gx, gy = (
            (neighbour(padded, 1, (i, j)).astype(np.int16) - neighbour(padded, 1, (-i, -j)))
            for i, j in ((0, 1), (1, 0))
        )
        m, phases = _polar(gx.reshape(shape), gy.reshape(shape), params.signed)
        first, rest = np.divmod(2 * bins * phases.astype(np.int32) + params.turn // 2, params.turn)
        cells = np.arange(0, call.output.size, bins).reshape(batch, rows, 1, columns, 1)
        sums = sum(  # in f64, which holds them
            np.bincount((cells + k % bins).ravel(), (m * share).ravel(), call.output.size)
            for k, share in ((first, params.turn - rest), (first + 1, rest))
        )
        return [np.asarray(sums, f32).reshape(call.output.shape) * f32(params.scale)]

    def ops(self, call: Call[Cells]) -> int:
        batch, height, width, _ = call.inputs[0].shape
        return 60 * (batch * height * (width + 32) + call.output.size)


class HogBlocks(Local[Blocks]):
    """[N, rows, columns, bins] -> [N, BY, BX, n]."""

    name = "hog_blocks"

    def reference(self, call: Call[Blocks], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, (down, across) = call.params, (call.params.rows, call.params.columns)
        views = sliding_window_view(inputs[0], (down.size, across.size), (1, 2))
        v = np.moveaxis(views[:, :: down.stride, :: across.stride], 3, -1)
        v = v.reshape(call.output.shape)
        v = _normalized(v, v if params.norm == "l1_sqrt" else v * v, softening(v.shape[-1]))
        if params.norm == "l2_hys":
            v = np.minimum(v, f32(params.clip))
            v = _normalized(v, v * v, 0.001)
        return [v]

    def ops(self, call: Call[Blocks]) -> int:
        *blocks, length = call.output.shape
        return 60 * math.prod(blocks) * (length + 16)


_POLAR, _CELLS, _BLOCKS = Polar(), HogCells(), HogBlocks()


class Hog(GrayPipeline):
    name = "hog"
    summary = "Histograms of oriented gradients, normalized in blocks."
    arithmetic = f"""
        m and p are `polar`'s magnitude (l2) and phase, of `sobel` with size 1. With D = 510 if
        `signed`, else 360, and `k, r = divmod(2 * bins * p + D / 2, D)`, a pixel adds `m * (D - r)`
        to its cell's bin `k % bins`, and `m * r` to the next one round. Partial cells and blocks
        are dropped, and one block must fit. It has at most {MAX_BLOCK_VALUES:,} values.

        The output is [BY, BX, n], after N for a batch. A block is the n values
        `v = float(sum) * (1 / D)`, by cell row, cell column and bin. Its sums run in that order:

            l2:       v * (1 / (sqrt(sum v * v) + n * 0.1))
            l1_sqrt:  v * (1 / (sqrt(sum v) + n * 0.1))
            l2_hys:   u = min(l2, clip);  u * (1 / (sqrt(sum u * u) + 0.001))

        A linear detector is a `conv2d` of this with its weights.
        """
    params = (
        Integers("cell", "[height, width] in pixels, or one.", 1, MAX_FOOTPRINT, 2, default=(8,)),
        Integers("block", "[height, width] in cells, or one.", 1, MAX_FOOTPRINT, 2, default=(2,)),
        Integers("stride", "Between blocks, in cells.", 1, MAX_FOOTPRINT, 2, default=(1,)),
        Integer("bins", "Of each cell's histogram.", 1, MAX_BINS, default=9),
        Boolean("signed", "Whether opposite directions differ.", default=False),
        Choice("norm", "How a block is normalized.", _NORMS, default="l2_hys"),
        Real(
            "clip", "The largest value after the first step of l2_hys.", default=round_to_f32(0.2)
        ),
        border_param("replicate"),
        VALUE,
        LAYOUT,
    )
    types = (Types((DType.U8,), (DType.F32,)),)
    acl = Acl(
        "NEHOGDescriptor",
        "20.08",
        differences=("Phases are exact; ACL's estimate is off by one for 1 pixel in 10,000.",),
        extensions=("Batches.",),
    )
    example = {
        "inputs": {"x": {"dtype": "u8", "data": [[0, 0, 90, 90]] * 2 + [[0, 90, 90, 90]] * 2}},
        "params": {"cell": 2, "bins": 2},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        [x], cell, block, stride = inputs, *(pair(name, params[name]) for name in SIZES)
        resolved = {**self.resolve(x, params), "cell": cell, "block": block, "stride": stride}
        if params["clip"] <= 0:
            raise InvalidParamsError(f"clip is {params['clip']:g}", "use a number above 0")
        if (length := math.prod(block) * params["bins"]) > MAX_BLOCK_VALUES:
            raise InvalidParamsError(
                f"a block would have {length:,} values; the limit is {MAX_BLOCK_VALUES:,}",
                "use a smaller block or fewer bins",
            )
        plane = as_batch(x, resolved["planar"])[1:3]
        blocks = list(map(count_blocks, plane, cell, block, stride))
        if min(blocks) < 1:
            raise IncompatibleShapesError(
                f"a block of {cell[0] * block[0]}x{cell[1] * block[1]} pixels does not fit an "
                f"image of {plane[0]}x{plane[1]}",
                "use a smaller cell or block",
            )
        shape = *x.shape[: x.rank == 4], *blocks, length
        return [outputs[0].resolve(shape)], resolved

    def define(self, params: ParamValues, steps: Steps) -> None:
        (x, out), cell = steps.operands, params["cell"]
        batch, height, width, _ = shape = as_batch(x.spec, params["planar"])
        cells = steps.new(DType.F32, (batch, height // cell[0], width // cell[1], params["bins"]))
        rows, columns = (Halo(side + 2, 1, side) for side in cell)
        votes = Cells(False, rows, columns, params["border"], params["signed"])
        steps.run(_CELLS, votes, [x.reshape(shape)], [cells])
        rows, columns = map(Halo, params["block"], (0, 0), params["stride"])
        blocks = Blocks(False, rows, columns, params["norm"], params["clip"])
        steps.run(_BLOCKS, blocks, [cells], [out.reshape((batch, *out.shape[-3:]))])

    def sample(self, draw: Sampler, types: Types) -> Request:
        bins = draw.choice((9, 9, 1, draw.size(20), draw.size(min(draw.budget // 8, MAX_BINS))))
        cell = [draw.choice((8, draw.size(12))) + bins // 20 for _ in "hw"]
        block, stride = ([draw.choice((1, 2, 2, 3)) for _ in "hw"] for _ in range(2))
        shape, params = self.sample_gray(draw, (cell[0] * block[0], cell[1] * block[1]))
        params |= sample_border(draw) | dict(zip(SIZES, (cell, block, stride), strict=True))
        params |= {
            "bins": bins,
            "signed": draw.chance(0.5),
            "norm": draw.choice(_NORMS),
            "clip": draw.choice((None, 0.05, 2)),
        }
        return Request({"x": sample_pixels(draw, shape)}, params)


def count_blocks(side: Any, cell: int, block: int, stride: int) -> Any:
    """Along a side, which may be an open size."""
    return (side // cell - block) // stride + 1


def softening(length: int) -> float:
    """What the first norm of a block of so many values is raised by."""
    return float(f32(length) * f32(0.1))


@functools.cache
def polar_table(signed: bool) -> HostArray:
    """u16 [511, 511, 2]: the magnitude and phase at `gy + 255, gx + 255`.

    The gradients of a photograph are mostly small, so the part that is read stays in the cache.
    """
    gy, gx = np.indices((511, 511), np.int16) - 255
    return np.stack(_polar(gx, gy, signed), -1).astype(np.uint16)


def _polar(gx: HostArray, gy: HostArray, signed: bool) -> Sequence[HostArray]:
    call = _POLAR.bind([TensorSpec(DType.S16, gx.shape)] * 2, *_POLAR.parse({"signed": signed}, {}))
    return _POLAR.reference(call, [gx, gy])


def _normalized(values: HostArray, terms: HostArray, addend: float) -> HostArray:
    return np.asarray(values * (1 / (np.sqrt(terms.cumsum(-1)[..., -1:]) + f32(addend))))
