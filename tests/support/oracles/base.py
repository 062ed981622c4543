"""Extreme values, exact arithmetic on tensors, and the list of oracles."""

import functools
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from transom import Spec, Tensor
from transom.ops.sampling import Sampler

ORACLES = {}
F32_EPS = Fraction(1, 2**23)
_SCALES = (2.0**-126, 1e-30, 1e-19, 1e-6, 1e6, 1e19, 1e30, 3e38)


class Truth(NamedTuple):
    """One output's real values, as ints or Fractions."""

    values: Any
    slack: Any = 0
    """What rounding on the way may add to the output type's own."""
    overflows: Any = False
    """Where a partial float sum can become infinite, as IEEE arithmetic has it."""


class Extremes(Sampler):
    is_tame = False
    """Draw only small values and ordinary scales, which no kernel has a reason to refuse."""

    def scale(self):
        if not self.is_tame and self.chance(0.3):
            return self.choice(_SCALES)
        return super().scale(self.choice((0.02, 1)))

    def tensor(self, dtype, shape, axis=-1):
        """Finite values: all at one limit, at any limits, spread over the type, or small."""
        if dtype.is_float:
            info = np.finfo(dtype.dtype)
            edges = [info.max, info.max / 2, np.sqrt(info.max), info.tiny, info.smallest_subnormal]
            limits = np.array([0, *edges, *np.negative(edges)], dtype.dtype)
            exponents = self.random.integers(info.minexp, info.maxexp - 1, shape)
            spread = np.ldexp(self.random.uniform(-1, 1, shape), exponents)
            small = self.random.uniform(-4, 4, shape)
        else:
            low, high = dtype.bounds
            limits = np.array([low, high, low, high, 0, low + 1, high - 1], dtype.dtype)
            spread = self.random.integers(low, high, shape, dtype.dtype, endpoint=True)
            small = self.random.integers(max(low, -3), 4, shape)
        ways = np.full(shape, self.choice(limits[:4])), self.random.choice(limits, shape), spread
        values = np.asarray(small if self.is_tame else self.choice((*ways, small)), dtype.dtype)
        if dtype == "qsymm8_per_channel":
            return Tensor(values, dtype, [self.scale() for _ in range(shape[axis])], axis=axis)
        if dtype.is_quantized:
            return Tensor(values, dtype, self.scale(), self.zero_point(dtype))
        return Tensor(values, dtype)

    def spec(self, dtype, scale=None):
        if not dtype.is_quantized:
            return Spec(dtype)
        scale = min(max(scale or self.scale(), _SCALES[0]), _SCALES[-1])
        return Spec(dtype, None, scale, self.zero_point(dtype))

    def length(self, dtype):
        """Now and then one at which 32 bits overflow; of floats, one of several blocks."""
        longest = 600 if dtype.is_float else 70_000
        return longest if self.chance(0.12) else self.choice((1, 2, 3, 19))


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def steps(tensor):
    """The stored values less the zero point, as ints or Fractions."""
    stored = tensor.numpy().astype(object)
    return each(Fraction, stored) if tensor.dtype.is_float else stored - tensor.zero_point


def scale_of(tensor):
    """One, or an array that broadcasts along the last axis."""
    return 1 if tensor.scale is None else each(Fraction, np.array(tensor.scale, object))[()]


def real(tensor):
    return np.asarray(steps(tensor) * scale_of(tensor), object)


def clipped(values, out):
    low, high = ((q - out.zero_point) * scale_of(out) for q in out.dtype.bounds)
    return each(lambda value: min(max(value, low), high), values)


def float_sum(total, magnitude, terms, dtype, divisor=1):
    """A sum, given that of its terms' magnitudes. f16 is summed in f32."""
    info = np.finfo(np.float64 if dtype == "f64" else np.float32)
    eps, least, most = (Fraction(float(v)) for v in (info.eps, info.smallest_subnormal, info.max))
    error = (terms + 2) * (eps * magnitude + least)
    return Truth(total / divisor, error / divisor + least, magnitude + error > most)


def surround(matrix, value):
    padded = np.full(np.add(matrix.shape, 2), value, object)
    padded[1:-1, 1:-1] = matrix
    return padded


def oracle(*kernels):
    def register(function):
        ORACLES.update({kernel: functools.partial(function, kernel) for kernel in kernels})
        return function

    return register
