"""What is kept of a request, whichever transport brought it: metrics, a log line and a trace."""

from __future__ import annotations

import errno
import itertools
import logging
import re
import secrets
import traceback
from datetime import UTC, datetime

from transom.errors import Error, OverloadedError
from transom_service.inference.service import Service
from transom_service.telemetry.logs import LOG, RequestLine, encodable
from transom_service.telemetry.record import Record

_HARMLESS_ID = re.compile(rb"[\w.:/+=-]{1,128}")
_log = logging.getLogger("transom")


class RequestIds:
    def __init__(self) -> None:
        self._prefix, self._serials = secrets.token_hex(8).encode(), itertools.count()

    def choose(self, given: bytes | None) -> bytes:
        """The caller's own id if it is harmless, or else a new one."""
        if given is not None and _HARMLESS_ID.fullmatch(given):
            return given
        return b"%s%016x" % (self._prefix, next(self._serials))


def as_error(failure: Exception, request_id: str) -> Error:
    """What to tell the caller. It keeps no frames, whose buffers would outlast their lease."""
    if isinstance(failure, Error):
        error = type(failure)(failure.detail, failure.hint, **failure.extensions)
    elif isinstance(failure, MemoryError):
        error = OverloadedError("the server ran out of memory", "try again shortly")
    elif isinstance(failure, OSError) and failure.errno in (errno.EMFILE, errno.ENFILE):
        error = OverloadedError(
            "the server has too many open files", "try again shortly, or raise its limit on them"
        )
    else:
        _log.exception("the request failed", extra={"request_id": request_id})
        error = Error("the server failed", "its log has the cause under this reply's X-Request-ID")
    traceback.clear_frames(failure.__traceback__)
    return error


def keep(service: Service, record: Record, is_monitoring: bool) -> None:
    """Count, trace and log a request. Probes and scrapes get no trace, and only a debug line."""
    status, error, job = record.status, record.error, record.job
    service.metrics.count_request(record.route, status, error, record.seconds)
    if job is not None:
        service.metrics.count_job(job.kernel, job.info)
    trace_id = service.traces.add(record) if service.traces and not is_monitoring else None
    level, label = logging.INFO, "info"
    if is_monitoring and status not in (401, 403):
        level, label = logging.DEBUG, "debug"
    elif status >= 500:
        level, label = logging.WARNING, "warning"
    if level < LOG.level:
        return
    line = RequestLine(
        datetime.now(UTC),
        label,
        "request",
        record.request_id,
        record.method,
        record.path,
        status,
        record.seconds * 1e6 // 1 / 1000,
        record.client,
        record.key,
        trace_id,
        record.model,
    )
    if error is not None:
        line.code, line.detail = error.code, encodable(error.detail) if status >= 500 else None
    if job is not None:
        info = job.info
        line.backend, line.graph, line.inference_id = info.backend, info.graph, job.inference_id
        line.queue_ms = info.queue_ms * 1000 // 1 / 1000  # much quicker than round
        line.compute_ms = info.compute_ms * 1000 // 1 / 1000
    LOG.enqueue(line)
