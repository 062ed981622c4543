"""Time and memory at ten times the usual size, against ten jobs of the usual size.

The ten have data of their own, so both sides read from memory alike. A ratio near or above 1 says
that time grows no faster than the work. `peak_mb` is for one job, its output included. Where
the work is the square of a length, that length grows by the root of ten, and so should the memory.
"""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np

import transom
from bench.harness import Case, Match, Measured, Sample, SkipError, WrongResultError
from bench.kernels.common import Shape, random
from bench.kernels.indexing import detections, indices_below
from bench.models import int8_model
from transom.core import memory
from transom.formats import json, msgpack
from transom.formats.allowance import Allowance
from transom.formats.tensors import read_tensor
from transom.graph import import_onnx

Job: TypeAlias = Callable[..., Any]
"""Takes `backend`, and returns a tensor."""
Maker: TypeAlias = Callable[[int], Job]
"""Makes a job that is so many times the usual size."""

TIMES = 10
_HEIGHT, _WIDTH = 1080, 1920
_STATUS, _CLEAR_REFS = Path("/proc/self/status"), Path("/proc/self/clear_refs")


def cases() -> Iterator[Case]:
    for name, make in _MAKERS.items():
        yield Case(name, partial(_match, make), rounds=9)


def _bytes(*shape: int) -> transom.Tensor:
    return transom.Tensor(random(shape, "u8", seed=len(shape)), "qasymm8", 0.02, 120)


def _frame(times: int, *channels: int) -> Any:
    return random((times * _HEIGHT, _WIDTH, *channels), "u8")


def _weights(shape: Shape) -> transom.Tensor:
    return transom.constant(transom.Tensor(random(shape, "s8"), "qsymm8", 0.001))


