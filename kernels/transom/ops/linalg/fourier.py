"""The one factorisation and order of operations of a Fourier transform, and its tables.

A complex array here has its real and imaginary parts along the first axis. NumPy's own complex
product may fuse, and its sine comes from the platform, so neither is used.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from transom.core.cache import Memo
from transom.core.dtypes import HostArray
from transom.core.stopping import checkpoint

_RADICES = (4, 2, 3, 5, 7)
_SLACK = 16
"""Zeros at the end of a table, so that a whole vector can be read from any entry."""
_PIECE = 1 << 13
_TABLES = Memo()


class Pass(NamedTuple):
    """Joins `radix` transforms of length `done` into one."""

    radix: int
    done: int
    start: int
    """Where it starts in `twiddles`: the roots of `radix`, then [radix - 1, done] factors."""


@functools.lru_cache(maxsize=256)
def passes(length: int) -> tuple[Pass, ...] | None:
    """None for a length with a prime factor above 7."""
    found, done, start = [], 1, 0
    for radix in _RADICES:
        while length and length % (done * radix) == 0:
            found.append(Pass(radix, done, start))
            done, start = done * radix, start + radix + (radix - 1) * done
    return tuple(found) if done == length else None


def padded_length(n: int) -> int:
    """The length of Bluestein's convolution: the least 1, 3 or 5 times 2^k that holds it."""
    return min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5))


def twiddles(length: int) -> HostArray:
    return _TABLES.get(("twiddles", length), lambda: _twiddles(length, np.float32))


def chirp(n: int, *, conjugate: bool = False) -> HostArray:
    """exp(-pi i j^2 / n) for j < n, and then zeros up to the padded length."""

    def make() -> HostArray:
        table = np.zeros((2, padded_length(n) + _SLACK), np.float32)
        _fill_roots(table[:, :n], np.arange(n) ** 2 * (-1 if conjugate else 1), 2 * n)
        return table

    return _TABLES.get(("chirp", n, conjugate), make)


def chirp_spectrum(n: int) -> HostArray:
    """The transform of the conjugate chirp, mirrored about 0, over its length. Computed in f64."""

    def make() -> HostArray:
        length = padded_length(n)
        mirrored = np.zeros((2, length))
        _fill_roots(mirrored[:, :n], -(np.arange(n) ** 2), 2 * n)
        mirrored[:, :-n:-1] = mirrored[:, 1:n]
        spectrum = transform(mirrored, _twiddles(length, np.float64)) / length
        return np.pad(spectrum.astype(np.float32), [(0, 0), (0, _SLACK)])

    return _TABLES.get(("spectrum", n), make)


def multiply(z: HostArray, w: HostArray) -> HostArray:
    return np.stack([z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]])


def transform(z: HostArray, table: HostArray) -> HostArray:
    """The forward transform along the last axis, by decimation in time."""
    *lines, length = z.shape
    for radix, done, start in passes(length) or ():
        checkpoint()
        terms = list(np.moveaxis(z.reshape(*lines, radix, -1, done), -3, 0))
        if done > 1:
            factors = table[:, start + radix :][:, : (radix - 1) * done].reshape(2, -1, done)
            terms[1:] = map(multiply, terms[1:], factors.swapaxes(0, 1))
        z = np.stack(_butterfly(terms, table[:, start : start + radix]), axis=-2)
    return z.reshape(*lines, length)


def _butterfly(v: list[HostArray], roots: HostArray) -> list[HostArray]:
    radix = len(v)
    if radix == 2:
        return [v[0] + v[1], v[0] - v[1]]
    if radix == 4:
        even, odd = v[0] + v[2], v[1] + v[3]
        last, second = _plus_and_minus_i(v[0] - v[2], v[1] - v[3])
        return [even + odd, second, even - odd, last]
    pairs = range(1, radix // 2 + 1)
    results = [sum((v[j] + v[-j] for j in pairs), v[0])] * radix
    for p in pairs:
        cosines = sum(((v[j] + v[-j]) * roots[0, j * p % radix] for j in pairs), v[0])
        first, *sines = ((v[j] - v[-j]) * roots[1, j * p % radix] for j in pairs)
        results[p], results[-p] = _plus_and_minus_i(cosines, sum(sines, first))
    return results


def _plus_and_minus_i(a: HostArray, b: HostArray) -> tuple[HostArray, HostArray]:
    """a + i b and a - i b."""
    return np.stack([a[0] - b[1], a[1] + b[0]]), np.stack([a[0] + b[1], a[1] - b[0]])


def _twiddles(length: int, dtype: type[np.floating[Any]]) -> HostArray:
    steps = passes(length) or ()
    table = np.zeros((2, length - 1 + sum(each.radix for each in steps) + _SLACK), dtype)
    for radix, done, start in steps:
        _fill_roots(table[:, start:], np.arange(radix), radix)
        powers = np.outer(np.arange(1, radix), np.arange(done)).ravel()
        _fill_roots(table[:, start + radix :], powers, radix * done)
    return table


def _fill_roots(table: HostArray, powers: HostArray, n: int) -> None:
    """Starts the table with exp(-2 pi i powers / n)."""
    for first in range(0, len(powers), _PIECE):
        checkpoint()
        piece = -powers[first : first + _PIECE] % n
        quadrants = (8 * piece + n) // (2 * n)
        angles = (4 * piece - quadrants * n) / n * (math.pi / 2)  # at most pi / 4 in size
        cos, sin = _taylor(angles, 0), angles * _taylor(angles, 1)
        turned = [cos, 0 - sin, 0 - cos, sin]
        table[:, first : first + len(piece)] = [
            np.choose((quadrants - part) % 4, turned) for part in (0, 1)
        ]


def _taylor(x: HostArray, odd: int) -> HostArray:
    """cos x, or sin x / x."""
    total, square = np.zeros_like(x), x * x
    for power in range(8, -1, -1):
        total = 1 / math.factorial(2 * power + odd) - total * square
    return total
