"""concatenate, depth_concatenate and transpose."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Case, Match, Timed
from bench.kernels.common import (
    AWKWARD_MATRIX,
    FRAME_4K,
    FRAME_1080P,
    MATRIX,
    SMALL,
    Shape,
    Subject,
    label,
    random,
)
from bench.peers import Array, OnnxOperator, opencv, pytorch

_PLANES = (64, 160, 160)


def cases() -> Iterator[Case]:
    for count, dtype, shape, axis, fresh in (
        (2, "f32", MATRIX, 0, False),
        (2, "f32", MATRIX, 1, False),
        (2, "f32", MATRIX, 0, True),
        (3, "f32", AWKWARD_MATRIX, 1, False),
        (2, "u8", FRAME_4K, 1, False),
        (3, "u8", (*FRAME_1080P, 1), 2, False),
        (4, "u8", (8, 56, 56, 24), 3, False),
        (2, "f32", SMALL, 1, False),
    ):
        name = f"concatenate {count} {dtype} {label(shape)} axis {axis}{' fresh' if fresh else ''}"
        set_up = partial(concatenate, count, dtype, shape, axis, fresh)
        yield Case(name, set_up)
    for dtype, shape, axes in (("f32", MATRIX, (1, 0)), ("u8", (*FRAME_1080P, 3), (2, 0, 1))):
        yield Case(f"transpose {dtype} {label(shape)}", partial(transpose, dtype, shape, axes))
    yield Case(f"depth_concatenate 3 f32 {label(_PLANES)}", depth_concatenate)


def concatenate(count: int, dtype: str, shape: Shape, axis: int, fresh: bool) -> Match:
    parts = [random(shape, dtype, seed) for seed in range(count)]
    subject = Subject("concatenate", parts, axis=axis)
    return subject.against(_peers(subject, parts, axis, fresh), fresh=fresh)


def depth_concatenate() -> Match:
    parts = [random(_PLANES, "f32", seed) for seed in range(3)]
    subject = Subject("depth_concatenate", parts)
    return subject.against(_peers(subject, parts, 0, fresh=False))


def transpose(dtype: str, shape: Shape, axes: Shape) -> Match:
    x, torch, cv2 = random(shape, dtype), pytorch(), opencv()
    subject = Subject("transpose", x, axes=axes)
    out, permuted = subject.output(), torch.from_numpy(x).permute(axes)
    peers = {
        "numpy": Timed(partial(np.copyto, out, x.transpose(axes)), lambda _: out),
        "torch": partial(torch.from_numpy(subject.output()).copy_, permuted),
        "onnxruntime": OnnxOperator("Transpose", [x], subject.output(), perm=axes),
    }
    if x.ndim == 2:
        peers["opencv"] = partial(cv2.transpose, x, subject.output())
    else:
        peers["opencv"] = partial(cv2.split, x, list(subject.output()))
    return subject.against(peers)


def _peers(subject: Subject, parts: list[Array], axis: int, fresh: bool) -> dict[str, Any]:
    torch, cv2 = pytorch(), opencv()

    def output() -> Array | None:
        return None if fresh else subject.output()

    tensors = [torch.from_numpy(part) for part in parts]
    into = {} if fresh else {"out": torch.from_numpy(subject.output())}
    peers = {
        "numpy": partial(np.concatenate, parts, axis, out=output()),
        "torch": partial(torch.cat, tensors, axis, **into),
        "onnxruntime": OnnxOperator("Concat", parts, subject.output(), allocate=fresh, axis=axis),
    }
    if parts[0].ndim == 2:
        peers["opencv"] = partial((cv2.vconcat, cv2.hconcat)[axis], parts, output())
    elif parts[0].shape[2:] == (1,):
        peers["opencv"] = partial(cv2.merge, parts, output())
    return peers
