"""normalize, log-softmax, cumsum and quantize_dynamic."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, Subject, label, random
from bench.peers import Constant, OnnxOperator, pytorch


def cases() -> Iterator[Case]:
    for op, shape in (("layer", (512, 768)), ("layer", (128, 384)), ("rms", (256, 4096))):
        yield Case(f"normalize {op} f32 {label(shape)} fresh", partial(normalize, op, shape), 1.0)
    yield Case("normalize l2 f32 1024x384", partial(l2, (1024, 384)), 1.0)
    image = (1, 64, 64, 32, 10)
    yield Case(f"normalize group f32 {label(image)} fresh", partial(groups, image), 1.0)
    yield Case("softmax log f32 1024x1000", partial(log_softmax, (1024, 1000)))
    for dtype, shape, axis in (
        ("f32", (32, 50257), 1),
        ("f32", (1024, 1024), 0),
        ("s32", (512, 2048), 1),
    ):
        name = f"cumsum {dtype} {label(shape)} axis {axis}"
        yield Case(name, partial(cumsum, dtype, shape, axis))
    for shape in ((128, 768), (512, 3072)):
        yield Case(f"quantize_dynamic f32 {label(shape)} fresh", partial(dynamic, shape))


def normalize(op: str, shape: Shape) -> Match:
    x, torch = random(shape, "f32"), pytorch()
    others = [random(shape[-1:], "f32", seed) for seed in ((1, 2) if op == "layer" else (1,))]
    subject = Subject("normalize", x, *map(transom.constant, others), op=op)
    source, *factors = map(torch.from_numpy, (x, *others))
    function = torch.layer_norm if op == "layer" else torch.rms_norm
    operator = "LayerNormalization" if op == "layer" else "SimplifiedLayerNormalization"
    inputs = [x, *map(Constant, others)]
    peers = {
        "torch": partial(function, source, shape[-1:], *factors, eps=1e-5),
        "onnxruntime": OnnxOperator(operator, inputs, subject.output(), allocate=True),
    }
    return subject.against(peers, fresh=True, atol=subject.rounding)


def l2(shape: Shape) -> Match:
    x, torch = random(shape, "f32"), pytorch()
    subject = Subject("normalize", x, op="l2")
    source, out = torch.from_numpy(x), torch.from_numpy(subject.output())
    peers = {
        "torch": partial(torch.nn.functional.normalize, source, out=out),
        "onnxruntime": OnnxOperator("LpNormalization", [x], subject.output()),
    }
    return subject.against(peers, atol=subject.rounding)


def groups(shape: Shape) -> Match:
    x, torch = random(shape, "f32"), pytorch()
    others = [random(shape[-2:], "f32", seed) for seed in (1, 2)]
    subject = Subject("normalize", x, *map(transom.constant, others), axis=(1, 2, 4))
    image = torch.from_numpy(x).flatten(3).permute(0, 3, 1, 2)
    call = partial(
        torch.group_norm, image, shape[3], *(torch.from_numpy(w.ravel()) for w in others)
    )
    peer = Timed(call, lambda out: out.permute(0, 2, 3, 1).reshape(shape), atol=subject.rounding)
    return subject.against({"torch": peer}, fresh=True)


def log_softmax(shape: Shape) -> Match:
    x, torch = random(shape, "f32"), pytorch()
    subject = Subject("softmax", x, log=True)
    source, out = torch.from_numpy(x), torch.from_numpy(subject.output())
    peers = {
        "torch": partial(torch.log_softmax, source, -1, out=out),
        "onnxruntime": OnnxOperator("LogSoftmax", [x], subject.output()),
    }
    return subject.against(peers, atol=subject.rounding)


def cumsum(dtype: str, shape: Shape, axis: int) -> Match:
    x, torch = random(shape, dtype), pytorch()
    subject = Subject("cumsum", x, axis=axis)
    source, out = torch.from_numpy(x), torch.from_numpy(subject.output())
    peers = {
        "torch": partial(torch.cumsum, source, axis, out=out),
        "numpy": partial(np.cumsum, x, axis, out=subject.output()),
    }
    if dtype != "f32":  # ONNX has no sum that widens
        return subject.against(peers)
    peers["onnxruntime"] = OnnxOperator("CumSum", [x, Constant(axis, np.int64)], subject.output())
    return subject.against(peers, atol=subject.rounding)


def dynamic(shape: Shape) -> Match:
    x = random(shape, "f32")
    like = [np.asarray(each) for each in transom.quantize_dynamic(x, backend="reference")]
    calls = (
        partial(transom.quantize_dynamic, x, backend="cpu"),
        OnnxOperator("DynamicQuantizeLinear", [x], like, allocate=True),
    )
    ours, peer = (Timed(call, lambda outputs: outputs[0]) for call in calls)
    return Match(ours, {"onnxruntime": peer}, like[0], x.nbytes + like[0].nbytes)
