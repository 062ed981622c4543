"""Fourier transforms. A last axis of 2 holds complex numbers, and one of 1 real ones."""

from __future__ import annotations

import numpy as np

from transom.errors import UnsupportedModelError
from transom.graph.onnx.footprints import Slide
from transom.graph.onnx.model import Operator
from transom.graph.onnx.terms import Term, composed, compute, concatenate, where
from transom.graph.sizes import Size, maximum


@composed("DFT", (1, 3), widens=True, axis=int, inverse=0, onesided=0)
def dft(operator: Operator, x: Term, length: Term | None = None, given: Term | None = None) -> Term:
    attributes = operator.attributes
    axis = attributes["axis"] if given is None else given.constant("its axis").item()
    axis = x.axis((1 if operator.opset < 20 else -2) if axis is None else axis)
    inverse, onesided = bool(attributes["inverse"]), bool(attributes["onesided"])
    if not (inverse and onesided):
        count = x.shape[axis] if length is None else _count(length)
        return _transformed(_fitted(x, axis, count), axis, inverse, onesided)
    count = 2 * (x.shape[axis] - 1) if length is None else _count(length)
    half = _fitted(x, axis, count // 2 + 1)
    conjugates = half.cut(axis, 1, (count + 1) // 2).cut(axis, None, None, -1) * np.array([1, -1])
    return _transformed(concatenate([half, conjugates], axis), axis, True, False)[..., :1]


@composed("STFT", (2, 4), widens=True, onesided=1)
def stft(
    operator: Operator, x: Term, step: Term, window: Term | None = None, length: Term | None = None
) -> Term:
    if length is not None:
        taps = _count(length)
    elif window is not None:
        taps = window.shape[0]
    else:
        raise UnsupportedModelError("it needs a window or a frame length")
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch exports a real signal
    slide = Slide(x.shape[1], taps, step.constant("its step").item())
    frames = x.take(slide.places(x).moveaxis(1, 0), 1)
    frames = frames if window is None else frames * window[:, None]
    return _transformed(frames, 2, False, bool(operator.attributes["onesided"]))


def _count(length: Term) -> Size:
    [count] = length.context.sizes(length.operand, "its length")
    return count


def _fitted(x: Term, axis: int, count: Size) -> Term:
    """Cut to a length, or filled up to it with zeros."""
    if count == x.shape[axis]:
        return x
    widths = [(0, maximum(count - n, 0) if i == axis else 0) for i, n in enumerate(x.shape)]
    return x.pad(widths).cut(axis, None, count)


def _transformed(x: Term, axis: int, inverse: bool, onesided: bool) -> Term:
    result = compute("fft", x, axis=axis, inverse=inverse)
    if x.shape[-1] == 1:  # the first and the middle frequency of a real signal are exactly real
        is_real = (x.arange(x.shape[axis]) * 2 % x.shape[axis]).equals(0).along(axis, x.ndim)
        result = where(is_real & np.array([False, True]), 0, result)
    return result.cut(axis, None, x.shape[axis] // 2 + 1) if onesided else result
