"""reduce and integral_image."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Case, Match, Timed
from bench.kernels.common import (
    AWKWARD_FRAME,
    AWKWARD_MATRIX,
    FRAME_4K,
    FRAME_1080P,
    MATRIX,
    SMALL,
    Shape,
    Subject,
    empty,
    label,
    random,
)
from bench.peers import Array, Constant, OnnxOperator, opencv, pytorch

_TALL = (500_000, 17)


def cases() -> Iterator[Case]:
    for op, dtype, shape, axes in (
        ("sum", "f32", MATRIX, (0, 1, None)),
        ("sum", "f32", AWKWARD_MATRIX, (0, 1)),
        ("sum", "f32", _TALL, (0, 1)),
        ("sum", "f32", SMALL, (1,)),
        ("mean", "f32", MATRIX, (1,)),
        ("max", "f32", MATRIX, (0, 1)),
        ("argmax", "f32", MATRIX, (0, 1)),
        ("argmax", "f32", AWKWARD_MATRIX, (0,)),
        ("sum", "u8", FRAME_4K, (0, 1)),
        ("max", "u8", FRAME_4K, (None,)),
    ):
        for axis in axes:
            name = f"reduce {op} {dtype} {label(shape)} axis {'all' if axis is None else axis}"
            set_up = partial(reduce, op, dtype, shape, axis)
            if (op, axis) == ("argmax", 0):
                yield Case(name, set_up, target=10, against="torch")
            else:
                yield Case(name, set_up)
    for shape in (FRAME_4K, AWKWARD_FRAME, FRAME_1080P, SMALL):
        target = 1.5 if shape == FRAME_4K else None
        yield Case(f"integral_image {label(shape)}", partial(integral_image, shape), target)


def reduce(op: str, dtype: str, shape: Shape, axis: int | None) -> Match:
    x = random(shape, dtype)
    subject = Subject("reduce", x, op=op, **({} if axis is None else {"axis": axis}))
    result = np.intp if op == "argmax" else None
    atol = subject.rounding if dtype == "f32" and op in ("sum", "mean") else 0
    peers = {
        "numpy": partial(getattr(x, op), axis=axis, out=subject.output(result)),
        **_torch_reductions(op, x, axis, subject.output(result)),
        **_opencv_reductions(op, x, axis, atol),
    }
    if dtype == "f32" or op == "max":  # ONNX has no sum that widens
        peers["onnxruntime"] = _onnx_reduction(op, x, axis, subject.output(result))
    return subject.against(peers, atol=atol)


def _torch_reductions(op: str, x: Array, axis: int | None, output: Array) -> dict[str, Any]:
    torch = pytorch()
    source, out = torch.from_numpy(x), torch.from_numpy(output)
    function = getattr(torch, "amax" if op == "max" else op)
    peers: dict[str, Any] = {
        "torch": partial(function, source, (0, 1) if axis is None else axis, out=out)
    }
    if op == "argmax":
        pair = torch.empty(out.shape), torch.empty_like(out)
        peers["torch.max"] = Timed(partial(torch.max, source, axis, out=pair), lambda r: r[1])
    return peers


def _opencv_reductions(op: str, x: Array, axis: int | None, atol: float) -> dict[str, Timed]:
    cv2 = opencv()
    if axis is None:
        function, field = {"sum": (cv2.sumElems, 0), "max": (cv2.minMaxLoc, 1)}[op]
        return {"opencv": Timed(partial(function, x), lambda r: r[field], atol=atol)}
    shape = (1, x.shape[1]) if axis == 0 else (x.shape[0], 1)
    if op == "argmax":
        call = partial(cv2.reduceArgMax, x, axis, empty(shape, np.int32))
    else:
        mode = {"sum": cv2.REDUCE_SUM, "mean": cv2.REDUCE_AVG, "max": cv2.REDUCE_MAX}[op]
        element, depth = (np.int32, cv2.CV_32S) if x.dtype == np.uint8 else (x.dtype, -1)
        call = partial(cv2.reduce, x, axis, mode, empty(shape, element), depth)
    return {"opencv": Timed(call, np.ravel, atol=atol)}


def _onnx_reduction(op: str, x: Array, axis: int | None, out: Array) -> OnnxOperator:
    axes = [0, 1] if axis is None else [axis]
    if op == "argmax":
        return OnnxOperator("ArgMax", [x], out, axis=axis, keepdims=0)
    if op == "sum":
        return OnnxOperator("ReduceSum", [x, Constant(axes, np.int64)], out, keepdims=0)
    return OnnxOperator(f"Reduce{op.title()}", [x], out, axes=axes, keepdims=0)


def integral_image(shape: Shape) -> Match:
    x, cv2 = random(shape, "u8"), opencv()
    bordered = empty((shape[0] + 1, shape[1] + 1), np.int32)
    peer = Timed(partial(cv2.integral, x, bordered, cv2.CV_32S), lambda r: r[1:, 1:].view("u4"))
    return Subject("integral_image", x).against({"opencv": peer})
