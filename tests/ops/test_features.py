"""Edges, corners, descriptors and tracking, where random samples do not reach."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import transom
from support.backends import TARGETS, run_on
from support.jobs import image
from support.samples import assert_matches_reference
from transom import Spec
from transom.errors import DeadlineExceededError
from transom.ops.registry import KERNELS
from transom.runtime.arguments import build_request

PHOTO = Path(__file__).parents[2] / "examples" / "photos" / "coffee.jpg"
on_every_target = pytest.mark.parametrize(
    "target", [t for t in TARGETS if t not in ("gles", "reference") and "opencl/" not in t]
)


def checked(target, kernel, *inputs, **params):
    request = build_request(KERNELS[kernel], inputs, params)[0]
    outputs = run_on(target, kernel, request)
    assert_matches_reference(kernel, request, outputs)
    return [each.numpy() for each in outputs]


def photograph():
    with Image.open(PHOTO) as picture:
        return np.asarray(picture.convert("L"))


def corner_graph(limit):
    build = transom.GraphBuilder()
    scores = build.harris_score(build.input("x", Spec("u8", [None, None])))
    peaks = build.suppress_non_maxima(scores, ties="last")
    points, _, count = build.find_points(peaks, limit=limit, order="strongest", min_distance=8)
    return build.finish({"points": points, "count": count})


def test_three_nodes_find_the_corners_of_a_square_and_no_others():
    x = np.full((50, 70), 220, np.uint8)
    x[10:30, 20:50] = 30
    found = corner_graph(10).run({"x": x})
    assert found["count"] == 4
    assert sorted(found["points"].tolist()[:4]) == [[20, 10], [20, 29], [49, 10], [49, 29]]


def test_a_photograph_s_own_corners_are_not_found():
    x = photograph()
    found = corner_graph(200).run({"x": x})
    points, last = found["points"].numpy(), np.array(x.shape[::-1]) - 1
    assert found["count"] == 200
    assert np.minimum(points, last - points).max(-1).min() > 5


def test_the_points_that_are_found_can_be_tracked_as_they_are():
    x = photograph()
    previous, current = x[9:, 4:-10], x[:-9, 14:]
    points = corner_graph(50).run({"x": previous})["points"]
    tracked, status = transom.optical_flow(previous, current, points)
    assert status.numpy().mean() > 0.9  # some leave the frame
    errors = abs(tracked.numpy() - points.numpy() - [-10, 9]).max(-1)
    assert np.quantile(errors, 0.9) < 0.01


def spiral(side):
    """A faint band that winds from the edge to the centre."""
    x = np.zeros((side, side), np.uint8)
    for at in range(4, side // 2 - 8, 8):
        x[at : at + 4, max(at - 8, 4) : -at] = x[at:-at, -at - 4 : -at] = 20
        x[-at - 4 : -at, at:-at] = x[at + 8 : -at, at : at + 4] = 20
    return x


@on_every_target
def test_one_strong_pixel_lights_a_whole_spiral(target):
    x = spiral(400)
    assert not checked(target, "canny", x, low=10, high=200)[0].any()
    every = checked(target, "canny", x, low=10, high=10)[0]
    x[4, 10] = 120
    assert checked(target, "canny", x, low=10, high=200)[0].sum() > 0.99 * every.sum() > 0


@on_every_target
@pytest.mark.parametrize("shape", [(70, 2100), (3000, 3), (1, 5000)])
def test_long_sides(target, shape):
    x = image(*shape)
    checked(target, "canny", x, low=300, high=900, convention="acl", border="constant", value=250)
    checked(target, "fast_score", x)
    checked(target, "harris_score", x, block=4)
    checked(target, "suppress_non_maxima", x, margin=1)
    checked(target, "hog", x, cell=(1, 3), block=1)
    checked(target, "find_points", x, limit=900, threshold=200, min_distance=2.5)


@on_every_target
def test_the_steepest_gradients_overflow_nothing(target):
    x = np.uint8(255 * ((np.indices((255, 258)).sum(0) // 2) % 2))
    stripes = np.uint8(255 * (np.indices((40, 70))[1] // 3 % 2))
    for size, block in ((3, 31), (5, 3), (5, 4), (7, 31)):
        checked(target, "harris_score", stripes, size=size, block=block)
    for size in (5, 7):
        checked(target, "canny", stripes, low=1, high=1e4, size=size, norm="l2", convention="acl")
    assert checked(target, "hog", x, cell=255, block=1, signed=True, bins=1)[0] > 0.99
    bars = np.uint8(255 * (np.indices((150, 150))[1] // 2 % 2))
    bars[::20] = 0
    checked(target, "optical_flow", bars, 255 - bars, np.float32([[70, 70]]), size=63, levels=1)


@on_every_target
@pytest.mark.parametrize("order", ["raster", "strongest"])
def test_a_flat_picture_is_covered_by_spaced_points(target, order):
    x = np.ones((300, 400), np.uint8)
    points, _, count = checked(target, "find_points", x, limit=99, order=order, min_distance=100)
    first = [0, 0] if order == "raster" else [399, 299]
    assert points[0].tolist() == first
    pixels = np.indices(x.shape[::-1]).reshape(2, -1).T
    gaps, reach = (np.hypot(*(a[:, None] - points[:count]).T) for a in (points[:count], pixels))
    assert reach.min(0).max() < 100 <= gaps[gaps > 0].min()


@on_every_target
def test_zeros_tie_and_a_nan_is_no_point(target):
    x = np.float32([[0.0, np.nan, -0.0, -np.inf, 1e-45]])
    params = {"limit": 5, "threshold": -np.inf, "order": "strongest"}
    points, values, count = checked(target, "find_points", x, **params)
    assert (count, points[:3, 0].tolist()) == (3, [4, 2, 0])
    assert np.signbit(values).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float64])
def test_numpy_s_usual_types_are_taken(dtype):
    x = np.array([[0, 0, 0], [0, 0, 1]], dtype)
    assert transom.find_points(transom.suppress_non_maxima(x), limit=1)[0].tolist() == [[2, 1]]


def test_points_may_be_lists():
    x = photograph()
    tracked, _ = transom.optical_flow(x, x, [[100, 120]], [[100.5, 119]])
    assert tracked.numpy() == pytest.approx(np.array([[100, 120]]), abs=0.02)


@pytest.mark.parametrize("channels", [3, 4])
def test_the_hint_for_a_colour_picture_works(channels):
    x = image(20, 30, channels)
    hint = transom.validate("harris_score", x).error.hint
    params = dict(word.split("=") for word in hint.partition(";")[0].split() if "=" in word)
    assert transom.harris_score(transom.convert_color(x, **params)).shape == (20, 30)


@pytest.mark.parametrize(
    ("kernel", "params", "cause"),
    [
        ("canny", {"low": 9, "high": 3}, "low is 9 and high 3"),
        ("canny", {"low": 1, "high": 3, "size": 4}, "3, 5 or 7"),
        ("hog", {"cell": 11}, "a block of 22x22 pixels does not fit"),
        ("hog", {"cell": 1, "block": 17, "bins": 256}, "73,984 values"),
        ("hog", {"clip": 0}, "clip is 0"),
        ("find_points", {"limit": 1, "min_distance": -1}, "min_distance is -1"),
    ],
)
def test_a_refusal_names_its_cause(kernel, params, cause):
    assert cause in transom.validate(kernel, image(20, 30), **params).error.detail


def test_a_graph_follows_open_sides_through_hog():
    build = transom.GraphBuilder()
    x = build.input("x", Spec("u8", [None, None]))
    blocks = build.hog(x, stride=(1, 2))
    assert blocks.shape == (x.shape[0] // 8 - 1, (x.shape[1] // 8 - 2) // 2 + 1, 36)
    assert build.finish({"y": blocks}).run({"x": image(40, 70)})["y"].shape == (4, 4, 36)


def test_a_search_of_one_huge_image_stops_at_its_deadline():
    x = np.broadcast_to(np.uint8(1), (40_000, 40_000))
    with pytest.raises(DeadlineExceededError):
        transom.find_points(x, limit=2**24, min_distance=30, backend="cpu", timeout_ms=50)
