"""Replacing each pixel by an entry of a table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import Part, broadcast_source
from transom.errors import IncompatibleShapesError
from transom.ops.elementwise.base import PLAIN_TYPES
from transom.ops.hints import Role
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Operation, Program, Window
from transom.ops.params import Integer
from transom.ops.sampling import Sampler

_MOST_OFFSET = 1 << 30


class ReadTables(Operation[int]):
    """x, and tables [..., n] whose other axes broadcast against it. The param is the offset."""

    name = "lookup"

    def reference(self, call: Call[int], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        x, tables = inputs
        entries = np.clip(x.astype(np.int64) + call.params, 0, tables.shape[-1] - 1)
        return [tables[*np.indices(tables.shape[:-1], sparse=True), entries]]

    def ops(self, call: Call[int]) -> int:
        return 24 * call.output.size

    def traffic(self, call: Call[int]) -> int:
        x, tables = call.inputs
        return x.nbytes + call.output.nbytes + min(tables.nbytes, 64 * x.size)

    def window_axes(self, call: Call[int]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[int], box: Box) -> Window:
        *others, length = call.inputs[1].shape
        return call.restrict(box, [box, (*broadcast_source(box, (*others,)), range(length))])


READ_TABLES = ReadTables()


class Lookup(Kernel[int]):
    name = "lookup"
    summary = "Each value's entry in a table, such as a gamma curve."
    arithmetic = """
        `table[clamp(x + offset, 0, n - 1)]`. A table [n, C] has a column for each index of x's
        last axis. A table that is given as a plain list takes x's type if its values fit.
        """
    inputs = (
        Input("x", "The values, in any shape.", role=Role.PIXELS),
        Input("table", "[n], or [n, C] for x of [..., C]."),
    )
    params = (Integer("offset", "The entry for 0.", -_MOST_OFFSET, _MOST_OFFSET, default=0),)
    types = tuple(
        Types((x, t), (t,)) for x in (DType.U8, DType.U16, DType.S16) for t in PLAIN_TYPES
    )
    acl = Acl(
        "NETableLookup",
        "20.08",
        extensions=("Values past the table read its ends.", "Columns.", "u16; any plain table."),
    )
    example = {
        "inputs": {
            "x": {"dtype": "u8", "data": [2, 0, 1]},
            "table": {"dtype": "u8", "data": [255, 128, 0]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], int]:
        x, table = inputs
        if table.rank not in (1, 2) or not table.shape[0]:
            raise IncompatibleShapesError(
                f"table has shape {list(table.shape)}", "give it as [n] or [n, C], with an entry"
            )
        if table.rank == 2 and x.shape[-1:] != table.shape[1:]:
            raise IncompatibleShapesError(
                f"table has {table.shape[1]} columns, but x has shape {list(x.shape)}",
                "give a column for each index of x's last axis, or one table as [n]; "
                "for whole rows of a palette, use gather with x cast to s32",
            )
        return [outputs[0].resolve(x.shape)], params["offset"]

    def reference(self, call: Call[int], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        return self.lower(call).reference(call, inputs)

    def ops(self, call: Call[int]) -> int:
        return READ_TABLES.ops(call)

    def traffic(self, call: Call[int]) -> int:
        return READ_TABLES.traffic(call)

    def window_axes(self, call: Call[int]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[int], box: Box) -> Window:
        length, *columns = call.inputs[1].shape
        return call.restrict(box, [box, (range(length), *(box[-1:] if columns else ()))])

    def lower(self, call: Call[int]) -> Program:
        x, table = call.inputs
        columns = Part(1).transpose((1, 0)) if table.rank == 2 else Part(1)
        inputs = x, table.with_shape(table.shape[::-1])
        reading = Call(READ_TABLES, inputs, call.outputs, call.params)
        return Program(((Window(reading, (Part(0), columns), (Part(2),)),),))

    def stack(self, call: Call[int], count: int, shared: Sequence[bool]) -> Call[int] | None:
        if not shared[1]:
            return None
        x, table = call.inputs
        return Call(self, (x.stacked(count), table), (call.output.stacked(count),), call.params)

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape()
        if draw.chance(0.4):
            shape = (*draw.scaled(0.25).shape(draw.integer(1, 3)), draw.integer(1, 5))
        columns = shape[-1:] if shape and shape[-1] < 100 and draw.chance(0.5) else ()
        length = draw.choice((256, 256, 256, draw.size(300), draw.size(draw.budget // 8)))
        x, table = map(draw.tensor, types.inputs, (shape, (length, *columns)))
        offset = draw.choice((0, 0, length // 2, draw.integer(-300, 300)))
        return Request({"x": x, "table": table}, {"offset": offset})
