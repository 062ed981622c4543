"""The gather kernel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.core.dtypes import HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import MAX_RANK, Box, TensorSpec
from transom.ops.hints import Role
from transom.ops.indexing.addressing import (
    INDEX_TYPES,
    OUT_OF_RANGE,
    Addressing,
    Indexing,
    operand_box,
)
from transom.ops.indexing.concatenate import MOVABLE_TYPES
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call, Window
from transom.ops.params import Choice, Integer
from transom.ops.sampling import Sampler

_FORMS = ("take", "elements", "nd")


class Gather(Indexing):
    name = "gather"
    summary = "The elements or slices that some indices select."
    arithmetic = """
        | form | ONNX | result |
        |---|---|---|
        | `take` | Gather | `numpy.take`: the shape of `indices` takes the place of `axis`. |
        | `elements` | GatherElements | `out[i, j] = x[i, indices[i, j]]` for axis 1, and likewise. `indices` has x's rank, and is no larger off the axis. |
        | `nd` | GatherND | `out[i] = x[*indices[i]]`: the last axis of `indices` holds coordinates for x's leading axes. |

        With `take` and `nd`, the first `batch_dims` axes are common to `x` and `indices`. A negative
        index counts from the end. An index outside its axis fails the job with `out_of_range`,
        which names the first one and its position; if ignored, it gives real zero.

        Only what is selected is read. A table that is a constant goes to a GPU once.
        """  # noqa: E501 - a table's row is one line
    inputs = (
        Input("x", "The tensor to read."),
        Input("indices", "Where to read it.", role=Role.INDICES),
    )
    params = (
        Choice("form", "How the indices address x.", _FORMS, default="take"),
        Integer("axis", "The indexed axis, for take and elements.", default=0),
        Integer("batch_dims", "How many leading axes x and indices share.", 0, MAX_RANK, default=0),
        OUT_OF_RANGE,
    )
    types = tuple(
        Types((*row.inputs, index), row.outputs) for row in MOVABLE_TYPES for index in INDEX_TYPES
    )
    acl = Acl(
        "NEGather",
        "20.08",
        differences=("An index out of range is an error unless it is ignored.",),
        extensions=("Negative and 64-bit indices of any rank.", "`elements`, `nd`, `batch_dims`."),
    )
    example = {
        "inputs": {
            "x": {"dtype": "f32", "data": [[1, 2], [3, 4], [5, 6]]},
            "indices": {"dtype": "s32", "data": [2, 0, -1]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Addressing]:
        shape, addressing = self.address(inputs, params)
        return [outputs[0].resolve_unchanged(shape, inputs[0])], addressing

    def reference(self, call: Call[Addressing], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (x, indices), out = inputs, call.output
        self.check_values(call, inputs.__getitem__)
        result = np.full(out.shape, out.zero_point, x.dtype)
        if x.size and out.size:
            coordinates, valid = self.coordinates(call, indices)
            np.copyto(result, x[coordinates], where=valid)
        return [result]

    def ops(self, call: Call[Addressing]) -> int:
        return max(call.inputs[1].size, call.output.size)

    def traffic(self, call: Call[Addressing]) -> int:
        (x, indices), out = call.inputs, call.output
        return min(x.nbytes, out.nbytes) + indices.nbytes + out.nbytes

    def window_axes(self, call: Call[Addressing]) -> Sequence[int]:
        """In order, so that the earliest window that fails has the first index out of range."""
        return range(call.output.rank)

    def window(self, call: Call[Addressing], box: Box) -> Window:
        x, indices = call.inputs
        used, addressing = call.params.index_box(box, indices)
        return call.restrict(box, [operand_box(box, addressing.x_axes, x.shape), used], addressing)

    def stack(self, call: Call[Addressing], count: int, shared: Sequence[bool]) -> Call[Addressing]:
        pairs = zip(call.inputs, shared, strict=True)
        inputs = tuple(spec if same else spec.stacked(count) for spec, same in pairs)
        addressing = call.params.stacked(x=not shared[0], indices=not shared[1])
        return Call(self, inputs, (call.output.stacked(count),), addressing)

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, indices, params = self.sample_indices(draw, types.inputs[1], _FORMS, batches=True)
        return Request({"x": draw.tensor(types.inputs[0], shape), "indices": indices}, params)
