"""The base of kernels that fold each footprint of an image, and finish its total by a formula."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest
from transom.core.spec import TensorSpec
from transom.core.stopping import checkpoint
from transom.expr import evaluation
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, checked, equal, maximum, minimum, parameter, value_type
from transom.ops.kernel import ParamValues
from transom.ops.nn.sliding import Sliding
from transom.ops.operation import Call
from transom.ops.params import Choice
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
        bound = params.rows.size * params.columns.size << 8 * dtype.itemsize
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
        formula, plane = self.trace(call, total), Image(call.output.shape, params.planar).plane
        totals, *counts = _fold_plane(x, plane, params)
        results = evaluation.evaluate(formula, [totals, *counts])
        if params.fold is SUM and total.is_float and not (finite := np.isfinite(totals)).all():
            scaled = evaluation.evaluate(formula, _fold_plane(x * _SAFE_SCALE, plane, params))
            results = np.where(finite, results, scaled / _SAFE_SCALE).astype(results.dtype)
        return [results.reshape(call.output.shape)]

    def ops(self, call: Call[Footprints]) -> int:
        return call.output.size * self.most_cells(call)

    def most_cells(self, call: Call[Footprints]) -> int:
        """How many cells one total can fold."""
        params = call.params
        if params.folds_padding:
            return params.rows.size * params.columns.size
        height, width = Image(call.inputs[0].shape, params.planar).plane
        return min(params.rows.size, height) * min(params.columns.size, width)


def _count_type(total: DType) -> DType:
    return DType.S32 if total in (DType.S16, DType.S32) else DType.S64


def _fold_plane(x: HostArray, plane: Sequence[int], params: Footprints) -> list[HostArray]:
    """The inputs of `finish` for every footprint."""
    cells: Any = 1
    folded: Any = 1
    places = []
    for axis, sliding, outputs in zip((-3, -2), (params.rows, params.columns), plane, strict=True):
        edges = np.arange(outputs)[:, None] * sliding.stride - sliding.before + [0, sliding.size]
        padded = edges.clip(None, x.shape[axis] + sliding.after)
        read = padded if params.folds_padding else edges.clip(0, x.shape[axis])
        counted, along = read if params.border == "exclude" else padded, (-1, 1, 1)[:-axis]
        cells = cells * np.diff(counted).reshape(along)
        folded = folded * np.diff(read).reshape(along)
        spans, place = np.unique(read, axis=0, return_inverse=True)  # padding makes many alike
        x = np.moveaxis(_fold(np.moveaxis(x, axis, 0), spans, params), 0, axis)
        places.append(place.ravel())
    totals = x[..., places[0][:, np.newaxis], places[1], :]
    return [totals + 0 if params.fold is SUM else totals, folded, cells - folded]


def _fold(lines: HostArray, spans: HostArray, params: Footprints) -> HostArray:
    """A total for each start and stop along the first axis."""
    last = len(lines) - 1

    def read(indices: HostArray) -> HostArray:
        if params.border == "reflect_101" and last:
            indices = last - np.abs(indices % (2 * last) - last)
        return np.asarray(lines[indices.clip(0, last)])

    starts, stops = spans.T
    totals = read(starts)
    for step in range(1, int((stops - starts).max())):
        checkpoint()
        inside = starts + step < stops
        totals[inside] = params.fold.reference(totals[inside], read(starts[inside] + step))
    return totals
