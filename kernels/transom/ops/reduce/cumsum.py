"""The cumsum kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import Part, replace_axis, whole
from transom.errors import OutOfRangeError
from transom.expr.evaluation import FaultError, evaluate
from transom.expr.formula import Formula
from transom.expr.language import Expr, checked, subtract_overflows
from transom.ops.elementwise.base import FLOAT_TYPES, INTEGER_TYPES, Map
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.lines import AXIS, AlongAxis, Lines, sample_lines, sample_terms
from transom.ops.operation import Call, Program, Window
from transom.ops.params import Boolean
from transom.ops.sampling import Sampler
from transom.ops.summation import BLOCK
from transom.ops.widening import widened

RUN = 32
"""How many floats are added one after another."""
_DIRECT = (DType.F32, DType.F64, DType.U8, DType.S32, DType.S64)
"""What the backends' loops read. Other types are cast first."""


@dataclass(frozen=True, eq=False, slots=True)
class Scan(Lines):
    exclusive: bool
    reverse: bool
    is_checked: bool
    """Whether an s64 sum that does not fit is refused. The backends' loops wrap."""


class Cumsum(AlongAxis[Scan]):
    name = "cumsum"
    summary = "Running sums along an axis."
    arithmetic = """
        out[i] is the sum of x[j] for j <= i, or j >= i with `reverse`; `exclusive` leaves out x[i].
        Integer sums are exact, and refused if they do not fit s64. In a type that the caller
        names, s64 included, they wrap.

        Floats are cut into runs of 32 and blocks of 4,096 from index 0, in either direction:

            out[i] = earlier blocks + (earlier runs of this block + this run up to i)

        Each of the three is added up one by one from +0. So other lines and appended zeros change
        nothing, and the sums of values that are not negative never fall. f16 gives f32, or if
        the caller names f16, those sums rounded once.
        A sum of n is within (n + 2) * 2^-23 * sum |x| of the true one (2^-52 for f64).
        """
    inputs = (Input("x", "The terms."),)
    params = (
        AXIS,
        Boolean("exclusive", "Leave each element out of its own sum.", default=False),
        Boolean("reverse", "Sum from the end of the axis.", default=False),
    )
    types = (
        Types((DType.F16,), (DType.F32,)),
        *(Types((dtype,), (dtype,)) for dtype in FLOAT_TYPES),
        *(Types((dtype,), (DType.S64,)) for dtype in INTEGER_TYPES),
        Types((DType.S32,), (DType.S32,)),
    )
    acl = Acl("none; with tile it gives NERange", "24.11")
    example = {"inputs": {"x": {"dtype": "s32", "data": [[1, 2, 3], [4, 5, 6]]}}}
    fuses = False

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Scan]:
        [x], [out] = inputs, outputs
        is_checked = x.dtype is DType.S64 and out.is_default
        scan = Scan(*self.find_axis(x, params), params["exclusive"], params["reverse"], is_checked)
        return [out.resolve(x.shape)], scan

    def reference(self, call: Call[Scan], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, dtype = call.params, call.output.dtype.dtype
        lines = inputs[0].swapaxes(params.axis, -1).astype(_total_type(call).dtype)
        if not lines.size:
            return [inputs[0].astype(dtype)]
        sums = _running_sums(lines, params.reverse)
        if params.reverse:
            lines, sums = lines[..., ::-1], sums[..., ::-1]
        if params.is_checked:
            used = lines.shape[-1] - params.exclusive
            _check(sums[..., :used], lines[..., :used])
        sums = _shifted(sums) if params.exclusive else sums
        return [
            (sums[..., ::-1] if params.reverse else sums).swapaxes(params.axis, -1).astype(dtype)
        ]

    def ops(self, call: Call[Scan]) -> int:
        return 3 * call.output.size

    def lower(self, call: Call[Scan]) -> Program | None:
        [x], total = call.inputs, _total_type(call)
        if not x.size:
            return None
        if not call.params.is_checked:
            return None if x.dtype in _DIRECT else widened(call, [total], [total])
        wrapping = replace(call, params=replace(call.params, is_checked=False))
        return Program(((Window(wrapping, (Part(0),), (Part(2),)),), _checks(call)), call.outputs)

    def formulas(self) -> Iterator[Formula]:
        yield _CHECK_FORMULA

    def sample(self, draw: Sampler, types: Types) -> Request:
        shape, axis = sample_lines(draw)
        x = sample_terms(draw, types.inputs[0], shape)
        params = {"axis": axis, "exclusive": draw.chance(0.4), "reverse": draw.chance(0.4)}
        if x.dtype is DType.S64 and draw.chance(0.6):  # small enough not to be refused
            return Request({"x": Tensor(x.numpy() >> 24)}, params)
        return Request({"x": x}, params, {"out": OutputRequest(types.outputs[0])})


def _total_type(call: Call[Scan]) -> DType:
    return DType.F32 if call.output.dtype is DType.F16 else call.output.dtype


def _running_sums(lines: HostArray, reverse: bool) -> HostArray:
    *others, length = lines.shape
    run = min(length, RUN)
    runs = min(-(-length // run), BLOCK // RUN)
    padded = np.pad(lines, [*[(0, 0)] * len(others), (0, -length % (runs * run))])
    terms = (padded[..., ::-1] if reverse else padded).reshape(*others, -1, runs, run)
    sums = terms.cumsum(-1, lines.dtype)
    sums += _shifted(sums[..., -1].cumsum(-1, lines.dtype))[..., np.newaxis]
    sums += _shifted(sums[..., -1, -1].cumsum(-1, lines.dtype))[..., np.newaxis, np.newaxis]
    sums = sums.reshape(padded.shape)
    return np.asarray((sums[..., ::-1] if reverse else sums)[..., :length])


def _shifted(sums: HostArray) -> HostArray:
    return np.concatenate([np.zeros_like(sums[..., :1]), sums[..., :-1]], axis=-1)


class CumsumCheck(Map[None]):
    """Wrapped sums, and the last term of each -> the sums. The first to overflow shows it."""

    name = "cumsum_check"

    def formula(self, call: Call[None], inputs: Sequence[Expr]) -> Expr:
        total, term = inputs
        return checked(total, fault=subtract_overflows(total, term))

    def reference(self, call: Call[None], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        return [_check(*inputs)]


_CHECK, _S64 = CumsumCheck(), TensorSpec(DType.S64, ())
_CHECK_FORMULA = _CHECK.trace(Call(_CHECK, (_S64, _S64), (_S64,), None))


def _check(sums: HostArray, terms: HostArray) -> HostArray:
    try:
        return evaluate(_CHECK_FORMULA, [sums, terms])
    except FaultError:
        raise OutOfRangeError("a running sum of x does not fit s64", "cast x to f64") from None


def _checks(call: Call[Scan]) -> tuple[Window, ...]:
    """The windows that take the wrapped sums, operand 2, to the output."""
    [x], params = call.inputs, call.params

    def window(sums: range, source: int, terms: range) -> Window:
        box, other = (replace_axis(whole(x.shape), params.axis, span) for span in (sums, terms))
        spec = x.select(box)
        inputs = Part(2).select(box), Part(source).select(other)
        return Window(Call(_CHECK, (spec, spec), (spec,), None), inputs, (Part(1).select(box),))

    line = range(x.shape[params.axis])
    if not params.exclusive:
        return (window(line, 0, line),)
    # The first sum has no term, and stands in for one.
    if params.reverse:
        return window(line[-1:], 2, line[-1:]), window(line[:-1], 0, line[1:])
    return window(line[:1], 2, line[:1]), window(line[1:], 0, line[:-1])
