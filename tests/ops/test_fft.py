"""The Fourier transform against NumPy's in f64, and its ways of filling the lanes."""

import numpy as np
import pytest

import transom
from support.backends import TARGETS, backend_of, run_on
from transom.core.request import Request
from transom.ops.linalg import fourier

pytestmark = pytest.mark.filterwarnings("error")
EVERY_TARGET = [target for target in TARGETS if target != "gles"]


def signal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def fft(target, x, **params):
    return run_on(target, "fft", Request({"x": transom.Tensor(x)}, params))[0]


def assert_accurate(x, out, inverse=False):
    numbers = x.astype(float) @ [1, 1j][: x.shape[-1]]
    exact = (np.fft.ifft if inverse else np.fft.fft)(numbers)
    assert np.linalg.norm(out.numpy() @ [1, 1j] - exact) <= 4e-7 * np.linalg.norm(exact)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_every_short_length(target):
    for n in range(1, 65):
        x, inverse = signal(17, n, 1 + n // 2 % 2), n % 3 == 0
        assert_accurate(x, fft(target, x, inverse=inverse), inverse)


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("n", [256, 343, 400, 1009, 4410, 8191, 3**9, 1 << 16])
def test_a_line_has_the_same_bits_alone_and_among_others(target, n):
    x = signal(n, 9, 2)
    together = fft(target, x, axis=0, inverse=n % 2)
    alone = fft(target, x[:, 4].copy(), inverse=n % 2)
    assert_accurate(x[:, 4], alone, n % 2)
    assert alone.numpy().tobytes() == together.numpy()[:, 4].tobytes()
    assert alone.numpy().tobytes() == fft("reference", x[:, 4], inverse=n % 2).numpy().tobytes()
    if backend_of(target) == "cpu":
        assert "folded" in alone.info.implementation
        assert "folded" not in together.info.implementation


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("n", [60, 101, 5000])
def test_real_values_give_the_bits_of_complex_ones(target, n):
    x = signal(19, n, 1)
    padded = np.concatenate([x, np.zeros_like(x)], axis=-1)
    assert fft(target, x).numpy().tobytes() == fft(target, padded).numpy().tobytes()


def test_a_large_prime_is_as_accurate():
    n = 262_147
    x = np.zeros((n, 1), np.float32)
    x[1] = 1
    assert_accurate(x, fft("cpu", x))


def test_the_twiddles_are_the_nearest_floats():
    *_, (radix, done, start) = fourier.passes(n := 4 * 3 * 5 * 7 * 7)
    turns = np.outer(range(1, radix), range(done)).ravel() / n
    exact = np.stack([np.cos(2 * np.pi * turns), -np.sin(2 * np.pi * turns)])
    exact[abs(exact) < 1e-15] = 0
    table = fourier.twiddles(n)[:, start + radix :][:, : len(turns)]
    assert np.array_equal(table, exact.astype(np.float32))


@pytest.mark.parametrize(
    ("shape", "params", "cause"),
    [
        ((8,), {}, "last axis of 1"),
        ((8, 3), {}, "last axis of 1"),
        ((8, 2), {"axis": -1}, "axis -2"),
    ],
)
def test_a_wrong_layout_is_explained(shape, params, cause):
    assert cause in transom.validate("fft", transom.Spec("f32", shape), **params).error.hint
