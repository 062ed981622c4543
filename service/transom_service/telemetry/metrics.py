"""What the server counts. No label takes a value from a request."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from transom.core.info import Info
from transom.errors import Error
from transom.ops.registry import KERNELS
from transom.runtime.options import BACKENDS
from transom_service.telemetry.series import Series

OTHER = "other"
"""The label of whatever is not listed in advance."""
ANY_GRAPH = "graph"

_SECONDS = (1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)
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
        request_seconds = add(
            "histogram", "request_seconds", "From the headers to the reply's end.", route, _SECONDS
        )
        self._rejections = add(
            "counter", "rejections", "Requests answered with an error.", code, shows_zeros=True
        )
        queue_seconds = add("histogram", "queue_seconds", "How long jobs waited.", kernel, _SECONDS)
        compute_seconds = add(
            "histogram", "compute_seconds", "How long jobs ran.", kernel, _SECONDS
        )
        batch_size = add(
            "histogram", "batch_size", "The size of each job's batch.", kernel, _BATCH_SIZES
        )
        device_jobs = add("counter", "device_jobs", "Jobs that a device worked on.", device)
        device_seconds = add(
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
        self._observe_request, self._observe_queue, self._observe_compute, self._observe_batch = (
            map(
                self._series.observer, (request_seconds, queue_seconds, compute_seconds, batch_size)
            )
        )
        self._device_cells = {
            key[0]: (cell, device_seconds.cell_of[key]) for key, cell in device_jobs.cell_of.items()
        }

    def count_request(self, route: str, status: int, error: Error | None, seconds: float) -> None:
        cell_of = self._requests.cell_of
        cell = cell_of.get((route, status))
        self._cells[cell_of[route, OTHER] if cell is None else cell] += 1.0
        self._observe_request(route, seconds)
        if error is not None:
            self._cells[self._rejections.cell_of[error.code,]] += 1.0

    def count_job(self, kernel: str, info: Info) -> None:
        seconds = info.compute_ms / 1000
        self._observe_queue(kernel, info.queue_ms / 1000)
        self._observe_compute(kernel, seconds)
        self._observe_batch(kernel, info.batch_size)
        for device in info.devices:
            jobs, busy = self._device_cells.get(device) or self._device_cells[OTHER]
            self._cells[jobs] += 1.0
            self._cells[busy] += seconds / info.batch_size

    def count_dropped_lines(self, count: int) -> None:
        self._cells[self._dropped_lines.cell_of[()]] += count

    def set_levels(self, *, in_flight: int, waiting: int, memory_bytes: int, failing: int) -> None:
        values: Sequence[int] = in_flight, waiting, memory_bytes, failing
        for gauge, value in zip(self._levels, values, strict=True):
            self._cells[gauge.cell_of[()]] = value

    def render(self) -> bytes:
        """The reply of `/metrics`. It reads files, and may be called from any thread."""
        return self._series.render()
