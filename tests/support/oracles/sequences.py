"""Fourier transforms and recurrences."""

import math
from fractions import Fraction

import numpy as np

from support.oracles.base import F32_EPS, Truth, each, oracle, steps
from transom import Tensor


@oracle("fft")
def _fft(kernel, draw, types, out):
    n, inverse = draw.choice((1, 2, 7, 11, 60, 257)), draw.chance(0.5)
    x = draw.tensor(types[0], (n, draw.choice((1, 2))))
    parts = x.numpy().astype(np.float64)
    angles = (2j if inverse else -2j) * np.pi * (np.outer(range(n), range(n)) % n) / n
    sums = np.exp(angles) @ (parts @ [1, 1j][: x.shape[1]]) / (n if inverse else 1)
    size = Fraction(np.abs(parts).sum())
    slack = 4 * F32_EPS * Fraction(math.log2(n) + 4) * size / (n if inverse else 1)
    values = each(Fraction, np.stack([sums.real, sums.imag], axis=-1))
    truth = Truth(values, slack + Fraction(8 * n, 2**149), 8 * size > 2**128)
    return {"x": x, "inverse": inverse}, truth


def sigmoid(z):
    return 0.5 + 0.5 * np.tanh(z / 2)


def unroll(step, x, states, lengths, reverse):
    """Takes each row through `step(x, *states)`. The outputs, and the last of each state."""
    out, states = np.zeros((*x.shape[:2], states[0].shape[1])), [s.astype(float) for s in states]
    for row, length in enumerate(lengths):
        for t in range(length)[:: -1 if reverse else 1]:
            for state, new in zip(states, step(x[t, row], *(s[row] for s in states)), strict=True):
                state[row] = new
            out[t, row] = states[0][row]
    return [out, *states]


@oracle("rnn", "gru", "lstm")
def _recurrence(kernel, draw, types, out):
    """The biases are extreme. Extreme weights would cancel, and leave no bound on a result."""
    units, rows = 3, 3 * {"rnn": 1, "gru": 3, "lstm": 4}[kernel]
    shapes = {"x": (4, 2, 5), "weights": (rows, 5), "recurrent": (rows, units), "h0": (2, units)}
    shapes |= {"c0": (2, units)} if kernel == "lstm" else {}
    arguments = {
        k: Tensor(draw.random.uniform(-1, 1, v).astype(types[0].dtype)) for k, v in shapes.items()
    }
    arguments["bias"] = draw.tensor(types[0], (rows,))
    x, weights, recurrent, *states, bias = (v.numpy().astype(float) for v in arguments.values())

    def step(x, h, c=None):
        a, b = (weights @ x + bias).reshape(-1, units), (recurrent @ h).reshape(-1, units)
        z = a + b
        if kernel == "rnn":
            return [np.tanh(z[0])]
        if kernel == "gru":
            return [sigmoid(-z[1]) * np.tanh(a[2] + sigmoid(z[0]) * b[2]) + sigmoid(z[1]) * h]
        c = sigmoid(z[1]) * c + sigmoid(z[0]) * np.tanh(z[2])
        return [sigmoid(z[3]) * np.tanh(c), c]

    lengths, reverse = [4, draw.integer(0, 4)], draw.chance(0.5)
    results = unroll(step, x, states, lengths, reverse)
    truths = (Truth(each(Fraction, values), Fraction(1, 10**5)) for values in results)
    return {**arguments, "lengths": Tensor(lengths, "s32"), "reverse": reverse}, *truths


def stage(value, factor):
    """ACL's two roundings, saturated to 16 bits."""
    fraction, exponent = math.frexp(min(factor, 2.0**40))
    value = ((value << max(exponent, 0)) * int(fraction * 2**31) + 2**30) >> 31
    size = int(Fraction(abs(value), 2 ** max(-exponent, 0)) + Fraction(1, 2))
    return min(size, 32767) if value > 0 else max(-size, -32768)


@oracle("lstm_quantized")
def _lstm_quantized(kernel, draw, types, out):
    """Its true result is the integer arithmetic's."""
    units, cell_scale, is_unsigned = 3, 2.0 ** -draw.integer(8, 15), types[0] == "qasymm8"
    shapes = [(3, 2, 5), (12, 5), (12, units), (12,), (2, units), (2, units)]
    x, weights, recurrent, bias, h0, c0 = map(draw.tensor, types, shapes, [0] * 6)
    c0 = Tensor(c0, scale=cell_scale)
    if draw.chance(0.7):  # most products of two extreme scales are refused
        weights, recurrent = (
            Tensor(w, scale=np.minimum(w.scale, 0.01).tolist()) for w in (weights, recurrent)
        )
    if is_unsigned:
        h0 = Tensor(h0, scale=x.scale, zero_point=x.zero_point)
        recurrent = Tensor(recurrent, scale=weights.scale, zero_point=weights.zero_point)
    with np.errstate(all="ignore"):
        of_x, of_h = (
            a.spec.scales * b.spec.scales * 4096 for a, b in ((x, weights), (h0, recurrent))
        )
        of_m = np.float32(2**-30) / h0.spec.scales

    def squash(function, values, scale):
        return each(int, np.minimum(np.rint(32768 * function(values.astype(float) * scale)), 32767))

    def step(x, h, c):
        a, b = steps(weights) @ x + steps(bias), steps(recurrent) @ each(int, h)
        z = each(stage, a + b, of_x) if is_unsigned else each(stage, a, of_x) + each(stage, b, of_h)
        z = z.clip(-32768, 32767).reshape(4, units)
        (i, f, o), g = squash(sigmoid, z[[0, 1, 3]], 2**-12), squash(np.tanh, z[2], 2**-12)
        c = np.rint((f * c / 2**15).astype(float)) + np.rint(
            (i * g / 2**30 / cell_scale).astype(float)
        )
        c = c.clip(-32768, 32767)
        h = each(stage, o * squash(np.tanh, c, cell_scale), of_m)
        return [h.clip(*np.subtract(h0.dtype.bounds, h0.zero_point)), c]

    lengths = [3, draw.integer(0, 3)]
    results = unroll(step, steps(x), [steps(h0), steps(c0)], lengths, False)
    scales = h0.scale, h0.scale, cell_scale
    truths = (Truth(each(Fraction, v) * Fraction(s)) for v, s in zip(results, scales, strict=True))
    tensors = {"x": x, "weights": weights, "recurrent": recurrent, "bias": bias, "h0": h0, "c0": c0}
    return {**tensors, "lengths": Tensor(lengths, "s32")}, *truths
