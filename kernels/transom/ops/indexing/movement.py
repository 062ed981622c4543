"""Kernels that move elements without changing them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import MAX_ELEMENTS, MAX_RANK, Box, Shape, TensorSpec
from transom.core.window import whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.indexing.concatenate import MOVABLE_TYPES
from transom.ops.indexing.movement_params import PerAxis
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.needs import Needs
from transom.ops.operation import Call, Window
from transom.ops.params import Integers, normalise_axis
from transom.ops.sampling import Sampler

_MATRIX = {"x": {"dtype": "s16", "data": [[1, 2, 3], [4, 5, 6]]}}
EVERY_TYPE = ("Every type but qsymm8_per_channel, up to rank 8.",)


@dataclass(frozen=True, slots=True)
class StridedCopy:
    """Output axis i walks input axis `axes[i]` from `starts[i]` by `steps[i]`, which may be
    negative. Only the size of an element matters."""

    axes: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[int, ...]

    @classmethod
    def permutation(cls, axes: Sequence[int]) -> StridedCopy:
        return cls(tuple(axes), (0,) * len(axes), (1,) * len(axes))

    def layout(self, strides: Sequence[int]) -> tuple[int, Shape]:
        """Given the input's strides: the first element's offset, and a stride per output axis."""
        walked = [strides[axis] for axis in self.axes]
        offset = sum(start * stride for start, stride in zip(self.starts, walked, strict=True))
        return offset, tuple(step * stride for step, stride in zip(self.steps, walked, strict=True))

    def view(self, x: HostArray, shape: Shape) -> HostArray:
        """The output, of `shape`, as a view of a host array."""
        walks = tuple(map(slice, self.starts, itertools.repeat(None), self.steps))
        return x.transpose(self.axes)[walks][tuple(map(slice, shape))] if shape else x


class Copy(Kernel[StridedCopy]):
    """A kernel that a `StridedCopy` describes."""

    inputs = (Input("x", "The tensor."),)
    types = MOVABLE_TYPES

    def needs(self, call: Call[StridedCopy]) -> Needs:
        return Needs.NOTHING

    def reference(
        self, call: Call[StridedCopy], inputs: Sequence[HostArray]
    ) -> Sequence[HostArray]:
        return [call.params.view(inputs[0], call.output.shape)]

    def ops(self, call: Call[StridedCopy]) -> int:
        return call.output.size

    def window_axes(self, call: Call[StridedCopy]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[StridedCopy], box: Box) -> Window:
        copy, source, starts = call.params, list(box), []
        for axis, start, step, span in zip(copy.axes, copy.starts, copy.steps, box, strict=True):
            first, last = start + span[0] * step, start + span[-1] * step
            source[axis] = range(min(first, last), max(first, last) + 1)
            starts.append(first - source[axis].start)
        return call.restrict(box, [tuple(source)], StridedCopy(copy.axes, (*starts,), copy.steps))

    def stack(
        self, call: Call[StridedCopy], count: int, shared: Sequence[bool]
    ) -> Call[StridedCopy]:
        copy = call.params
        axes = (0, *(axis + 1 for axis in copy.axes))
        return call.stacked(count, StridedCopy(axes, (0, *copy.starts), (1, *copy.steps)))


class Transpose(Copy):
    name = "transpose"
    summary = "Reorders axes."
    arithmetic = "Output axis i is input axis `axes[i]`, as in NumPy."
    params = (Integers("axes", "Each axis once; by default in reverse order.", default=None),)
    acl = Acl("NEPermute", "24.11", extensions=EVERY_TYPE)
    example = {"inputs": _MATRIX}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], StridedCopy]:
        x = inputs[0]
        given = range(x.rank)[::-1] if params["axes"] is None else params["axes"]
        axes = [normalise_axis(axis, x.rank) for axis in given]
        if sorted(axes) != list(range(x.rank)):
            raise InvalidParamsError(
                f"axes {list(given)} do not reorder shape {list(x.shape)}", "list each axis once"
            )
        out = outputs[0].resolve_unchanged(tuple(x.shape[axis] for axis in axes), x)
        return [out], StridedCopy.permutation(axes)

    def sample(self, draw: Sampler, types: Types) -> Request:
        x = draw.tensor(types.inputs[0], draw.shape())
        axes = draw.random.permutation(x.ndim) - x.ndim * draw.chance(0.2)
        return Request({"x": x}, {"axes": axes.tolist()} if draw.chance(0.8) else {})


class Slice(Copy):
    name = "slice"
    summary = "A block of a tensor, with optional steps."
    arithmetic = """
        `x[start[0]:stop[0]:step[0], ...]`, as in Python: negative indices count from the end, and
        bounds outside the axis are clipped. A null entry is an omitted one, a short list covers
        the leading axes, and a single number applies to every axis.
        """
    params = (
        PerAxis("start", "The first index on each axis.", default=None),
        PerAxis("stop", "The index before which each axis stops.", default=None),
        PerAxis("step", "The step on each axis; a negative one goes backwards.", default=None),
    )
    acl = Acl("NEStridedSlice", "24.11", ("Null entries stand for ACL's masks.",), EVERY_TYPE)
    example = {"inputs": _MATRIX, "params": {"start": [0, 1], "step": [-1, 1]}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], StridedCopy]:
        x = inputs[0]
        starts, stops, steps = (_per_axis(name, params, x) for name in ("start", "stop", "step"))
        if 0 in steps:
            raise InvalidParamsError("a step of 0 goes nowhere", "use 1 to keep every element")
        cuts = map(slice, starts, stops, steps)
        walks = [range(size)[cut] for size, cut in zip(x.shape, cuts, strict=True)]
        out = outputs[0].resolve_unchanged(tuple(map(len, walks)), x)
        return [out], StridedCopy(
            tuple(range(x.rank)),
            tuple(walk.start if walk else 0 for walk in walks),
            tuple(walk.step if len(walk) > 1 else 1 for walk in walks),  # an unused one may be huge
        )

    def sample(self, draw: Sampler, types: Types) -> Request:
        x = draw.tensor(types.inputs[0], draw.shape())
        params: dict[str, list[int | None]] = {"start": [], "stop": [], "step": []}
        for size in x.shape[: draw.choice((x.ndim, x.ndim, draw.integer(0, x.ndim)))]:
            step = draw.choice((1, 1, 1, 2, 3, -1, -2))
            ends = [
                draw.integer(0, size // 2) - size * draw.chance(0.3),
                draw.integer(size // 2, size) + 1,
            ]
            for name, value in zip(
                params, [*(ends if step > 0 else ends[::-1]), step], strict=True
            ):
                params[name].append(value if name == "step" or draw.chance(0.6) else None)
        return Request({"x": x}, params)


class Reshape(Kernel[None]):
    """No backend sees this kernel or its kin: `backends.program` turns it into a `StridedCopy`."""

    name = "reshape"
    summary = "The same elements, in row-major order, in another shape."
    arithmetic = "One size may be -1, and is then inferred. Within a graph nothing is copied."
    inputs = Copy.inputs
    params = (Integers("shape", "The new shape; one size may be -1.", -1, MAX_ELEMENTS),)
    types = MOVABLE_TYPES
    acl = Acl("NEReshapeLayer", "24.11", extensions=EVERY_TYPE)
    example = {"inputs": _MATRIX, "params": {"shape": [-1, 2]}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        x, wanted = inputs[0], params["shape"]
        known = math.prod(size for size in wanted if size != -1)
        if wanted.count(-1) > 1 or (-1 in wanted and not known):
            raise InvalidParamsError(
                f"shape {list(wanted)} leaves the -1 open", "use one -1 at most, and no 0 beside it"
            )
        shape = tuple(x.size // known if size == -1 else size for size in wanted)
        if math.prod(shape) != x.size:
            raise IncompatibleShapesError(
                f"shape {list(x.shape)} cannot become {list(wanted)}",
                f"the new shape must hold {x.size} elements too",
            )
        return [outputs[0].resolve_unchanged(shape, x)], None

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        return [inputs[0].reshape(call.output.shape)]

    def window_axes(self, call: Call[None]) -> Sequence[int]:
        keeps_rows = call.output.rank and call.output.shape[:1] == call.inputs[0].shape[:1]
        return (0,) if keeps_rows else ()

    def window(self, call: Call[None], box: Box) -> Window:
        return call.restrict(box, [(box[0], *whole(call.inputs[0].shape[1:]))])

    def stack(self, call: Call[None], count: int, shared: Sequence[bool]) -> Call[None]:
        return call.stacked(count)

    def sample(self, draw: Sampler, types: Types) -> Request:
        x = draw.tensor(types.inputs[0], draw.shape())
        sizes, cut = draw.random.permutation(x.shape).tolist(), draw.integer(0, x.ndim)
        shape = [math.prod(sizes[:cut]), *sizes[cut:]][-8:] if cut or x.ndim < 8 else sizes
        if x.size and draw.chance(0.4):
            shape[draw.integer(0, len(shape) - 1)] = -1
        return Request({"x": x}, {"shape": shape})


class ExpandDims(Reshape):
    name = "expand_dims"
    summary = "Adds axes of size 1."
    arithmetic = """
        As in NumPy, `axis` counts the output's axes. It works whatever sizes a graph leaves open,
        and within a graph nothing is copied.
        """
    params = (Integers("axis", "Where the new axis goes, or a list of places."),)
    example = {"inputs": _MATRIX, "params": {"axis": [0, -1]}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        x, rank = inputs[0], inputs[0].rank + len(params["axis"])
        if rank > MAX_RANK:
            raise InvalidParamsError(
                f"the output would have {rank} axes; the limit is {MAX_RANK}", "add fewer"
            )
        added, sizes = _distinct_axes(params["axis"], rank), iter(x.shape)
        shape = tuple(1 if axis in added else next(sizes) for axis in range(rank))
        return [outputs[0].resolve_unchanged(shape, x)], None

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, ones, axes = _sample_unit_axes(draw)
        x = draw.tensor(types.inputs[0], tuple(np.delete(shape, ones).tolist()))
        return Request({"x": x}, {"axis": axes})


class Squeeze(Reshape):
    name = "squeeze"
    summary = "Drops axes of size 1."
    arithmetic = """
        As in NumPy, but the axes must be named, so that the rank does not depend on the sizes. It
        works whatever sizes a graph leaves open, and within a graph nothing is copied.
        """
    params = (Integers("axis", "The axis to drop, or a list of them."),)
    example = {"inputs": {"x": {"dtype": "s16", "data": [[1, 2, 3]]}}, "params": {"axis": 0}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], None]:
        x, dropped = inputs[0], _distinct_axes(params["axis"], inputs[0].rank)
        for axis in dropped:
            if x.shape[axis] != 1:
                raise IncompatibleShapesError(
                    f"axis {axis} of shape {list(x.shape)} is not of size 1",
                    "name another axis, or slice this one first",
                )
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in dropped)
        return [outputs[0].resolve_unchanged(shape, x)], None

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, _, axes = _sample_unit_axes(draw)
        return Request({"x": draw.tensor(types.inputs[0], shape)}, {"axis": axes})


def plain_copy(spec: TensorSpec) -> Call[StridedCopy]:
    """The call that copies a tensor as it is."""
    return Call(Transpose(), (spec,), (spec,), StridedCopy.permutation(range(spec.rank)))


def _distinct_axes(given: Sequence[int], rank: int) -> list[int]:
    axes = [normalise_axis(axis, rank) for axis in given]
    if len(set(axes)) < len(axes):
        raise InvalidParamsError(f"axis {list(given)} repeats an axis", "list each once")
    return axes


def _sample_unit_axes(draw: Sampler) -> tuple[Shape, list[int], list[int]]:
    """A shape, some of its axes of size 1, and those as a caller might write them."""
    shape = draw.shape(draw.choice((1, 2, 3, 4, 8)))
    ones = draw.random.permutation(len(shape))[: draw.integer(1, 2)].tolist()
    sizes = tuple(1 if axis in ones else size for axis, size in enumerate(shape))
    return sizes, ones, [axis - len(shape) * draw.chance(0.3) for axis in ones]


def _per_axis(name: str, params: ParamValues, x: TensorSpec) -> list[int | None]:
    given = params[name]
    if not isinstance(given, tuple):
        return [given] * x.rank
    if len(given) > x.rank:
        raise InvalidParamsError(
            f"{name} has {len(given)} entries, but x has shape {list(x.shape)}",
            "give one per axis at most",
        )
    return [*given, *[None] * (x.rank - len(given))]
