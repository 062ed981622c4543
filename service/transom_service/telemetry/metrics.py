"""What the server counts. Only a graph's name comes from a request, and those are bounded."""

from __future__ import annotations

import functools
from collections.abc import Collection
from pathlib import Path

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.multiprocess import MultiProcessCollector

from transom.core.info import Info
from transom.errors import Error

NO_ROUTE = "other"
ANY_GRAPH = "graph"
MAX_NAME_LABELS = 100
"""Each brings 40 series, which stay for as long as the process does."""

_READINESS = ("/readyz", "/ready")
"""How the routes end whose 503 is an answer, and turns no work away."""
_SECONDS = (1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)
_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    """One worker's counts. With a `shared` PROMETHEUS_MULTIPROC_DIR, it renders all workers'."""

    def __init__(self, shared: Path | None = None, fixed_names: Collection[str] = ()) -> None:
        self._names, self._most_names = set(fixed_names), len(fixed_names) + MAX_NAME_LABELS
        own = CollectorRegistry()
        self._collector = MultiProcessCollector(None, shared) if shared else own  # type: ignore[no-untyped-call]
        counter = functools.partial(Counter, namespace="transom", registry=own)
        gauge = functools.partial(
            Gauge, namespace="transom", registry=own, multiprocess_mode="livesum"
        )
        histogram = functools.partial(
            Histogram, namespace="transom", registry=own, buckets=_SECONDS
        )
        requests = counter("requests", "Requests answered.", ["route", "status"])
        seconds = histogram("request_seconds", "From the headers to the reply's end.", ["route"])
        by_kernel = (
            histogram("queue_seconds", "How long jobs waited.", ["kernel"]),
            histogram("compute_seconds", "How long jobs ran.", ["kernel"]),
            histogram("batch_size", "Each job's batch.", ["kernel"], buckets=_BATCH_SIZES),
        )
        by_device = (
            counter("device_jobs", "Jobs that a device worked on.", ["device"]),
            counter("device_busy_seconds", "Their compute time, a batch's once.", ["device"]),
        )
        # Looking a series up costs about as much as counting in it.
        self._of_route = functools.cache(
            lambda route, status: (requests.labels(route, status), seconds.labels(route))
        )
        self._of_kernel = functools.cache(lambda name: [each.labels(name) for each in by_kernel])
        self._of_device = functools.cache(lambda name: [each.labels(name) for each in by_device])
        self._rejections = counter("rejections", "Requests answered with an error.", ["code"])
        for error in Error.__subclasses__():  # from zero, so that a rate shows the first
            if error.__module__ == Error.__module__:
                self._rejections.labels(error.code)
        self._rejections.labels(Error.code)
        self.in_flight = gauge("requests_in_flight", "Requests accepted and not yet answered.")
        self.waiting = gauge("jobs_waiting", "Jobs in the queue.")
        self.memory_bytes = gauge("request_memory_bytes", "What requests hold of the budget.")
        self.failing = gauge("devices_failing", "Devices taken out, once for each worker.")
        self.dropped_lines = counter("log_lines_dropped", "Lines that stderr did not take.")

    def count_request(self, route: str, status: int, error: Error | None, seconds: float) -> None:
        requests, durations = self._of_route(route, status)
        requests.inc()
        durations.observe(seconds)
        if error is not None and not (status == 503 and route.endswith(_READINESS)):
            self._rejections.labels(error.code).inc()

    def label_graph(self, name: str | None) -> str:
        """The `kernel` label of a graph that has run by this name, or by its id."""
        if name is not None and len(self._names) < self._most_names:
            self._names.add(name)
        return name if name is not None and name in self._names else ANY_GRAPH

    def count_job(self, kernel: str, info: Info) -> None:
        queue_seconds, compute_seconds, batch_size = self._of_kernel(kernel)
        queue_seconds.observe(info.queue_ms / 1000)
        compute_seconds.observe(info.compute_ms / 1000)
        batch_size.observe(info.batch_size)
        for jobs, busy_seconds in map(self._of_device, info.devices):
            jobs.inc()
            busy_seconds.inc(info.compute_ms / 1000 / info.batch_size)

    def render(self) -> bytes:
        """The reply of `/metrics`. It may read files, and may be called from any thread."""
        return prometheus_client.generate_latest(self._collector)
