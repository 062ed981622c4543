"""gemmlowp, named by M x K x N."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

import transom
from bench.harness import Case, Match, Timed
from bench.kernels.common import ONE_STEP, Shape, Subject, label, random
from bench.peers import Array, Constant, OnnxOperator, pytorch, quantization

_SQUARE, _TALL, _ONE_ROW = (1024, 1024, 1024), (12544, 576, 64), (1, 4096, 4096)
_A_SCALE, _A_ZERO_POINT, _B_SCALE = 0.02, 119, 0.01


def cases() -> Iterator[Case]:
    main = (_SQUARE, _TALL, _ONE_ROW)
    others = ((1021, 1031, 1013), (50176, 27, 32), (4, 4096, 4096), (49, 4608, 512), (64, 64, 64))
    for sizes in main + others:
        target = 1 if sizes in main else None
        yield Case(f"gemmlowp u8 {label(sizes)} constant b", partial(unsigned, sizes, True), target)
    for sizes in main:
        yield Case(f"gemmlowp u8 {label(sizes)}", partial(unsigned, sizes, False), 1)
    yield Case(f"gemmlowp s8 {label(_SQUARE)}", partial(signed, _SQUARE))
    for sizes in (_SQUARE, _TALL):
        name = f"gemmlowp u8 to qasymm8 {label(sizes)} constant b"
        yield Case(name, partial(requantized, sizes))


def _operands(sizes: Shape, dtype: str) -> tuple[Array, Array]:
    m, k, n = sizes
    return random((m, k), dtype), random((k, n), dtype, 1)


def _forms(b: Array, zero_point: int) -> dict[str, tuple[Array, Constant]]:
    """b as unsigned and as signed bytes. The second is faster, but not exact on every CPU."""
    return {
        "onnxruntime": (b, Constant(zero_point, np.uint8)),
        "onnxruntime u8s8": ((b ^ 0x80).view(np.int8), Constant(zero_point - 128, np.int8)),
    }


def unsigned(sizes: Shape, constant: bool) -> Match:
    (a, b), b_zero_point = _operands(sizes, "u8"), 131
    weights = transom.Tensor(b, "qasymm8", _B_SCALE, b_zero_point)
    subject = Subject(
        "gemmlowp",
        transom.Tensor(a, "qasymm8", _A_SCALE, _A_ZERO_POINT),
        transom.constant(weights) if constant else weights,
    )
    peers = {
        name: OnnxOperator(
            "MatMulInteger",
            [a, Constant(form) if constant else form, Constant(_A_ZERO_POINT, np.uint8), zero],
            subject.output(),
        )
        for name, (form, zero) in _forms(b, b_zero_point).items()
    }
    return subject.against(peers, operations=2 * math.prod(sizes))


def signed(sizes: Shape) -> Match:
    (a, b), torch = _operands(sizes, "s8"), pytorch()
    subject, middle = Subject("gemmlowp", a, b), Constant(128, np.uint8)
    x, y, out = map(torch.from_numpy, (a, b, subject.output()))
    shifted = [each.view(np.uint8) ^ 0x80 for each in (a, b)]
    peers = {
        "onnxruntime": OnnxOperator("MatMulInteger", [*shifted, middle, middle], subject.output()),
        "onnxruntime s8s8": OnnxOperator("MatMulInteger", [a, b], subject.output()),
        "torch": partial(torch._int_mm, x, y, out=out),
    }
    return subject.against(peers, operations=2 * math.prod(sizes))


def requantized(sizes: Shape) -> Match:
    (a, b), b_zero_point = _operands(sizes, "u8"), 128
    out_scale, out_zero_point = 0.04 * math.sqrt(sizes[1]), 127
    subject = Subject(
        "gemmlowp",
        transom.Tensor(a, "qasymm8", _A_SCALE, _A_ZERO_POINT),
        transom.constant(transom.Tensor(b, "qasymm8", _B_SCALE, b_zero_point)),
        out=transom.Spec("qasymm8", scale=out_scale, zero_point=out_zero_point),
    )
    of_a, of_out = quantization(_A_SCALE, _A_ZERO_POINT), quantization(out_scale, out_zero_point)
    peers = {}
    for name, (form, zero) in _forms(b, b_zero_point).items():
        inputs = [a, *of_a, Constant(form), Constant(_B_SCALE, np.float32), zero, *of_out]
        peers[name] = Timed(OnnxOperator("QLinearMatMul", inputs, subject.output()), atol=1)
    return subject.against(peers, operations=2 * math.prod(sizes), note=ONE_STEP)
