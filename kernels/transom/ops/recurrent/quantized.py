"""The LSTM in integers: 8-bit inputs and weights, and a 16-bit cell."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import Operand, Request
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor
from transom.errors import IncompatibleShapesError, InvalidParamsError, InvalidTensorError
from transom.expr.language import (
    Expr,
    add_saturating,
    clamp,
    floor,
    look_up,
    maximum,
    parameter,
    sqrt,
    where,
)
from transom.ops.arithmetic import f32
from transom.ops.elementwise.activation import squash_table
from transom.ops.kernel import Acl, ParamValues, Types
from transom.ops.linalg.output_stage import OutputStage
from transom.ops.params import Real, Reals
from transom.ops.recurrent.cell import Cell, Register
from transom.ops.recurrent.floats import CELL_CLIP, COUPLED, Lstm, require_positive
from transom.ops.recurrent.layer import REVERSE, Recurrence, Specs, sample_lengths
from transom.ops.sampling import Sampler

S16, S32, S64 = DType.S16, DType.S32, DType.S64
_LONGEST_SUM = 32768
"""So many products of bytes, or halves of a 16-bit square, fit 32 bits."""
_NORMALIZED_SCALE = 2.0**-12
_SIGNED_ONLY = ("peephole", "norm", "projection")
_WORDS, _BYTES = TensorSpec(S16, ()), TensorSpec(DType.S8, ())


def _row(x: DType, weights: DType, recurrent: DType) -> Types:
    words = DType.QSYMM16
    inputs = x, weights, recurrent, S32, x, words, S32, words, words, DType.QSYMM8, S32
    return Types(inputs, (x, x, words))


class LstmQuantized(Recurrence):
    name = "lstm_quantized"
    summary = "A layer of long short-term memory in 8- and 16-bit integers."
    arithmetic = """
        The layout and `lengths` are as in `lstm`. `out` and `h` are quantized like h0, and `c` like
        c0, whose scale sc is a power of two from 2^-29 to 1. With qasymm8, h0 is quantized like x
        and R like W, and there is no peephole, norm or projection. I + P and H are at most 32,768.

        Sums are of q - z. `stage(v, F)` is `gemmlowp`'s fixed-point product with an f32 F, sg is
        the gate's scale, and `sat` is to 16 bits until h. With `norm`, the bias enters only there.

            qasymm8:  z = sat(stage(W x + R h + bias, sx * sw / sg))
            signed:   z = sat(sat(stage(W x + bias, sx * sw / sg)) + sat(stage(R h, sh * sr / sg)))
            peephole: z = sat(z + sat(stage(peephole * c, sc * sp / sg)))
            norm:     S = sum z;  V = max(floor((H * sum z^2 - S^2) / H^2), 1)
                      u = rha(float(1024 z - trunc(1024 S / H)) / sqrt(float(V)))
                      z = sat(stage((u * norm + bias + 512) >> 10, 4096 * sn)), at scale 2^-12

        The gates are the qsymm16 sigmoid or tanh of `activation`. With i = 32767 - f if `coupled`:

            c = sat(rne(f * c / 2^15) + rne(i * g / (2^30 sc))), within +-rne(cell_clip / sc)
            m = o * tanh(c);  h = sat(stage(m, 2^-30 / sh) + zh)

        With a projection of scale sj, `m = stage(m, 2^-30 / hidden_scale)` saturates to s8, and

            h = sat(stage(projection m + projection_bias, hidden_scale * sj / sh) + zh)
        """
    gates = 4
    inputs = tuple(
        each._replace(optional=False) if each.name in ("bias", "h0", "c0") else each
        for each in Lstm.inputs
    )
    params = (
        Reals("gate_scales", "The scale of z: one, or one for each gate.", default=(2.0**-12,)),
        Real("hidden_scale", "The scale of what is projected.", default=2.0**-7),
        COUPLED,
        CELL_CLIP,
        REVERSE,
    )
    outputs = Lstm.outputs
    variants = Lstm.variants
    types = (
        _row(DType.QASYMM8, DType.QASYMM8, DType.QASYMM8),
        *(
            _row(DType.QASYMM8_SIGNED, *pair)
            for pair in itertools.product((DType.QSYMM8, DType.QSYMM8_PER_CHANNEL), repeat=2)
        ),
    )
    acl = Acl(
        "NELSTMLayerQuantized, NEQLSTMLayer",
        "20.08",
        differences=(
            "NELSTMLayerQuantized applies [R, W] to [x, h].",
            "NEQLSTMLayer ignores x's zero point and, without a norm, the bias. It caps f * c.",
            "ACL's 16-bit activations are sometimes a step off, which later steps magnify.",
        ),
        extensions=("Any number of steps.", "Scales for each row of the weights."),
    )
    example = {
        "inputs": {
            "x": {"dtype": "qasymm8_signed", "scale": 2**-7, "data": [[[100]], [[-50]]]},
            "weights": {"dtype": "qsymm8", "scale": 2**-6, "data": [[90], [40], [70], [60]]},
            "recurrent": {"dtype": "qsymm8", "scale": 2**-6, "data": [[10], [20], [30], [40]]},
            "bias": {"dtype": "s32", "data": [0, 0, 0, 0]},
            "h0": {"dtype": "qasymm8_signed", "scale": 2**-7, "data": [[0]]},
            "c0": {"dtype": "qsymm16", "scale": 2**-11, "data": [[0]]},
        }
    }

    def check(self, specs: Specs, params: ParamValues) -> None:
        x, weights, recurrent, h, c = map(
            specs.__getitem__, ("x", "weights", "recurrent", "h0", "c0")
        )
        require_positive(params, "cell_clip", "hidden_scale")
        if len(params["gate_scales"]) not in (1, 4) or min(params["gate_scales"]) <= 0:
            raise InvalidParamsError(
                "gate_scales must be one positive number, or four", "their order is i, f, g, o"
            )
        if max(x.shape[-1] + h.shape[-1], c.shape[-1]) > _LONGEST_SUM:
            raise IncompatibleShapesError(
                "sums could overflow 32 bits: I + P and H must be at most 32,768", "use lstm"
            )
        fraction, exponent = math.frexp(c.uniform_scale)
        if fraction != 0.5 or not -28 <= exponent <= 1:
            raise InvalidTensorError(
                f"c0's scale {c.uniform_scale:g} is outside the powers of two from 2^-29 to 1",
                "2^-11 is usual",
            )
        if weights.axis or recurrent.axis:
            raise InvalidTensorError(
                "the weights have scales along axis 1", "they run along axis 0"
            )
        if x.dtype is DType.QASYMM8:
            if not (x.quantized_like(h) and weights.quantized_like(recurrent)):
                raise InvalidTensorError(
                    "with qasymm8, h0 must be quantized like x, and recurrent like weights",
                    "to give each its own scale, use qasymm8_signed with qsymm8 weights",
                )
            for name in filter(specs.__contains__, _SIGNED_ONLY):
                raise InvalidParamsError(
                    f"a qasymm8 layer has no {name}", "use qasymm8_signed with qsymm8 weights"
                )
        self.cell(specs, params)  # which refuses a factor that overflows

    def define(self, cell: Cell, params: ParamValues) -> None:
        _Step(cell, params).define()

    def sample(self, draw: Sampler, types: Types) -> Request:
        is_unsigned = types.inputs[0] is DType.QASYMM8
        shapes = self.sample_shapes(draw, dict.fromkeys(_SIGNED_ONLY, 0 if is_unsigned else 0.4))
        dtypes = {each.name: dtype for each, dtype in zip(self.inputs, types.inputs, strict=True)}
        tensors = {name: draw.tensor(dtypes[name], shape, axis=0) for name, shape in shapes.items()}
        factor = draw.choice((0.02, 0.02, 0.1, 1))
        for name, tensor in tensors.items():
            if tensor.dtype is S32 and draw.chance(0.85):
                tensors[name] = Tensor(tensor.numpy() >> 19)
            elif tensor.dtype is DType.QSYMM16:
                scale = (
                    2.0 ** draw.choice((-11, -15, draw.integer(-29, 0)))
                    if name == "c0"
                    else draw.scale(1e-4)
                )
                tensors[name] = Tensor(tensor, scale=scale)
            elif tensor.dtype.is_quantized and name != "x":
                scales = (tensor.spec.scales * factor).tolist()
                tensors[name] = Tensor(tensor, scale=scales if tensor.spec.axis == 0 else scales[0])
        if is_unsigned:
            for name, like in (("x", tensors["h0"]), ("recurrent", tensors["weights"])):
                tensors[name] = Tensor(tensors[name], scale=like.scale, zero_point=like.zero_point)
        if "lengths" in shapes:
            tensors["lengths"] = Tensor(sample_lengths(draw, shapes["x"]))
        params: dict[str, Any] = {
            "gate_scales": [draw.scale(2**-12) for _ in range(draw.choice((1, 4)))],
            "hidden_scale": draw.scale(2**-7),
            "coupled": draw.chance(0.3),
            "cell_clip": draw.scale(1) if draw.chance(0.3) else None,
            "reverse": draw.chance(0.4),
        }
        inputs: dict[str, Operand] = {**tensors}
        return Request(inputs, params)


class _Step:
    """Appends the stages. A state's value is its stored one."""

    def __init__(self, cell: Cell, params: ParamValues) -> None:
        self._cell, self._specs, self._params = cell, cell.specs, params
        self._units = units = cell.projected.length // 4
        hidden = cell.specs["h0"]
        self._h, self._c = (
            cell.state("h0", hidden.shape[-1], hidden.dtype),
            cell.state("c0", units, S16),
        )
        self._zeros, self._bias = cell.register(4 * units, S32), cell.load("bias", 4 * units, S32)
        self._norms = cell.load("norm", 4 * units, S16).split(4)
        self._peepholes = dict(
            zip("ifo", cell.load("peephole", 3 * units, S16).split(3), strict=True)
        )
        self._gate_scales = np.resize(np.array(params["gate_scales"], f32), 4)

    @np.errstate(over="ignore", under="ignore")
    def define(self) -> None:
        cell, h, c, hidden = self._cell, self._h, self._c, self._specs["h0"]
        sums = dict(zip("ifgo", self._sums().split(4), strict=True))
        f, g = self._gate("f", sums["f"]), self._gate("g", sums["g"])
        i = (
            cell.apply(lambda f: 32767 - f, f)
            if self._params["coupled"]
            else self._gate("i", sums["i"])
        )
        cell.apply(self._new_cell, f, c, i, g, to=c)
        squashed = self._squash("tanh", c, self._specs["c0"].uniform_scale)
        m = cell.apply(_wide_product, self._gate("o", sums["o"]), squashed, to=S32)
        if "projection" not in self._specs:
            self._stage(m, self._zeros, f32(2**-30) / hidden.scales, hidden, to=h)
            return
        scale = np.array([self._params["hidden_scale"]], f32)
        projected = cell.multiply(
            "projection", self._stage(m, self._zeros, f32(2**-30) / scale, _BYTES)
        )
        factor = scale * self._specs["projection"].scales / hidden.scales
        self._stage(projected, cell.load("projection_bias", h.length, S32), factor, hidden, to=h)

    def _sums(self) -> Register:
        """z of all the gates, before any peephole or norm."""
        cell, specs = self._cell, self._specs
        recurrent = cell.multiply("recurrent", self._h, zero_point=specs["h0"].zero_point)
        bias = self._zeros if "norm" in specs else self._bias
        of_x, of_h = (
            specs[vector].scales * specs[matrix].scales / self._gate_scales.repeat(self._units)
            for vector, matrix in (("x", "weights"), ("h0", "recurrent"))
        )
        if specs["x"].dtype is DType.QASYMM8:
            return self._stage(cell.apply(Expr.__add__, cell.projected, recurrent), bias, of_x)
        terms = self._stage(cell.projected, bias, of_x), self._stage(recurrent, self._zeros, of_h)
        return cell.apply(add_saturating, *terms)

    def _gate(self, name: str, z: Register) -> Register:
        cell, specs, index = self._cell, self._specs, "ifgo".index(name)
        scale = float(self._gate_scales[index])
        if "peephole" in specs and name in self._peepholes:
            product = cell.apply(_wide_product, self._peepholes[name], self._c, to=S32)
            factor = specs["c0"].scales * specs["peephole"].scales / f32(scale)
            z = cell.apply(add_saturating, z, self._stage(product, self._zeros, factor))
        if "norm" in specs:
            terms = self._standardize(z), self._norms[index], self._bias.split(4)[index]
            scaled = cell.apply(_scale_and_shift, *terms)
            z, scale = (
                self._stage(scaled, self._zeros, 4096 * specs["norm"].scales),
                _NORMALIZED_SCALE,
            )
        return self._squash("tanh" if name == "g" else "sigmoid", z, scale)

    def _standardize(self, z: Register) -> Register:
        """u. The squares are summed in two halves, each of which fits 32 bits."""
        cell, n = self._cell, parameter(z.length, S64)

        def mean(total: Expr) -> Expr:
            return ((total.to(S64) << 10) / n).wrap(S32)

        def deviation(total: Expr, high: Expr, low: Expr) -> Expr:
            squares, wide = (high.to(S64) << 15) + low.to(S64), total.to(S64)
            return sqrt(maximum(((n * squares - wide * wide) / (n * n)).wrap(S32), 1).to(DType.F32))

        wide = cell.apply(lambda z: z.to(S32), z, to=S32)
        halves = cell.apply(lambda z: z * z >> 15, wide), cell.apply(lambda z: z * z & 32767, wide)
        totals = [cell.total(each, 1) for each in (wide, *halves)]
        moments = cell.apply(mean, totals[0]), cell.apply(deviation, *totals, to=DType.F32)
        return cell.apply(_standard_score, wide, *(cell.total(each, z.length) for each in moments))

    def _new_cell(self, f: Expr, c: Expr, i: Expr, g: Expr) -> Expr:
        scale, clip = self._specs["c0"].uniform_scale, self._params["cell_clip"]
        places = parameter(29 + math.frexp(scale)[1], S32)
        limit = parameter(32768 if clip is None else min(round(clip / scale), 32768), S32)
        total = _shift_to_even(_wide_product(f, c), 15) + _shift_to_even(
            _wide_product(i, g), places
        )
        return clamp(total, -limit, limit).to(S16)

    def _squash(self, function: str, z: Register, scale: float) -> Register:
        return self._cell.apply(lambda z: look_up(squash_table(function, scale), z), z)

    def _stage(
        self,
        sums: Register,
        bias: Register,
        factors: HostArray,
        out: TensorSpec = _WORDS,
        to: Register | None = None,
    ) -> Register:
        if not np.isfinite(factors).all():
            raise InvalidParamsError(
                "a product of two scales, over a gate's or h0's, overflows f32",
                "use smaller scales for the inputs and weights",
            )
        bias = bias.part(0, sums.length)
        stage = OutputStage.of_factors(factors, out, {"qmin": None, "qmax": None})
        return self._cell.apply(
            functools.partial(stage.apply, out.dtype), sums, bias, to=to or out.dtype
        )


def _wide_product(a: Expr, b: Expr) -> Expr:
    return a.to(S32) * b.to(S32)


def _shift_to_even(value: Expr, places: Expr | int) -> Expr:
    """value / 2^places, with ties to even."""
    lowest_kept = (value >> places) & 1
    return (value + (((lowest_kept | 1) << places - 1) - 1) + lowest_kept) >> places


def _standard_score(z: Expr, mean: Expr, deviation: Expr) -> Expr:
    score = ((z << 10) - mean).to(DType.F32) / deviation
    whole = floor(abs(score))
    size = where(abs(score) - whole < 0.5, whole, whole + 1).to(S32)
    return where(score < 0, -size, size)


def _scale_and_shift(u: Expr, gain: Expr, bias: Expr) -> Expr:
    return ((u.to(S64) * gain.to(S64) + bias.to(S64) + 512) >> 10).wrap(S32)
