"""Sampling by grids and boxes, and argmax_pool2d.

In a chw case everyone has channels first. In an hwc case each peer may have either layout.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, Subject, channels_first, channels_last, label, random
from bench.peers import Array, OnnxOperator, pytorch

_FEATURES = (1, 50, 68, 256)
"""Of an 800x1088 picture, at a stride of 16."""
_POOLED = (4, 112, 112, 64)
_BOXES, _SCALE = 300, 1 / 16


def cases() -> Iterator[Case]:
    for layout in ("hwc", "chw"):
        for shape in ((1, 720, 1280, 3), (2, 64, 64, 64)):
            yield Case(f"grid_sample f32 {label(shape)} {layout}", partial(warp, shape, layout))
        boxes = f"f32 {label(_FEATURES)} {_BOXES} boxes {layout}"
        for samples in (2, 0):
            yield Case(f"roi_align {boxes} samples={samples}", partial(roi_align, samples, layout))
        yield Case(f"roi_pool {boxes}", partial(roi_pool, layout))
        yield Case(f"crop_resize f32 720x1280x3 16 boxes {layout}", partial(crop_resize, layout))
        yield Case(f"argmax_pool2d f32 {label(_POOLED)} 3x3/2 {layout}", partial(argmax, layout))


def warp(shape: Shape, layout: str) -> Match:
    """A turn of about 10 degrees."""
    x, torch = random(shape, "f32"), pytorch()
    turn = torch.tensor([[0.98, -0.17, 0], [0.17, 0.98, 0]]).expand(shape[0], 2, 3)
    grid = torch.nn.functional.affine_grid(turn, channels_first(x).shape, False).contiguous()
    subject = _subject("grid_sample", layout, x, grid.numpy())
    sample = partial(torch.nn.functional.grid_sample, grid=grid, align_corners=False)
    calls: dict[str, Callable[[], Any]] = {
        "torch": partial(sample, torch.from_numpy(channels_first(x))),
        "onnxruntime": _onnx("GridSample", subject, layout, x, grid.numpy()),
    }
    if layout == "hwc":
        calls["torch channels last"] = partial(sample, torch.from_numpy(x).permute(0, 3, 1, 2))
    return _against(subject, layout, calls)


def roi_align(samples: int, layout: str) -> Match:
    x, boxes, images = random(_FEATURES, "f32"), _proposals(), np.zeros(_BOXES, np.int64)
    subject = _subject("roi_align", layout, x, boxes, size=7, spatial_scale=_SCALE, samples=samples)
    options = {"output_height": 7, "output_width": 7, "sampling_ratio": samples}
    peer = _onnx("RoiAlign", subject, layout, x, boxes, images, spatial_scale=_SCALE, **options)
    return _against(subject, layout, {"onnxruntime": peer})


def roi_pool(layout: str) -> Match:
    x, boxes = random(_FEATURES, "f32"), _proposals()
    subject = _subject("roi_pool", layout, x, boxes, size=7, spatial_scale=_SCALE)
    rois = np.insert(boxes, 0, 0, axis=1)
    peer = _onnx("MaxRoiPool", subject, layout, x, rois, pooled_shape=[7, 7], spatial_scale=_SCALE)
    return _against(subject, layout, {"onnxruntime": peer})


def crop_resize(layout: str) -> Match:
    """ONNX Runtime's ends are its first and last samples, so it gets those of each crop."""
    x, size, last = random((1, 720, 1280, 3), "f32"), 128, np.array([1279, 719] * 2)
    generator = np.random.default_rng(0)
    starts, sides = generator.integers(0, 400, (16, 2)), generator.integers(130, 300, (16, 2))
    boxes, samples = (
        (np.hstack([starts, starts + reach]) / last).astype(np.float32)
        for reach in (sides - 1, sides * (size - 1) / size)
    )
    subject = _subject("crop_resize", layout, x, boxes, size=size)
    others = samples[:, [1, 0, 3, 2]].copy(), np.zeros(16, np.int32), np.int32([size, size])
    peer = _onnx("CropAndResize", subject, layout, x, *others, domain="com.microsoft")
    return _against(subject, layout, {"onnxruntime": peer})


def argmax(layout: str) -> Match:
    """Everyone allocates the outputs. ONNX Runtime's indices count through the whole batch."""
    x, torch = random(_POOLED, "f32"), pytorch()
    planes, read = channels_first(x), channels_last if layout == "hwc" else np.asarray
    arguments = {"size": 3, "stride": 2, "padding": 1, "layout": layout}
    call = partial(transom.run, "argmax_pool2d", x if layout == "hwc" else planes, **arguments)
    like = [np.empty((4, 64, 56, 56), dtype) for dtype in (np.float32, np.int64)]
    window: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    pool = partial(torch.nn.functional.max_pool2d_with_indices, kernel_size=3, stride=2, padding=1)
    calls: dict[str, Callable[[], Any]] = {
        "torch": partial(pool, torch.from_numpy(planes)),
        "onnxruntime": OnnxOperator("MaxPool", [planes], like, allocate=True, **window),
    }
    if layout == "hwc":
        calls["torch channels last"] = partial(pool, torch.from_numpy(x).permute(0, 3, 1, 2))
    peers = {k: Timed(v, lambda pair: read(pair[1]) % (112 * 112)) for k, v in calls.items()}
    ours = Timed(partial(call, backend="cpu"), lambda pair: pair[1])
    return Match(ours, peers, np.asarray(call(backend="reference")[1]), x.nbytes)


def _proposals() -> Array:
    generator = np.random.default_rng(0)
    sides = np.exp(generator.uniform(np.log(32), np.log(600), (_BOXES, 2)))
    starts = generator.random((_BOXES, 2)) * ([1088, 800] - sides)
    return np.hstack([starts, starts + sides]).astype(np.float32)


def _subject(kernel: str, layout: str, x: Array, *others: Array, **params: Any) -> Subject:
    image = x if layout == "hwc" else channels_first(x)
    return Subject(kernel, image, *others, layout=layout, **params)


def _onnx(
    operator: str, subject: Subject, layout: str, x: Array, *others: Any, **attributes: Any
) -> OnnxOperator:
    out = channels_first(subject.output()) if layout == "hwc" else subject.output()
    return OnnxOperator(operator, [channels_first(x), *others], out, **attributes)


def _against(subject: Subject, layout: str, calls: dict[str, Callable[[], Any]]) -> Match:
    read = channels_last if layout == "hwc" else np.asarray
    return subject.against({k: Timed(v, read, atol=subject.rounding) for k, v in calls.items()})
