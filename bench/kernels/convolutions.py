"""Transposed and three-dimensional convolutions. Each peer gets the layout that it is best in."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import Shape, Subject, channels_first, channels_last, label, random
from bench.peers import Constant, OnnxOperator, pytorch

_LAYERS = (
    ("conv_transpose2d", (1, 64, 64, 256), (128, 2, 2, 256), 2, 0),  # U-Net
    ("conv_transpose2d", (8, 16, 16, 256), (128, 4, 4, 256), 2, 1),  # DCGAN
    ("conv3d", (1, 8, 28, 28, 128), (128, 3, 3, 3, 128), 1, 1),  # ResNet 3D
    ("conv3d", (1, 32, 32, 32, 32), (32, 3, 3, 3, 32), 1, 1),  # 3D U-Net
)


def cases() -> Iterator[Case]:
    for kernel, x, weights, stride, padding in _LAYERS:
        name = f"{kernel} f32 {label(x)} {label(weights[1:-1])}/{stride} to {weights[0]}"
        yield Case(name, partial(_match, kernel, x, weights, stride, padding))


def _match(kernel: str, shape: Shape, filter_shape: Shape, stride: int, padding: int) -> Match:
    x, weights, torch = random(shape, "f32"), random(filter_shape, "f32", 1), pytorch()
    subject = Subject(kernel, x, transom.constant(weights), stride=stride, padding=padding)
    is_3d, axes = kernel == "conv3d", len(shape) - 2
    theirs = channels_first(weights) if is_3d else np.moveaxis(weights, -1, 0).copy()
    layout = torch.channels_last_3d if is_3d else torch.channels_last
    tensors = (
        torch.from_numpy(each).contiguous(memory_format=layout)
        for each in (channels_first(x), theirs)
    )
    operator = OnnxOperator(
        "Conv" if is_3d else "ConvTranspose",
        [channels_first(x), Constant(theirs)],
        channels_first(subject.output()),
        allocate=True,
        strides=[stride] * axes,
        pads=[padding] * 2 * axes,
    )
    calls = {
        "torch": partial(getattr(torch, kernel), *tensors, None, stride, padding),
        "onnxruntime": operator,
    }
    atol = subject.rounding
    peers = {name: Timed(call, channels_last, atol=atol) for name, call in calls.items()}
    pixels = math.prod((subject.expected if is_3d else x).shape[:-1])
    return subject.against(peers, fresh=True, atol=atol, operations=2 * pixels * weights.size)
