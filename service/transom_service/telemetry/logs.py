"""Logs: a JSON object per line on stderr, written by a thread so that no request waits for it."""

from __future__ import annotations

import contextlib
import logging
import os
import select
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import Any

import msgspec

_MAX_WAITING_LINES = 50_000
_PAUSE_SECONDS = 0.05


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
    code: str | None = None
    detail: str | None = None
    backend: str | None = None
    queue_ms: float | None = None
    compute_ms: float | None = None


class Log(logging.Handler):
    """Takes request lines, and as a handler every library's records.

    When stderr is not read fast enough, lines are dropped and counted.
    """

    def __init__(self) -> None:
        super().__init__(logging.CRITICAL)
        self._dropped = 0
        self._waiting: deque[RequestLine | dict[str, Any]] = deque()
        self._has_lines = threading.Event()
        self._stopping = False
        self._writer = threading.Thread(target=self._write_forever, name="log", daemon=True)

    def start(self, level: str) -> None:
        """Become the process's only log."""
        self.setLevel(level.upper())
        logging.basicConfig(level=self.level, handlers=[self], force=True)
        logging.captureWarnings(True)
        # uvicorn's own notices would repeat ours.
        logging.getLogger("uvicorn").setLevel(max(self.level, logging.WARNING))
        self._writer.start()

    def stop(self) -> None:
        """Write what is waiting, unless nobody reads it."""
        self._stopping = True
        self._has_lines.set()
        self._writer.join(timeout=0.5)

    def add(self, line: RequestLine | dict[str, Any]) -> None:
        if len(self._waiting) < _MAX_WAITING_LINES:
            self._waiting.append(line)
            if not self._has_lines.is_set():
                self._has_lines.set()
        else:
            self._dropped += 1

    def take_dropped(self) -> int:
        """How many lines were dropped since the last call."""
        dropped, self._dropped = self._dropped, 0
        return dropped

    def emit(self, record: logging.LogRecord) -> None:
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
        self.add(line)

    def _write_forever(self) -> None:
        while not self._stopping:
            self._has_lines.wait()
            time.sleep(_PAUSE_SECONDS)  # one write then takes many lines
            self._has_lines.clear()
            self._write_waiting()
        self._write_waiting()

    def _write_waiting(self) -> None:
        lines = [self._waiting.popleft() for _ in range(len(self._waiting))]
        text, start = msgspec.json.Encoder().encode_lines(lines), 0
        with contextlib.suppress(OSError):  # a closed stderr must not stop the server
            while start < len(text):
                # A pipe keeps writes of this size whole, so workers' lines do not mix.
                end = text.rfind(b"\n", start, start + select.PIPE_BUF)
                end = text.index(b"\n", start) if end < 0 else end
                start += os.write(2, text[start : end + 1])


def encodable(text: str) -> str:
    """The text without lone surrogates, which JSON in UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


LOG = Log()
"""Silent until it is started."""
