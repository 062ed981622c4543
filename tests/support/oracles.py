"""Extreme requests for every kernel, and their true results in exact arithmetic.

Nothing here uses a kernel's definition. An oracle takes a source of extreme values, the input
types, the output type if one has to be named, and any params that select a row of the type table.
"""

import functools
import math
import operator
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


def oracle(*kernels):
    def register(function):
        ORACLES.update({kernel: functools.partial(function, kernel) for kernel in kernels})
        return function

    return register


_BINARY = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": min,
    "maximum": max,
    "absolute_difference": lambda a, b: abs(a - b),
}


@oracle(*_BINARY)
def _binary(kernel, draw, types, out):
    a, b = draw.tensor(types[0], (5, 1)), draw.tensor(types[1], (19,))
    values = each(_BINARY[kernel], real(a), real(b))
    is_integer = not a.dtype.is_float and not a.dtype.is_quantized
    if is_integer and a.dtype is b.dtype and kernel in ("add", "subtract", "multiply"):
        values = clipped(values, a)
    return {"a": a, "b": b}, Truth(values)


@oracle("compare")
def _compare(kernel, draw, types, out):
    a, b = draw.tensor(types[0], (5, 1)), draw.tensor(types[1], (19,))
    op = draw.choice(("eq", "ne", "lt", "le", "gt", "ge"))
    # A quantized value is what dequantize makes of it: an f32.
    rounded = _nearest_f32 if a.dtype.is_quantized else (lambda v: v)
    holds = each(lambda x, y: 255 * getattr(operator, op)(rounded(x), rounded(y)), real(a), real(b))
    return {"a": a, "b": b, "op": op}, Truth(holds)


def _nearest_f32(value):
    fraction, exponent = math.frexp(value)
    return math.ldexp(round(fraction * 2**24), exponent - 24)


_FUNCTIONS = {
    "relu": lambda v: max(v, 0),
    "clamp": lambda v: v,
    "leaky_relu": lambda v: v if v > 0 else v / 100,
    "hard_sigmoid": lambda v: min(max(v / 5 + Fraction(1, 2), 0), 1),
    "hard_swish": lambda v: v * min(max(v + 3, 0), 6) / Fraction(6),
    "sigmoid": lambda v: Fraction(1 + math.tanh(v / 2)) / 2,
    "tanh": lambda v: Fraction(math.tanh(v)),
}


@oracle("activation")
def _activation(kernel, draw, types, out, function):
    x = draw.tensor(types[0], (37,))
    values = each(_FUNCTIONS[function], real(x))
    slack = 2 * F32_EPS * (abs(values) + function.startswith("hard"))
    if function in ("sigmoid", "tanh"):
        slack = Fraction(5e-7) + Fraction(2e-6) * abs(values)
        if x.dtype.is_quantized:
            values = np.minimum(values, 1 - Fraction(1, 256 if function == "sigmoid" else 128))
    return {"x": x, "function": function}, Truth(values, slack)


@oracle("softmax")
def _softmax(kernel, draw, types, out):
    x = draw.tensor(types[0], (2, draw.choice((1, 2, 19, 600))))
    scores = real(x)
    powers = each(lambda t: Fraction(math.exp(max(t, -200))), scores - scores.max(1, keepdims=True))
    values = powers / powers.sum(1, keepdims=True)
    slack = (x.shape[1] + 200) * F32_EPS * values + Fraction(1, 2**125)
    if x.dtype.is_quantized:
        values = np.minimum(values, Fraction(255, 256))
    return {"x": x}, Truth(values, slack)


@oracle("quantize")
def _quantize(kernel, draw, types, out):
    x, wanted = draw.tensor(types[0], (37,)), draw.spec(out)
    # ACL's requantization cancels in f32 two terms of about z times the ratio of the scales.
    cancelled = abs(x.zero_point) * min(scale_of(x), 256**out.itemsize * scale_of(wanted))
    return {"x": x, "out": wanted}, Truth(clipped(real(x), wanted), 2 * F32_EPS * cancelled)


@oracle("dequantize")
def _dequantize(kernel, draw, types, out):
    x = draw.tensor(types[0], (2, 19))
    return {"x": x}, Truth(real(x))


@oracle("cast")
def _cast(kernel, draw, types, out):
    x = draw.tensor(types[0], (37,))
    values = real(x) if out.is_float else clipped(each(math.trunc, real(x)), Spec(out))
    return {"x": x, "out": out}, Truth(values)


