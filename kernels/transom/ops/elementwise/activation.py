"""The activation kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.errors import InvalidParamsError
from transom.expr import maths
from transom.expr.evaluation import apply
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr, clamp, look_up, parameter, where
from transom.ops import arithmetic
from transom.ops.arithmetic import f32
from transom.ops.elementwise.base import Elementwise
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call
from transom.ops.params import Choice, Real
from transom.ops.quantization import Q8
from transom.ops.real_ranges import output_holding, require_finite_reals
from transom.ops.rounding import ROUNDING
from transom.ops.sampling import Sampler

_SETTINGS: dict[str, dict[str, float]] = {
    "relu": {},
    "clamp": {"min": -math.inf, "max": math.inf},
    "leaky_relu": {"alpha": 0.01},
    "hard_sigmoid": {"alpha": 0.2, "beta": 0.5},
    "hard_swish": {},
    "sigmoid": {},
    "tanh": {},
    "silu": {"alpha": 1.0},
    "gelu": {},
    "gelu_tanh": {},
    "elu": {"alpha": 1.0},
    "softplus": {},
    "mish": {},
}
"""Each function's params, with their defaults."""
FUNCTIONS = tuple(_SETTINGS)
_HINTS = {"swish": "use function=silu", "relu6": "use function=clamp with min=0 and max=6"}
_PLAIN = {
    "sigmoid": maths.sigmoid,
    "tanh": maths.tanh,
    "gelu": maths.gelu,
    "softplus": maths.softplus,
    "mish": maths.mish,
}
_SQUASHING = ("sigmoid", "tanh")
_PIECEWISE = ("clamp", "leaky_relu", "hard_sigmoid", "hard_swish")
_SQRT_8_BY_PI = math.sqrt(8 / math.pi)

REAL_CLAMP_PARAMS = (
    Real("min", "Clamp results to at least this real value.", finite=False, default=None),
    Real("max", "Clamp results to at most this real value.", finite=False, default=None),
)


@dataclass(frozen=True, eq=False, slots=True)
class Activation:
    """A quantized call needs only `table`; a float one has none."""

    function: str
    """Any but relu, which is a clamp."""
    low: float = -math.inf
    high: float = math.inf
    alpha: float = 0.0
    beta: float = 0.0
    table: HostArray | None = None
    """The stored outputs, indexed by the stored input read as unsigned."""

    def formula(self, v: Expr) -> Expr:
        """The function of a real value."""
        match self.function:
            case "clamp":
                return clamp(v, parameter(self.low), parameter(self.high))
            case "leaky_relu":
                return where(v > 0, v, v * parameter(self.alpha))
            case "hard_sigmoid":
                return clamp(v * parameter(self.alpha) + parameter(self.beta), 0, 1)
            case "hard_swish":
                return v * (clamp(v + 3, 0, 6) * (1 / 6))
            case "silu":
                return maths.gated(v, maths.sigmoid(v * parameter(self.alpha, v.dtype)))
            case "gelu_tanh":
                return maths.gated(v, maths.sigmoid((v * v * v * 0.044715 + v) * _SQRT_8_BY_PI))
            case "elu":
                below = maths.expm1_of_negative(-abs(v)) * parameter(self.alpha, v.dtype)
                return where(v < 0, below, v)
            case name:
                return _PLAIN[name](v)

    def of_reals(self, reals: HostArray, output: DType = DType.F32) -> HostArray:
        """The function for a table, which can afford f64 where there is an exp."""
        working = DType.F32 if self.function in _PIECEWISE else DType.F64
        return apply(lambda v: self.formula(v.to(working)).to(output), reals, output=output)


