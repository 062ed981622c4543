"""warp, remap and resize's filters on a photograph, against OpenCV and Pillow."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from PIL import Image

from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, Subject, label
from bench.kernels.photos import FRAME_4K, FRAME_1080P, photo
from bench.peers import Array, opencv

_KINDS = {"gray": (1, "u1"), "rgb": (3, "u1"), "rgba": (4, "u1"), "rgb f32": (3, "f4")}
_ROUNDING = "OpenCV's positions and sums can differ in the last bit"


def cases() -> Iterator[Case]:
    for frame in (FRAME_1080P, FRAME_4K):
        for kind in _KINDS if frame == FRAME_1080P else ["rgb"]:
            name = f"{kind} {label(frame)}"
            yield Case(f"warp affine {name}", partial(warp, frame, kind, 2))
            yield Case(f"remap {name}", partial(remap, frame, kind))
            for size in ((540, 960), (360, 640), (480, 854)):
                yield Case(f"resize area {name} to {label(size)}", partial(area, frame, kind, size))
        name = f"rgb {label(frame)}"
        yield Case(f"warp perspective {name}", partial(warp, frame, "rgb", 3))
        for method in ("lanczos", "bicubic"):
            yield Case(f"resize {method} {name} to 480x854", partial(filtered, frame, method))
    name = f"rgb {label(FRAME_1080P)}"
    yield Case(f"warp affine {name} replicate", partial(warp, FRAME_1080P, "rgb", 2, "replicate"))
    yield Case(f"warp affine {name} nearest", partial(nearest_warp, FRAME_1080P))
    yield Case(f"resize bicubic {name} to 4K", partial(filtered, FRAME_1080P, "bicubic", FRAME_4K))


def warp(frame: Shape, kind: str, rows: int, border: str = "constant") -> Match:
    x, matrix, cv2 = _picture(frame, kind), _matrix(frame)[:rows], opencv()
    subject = Subject("warp", x, matrix, border=border)
    call = partial(
        cv2.warpAffine if rows == 2 else cv2.warpPerspective,
        *(x, matrix, frame[::-1], subject.output()),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=getattr(cv2, f"BORDER_{border.upper()}"),
    )
    return subject.against({"opencv": Timed(call, atol=1)}, note=_ROUNDING)


def nearest_warp(frame: Shape) -> Match:
    """The matrix has few bits and leads to no ties, so everyone picks the same pixels."""
    x, cv2 = photo(frame), opencv()
    matrix = np.round(_matrix(frame)[:2] * 64) / 64 + np.float32([0, 0, 1 / 128])
    subject, flags = Subject("warp", x, matrix, interpolation="nearest"), cv2.WARP_INVERSE_MAP
    call = partial(cv2.warpAffine, x, matrix, frame[::-1], subject.output(), flags=flags)
    return subject.against({"opencv": call})


def remap(frame: Shape, kind: str) -> Match:
    """It undoes a lens's barrel distortion."""
    x, cv2, centre = _picture(frame, kind), opencv(), np.reshape(frame, (2, 1, 1)) / 2
    offsets = np.indices(frame) - centre
    radii = (offsets**2).sum(0) / (centre**2).sum()
    map_y, map_x = (centre + offsets * (1 - 0.15 * radii)).astype(np.float32)
    subject = Subject("remap", x, map_x, map_y)
    call = partial(cv2.remap, x, map_x, map_y, cv2.INTER_LINEAR, subject.output())
    return subject.against({"opencv": Timed(call, atol=1)}, note=_ROUNDING)


def area(frame: Shape, kind: str, size: Shape) -> Match:
    x, cv2 = _picture(frame, kind), opencv()
    subject = Subject("resize", x, size=size, interpolation="area")
    call = partial(cv2.resize, x, size[::-1], subject.output(), interpolation=cv2.INTER_AREA)
    return subject.against({"opencv": Timed(call, atol=1e-3)})


def filtered(frame: Shape, method: str, size: Shape = (480, 854)) -> Match:
    x = photo(frame)
    subject = Subject("resize", x, size=size, interpolation=method)
    call = partial(Image.fromarray(x).resize, (size[1], size[0]), Image.Resampling[method.upper()])
    return subject.against({"pillow": call}, fresh=True, note="Pillow has one thread")


def _picture(frame: Shape, kind: str) -> Array:
    channels, dtype = _KINDS[kind]
    return photo(frame, channels).astype(dtype, copy=False)


def _matrix(frame: Shape) -> Array:
    """A turn of 10 degrees about the centre, and a third row that tilts the picture."""
    height, width = frame
    turn = opencv().getRotationMatrix2D((width / 2, height / 2), 10, 1)
    return np.vstack([turn, [0.1 / width, 0.05 / height, 0.95]]).astype(np.float32)