def _spaced_points(times: int) -> Job:
    x, order = np.ones((times * _HEIGHT // 4, _WIDTH), np.uint8), {"order": "strongest"}
    find = partial(transom.find_points, x, limit=times * 2000, min_distance=20, **order)
    return lambda backend: find(backend=backend)[0]


def _top_k(times: int) -> Job:
    x = random((times * 1_000_000,), "f32")
    return lambda backend: transom.top_k(x, k=100, backend=backend).indices


def _suppression(times: int) -> Job:
    boxes, scores = detections(1, times * 20_000)
    return lambda backend: transom.non_max_suppression(boxes, scores, k=300, backend=backend)[0]


def _self_attention(times: int) -> Job:
    x = random((2, round(1024 * times**0.5), 64), "f32")
    return partial(transom.attention, x, x, x)


def _of_boxes(kernel: Job, side: float, times: int) -> Job:
    """Many small boxes, whose coordinates reach `side`."""
    corners = np.random.default_rng(0).uniform(0, 0.98, (times * 2000, 2))
    boxes = (np.hstack([corners, corners + 0.02]) * side).astype(np.float32)
    return partial(kernel, random((1, 256, 256, 16), "f32"), boxes, size=2)


def _argmax_pool2d(times: int) -> Job:
    x = random((1, times * 112, 112, 64), "f32")
    return lambda backend: transom.argmax_pool2d(x, size=3, stride=2, backend=backend).indices


def _blockwise(times: int) -> Job:
    columns, depth, block = times * 1024, 1024, 32
    weights = transom.constant(random((columns, depth // block, block // 2), "u8"))
    scales = transom.constant(random((columns, depth // block), "f32"))
    return partial(transom.gemm_blockwise, random((4, depth), "f32"), weights, scales)


def _floats(*shape: int) -> transom.Tensor:
    return transom.constant(random(shape, "f32"))


def _lstm(times: int) -> Job:
    x = random((times * 1000, 4, 128), "f32")
    weights = [transom.constant(random((512, 128), "f32", seed) / 20) for seed in (1, 2)]
    return lambda backend: transom.lstm(x, *weights, backend=backend).out


def _resnet(times: int) -> Job:
    from bench.networks import INPUT, OUTPUT, images

    graph, feeds = import_onnx(int8_model("ResNet-18")), {INPUT: images(times)}
    return lambda backend: graph.run(feeds, backend=backend)[OUTPUT]


def _build_and_run(times: int) -> Job:
    x = random((64,), "s32")

    def job(backend: str) -> transom.Tensor:
        build = transom.GraphBuilder()
        total = first = build.input("x", transom.Spec("s32", x.shape))
        for _ in range(100 * times):
            total = build.add(total, first)
        return build.finish({"total": total}).run({"x": x}, backend=backend)["total"]

    return job


def _decode_and_add(codec: Any, times: int) -> Job:
    body = codec.encode({"dtype": "u8", "data": random((times * 100, 1000), "u8").tolist()})

    def job(backend: str) -> transom.Tensor:
        allowance = Allowance.unlimited()
        x: Any = read_tensor(codec.decode(memoryview(body), allowance), allowance)
        return transom.add(x, x, backend=backend)

    return job


_OUT = transom.Spec("qasymm8", None, 0.5, 128)
_MAKERS: dict[str, Maker] = {
    "add, rows": lambda n: partial(transom.add, _frame(n), _frame(n)),
    "reduce, the reduced axis": lambda n: partial(transom.reduce, _frame(n), op="sum", axis=0),
    "argmax, the reduced axis": lambda n: partial(transom.reduce, _frame(n), op="argmax", axis=0),
    "integral_image, rows": lambda n: partial(transom.integral_image, _frame(n)),
    "transpose, rows": lambda n: partial(transom.transpose, _frame(n)),
    "concatenate, inputs": lambda n: partial(
        transom.concatenate, [random((_HEIGHT, 256), "u8") for _ in range(6 * n)], axis=1
    ),
    "resize, rows": lambda n: partial(transom.resize, _frame(n, 3), size=(n * 721, 1283)),
    "pool2d, rows": lambda n: partial(transom.pool2d, _frame(n, 3), op="max", size=3, stride=2),
    "softmax, the line": lambda n: partial(transom.softmax, _bytes(64, n * 10_000)),
    "normalize, the line": lambda n: partial(transom.normalize, random((64, n * 4096), "f32")),
    "cumsum, the line": lambda n: partial(transom.cumsum, random((16, n * 16_384), "f32")),
    "top_k, the line": _top_k,
    "fft, a prime line": lambda n: partial(
        transom.fft, random((100_003 if n > 1 else 10_007, 2), "f32")
    ),
    "lstm, steps": _lstm,
    "attention, keys": lambda n: partial(
        transom.attention, random((2, 512, 64), "f32"), *[random((2, n * 1024, 64), "f32")] * 2
    ),
    "attention, queries and keys": _self_attention,
    "gemm_blockwise, columns": _blockwise,
    "roi_align, boxes": partial(_of_boxes, transom.roi_align, 256),
    "roi_pool, boxes": partial(_of_boxes, transom.roi_pool, 256),
    "crop_resize, boxes": partial(_of_boxes, transom.crop_resize, 1),
    "grid_sample, rows of the grid": lambda n: partial(
        transom.grid_sample, random((256, 256, 3), "f32"), random((n * 256, 256, 2), "f32")
    ),
    "argmax_pool2d, rows": _argmax_pool2d,
    "pool3d, planes": lambda n: partial(
        transom.pool3d, random((1, n * 16, 56, 56, 16), "f32"), op="max", size=2
    ),
    "conv_transpose2d, rows": lambda n: partial(
        transom.conv_transpose2d,
        random((1, n * 32, 32, 32), "f32"),
        _floats(16, 4, 4, 32),
        stride=2,
    ),
    "conv3d, planes": lambda n: partial(
        transom.conv3d, random((1, n * 8, 16, 16, 16), "f32"), _floats(16, 3, 3, 3, 16), padding=1
    ),
    "gather, indices": lambda n: partial(
        transom.gather, random((30_000, 64), "f32"), indices_below(30_000, n * 20_000)
    ),
    "scatter, updates of few rows": lambda n: partial(
        transom.scatter,
        random((100, 16), "f32"),
        indices_below(100, n * 100_000, 1),
        random((n * 100_000, 16), "f32"),
        op="add",
    ),
    "non_max_suppression, boxes": _suppression,
    "gemmlowp, rows": lambda n: partial(
        transom.gemmlowp, _bytes(n * 512, 512), _weights((512, 512))
    ),
    "gemmlowp, depth": lambda n: partial(
        transom.gemmlowp, _bytes(512, n * 512), _weights((n * 512, 512))
    ),
    "conv2d, rows": lambda n: partial(
        transom.conv2d, _bytes(1, n * 56, 56, 64), _weights((64, 3, 3, 64)), padding=1, out=_OUT
    ),
    "canny of noise, rows": lambda n: partial(transom.canny, _frame(n), low=100, high=1000),
    "find_points of a flat picture, rows": _spaced_points,
    "int8 ResNet-18, batch": _resnet,
    "building and running a graph, nodes": _build_and_run,
    "reading JSON lists, rows": partial(_decode_and_add, json),
    "reading msgpack lists, rows": partial(_decode_and_add, msgpack),
}


def _match(make: Maker) -> Match:
    if not _CLEAR_REFS.exists():
        raise SkipError("measuring memory needs Linux")
    large, usual = make(TIMES), [make(1) for _ in range(TIMES)]
    for job in (large, usual[0]):
        if not np.array_equal(job(backend="cpu"), job(backend="reference")):
            raise WrongResultError("it differs from the reference")
    return Match(_contender([large]), {f"{TIMES} usual jobs": _contender(usual)})


def _contender(jobs: Sequence[Job]) -> Measured:
    figures = {"peak_mb": _peak_bytes(jobs[0]) / 1e6}

    def run_all() -> float:
        started = time.perf_counter()
        results = [job(backend="cpu") for job in jobs]  # kept, as the large job's result is
        del results
        return time.perf_counter() - started

    return Measured(lambda: Sample(min(run_all(), run_all()), figures))


def _peak_bytes(job: Job) -> int:
    """How far the resident size rises, when there is no idle memory to reuse."""
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    _CLEAR_REFS.write_text("5")
    before = _status_bytes("VmRSS")
    with mock.patch.object(memory, "POOL", memory.HostPool(memory.POOL.idle_limit_bytes)):
        job(backend="cpu")
        return _status_bytes("VmHWM") - before


def _status_bytes(name: str) -> int:
    fields = dict(line.split(":", 1) for line in _STATUS.read_text().splitlines())
    return int(fields[name].split()[0]) * 1024
