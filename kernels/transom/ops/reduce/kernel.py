"""The reduce kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.expr.formula import Formula
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.lines import resolve_axes, sample_lines, sample_terms
from transom.ops.operation import Call, Program
from transom.ops.params import INT32_MAX, Axes, Boolean, Choice
from transom.ops.quantization import Q8
from transom.ops.reduce.composite import composite_formulas, composite_program, overflow_error
from transom.ops.reduce.finishing import finish, finishing_formulas
from transom.ops.reduce.phases import (
    OverAxes,
    arranged,
    axis_by_axis,
    goes_axis_by_axis,
    split_steps,
    two_phases,
)
from transom.ops.reduce.totals import (
    EXTREME_OPS,
    INDEX_OPS,
    Reduction,
    accumulate,
    as_rows,
    first_extreme,
    quantized_mean_factors,
    sum_or_product,
)
from transom.ops.sampling import Sampler

_FLOATS = (DType.F32, DType.F16, DType.F64)
_NARROW = (DType.U8, DType.S8, DType.U16, DType.S16)
_WIDE = (DType.S32, DType.U32, DType.S64)
_ALL = (*_FLOATS, *_WIDE, *_NARROW, *Q8)
_TOTAL_OPS = ("sum", "sum_square", "prod")


def _rows(ops: tuple[str, ...], dtypes: Sequence[DType], out: DType | None = None) -> list[Types]:
    return [Types((dtype,), (out or dtype,), when={"op": ops}) for dtype in dtypes]


class Reduce(OverAxes, Kernel[Reduction]):
    name = "reduce"
    summary = "Sum, mean, sum of squares, product, extremes or their indices, over any axes."
    arithmetic = """
        With n elements per result:

        | op | plain types | quantized, to f32 | quantized, to the same type |
        |---|---|---|---|
        | sum | sum x | float(sum q - n z) * s | sat(sum q - (n - 1) z) |
        | mean | sum x / n | | sat(rne(float(sum q) * A + B)) |
        | sum_square | sum x^2 | | |
        | prod | prod x | P | sat(rha(P / s) + z) |

        By default an integer total is exact, and is refused if it does not fit s64; an integer
        mean is the nearest float. In an integer type that the caller names, s64 included, a total
        wraps and a mean goes toward zero.

        A = s / (s * n), B = z - (s * z) / s, and P is the f32 product of `float(q - z) * s`; a P
        that is NaN is 0. In `min` and `max` a NaN wins and -0 is below +0. `argmin` and
        `argmax` give the first NaN or else the first extreme, and count the zeros as tied.

        Floats are summed or multiplied in [the order of a line](floats.md), along each axis in
        turn from the first. f16 accumulates in f32, a square is rounded before it is added, and a
        mean divides the whole sum. With e = (n + 2) * 2^-23 (2^-10 for f16, 2^-52 for f64), a sum
        is within e * sum |x| of the true one, a mean within that over n, and `sum_square` and
        `prod` within a relative e, while no partial result leaves the normal range.
        """
    inputs = (Input("x", "The tensor to reduce."),)
    params = (
        Choice(
            "op", "The reduction.", ("sum", "mean", "sum_square", "prod", *EXTREME_OPS, *INDEX_OPS)
        ),
        Axes(
            "axis",
            "An axis, a list or all (the default). An index op takes one, or all for a flat index.",
            default=None,
        ),
        Boolean("keepdims", "Keep reduced axes, with size 1.", default=False),
    )
    types = (
        *_rows(_TOTAL_OPS, [DType.F16], DType.F32),
        *_rows(("mean", *_TOTAL_OPS), _FLOATS),
        *_rows(("mean",), [DType.F16], DType.F32),
        *_rows(_TOTAL_OPS, _WIDE + _NARROW, DType.S64),
        *_rows(_TOTAL_OPS, [DType.S32]),
        *_rows(("mean",), _NARROW, DType.F32),
        *_rows(("mean",), _WIDE + _NARROW, DType.F64),
        *_rows(("mean",), (DType.S32, DType.U32), DType.F32),
        *_rows(("mean",), _WIDE + _NARROW),
        *_rows(("sum", "prod"), Q8, DType.F32),
        *_rows(("sum", "mean", "prod"), Q8),
        *_rows(EXTREME_OPS, _ALL),
        *_rows(INDEX_OPS, _ALL, DType.S32),
        *_rows(INDEX_OPS, _ALL, DType.U32),
    )
    acl = Acl(
        "NEReductionOperation",
        "20.08; 24.11 for quantized mean and prod",
        differences=(
            "A negative s32 mean divides toward zero; ACL divides it as unsigned.",
            "By default totals are s64 or f32, and integer means are floats.",
            "f16 accumulates in f32 and rounds once.",
            "A NaN gives the same answer wherever it lies.",
            "Quantized sums are exact at any length before they saturate.",
        ),
        extensions=("Several axes at once, up to rank 8.", "Every unquantized type."),
    )
    example = {
        "inputs": {"x": {"dtype": "f32", "data": [[1, 2, 3], [4, 5, 6]]}},
        "params": {"op": "sum", "axis": 1},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Reduction]:
        x, op, wanted = inputs[0], params["op"], outputs[0]
        axes = _resolve_axes(params["axis"], x.rank, op)
        count = math.prod(x.shape[axis] for axis in axes)
        if x.dtype.is_quantized and wanted.is_default and op in _TOTAL_OPS:
            names_quantization = wanted.scale is not None or wanted.zero_point is not None
            wanted = wanted._replace(dtype=x.dtype) if names_quantization else wanted
        is_composite = _is_composite(op, count, x.dtype, wanted.is_default)
        _check_count(op, count, x)
        reduction = Reduction(
            op,
            axes,
            params["keepdims"],
            count,
            total=_total_dtype(op, x.dtype),
            quantized=x if x.dtype.is_quantized and op not in EXTREME_OPS + INDEX_OPS else None,
            is_composite=is_composite,
        )
        out = wanted.resolve_unchanged(reduction.output_shape(x.shape), x)
        return [out], arranged(reduction, x.shape)

    def reference(self, call: Call[Reduction], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        [x], params, out = inputs, call.params, call.output
        if params.op in INDEX_OPS:
            results = first_extreme(params.op, as_rows(x, params.axes))
        elif params.is_composite:
            results = _in_python_integers(params, as_rows(x, params.axes), out.dtype)
        else:
            return [finish(params, accumulate(params, x, call.inputs[0]), out)]
        return [results.astype(out.dtype.dtype).reshape(out.shape)]

    def lower(self, call: Call[Reduction]) -> Program | None:
        if call.params.is_composite:
            return composite_program(call)
        if goes_axis_by_axis(call):
            return axis_by_axis(call)
        chunking = call.params.chunking
        return None if chunking is None else two_phases(call, chunking, 1)

    def split(self, call: Call[Reduction], count: int) -> Program:
        if goes_axis_by_axis(call):
            return split_steps(axis_by_axis(call), count)
        chunking = None if call.params.is_composite else call.params.chunking
        return super().split(call, count) if chunking is None else two_phases(call, chunking, count)

    def stack(self, call: Call[Reduction], count: int, shared: Sequence[bool]) -> Call[Reduction]:
        axes, chunking = call.params.axes, call.params.chunking
        shifted = chunking and chunking._replace(axis=chunking.axis + 1)
        params = replace(call.params, axes=tuple(axis + 1 for axis in axes), chunking=shifted)
        return call.stacked(count, params)

    def formulas(self) -> list[Formula]:
        return [*finishing_formulas(), *composite_formulas()]

    def sample(self, draw: Sampler, types: Types) -> Request:
        op, dtype = draw.choice(types.when["op"]), types.inputs[0]
        rounds = op not in EXTREME_OPS + INDEX_OPS and _total_dtype(op, dtype).is_float
        shape = draw.shape(empty=op in _TOTAL_OPS)
        axis: list[int] | None = None
        if rounds and draw.chance(0.3):
            shape, along = sample_lines(draw)
            axis = [along]
        elif shape and draw.chance(0.8):
            count = 1 if op in INDEX_OPS else draw.integer(1, len(shape))
            chosen = draw.random.permutation(len(shape))[:count]
            axis = [int(each) - len(shape) * draw.chance(0.3) for each in chosen]
        is_checked = op in _TOTAL_OPS and types.outputs[0] is DType.S64 and draw.chance(0.5)
        if op == "prod" and rounds and draw.chance(0.7):
            x = _factors_near_one(draw, dtype, shape)
        else:
            x = sample_terms(draw, dtype, shape)
        params = {"op": op, "axis": axis, "keepdims": draw.chance(0.5)}
        if is_checked:
            return Request({"x": _within_s64(op, x)}, params)
        return Request({"x": x}, params, {"out": OutputRequest(types.outputs[0])})


def _total_dtype(op: str, dtype: DType) -> DType:
    if op in EXTREME_OPS + INDEX_OPS or dtype is DType.F64:
        return dtype
    return DType.F32 if dtype.is_float or (dtype.is_quantized and op == "prod") else DType.S64


def _is_composite(op: str, count: int, dtype: DType, is_default: bool) -> bool:
    """Whether the shape and type leave room for a total that 64 bits do not hold."""
    if op in EXTREME_OPS + INDEX_OPS:
        return op in INDEX_OPS and dtype.itemsize == 8  # a value and its index
    if _total_dtype(op, dtype).is_float or not (is_default or op == "mean"):
        return False
    largest = max(map(abs, dtype.bounds))
    if op == "prod":
        return bool(largest ** min(count, 64) >= 2**63)
    overflows = count * largest * (largest if op == "sum_square" else 1) >= 2**63
    if overflows and count > INT32_MAX:
        raise IncompatibleShapesError(
            f"the {op} of {count:,} elements of {dtype} could overflow", "reduce one axis at a time"
        )
    return overflows


def _in_python_integers(params: Reduction, rows: HostArray, out: DType) -> HostArray:
    totals, (low, high) = sum_or_product(params.op, rows.astype(object)), DType.S64.bounds
    if params.op == "mean":
        count = params.count
        return totals / count if out.is_float else np.sign(totals) * (abs(totals) // count)
    if ((totals < low) | (totals > high)).any():
        raise overflow_error(params.op)
    return totals


def _resolve_axes(given: Sequence[int] | None, rank: int, op: str) -> tuple[int, ...]:
    axes = resolve_axes(given, rank)
    if given is not None and op in INDEX_OPS and len(axes) not in (1, rank):
        raise InvalidParamsError(
            f"{op} takes one axis, not {list(given)}", "leave axis out for a flat index"
        )
    return axes


def _check_count(op: str, count: int, x: TensorSpec) -> None:
    needs_elements = op in EXTREME_OPS + INDEX_OPS or (op == "mean" and not x.dtype.is_float)
    if count == 0 and needs_elements:
        raise IncompatibleShapesError(
            f"{op} of no elements has no value: shape {list(x.shape)} is empty on a reduced axis",
            "reduce over axes that have elements",
        )
    if op in INDEX_OPS and count > INT32_MAX:
        raise IncompatibleShapesError(
            f"an index among {count} elements does not fit s32", "reduce one axis at a time"
        )
    if op == "mean" and x.dtype.is_quantized:
        factor, offset = quantized_mean_factors(x, count)
        if factor == 0 or not math.isfinite(offset):
            raise InvalidParamsError(
                f"scale {x.uniform_scale:g} overflows f32 in a mean", "use a smaller scale"
            )


def _within_s64(op: str, x: Tensor) -> Tensor:
    """Smaller values, so that no total is refused."""
    values = x.numpy().copy()
    if op == "prod":
        values.flat[20:] = 1
    spare_bits = 8 * x.dtype.itemsize - {"sum": 40, "sum_square": 20, "prod": 3}[op]
    return Tensor(np.asarray(values >> max(spare_bits, 0)))


def _factors_near_one(draw: Sampler, dtype: DType, shape: Shape) -> Tensor:
    """Values whose product stays in range, so that its last bits tell the order."""
    off_one = draw.random.random(shape) < 24 / max(math.prod(shape), 1)
    steps = 32 + off_one * draw.random.integers(-8, 9, shape)
    signed = np.asarray(steps * draw.random.choice([-1, 1], shape))
    if dtype.is_float:
        return Tensor(np.asarray(signed / 32 + draw.random.normal(0, 1e-3, shape), dtype.dtype))
    zero_point = sum(dtype.bounds) // 2 + draw.integer(-50, 50)
    return Tensor(np.asarray(signed + zero_point, dtype.dtype), dtype, 1 / 32, zero_point)
