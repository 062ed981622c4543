"""What element-wise kernels share: broadcasting, windows, batching, and running their formula."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from transom.core.cache import BoundedCache
from transom.core.dtypes import BY_STORAGE, DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.spec import Box, Shape, TensorSpec
from transom.core.tensor import Tensor
from transom.core.window import broadcast_source
from transom.errors import IncompatibleShapesError, OutOfRangeError
from transom.expr.evaluation import FaultError, evaluate
from transom.expr.formula import Formula, trace
from transom.expr.language import Expr
from transom.ops.kernel import Input, Kernel, ParamValues, Types
from transom.ops.needs import Needs, for_scales, for_types
from transom.ops.operation import Call, Operation, Params, Window, stack_broadcast
from transom.ops.params import REQUIRED, Boolean, Choice
from transom.ops.sampling import Sampler

PLAIN_TYPES = tuple(BY_STORAGE.values())
FLOAT_TYPES = tuple(dtype for dtype in PLAIN_TYPES if dtype.is_float)
INTEGER_TYPES = tuple(dtype for dtype in PLAIN_TYPES if not dtype.is_float)
_FORMULAS: BoundedCache[Formula] = BoundedCache(capacity=1024)
POLICY = Choice(
    "policy",
    "What an integer result does when it overflows.",
    ("saturate", "wrap"),
    default="saturate",
)
_ROUNDING = ("add", "subtract", "multiply", "divide", "fma", "sqrt", "floor", "rint")


def broadcast_shapes(a: Shape, b: Shape, what: str = "shapes") -> Shape:
    """NumPy's rule, for sizes past what NumPy itself would accept."""
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise IncompatibleShapesError(
            f"{what} {list(a)} and {list(b)} do not broadcast",
            "counting from the last axis, sizes must be equal or 1",
        )
    return tuple(n if m == 1 else m for m, n in pairs)


