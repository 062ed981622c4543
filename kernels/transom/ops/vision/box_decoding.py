"""From a detector's offsets to boxes."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, TensorSpec
from transom.core.window import broadcast_source, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.expr import maths
from transom.expr.formula import Formula
from transom.expr.language import Expr, minimum, parameter
from transom.ops.elementwise.base import Map, broadcast_shapes
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.operation import Call, Program, Window, stack_broadcast
from transom.ops.params import Real, Reals
from transom.ops.sampling import Sampler


class _Edge(NamedTuple):
    centre_divisor: float = 1
    size_divisor: float = 1
    max_log_size: float = 0
    offset: float = 0
    is_upper: bool = False


class _DecodeEdge(Map[_Edge]):
    """Along x or y: an anchor's two ends and the deltas of its centre and size -> one new end."""

    name = "decode_edge"

    def formula(self, call: Call[_Edge], inputs: Sequence[Expr]) -> Expr:
        (lower, upper, shift, growth), edge = inputs, call.params
        size = upper - lower + parameter(edge.offset)
        centre = lower + size * 0.5 + shift / parameter(edge.centre_divisor) * size
        log_size = minimum(growth / parameter(edge.size_divisor), parameter(edge.max_log_size))
        reach = maths.exp(log_size) * size * parameter(0.5 if edge.is_upper else -0.5)
        return centre + reach - parameter(edge.offset * edge.is_upper)

    def trace(self, call: Call[_Edge]) -> Formula:
        return edge_formula(call.params)


_DECODE_EDGE = _DecodeEdge()
Edges = tuple[_Edge, ...]


@functools.lru_cache(maxsize=64)
def edge_formula(edge: _Edge) -> Formula:
    """Tracing takes longer than a window of boxes does."""
    value = TensorSpec(DType.F32, ())
    return Map.trace(_DECODE_EDGE, Call(_DECODE_EDGE, (value,) * 4, (value,), edge))


class DecodeBoxes(Kernel[Edges]):
    name = "decode_boxes"
    summary = "Anchor boxes, moved and scaled by a detector's deltas."
    arithmetic = """
        Boxes are [x1, y1, x2, y2], and `[dx, dy, dw, dh] = deltas / divisors`. With y like x:

            w = x2 - x1 + offset
            c = x1 + w / 2 + dx * w
            u = exp(min(dw, max_log_size)) * w / 2

        The new ends are `c - u` and `c + u - offset`, not clipped to any image.
        """
    inputs = (Input("anchors", "[..., 4]."), Input("deltas", "[..., 4]; shapes broadcast."))
    params = (
        Reals("divisors", "Of dx, dy, dw and dh.", default=(1.0, 1.0, 1.0, 1.0)),
        Real("max_log_size", "The most that dw and dh count for.", finite=False, default=4.135167),
        Real("offset", "1 if a box includes its last pixel.", default=0.0),
    )
    types = (Types((DType.F32, DType.F32), (DType.F32,)),)
    acl = Acl("NEBoundingBoxTransform", "20.08", differences=("It does not clip to an image.",))
    example = {
        "inputs": {
            "anchors": {"dtype": "f32", "data": [0, 0, 10, 20]},
            "deltas": {"dtype": "f32", "data": [0.5, 0, 0, 0]},
        }
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Edges]:
        for declared, spec in zip(self.inputs, inputs, strict=True):
            if spec.shape[-1:] != (4,):
                raise IncompatibleShapesError(
                    f"{declared.name} has shape {list(spec.shape)}, not [..., 4]",
                    "put each box's four numbers on the last axis",
                )
        divisors, limit, offset = params["divisors"], params["max_log_size"], params["offset"]
        if len(divisors) != 4 or 0 in divisors:
            raise InvalidParamsError(
                f"divisors must be four numbers other than 0, not {list(divisors)}"
            )
        edges = (
            _Edge(divisors[i % 2], divisors[i % 2 + 2], limit, offset, i >= 2) for i in range(4)
        )
        shape = broadcast_shapes(inputs[0].shape, inputs[1].shape)
        return [outputs[0].resolve(shape)], tuple(edges)

    def lower(self, call: Call[Edges]) -> Program:
        specs, windows = call.inputs + call.outputs, []
        for at, edge in enumerate(call.params):
            columns = (0, at % 2), (0, at % 2 + 2), (1, at % 2), (1, at % 2 + 2), (2, at)
            boxes = [(i, (*whole(specs[i].shape[:-1]), range(c, c + 1))) for i, c in columns]
            *inputs, out = (specs[i].select(box) for i, box in boxes)
            parts = tuple(call.part(i, box) for i, box in boxes)
            windows.append(
                Window(Call(_DECODE_EDGE, (*inputs,), (out,), edge), parts[:4], parts[4:])
            )
        return Program((tuple(windows),))

    def reference(self, call: Call[Edges], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        return self.lower(call).reference(call, inputs)

    def formulas(self) -> Iterator[Formula]:
        yield edge_formula(_Edge())

    def window_axes(self, call: Call[Edges]) -> Sequence[int]:
        return range(call.output.rank - 1)

    def window(self, call: Call[Edges], box: Box) -> Window:
        return call.restrict(box, [broadcast_source(box, spec.shape) for spec in call.inputs])

    def stack(self, call: Call[Edges], count: int, shared: Sequence[bool]) -> Call[Edges]:
        return stack_broadcast(call, count, shared)

    def sample(self, draw: Sampler, types: Types) -> Request:
        boxes = draw.shape(draw.integer(0, 3))
        inputs = {
            each.name: draw.tensor(
                DType.F32, (*(draw.broadcastable(boxes) if draw.chance(0.3) else boxes), 4)
            )
            for each in self.inputs
        }
        drawn = {"divisors": (10, 9, 5, 4), "max_log_size": 0.25, "offset": 1}
        return Request(inputs, {name: value for name, value in drawn.items() if draw.chance(0.4)})
