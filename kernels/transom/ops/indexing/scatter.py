"""The scatter kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import Part
from transom.errors import IncompatibleShapesError, InvalidTensorError, OutOfRangeError
from transom.ops.elementwise.base import PLAIN_TYPES
from transom.ops.hints import Role
from transom.ops.indexing.addressing import INDEX_TYPES, OUT_OF_RANGE, Addressing, Indexing
from transom.ops.indexing.concatenate import MOVABLE_TYPES
from transom.ops.indexing.extension import Tile
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call, Program, Window
from transom.ops.params import Choice, Integer
from transom.ops.sampling import Sampler
from transom.ops.widening import widened

_FORMS = ("nd", "elements")
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_EXTREMES = {"min": np.minimum, "max": np.maximum}
_TILE = Tile()
_NARROW = [t for t in PLAIN_TYPES if not t.is_float and t is not DType.S64]


def _rows(ops: Sequence[str], pairs: Sequence[tuple[DType, DType]]) -> list[Types]:
    when = {"op": tuple(ops)}
    return [Types((x, i, x), (out,), when=when) for x, out in pairs for i in INDEX_TYPES]


class Scatter(Indexing):
    name = "scatter"
    summary = "A copy of a tensor, with updates applied where some indices point."
    arithmetic = """
        `updates` has the shape that `gather` would give in the same form, and x's quantization. Its
        elements are applied one at a time in row-major order, on every backend: the last `replace`
        wins, and floats are rounded after each step. f16 is computed in f32 and rounded once.
        `min` and `max` are as `minimum` and `maximum`.

        Integer `add`, `subtract` and `multiply` give s64, and refuse a step that leaves it. Name
        x's own type for the output, and a type of up to 32 bits wraps instead.

        A negative index counts from the end. An index outside its axis fails the job with
        `out_of_range`, which names the first one and its position; if ignored, it updates nothing.
        """
    inputs = (
        Input("x", "The tensor to start from."),
        Input("indices", "Where the updates go.", role=Role.INDICES),
        Input("updates", "The values to apply, or a scalar for them all."),
    )
    params = (
        Choice("form", "How the indices address x, as in gather.", _FORMS, default="nd"),
        Integer("axis", "The indexed axis, for elements.", default=0),
        Choice(
            "op",
            "What an update does to its element.",
            ("replace", *_ARITHMETIC, *_EXTREMES),
            default="replace",
        ),
        OUT_OF_RANGE,
    )
    types = (
        *_rows(["replace"], [(row.inputs[0], row.inputs[0]) for row in MOVABLE_TYPES]),
        *_rows([*_ARITHMETIC], [(t, DType.S64) for t in _NARROW]),
        *_rows([*_ARITHMETIC, *_EXTREMES], [(t, t) for t in PLAIN_TYPES]),
    )
    acl = Acl(
        "NEScatter",
        "25.01; not run beside it",
        differences=("An index out of range is an error unless it is ignored.",),
        extensions=("Negative and 64-bit indices.", "`elements`, and `multiply`."),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "data": [0, 0, 0, 0]},
            "indices": {"dtype": "s32", "data": [[3], [1], [3]]},
            "updates": {"dtype": "f32", "data": [10, 20, 30]},
        },
        "params": {"op": "add"},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Addressing]:
        (x, _, updates), (shape, addressing) = inputs, self.address(inputs, params)
        if updates.shape not in (shape, ()):
            raise IncompatibleShapesError(
                f"updates has shape {list(updates.shape)}, but the indices select {list(shape)}",
                "give updates the shape that gather would give in this form",
            )
        if not updates.quantized_like(x):
            raise InvalidTensorError(
                "updates has another scale or zero point than x", "quantize it to x's first"
            )
        return [outputs[0].resolve_unchanged(x.shape, x)], addressing

    def selection(self, call: Call[Addressing]) -> TensorSpec:
        (x, indices, updates), addressing = call.inputs, call.params
        pairs = zip(addressing.x_axes, addressing.index_axes, strict=True)
        sizes = (x.shape[axis or 0] if i is None else indices.shape[i] for axis, i in pairs)
        return updates if updates.rank else updates.with_shape(tuple(sizes))

    def ops(self, call: Call[Addressing]) -> int:
        return max(super().ops(call), self.selection(call).size)

    def reference(self, call: Call[Addressing], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (x, indices, updates), op = inputs, call.params.op
        updates = np.broadcast_to(updates, self.selection(call).shape)
        self.check_values(call, inputs.__getitem__)
        out = x.astype(_working_type(call).dtype, order="C")
        if x.size and updates.size:
            coordinates, valid = self.coordinates(call, indices)
            valid = np.broadcast_to(valid, updates.shape)
            targets = np.broadcast_to(np.ravel_multi_index(coordinates, x.shape), updates.shape)
            _apply(op, out.reshape(-1), targets[valid], updates[valid].astype(out.dtype))
        return [out.astype(call.output.dtype.dtype, copy=False)]

    def lower(self, call: Call[Addressing]) -> Program | None:
        if (updates := self.selection(call)) != call.inputs[2]:
            return _with_repeated_updates(call, updates)
        wide = _working_type(call)
        return widened(call, [wide, call.inputs[1].dtype, wide], [wide])

    def window_axes(self, call: Call[Addressing]) -> Sequence[int]:
        """Those with which the earliest window that fails has the first index out of range."""
        addressing = call.params
        pairs = zip(addressing.x_axes, addressing.index_axes, strict=True)
        first = addressing.indexed.start
        return [axis for axis, i in pairs if axis is not None and (axis < first or i is None)]

    def window(self, call: Call[Addressing], box: Box) -> Window:
        indices, updates = call.inputs[1], self.selection(call)
        selected = tuple(
            range(n) if axis is None else range(min(box[axis].start, n), min(box[axis].stop, n))
            for axis, n in zip(call.params.x_axes, updates.shape, strict=True)
        )
        used, addressing = call.params.index_box(selected, indices)
        return call.restrict(box, [box, used, selected[: call.inputs[2].rank]], addressing)

    def stack(
        self, call: Call[Addressing], count: int, shared: Sequence[bool]
    ) -> Call[Addressing] | None:
        if self.selection(call) != call.inputs[2]:
            return None
        return call.stacked(count, call.params.stacked(x=True, indices=True))

    def sample(self, draw: Sampler, types: Types) -> Request:
        (dtype, index_type, _), op = types.inputs, draw.choice(types.when["op"])
        shape, indices, params = self.sample_indices(draw, index_type, _FORMS, batches=False)
        x = draw.tensor(dtype, shape, tame=draw.chance(0.5))
        selected, _ = self.address([x.spec, indices.spec], self.parse(params, {})[0])
        selected = () if draw.chance(0.1) else selected
        values = draw.tensor(dtype, selected, tame=draw.chance(0.5)).numpy()
        if op in _ARITHMETIC and types.outputs[0] is DType.S64:  # nothing may overflow
            if dtype is DType.S64:
                x, values = Tensor(x.numpy() >> 24), np.asarray(values >> 24)
            values = np.asarray(np.sign(values)) if op == "multiply" else values
        updates = Tensor(values, dtype, x.scale, x.zero_point)
        inputs = {"x": x, "indices": indices, "updates": updates}
        return Request(inputs, params | {"op": op}, {"out": OutputRequest(types.outputs[0])})


def _with_repeated_updates(call: Call[Addressing], updates: TensorSpec) -> Program:
    one, scratch = updates.with_shape((1,) * updates.rank), Part(4)
    tile = _TILE.bind([one], *_TILE.parse({_TILE.params[0].name: updates.shape}, {}))
    repeat = Window(tile, (Part(2).reshape(one.shape),), (scratch,))
    full = replace(call, inputs=(*call.inputs[:2], updates))
    return Program(
        ((repeat,), (Window(full, (Part(0), Part(1), scratch), (Part(3),)),)), (updates,)
    )


def _working_type(call: Call[Addressing]) -> DType:
    dtype = call.output.dtype
    return DType.F32 if dtype is DType.F16 and call.params.op != "replace" else dtype


def _apply(op: str, cells: HostArray, targets: HostArray, values: HostArray) -> None:
    """NumPy takes repeated targets in order."""
    if op == "replace":
        cells[targets] = values
    elif op in _ARITHMETIC:
        if cells.dtype == np.int64:
            _require_fit(op, cells, targets, values)
        getattr(np, op).at(cells, targets, values)
    else:
        # NumPy leaves open which of two zeros wins.
        zero = cells.dtype.type(-0.0 if op == "min" else 0.0)
        saw_zero = (cells == 0) & (np.signbit(cells) == np.signbit(zero))
        saw_zero[targets[(values == 0) & (np.signbit(values) == np.signbit(zero))]] = True
        _EXTREMES[op].at(cells, targets, values)
        cells[saw_zero & (cells == 0)] = zero


def _require_fit(op: str, cells: HostArray, targets: HostArray, values: HostArray) -> None:
    """Takes exact steps for the cells whose magnitudes might pass 64 bits."""
    bounds, sizes = (np.abs(each.astype(np.float64)).clip(1) for each in (cells, values))
    (np.multiply if op == "multiply" else np.add).at(bounds, targets, sizes)
    totals, (low, high) = cells.copy(), DType.S64.bounds
    for at in np.flatnonzero(bounds[targets] > math.ldexp(1, 62)):
        checkpoint()
        old, value = int(totals[targets[at]]), int(values[at])
        if not low <= (new := _ARITHMETIC[op](old, value)) <= high:
            raise OutOfRangeError(
                f"{op} of {old} and {value} does not fit s64", "cast x and updates to f64"
            )
        totals[targets[at]] = new
