"""The network kernels that hold weights or slide a window: convolutions, gemm and pooling.

Images are NHWC for everyone who can take them so, which spares a peer its own transposes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import (
    ONE_STEP,
    Shape,
    Subject,
    channels_first,
    channels_last,
    label,
    random,
)
from bench.peers import Array, Constant, OnnxOperator, pytorch, quantization

_OF_X, _WEIGHT_SCALE = (0.02, 119), 0.01
_CLIP = (1, 16, 56, 56, 64)


class Convolution(NamedTuple):
    x: Shape
    size: int
    stride: int
    filters: int | None
    """None for a depthwise convolution."""

    @property
    def kernel(self) -> str:
        return "conv2d" if self.filters else "depthwise_conv2d"

    @property
    def groups(self) -> int:
        return 1 if self.filters else self.x[3]

    @property
    def depth(self) -> int:
        return self.size**2 * self.x[3] // self.groups

    def weights(self, dtype: str) -> tuple[Array, Array]:
        """The same weights in transom's layout and in OIHW."""
        channels = self.x[3]
        if self.filters:
            values = random((self.filters, self.size, self.size, channels), dtype, 1)
            return values, values.transpose(0, 3, 1, 2)
        values = random((self.size, self.size, channels), dtype, 1)
        return values, values.transpose(2, 0, 1)[:, None]

    def subject(self, *inputs: Any, **out: Any) -> Subject:
        return Subject(self.kernel, *inputs, stride=self.stride, padding=self.size // 2, **out)

    def __str__(self) -> str:
        filters = f" to {self.filters}" if self.filters else ""
        return f"{label(self.x)} {self.size}x{self.size}/{self.stride}{filters}"


_CONVOLUTIONS = (
    Convolution((1, 224, 224, 3), 7, 2, 64),
    Convolution((4, 56, 56, 64), 3, 1, 64),
    Convolution((4, 14, 14, 256), 3, 1, 256),
    Convolution((4, 57, 55, 67), 3, 2, 131),
    Convolution((4, 56, 56, 24), 1, 1, 144),
    Convolution((4, 56, 56, 144), 3, 1, None),
    Convolution((4, 112, 112, 96), 3, 2, None),
)
_ONE_ROW = (1, 4096, 4096)


def cases() -> Iterator[Case]:
    for layer in _CONVOLUTIONS:
        yield Case(f"{layer.kernel} qasymm8 {layer}", partial(quantized_convolution, layer))
    for layer in (_CONVOLUTIONS[1], _CONVOLUTIONS[5]):
        yield Case(f"{layer.kernel} f32 {layer}", partial(float_convolution, layer))
    for sizes in ((1024, 1024, 1024), (509, 1031, 263), (1, 2048, 2048)):
        yield Case(f"gemm f32 {label(sizes)} constant b", partial(gemm, sizes, True))
    yield Case(f"gemm f32 {label(_ONE_ROW)}", partial(gemm, _ONE_ROW, False))
    for dtype in ("u8", "f32"):
        shape = (4, 112, 112, 64)
        yield Case(f"pool2d max {dtype} {label(shape)} 3x3/2", partial(pool, dtype, shape))
    shape = (32, 7, 7, 1280)
    yield Case(f"pool2d average qasymm8 {label(shape)} global", partial(average, shape))
    for op, size in (("max", 3), ("average", 2)):
        yield Case(f"pool3d {op} f32 {label(_CLIP)} {size}/2", partial(pool3d, op, size))


def quantized_convolution(layer: Convolution) -> Match:
    x, (weights, oihw) = random(layer.x, "u8"), layer.weights("s8")
    bias = random(oihw.shape[:1], "s16", 2).astype(np.int32)
    of_out = 0.04 * math.sqrt(layer.depth), 127
    subject = layer.subject(
        transom.Tensor(x, "qasymm8", *_OF_X),
        transom.constant(transom.Tensor(weights, "qsymm8", _WEIGHT_SCALE)),
        transom.constant(bias),
        out=transom.Spec("qasymm8", None, *of_out),
    )
    peers = {}
    for name, form, zero_point in (
        ("onnxruntime", oihw.view(np.uint8) ^ 0x80, 128),
        ("onnxruntime u8s8", oihw, 0),
    ):
        of_weights = quantization(_WEIGHT_SCALE, zero_point, form.dtype)
        inputs = [x, *quantization(*_OF_X), Constant(form), *of_weights, *quantization(*of_out)]
        operator = OnnxOperator(
            "QLinearConv",
            [*inputs, Constant(bias)],
            subject.output(),
            domain="com.microsoft",
            channels_last=1,
            group=layer.groups,
            strides=[layer.stride] * 2,
            pads=[layer.size // 2] * 4,
        )
        peers[name] = Timed(operator, atol=1)
    return subject.against(peers, operations=2 * layer.depth * subject.expected.size, note=ONE_STEP)


def float_convolution(layer: Convolution) -> Match:
    x, (weights, oihw), torch = random(layer.x, "f32"), layer.weights("f32"), pytorch()
    subject, padding = layer.subject(x, transom.constant(weights)), layer.size // 2
    filters = torch.from_numpy(oihw).contiguous(memory_format=torch.channels_last)
    image = torch.from_numpy(x).permute(0, 3, 1, 2)
    arguments = (image, filters, None, layer.stride, padding, 1, layer.groups)
    operator = OnnxOperator(
        "Conv",
        [channels_first(x), Constant(oihw)],
        channels_first(subject.output()),
        allocate=True,
        group=layer.groups,
        strides=[layer.stride] * 2,
        pads=[padding] * 4,
    )
    atol = subject.rounding
    peers = {
        "torch": Timed(partial(torch.conv2d, *arguments), channels_last, atol=atol),
        "onnxruntime": Timed(operator, channels_last, atol=atol),
    }
    operations = 2 * layer.depth * subject.expected.size
    return subject.against(peers, fresh=True, atol=atol, operations=operations)


def gemm(sizes: Shape, constant: bool) -> Match:
    a, b, torch = random(sizes[:2], "f32"), random(sizes[1:], "f32", 1), pytorch()
    subject = Subject("gemm", a, transom.constant(b) if constant else b)
    x, y, out = map(torch.from_numpy, (a, b, subject.output()))
    peers = {
        "numpy": partial(np.matmul, a, b, out=subject.output()),
        "torch": partial(torch.mm, x, y, out=out),
        "onnxruntime": OnnxOperator(
            "MatMul", [a, Constant(b) if constant else b], subject.output()
        ),
    }
    return subject.against(peers, atol=subject.rounding, operations=2 * math.prod(sizes))


def pool(dtype: str, shape: Shape) -> Match:
    x = random(shape, dtype)
    subject = Subject("pool2d", x, op="max", size=3, stride=2, padding=1)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    if dtype == "u8":
        peer = OnnxOperator("NhwcMaxPool", [x], subject.output(), domain="com.microsoft", **window)
        return subject.against({"onnxruntime": peer})
    torch = pytorch()
    image = torch.from_numpy(x).permute(0, 3, 1, 2)
    planes = channels_first(subject.output())
    calls = {
        "torch": partial(torch.max_pool2d, image, 3, 2, 1),
        "onnxruntime": OnnxOperator(
            "MaxPool", [channels_first(x)], planes, allocate=True, **window
        ),
    }
    return subject.against({k: Timed(v, channels_last) for k, v in calls.items()}, fresh=True)


def pool3d(op: str, size: int) -> Match:
    x, torch, padding = random(_CLIP, "f32"), pytorch(), (size - 1) // 2
    subject = Subject("pool3d", x, op=op, size=size, stride=2, padding=padding)
    planes, out = channels_first(x), channels_first(subject.output())
    window = {"kernel_shape": [size] * 3, "strides": [2] * 3, "pads": [padding] * 6}
    function = torch.max_pool3d if op == "max" else torch.nn.functional.avg_pool3d
    calls = {
        "torch": partial(function, torch.from_numpy(planes), size, 2, padding),
        "torch channels last": partial(
            function, torch.from_numpy(x).movedim(-1, 1), size, 2, padding
        ),
        "onnxruntime": OnnxOperator(f"{op.title()}Pool", [planes], out, allocate=True, **window),
    }
    peers = {k: Timed(v, channels_last, atol=subject.rounding) for k, v in calls.items()}
    return subject.against(peers, fresh=True)


def average(shape: Shape) -> Match:
    x = random(shape, "u8")
    subject = Subject("pool2d", transom.Tensor(x, "qasymm8", *_OF_X), op="average")
    operator = OnnxOperator(
        "QLinearGlobalAveragePool",
        [x, *quantization(*_OF_X), *quantization(*_OF_X)],
        subject.output(),
        domain="com.microsoft",
        channels_last=1,
    )
    return subject.against({"onnxruntime": Timed(operator, atol=1)}, note=ONE_STEP)
