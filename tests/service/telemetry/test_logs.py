"""The log's queue, and what its lines say."""

import json
import logging
import subprocess

import numpy as np

from support.grpc_calls import channel_to, inferring, refused, request_of
from support.server import serving_process
from support.stored import adder
from transom_service.telemetry import logs


def test_lines_past_the_bound_are_dropped_and_counted_once(monkeypatch):
    monkeypatch.setattr(logs, "_MAX_WAITING_LINES", 2)
    log = logs.Log()
    for number in range(5):
        log.handle(logging.LogRecord("test", logging.INFO, "", 0, "line %d", (number,), None))
    assert [log.take_dropped(), log.take_dropped()] == [3, 0]
    assert [log.queue.get_nowait()["message"] for _ in range(2)] == ["line 0", "line 1"]


def test_a_line_says_which_model_ran_and_a_deleted_name_has_one():
    with serving_process(grpc=True, stderr=subprocess.PIPE) as server:
        description = adder({"dtype": "u8", "data": [1]})
        graph = server.http.post("/v1/graphs?name=net", json=description).json()["id"]
        request = request_of("net", {"x": np.uint8([1])})
        request.id = "mine"
        with channel_to(server) as channel:
            inferring(channel)(request)
            server.http.delete("/v1/graphs/net")
            with refused("NOT_FOUND", "unknown_kernel"):
                inferring(channel)(request)
        server.process.terminate()
        lines = list(map(json.loads, server.process.stderr))
    ran, failed = (line for line in lines if line.get("model") == "net")
    assert (ran["graph"], ran["inference_id"], failed["status"]) == (graph, "mine", 404)
    assert all(ran[key] == round(ran[key], 3) for key in ("queue_ms", "compute_ms"))
    assert f"the name net is deleted; it had graph {graph}" in [line["message"] for line in lines]
