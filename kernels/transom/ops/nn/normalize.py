"""The normalize kernel: the line driver's for one axis, and otherwise reductions and formulas."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.tensor import Tensor, constant
from transom.core.window import Part, broadcast_source
from transom.errors import IncompatibleShapesError, InvalidParamsError, OutOfRangeError
from transom.expr.evaluation import apply
from transom.expr.formula import Formula
from transom.expr.language import Expr, checked, maximum, parameter, sqrt
from transom.ops.absent import ABSENT
from transom.ops.elementwise.base import Map, broadcast_shapes
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.lines import Constants, LineKernel, Lines, resolve_axes, sample_lines, sample_terms
from transom.ops.operation import Call, Operation, Program, Window
from transom.ops.params import Axes, Choice, Real
from transom.ops.reduce.kernel import Reduce
from transom.ops.reduce.phases import arranged
from transom.ops.reduce.totals import Reduction
from transom.ops.sampling import Sampler
from transom.ops.summation import fold_axes

_FLOATS = (DType.F32, DType.F16)
_SHORT_ROW = 32
_SHRINK = 2.0**-84
"""No sum of 2^37 squares then overflows, and one that did is still far from underflow."""
_LARGEST_F32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False, slots=True)
class Moments(Lines):
    """r = 1 / sqrt(max(sum of squares / divisor + added, least)), which serves every op."""

    axes: tuple[int, ...]
    """Ascending from `axis`. If there are several, none has a size of 1."""
    count: int
    centres: bool
    divisor: int
    added: float
    least: float
    in_lines: bool = False
    """The line driver runs it. A window keeps this, though its weights may have fewer axes."""
    largest: float = math.inf
    """A greater sum of squares is refused."""

    def shrunk(self) -> Moments:
        """For values times `_SHRINK`. An epsilon stays above 0."""
        added, least = (e and max(e * _SHRINK**2, 2**-126) for e in (self.added, self.least))
        return replace(self, added=added, least=least)


class Normalize(LineKernel[Moments]):
    name = "normalize"
    summary = "Layer, RMS or L2 normalization over any axes, with weights and a bias."
    arithmetic = """
        Over the n values along the axes, with m = sum x / n for `layer` and otherwise 0:

            layer, rms:  r = 1 / sqrt(sum (x - m)^2 / n + epsilon)
            l2:          r = 1 / sqrt(max(sum x^2, epsilon))
            out = (x - m) * r * weights + bias

        Each step is rounded to f32, and the sums are those of `reduce`. An f32 result is within
        (n + 8) * 2^-22 * (max |x r| * max |weights| + max |bias|) of the true one.

        Of [N, H, W, C], instance normalization is `axis=[1, 2]`. Group normalization is
        `axis=[1, 2, 4]` of [N, H, W, G, C / G]. One axis is quickest, with any weights and bias
        along it alone; other calls may take an f32 copy of x as scratch.

        Values from about 10^19 overflow the sums. The quick calls then start that line again with
        x * 2^-84. The others refuse an f32 x whose sum of squares is infinite.
        """
    inputs = (
        Input("x", "The values."),
        Input("weights", "Factors that broadcast to x.", optional=True),
        Input("bias", "Terms that broadcast to x.", optional=True),
    )
    params = (
        Choice("op", "What to divide by.", ("layer", "rms", "l2"), default="layer"),
        Axes("axis", "An axis, a list or all.", default=(-1,)),
        Real("epsilon", "By default 1e-5, and 1e-12 for l2.", default=None),
    )
    types = tuple(Types((dtype,) * 3, (dtype,)) for dtype in _FLOATS)
    acl = Acl(
        "NEMeanStdDevNormalizationLayer, NEInstanceNormalizationLayer, NEL2NormalizeLayer",
        "20.08",
        differences=("The variance is taken about the mean, so it is right far from zero too.",),
        extensions=("rms.", "Any axes, weights and bias."),
    )
    example = {"inputs": {"x": {"dtype": "f32", "data": [[1, 2, 3], [0, 0, 6]]}}}

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Moments]:
        x, op, epsilon = inputs[0], params["op"], params["epsilon"]
        if epsilon is None:
            epsilon = 1e-12 if op == "l2" else 1e-5
        if epsilon and epsilon < 2**-126:
            raise InvalidParamsError(
                f"epsilon must be 0 or at least 2^-126, not {epsilon:g}", "leave it out"
            )
        if not (given := resolve_axes(params["axis"], x.rank)):
            raise InvalidParamsError(
                "normalize needs an axis", "name one, of a tensor that has one"
            )
        for name, spec in zip(("weights", "bias"), inputs[1:], strict=False):
            if spec is not ABSENT and broadcast_shapes(x.shape, spec.shape) != x.shape:
                raise IncompatibleShapesError(
                    f"{name} of shape {list(spec.shape)} does not broadcast to {list(x.shape)}",
                    "counting from the last axis, each size must be that of x or 1",
                )
        axes = tuple(axis for axis in given if x.shape[axis] != 1) or given[-1:]
        count = math.prod(x.shape[axis] for axis in axes)
        divisor, added, least = (1, 0, epsilon) if op == "l2" else (count, epsilon, 0)
        first = self.find_axis(x, {"axis": axes[0]})
        in_lines = len(axes) == 1 and all(
            axes[0] == x.rank - 1 and spec.shape[-1:] == (spec.size,) == (count,)
            for spec in inputs[1:]
        )
        largest = math.inf if in_lines or x.dtype is DType.F16 else _LARGEST_F32
        moments = Moments(
            *first, axes, count, op == "layer", divisor, added, least, in_lines, largest
        )
        return [outputs[0].resolve(x.shape)], moments

    def loop_names(self) -> Sequence[str]:
        return ("normalize_lines",)  # OpenCL has a `normalize` of its own

    def constants(self, call: Call[Moments]) -> Constants:
        params, shrunk = call.params, call.params.shrunk()
        plain = params.count, params.divisor, params.added, params.least
        return Constants([*plain, _SHRINK, shrunk.added, shrunk.least], [params.centres])

    def reference(self, call: Call[Moments], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params = call.params
        x: HostArray = inputs[0].astype(np.float32)
        if not x.size:
            return [inputs[0]]
        out, failed = _standardized(params, x)
        if params.in_lines and failed.any():
            x *= np.float32(_SHRINK)
            np.copyto(out, _standardized(params.shrunk(), x)[0], where=failed)
        out = out * inputs[1] if call.has(1) else out
        return [(out + inputs[2] if call.has(2) else out).astype(call.output.dtype.dtype)]

    def ops(self, call: Call[Moments]) -> int:
        return 8 * call.output.size

    def window_axes(self, call: Call[Moments]) -> Sequence[int]:
        return [axis for axis in range(call.output.rank) if axis not in call.params.axes]

    def window(self, call: Call[Moments], box: Box) -> Window:
        return call.restrict(box, [broadcast_source(box, spec.shape) for spec in call.inputs])

    def stack(
        self, call: Call[Moments], count: int, shared: Sequence[bool]
    ) -> Call[Moments] | None:
        if (stacked := super().stack(call, count, shared)) is None:
            return None
        axes = tuple(axis + 1 for axis in call.params.axes)
        return replace(stacked, params=replace(stacked.params, axes=axes))

    def lower(self, call: Call[Moments]) -> Program | None:
        return None if call.params.in_lines or not call.output.size else _in_steps(call)

    def formulas(self) -> Iterator[Formula]:
        for dtype in _FLOATS:
            for centres in (False, True):
                x = TensorSpec(dtype, (2, 2))
                params = Moments(0, False, (0, 1), 4, centres, 4, 0, 0)
                for [step] in _in_steps(Call(self, (x,), (x,), params)).phases:
                    if isinstance(step.call.operation, Map):
                        yield step.call.operation.trace(step.call)

    def sample(self, draw: Sampler, types: Types) -> Request:
        (shape, axis), dtype = sample_lines(draw), types.inputs[0]
        axes = {axis % len(shape)}
        if draw.chance(0.3):
            axes |= {draw.integer(0, len(shape) - 1) for _ in range(2)}
        inputs = {"x": sample_terms(draw, dtype, shape)}
        for name in draw.choice(((), ("weights",), ("bias",), *[("weights", "bias")] * 2)):
            own = shape[-1:] if draw.chance(0.7) else draw.broadcastable(shape)
            inputs[name] = sample_terms(draw, dtype, own)
        op, epsilon = draw.choice(("layer", "rms", "l2")), draw.choice((None, None, 0, 0.5))
        params = {"op": op, "axis": sorted(axes), "epsilon": epsilon}
        specs = [inputs[each.name].spec if each.name in inputs else ABSENT for each in self.inputs]
        while specs[-1] is ABSENT:
            specs.pop()
        if self.bind(specs, *self.parse(params, {})).params.largest < math.inf:
            inputs["x"] = Tensor(inputs["x"].numpy().clip(-1e15, 1e15))
        return Request(inputs, params)


def _standardized(params: Moments, x: HostArray) -> tuple[HostArray, HostArray]:
    """(x - m) * r, and where r is NaN."""
    if params.centres:
        x = x - fold_axes(np.add, x, params.axes) / np.float32(params.count)
    squares = fold_axes(np.add, x * x, params.axes)
    if (squares > params.largest).any():
        raise _overflow()
    factors = apply(lambda total: _factor(params, total), squares, output=DType.F32)
    return x * factors, np.isnan(factors)


def _overflow() -> OutOfRangeError:
    return OutOfRangeError(
        "normalize's sum of squares overflows f32", "scale x down, or normalize along one axis"
    )


def _factor(params: Moments, squares: Expr) -> Expr:
    variance = squares / parameter(params.divisor) + parameter(params.added)
    # The last term is NaN where the sum overflowed, and r would be a plausible 0.
    factor = 1 / sqrt(maximum(variance, parameter(params.least))) + (squares - squares)
    return checked(factor, fault=squares > parameter(params.largest))


class _Step(Map[Moments]):
    def __init__(self, name: str, function: Callable[..., Expr]) -> None:
        self.name, self._function = f"normalize_{name}", function

    def formula(self, call: Call[Moments], inputs: Sequence[Expr]) -> Expr:
        return self._function(call.params, *inputs)

    def fault(self, call: Call[Moments], values: Sequence[Any]) -> OutOfRangeError:
        return _overflow()


_REDUCE = Reduce()
_MEAN = _Step("mean", lambda params, total: total / parameter(params.count))
_CENTRE = _Step("centre", lambda params, x, mean: x - mean)
_FACTOR = _Step("factor", _factor)
_SCALE = _Step("scale", lambda params, x, factor, weight, bias: x * factor * weight + bias)
_NEUTRAL = {t: tuple(constant(Tensor(value, t)) for value in (1, -0.0)) for t in _FLOATS}
"""A weight and a bias that change no bit."""


def _in_steps(call: Call[Moments]) -> Program:
    params, x, specs = call.params, call.inputs[0], [*call.inputs, call.output]
    summed = tuple(1 if axis in params.axes else size for axis, size in enumerate(x.shape))
    # A statistic is repeated along a short last axis, so that the formulas get long rows.
    is_short = len(params.axes) > 1 and x.shape[-1] < _SHORT_ROW
    repeated = (*summed[:-1], x.shape[-1]) if is_short else summed
    steps = []

    def step(operation: Operation[Any], sources: Sequence[int], shape: Shape, own: object) -> int:
        specs.append(TensorSpec(DType.F32, shape))
        inner = Call(operation, tuple(specs[source] for source in sources), (specs[-1],), own)
        steps.append(Window(inner, tuple(map(Part, sources)), (Part(len(specs) - 1),)))
        return len(specs) - 1

    def statistic(op: str, source: int, formula: _Step) -> int:
        reduction = Reduction(op, params.axes, True, params.count, total=DType.F32)
        total = step(_REDUCE, [source], summed, arranged(reduction, x.shape))
        return step(formula, [total], repeated, params)

    centred = (
        step(_CENTRE, [0, statistic("sum", 0, _MEAN)], x.shape, params) if params.centres else 0
    )
    factor = statistic("sum_square", centred, _FACTOR)
    scratch, neutral = tuple(specs[len(call.inputs) + 1 :]), _NEUTRAL[x.dtype]
    sources = [centred, factor, *(at if call.has(at) else len(specs) + at - 1 for at in (1, 2))]
    specs += (each.spec for each in neutral)
    scale = Call(_SCALE, tuple(specs[source] for source in sources), call.outputs, params)
    steps.append(Window(scale, tuple(map(Part, sources)), (Part(len(call.inputs)),)))
    return Program(tuple((each,) for each in steps), scratch, neutral)
