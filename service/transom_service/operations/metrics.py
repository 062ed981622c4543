"""What the server counts. No label takes a value from a request."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from pathlib import Path

from transom.errors import Error
from transom.info import Info
from transom.options import BACKENDS
from transom.registry import KERNELS
from transom_service.operations.series import Family, Series

OTHER = "other"
"""The label of whatever is not listed in advance."""
ANY_GRAPH = "graph"

_SECONDS = (1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)
_DEVICES_PER_BACKEND = 16


class Metrics:
    """One worker's counts, which only its event loop changes, and the sum over all workers."""

    def __init__(self, path: Path, routes: Iterable[str], graph_names: Iterable[str]) -> None:
        errors: list[type[Error]] = [
            Error,
            *(e for e in Error.__subclasses__() if e.__module__ == Error.__module__),
        ]
        route = {"route": list(dict.fromkeys([*routes, OTHER]))}
        status = {"status": [*sorted({200, 204, *(error.status for error in errors)}), OTHER]}
        code = {"code": list(dict.fromkeys(error.code for error in errors))}
        kernel = {"kernel": list(dict.fromkeys([*KERNELS, *graph_names, ANY_GRAPH]))}
        pairs = itertools.product(BACKENDS, range(_DEVICES_PER_BACKEND))
        device = {"device": [*(f"{backend}:{index}" for backend, index in pairs), OTHER]}

        self._series = Series("transom")
        add = self._series.add
        self._requests = add("counter", "requests", "Requests answered.", route | status)
        self._request_seconds = add(
            "histogram", "request_seconds", "From the headers to the reply's end.", route, _SECONDS
        )
        self._rejections = add(
            "counter", "rejections", "Requests answered with an error.", code, shows_zeros=True
        )
        self._queue_seconds = add(
            "histogram", "queue_seconds", "How long jobs waited.", kernel, _SECONDS
        )
        self._compute_seconds = add(
            "histogram", "compute_seconds", "How long jobs ran.", kernel, _SECONDS
        )
        self._batch_size = add(
            "histogram", "batch_size", "The size of each job's batch.", kernel, _BATCH_SIZES
        )
        self._device_jobs = add("counter", "device_jobs", "Jobs that a device worked on.", device)
        self._device_seconds = add(
            "counter", "device_busy_seconds", "Their compute time, a batch's counted once.", device
        )
        self._levels = [
            add("gauge", "requests_in_flight", "Requests accepted and not yet answered."),
            add("gauge", "jobs_waiting", "Jobs in the queue."),
            add("gauge", "request_memory_bytes", "What requests hold of the memory budget."),
            add("gauge", "devices_failing", "Devices taken out, once for each worker."),
        ]
        self._dropped_lines = add("counter", "log_lines_dropped", "Lines that stderr did not take.")
        self._cells = self._series.open(path)

    def count_request(self, route: str, status: int, error: Error | None, seconds: float) -> None:
        cell_of = self._requests.cell_of
        self._cells[cell_of.get((route, status), cell_of[route, OTHER])] += 1
        self._observe(self._request_seconds, (route,), seconds)
        if error is not None:
            self._cells[self._rejections.cell_of[error.code,]] += 1

    def count_job(self, kernel: str, info: Info) -> None:
        key, seconds = (kernel,), info.compute_ms / 1000
        self._observe(self._queue_seconds, key, info.queue_ms / 1000)
        self._observe(self._compute_seconds, key, seconds)
        self._observe(self._batch_size, key, info.batch_size)
        for device in info.devices:
            key = (device,) if (device,) in self._device_jobs.cell_of else (OTHER,)
            self._cells[self._device_jobs.cell_of[key]] += 1
            self._cells[self._device_seconds.cell_of[key]] += seconds / info.batch_size

    def count_dropped_lines(self, count: int) -> None:
        self._cells[self._dropped_lines.cell_of[()]] += count

    def set_levels(self, *, in_flight: int, waiting: int, memory_bytes: int, failing: int) -> None:
        values: Sequence[int] = in_flight, waiting, memory_bytes, failing
        for gauge, value in zip(self._levels, values, strict=True):
            self._cells[gauge.cell_of[()]] = value

    def render(self) -> bytes:
        """The reply of `/metrics`. It reads files, and may be called from any thread."""
        return self._series.render()

    def _observe(self, histogram: Family, key: tuple[str], value: float) -> None:
        first, bounds = histogram.cell_of[key], histogram.bounds
        self._cells[first + bisect_left(bounds, value)] += 1
        self._cells[first + len(bounds) + 1] += value
