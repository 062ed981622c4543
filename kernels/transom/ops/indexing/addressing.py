"""What gather and scatter share: which elements of `x` some indices select."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.spec import MAX_RANK, Box, Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import whole
from transom.errors import IncompatibleShapesError, InvalidParamsError, OutOfRangeError
from transom.ops.kernel import Kernel, ParamValues
from transom.ops.needs import Needs
from transom.ops.operation import Call
from transom.ops.params import normalise_axis, out_of_range
from transom.ops.sampling import Sampler

INDEX_TYPES = (DType.S32, DType.S64, DType.U32)
OUT_OF_RANGE = out_of_range("What an index outside its axis does.")

AxisMap = tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Addressing:
    """Maps the *selection*, which is gather's output or scatter's updates, to elements of `x`.

    Each axis of the selection walks an axis of `x`, one of `indices`, or one of each. The `indexed`
    axes of `x` get their coordinates from `indices`, along its last axis if none walks that.
    """

    x_axes: AxisMap
    index_axes: AxisMap
    indexed: range
    ignores: bool
    origin: Shape
    """Where a window's indices begin among the caller's, for errors."""
    op: str = "replace"

    def index_box(self, box: Box, indices: TensorSpec) -> tuple[Box, Addressing]:
        """The indices that a block of the selection uses, and the addressing of that block."""
        used = operand_box(box, self.index_axes, indices.shape)
        origin = tuple(at + span.start for at, span in zip(self.origin, used, strict=True))
        return used, replace(self, origin=origin)

    def stacked(self, *, x: bool, indices: bool) -> Addressing:
        """With a new first axis on the selection, and on the operands named."""

        def moved(axes: AxisMap, grows: bool) -> AxisMap:
            return 0 if grows else None, *(None if a is None else a + grows for a in axes)

        return replace(
            self,
            x_axes=moved(self.x_axes, x),
            index_axes=moved(self.index_axes, indices),
            indexed=range(self.indexed.start + x, self.indexed.stop + x),
            origin=(0,) * indices + self.origin,
        )


def operand_box(box: Box, axes: AxisMap, shape: Shape) -> Box:
    """The block of an operand that a block of the selection may reach."""
    spans = dict(zip(axes, box, strict=True))
    return tuple(spans.get(axis, full) for axis, full in enumerate(whole(shape)))


class Indexing(Kernel[Addressing]):
    """A kernel whose first inputs are `x` and `indices`."""

    fuses = False

    def address(
        self, inputs: Sequence[TensorSpec], params: ParamValues
    ) -> tuple[Shape, Addressing]:
        """The selection's shape, and how it maps to `x`."""
        x, indices, form = inputs[0], inputs[1], params["form"]
        batch = params.get("batch_dims", 0)
        if (form == "nd" and params["axis"]) or (form == "elements" and batch):
            unused = "axis" if form == "nd" else "batch_dims"
            raise InvalidParamsError(f"form={form} has no {unused}", "leave it out")
        if form == "nd":
            axes, indexed = _nd(x, indices, batch)
        else:
            axis = normalise_axis(params["axis"], x.rank)
            indexed = range(axis, axis + 1)
            axes = _take(x, indices, axis, batch) if form == "take" else _elements(x, indices, axis)
        shape = tuple(x.shape[a or 0] if i is None else indices.shape[i] for a, i in axes)
        if len(shape) > MAX_RANK:
            raise _mismatch(x, indices, f"they select {len(shape)} axes; the limit is {MAX_RANK}")
        ignores = params["out_of_range"] == "ignore"
        x_axes, index_axes = tuple(a for a, _ in axes), tuple(i for _, i in axes)
        origin, op = (0,) * indices.rank, params.get("op", "replace")
        return shape, Addressing(x_axes, index_axes, indexed, ignores, origin, op)

    def selection(self, call: Call[Addressing]) -> TensorSpec:
        return (*call.inputs, call.output)[2]

    def needs(self, call: Call[Addressing]) -> Needs:
        return Needs.NOTHING if call.params.op == "replace" else super().needs(call)

    def check_values(self, call: Call[Addressing], fetch: Callable[[int], HostArray]) -> None:
        addressing = call.params
        if addressing.ignores:
            return
        indices, extents = fetch(1), _extents(call)
        outside = (indices < -extents) | (indices >= extents)
        if not outside.any():
            return
        first = np.unravel_index(outside.argmax(), indices.shape)
        position = [int(at + start) for at, start in zip(first, addressing.origin, strict=True)]
        axis = addressing.indexed[first[-1] if len(addressing.indexed) > 1 else 0]
        size = call.inputs[0].shape[axis]
        raise OutOfRangeError(
            f"index {indices[first]} at indices{position or ''} is outside axis {axis} of x, "
            f"whose size is {size}",
            f"use {-size} to {size - 1}, or " * bool(size) + "set out_of_range=ignore",
        )

    def coordinates(
        self, call: Call[Addressing], indices: HostArray
    ) -> tuple[tuple[HostArray, ...], HostArray]:
        """A NumPy index into `x` for the selection, and where it is valid. All broadcast to it."""
        addressing, shape, extents = call.params, self.selection(call).shape, _extents(call)
        sizes = [1 if i is None else n for i, n in zip(addressing.index_axes, shape, strict=True)]
        given = indices.astype(np.int64).reshape(*sizes, len(addressing.indexed))
        valid = np.asarray(((given >= -extents) & (given < extents)).all(-1))
        inside = np.where(valid[..., np.newaxis], given % extents, 0)
        by_axis = dict(zip(addressing.x_axes, np.indices(shape, sparse=True), strict=True))
        by_axis |= zip(addressing.indexed, np.moveaxis(inside, -1, 0), strict=True)
        return tuple(by_axis[axis] for axis in range(call.inputs[0].rank)), valid

    def sample_indices(
        self, draw: Sampler, dtype: DType, forms: Sequence[str], *, batches: bool
    ) -> tuple[Shape, Tensor, dict[str, Any]]:
        """A shape for `x`, indices into it, and params."""
        form, shape = draw.choice(forms), draw.shape(draw.choice((1, 1, 2, 2, 2, 3, 3, 4, 6)))
        axis = draw.integer(0, len(shape) - 1)
        batch = draw.integer(0, axis) if batches and form != "elements" and draw.chance(0.4) else 0
        extents = shape[batch if form == "nd" else axis : axis + 1]
        count = draw.size(2 * int(np.prod(extents))) * draw.chance(0.97)
        params: dict[str, Any] = {"form": form} | ({"batch_dims": batch} if batch else {})
        if form != "nd":
            params["axis"] = axis - len(shape) * draw.chance(0.3)
        if form == "elements":
            sizes = [n if draw.chance(0.7) else min(draw.size(n), n) for n in shape]
            sizes[axis] = count
        else:
            own = draw.choice(((), (count,), (count,), (2, count // 2 + 1)))
            sizes = [*shape[:batch], *own, *[len(extents)] * (form == "nd")]
        size = min(*extents, draw.choice((3, *extents, *extents)))
        if not size or draw.chance(0.3):
            params["out_of_range"], size = "ignore", max(extents) + 1
        low, high = dtype.bounds
        values = draw.random.integers(max(-size, low), size, sizes)
        if "out_of_range" in params:
            far = draw.random.choice([low, high, high // 2 + 2, min(2**32, high)], sizes)
            values = np.where(draw.random.random(sizes) < 0.1, far, values)
        return shape, Tensor(values.astype(dtype.dtype)), params


def _extents(call: Call[Addressing]) -> HostArray:
    """The indexed axes' sizes, as they broadcast against the indices."""
    return np.array([call.inputs[0].shape[axis] for axis in call.params.indexed]).squeeze()


_Walks = list[tuple[int | None, int | None]]
"""For each axis of the selection, the axes of x and of indices that it walks."""


def _take(x: TensorSpec, indices: TensorSpec, axis: int, batch: int) -> _Walks:
    if batch > axis:
        raise InvalidParamsError(
            f"axis {axis} is one of the {batch} batch_dims", "use a later axis"
        )
    return [
        *_batch_axes(x, indices, batch),
        *((a, None) for a in range(batch, axis)),
        *((None, i) for i in range(batch, indices.rank)),
        *((a, None) for a in range(axis + 1, x.rank)),
    ]


def _elements(x: TensorSpec, indices: TensorSpec, axis: int) -> _Walks:
    others = [a for a in range(x.rank) if a != axis]
    if indices.rank != x.rank or any(indices.shape[a] > x.shape[a] for a in others):
        raise _mismatch(
            x, indices, f"indices needs x's rank, and may be larger on axis {axis} only"
        )
    return [(None if a == axis else a, a) for a in range(x.rank)]


def _nd(x: TensorSpec, indices: TensorSpec, batch: int) -> tuple[_Walks, range]:
    if indices.rank <= batch or not 0 < indices.shape[-1] <= x.rank - batch:
        hint = "with form=nd, the last axis of indices holds coordinates for x's leading axes"
        raise _mismatch(x, indices, hint + " after the batch_dims" * bool(batch))
    indexed = range(batch, batch + indices.shape[-1])
    return [
        *_batch_axes(x, indices, batch),
        *((None, i) for i in range(batch, indices.rank - 1)),
        *((a, None) for a in range(indexed.stop, x.rank)),
    ], indexed


def _batch_axes(x: TensorSpec, indices: TensorSpec, batch: int) -> _Walks:
    if x.shape[:batch] != indices.shape[:batch]:
        raise _mismatch(x, indices, f"with batch_dims={batch}, that many leading sizes must match")
    return [(a, a) for a in range(batch)]


def _mismatch(x: TensorSpec, indices: TensorSpec, hint: str) -> IncompatibleShapesError:
    return IncompatibleShapesError(
        f"indices of shape {list(indices.shape)} cannot index x of shape {list(x.shape)}", hint
    )
