"""The discrete Fourier transform."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.scalars import round_to_f32
from transom.core.spec import Box, TensorSpec
from transom.core.window import Part, replace_axis, whole
from transom.errors import IncompatibleShapesError, InvalidParamsError
from transom.ops.kernel import Acl, Input, Kernel, ParamValues, Types
from transom.ops.linalg import fourier
from transom.ops.operation import Call, Program, Window
from transom.ops.params import Boolean, Integer, normalise_axis
from transom.ops.sampling import Sampler

_LONGEST = 1 << 30


@dataclass(frozen=True, eq=False, slots=True)
class Transform:
    """A backend's work on each line, in order:

    It is padded with zeros to `length`, multiplied by the first of `factors`, transformed,
    multiplied by the second and then by `scale`, and cut to the output's length.
    """

    axis: int
    length: int
    swapped: bool
    """Real and imaginary parts change places first and last, which inverts the transform."""
    scale: float
    half: Literal["first", "second"] | None = None
    """Which of Bluestein's two transforms it is, if any."""
    n: int = 0
    """The length that those two stand in for."""

    @property
    def passes(self) -> tuple[fourier.Pass, ...]:
        found = fourier.passes(self.length)
        assert found is not None, "other lengths are lowered"
        return found

    def halves(self) -> tuple[Transform, Transform]:
        """Bluestein's two transforms, for a length that has no passes."""
        axis, n, length = self.axis, self.length, fourier.padded_length(self.length)
        return (
            Transform(axis, length, self.swapped, 1.0, "first", n),
            Transform(axis, length, not self.swapped, self.scale, "second", n),
        )

    def factors(self) -> tuple[HostArray | None, HostArray | None]:
        if self.half == "first":
            return fourier.chirp(self.n), fourier.chirp_spectrum(self.n)
        return None, fourier.chirp(self.n, conjugate=True) if self.half else None


class Fft(Kernel[Transform]):
    name = "fft"
    summary = "The discrete Fourier transform along one axis, of any length."
    arithmetic = """
            out[k] = sum over j of x[j] * exp(-2 pi i j k / n)

        The inverse has +2 pi, and is multiplied by the f32 nearest to 1 / n. A real x gives the
        bits that it would with imaginary parts of 0. For an image, run it once for each axis.

        A length with no prime factor above 7 is decimated in time, in passes of radix 4 and then
        2, 3, 5 and 7. Nothing is fused, and the twiddle factors are f64 polynomials rounded to f32.
        Any other length is Bluestein's convolution: two such transforms, whose length is the least
        1, 3 or 5 times a power of two from 2 n - 1 up. A line has at most 2^30 elements.

        A result is within (log2 n + 4) * 2^-21 of the line's sum of |re| + |im|, over n for the
        inverse. An infinity or a NaN may turn its whole line to NaN.
        """
    inputs = (Input("x", "The last axis is [real, imaginary], or [real]. The output has both."),)
    params = (
        Integer("axis", "The axis to transform; any but the last.", default=-2),
        Boolean("inverse", "From the spectrum back to the signal.", default=False),
    )
    types = (Types((DType.F32,), (DType.F32,)),)
    acl = Acl("NEFFT1D, NEFFT2D", "20.08", extensions=("Any length, and any axis.",))
    example = {"inputs": {"x": {"dtype": "f32", "data": [[1], [2], [3], [4]]}}}
    fuses = False

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], Transform]:
        [x], inverse = inputs, params["inverse"]
        if x.rank < 2 or x.shape[-1] not in (1, 2):
            raise IncompatibleShapesError(
                f"x has shape {list(x.shape)}, not [..., n, 1] or [..., n, 2]",
                "give real values a last axis of 1, and complex ones [real, imaginary]",
            )
        axis = normalise_axis(params["axis"], x.rank)
        if axis == x.rank - 1:
            raise InvalidParamsError(
                "the last axis holds the real and imaginary parts", "use axis -2 or an earlier one"
            )
        if (n := x.shape[axis]) > _LONGEST:
            raise IncompatibleShapesError(f"axis {axis} has {n:,} elements", "fft takes up to 2^30")
        scale = round_to_f32(1 / max(n, 1)) if inverse else 1.0
        return [outputs[0].resolve((*x.shape[:-1], 2))], Transform(axis, n, inverse, scale)

    def lower(self, call: Call[Transform]) -> Program | None:
        params, out = call.params, call.output
        if not out.size or fourier.passes(params.length) is not None:
            return None
        axis, (first, second) = params.axis, params.halves()
        spectrum = out.with_shape((*out.shape[:axis], first.length, *out.shape[axis + 1 :]))
        there = Window(Call(self, call.inputs, (spectrum,), first), (Part(0),), (Part(2),))
        back = Window(Call(self, (spectrum,), (out,), second), (Part(2),), (Part(1),))
        return Program(((there,), (back,)), (spectrum,))

    def reference(self, call: Call[Transform], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        params, out = call.params, call.output
        if not out.size:
            return [np.empty(out.shape, np.float32)]
        if (program := self.lower(call)) is not None:
            for (half,) in program.phases:
                inputs = self.reference(half.call, inputs)
            return inputs
        given = np.moveaxis(inputs[0], (-1, params.axis), (0, -1))
        z = np.zeros((2, *given.shape[1:-1], params.length), np.float32)
        z[: len(given), ..., : given.shape[-1]] = given
        parts, (before, after) = slice(None, None, -1 if params.swapped else 1), params.factors()
        z = z[parts] if before is None else fourier.multiply(z[parts], before[:, : params.length])
        z = fourier.transform(z, fourier.twiddles(params.length))
        z = z if after is None else fourier.multiply(z, after[:, : params.length])
        z = z[parts, ..., : out.shape[params.axis]] * np.float32(params.scale)
        return [np.moveaxis(z, (0, -1), (-1, params.axis))]

    def ops(self, call: Call[Transform]) -> int:
        if (program := self.lower(call)) is not None:
            return sum(self.ops(half.call) for (half,) in program.phases)
        numbers = max(spec.size // spec.shape[-1] for spec in call.inputs + call.outputs)
        return 5 * numbers * call.params.length.bit_length()

    def table_bytes(self, call: Call[Transform]) -> int:
        n = call.params.length
        return 8 * n if fourier.passes(n) is not None else 40 * fourier.padded_length(n)

    def window_axes(self, call: Call[Transform]) -> Sequence[int]:
        return [axis for axis in range(call.output.rank - 1) if axis != call.params.axis]

    def window(self, call: Call[Transform], box: Box) -> Window:
        axis, everything = call.params.axis, whole(call.inputs[0].shape)
        return call.restrict(
            box, [(*replace_axis(box, axis, everything[axis])[:-1], everything[-1])]
        )

    def stack(self, call: Call[Transform], count: int, shared: Sequence[bool]) -> Call[Transform]:
        return call.stacked(count, replace(call.params, axis=call.params.axis + 1))

    def sample(self, draw: Sampler, types: Types) -> Request:
        n = draw.size(draw.budget // draw.choice((4, 4, 40, 100)))
        while draw.chance(0.97) and fourier.passes(n) is None:
            n -= 1
        lines = Sampler(draw.integer(0, 2**31), draw.budget // (2 * n)).shape(draw.integer(0, 3))
        axis = draw.choice((len(lines), draw.integer(0, len(lines))))
        shape = (*lines[:axis], n * draw.chance(0.98), *lines[axis:], draw.choice((1, 2)))
        x = draw.tensor(types.inputs[0], shape, tame=draw.chance(0.85))
        return Request({"x": x}, {"axis": axis, "inverse": draw.chance(0.4)})