@oracle("reduce")
def _reduce(kernel, draw, types, out, op):
    count = draw.choice((1, 2, 3, 9)) if op == "prod" else draw.length(types[0])
    axis = draw.integer(0, 1)
    x = draw.tensor(types[0], (2, count) if axis else (count, 2))
    arguments, stored, scale = {"x": x, "op": op, "axis": axis}, steps(x), scale_of(x)
    if op == "prod":
        return arguments, _product(x, axis)
    if op in ("min", "max", "argmin", "argmax"):
        return arguments, Truth(getattr(stored, op)(axis) * (1 if "arg" in op else scale))
    terms = stored**2 if op == "sum_square" else stored
    total, divisor = terms.sum(axis) * scale, Fraction(count if op == "mean" else 1)
    if x.dtype.is_float:
        return arguments, float_sum(total, abs(terms).sum(axis), count, x.dtype, divisor)
    # A quantized total is rounded to f32 before it is scaled.
    return arguments, Truth(total / divisor, x.dtype.is_quantized * F32_EPS * abs(total / divisor))


def _product(x, axis):
    values = real(x).prod(axis)
    if not x.dtype.is_float and not x.dtype.is_quantized:
        return Truth(values)
    info, sizes = np.finfo(np.float64 if x.dtype == "f64" else np.float32), abs(real(x))
    eps, least, most = (Fraction(float(v)) for v in (info.eps, info.smallest_subnormal, info.max))
    # Any partial product may underflow, and the factors above 1 then magnify what it lost.
    largest = np.maximum(sizes, 1).prod(axis)
    slack = 2 * x.shape[axis] * (eps * abs(values) + least * largest)
    return Truth(values, slack, largest * (1 + 16 * eps) > most)


@oracle("top_k")
def _top_k(kernel, draw, types, out):
    x, largest = draw.tensor(types[0], (draw.choice((3, 19, 600)),)), draw.chance(0.5)
    values = real(x)
    best = sorted(range(len(values)), key=values.__getitem__, reverse=largest)[:3]
    return {"x": x, "k": 3, "largest": largest}, Truth(values[best]), Truth(np.array(best))


@oracle("gemm", "gemmlowp")
def _matrix_product(kernel, draw, types, out):
    depth = draw.length(types[0])
    a, b = draw.tensor(types[0], (1, depth)), draw.tensor(types[1], (depth, 2))
    bias = draw.tensor(types[2], (2,)) if draw.chance(0.5) else None
    addend = 0 if bias is None else steps(bias)
    arguments, total = {"a": a, "b": b, "bias": bias}, steps(a) @ steps(b) + addend
    if kernel == "gemmlowp":
        return arguments, Truth(total)
    return arguments, float_sum(total, abs(steps(a)) @ abs(steps(b)) + abs(addend), depth, "f32")


@oracle("conv2d", "depthwise_conv2d")
def _convolution(kernel, draw, types, out):
    """A filter of one row, at two positions, to two channels."""
    taps, is_dense = draw.length(types[0]), kernel == "conv2d"
    x = draw.tensor(types[0], (1, 1, taps + 1, 1 if is_dense else 2))
    shape = (2, 1, taps, 1) if is_dense else (1, taps, 2)
    weights, bias = draw.tensor(types[1], shape, 0 if is_dense else 2), draw.tensor(types[2], (2,))
    pixels, filters = steps(x)[0, 0], steps(weights)
    filters = filters[:, 0, :, 0].T if is_dense else filters[0]
    terms = np.stack([pixels[start : start + taps] * filters for start in (0, 1)])[None, None]
    arguments, total = {"x": x, "weights": weights, "bias": bias}, terms.sum(3) + steps(bias)
    if x.dtype.is_float:
        return arguments, float_sum(total, abs(terms).sum(3) + abs(steps(bias)), taps, "f32")
    values = total * scale_of(x) * scale_of(weights)
    wanted = draw.spec(x.dtype, float(abs(values).max()) / draw.choice((1, 100, 1000)))
    # ACL's stage rounds twice, the first time to half a step at worst.
    return arguments | {"out": wanted}, Truth(clipped(values, wanted), scale_of(wanted) / 4)


@oracle("gemmlowp_matrix_a_reduction", "gemmlowp_matrix_b_reduction")
def _stored_sums(kernel, draw, types, out):
    name, depth = kernel.split("_")[2], draw.length(types[0])
    matrix = draw.tensor(types[0], (2, depth) if name == "a" else (depth, 2))
    scalar = draw.choice((1, -255, 70_000, 2**31 - 1, -(2**31)))
    sums = matrix.numpy().astype(object).sum(int(name == "a"))
    return {name: matrix, "scalar": scalar}, Truth(sums * scalar)


@oracle("gemmlowp_offset_contribution")
def _offset_contribution(kernel, draw, types, out):
    mm, rows, columns = map(draw.tensor, types, [(2, 19), (2,), (19,)])
    k = draw.choice((0, 1, 40_000, 2**31 - 1))
    za, zb = (draw.choice((0, 1, -128, 255, 255, 2**31 - 1)) for _ in "ab")
    values = steps(mm) - za * steps(columns) - zb * steps(rows)[:, None] + k * za * zb
    inputs = {"mm": mm, "a_row_sums": rows, "b_col_sums": columns}
    return inputs | {"k": k, "a_zero_point": za, "b_zero_point": zb}, Truth(values)


