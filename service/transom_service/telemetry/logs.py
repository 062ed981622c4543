"""Logs: a JSON object per line on stderr, written by a thread so that no request waits for it."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import threading
import time
import warnings
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue
from typing import Any

import msgspec

_MAX_WAITING_LINES = 50_000
_PAUSE_SECONDS = 0.05
_FLUSH_SECONDS = 0.5


class RequestLine(msgspec.Struct, omit_defaults=True, gc=False):
    time: datetime
    level: str
    message: str
    request_id: str
    method: str
    path: str
    status: int
    duration_ms: float
    client: str | None
    key: str | None = None
    trace_id: str | None = None
    model: str | None = None
    inference_id: str | None = None
    graph: str | None = None
    code: str | None = None
    detail: str | None = None
    backend: str | None = None
    queue_ms: float | None = None
    compute_ms: float | None = None


class Log(QueueHandler):
    """Takes every library's records. Request lines go to `enqueue`, since a record is costly.

    When stderr is not read fast enough, lines are dropped and counted.
    """

    queue: SimpleQueue[object]

    def __init__(self) -> None:
        super().__init__(SimpleQueue())  # much quicker than Queue, but `enqueue` must bound it
        self.setLevel(logging.CRITICAL)
        self._dropped = 0

    def start(self, level: str) -> None:
        """Become the process's only log."""
        self.setLevel(level.upper())
        logging.basicConfig(level=self.level, handlers=[self], force=True)
        logging.captureWarnings(True)
        # These tell of a caller's file, and Python would remember each different text for good.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        # uvicorn's own notices would repeat ours.
        logging.getLogger("uvicorn").setLevel(max(self.level, logging.WARNING))
        _Writer(self.queue).start()

    def wait_until_written(self) -> None:
        """It gives up if nobody reads stderr, which `QueueListener.stop` would not."""
        self.queue.put(written := threading.Event())
        written.wait(_FLUSH_SECONDS)

    def prepare(self, record: logging.LogRecord) -> dict[str, Any]:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": encodable(record.getMessage().strip()),
            "logger": record.name,
            "pid": record.process,
        }
        if request_id := getattr(record, "request_id", None):
            line["request_id"] = request_id
        if record.exc_info:
            line["exception"] = encodable(logging.Formatter().formatException(record.exc_info))
        return line

    def enqueue(self, record: object) -> None:
        if self.queue.qsize() < _MAX_WAITING_LINES:
            self.queue.put(record)
        else:
            self._dropped += 1

    def take_dropped(self) -> int:
        """How many lines were dropped since the last call."""
        dropped, self._dropped = self._dropped, 0
        return dropped


class _Writer(QueueListener):
    queue: SimpleQueue[object]

    def start(self) -> None:
        # A pipe keeps writes of this size whole, so workers' lines do not mix.
        self._stderr = os.fdopen(2, "wb", select.PIPE_BUF, closefd=False)
        super().start()

    def handle(self, record: object) -> None:
        with contextlib.suppress(OSError):  # a closed stderr must not stop the server
            if isinstance(record, threading.Event):
                self._stderr.flush()
                record.set()
                return
            self._stderr.write(msgspec.json.encode(record) + b"\n")
            if self.queue.empty():
                self._stderr.flush()
                time.sleep(_PAUSE_SECONDS)  # waking for every line would cost more than the line


def encodable(text: str) -> str:
    """The text without lone surrogates, which JSON in UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


LOG = Log()
"""Silent until it is started."""
