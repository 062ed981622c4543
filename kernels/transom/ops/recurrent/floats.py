"""rnn, gru and lstm."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from transom.core.dtypes import DType
from transom.core.request import Operand, Request
from transom.core.tensor import Tensor
from transom.errors import InvalidParamsError
from transom.expr.language import Expr, clamp, maximum, parameter, sqrt
from transom.expr.maths import sigmoid, tanh
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.params import Boolean, Choice, Real
from transom.ops.recurrent.cell import Cell, Register
from transom.ops.recurrent.layer import LENGTHS, REVERSE, Recurrence, Specs, X, sample_lengths
from transom.ops.sampling import Sampler

COUPLED = Boolean("coupled", "The input gate is 1 - f.", default=False)
CELL_CLIP = Real("cell_clip", "A positive limit on the size of c.", default=None)
_FUNCTIONS: Mapping[str, Callable[[Expr], Expr]] = {
    "tanh": tanh,
    "relu": lambda z: maximum(z, 0),
    "sigmoid": sigmoid,
}
_SHARED = """
        States start at 0 unless they are given. With `lengths`, a row's other outputs are 0 and
        leave its states as they were, so `reverse` starts from its own last step. `h` is the last
        state. Two directions are two calls.

        Products are summed as in `gemm`, nothing else is fused, and f16 is widened to f32 for all
        the steps. A row's bits depend neither on the other rows nor on steps past its length.
        """


def _inputs(rows: str, width: str = "H") -> tuple[Input, ...]:
    return (
        X,
        Input("weights", f"W, [{rows}, I]."),
        Input("recurrent", f"R, [{rows}, {width}]."),
        Input("bias", f"[{rows}].", optional=True),
        Input("h0", f"[N, {width}], the first state.", optional=True),
    )


def _types(inputs: tuple[Input, ...], outputs: int) -> tuple[Types, ...]:
    return tuple(
        Types(tuple(DType.S32 if each is LENGTHS else dtype for each in inputs), (dtype,) * outputs)
        for dtype in (DType.F32, DType.F16)
    )


def _example(gates: int) -> dict[str, Any]:
    data = {"x": [[[1]], [[-2]]], "weights": [[0.5]] * gates, "recurrent": [[0.25]] * gates}
    return {"inputs": {name: {"dtype": "f32", "data": values} for name, values in data.items()}}


def _gate(function: str) -> Callable[[Expr, Expr, Expr], Expr]:
    return lambda a, b, bias: _FUNCTIONS[function](a + b + bias)


def _clipped(value: Expr, clip: float | None) -> Expr:
    limit = parameter(math.inf if clip is None else clip)
    return clamp(value, -limit, limit)


def require_positive(params: ParamValues, *names: str) -> None:
    for name in names:
        if params[name] is not None and params[name] <= 0:
            raise InvalidParamsError(
                f"{name} must be above 0, not {params[name]:g}", "leave it out"
            )


class _FloatLayer(Recurrence):
    def sample_params(self, draw: Sampler, names: Mapping[str, object]) -> dict[str, Any]:
        return dict(draw.choice(self.variants))

    def sample(self, draw: Sampler, types: Types) -> Request:
        shapes, tame = self.sample_shapes(draw, {"norm": 0.3}), draw.chance(0.85)
        inputs: dict[str, Operand] = {}
        for name, shape in shapes.items():
            values = draw.tensor(types.inputs[0], shape, tame=tame or draw.chance(0.7)).numpy()
            if name in ("weights", "recurrent", "projection"):  # so that few gates saturate
                values = values * values.dtype.type(max(shape[1], 1) ** -0.5)
            inputs[name] = Tensor(
                sample_lengths(draw, shapes["x"]) if name == "lengths" else values
            )
        return Request(inputs, {"reverse": draw.chance(0.4), **self.sample_params(draw, shapes)})


class Rnn(_FloatLayer):
    name = "rnn"
    summary = "A simple recurrent layer."
    arithmetic = f"""
            out[t] = h = function(W x[t] + R h + bias)
        {_SHARED}"""
    gates = 1
    inputs = (*_inputs("H"), LENGTHS)
    params = (Choice("function", "The activation.", tuple(_FUNCTIONS), default="tanh"), REVERSE)
    variants = tuple({"function": name} for name in _FUNCTIONS)
    types = _types(inputs, 2)
    acl = Acl("NERNNLayer", "20.08", ("ACL's R is transposed.",), ("Any number of steps.",))
    example = _example(gates)

    def define(self, cell: Cell, params: ParamValues) -> None:
        units = cell.projected.length
        h, bias = cell.state("h0", units), cell.load("bias", units)
        cell.apply(
            _gate(params["function"]), cell.projected, cell.multiply("recurrent", h), bias, to=h
        )


class Gru(_FloatLayer):
    name = "gru"
    summary = "A layer of gated recurrent units."
    arithmetic = f"""
        The gates lie in PyTorch's order, r, z, n. With a = W x[t] and b = R h + recurrent_bias:

            r, z = sigmoid(a + b + bias)
            n = tanh(a + r * b + bias)
            out[t] = h = (1 - z) * n + z * h

        Without `reset_after`, `R (r * h) + recurrent_bias` takes the place of `r * b`.
        {_SHARED}"""
    gates = 3
    inputs = (*_inputs("3 H"), LENGTHS, Input("recurrent_bias", "[3 H].", optional=True))
    params = (
        Boolean("reset_after", "Reset after the product, as PyTorch does.", default=True),
        REVERSE,
    )
    variants = ({"reset_after": True}, {"reset_after": False})
    types = _types(inputs, 2)
    acl = Acl("NERNNLayer", "20.08", extensions=("ACL has no GRU; this is PyTorch's and ONNX's.",))
    example = _example(gates)

    def define(self, cell: Cell, params: ParamValues) -> None:
        units = cell.projected.length // 3
        h, a = cell.state("h0", units), cell.projected
        bias, recurrent_bias = (cell.load(name, 3 * units) for name in ("bias", "recurrent_bias"))

        def recur(x: Register, rows: range) -> Register:
            b = cell.multiply("recurrent", x, rows)
            return cell.apply(Expr.__add__, b, recurrent_bias.part(rows.start, len(rows)))

        b = recur(h, range((3 if params["reset_after"] else 2) * units))
        r, z = cell.apply(_gate("sigmoid"), *(v.part(0, 2 * units) for v in (a, b, bias))).split(2)
        if params["reset_after"]:
            reset = cell.apply(Expr.__mul__, r, b.split(3)[2])
        else:
            reset = recur(cell.apply(Expr.__mul__, r, h), range(2 * units, 3 * units))
        n = cell.apply(_gate("tanh"), a.split(3)[2], reset, bias.split(3)[2])
        cell.apply(lambda z, n, h: (1 - z) * n + z * h, z, n, h, to=h)


class Lstm(_FloatLayer):
    name = "lstm"
    summary = "A layer of long short-term memory."
    arithmetic = f"""
        The gates lie in PyTorch's order, i, f, g, o. For each of them:

            z = W x[t] + R h + peephole * c         g has no peephole, and o sees the new c
            z = normalize(z, epsilon=1e-8) * norm   only with `norm`; NaN if its sums overflow
            g = tanh(z + bias), and the others are sigmoid(z + bias)

        Then, with i = 1 - f if `coupled`:

            c = f * c + i * g                       within +-cell_clip
            h = o * tanh(c)
            h = projection h + projection_bias      only with `projection`; within +-projection_clip
            out[t] = h
        {_SHARED}"""
    gates = 4
    inputs = (
        *_inputs("4 H", "P"),
        Input("c0", "[N, H], the first cell state.", optional=True),
        LENGTHS,
        Input("peephole", "[3 H], for i, f and o.", optional=True),
        Input("norm", "[4 H], the gains of a layer norm of each gate.", optional=True),
        Input("projection", "[P, H]. Without it P is H.", optional=True),
        Input("projection_bias", "[P].", optional=True),
    )
    params = (
        COUPLED,
        CELL_CLIP,
        Real("projection_clip", "A positive limit on the size of a projected h.", default=None),
        REVERSE,
    )
    outputs = ("out", "h", "c")
    variants = ({"coupled": False}, {"coupled": True})
    types = _types(inputs, 3)
    acl = Acl("NELSTMLayer", "20.08", ("ACL swaps a clip's bounds.",), ("Any number of steps.",))
    example = _example(gates)

    def check(self, specs: Specs, params: ParamValues) -> None:
        require_positive(params, "cell_clip", "projection_clip")
        if params["projection_clip"] is not None and "projection" not in specs:
            raise InvalidParamsError("projection_clip needs a projection", "give one, or neither")

    def define(self, cell: Cell, params: ParamValues) -> None:
        units, width = cell.projected.length // 4, cell.specs["recurrent"].shape[1]
        h, c, zeros = cell.state("h0", width), cell.state("c0", units), cell.register(units)
        inputs, recurrent = cell.projected.split(4), cell.multiply("recurrent", h).split(4)
        biases, norms = (cell.load(name, 4 * units).split(4) for name in ("bias", "norm"))
        peepholes = dict(zip("ifo", cell.load("peephole", 3 * units).split(3), strict=True))

        def gate(name: str) -> Register:
            a, b, bias, norm = (
                each["ifgo".index(name)] for each in (inputs, recurrent, biases, norms)
            )
            if "peephole" in cell.specs and name in peepholes:
                a, b = cell.apply(Expr.__add__, a, b), cell.apply(Expr.__mul__, peepholes[name], c)
            if "norm" in cell.specs:
                a, b = _normalize(cell, cell.apply(Expr.__add__, a, b), norm), zeros
            return cell.apply(_gate("tanh" if name == "g" else "sigmoid"), a, b, bias)

        f, g = gate("f"), gate("g")
        i = cell.apply(lambda f: 1 - f, f) if params["coupled"] else gate("i")
        cell.apply(
            lambda f, c, i, g: _clipped(f * c + i * g, params["cell_clip"]), f, c, i, g, to=c
        )
        is_projected = "projection" in cell.specs
        m = cell.apply(lambda o, c: o * tanh(c), gate("o"), c, to=None if is_projected else h)
        if is_projected:
            terms = cell.multiply("projection", m), cell.load("projection_bias", width)
            cell.apply(lambda a, b: _clipped(a + b, params["projection_clip"]), *terms, to=h)

    def sample_params(self, draw: Sampler, names: Mapping[str, object]) -> dict[str, Any]:
        clips = ["cell_clip", *["projection_clip"] * ("projection" in names)]
        limits = {name: draw.scale(0.5) for name in clips if draw.chance(0.3)}
        return super().sample_params(draw, names) | limits


def _normalize(cell: Cell, z: Register, gains: Register) -> Register:
    n, epsilon = parameter(z.length), float(np.float32(1e-8))
    centred = cell.apply(lambda z, total: z - total / n, z, cell.total(z, z.length))
    squares = cell.total(cell.apply(Expr.__mul__, centred, centred), z.length)

    def scale(value: Expr, total: Expr, gain: Expr) -> Expr:
        """A sum that overflowed gives NaN and not a plausible 0."""
        return value * (1 / sqrt(total / n + epsilon) + (total - total)) * gain

    return cell.apply(scale, centred, squares, gains)
