"""What /metrics counts."""

import uuid

import pytest

from support.monitoring import metric
from support.server import serving
from support.stored import ADD, adder, post_graph, run_stored_graph
from transom.core.info import Info
from transom_service.telemetry.metrics import Metrics


def test_requests_jobs_devices_and_rejections_are_counted():
    with serving() as server:
        http, route = server.http, "/v1/kernels/{name}/run"
        infos = [http.post("/v1/kernels/add/run", json=ADD).json()["info"] for _ in range(3)]
        http.post("/v1/kernels/add/run", content=b"{")
        assert metric(http, "transom_requests_total", route=route, status="200") == 3
        assert metric(http, "transom_requests_total", route=route, status="400") == 1
        assert metric(http, "transom_request_seconds_bucket", route=route, le="+Inf") == 4
        assert metric(http, "transom_rejections_total", code="malformed_body") == 1
        assert metric(http, "transom_rejections_total") == 1
        assert metric(http, "transom_queue_seconds_count", kernel="add") == 3
        assert metric(http, "transom_batch_size_bucket", kernel="add", le="1.0") == 3
        assert metric(http, "transom_device_jobs_total", device=infos[0]["devices"][0]) == 3
        seconds = pytest.approx(sum(info["compute_ms"] for info in infos) / 1000, abs=1e-5)
        assert metric(http, "transom_compute_seconds_sum", kernel="add") == seconds
        assert metric(http, "transom_device_busy_seconds_total") == seconds
        assert metric(http, "transom_requests_in_flight") == 1  # the scrape


def test_no_request_adds_a_label_value():
    def series_after_noise(http):
        word = uuid.uuid4().hex
        for method, path in [
            ("GET", f"/{word}"),
            ("PUT", "/healthz"),
            ("POST", f"/v1/kernels/{word}/run"),
            ("GET", f"/v1/tensors/{word * 2}"),
            ("GET", f"/v2/models/{word}"),
            ("GET", "/metrics"),
        ]:
            http.request(method, path)
        graph = post_graph(http, adder({"dtype": "u8", "data": [1]}, result=word))
        assert run_stored_graph(http, graph, [1]).status_code == 200
        return {line.rpartition(" ")[0] for line in http.get("/metrics").text.splitlines()}

    with serving() as server:
        assert series_after_noise(server.http) == series_after_noise(server.http)


def test_a_batch_counts_once():
    batched = Info("opencl", ["opencl:1"], "add", 1, 4, queue_ms=2.0, compute_ms=500.0)
    metrics = Metrics()
    for _ in range(4):
        metrics.count_job("add", batched)
    lines = metrics.render().decode().splitlines()
    assert 'transom_device_busy_seconds_total{device="opencl:1"} 0.5' in lines
    assert 'transom_batch_size_bucket{kernel="add",le="2.0"} 0.0' in lines
    assert 'transom_batch_size_bucket{kernel="add",le="4.0"} 4.0' in lines
    assert 'transom_batch_size_sum{kernel="add"} 16.0' in lines
    assert 'transom_rejections_total{code="overloaded"} 0.0' in lines
    assert not [line for line in lines if "_created" in line]
