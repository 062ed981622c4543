"""Commands for reductions: folds into 64-bit totals until one is left per result, then a finish."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from transom.backends.gles import byte_sums
from transom.backends.gles.byte_sums import TOTAL_BYTES
from transom.backends.gles.commands import CommandList, Uniform, float_bits
from transom.backends.gles.programs import GROUP_SIZE, Program, Rule
from transom.backends.gles.quantized import is_signed
from transom.backends.gles.view import View, ceil_div, merge_axes
from transom.core.dtypes import DType
from transom.core.spec import Box, TensorSpec
from transom.ops.linalg.gemmlowp_stages import ScaledSum
from transom.ops.operation import Call
from transom.ops.reduce.phases import REDUCE_COMBINE, REDUCE_PARTIAL
from transom.ops.reduce.totals import (
    EXTREME_OPS,
    INDEX_OPS,
    Reduction,
    quantized_mean_factors,
)
from transom.ops.summation import BLOCK, PARTIALS

_MOST_STEPS = 128
"""Elements per invocation in one fold."""
_FEWEST_TEAM_STEPS = 8
_FLOAT_LAYOUTS = {DType.F32: (0x80000000, 0x7F800000), DType.F16: (0x8000, 0x7C00)}


class Fold(NamedTuple):
    program: Program
    uniforms: Mapping[str, Uniform]
    along_rows: bool
    only_adds: bool = False
    order: Literal["any", "block", "pairs"] = "any"
    """That of ops/summation.py, within a block or among blocks."""


class Segments(NamedTuple):
    """How one dispatch shares out the elements of a result."""

    number: int
    team: int
    pitch: int
    """From the first element of one segment to that of the next."""
    length: int
    step: int
    """From one of a member's elements to its next."""


class Finish(NamedTuple):
    """A rule of finish.comp with its constants: two words, or one number of 64 bits."""

    rule: Rule
    constants: tuple[int, int] = (0, 0)
    scale: int = 0

    @classmethod
    def wide(cls, rule: Rule, constant: int) -> Finish:
        return cls(rule, (constant, constant >> 32))


def reduce(commands: CommandList, call: Call[Reduction], views: Sequence[View]) -> None:
    """A whole reduction, or either of its two phases."""
    params, x = call.params, call.inputs[0]
    sources, outputs = views[: len(call.inputs)], views[len(call.inputs) :]
    if params.keepdims:
        kept = [axis for axis in range(x.rank) if axis not in params.axes]
        outputs = [out.take(kept) for out in outputs]
    ranking = _ranking(params.op, x.dtype)
    for box, totals in _fold_blocks(commands, _choose_fold(call), sources, params.axes):
        for out, spec, finish in zip(outputs, call.outputs, _choose_finishes(call), strict=True):
            _finish(commands, totals, out.select(box), spec.dtype, finish, ranking)


def check(commands: CommandList, call: Call[Reduction], views: Sequence[View]) -> None:
    """`ReduceCheck` with an f32 total. A further output has a byte set for each overflow."""
    wrapped, rough, out, overflows = views
    commands.copy(wrapped, out)
    commands.map_elements(Program.OVERFLOWS, overflows, [wrapped, rough])


def sum_matrix(commands: CommandList, call: Call[ScaledSum], views: Sequence[View]) -> None:
    matrix, out = views
    x, axis = call.inputs[0], call.params.axis
    uniforms = {"squares": False, "multiplies": False, "is_signed": is_signed(x.dtype)}
    fold = Fold(Program.FOLD_INTEGERS, uniforms, along_rows=axis == -1, only_adds=True)
    finish = Finish(Rule.SCALED, (call.params.scalar, 0))
    for box, totals in _fold_blocks(commands, fold, [matrix], [x.rank + axis]):
        _finish(commands, totals, out.select(box), DType.S32, finish, _ranking("sum", x.dtype))


