"""The scheduler's own effect: `auto` against each fixed backend, and batching against none."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import transom
from bench.harness import Case, Match, SkipError, Timed
from transom.core.request import Request
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Job, Scheduler, default_scheduler, prepare_job

WITHIN_15_PERCENT = 0.87
SIZES = {"1 KB": 32, "64 KB": 256, "1 MB": 1024, "16 MB": 4096, "256 MB": 16384}
"""The side of a square u8 input of each size."""
WARM_UP_CALLS = 8
"""Enough for `auto` to have tried each route that it thinks promising, as in a running server."""
CALLERS = 32


def cases() -> Iterator[Case]:
    for label, side in SIZES.items():
        for kernel in ("add", "reduce", "integral_image", "gemmlowp"):
            set_up = functools.partial(_auto_against_fixed, kernel, side)
            yield Case(
                f"auto {kernel} {label}",
                set_up,
                WITHIN_15_PERCENT,
                rounds=31 if side <= 1024 else 9,
            )
    for waiting, target in ((CALLERS, 3.0), (256, 3.0), (1, 0.9)):
        yield Case(
            f"batching add 32x32, {waiting} waiting", functools.partial(_batching, waiting), target
        )


def hardware() -> dict[str, str]:
    return {each["id"]: each["name"] for each in transom.devices()["devices"]}


def _square(side: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).integers(0, 256, (side, side), np.uint8)


def _auto_against_fixed(kernel: str, side: int) -> Match:
    pool = default_scheduler().pool
    real = [b for b in ("opencl", "gles") if any(not d.shares_cpu for d in pool.devices(b))]
    if kernel == "gemmlowp" and side > (4096 if real else 1024):
        raise SkipError("a fixed backend would take minutes")
    inputs = [_square(side, seed) for seed in range(len(KERNELS[kernel].inputs[:2]))]
    params = {"op": "sum", "axis": 0} if kernel == "reduce" else {}

    def on(backend: str) -> Callable[[], Any]:
        return functools.partial(transom.run, kernel, *inputs, **params, backend=backend)

    for _ in range(WARM_UP_CALLS):
        chosen = on("auto")().info.devices
    fixed = ["cpu", *(real or ["opencl"] * bool(pool.devices("opencl")))]
    peers = {backend: Timed(on(backend)) for backend in fixed}
    return Match(Timed(on("auto")), peers, on("cpu")().numpy(), note="on " + ", ".join(chosen))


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
