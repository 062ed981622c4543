"""Traces, as a collector receives them."""

import json
import os
import socket
import subprocess
import sys

import pytest

from support.collector import PARENT_ID, TRACE_ID, TRACEPARENT, attributes, collecting
from support.monitoring import ADD_BODY, host_scheduler
from support.programs import run
from support.server import serving, serving_process
from support.wire import ADD
from transom_service.telemetry.traces import open_traces


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_a_run_joins_its_callers_trace_and_is_sent_before_the_server_exits():
    with collecting() as collector:
        variables = {**collector.variables, "OTEL_BSP_SCHEDULE_DELAY": "3600000"}
        with serving_process(env=variables, stderr=subprocess.PIPE) as server:
            reply = server.http.post(ADD, content=ADD_BODY, headers={"traceparent": TRACEPARENT})
            server.process.terminate()
            lines = list(map(json.loads, server.process.stderr))
    queue, compute, request = collector.spans  # and none for the probes
    assert (queue.name, compute.name) == ("queue", "compute")
    assert (request.name, request.kind) == ("POST /v1/kernels/{name}/run", request.SPAN_KIND_SERVER)
    assert (request.trace_id.hex(), request.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)
    assert queue.parent_span_id == compute.parent_span_id == request.span_id
    times = [each.start_time_unix_nano for each in (request, queue, compute)]
    times += [each.end_time_unix_nano for each in (compute, request)]
    assert times == sorted(times)
    assert attributes(request) == {
        "client.address": "127.0.0.1",
        "http.request.method": "POST",
        "http.response.status_code": 200,
        "http.route": "/v1/kernels/{name}/run",
        "transom.kernel": "add",
        "transom.request_id": reply.headers["x-request-id"],
        "url.path": ADD,
    }
    assert attributes(compute)["transom.backend"] == "cpu"
    assert attributes(collector.exports[0].resource_spans[0].resource)["service.name"] == "transom"
    assert [line["trace_id"] for line in lines if line["message"] == "request"] == [TRACE_ID]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_standard_variables_and_the_callers_sampling_apply(protocol, monkeypatch):
    with collecting(protocol) as collector:
        set_variables(monkeypatch, {**collector.variables, "OTEL_SERVICE_NAME": "mine"})
        with serving(host_scheduler()) as server:
            unsampled = {"traceparent": TRACEPARENT[:-1] + "0"}
            server.http.post(ADD, content=ADD_BODY, headers=unsampled)
            server.http.get("/absent", headers={"traceparent": "nonsense"})
            server.http.post(f"{ADD}?timeout_ms=1e-6&backend=reference", content=ADD_BODY)
    absent, late = collector.spans
    assert (absent.name, absent.parent_span_id, absent.status.code) == ("GET", b"", 0)
    assert late.status.code == late.status.STATUS_CODE_ERROR
    assert attributes(late)["error.type"] == "deadline_exceeded"
    assert attributes(collector.exports[0].resource_spans[0].resource)["service.name"] == "mine"


def test_a_collector_that_never_answers_holds_up_neither_requests_nor_the_exit():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
            "no_proxy": "127.0.0.1",
        }
        with serving_process(env=variables) as server:
            assert all(server.http.post(ADD, content=ADD_BODY).is_success for _ in range(20))
    assert server.process.returncode == 0


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "'zipkin'"),
        ({"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "'http/json'"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:1"}, "http://"),
        ({}, "transom[otel]"),
    ],
)
def test_they_are_off_if_told_so_or_if_they_cannot_be_sent(variables, warning, monkeypatch, caplog):
    set_variables(monkeypatch, {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", **variables})
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    assert open_traces() is None
    assert warning in caplog.text
    assert bool(caplog.text) == bool(warning)


def test_a_server_without_them_imports_neither_the_sdk_nor_grpc():
    program = (
        "import sys, transom_service.server.serve, transom_service.http.app as http\n"
        "assert http.create_app().state.service.traces is None\n"
        "extras = 'opentelemetry.sdk', 'opentelemetry.exporter', 'grpc'\n"
        "print([name for name in sys.modules if name.startswith(extras)])"
    )
    environment = {name: value for name, value in os.environ.items() if "OTEL_" not in name}
    assert run(sys.executable, "-c", program, env=environment).stdout == "[]\n"
