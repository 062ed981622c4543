"""Adding and requantizing quantized values: 8 bits by tables, 16 by soft floats."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from transom.backends.gles.commands import CommandList, float_bits
from transom.backends.gles.programs import Program
from transom.backends.gles.view import View
from transom.backends.reference import evaluate
from transom.dtypes import DType, HostArray
from transom.ops import arithmetic
from transom.ops.elementwise import Add, Overflow
from transom.ops.operation import Call
from transom.spec import TensorSpec

_ESTIMATE_BITS = 30
"""An estimate and the margin added to it fit a signed word."""
_TAME_SCALES = 2.0**40
"""Within this factor of 1, no step of the 16-bit arithmetic leaves f32's normal range."""


class Operand(NamedTuple):
    view: View
    spec: TensorSpec


class SumTable(NamedTuple):
    """Every sum of two bytes, and the estimate that spares most reads of it.

    Bytes count from the type's lowest value. See add_quantized8.comp.
    """

    results: HostArray
    line: tuple[int, int, int]
    fraction_bits: int
    doubt: int


def is_signed(dtype: DType) -> bool:
    return dtype.dtype.kind == "i"


def requantize(commands: CommandList, source: Operand, out: Operand) -> None:
    if out.view.itemsize == 2:
        _map_16_bits(commands, None, source, out)
        return
    stored = np.arange(256, dtype=np.uint8).view(source.spec.dtype.dtype)
    with np.errstate(over="ignore", under="ignore"):
        results = arithmetic.quantize(arithmetic.real(stored, source.spec), out.spec)
    table = commands.table(results.view(np.uint8).astype(np.uint32))
    commands.map_vectors(Program.LOOKUP, out.view, [source.view, table])


def add(commands: CommandList, a: Operand, b: Operand, out: Operand) -> None:
    if out.view.itemsize == 2:
        _map_16_bits(commands, a, b, out)
        return
    sums = tabulate_sums(
        a.spec.with_shape((256, 1)), b.spec.with_shape((256,)), out.spec.with_shape((256, 256))
    )
    commands.map_vectors(
        Program.ADD_QUANTIZED8,
        out.view,
        [a.view, b.view, commands.table(sums.results)],
        input_sizes=(1, 1),
        sign_bits=0x80808080 * is_signed(out.spec.dtype),
        line=sums.line,
        fraction_bits=sums.fraction_bits,
        doubt=sums.doubt,
    )


@functools.lru_cache(maxsize=64)
def tabulate_sums(a: TensorSpec, b: TensorSpec, out: TensorSpec) -> SumTable:
    """The table for a column of every `a` and a row of every `b`."""
    lowest, counts = out.dtype.bounds[0], np.arange(256, dtype=np.int32)
    stored = (counts + lowest).astype(out.dtype.dtype)
    [sums] = evaluate(Call(Add(), (a, b), (out,), Overflow(True)), [stored[:, None], stored])
    results = (sums.astype(np.int16) - lowest).astype(np.uint8)

    slope_a, slope_b = (spec.uniform_scale / out.uniform_scale for spec in (a, b))
    intercept = out.zero_point - lowest + 0.5
    intercept -= slope_a * (a.zero_point - lowest) + slope_b * (b.zero_point - lowest)
    bits = _ESTIMATE_BITS - int(256 * (slope_a + slope_b + 1)).bit_length()
    if bits < 1:
        return SumTable(results, (0, 0, 0), 0, 1)  # too steep to estimate: always read the table
    one = 1 << bits
    step_a, step_b, start = (round(term * one) for term in (slope_a, slope_b, intercept))
    estimates = step_a * counts[:, None] + step_b * counts + start
    fractions = estimates[np.clip(estimates >> bits, 0, 255) != results] % one
    # Wrong estimates lie just below or just above a whole number. Raising all by `below` puts
    # both kinds just above it, and moves no other estimate across.
    below = int((one - fractions[fractions >= one // 2]).max(initial=0))
    above = int(fractions[fractions < one // 2].max(initial=-1)) + 1
    return SumTable(results, (step_a, step_b, start + below), bits, below + above)


def _map_16_bits(commands: CommandList, a: Operand | None, b: Operand, out: Operand) -> None:
    """Without `a`, `b` is requantized: adding a product with a zero scale changes nothing."""
    a_scale, b_scale = a.spec.uniform_scale if a else 0.0, b.spec.uniform_scale
    reciprocal = arithmetic.reciprocal_scale(out.spec)
    factors = (a_scale or 1.0, b_scale, reciprocal)
    is_tame = all(1 / _TAME_SCALES < factor < _TAME_SCALES for factor in factors)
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
        slopes=[float_bits(scale * reciprocal * is_tame) for scale in (a_scale, b_scale)],
        trusts_estimates=is_tame,
    )
