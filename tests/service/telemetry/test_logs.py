"""The log's queue."""

import logging

from transom_service.telemetry import logs


def test_lines_past_the_bound_are_dropped_and_counted_once(monkeypatch):
    monkeypatch.setattr(logs, "_MAX_WAITING_LINES", 2)
    log = logs.Log()
    for number in range(5):
        log.handle(logging.LogRecord("test", logging.INFO, "", 0, "line %d", (number,), None))
    assert [log.take_dropped(), log.take_dropped()] == [3, 0]
    assert [log.queue.get_nowait()["message"] for _ in range(2)] == ["line 0", "line 1"]
