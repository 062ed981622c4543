"""The scheduler's own effect: `auto` against each fixed backend, and batching against none."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, SkipError, Timed
from bench.kernels.common import Shape, random
from bench.kernels.photos import FRAME_4K, FRAME_1080P, photo
from transom.core.request import Request
from transom.graph import import_onnx
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Job, Scheduler, default_scheduler, prepare_job

NEAR_THE_BEST = 0.9
SIZES = {"1 KB": 32, "64 KB": 256, "1 MB": 1024, "16 MB": 4096, "256 MB": 16384}
"""The side of a square u8 input of each size."""
VISION: dict[str, dict[str, Any]] = {
    "blur": {"size": 5},
    "rank_filter": {"op": "median", "size": 5},
    "canny": {"low": 50, "high": 150},
    "harris_score": {},
    "hog": {},
    "resize": {"size": (720, 1280), "interpolation": "lanczos"},
}
MODELS = (
    ("ResNet-50", (1, 3, 224, 224)),
    ("ResNet-50", (32, 3, 224, 224)),
    ("transformer", (1, 16, 384)),
    ("transformer", (32, 128, 384)),
)
WARM_UP_CALLS = 8
"""Enough for `auto` to have tried each route that it thinks promising, as in a running server."""
CALLERS = 32


def cases() -> Iterator[Case]:
    for label, side in SIZES.items():
        for kernel in ("add", "reduce", "integral_image", "gemmlowp"):
            set_up, rounds = functools.partial(_kernel, kernel, side), 31 if side <= 4096 else 7
            yield Case(f"auto {kernel} {label}", set_up, NEAR_THE_BEST, rounds=rounds)
    for kernel in VISION:
        for label, frame in (("1080p", FRAME_1080P), ("4K", FRAME_4K)):
            set_up = functools.partial(_vision, kernel, frame)
            yield Case(f"auto {kernel} {label}", set_up, NEAR_THE_BEST)
    for name, shape in MODELS:
        set_up = functools.partial(_model, name, shape)
        yield Case(f"auto f32 {name}, batch {shape[0]}", set_up, NEAR_THE_BEST)
    for waiting, target in ((CALLERS, 3.0), (256, 3.0), (1, 0.9)):
        yield Case(
            f"batching add 32x32, {waiting} waiting", functools.partial(_batching, waiting), target
        )


def hardware() -> dict[str, str]:
    return {each["id"]: each["name"] for each in transom.devices()["devices"]}


def _square(side: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).integers(0, 256, (side, side), np.uint8)


def _gpu_backends() -> list[str]:
    pool = default_scheduler().pool
    return [b for b in ("opencl", "gles") if any(not d.shares_cpu for d in pool.devices(b))]


def _kernel(kernel: str, side: int) -> Match:
    real = _gpu_backends()
    if kernel == "gemmlowp" and side > (4096 if real else 1024):
        raise SkipError("a fixed backend would take minutes")
    inputs = [_square(side, seed) for seed in range(len(KERNELS[kernel].inputs[:2]))]
    params = {"op": "sum", "axis": 0} if kernel == "reduce" else {}
    others = real or ["opencl"] * bool(default_scheduler().pool.devices("opencl"))
    return _auto_against(
        ["cpu", *others], functools.partial(transom.run, kernel, *inputs, **params)
    )


def _require_opencl_gpu() -> None:
    if "opencl" not in _gpu_backends():
        raise SkipError("without a GPU there is nothing to choose")


def _vision(kernel: str, frame: Shape) -> Match:
    _require_opencl_gpu()
    run = functools.partial(transom.run, kernel, photo(frame, 1), **VISION[kernel])
    return _auto_against(["cpu", "opencl"], run)


@functools.lru_cache(maxsize=1)
def _graph(name: str) -> transom.Graph:
    from bench.networks import encoder_model, float_model

    return import_onnx(encoder_model() if name == "transformer" else float_model(name))


def _model(name: str, shape: Shape) -> Match:
    from bench.networks import INPUT, OUTPUT

    _require_opencl_gpu()
    graph, feeds = _graph(name), {INPUT: random(shape, "f32")}
    return _auto_against(["cpu", "opencl"], lambda **options: graph.run(feeds, **options)[OUTPUT])


def _auto_against(backends: Sequence[str], run: Callable[..., Any]) -> Match:
    for _ in range(WARM_UP_CALLS):
        chosen = run(backend="auto").info.devices
    peers = {backend: Timed(functools.partial(run, backend=backend)) for backend in backends}
    ours, expected = Timed(functools.partial(run, backend="auto")), run(backend="cpu").numpy()
    return Match(ours, peers, expected, note="on " + ", ".join(chosen))


@contextlib.contextmanager
def _batching(waiting: int) -> Iterator[Match]:
    """Jobs handed over at once, as the server's event loop does, and then all awaited."""
    devices = default_scheduler().pool.devices("opencl")[:1]
    if not devices:
        raise SkipError("there is no OpenCL device")
    pairs = [(_square(32, seed), _square(32, seed + waiting)) for seed in range(waiting)]
    requests = [
        Request({"a": transom.Tensor(a), "b": transom.Tensor(b)}, options={"backend": "opencl"})
        for a, b in pairs
    ]
    jobs = [prepare_job(KERNELS["add"], request) for request in requests]

    def burst(scheduler: Scheduler, jobs: list[Job]) -> list[Any]:
        futures = [scheduler.submit(job) for job in jobs]
        return [future.result()[0] for future in futures]

    with contextlib.ExitStack() as stack:
        on, off = (
            stack.enter_context(
                contextlib.closing(
                    Scheduler(DevicePool({"opencl": lambda: devices}), max_batch=most)
                )
            )
            for most in (64, 1)
        )
        yield Match(
            Timed(functools.partial(burst, on, jobs)),
            {"batching off": Timed(functools.partial(burst, off, jobs))},
            [np.minimum(a.astype(int) + b, 255) for a, b in pairs],
        )
