"""The stages of `gemmlowp` as kernels of their own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, parameter
from transom.ops.arithmetic import wrap
from transom.ops.elementwise.base import Elementwise, Map
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.linalg.deep import holding
from transom.ops.linalg.gemmlowp import A_TYPES, B_TYPES, sample_bias
from transom.ops.linalg.matmul import require_shape
from transom.ops.linalg.output_stage import (
    CLAMP_PARAMS,
    OutputStage,
    require_one_per_channel,
)
from transom.ops.operation import Call, Window, stack_broadcast
from transom.ops.params import INT32_MAX, INT32_MIN, Integer, Integers
from transom.ops.sampling import Sampler

_SUM_TYPES = (DType.S32, DType.S64)
_WIDTH = """

        The default output is s64 if the shapes and params allow a result past 32 bits, and
        otherwise s32. An s32 output that the caller names wraps.
        """


def _require_matrix(name: str, spec: TensorSpec) -> None:
    if spec.rank < 2:
        raise IncompatibleShapesError(
            f"{name} must be a matrix, not shape {list(spec.shape)}", "add an axis of size 1"
        )


def _sums_spec(wanted: OutputRequest, shape: Shape, largest: int) -> TensorSpec:
    """The output for results up to `largest`. Only an s32 that the caller names may wrap."""
    out = holding(largest, wanted).resolve(shape)
    if out.dtype is DType.S64 and largest > DType.S64.bounds[1]:
        raise InvalidParamsError(
            "with these params a result could pass 64 bits",
            "ask for out as s32 to get its low bits",
        )
    return out


@dataclass(frozen=True, slots=True)
class ScaledSum:
    """`scalar * sum of stored values` along `axis`, which is -1 or -2."""

    axis: int
    scalar: int


class MatrixReduction(Kernel[ScaledSum]):
    """Sums a matrix's stored values along K."""

    depth_axis: int
    params = (Integer("scalar", "Multiplies each sum.", default=1),)

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ScaledSum]:
        _require_matrix(self.inputs[0].name, inputs[0])
        shape = list(inputs[0].shape)
        depth, scalar = shape.pop(self.depth_axis), params["scalar"]
        largest = depth * abs(scalar) * max(map(abs, inputs[0].dtype.bounds))
        return [_sums_spec(outputs[0], tuple(shape), largest)], ScaledSum(self.depth_axis, scalar)

    def reference(self, call: Call[ScaledSum], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        sums = inputs[0].sum(axis=call.params.axis, dtype=np.int64)
        return [wrap(sums * call.params.scalar, call.output.dtype)]

    def window_axes(self, call: Call[ScaledSum]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[ScaledSum], box: Box) -> Window:
        matrix, spans = call.inputs[0], list(box)
        spans.insert(matrix.rank + self.depth_axis, range(matrix.shape[self.depth_axis]))
        return call.restrict(box, [tuple(spans)])

    def stack(self, call: Call[ScaledSum], count: int, shared: Sequence[bool]) -> Call[ScaledSum]:
        return call.stacked(count)

    def formulas(self) -> list[Formula]:
        return [scaling(1, dtype) for dtype in _SUM_TYPES]

    def sample(self, draw: Sampler, types: Types) -> Request:
        matrix = draw.tensor(types.inputs[0], draw.shape(draw.choice((2, 2, 3))))
        scalar = draw.choice((1, draw.integer(-255, 255), draw.integer(INT32_MIN, INT32_MAX)))
        return Request(
            {self.inputs[0].name: matrix},
            {"scalar": scalar},
            {"out": OutputRequest(types.outputs[0])},
        )


class MatrixAReduction(MatrixReduction):
    name = "gemmlowp_matrix_a_reduction"
    summary = "Row sums of a product's left matrix."
    arithmetic = "\n        `out[m] = scalar * sum over k of a[m, k]`, on stored values." + _WIDTH
    depth_axis = -1
    inputs = (Input("a", "[..., M, K]."),)
    types = tuple(Types((dtype,), (out,)) for dtype in A_TYPES for out in _SUM_TYPES)
    acl = Acl("NEGEMMLowpMatrixAReductionKernel", "20.08", extensions=("u8 and s8.",))
    example = {"inputs": {"a": {"dtype": "qasymm8", "scale": 0.5, "data": [[1, 2], [3, 4]]}}}


class MatrixBReduction(MatrixReduction):
    name = "gemmlowp_matrix_b_reduction"
    summary = "Column sums of a product's right matrix."
    arithmetic = "\n        `out[n] = scalar * sum over k of b[k, n]`, on stored values." + _WIDTH
    depth_axis = -2
    inputs = (Input("b", "[..., K, N]."),)
    types = tuple(Types((dtype,), (out,)) for dtype in B_TYPES for out in _SUM_TYPES)
    acl = Acl("NEGEMMLowpMatrixBReductionKernel", "20.08", extensions=("u8, s8, batch axes.",))
    example = {"inputs": {"b": {"dtype": "qasymm8", "scale": 0.5, "data": [[1, 2], [3, 4]]}}}


@dataclass(frozen=True, slots=True)
class Offsets:
    a_zero_point: int
    b_zero_point: int
    constant: int
    """`k * za * zb`, wrapped to the output's type."""


class OffsetContribution(Map[Offsets], Kernel[Offsets]):
    name = "gemmlowp_offset_contribution"
    summary = "Corrects a product of stored values for the zero points."
    arithmetic = (
        "\n        `out[m, n] = mm[m, n] - za * b_col_sums[n] - zb * a_row_sums[m] + k * za * zb`."
        + _WIDTH
    )
    inputs = (
        Input("mm", "[..., M, N], the product of the stored values."),
        Input("a_row_sums", "[..., M]."),
        Input("b_col_sums", "[N]."),
    )
    params = (
        Integer("k", "The depth of the product.", minimum=0),
        Integer("a_zero_point", "a's zero point."),
        Integer("b_zero_point", "b's zero point."),
    )
    types = tuple(Types((DType.S32,) * 3, (out,)) for out in _SUM_TYPES)
    column_inputs = (1,)
    acl = Acl(
        "NEGEMMLowpOffsetContributionKernel",
        "20.08",
        differences=(
            "Takes zero points; ACL's offsets are their negations.",
            "Later batches are right; ACL 24.11 reads past the column sums.",
        ),
    )
    example = {
        "inputs": {
            "mm": {"dtype": "s32", "data": [[16250]]},
            "a_row_sums": {"dtype": "s32", "data": [130]},
            "b_col_sums": {"dtype": "s32", "data": [125]},
        },
        "params": {"k": 1, "a_zero_point": 128, "b_zero_point": 120},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Offsets]:
        mm, row_sums, column_sums = inputs
        _require_matrix("mm", mm)
        require_shape("a_row_sums", row_sums, mm.shape[:-1])
        require_shape("b_col_sums", column_sums, mm.shape[-1:])
        za, zb = params["a_zero_point"], params["b_zero_point"]
        constant = params["k"] * za * zb
        out = _sums_spec(outputs[0], mm.shape, (1 + abs(za) + abs(zb)) * 2**31 + abs(constant))
        low, high = out.dtype.bounds
        return [out], Offsets(za, zb, (constant - low) % (high - low + 1) + low)

    def formula(self, call: Call[Offsets], inputs: Sequence[Expr]) -> Expr:
        mm, row_sums, column_sums = (each.to(call.output.dtype) for each in inputs)
        za, zb, constant = (parameter(each, mm.dtype) for each in astuple(call.params))
        return mm - za * column_sums - zb * row_sums + constant

    def formulas(self) -> list[Formula]:
        specs = [TensorSpec(dtype, ()) for dtype in _SUM_TYPES]
        return [self.trace(Call(self, (specs[0],) * 3, (out,), Offsets(0, 0, 0))) for out in specs]

    def stack(
        self, call: Call[Offsets], count: int, shared: Sequence[bool]
    ) -> Call[Offsets] | None:
        if not shared[2]:
            return None
        stacked = call.stacked(count)
        return replace(stacked, inputs=(*stacked.inputs[:2], call.inputs[2]))

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape = draw.shape(draw.choice((2, 2, 3)))
        shapes = {"mm": shape, "a_row_sums": shape[:-1], "b_col_sums": shape[-1:]}
        za, zb = (draw.integer(-128, 255) for _ in range(2))
        return Request(
            {name: draw.tensor(DType.S32, each) for name, each in shapes.items()},
            {"k": draw.size(1 << 20), "a_zero_point": za, "b_zero_point": zb},
            {"out": OutputRequest(types.outputs[0])},
        )


class OutputStageKernel(Elementwise[OutputStage]):
    name = "gemmlowp_output_stage"
    summary = "Requantizes sums by a fixed-point multiplier and a shift."
    arithmetic = """
            v   = (x + bias) * 2^max(-shift, 0)
            v   = floor((v * multiplier + 2^30) / 2^31)
            v   = rha(v / 2^max(shift, 0))
            out = clamp(sat(v + zo), qmin, qmax)

        Both roundings belong to the definition: multiplier 2^30 with shift 1 is a quarter, and
        turns 5 into 2. The output's scale labels the result and takes no part in it.
        """
    inputs = (Input("x", "The sums."), Input("bias", "One per index of the last axis.", True))
    params = (
        Integers(
            "multiplier",
            "A fraction of 2^31: one, or one per index of the last axis.",
            minimum=0,
            longest=None,
        ),
        Integers(
            "shift", "Places to the right, or to the left if negative; likewise.", longest=None
        ),
        *CLAMP_PARAMS,
    )
    types = tuple(
        Types((sums, DType.S32), (dtype,), on_request=True)
        for sums in _SUM_TYPES
        for dtype in (DType.QASYMM8, DType.QASYMM8_SIGNED, DType.QSYMM16)
    )
    acl = Acl(
        "NEGEMMLowpOutputStage",
        "20.08",
        differences=(
            "The bias, the left shift and the zero point never overflow; in ACL they wrap.",
        ),
        extensions=("s64 sums.", "Shifts of any size.", "A multiplier and a shift per column."),
    )
    example = {
        "inputs": {"x": {"dtype": "s32", "data": [1, 5, 4000]}},
        "params": {"multiplier": 2**30, "shift": 1},
        "outputs": {"out": {"dtype": "qasymm8", "scale": 4.0, "zero_point": 0}},
    }

    def formulas(self) -> Iterator[Formula]:
        yield from super().formulas()
        params, _ = self.parse(self.example["params"], {})
        for row in self.types:  # without a bias
            out = OutputRequest(row.outputs[0], 1.0)
            yield self.trace(self.bind([TensorSpec(row.inputs[0], (1,))], params, [out]))

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], OutputStage]:
        x = inputs[0]
        for bias in inputs[1:]:
            require_shape("bias", bias, x.shape[-1:])
        for name in ("multiplier", "shift"):
            require_one_per_channel(name, params[name], x)
        out = outputs[0].resolve(x.shape)
        return [out], OutputStage.create(params["multiplier"], params["shift"], out, params)

    def formula(self, call: Call[OutputStage], inputs: Sequence[Expr]) -> Expr:
        return call.params.apply(call.output.dtype, *inputs)

    def window(self, call: Call[OutputStage], box: Box) -> Window:
        return call.restrict(box, [box, box[-1:]][: len(call.inputs)], call.params.select(box[-1]))

    def stack(
        self, call: Call[OutputStage], count: int, shared: Sequence[bool]
    ) -> Call[OutputStage] | None:
        if not call.output.rank or not all(shared[1:]) or shared[0]:
            return None
        return stack_broadcast(call, count, shared)

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, out = draw.shape(draw.choice((1, 2, 2, 3))), types.outputs[0]
        width = 8 * types.inputs[0].itemsize - 1
        bits = draw.integer(4, width)
        x = Tensor(draw.tensor(types.inputs[0], shape).numpy() >> (width - bits))
        inputs: dict[str, Operand] = {"x": x}
        if draw.chance(0.5):
            inputs["bias"] = sample_bias(draw, shape[-1])
        count = draw.choice((1, 1, max(shape[-1], 1)))
        multipliers = (0, 2**30, INT32_MAX, *(draw.integer(1, INT32_MAX) for _ in range(5)))
        shifts = (-40, -31, 0, 31, 32, 63, 64, *(bits - 7 + draw.integer(-2, 2) for _ in range(15)))
        params = {
            "multiplier": draw.random.choice(multipliers, count).tolist(),
            "shift": draw.random.choice(shifts, count).tolist(),
        }
        return Request(inputs, params | draw.clamp(out), {"out": draw.output(out)})


def scaling(scalar: int, dtype: DType) -> Formula:
    """What the row and column sums do to their totals."""
    return trace(lambda total: total * parameter(scalar, dtype), [dtype], dtype)
