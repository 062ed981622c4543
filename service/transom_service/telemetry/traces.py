"""OpenTelemetry traces. The SDK is imported only if the OTEL_* variables ask for them."""

from __future__ import annotations

import importlib
import logging
import os
import threading
import time
from typing import TYPE_CHECKING, Any

import transom
from transom_service.telemetry.logs import encodable
from transom_service.telemetry.record import Ran, Record

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter
    from opentelemetry.trace import Span

_OTLP_MODULES = {"http/protobuf": "http", "grpc": "grpc"}
_FLUSH_SECONDS = 1.0
_log = logging.getLogger("transom")


def open_traces() -> Traces | None:
    """Platforms set these variables for every program, so a server that cannot obey only warns."""
    default = "otlp" if _otlp_setting("ENDPOINT") else "none"
    kind = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or default
    if kind == "none" or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    try:
        return Traces(_exporter(kind))
    except ImportError as error:
        _log.warning("no traces are sent: %s; install transom[otel]", error)
    except ValueError as error:
        _log.warning("no traces are sent: %s", error)
    return None


class Traces:
    """Makes a request's spans once it is answered, so that none has to follow it across threads."""

    def __init__(self, exporter: SpanExporter) -> None:
        from opentelemetry import propagate, trace
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        own = Resource.create({"service.name": "transom", "service.version": transom.__version__})
        self._provider = TracerProvider(
            resource=own.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("transom", transom.__version__)
        self._extract, self._api = propagate.extract, trace

    def add(self, record: Record) -> str:
        """Trace a request that has just ended, and give the trace's id."""
        headers: dict[str, list[str]] = {}
        for key, value in record.headers:
            headers.setdefault(key.decode("latin-1"), []).append(value.decode("latin-1"))
        name, attributes = _describe(record)
        now = time.time_ns()
        span = self._tracer.start_span(
            name,
            self._extract(headers),
            self._api.SpanKind.SERVER,
            {key: value for key, value in attributes.items() if value is not None},
            start_time=now - int(record.seconds * 1e9),
        )
        if record.error is not None and record.status >= 500:
            span.set_status(self._api.StatusCode.ERROR, encodable(record.error.detail))
        if record.job is not None and span.is_recording():
            self._add_job(span, record.job)
        span.end(now)
        return self._api.format_trace_id(span.get_span_context().trace_id)

    def close(self) -> None:
        """Send what is left, but do not wait long for a collector that is away."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_FLUSH_SECONDS)

    def _add_job(self, request: Span, job: Ran) -> None:
        parent, info = self._api.set_span_in_context(request), job.info
        started = job.ended_ns - int(info.compute_ms * 1e6)
        queued = started - int(info.queue_ms * 1e6)
        account = {
            f"transom.{key}": info[key]
            for key in ("backend", "devices", "implementation", "windows", "batch_size")
        }
        self._tracer.start_span("queue", parent, start_time=queued).end(started)
        compute = self._tracer.start_span("compute", parent, attributes=account, start_time=started)
        compute.end(job.ended_ns)


def _describe(record: Record) -> tuple[str, dict[str, Any]]:
    """A span's name and attributes, by OpenTelemetry's conventions."""
    common = {
        "client.address": record.client,
        "error.type": record.error.code if record.error and record.status >= 500 else None,
        "transom.code": record.error and record.error.code,
        "transom.request_id": record.request_id,
        "transom.key": record.key,
        "transom.kernel": record.job and record.job.kernel,
    }
    route = record.route if record.route.startswith("/") else None
    if record.grpc_status is not None:
        method = route and route[1:]
        return method or "grpc", {
            **common,
            "rpc.system.name": "grpc",
            "rpc.method": method or "_OTHER",
            "rpc.response.status_code": record.grpc_status,
        }
    return f"{record.method} {route}" if route else record.method, {
        **common,
        "http.request.method": record.method,
        "http.route": route,
        "http.response.status_code": record.status,
        "url.path": encodable(record.path),
    }


def _exporter(kind: str) -> SpanExporter:
    if kind == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter()
    if kind != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER is {kind!r}, and not otlp, console or none")
    protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
    if protocol not in _OTLP_MODULES:
        raise ValueError(f"the OTLP protocol is {protocol!r}, and not http/protobuf or grpc")
    endpoint = _otlp_setting("ENDPOINT").lower()
    if protocol != "grpc" and endpoint and not endpoint.startswith(("http://", "https://")):
        raise ValueError("the OTLP endpoint does not start with http:// or https://")
    module = f"opentelemetry.exporter.otlp.proto.{_OTLP_MODULES[protocol]}.trace_exporter"
    exporter: SpanExporter = importlib.import_module(module).OTLPSpanExporter()
    return exporter


def _otlp_setting(name: str) -> str:
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (own or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()
