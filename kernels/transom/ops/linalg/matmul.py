"""What matrix products share: shapes, windows and batching."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from transom.core.spec import Box, Shape, TensorSpec
from transom.core.window import broadcast_source
from transom.errors import IncompatibleShapesError
from transom.ops.elementwise.base import broadcast_shapes
from transom.ops.kernel import Kernel
from transom.ops.needs import Needs, for_sums
from transom.ops.operation import Call, Window, stack_broadcast
from transom.ops.params import Boolean
from transom.ops.sampling import Sampler

TRANSPOSE_B = Boolean("transpose_b", "b is stored as [..., N, K].", default=False)


@dataclass(frozen=True, eq=False)
class Product:
    """The params of a matrix product."""

    transpose_b: bool

    def select(self, columns: range) -> Self:
        """The params for some of the output's columns."""
        return self


ProductParams = TypeVar("ProductParams", bound=Product)


class Matmul(Kernel[ProductParams]):
    """a [..., M, K] times b [..., K, N] plus an optional bias [N]; batch axes broadcast."""

    def output_shape(self, inputs: Sequence[TensorSpec], transpose_b: bool) -> Shape:
        a, b = inputs[:2]
        if a.rank < 2 or b.rank < 2:
            raise IncompatibleShapesError(
                f"{self.name} takes matrices, not shapes {list(a.shape)} and {list(b.shape)}",
                "give a vector the shape [1, K] as a, or [K, 1] as b",
            )
        depth, columns = b.shape[:-3:-1] if transpose_b else b.shape[-2:]
        if a.shape[-1] != depth:
            flipped = f"set transpose_b={str(not transpose_b).lower()}"
            raise IncompatibleShapesError(
                f"a {list(a.shape)} has K = {a.shape[-1]}, but b {list(b.shape)} has K = {depth}",
                flipped if a.shape[-1] == columns else "a is [..., M, K] and b is [..., K, N]",
            )
        for bias in inputs[2:]:
            require_shape("bias", bias, (columns,))
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2], "batch axes")
        return (*batch, a.shape[-2], columns)

    def needs(self, call: Call[ProductParams]) -> Needs:
        return for_sums(call.inputs, call.outputs)

    def ops(self, call: Call[ProductParams]) -> int:
        return call.output.size * max(2 * call.inputs[0].shape[-1], 1)

    def window_axes(self, call: Call[ProductParams]) -> Sequence[int]:
        *batch, rows, columns = range(call.output.rank)
        # Cutting the longer side leaves each window the smaller matrix whole.
        wide = call.output.shape[columns] > call.output.shape[rows]
        return (*batch, columns, rows) if wide else (*batch, rows, columns)

    def window(self, call: Call[ProductParams], box: Box) -> Window:
        a, b = call.inputs[:2]
        batch, rows, columns, depth = box[:-2], box[-2], box[-1], range(a.shape[-1])
        b_matrix = (columns, depth) if call.params.transpose_b else (depth, columns)
        sources = [
            (*broadcast_source(batch, a.shape[:-2]), rows, depth),
            (*broadcast_source(batch, b.shape[:-2]), *b_matrix),
            (columns,),
        ]
        return call.restrict(box, sources[: len(call.inputs)], call.params.select(columns))

    def stack(
        self, call: Call[ProductParams], count: int, shared: Sequence[bool]
    ) -> Call[ProductParams] | None:
        if not all(shared[2:]):
            return None  # one launch has one bias
        matrices = stack_broadcast(replace(call, inputs=call.inputs[:2]), count, shared[:2])
        return replace(matrices, inputs=matrices.inputs + call.inputs[2:])


def require_shape(name: str, spec: TensorSpec, shape: Shape) -> None:
    if spec.shape != shape:
        raise IncompatibleShapesError(
            f"{name} has shape {list(spec.shape)}", f"it needs shape {list(shape)}"
        )


def sample_shapes(draw: Sampler, transpose_b: bool) -> tuple[Shape, Shape, int]:
    """Shapes for a and b, and N."""
    side = int(draw.budget**0.5) * 2
    rows = draw.choice((1, draw.size(8), draw.size(side), draw.size(side)))
    columns = draw.size(side)
    depth = draw.size(4 * draw.budget // max(rows, columns, 8)) * draw.chance(0.98)
    batch = tuple(draw.integer(1, 3) for _ in range(draw.choice((0, 0, 0, 1, 2))))
    b_matrix = (columns, depth) if transpose_b else (depth, columns)
    a_batch, b_batch = (draw.choice((batch, draw.broadcastable(batch), ())) for _ in range(2))
    return (*a_batch, rows, depth), (*b_batch, *b_matrix), columns
