"""Edges, corners, descriptors and tracking, on a photograph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, Subject, empty, label
from bench.kernels.photos import FRAME_4K, FRAME_1080P, photo
from bench.peers import Array, opencv

_CORNERS, _SPACING, _QUALITY = 1000, 10, 1e-4


def cases() -> Iterator[Case]:
    for size in (FRAME_1080P, FRAME_4K):
        matches: dict[str, Callable[[Shape], Match]] = {
            "canny": canny,
            "canny l2 size=5": partial(canny, side=5, norm="l2", low=600),
            "fast_score to corners": fast_corners,
            "harris_score": harris,
            "suppress_non_maxima u8": partial(suppress, transom.fast_score),
            "suppress_non_maxima f32": partial(suppress, transom.harris_score),
            "find_points raster": edge_points,
            "find_points strongest Harris corners": harris_corners,
            "hog": hog,
            f"optical_flow {_CORNERS} points": flow,
        }
        for name, match in matches.items():
            yield Case(f"{name} {label(size)}", partial(match, size))


def canny(size: Shape, side: int = 3, norm: str = "l1", low: int = 50) -> Match:
    x = photo(size, 1)
    subject = Subject("canny", x, low=low, high=3 * low, size=side, norm=norm)
    peer = partial(opencv().Canny, x, low, 3 * low, subject.output(), side, norm == "l2")
    return subject.against({"opencv": peer})


def fast_corners(size: Shape) -> Match:
    x, cv2, threshold = photo(size, 1), opencv(), 20
    detector = cv2.FastFeatureDetector_create(threshold)
    count = len(detector.detect(x))

    def corners(build: Any, image: Any) -> Any:
        peaks = build.suppress_non_maxima(build.fast_score(image, threshold=threshold))
        return build.find_points(peaks, limit=count)[0]

    peer = Timed(partial(detector.detect, x), cv2.KeyPoint_convert)
    note = (
        "OpenCV gives no scores alone, so transom also runs suppress_non_maxima and find_points; "
        f"OpenCV's time includes making {count:,} KeyPoint objects"
    )
    return _graph_against(corners, x, peer, note)


def harris(size: Shape) -> Match:
    x = photo(size, 1)
    subject = Subject("harris_score", x)
    peer = partial(opencv().cornerHarris, x, 3, 3, 0.04, subject.output())
    return subject.against({"opencv": Timed(peer, atol=1e-5 * subject.expected.max())})


def suppress(score: Callable[[Array], Any], size: Shape) -> Match:
    x, cv2 = empty(size, score(np.uint8([[0]])).numpy().dtype), opencv()
    x[...] = np.maximum(score(photo(size, 1)), 0)
    subject = Subject("suppress_non_maxima", x, ties="all")
    highest, stays, out = subject.output(), subject.output(np.uint8), subject.output()

    def peer() -> Any:
        cv2.compare(x, cv2.dilate(x, None, highest), cv2.CMP_EQ, stays)
        return cv2.copyTo(x, stays, out)

    note = "OpenCV dilates, compares and copies by the mask; it is spared clearing its output"
    return subject.against({"opencv": peer}, note=note)


def edge_points(size: Shape) -> Match:
    edges, cv2 = np.asarray(transom.canny(photo(size, 1), low=50, high=150)), opencv()
    find = partial(transom.find_points, edges, limit=np.count_nonzero(edges))
    peer = Timed(partial(cv2.findNonZero, edges), lambda points: points.reshape(-1, 2))
    ours, expected = Timed(lambda: find(backend="cpu")[0]), find(backend="reference")[0]
    note = f"the {len(expected):,} pixels of Canny's edges; transom lists their values too"
    return Match(ours, {"opencv": peer}, expected, edges.nbytes, note=note)


def harris_corners(size: Shape) -> Match:
    x = photo(size, 1)
    threshold = _QUALITY * float(np.max(transom.harris_score(x).numpy()))

    def corners(build: Any, image: Any) -> Any:
        scores = build.harris_score(image)
        peaks = build.suppress_non_maxima(scores, ties="all", margin=1)
        order = {"order": "strongest", "min_distance": _SPACING}
        return build.find_points(peaks, limit=_CORNERS, threshold=threshold, **order)[0]

    find = partial(opencv().goodFeaturesToTrack, x, _CORNERS, _QUALITY, _SPACING)
    peer = Timed(partial(find, useHarrisDetector=True), lambda points: points.reshape(-1, 2))
    note = (
        "harris_score, suppress_non_maxima and find_points against goodFeaturesToTrack, "
        "which also finds the highest score to set its threshold"
    )
    return _graph_against(corners, x, peer, note)


def hog(size: Shape) -> Match:
    x, cv2 = photo(size, 1), opencv()
    subject, (gx, gy, lengths, angles) = Subject("hog", x), (empty(size, "f4") for _ in range(4))

    def gradients() -> None:
        cv2.Sobel(x, cv2.CV_32F, 1, 0, gx, 1)
        cv2.Sobel(x, cv2.CV_32F, 0, 1, gy, 1)
        cv2.cartToPolar(gx, gy, lengths, angles)

    if not hasattr(cv2, "HOGDescriptor"):
        note = (
            "this OpenCV has no HOGDescriptor, so it does only the first half: Sobel and "
            "cartToPolar, with no histograms or blocks; its result is not compared"
        )
        return subject.against({"opencv gradients": Timed(gradients, None)}, note=note)
    descriptor = cv2.HOGDescriptor(size[::-1], (16, 16), (8, 8), (8, 8), 9)
    note = "OpenCV also weighs pixels by their place in a block; its result is not compared"
    return subject.against({"opencv": Timed(partial(descriptor.compute, x), None)}, note=note)


def flow(size: Shape) -> Match:
    """The second frame is turned by half a degree and moved by some pixels."""
    previous, cv2 = photo(size, 1), opencv()
    motion = cv2.getRotationMatrix2D((size[1] / 2, size[0] / 2), 0.5, 1)
    motion[:, 2] += 3.3, 2
    current = cv2.warpAffine(previous, motion, size[::-1], borderMode=cv2.BORDER_REFLECT_101)
    points = cv2.goodFeaturesToTrack(previous, _CORNERS, _QUALITY, _SPACING).reshape(-1, 2)
    track = partial(transom.optical_flow, previous, current, points)
    expected = np.asarray(track(backend="reference")[0])

    def without_outliers(results: tuple[Array, ...]) -> Array:
        differs = (abs(results[0] - expected) > 0.01).any(-1)
        return expected if differs.mean() <= 0.01 else results[0]

    peer = partial(cv2.calcOpticalFlowPyrLK, previous, current, points, None)
    note = (
        "both build their pyramids; OpenCV sums in floats, and must be within 0.01 pixels at 99% "
        "of the points; it also reports each point's error"
    )
    ours, peers = Timed(lambda: track(backend="cpu")[0]), {"opencv": Timed(peer, without_outliers)}
    return Match(ours, peers, expected, 2 * previous.nbytes, note=note)


def _graph_against(define: Callable[[Any, Any], Any], x: Array, peer: Timed, note: str) -> Match:
    build = transom.GraphBuilder()
    graph = build.finish({"points": define(build, build.input("x", transom.Spec("u8", x.shape)))})
    ours = Timed(lambda: graph.run({"x": x}, backend="cpu")["points"])
    expected = graph.run({"x": x}, backend="reference")["points"]
    return Match(ours, {"opencv": peer}, expected, x.nbytes, note=note)
