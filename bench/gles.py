"""The gles backend beside the opencl backend, on tensors that are resident on the GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import transom
from bench.harness import Case, Match, SkipError, Timed
from bench.kernels.common import FRAME_1080P, Shape, label, random
from transom import DType, Spec, Tensor
from transom.runtime.scheduler import default_scheduler

SQUARE = (8192, 8192)
AWKWARD = (8191, 8195)
PRODUCT = (4096, 4096)
OF_OPENCL = 0.7
"""The target for add and concatenate."""

Operand = tuple[str, Shape] | tuple[str, Shape, float]
"""A dtype and a shape; for a quantized dtype, also a scale."""


def hardware() -> dict[str, str]:
    pool = default_scheduler().pool
    return {name: device.name for name in ("gles", "opencl") for device in pool.devices(name)[:1]}


def cases() -> Iterator[Case]:
    for dtype in ("u8", "s16", "s32", "f32", "f16"):
        yield _case(f"add {dtype}", [(dtype, SQUARE)] * 2, OF_OPENCL)
    for dtype in ("qasymm8", "qsymm16"):
        operands: list[Operand] = [(dtype, SQUARE, 0.047), (dtype, SQUARE, 0.031)]
        yield _case(f"add {dtype}", operands, OF_OPENCL, out=Spec(dtype, scale=0.083))
    # The round scales above happen to keep 16-bit sums away from ties, where they cost most.
    measured: list[Operand] = [("qsymm16", SQUARE, 0.0471713), ("qsymm16", SQUARE, 0.0309177)]
    name = "add qsymm16 with irregular scales"
    yield _case(name, measured, OF_OPENCL, out=Spec("qsymm16", scale=0.0812345))
    ties: list[Operand] = [("qasymm8", SQUARE, 0.1)] * 2
    yield _case("add qasymm8 with ties", ties, OF_OPENCL, out=Spec("qasymm8", scale=0.2))
    yield _case("add u8 to s16", [("u8", SQUARE)] * 2, OF_OPENCL, out="s16")
    yield _case("add u8 and a row", [("u8", AWKWARD), ("u8", AWKWARD[1:])], OF_OPENCL)
    yield _case("add u8", [("u8", FRAME_1080P)] * 2, OF_OPENCL)

    for dtype, shape, axis in (("f32", SQUARE, 0), ("f32", SQUARE, 1), ("u8", AWKWARD, 1)):
        yield _case(f"concatenate {dtype} axis {axis}", [(dtype, shape)] * 2, OF_OPENCL, axis=axis)
    scaled: list[Operand] = [("qasymm8", SQUARE, 0.047), ("qasymm8", SQUARE, 0.031)]
    yield _case("concatenate qasymm8 requantized", scaled, OF_OPENCL, axis=1)
    yield _case("depth_concatenate f16", [("f16", (64, 1024, 1024)), ("f16", (64, 1022, 1022))])

    for dtype, op in (("f32", "sum"), ("f32", "argmax"), ("u8", "sum")):
        for axis in (0, 1):
            yield _case(f"reduce {op} {dtype} axis {axis}", [(dtype, SQUARE)], op=op, axis=axis)
    yield _case("integral_image", [("u8", SQUARE)])

    a, b = ("qasymm8", PRODUCT, 0.02), ("qsymm8", PRODUCT, 0.01)
    requantized = Spec("qasymm8", scale=3.0, zero_point=128)
    yield _case("gemmlowp to s32", [a, b])
    yield _case("gemmlowp to qasymm8", [a, b], out=requantized)
    yield _case("gemmlowp one row", [("qasymm8", (1, PRODUCT[0]), 0.02), b])
    yield _case("gemmlowp_matrix_a_reduction", [("u8", SQUARE)])
    yield _case("gemmlowp_matrix_b_reduction", [("u8", SQUARE)])
    sums, vector = ("s32", SQUARE), ("s32", SQUARE[:1])
    offsets: dict[str, Any] = {"k": 4096, "a_zero_point": 3, "b_zero_point": 7}
    yield _case("gemmlowp_offset_contribution", [sums, vector, vector], out="s32", **offsets)
    yield _case(
        "gemmlowp_output_stage", [sums, vector], multiplier=2**30 + 1, shift=23, out=requantized
    )


def _case(
    name: str, operands: Sequence[Operand], target: float | None = None, **arguments: Any
) -> Case:
    """`name` starts with the kernel's."""
    set_up = functools.partial(_match, name.split()[0], operands, arguments)
    return Case(f"{name} {label(operands[0][1])}", set_up, target, rounds=9)


def _match(kernel: str, operands: Sequence[Operand], arguments: dict[str, Any]) -> Match:
    pool = default_scheduler().pool
    for backend in ("gles", "opencl"):
        if all(device.shares_cpu for device in pool.devices(backend)):
            raise SkipError(f"{backend} has no GPU here")
    tensors = [_tensor(seed, *operand) for seed, operand in enumerate(operands)]

    def call_on(backend: str) -> Callable[[], Any]:
        placed = [tensor.to(f"{backend}:0") for tensor in tensors]
        inputs = [placed] if kernel.endswith("concatenate") else placed
        return functools.partial(transom.run, kernel, *inputs, **arguments, backend=backend)

    calls = {backend: call_on(backend) for backend in ("gles", "opencl")}
    expected = calls["opencl"]()
    gles, opencl = (
        Timed(call, wait=pool.find(f"{backend}:0").synchronize) for backend, call in calls.items()
    )
    nbytes = sum(tensor.nbytes for tensor in tensors) + expected.nbytes
    operations = 2 * expected.size * tensors[0].shape[-1] if kernel == "gemmlowp" else 0
    return Match(gles, {"opencl": opencl}, expected.numpy(), nbytes, operations)


@functools.lru_cache(maxsize=4)
def _tensor(seed: int, dtype: str, shape: Shape, scale: float | None = None) -> Tensor:
    zero_point = 120 if DType(dtype).is_asymmetric else None
    return Tensor(random(shape, dtype, seed), dtype, scale, zero_point)
