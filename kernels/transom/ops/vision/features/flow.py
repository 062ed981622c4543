"""The optical_flow kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transom.core.dtypes import DType, HostArray
from transom.core.request import OutputRequest, Request
from transom.core.scalars import round_to_f32
from transom.core.spec import Box, TensorSpec
from transom.core.stopping import checkpoint
from transom.core.tensor import Tensor
from transom.core.window import whole
from transom.errors import IncompatibleShapesError
from transom.ops.arithmetic import f32
from transom.ops.hints import Role
from transom.ops.kernel import Acl, Input, ParamValues, Types
from transom.ops.operation import Call, Operation, Window
from transom.ops.params import Integer, Real
from transom.ops.pipeline import Pipeline, Steps
from transom.ops.sampling import Sampler
from transom.ops.vision.borders import Border
from transom.ops.vision.features.gray import gray_hint, sample_pixels
from transom.ops.vision.linear_filters import Blur
from transom.ops.widening import cast_to

MAX_SIZE = 63
MAX_SIDE = 1 << 24
"""Beyond it, f32 cannot name every pixel."""
_WEIGHT_BITS, _IMAGE_BITS = 14, 9
_MIRROR = Border("reflect_101")


class Level(NamedTuple):
    size: int
    iterations: int
    epsilon: float
    min_eigenvalue: float
    point_scale: float
    guess_scale: float
    """Brings the guess to the level above this one."""


class Track(Operation[Level]):
    """One level: previous and current [H, W], points and guesses -> tracked and status."""

    name = "track_points"
    fuses = False

    def reference(self, call: Call[Level], inputs: Sequence[HostArray]) -> Sequence[HostArray]:
        (previous, current, points, guesses), level = inputs, call.params
        tracked, status = guesses * f32(level.guess_scale) * 2, np.zeros(len(points), np.uint8)
        step = min(max((previous.size + points.size) // (level.size + 3) ** 2, 1), 256)
        for start in range(0, len(points), step):
            some = slice(start, start + step)
            status[some] = _track(previous, current, points[some], tracked[some], level)
        return [tracked, status]

    def ops(self, call: Call[Level]) -> int:
        """At worst, every point takes all its iterations."""
        size, count = call.params.size, call.output.shape[0]
        return count * (call.params.iterations + 6) * (12 * size * (size + 16) + 2000)

    def traffic(self, call: Call[Level]) -> int:
        patches = 2 * call.output.shape[0] * (call.params.size + 3) * (call.params.size + 64)
        return min(patches, 2 * call.inputs[0].nbytes) + 3 * call.output.nbytes

    def window_axes(self, call: Call[Level]) -> Sequence[int]:
        return [0]

    def window(self, call: Call[Level], box: Box) -> Window:
        image = whole(call.inputs[0].shape)
        return call.restrict(box, [image, image, box, box], other_outputs=[box[:1]])


_BLUR, _TRACK = Blur(), Track()


class OpticalFlow(Pipeline[ParamValues]):
    name = "optical_flow"
    summary = "Follows points from one frame to the next, by pyramidal Lucas-Kanade."
    arithmetic = f"""
        Level l + 1 is `blur(size=5, stride=2)` of level l. It is made, up to `levels` in all, only
        if both its sides exceed `size`. A frame's sides are at most {MAX_SIDE:,}.

        A *patch* at p is size x size bilinear samples from `floor(p)` on. Three of the weights are
        rounded to 14 bits with ties to even, and that of the lower right pixel takes the rest. A
        sample of a frame, which is reflected, is rounded to 5 bits of fraction, with ties up. One
        of the gradients, which are `sobel(previous, scharr=true)` and 0 outside, is rounded to a
        whole number. `dot` is `float(exact sum of products) * 2^-20`, h is `(size - 1) / 2`, and p
        is *inside* if `-size <= p < side` on both axes. q starts as the guess, or else the point,
        over 2^(number of levels). For each level from the smallest, in f32:

            q = 2 * q;  p = point / 2^l - h;  lost unless p is inside
            I, X, Y = the patches of previous and its gradients at p
            a, b, c = dot(X, X), dot(X, Y), dot(Y, Y);  d = a * c - b * b
            e = (a + c - sqrt((a - c) * (a - c) + 4 * b * b)) / (2 * size^2)
            lost if d < 2^-23 or e < min_eigenvalue
            r = q - h;  up to `iterations` times:
                lost unless r is inside
                E = the patch of current at r, less I;  ex, ey = dot(E, X), dot(E, Y)
                s = (b * ey - c * ex, b * ex - a * ey) * (1 / d);  r = r + s;  q = r + h
                stop if sx * sx + sy * sy <= epsilon * epsilon
                after the first time, if |s + last s| < 0.01 on both axes: q = q - s * 0.5; stop
            lost unless q - h is inside

        Being lost ends the level and keeps q. `tracked` is q, and `status` is 0 if level 0 ended
        so, and else 1.
        """
    inputs = (
        Input("previous", "A gray frame, [H, W] or [H, W, 1].", role=Role.PIXELS),
        Input("current", "The next one, in the same shape.", role=Role.PIXELS),
        Input("points", "[P, 2], as (column, row) in previous; as s32, find_points' own."),
        Input("guess", "[P, 2]: where each may lie in current.", optional=True),
    )
    params = (
        Integer("size", "The side of the patch that is matched.", 3, MAX_SIZE, default=21),
        Integer("levels", "The most levels of the pyramid, the frame included.", 1, 24, default=4),
        Integer("iterations", "The most steps on each level.", 1, 100, default=30),
        Real("epsilon", "A step this short, in pixels, is the last.", default=round_to_f32(0.01)),
        Real("min_eigenvalue", "Flatter patches are lost.", default=round_to_f32(1e-4)),
    )
    outputs = ("tracked", "status")
    types = tuple(
        Types((DType.U8, DType.U8, points, DType.F32), (DType.F32, DType.U8))
        for points in (DType.F32, DType.S32)
    )
    acl = Acl(
        "NEOpticalFlow",
        "20.08",
        differences=(
            "It makes its own pyramids, which halve.",
            "`epsilon` is the root of ACL's, and points are not rounded.",
            "Points near the border are tracked, as in OpenCV; ACL loses them.",
        ),
    )
    example = {
        "inputs": {
            "previous": {"dtype": "u8", "data": [[0] * 5] * 2 + [[0, 0, 200, 200, 200]] * 3},
            "current": {"dtype": "u8", "data": [[0] * 5] * 2 + [[0, 0, 100, 200, 200]] * 3},
            "points": {"dtype": "f32", "data": [[2, 2]]},
        },
        "params": {"size": 3},
    }

    def infer(
        self, inputs: Sequence[TensorSpec], params: ParamValues, outputs: Sequence[OutputRequest]
    ) -> tuple[Sequence[TensorSpec], ParamValues]:
        previous, current, points, *guess = inputs
        for name, frame in (("previous", previous), ("current", current)):
            _check_frame(name, frame)
        if previous.shape[:2] != current.shape[:2]:
            raise IncompatibleShapesError(
                f"previous has shape {list(previous.shape)}, and current {list(current.shape)}",
                "resize one to the other",
            )
        if points.shape[1:] != (2,):
            raise IncompatibleShapesError(
                f"points has shape {list(points.shape)}", "reshape it to [P, 2]"
            )
        if guess and guess[0].shape != points.shape:
            raise IncompatibleShapesError(
                f"guess has shape {list(guess[0].shape)}, and points {list(points.shape)}",
                "give them one shape",
            )
        return [outputs[0].resolve(points.shape), outputs[1].resolve(points.shape[:1])], params

    def define(self, params: ParamValues, steps: Steps) -> None:
        previous, current, points, *guess, tracked, status = steps.operands
        if points.spec.dtype is not DType.F32:
            given, points = points, steps.new(DType.F32, points.shape)
            cast = cast_to(given.spec, DType.F32)
            steps.run(cast.operation, cast.params, [given], [points])
        sides = previous.shape[:2]
        pyramid = [[frame.reshape((*sides, 1)) for frame in (previous, current)]]
        while len(pyramid) < params["levels"] and min(sides) > 2 * params["size"]:
            halved = (steps.apply(_BLUR, x, size=5, stride=2, layout="hwc") for x in pyramid[-1])
            pyramid.append([x for [x] in halved])
            sides = pyramid[-1][0].shape[:2]

        q, guess_scale = guess[0] if guess else points, 2.0 ** -len(pyramid)
        settings = [params[name] for name in ("size", "iterations", "epsilon", "min_eigenvalue")]
        for number, frames in reversed(list(enumerate(pyramid))):
            results = [tracked, status]
            if number:
                results = [steps.new(each.spec.dtype, each.shape) for each in results]
            planes = (frame.reshape(frame.shape[:2]) for frame in frames)
            level = Level._make([*settings, 2.0**-number, guess_scale])
            steps.run(_TRACK, level, [*planes, points, q], results)
            q, guess_scale = results[0], 1.0

    def sample(self, draw: Sampler, types: Types) -> Request:
        size = draw.choice((3, 4, 8, 9, 16, 21, 21, draw.size(MAX_SIZE - 2) + 2))
        height = draw.size(2 * int(draw.budget**0.5))
        width, count = draw.size(draw.budget // height), draw.size(20) * draw.chance(0.97)
        scene = sample_pixels(draw, (height + 3, width + 3)).numpy()
        down, across = draw.integer(0, 3), draw.integer(0, 3)
        reach = draw.choice((0, 0, size + 2))
        points = draw.random.uniform(-reach, [width + reach, height + reach], (count, 2))
        points = (points.round() if draw.chance(0.3) else points).astype(types.inputs[2].dtype)
        odd = draw.tensor(types.inputs[2], points.shape).numpy()
        inputs = {
            "previous": scene[:height, :width].copy(),
            "current": scene[down:, across:][:height, :width].copy(),
            "points": np.where(draw.random.random(points.shape) < 0.05, odd, points),
        }
        if draw.chance(0.3):
            inputs["guess"] = (points + draw.tensor(DType.F32, points.shape).numpy()).astype(f32)
        params = {
            "size": size,
            "levels": draw.choice((None, 1, 2)),
            "iterations": draw.choice((None, 1, 3, 3)),
            "epsilon": draw.choice((None, 0, 0.3)),
            "min_eigenvalue": draw.choice((None, None, 0, 0.05)),
        }
        return Request({name: Tensor(array) for name, array in inputs.items()}, params)


def _check_frame(name: str, frame: TensorSpec) -> None:
    if frame.rank < 2 or frame.shape[2:] not in ((), (1,)):
        is_colour = frame.shape[2:] in ((3,), (4,))
        raise IncompatibleShapesError(
            f"{name} has shape {list(frame.shape)}, which is not that of one gray frame",
            gray_hint(name, frame.shape[2]) if is_colour else "use [H, W]",
        )
    if not all(1 <= side <= MAX_SIDE for side in frame.shape):
        raise IncompatibleShapesError(
            f"{name} has shape {list(frame.shape)}", f"keep its sides from 1 to {MAX_SIDE:,}"
        )


def _track(
    previous: HostArray, current: HostArray, points: HostArray, q: HostArray, level: Level
) -> HostArray:
    """Moves q, and says which points are not lost."""
    size, half = level.size, f32((level.size - 1) / 2)

    def is_inside(corners: HostArray) -> HostArray:
        return np.asarray(((corners >= -size) & (corners < previous.shape[::-1])).all(-1))

    p = points * f32(level.point_scale) - half
    is_found = is_inside(p)
    p[~is_found] = 0
    wanted, gx, gy = _template(previous, p, size)
    a, b, c = _dot(gx, gx), _dot(gx, gy), _dot(gy, gy)
    d = a * c - b * b
    eigenvalue = (a + c - np.sqrt((a - c) * (a - c) + 4 * b * b)) / (2 * size**2)
    is_found &= (d >= 2**-23) & (eigenvalue >= level.min_eigenvalue)

    r, last, at = q - half, np.full_like(q, np.inf), np.flatnonzero(is_found)
    for _ in range(level.iterations):
        checkpoint()
        is_found[at] = is_inside(r[at])
        if not len(at := at[is_found[at]]):
            break
        pixels, _ = _pixels(current, r[at], range(size + 1))
        errors = _blend(pixels, r[at], _IMAGE_BITS) - wanted[at]
        ex, ey = _dot(errors, gx[at]), _dot(errors, gy[at])
        s = (np.stack([b[at] * ey - c[at] * ex, b[at] * ex - a[at] * ey]) * (1 / d[at])).T
        r[at] += s
        goes_on = ~((s * s).sum(-1) <= f32(level.epsilon) * f32(level.epsilon))
        swings = goes_on & (abs(s + last[at]) < f32(0.01)).all(-1)
        q[at] = r[at] + half
        q[at[swings]] -= s[swings] * 0.5
        last[at], at = s, at[goes_on & ~swings]
    return np.asarray(is_found & is_inside(q - half))


def _template(image: HostArray, corners: HostArray, size: int) -> list[HostArray]:
    """The patches of the image and of its two gradients."""
    pixels, is_present = _pixels(image, corners, range(-1, size + 2))

    def scharr(x: HostArray) -> HostArray:
        rises = x[:, :, 2:] - x[:, :, :-2]
        return np.asarray(3 * (rises[:, :-2] + rises[:, 2:]) + 10 * rises[:, 1:-1])

    gradients = scharr(pixels), scharr(pixels.mT).mT
    return [
        _blend(pixels[:, 1:-1, 1:-1], corners, _IMAGE_BITS),
        *(_blend(g * is_present[:, 1:-1, 1:-1], corners, _WEIGHT_BITS) for g in gradients),
    ]


def _pixels(image: HostArray, corners: HostArray, cells: range) -> tuple[HostArray, HostArray]:
    """A square for each corner, and which of its pixels lie within the image."""
    xs, ys = np.floor(corners).astype(np.intp).T[..., np.newaxis] + cells
    rows, columns = map(_MIRROR.source, (ys, xs), image.shape)
    pixels = image[rows[:, :, np.newaxis], columns[:, np.newaxis]].astype(np.int32)
    return pixels, (rows == ys)[:, :, np.newaxis] & (columns == xs)[:, np.newaxis]


def _blend(x: HostArray, corners: HostArray, bits: int) -> HostArray:
    fx, fy = (corners - np.floor(corners)).T[..., np.newaxis, np.newaxis]
    shares = (1 - fx) * (1 - fy), fx * (1 - fy), (1 - fx) * fy
    weights = [np.rint(share * 2**_WEIGHT_BITS).astype(np.int32) for share in shares]
    taps = x[:, :-1, :-1], x[:, :-1, 1:], x[:, 1:, :-1], x[:, 1:, 1:]
    total = sum(map(np.multiply, taps, [*weights, 2**_WEIGHT_BITS - sum(weights)]))
    return np.asarray((total + (1 << bits - 1)) >> bits)


def _dot(a: HostArray, b: HostArray) -> HostArray:
    return np.asarray((a * b).sum((1, 2), np.int64).astype(f32) * f32(2**-20))