def _choose_fold(call: Call[Reduction]) -> Fold:
    params, x, combines = call.params, call.inputs[0], call.operation is REDUCE_COMBINE
    uniforms: dict[str, Uniform] = {"is_signed": is_signed(x.dtype)}
    if params.op in EXTREME_OPS + INDEX_OPS:
        chunking = params.chunking if len(call.inputs) > 1 else None
        uniforms |= _ranking(params.op, x.dtype)
        uniforms["chunks"] = chunking.chunks if chunking else 0
        uniforms["chunk_elements"] = chunking.chunk_elements if chunking else 0
        uniforms["axis_elements"] = chunking.axis_elements if chunking else 0
        uniforms["zeros_tie"] = params.op in INDEX_OPS and x.dtype.is_float
        return Fold(Program.FOLD_EXTREMES, uniforms, params.along_rows)
    uniforms["squares"] = params.op == "sum_square" and not combines
    uniforms["multiplies"] = params.op == "prod"
    if params.total is DType.S64:
        return Fold(
            Program.FOLD_INTEGERS, uniforms, params.along_rows, params.op in ("sum", "mean")
        )
    uniforms["is_float"] = x.dtype.is_float
    uniforms |= {"scale": float_bits(x.uniform_scale), "zero_point": x.zero_point}
    order: Literal["block", "pairs"] = "pairs" if combines else "block"
    return Fold(Program.FOLD_FLOATS, uniforms, params.along_rows, order=order)


def _choose_finishes(call: Call[Reduction]) -> list[Finish]:
    op = call.params.op
    if op in INDEX_OPS:
        extremes = [Finish(Rule.EXTREME)] if call.operation is REDUCE_PARTIAL else []
        return [*extremes, Finish(Rule.INDEX)]
    if op in EXTREME_OPS:
        return [Finish(Rule.EXTREME)]
    return [_arithmetic_finish(call.params, call.output)]


def _arithmetic_finish(params: Reduction, out: TensorSpec) -> Finish:
    """Also right for unfinished totals, which are neither quantized nor means."""
    op, count, x = params.op, params.count, params.quantized
    if x is None and params.total.is_float:
        return Finish(Rule.FLOAT, (float_bits(count if op == "mean" else 1), 0))
    if x is None:
        means = {DType.F32: Rule.F32_MEAN, DType.F64: Rule.F64_MEAN}
        rule = means.get(out.dtype, Rule.INTEGER_MEAN)
        return Finish.wide(rule, count) if op == "mean" else Finish(Rule.SCALED, (1, 0))
    if out.dtype.is_float:
        rule = Rule.REAL_SUM if op == "sum" else Rule.REAL_PRODUCT
        return Finish.wide(rule, count * x.zero_point)._replace(scale=float_bits(x.uniform_scale))
    if op == "sum":
        return Finish.wide(Rule.QUANTIZED_SUM, (count - 1) * out.zero_point)
    if op == "mean":
        factor, offset = quantized_mean_factors(out, count)
        return Finish(Rule.QUANTIZED_MEAN, (float_bits(factor), float_bits(offset)))
    return Finish(Rule.QUANTIZED_PRODUCT, (float_bits(out.uniform_scale), out.zero_point))


def _ranking(op: str, dtype: DType) -> dict[str, Uniform]:
    """The uniforms of ranking.glsl."""
    sign_bit, infinity = _FLOAT_LAYOUTS.get(dtype, (0x80000000 * is_signed(dtype), 0))
    return {"sign_bit": sign_bit, "infinity": infinity, "inversion": -op.endswith("min")}


def _finish(
    commands: CommandList,
    totals: View,
    out: View,
    dtype: DType,
    finish: Finish,
    ranking: Mapping[str, Uniform],
) -> None:
    if dtype is DType.S64:
        commands.copy(totals, out)
        return
    if dtype is DType.F64:  # a word at a time
        out, totals = out.append(2, 4)._replace(itemsize=4), totals.append(2)
    bounds = dtype.bounds if dtype.is_quantized else (0, 0)
    commands.map_elements(
        Program.FINISH, out, [totals], bounds=bounds, **finish._asdict(), **ranking
    )