class Map(Operation[Params]):
    """An operation whose every result is a formula of one element of each input.

    The map drivers of cpu and opencl run any such operation, so it needs no code in a backend.
    """

    column_inputs: tuple[int, ...] = ()
    """The inputs that have one value per row, and so broadcast as if they had a last axis of 1."""
    fault_hint: str | None = None
    """The way out, if the formula has a `checked` value."""

    @abstractmethod
    def formula(self, call: Call[Params], inputs: Sequence[Expr]) -> Expr:
        """One element of the output, as it is stored, from the stored elements of the inputs."""

    def formula_key(self, call: Call[Params]) -> Hashable | None:
        """What calls with the same formula have in common whatever their shapes, if it is known."""
        return None

    def trace(self, call: Call[Params]) -> Formula:
        types = [spec.dtype for spec in call.inputs]
        return trace(lambda *inputs: self.formula(call, inputs), types, call.output.dtype)

    def aligned(self, inputs: Sequence[HostArray]) -> list[HostArray]:
        """The inputs as they broadcast."""
        return [x[..., np.newaxis] if i in self.column_inputs else x for i, x in enumerate(inputs)]

    def reference(self, call: Call[Params], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        inputs = self.aligned(inputs)
        try:
            return [evaluate(self.trace(call), inputs)]
        except FaultError as fault:
            values = [np.broadcast_to(x, call.output.shape)[fault.index] for x in inputs]
            raise self.fault(call, values) from None

    def fault(self, call: Call[Params], values: Sequence[Any]) -> OutOfRangeError:
        """The error for one element of each input, on which a `checked` value failed."""
        return OutOfRangeError(
            f"{self.name} of {' and '.join(map(str, values))} does not fit {call.output.dtype}",
            self.fault_hint,
        )

    def needs(self, call: Call[Params]) -> Needs:
        needs = for_types(call.operands) | for_scales(call.operands)
        formula, floats = self.trace(call), {s.dtype for s in call.inputs if s.dtype.is_float}
        code, fuses = formula.code, formula.code.uses("fma")
        if call.output.dtype.is_quantized:
            # The result is the same for any value near 0 or past the limits, and the values between
            # are tame enough for a multiply-add that is made of plain operations.
            return needs if fuses else needs & ~Needs.FMA
        # The products and quotients of a few f16 are still normal in f32.
        is_clear = not floats or (floats == {DType.F16} and not fuses and not formula.floats)
        if not is_clear and (code.uses(*_ROUNDING) or Needs.F64 in needs):
            needs |= Needs.SUBNORMALS
        return needs | Needs.FMA if fuses else needs & ~Needs.FMA

    def window_axes(self, call: Call[Params]) -> Sequence[int]:
        return range(call.output.rank)

    def window(self, call: Call[Params], box: Box) -> Window:
        boxes = [
            broadcast_source(box[:-1] if i in self.column_inputs else box, spec.shape)
            for i, spec in enumerate(call.inputs)
        ]
        return call.restrict(box, boxes)

    def stack(self, call: Call[Params], count: int, shared: Sequence[bool]) -> Call[Params] | None:
        return stack_broadcast(call, count, shared)


class Elementwise(Map[Params], Kernel[Params]):
    """An element-wise kernel. Its formula's code may depend on types, choices and booleans only."""

    params_have_repr = False
    """Equal reprs of its resolved params mean equal formulas, whatever the shapes."""

    def formula_key(self, call: Call[Params]) -> Hashable | None:
        types = [spec.dtype.dtype for spec in call.inputs + call.outputs if spec.scale is None]
        is_plain = len(types) == len(call.inputs) + len(call.outputs)
        return (self, repr(call.params), *types) if is_plain and self.params_have_repr else None

    def trace(self, call: Call[Params]) -> Formula:
        """Tracing is most of what a new shape costs, so plain types share their formulas."""
        if (key := self.formula_key(call)) is None:
            return super().trace(call)
        return _FORMULAS.get(key) or _FORMULAS.put(key, super().trace(call))

    def formulas(self) -> Iterator[Formula]:
        required = [p.name for p in self.params if p.default is REQUIRED]
        given = {name: self.example["params"][name] for name in required}
        for row in self.types:
            choices = self._choices(row)
            for chosen in itertools.product(*choices.values()):
                params, _ = self.parse(given | dict(zip(choices, chosen, strict=True)), {})
                specs = [_one_element(dtype) for dtype in row.inputs]
                out = OutputRequest.like(_one_element(row.outputs[0]))
                for count in self.input_counts(params):
                    yield self.trace(self.bind(specs[:count], params, [out]))

    def input_counts(self, params: ParamValues) -> Sequence[int]:
        """How many inputs a call with these params may have."""
        return range(sum(not each.optional for each in self.inputs), len(self.inputs) + 1)

    def sample_params(self, draw: Sampler, types: Types) -> dict[str, Any]:
        return {name: draw.choice(options) for name, options in self._choices(types).items()}

    def sample_inputs(self, draw: Sampler, types: Types) -> dict[str, Tensor]:
        shape = draw.shape()
        return {
            each.name: draw.tensor(dtype, draw.broadcastable(shape) if draw.chance(0.3) else shape)
            for each, dtype in zip(self.inputs, types.inputs, strict=True)
        }

    def sample(self, draw: Sampler, types: Types) -> Request:
        inputs, params = self.sample_inputs(draw, types), self.sample_params(draw, types)
        inputs = dict(itertools.islice(inputs.items(), self.input_counts(params)[-1]))
        out = draw.output(types.outputs[0], near=0.1)
        call = self.bind([x.spec for x in inputs.values()], self.parse(params, {})[0], [out])
        if self._fails(call, [x.numpy() for x in inputs.values()]):
            inputs = {name: Tensor(_moderate(x.numpy())) for name, x in inputs.items()}
        return Request(inputs, params, {"out": out})

    def _fails(self, call: Call[Params], inputs: Sequence[HostArray]) -> bool:
        try:
            if self.trace(call).code.uses("checked"):
                self.reference(call, inputs)
        except OutOfRangeError:
            return True
        return False

    def _choices(self, row: Types) -> dict[str, Sequence[Any]]:
        booleans = {p.name: (False, True) for p in self.params if isinstance(p, Boolean)}
        choices = {p.name: p.choices for p in self.params if isinstance(p, Choice)}
        return {**booleans, **choices, **row.when}


class Broadcasting(Elementwise[ParamValues]):
    """One whose inputs broadcast together, and whose calls hold the params as they were parsed."""

    params_have_repr = True

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        shape = functools.reduce(broadcast_shapes, (spec.shape for spec in inputs))
        return [self.infer_output(inputs, params, outputs[0], shape)], params

    def infer_output(
        self, inputs: Sequence[TensorSpec], params: ParamValues, wanted: OutputRequest, shape: Shape
    ) -> TensorSpec:
        return wanted.resolve(shape)


class Binary(Broadcasting):
    inputs = (Input("a", "The first operand."), Input("b", "The second; shapes broadcast."))


def alike(*dtypes: DType) -> tuple[Types, ...]:
    """Rows whose two inputs and output share a type."""
    return tuple(Types((dtype, dtype), (dtype,)) for dtype in dtypes)


def _moderate(values: HostArray) -> HostArray:
    """Values that pass any formula's check."""
    return values.clip(-1e12, 1e12) if values.dtype.kind == "f" else values >> 4 * values.itemsize


def _one_element(dtype: DType) -> TensorSpec:
    if dtype is DType.QSYMM8_PER_CHANNEL:
        return TensorSpec(dtype, (1,), (1.0,), axis=0)
    return TensorSpec(dtype, (1,), 1.0 if dtype.is_quantized else None)
