"""The network kernels of one input: activations, softmax, conversions, resize and top_k."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import (
    FRAME_4K,
    FRAME_1080P,
    MATRIX,
    ONE_STEP,
    Shape,
    Subject,
    label,
    random,
)
from bench.peers import Constant, OnnxOperator, opencv, pytorch, quantization

_SCALE, _ZERO_POINT = 0.03, 120
_LOGITS = (1024, 1000)
_IMAGE = (*FRAME_1080P, 3)


def cases() -> Iterator[Case]:
    matrix, frame, logits = label(MATRIX), label(FRAME_4K), label(_LOGITS)
    for name, set_up in (
        (f"activation relu f32 {matrix}", partial(activation, "relu")),
        (f"activation sigmoid f32 {matrix}", partial(activation, "sigmoid")),
        (f"activation sigmoid qasymm8 {frame}", quantized_sigmoid),
        (f"softmax f32 {logits}", softmax),
        (f"top_k 5 f32 {logits}", top_k),
        (f"quantize f32 {matrix}", quantize),
        (f"dequantize qasymm8 {matrix}", dequantize),
        (f"cast u8 to f32 {frame}", cast),
        (f"resize bilinear u8 {label(_IMAGE)} to 540x960", partial(resize, "u8", (540, 960))),
        (f"resize bilinear u8 {label(_IMAGE)} to 721x1283", partial(resize, "u8", (721, 1283))),
        (f"resize bilinear f32 {label(_IMAGE)} to 721x1283", partial(resize, "f32", (721, 1283))),
    ):
        yield Case(name, set_up)


def activation(function: str) -> Match:
    x, torch = random(MATRIX, "f32"), pytorch()
    subject = Subject("activation", x, function=function)
    source, out = torch.from_numpy(x), torch.from_numpy(subject.output())
    peers = {"onnxruntime": OnnxOperator(function.title(), [x], subject.output())}
    if function == "relu":
        peers["numpy"] = partial(np.maximum, x, 0, out=subject.output())
        peers["torch"] = partial(torch.clamp_min, source, 0, out=out)
        return subject.against(peers)
    peers["torch"] = partial(torch.sigmoid, source, out=out)
    return subject.against(peers, atol=3e-6)


def quantized_sigmoid() -> Match:
    x = random(FRAME_4K, "u8")
    image = transom.Tensor(x, "qasymm8", _SCALE, _ZERO_POINT)
    subject = Subject("activation", image, function="sigmoid")
    inputs = [x, *quantization(_SCALE, _ZERO_POINT), *quantization(1 / 256, 0)]
    operator = OnnxOperator("QLinearSigmoid", inputs, subject.output(), domain="com.microsoft")
    table = np.zeros(256, np.uint8)
    table[x] = subject.expected
    lookup = partial(opencv().LUT, x, table, subject.output())
    return subject.against({"onnxruntime": Timed(operator, atol=1), "opencv": lookup})


def softmax() -> Match:
    x, torch = random(_LOGITS, "f32"), pytorch()
    subject = Subject("softmax", x)
    source, out = torch.from_numpy(x), torch.from_numpy(subject.output())
    peers = {
        "torch": partial(torch.softmax, source, -1, out=out),
        "onnxruntime": OnnxOperator("Softmax", [x], subject.output()),
    }
    return subject.against(peers, atol=subject.rounding)


def top_k() -> Match:
    x, torch = random(_LOGITS, "f32"), pytorch()
    expected = np.argsort(-x, kind="stable")[:, :5]
    like = [np.empty(expected.shape, np.float32), expected]
    calls = {
        "torch": partial(torch.topk, torch.from_numpy(x), 5),
        "onnxruntime": OnnxOperator("TopK", [x, Constant([5], np.int64)], like, allocate=True),
    }
    ours = Timed(partial(transom.top_k, x, k=5, backend="cpu"), lambda pair: pair[1])
    peers = {name: Timed(call, lambda pair: pair[1]) for name, call in calls.items()}
    return Match(ours, peers, expected, x.nbytes)


def quantize() -> Match:
    x = random(MATRIX, "f32")
    subject = Subject("quantize", x, out=transom.Spec("qasymm8", None, _SCALE, _ZERO_POINT))
    inputs = [x, *quantization(_SCALE, _ZERO_POINT)]
    operator = OnnxOperator("QuantizeLinear", inputs, subject.output())
    return subject.against({"onnxruntime": Timed(operator, atol=1)}, note=ONE_STEP)


def dequantize() -> Match:
    x = random(MATRIX, "u8")
    subject = Subject("dequantize", transom.Tensor(x, "qasymm8", _SCALE, _ZERO_POINT))
    inputs = [x, *quantization(_SCALE, _ZERO_POINT)]
    operator = OnnxOperator("DequantizeLinear", inputs, subject.output())
    return subject.against({"onnxruntime": operator})


def cast() -> Match:
    x, torch = random(FRAME_4K, "u8"), pytorch()
    subject = Subject("cast", x, out="f32")
    out = subject.output()
    peers = {
        "numpy": Timed(partial(np.copyto, out, x), lambda _: out),
        "torch": partial(torch.from_numpy(subject.output()).copy_, torch.from_numpy(x)),
        "onnxruntime": OnnxOperator("Cast", [x], subject.output(), to=1),  # 1 is FLOAT
    }
    return subject.against(peers)


def resize(dtype: str, size: Shape) -> Match:
    x, cv2 = random(_IMAGE, dtype), opencv()
    subject = Subject("resize", x, size=size)
    call = partial(cv2.resize, x, size[::-1], subject.output(), interpolation=cv2.INTER_LINEAR)
    peer = Timed(call, atol=1 if dtype == "u8" else subject.rounding)
    return subject.against({"opencv": peer}, note="OpenCV rounds its weights in its own way")
