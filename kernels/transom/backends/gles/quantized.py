"""Adding and requantizing quantized values: by estimates where they can be trusted."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from transom.backends.gles.commands import CommandList, Uniform, float_bits
from transom.backends.gles.programs import Program
from transom.backends.gles.view import View
from transom.core.dtypes import DType, HostArray
from transom.core.spec import TensorSpec
from transom.expr.evaluation import evaluate
from transom.ops import quantization
from transom.ops.elementwise.binary import Add
from transom.ops.indexing.concatenate import requantization
from transom.ops.operation import Call

_ESTIMATE_BITS = 30
"""An estimate and the margin added to it fit a signed word."""
_TAME_SCALES = 2.0**40
"""Within this factor of 1, no step of the 16-bit arithmetic leaves f32's normal range."""
_STEEPEST = 32
"""Below this slope, the margin of a 16-bit estimate stays under a half."""
_ZERO_POINT_ROUNDING = 1 << 24
"""The most that rounding to f32 moves a number below 2^17, in units of 2^-32."""


class Operand(NamedTuple):
    view: View
    spec: TensorSpec


class ByteSums(NamedTuple):
    """A shader that gives every sum of two bytes, which count from the type's lowest value."""

    program: Program
    table: HostArray
    uniforms: Mapping[str, Uniform]


def is_signed(dtype: DType) -> bool:
    return dtype.dtype.kind == "i"


def requantize(commands: CommandList, source: Operand, out: Operand) -> None:
    if out.view.itemsize == 2:
        _map_16_bits(commands, None, source, out)
        return
    stored = np.arange(256, dtype=np.uint8).view(source.spec.dtype.dtype)
    results = evaluate(requantization(source.spec, out.spec), [stored])
    table = commands.table(results.view(np.uint8).astype(np.uint32))
    commands.map_vectors(Program.LOOKUP, out.view, [source.view, table])


def add(commands: CommandList, a: Operand, b: Operand, out: Operand, rounding: str) -> None:
    if out.view.itemsize == 2:
        _map_16_bits(commands, a, b, out)
        return
    sums = tabulate_sums(
        a.spec.with_shape((256, 1)),
        b.spec.with_shape((256,)),
        out.spec.with_shape((256, 256)),
        rounding,
    )
    commands.map_vectors(
        sums.program,
        out.view,
        [a.view, b.view, commands.table(sums.table)],
        input_sizes=(1, 1),
        sign_bits=0x80808080 * is_signed(out.spec.dtype),
        **sums.uniforms,
    )


@functools.lru_cache(maxsize=64)
def tabulate_sums(a: TensorSpec, b: TensorSpec, out: TensorSpec, rounding: str) -> ByteSums:
    """The shader for a column of every `a` and a row of every `b`."""
    lowest, counts = out.dtype.bounds[0], np.arange(256, dtype=np.int32)
    stored = (counts + lowest).astype(out.dtype.dtype)
    add = Add()
    formula = add.trace(Call(add, (a, b), (out,), {"rounding": rounding}))
    sums = evaluate(formula, [stored[:, None], stored])
    results = (sums.astype(np.int16) - lowest).astype(np.uint8)

    slope_a, slope_b = (spec.uniform_scale / out.uniform_scale for spec in (a, b))
    intercept = out.zero_point - lowest + 0.5
    intercept -= slope_a * (a.zero_point - lowest) + slope_b * (b.zero_point - lowest)
    bits = _ESTIMATE_BITS - int(256 * (slope_a + slope_b + 1)).bit_length()
    by_table = ByteSums(Program.LOOKUP_PAIRS, results, {})
    if bits < 1:  # too steep to estimate
        return by_table
    one = 1 << bits
    step_a, step_b, start = (round(term * one) for term in (slope_a, slope_b, intercept))
    estimates = step_a * counts[:, None] + step_b * counts + start
    # Raising all by this much leaves none too low.
    lift = int(((results.astype(np.int64) << bits) - estimates).max(initial=0, where=results > 0))
    excess = np.clip((estimates + min(lift, one)) >> bits, 0, 255) - results
    if lift > one or excess.max() > 1:
        return by_table
    uniforms: dict[str, Uniform] = {
        "line": (step_a, step_b, start + lift),
        "fraction_bits": bits,
        "is_always_right": not excess.any(),
    }
    return ByteSums(Program.ADD_QUANTIZED8, np.packbits(excess, bitorder="little"), uniforms)


def _map_16_bits(commands: CommandList, a: Operand | None, b: Operand, out: Operand) -> None:
    """Without `a`, `b` is requantized: adding a product with a zero scale changes nothing."""
    a_scale, b_scale = a.spec.uniform_scale if a else 0.0, b.spec.uniform_scale
    reciprocal = quantization.reciprocal_scale(out.spec)
    factors = (a_scale or 1.0, b_scale, reciprocal)
    slopes = (a_scale * reciprocal, b_scale * reciprocal)
    is_tame = all(1 / _TAME_SCALES < factor < _TAME_SCALES for factor in factors)
    # The least power of two that leaves the slopes 30 bits. Zero has every result made exactly.
    gain = 1 << int(4 * max(slopes)).bit_length() if is_tame and max(slopes) < _STEEPEST else 0
    commands.map_vectors(
        Program.QUANTIZED16,
        out.view,
        [(a or b).view, b.view],
        input_sizes=(2, 2),
        sign_bits=0x80008000 * is_signed(out.spec.dtype),
        b_zero_point=b.spec.zero_point - b.spec.dtype.bounds[0],
        zero_point=out.spec.zero_point,
        bounds=out.spec.dtype.bounds,
        scales=[float_bits(factor) for factor in (a_scale, b_scale, reciprocal)],
        slopes=[round(slope * 2**32 / gain) if gain else 0 for slope in slopes],
        gain=gain,
        least_margin=(gain << 16) + (_ZERO_POINT_ROUNDING if out.spec.zero_point else 0),
    )