def _fold_blocks(
    commands: CommandList, fold: Fold, sources: Sequence[View], axes: Sequence[int]
) -> Iterator[tuple[Box, View]]:
    """Blocks of the results, each with its totals, which last until the next block is asked for."""
    kept = [axis for axis in range(len(sources[0].shape)) if axis not in axes]
    sources = [source.take([*kept, *axes]) for source in sources]
    shape, count = sources[0].shape[: len(kept)], math.prod(sources[0].shape[len(kept) :])
    sums_bytes = fold.only_adds and sources[0].itemsize == 1
    most_totals = _segments(fold, count).number
    if sums_bytes:
        most_totals = max(most_totals, byte_sums.team_size(count, fold.along_rows))
    for box in commands.blocks(shape, TOTAL_BYTES * most_totals):
        remaining = [source.select(box) for source in sources]
        if sums_bytes and byte_sums.is_in_vectors(remaining[0], len(kept), fold.along_rows):
            signed = bool(fold.uniforms["is_signed"])
            remaining = [byte_sums.add(commands, remaining[0], len(kept), fold.along_rows, signed)]
        for level in itertools.count():
            totals = _fold_once(commands, fold, remaining, len(kept), level)
            if totals.shape[-1] == 1:
                break
            remaining = [totals]
        yield box, totals.take(range(len(kept)))


def _fold_once(
    commands: CommandList, fold: Fold, sources: Sequence[View], kept: int, level: int
) -> View:
    """Totals [results..., segments] of sources whose axes from `kept` on are reduced."""
    sources = [sources[0], sources[-1]]  # the indices' binding needs a buffer, used or not
    count = math.prod(sources[0].shape[kept:])
    segments, team, pitch, length, step = _segments(fold, count)
    # Neighbouring teams take neighbouring segments of a row, or else neighbouring results.
    order = [*range(kept + 1)] if fold.along_rows else [kept, *range(kept)]
    starts = [source.take(range(kept)).append(segments).take(order) for source in sources]
    totals = commands.scratch(("totals", level), starts[0].shape, TOTAL_BYTES)
    positions = View.positions(totals.shape, order.index(kept), pitch)
    views = [totals, *starts, positions]
    grid = merge_axes(views)
    rest = [source.take(range(kept, len(source.shape))) for source in sources]
    reduced = merge_axes([rest[0], *rest])  # the first stands in for the totals
    commands.dispatch(
        fold.program,
        views,
        grid + reduced,
        totals.size * team,
        grid_size=totals.size,
        last_axis=len(grid) - 1,
        last_reduced_axis=len(grid) + len(reduced) - 1,
        reduced_count=count,
        segment_length=length,
        member_step=step,
        team_log2=team.bit_length() - 1,
        source_size=sources[0].itemsize,
        **fold.uniforms,
    )
    return totals.take(order.index(axis) for axis in range(kept + 1))


def _segments(fold: Fold, count: int) -> Segments:
    """Several invocations share a segment where its elements are neighbours."""
    if fold.order == "pairs":
        return Segments(ceil_div(count, 2), 1, 2, 2, 1)
    if fold.order == "block":
        # Adding terms half a short block apart is the first step of folding it in halves.
        partials = min(1 << max((count - 1).bit_length() - 1, 0), PARTIALS)
        number, team = (1, partials) if fold.along_rows else (partials, 1)
        return Segments(number, team, 1, BLOCK, partials)
    wanted = max(count // _FEWEST_TEAM_STEPS, 1) if fold.along_rows else 1
    team = min(1 << (wanted.bit_length() - 1), GROUP_SIZE)
    length = team * _MOST_STEPS
    return Segments(max(ceil_div(count, length), 1), team, length, length, team)
