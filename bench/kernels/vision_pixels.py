"""The vision kernels that work pixel by pixel, on a photograph, beside OpenCV."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import FRAME_4K, FRAME_1080P, Shape, Subject, empty, label
from bench.kernels.photos import photo
from bench.peers import Array, opencv

_CONVERSIONS = {
    ("nv12", "rgb"): "YUV2RGB_NV12",
    ("iyuv", "bgra"): "YUV2BGRA_I420",
    ("yuyv", "rgb"): "YUV2RGB_YUYV",
    ("rgb", "gray"): "RGB2GRAY",
    ("rgb", "bgr"): "RGB2BGR",
    ("rgb", "iyuv"): "RGB2YUV_I420",
    ("rgb", "nv12"): "RGB2YUV_I420",
}


def cases() -> Iterator[Case]:
    set_ups: dict[str, Callable[[Shape], Match]] = {
        "add_weighted rgb": add_weighted,
        "polar": polar,
        "threshold gray": threshold,
        "lookup gray": partial(lookup, 1),
        "lookup rgb by column": partial(lookup, 3),
        "histogram gray": histogram,
        "equalize_histogram gray": equalize,
        **{f"convert_color {a} to {b}": partial(convert_color, a, b) for a, b in _CONVERSIONS},
    }
    for name, set_up in set_ups.items():
        for size in (FRAME_1080P, FRAME_4K):
            yield Case(f"{name} {label(size)}", partial(set_up, size))


def add_weighted(size: Shape) -> Match:
    a, b = photo(size), photo(size)
    b[...] = a[:, ::-1]
    subject = Subject("add_weighted", a, b, alpha=0.7, beta=0.3)
    out = subject.output()
    return subject.against({"OpenCV": lambda: opencv().addWeighted(a, 0.7, b, 0.3, 0, out)})


def polar(size: Shape) -> Match:
    cv2, gray = opencv(), photo(size, 1)
    gradients = [cv2.Sobel(gray, cv2.CV_16S, dx, 1 - dx) for dx in (1, 0)]
    floats, results = [each.astype(np.float32) for each in gradients], empty((2, *size), "f4")
    expected = np.stack(transom.polar(*gradients, backend="reference"))

    def as_integers(pair: Any) -> Array:
        """Where rounding has tipped a phase across 0, it is moved back by a turn."""
        lengths, phases = np.rint(pair[0]), np.rint(pair[1] * 256 / math.tau)
        return np.stack([lengths, phases - 256 * np.rint((phases - expected[1]) / 256)])

    ours = Timed(lambda: transom.polar(*gradients, backend="cpu"), np.stack)
    peer = Timed(lambda: cv2.cartToPolar(*floats, *results), as_integers, atol=1)
    note = "OpenCV takes and gives f32, and is allowed one step"
    return Match(ours, {"OpenCV": peer}, expected, 7 * gray.size, note=note)


def threshold(size: Shape) -> Match:
    cv2, x = opencv(), photo(size, 1)
    subject = Subject("threshold", x, threshold=100)
    out = subject.output()
    return subject.against(
        {"OpenCV": lambda: cv2.threshold(x, 100, 255, cv2.THRESH_BINARY, out)[1]}
    )


def lookup(channels: int, size: Shape) -> Match:
    x, gammas = photo(size, channels), np.array([0.45, 0.5, 0.55][:channels])
    table = np.rint(255 * np.linspace(0, 1, 256)[:, None] ** gammas).astype(np.uint8)
    subject = Subject("lookup", x, table.squeeze())
    out = subject.output()
    return subject.against({"OpenCV": lambda: opencv().LUT(x, table[None], out)})


def histogram(size: Shape) -> Match:
    x = photo(size, 1)
    peer = Timed(lambda: opencv().calcHist([x], [0], None, [256], [0, 256]), np.ravel)
    return Subject("histogram", x).against({"OpenCV": peer}, fresh=True)


def equalize(size: Shape) -> Match:
    x = photo(size, 1)
    subject = Subject("equalize_histogram", x)
    out = subject.output()
    return subject.against({"OpenCV": lambda: opencv().equalizeHist(x, out)})


def convert_color(source: str, target: str, size: Shape) -> Match:
    cv2, x = opencv(), photo(size)
    if source != "rgb":
        frame = (
            cv2.cvtColor(x, cv2.COLOR_RGB2YUV_YUYV)
            if source == "yuyv"
            else transom.convert_color(x, source="rgb", target=source).numpy()
        )
        x = empty(frame.shape, np.uint8)
        x[...] = frame
    subject = Subject("convert_color", x, source=source, target=target)
    out, code = subject.output(), getattr(cv2, f"COLOR_{_CONVERSIONS[source, target]}")
    call = partial(cv2.cvtColor, x, code, out)
    if target != "nv12":
        return subject.against({"OpenCV": call})

    def interleaved(planes: Array) -> Array:
        luma, chroma = np.split(planes, [size[0]])
        return np.vstack([luma, chroma.reshape(2, -1).T.reshape(chroma.shape)])

    note = "OpenCV does not write NV12, so it is timed for the same values as I420"
    return subject.against({"OpenCV": Timed(call, interleaved)}, note=note)