class ActivationKernel(Elementwise[Activation]):
    name = "activation"
    params_have_repr = True
    summary = "An activation function of each element, such as relu, gelu, sigmoid or silu."
    arithmetic = """
        | function | f(v) |
        |---|---|
        | relu | max(v, 0) |
        | clamp | min(max(v, min), max) |
        | leaky_relu | v if v > 0, else v * alpha |
        | hard_sigmoid | min(max(v * alpha + beta, 0), 1) |
        | hard_swish | v * (min(max(v + 3, 0), 6) * float(1/6)) |
        | sigmoid | 1 / (1 + exp(-v)) |
        | tanh | tanh(v) |
        | silu | v * sigmoid(alpha * v) |
        | gelu | v * erfc(-v / sqrt 2) / 2 |
        | gelu_tanh | v * sigmoid(sqrt(8 / pi) * (v + 0.044715 v^3)) |
        | elu | v if v > 0, else alpha * (exp(v) - 1) |
        | softplus | log(1 + exp(v)) |
        | mish | v * tanh(softplus(v)) |

        NaN stays NaN, and -0 is below +0. [floats.md](floats.md#functions) has the errors.
        A quantized result is `sat(rha(f(float(q - z) * s) / so) + zo)`, looked up in a table that
        is the same on every machine; `rounding=onnx` has rne for rha. By default sigmoid has
        so = 1/256 with zo the lowest stored value, and tanh has so = 1/128 with zo in the middle.
        qsymm16 gives `sat(rne(f(float(q) * s) / so))` with f in f64, and so = 2^-15 by default.
        """
    inputs = (Input("x", "The values."),)
    params = (
        Choice("function", "The function to apply.", FUNCTIONS, _HINTS),
        *REAL_CLAMP_PARAMS,
        Real(
            "alpha",
            "The slope: 0.01 for leaky_relu, 0.2 for hard_sigmoid, 1 for silu and elu.",
            default=None,
        ),
        Real("beta", "The offset of hard_sigmoid: 0.5.", default=None),
        ROUNDING,
    )
    types = (
        *(Types((dtype,), (dtype,)) for dtype in (DType.F32, DType.F16, *Q8)),
        Types((DType.QSYMM16,), (DType.QSYMM16,), when={"function": _SQUASHING}),
    )
    acl = Acl(
        "NEActivationLayer",
        "24.11",
        differences=("Quantized relu uses the table, as every other function does.",),
        extensions=("hard_sigmoid.", "Any output quantization for sigmoid and tanh."),
    )
    example = {
        "inputs": {"x": {"dtype": "f32", "data": [-2, 3, 9]}},
        "params": {"function": "clamp", "min": 0, "max": 6},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Activation]:
        x, activation = inputs[0], _resolve(params)
        if not x.dtype.is_quantized:
            return [outputs[0].resolve(x.shape)], activation
        if x.dtype is DType.QSYMM16:
            require_finite_reals(x)
            out = outputs[0].resolve(x.shape, TensorSpec(x.dtype, (), 2.0**-15))
            table = squash_table(activation.function, x.uniform_scale, out.uniform_scale)
            return [out], replace(activation, table=table)
        results = activation.of_reals(every_real(x))
        if activation.function in _SQUASHING:
            out = outputs[0].resolve(x.shape, _squashed_output(x, activation.function))
        else:
            low, high = float(results.min()), float(results.max())
            out = output_holding(outputs[0], x.shape, low, high, like=x)
        return [out], replace(activation, table=tabulate(results, out, params["rounding"]))

    def formula(self, call: Call[Activation], inputs: Sequence[Expr]) -> Expr:
        [x], table = inputs, call.params.table
        return call.params.formula(x) if table is None else look_up(table, x)

    def trace(self, call: Call[Activation]) -> Formula:
        if call.params.table is None and not _SETTINGS[call.params.function]:
            return _traced(call.params.function, call.inputs[0].dtype, call.output.dtype)
        return super().trace(call)

    def table_bytes(self, call: Call[Activation]) -> int:
        return 0 if call.params.table is None else call.params.table.nbytes

    def sample(self, draw: Sampler, types: Types) -> Request:
        chosen = self.sample_params(draw, types)
        function = chosen["function"]
        low, high = sorted(draw.choice((0.0, 6.0, draw.random.normal())) for _ in range(2))
        drawn = {"min": low, "max": high, "alpha": draw.random.normal(), "beta": draw.scale(0.5)}
        params: dict[str, Any] = {k: drawn[k] for k in _SETTINGS[function] if draw.chance(0.7)}
        x = draw.tensor(types.inputs[0], draw.shape())
        out = draw.output(types.outputs[0], near=5 / 256**x.dtype.itemsize)
        outputs = {"out": out} if draw.chance(0.6) else {}
        return Request({"x": x}, chosen | params, outputs)


def every_real(x: TensorSpec) -> HostArray:
    """The real values of an 8-bit type, in a table's order."""
    require_finite_reals(x)
    return arithmetic.real(np.arange(256, dtype=np.uint8).view(x.dtype.dtype), x)


@functools.lru_cache(maxsize=32)
def squash_table(function: str, scale: float, out_scale: float = 2.0**-15) -> HostArray:
    """sigmoid or tanh from qsymm16 to qsymm16, for `look_up`."""
    reals = np.arange(2**16, dtype=np.uint16).view(np.int16).astype(np.float32) * f32(scale)
    results = Activation(function).of_reals(reals, DType.F64)
    return arithmetic.saturate(np.rint(results / out_scale), DType.QSYMM16)


def tabulate(results: HostArray, out: TensorSpec, rounding: str = "acl") -> HostArray:
    to_whole = np.rint if rounding == "onnx" else arithmetic.round_half_away
    with np.errstate(over="ignore", under="ignore"):
        steps = to_whole(results / f32(out.uniform_scale)).astype(np.float64)
    return arithmetic.saturate(steps + out.zero_point, out.dtype)


def real_range(params: ParamValues) -> tuple[float, float]:
    """The params `min` and `max`, which default to the infinities."""
    low = -math.inf if params["min"] is None else params["min"]
    high = math.inf if params["max"] is None else params["max"]
    if low > high:
        raise InvalidParamsError(f"min {low:g} is above max {high:g}", "swap them")
    return low, high


def unit_interval(x: TensorSpec) -> TensorSpec:
    """The default spec of results from 0 to 1."""
    if not x.dtype.is_quantized:
        return x
    return TensorSpec(x.dtype, x.shape, 1 / 256, x.dtype.bounds[0])


def _resolve(params: ParamValues) -> Activation:
    function = params["function"]
    settings = dict(_SETTINGS[function])
    for name in ("min", "max", "alpha", "beta"):
        if params[name] is None:
            continue
        if name not in settings:
            users = [other for other, taken in _SETTINGS.items() if name in taken]
            raise InvalidParamsError(
                f"{function} takes no {name}", f"leave it out, or use {' or '.join(users)}"
            )
        settings[name] = params[name]
    if function == "relu":
        return Activation("clamp", low=0.0)
    alpha, beta = (float(f32(settings.get(name, 0))) for name in ("alpha", "beta"))
    return Activation(function, *real_range(params), alpha, beta)


def _squashed_output(x: TensorSpec, function: str) -> TensorSpec:
    if function == "tanh":
        return TensorSpec(x.dtype, x.shape, 1 / 128, x.dtype.bounds[0] + 128)
    return unit_interval(x)


@functools.cache
def _traced(function: str, source: DType, target: DType) -> Formula:
    """These formulas are long, and every new shape of a graph asks for them again."""
    return trace(Activation(function).formula, [source], target)
