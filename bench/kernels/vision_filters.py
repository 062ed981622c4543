"""filter2d, blur, sobel and rank_filter on a photograph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, Subject, label
from bench.kernels.photos import FRAME_4K, FRAME_1080P, photo
from bench.peers import Array, opencv

_UNSHARP = np.outer([1, 4, 6, 4, 1], [-1, -4, -6, -4, -1]).astype(np.int32)
_UNSHARP[2, 2] += 512
_SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.int32)


def _match(subject: Subject, peer: Callable[..., Any], *arguments: Any, **named: Any) -> Match:
    """Floats differ by their order of summation; integers must be equal."""
    atol = subject.rounding if subject.expected.dtype.kind == "f" else 0
    call = partial(peer, *arguments, dst=subject.output(), **named)
    return subject.against({"opencv": Timed(call, atol=atol)})


def gaussian(size: int, x: Array) -> Match:
    return _match(Subject("blur", x, size=size), opencv().GaussianBlur, x, (size, size), 0)


def box(size: int, x: Array) -> Match:
    return _match(Subject("blur", x, kind="box", size=size), opencv().blur, x, (size, size))


def pyramid_level(x: Array) -> Match:
    return _match(Subject("blur", x, size=5, stride=2), opencv().pyrDown, x)


def sobel(size: int, x: Array) -> Match:
    cv2 = opencv()
    depth = cv2.CV_16S if x.dtype == np.uint8 else -1
    return _match(Subject("sobel", x, dx=1, size=size), cv2.Sobel, x, depth, 1, 0, ksize=size)


def filter2d(weights: Array, x: Array) -> Match:
    divisor = int(weights.sum())
    subject = Subject("filter2d", x, weights, divisor=divisor, out="u8")
    return _match(subject, opencv().filter2D, x, -1, (weights / divisor).astype(np.float32))


def median(size: int, x: Array) -> Match:
    return _match(Subject("rank_filter", x, op="median", size=size), opencv().medianBlur, x, size)


def dilate(size: int, x: Array) -> Match:
    subject = Subject("rank_filter", x, op="max", size=size)
    return _match(subject, opencv().dilate, x, np.ones((size, size), np.uint8))


def erode_by_disk(size: int, x: Array) -> Match:
    cv2 = opencv()
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
    return _match(Subject("rank_filter", x, disk, op="min"), cv2.erode, x, disk)


_GRAY, _RGB, _RGB_4K = (FRAME_1080P, 1, "u8"), (FRAME_1080P, 3, "u8"), (FRAME_4K, 3, "u8")
_GRAY_4K, _FLOATS = (FRAME_4K, 1, "u8"), (FRAME_1080P, 1, "f32")
_CASES: dict[str, tuple[Any, ...]] = {
    "blur gaussian 3": (partial(gaussian, 3), _GRAY),
    "blur gaussian 5": (partial(gaussian, 5), _GRAY, _RGB_4K, _FLOATS),
    "blur gaussian 21": (partial(gaussian, 21), _RGB),
    "blur box 3": (partial(box, 3), _RGB),
    "blur box 31": (partial(box, 31), _GRAY, _RGB_4K, _FLOATS),
    "blur pyramid level": (pyramid_level, _GRAY, _RGB),
    "sobel 3": (partial(sobel, 3), _GRAY, _GRAY_4K),
    "filter2d 3x3": (partial(filter2d, _SHARPEN), _RGB),
    "filter2d 5x5": (partial(filter2d, _UNSHARP), _GRAY, _RGB_4K),
    "rank_filter median 3": (partial(median, 3), _GRAY),
    "rank_filter median 5": (partial(median, 5), _GRAY, _RGB_4K),
    "rank_filter median 21": (partial(median, 21), _GRAY),
    "rank_filter dilate 3": (partial(dilate, 3), _GRAY),
    "rank_filter dilate 15": (partial(dilate, 15), _GRAY, _RGB_4K),
    "rank_filter erode disk 15": (partial(erode_by_disk, 15), _GRAY),
}


def _on_photo(match: Callable[[Array], Match], size: Shape, channels: int, dtype: str) -> Match:
    pixels = photo(size, channels)
    return match(pixels if dtype == "u8" else pixels.astype(np.float32))


def cases() -> Iterator[Case]:
    for name, (match, *pictures) in _CASES.items():
        for size, channels, dtype in pictures:
            set_up = partial(_on_photo, match, size, channels, dtype)
            yield Case(f"{name} {dtype} {label((*size, channels))}", set_up)