@oracle("gemmlowp_output_stage")
def _output_stage(kernel, draw, types, out):
    x, bias, wanted = draw.tensor(types[0], (2, 19)), draw.tensor(types[1], (19,)), draw.spec(out)
    multiplier = draw.choice((1, 2**30, 2**31 - 1))
    shift = draw.choice((-40, -3, 0, 1, 24, 26, 31, 32, 56, 70))
    values = (steps(x) + steps(bias)) * multiplier * Fraction(2) ** (-31 - shift) * scale_of(wanted)
    arguments = {"x": x, "bias": bias, "multiplier": multiplier, "shift": shift, "out": wanted}
    return arguments, Truth(clipped(values, wanted), scale_of(wanted) / 4)  # it rounds twice


@oracle("integral_image")
def _integral_image(kernel, draw, types, out):
    x = draw.tensor(types[0], draw.choice([(1, 1), (19, 37), (2, 600), (600, 2)]))
    return {"x": x}, Truth(steps(x).cumsum(0).cumsum(1))


@oracle("concatenate", "depth_concatenate")
def _concatenate(kernel, draw, types, out):
    tensors = [draw.tensor(types[0], (1, 3, 19)) for _ in range(draw.integer(1, 3))]
    blocks = list(map(real, tensors))
    if kernel == "depth_concatenate":
        tensors.append(draw.tensor(types[0], (1, 1, 17)))
        blocks.append(_surround(real(tensors[-1])[0], 0)[None])
    return {"tensors": tensors}, Truth(np.concatenate(blocks))


def _surround(matrix, value):
    padded = np.full(np.add(matrix.shape, 2), value, object)
    padded[1:-1, 1:-1] = matrix
    return padded


@oracle("pool2d")
def _pool(kernel, draw, types, out, op):
    height = draw.choice((1, 2, 3, 19 if types[0].is_float else 300))
    x = draw.tensor(types[0], (height, height, 2))
    arguments, cells = {"x": x, "op": op}, steps(x).reshape(1, 1, -1, 2)
    if op == "max":
        return arguments, Truth(cells.max(2) * scale_of(x))
    if x.dtype.is_float:
        return arguments, float_sum(cells.sum(2), abs(cells).sum(2), height**2, "f32", height**2)
    return arguments, Truth(
        cells.sum(2) * scale_of(x) / Fraction(height**2), 256 * F32_EPS * scale_of(x)
    )


@oracle("resize")
def _resize(kernel, draw, types, out):
    old, new = ([draw.choice((1, 2, 14, 23)) for _ in "hw"] for _ in range(2))
    x, interpolation = draw.tensor(types[0], tuple(old)), draw.choice(("nearest", "bilinear"))
    rows, columns = map(_weights, old, new, [interpolation] * 2)
    # Bilinear weights come from positions in f32.
    slack = (interpolation == "bilinear") * (2 * sum(old) + 4) * F32_EPS
    largest = abs(real(x)).max() + (2**-124 if x.dtype.is_float else 256 * scale_of(x))
    truth = Truth(rows @ real(x) @ columns.T, slack * Fraction(largest))
    return {"x": x, "size": new, "interpolation": interpolation}, truth


def _weights(old, new, interpolation):
    matrix = np.zeros((new, old), object)
    for index, row in enumerate(matrix):
        centre = Fraction((2 * index + 1) * old, 2 * new)
        position = math.floor(centre) if interpolation == "nearest" else centre - Fraction(1, 2)
        first, weight = divmod(position, 1)
        row[max(first, 0)] += 1 - weight
        row[min(first + 1, old - 1)] += weight
    return matrix


_MOVES = {
    "transpose": ({}, np.transpose),
    "reshape": ({"shape": -1}, np.ravel),
    "slice": ({"step": -2}, lambda values: values[::-2, ::-2]),
}


@oracle(*_MOVES)
def _move(kernel, draw, types, out):
    x, (params, move) = draw.tensor(types[0], (3, 19)), _MOVES[kernel]
    return {"x": x, **params}, Truth(move(real(x)))


@oracle("pad")
def _pad(kernel, draw, types, out):
    x = draw.tensor(types[0], (3, 19))
    limit = real(draw.tensor(types[0], (1,))).item()
    value = draw.choice((0, real(x)[0, 0], real(x)[1, 1], limit, limit, draw.choice((-1, 1e39))))
    value = 0 if draw.is_tame else value if isinstance(value, int) else float(value)
    return {"x": x, "widths": 1, "value": value}, Truth(_surround(real(x), Fraction(value)))
