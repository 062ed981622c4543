"""add: plain, broadcast and quantized, and the cost of a tiny call."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import (
    AWKWARD_FRAME,
    AWKWARD_MATRIX,
    FRAME_4K,
    FRAME_1080P,
    MATRIX,
    ONE_STEP,
    SMALL,
    Shape,
    Subject,
    label,
    random,
)
from bench.peers import OnnxOperator, opencv, pytorch, quantization


def cases() -> Iterator[Case]:
    yield Case("add u8 4x4 tiny call", tiny_call, target=1 / 4)
    for dtype, policy, shapes in (
        ("u8", "saturate", (FRAME_4K, AWKWARD_FRAME, FRAME_1080P, SMALL)),
        ("u8", "wrap", (FRAME_4K,)),
        ("s16", "saturate", (FRAME_4K,)),
        ("f32", "wrap", (MATRIX, AWKWARD_MATRIX, SMALL)),
        ("f16", "wrap", (MATRIX,)),
    ):
        name = f"add {dtype}" if dtype.startswith("f") else f"add {dtype} {policy}"
        for shape in shapes:
            set_up = partial(add, dtype, policy, shape, shape)
            yield Case(f"{name} {label(shape)}", set_up)
    frame, matrix = label(FRAME_4K), label(MATRIX)
    fresh = partial(add, "u8", "saturate", FRAME_4K, FRAME_4K, fresh=True)
    yield Case(f"add u8 saturate {frame} fresh", fresh)
    for shape in ((480, 640), FRAME_1080P, (2100, 3811)):
        name = f"add u8 {label(shape)} fresh, one call each in turn"
        yield Case(name, partial(add_by_default, shape), rounds=301, single_calls=True)
    yield Case(f"add f32 {matrix} + row", partial(add, "f32", "wrap", MATRIX, MATRIX[1:]))
    yield Case(f"add u8 to s16 {frame}", partial(widening_add, FRAME_4K))
    for shape in (FRAME_4K, AWKWARD_FRAME, SMALL):
        set_up = partial(quantized_add, shape)
        yield Case(f"add qasymm8 {label(shape)}", set_up)


def tiny_call() -> Match:
    a, b = random((4, 4), "u8"), random((4, 4), "u8", 1)
    ours = partial(transom.add, a, b, policy="wrap")
    return Match(Timed(ours), {"numpy": Timed(partial(np.add, a, b))}, a + b, 3 * a.nbytes)


def add_by_default(shape: Shape) -> Match:
    a, b, cv2 = random(shape, "u8"), random(shape, "u8", 1), opencv()
    ours, peer = partial(transom.add, a, b, policy="saturate"), partial(cv2.add, a, b)
    expected = np.minimum(a.astype(np.uint16) + b, 255)
    return Match(Timed(ours), {"opencv": Timed(peer)}, expected, 3 * a.nbytes)


def add(dtype: str, policy: str, a_shape: Shape, b_shape: Shape, fresh: bool = False) -> Match:
    a, b = random(a_shape, dtype), random(b_shape, dtype, 1)
    subject, peers = Subject("add", a, b, policy=policy), {}
    if a_shape == b_shape and (policy == "saturate" or dtype == "f32"):
        peers["opencv"] = partial(opencv().add, a, b, None if fresh else subject.output())
    if policy == "wrap":
        torch = pytorch()
        x, y, out = map(torch.from_numpy, (a, b, subject.output()))
        peers["numpy"] = partial(np.add, a, b, out=subject.output())
        peers["torch"] = partial(torch.add, x, y, out=out)
        peers["onnxruntime"] = OnnxOperator("Add", [a, b], subject.output())
    return subject.against(peers, fresh=fresh)


def widening_add(shape: Shape) -> Match:
    a, b, cv2 = random(shape, "u8"), random(shape, "u8", 1), opencv()
    subject = Subject("add", a, b, out="s16")
    return subject.against(
        {
            "opencv": partial(cv2.add, a, b, subject.output(), dtype=cv2.CV_16S),
            "numpy": partial(np.add, a, b, out=subject.output(), dtype=np.int16),
        }
    )


def quantized_add(shape: Shape) -> Match:
    a, b = random(shape, "u8"), random(shape, "u8", 1)
    of_a, of_b, of_out = (0.031, 120), (0.017, 131), (0.043, 125)
    subject = Subject(
        "add",
        transom.Tensor(a, "qasymm8", *of_a),
        transom.Tensor(b, "qasymm8", *of_b),
        out=transom.Spec("qasymm8", None, *of_out),
    )
    inputs = [a, *quantization(*of_a), b, *quantization(*of_b), *quantization(*of_out)]
    peer = OnnxOperator("QLinearAdd", inputs, subject.output(), domain="com.microsoft")
    return subject.against({"onnxruntime": Timed(peer, atol=1)}, note=ONE_STEP)
