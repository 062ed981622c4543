"""The base of kernels that fold each footprint of an image, and finish its total by a formula."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest
from transom.core.spec import Shape, TensorSpec
from transom.core.stopping import checkpoint
from transom.expr import evaluation
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, checked, equal, maximum, minimum, parameter, value_type
from transom.ops.kernel import ParamValues
from transom.ops.nn.sliding import Sliding
from transom.ops.operation import Call
from transom.ops.params import Choice
from transom.ops.vision import borders
from transom.ops.vision.image import LAYOUT, Geometry, Image, ImageKernel

_SAFE_SCALE = np.float32(2**-64)
"""No sum of floats overflows at this scale."""

Border: TypeAlias = Literal["exclude", "constant", "replicate", "reflect_101"]


class Fold(NamedTuple):
    """How two totals become one. The cpu backend finds its loops by the name."""

    name: str
    formula: Callable[[Expr, Expr], Expr]
    reference: Callable[[HostArray, HostArray], HostArray]
    identity: float
    """What changes no total, once it is clamped into the total's type."""


SUM = Fold("sum", operator.add, np.add, 0)
MAX = Fold("max", maximum, evaluation.maximum, -np.inf)
MIN = Fold("min", minimum, evaluation.minimum, np.inf)


@dataclass(frozen=True, eq=False, slots=True)
class Footprints(Geometry[Sliding]):
    """Every footprint holds a cell of the image, and none is dilated.

    A float sum runs down each column and then across the columns, each from +0 in rising order.
    """

    fold: Fold
    border: Border
    """What the padding holds. The first two fold none of it, so a footprint may be far larger than
    the image; `constant` counts it for `finish`. reflect_101 pads by under half a footprint."""
    options: ParamValues
    """The parsed params, for `finish`."""
    depth: Sliding | None = None
    """Along the axis before the rows, whose padding is never folded. A column of the footprint then
    runs down each of its slices in turn."""

    @property
    def axes(self) -> tuple[Sliding, ...]:
        return (self.depth, self.rows, self.columns) if self.depth else (self.rows, self.columns)

    @property
    def cells(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def folds_padding(self) -> bool:
        return self.border in ("replicate", "reflect_101")


class Stencil(ImageKernel[Footprints]):
    """The stencil drivers of cpu and opencl run any such kernel, so it needs no backend code."""

    def finish(self, call: Call[Footprints], total: Expr, folded: Expr, padding: Expr) -> Expr:
        """A result from a total, the number of cells in it, and that of constant padding.

        The counts of an integer sum have a type that holds it too. The code may depend on types,
        `Choice` params and whether the quantization changes. It must be linear in a sum of floats,
        since drivers scale one that would overflow.
        """
        return total

    def total_types(self, call: Call[Footprints]) -> list[DType]:
        """Those that hold any total, narrowest first."""
        dtype, params = value_type(call.inputs[0].dtype), call.params
        if dtype.is_float or params.fold is not SUM:
            return [dtype]
        bound = params.cells << 8 * dtype.itemsize
        narrow = [DType.S16] * (dtype is DType.U8) + [DType.S32]
        return [*(t for t in narrow if bound <= -t.bounds[0]), DType.S64]

    def trace(self, call: Call[Footprints], total: DType) -> Formula:
        """`finish` as a formula of three inputs."""
        types = total, *[_count_type(total)] * 2
        return trace(lambda *inputs: self.finish(call, *inputs), types, call.output.dtype)

    def trace_row(self, call: Call[Footprints], total: DType) -> Formula | None:
        """`finish` for a row of totals that share their counts; None if it changes nothing.

        The counts are its first two integer parameters. It checks a sum of floats.
        """
        counts = [parameter(0, _count_type(total)) for _ in range(2)]

        def finish(x: Expr) -> Expr:
            result = self.finish(call, x, *counts)
            may_overflow = total.is_float and call.params.fold is SUM
            return checked(result, fault=~equal(x - x, 0)) if may_overflow else result

        formula = trace(finish, [total], call.output.dtype, first=counts)
        is_copy = formula.code.statements[-1].op == "input" and formula.code.output is total
        return None if is_copy else formula

    def typical_calls(self) -> Iterator[Call[Footprints]]:
        """A call for each variant of `finish`, with the example's footprint, which is small."""
        listed = {p.name: p.choices for p in self.params if isinstance(p, Choice) and p != LAYOUT}
        for row in self.types:
            choices = {**listed, **row.when}
            [x], [out] = row.inputs, row.outputs
            spec = TensorSpec(x, (64, 64), 1.0 if x.is_quantized else None)
            scales: Sequence[Any] = (1.0, 2.0) if out.is_quantized else (None,)
            for scale, *chosen in itertools.product(scales, *choices.values()):
                given = self.example.get("params", {}) | dict(zip(choices, chosen, strict=True))
                yield self.bind([spec], self.parse(given, {})[0], [OutputRequest(out, scale)])

    def formulas(self) -> Iterator[Formula]:
        for call in self.typical_calls():
            yield from filter(None, (self.trace_row(call, t) for t in self.total_types(call)))

    def reference(self, call: Call[Footprints], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, total = call.params, self.total_types(call)[-1]
        x = (inputs[0][..., np.newaxis] if params.planar else inputs[0]).astype(total.dtype)
        formula, sides = self.trace(call, total), _sides(call.output, params)
        totals, *counts = _fold_all(x, sides, params)
        results = evaluation.evaluate(formula, [totals, *counts])
        if params.fold is SUM and total.is_float and not (finite := np.isfinite(totals)).all():
            scaled = evaluation.evaluate(formula, _fold_all(x * _SAFE_SCALE, sides, params))
            results = np.where(finite, results, scaled / _SAFE_SCALE).astype(results.dtype)
        return [results.reshape(call.output.shape)]

    def ops(self, call: Call[Footprints]) -> int:
        return call.output.size * self.most_cells(call)

    def most_cells(self, call: Call[Footprints]) -> int:
        """How many cells one total can fold."""
        params = call.params
        if params.folds_padding:
            return params.cells
        sizes = (axis.size for axis in params.axes)
        return math.prod(map(min, sizes, _sides(call.inputs[0], params)))


def _count_type(total: DType) -> DType:
    return DType.S32 if total in (DType.S16, DType.S32) else DType.S64


def _sides(spec: TensorSpec, params: Footprints) -> Shape:
    return spec.shape[: Image(spec.shape, params.planar).row_axis + 2][-len(params.axes) :]


def _spans(
    axis: Sliding, outputs: int, length: int, params: Footprints
) -> tuple[HostArray, HostArray]:
    """The start and stop of what each output folds, and how many cells it counts."""
    edges = np.arange(outputs)[:, None] * axis.stride - axis.before + [0, axis.size]
    padded = edges.clip(None, length + axis.after)
    read = padded if params.folds_padding else edges.clip(0, length)
    return read, np.diff(read if params.border == "exclude" else padded)


def _fold_all(x: HostArray, sides: Shape, params: Footprints) -> list[HostArray]:
    """The inputs of `finish` for every footprint."""
    if params.depth is None:
        totals, folded, cells = _fold_plane(x[np.newaxis], sides, params)
        return [totals, folded, cells - folded]
    slices, layers = np.moveaxis(x, -4, 0), []
    for (start, stop), counted in zip(
        *_spans(params.depth, sides[0], len(slices), params), strict=True
    ):
        totals, folded, cells = _fold_plane(slices[start:stop], sides[1:], params)
        layers.append((totals, folded * (stop - start), cells * counted - folded * (stop - start)))
    return [np.stack(each, -4) for each in zip(*layers, strict=True)]


def _fold_plane(slices: HostArray, plane: Shape, params: Footprints) -> list[HostArray]:
    """The totals through all these images, and how many cells of one they fold and count."""
    cells: Any = 1
    folded: Any = 1
    places = []
    for axis, sliding, outputs in zip((-3, -2), (params.rows, params.columns), plane, strict=True):
        (read, counted), along = (
            _spans(sliding, outputs, slices.shape[axis], params),
            (-1, 1, 1)[:-axis],
        )
        cells, folded = cells * counted.reshape(along), folded * np.diff(read).reshape(along)
        spans, place = np.unique(read, axis=0, return_inverse=True)  # padding makes many alike
        slices = np.moveaxis(_fold(np.moveaxis(slices, axis, 1), spans, params), 0, axis)[
            np.newaxis
        ]
        places.append(place.ravel())
    totals = slices[0][..., places[0][:, np.newaxis], places[1], :]
    return [totals + 0 if params.fold is SUM else totals, folded, cells]


def _fold(slices: HostArray, spans: HostArray, params: Footprints) -> HostArray:
    """A total for each start and stop along the second axis, through one slice after another."""
    border = borders.Border(params.border)

    def read(lines: HostArray, indices: HostArray) -> HostArray:
        return np.asarray(lines[border.source(indices, len(lines))])

    starts, stops = spans.T
    totals, longest = read(slices[0], starts), int((stops - starts).max())
    for number in range(1, len(slices) * longest):
        checkpoint()
        lines, step = slices[number // longest], number % longest
        inside = starts + step < stops
        totals[inside] = params.fold.reference(totals[inside], read(lines, starts[inside] + step))
    return totals
