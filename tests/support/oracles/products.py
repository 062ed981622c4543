"""Matrix products and convolutions."""

from fractions import Fraction

import numpy as np

from support.oracles.base import Truth, clipped, float_sum, oracle, scale_of, steps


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
    return convolution_truth(draw, {"x": x, "weights": weights, "bias": bias}, terms, out)


def convolution_truth(draw, arguments, terms, out):
    """The request and its result, given each output's products along the last axis but one."""
    x, weights, bias = (arguments[name] for name in ("x", "weights", "bias"))
    total = terms.sum(-2) + steps(bias)
    if x.dtype.is_float:
        magnitude = abs(terms).sum(-2) + abs(steps(bias))
        return arguments, float_sum(total, magnitude, terms.shape[-2], "f32")
    if out == "s32":
        return arguments | {"out": out}, Truth(_wrapped_then_saturated(terms.sum(-2), steps(bias)))
    values = total * scale_of(x) * scale_of(weights)
    if out == "f32":  # the sum, the scales' product and the result are each rounded
        if_subnormal = abs(total) * Fraction(1, 2**149)
        return arguments | {"out": out}, Truth(values, abs(values) / 2**22 + if_subnormal)
    wanted = draw.spec(x.dtype, float(abs(values).max()) / draw.choice((1, 100, 1000)))
    # ACL's stage rounds twice, the first time to half a step at worst.
    return arguments | {"out": wanted}, Truth(clipped(values, wanted), scale_of(wanted) / 4)


def _wrapped_then_saturated(sums, bias):
    """What a caller asks for by naming s32."""
    return np.clip((sums + 2**31) % 2**32 - 2**31 + bias, -(2**31), 2**31 - 1)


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
