"""gRPC in `transom serve`: workers, the log, traces, TLS and the drain."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys

import grpc
import numpy as np
import pytest

from support.collector import TRACE_ID, TRACEPARENT, attributes, collecting
from support.grpc_calls import INFER, OPTIONS, arrays_of, channel_to, inferring, refused, request_of
from support.monitoring import metric, workers_of
from support.programs import run, tool
from support.server import PATIENCE, serving_process, wait_until

ADD = request_of("add", {"a": np.uint8([1]), "b": np.uint8([2])})


def start_call(channel):
    """A call whose message is sent once it is put in the queue, followed by None."""
    messages = queue.Queue()
    return channel.stream_unary(INFER).future(iter(messages.get, None)), messages


def wait_for_calls(server, count):
    """The scrape is in flight too."""
    wait_until(lambda: metric(server.http, "transom_requests_in_flight") == count + 1, "the calls")


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_workers_share_the_port_and_log_count_and_trace_their_calls():
    metadata = [("traceparent", TRACEPARENT), ("x-request-id", "mine")]
    with collecting() as collector:
        options = {"env": collector.variables, "stderr": subprocess.PIPE}
        with serving_process("--workers=2", grpc=True, **options) as server:
            for worker in workers_of(server.process):
                with paused(worker), channel_to(server) as channel:  # so that the other answers
                    reply, call = inferring(channel).with_call(ADD, metadata=metadata)
                assert arrays_of(reply)[0] == 3
                assert dict(call.trailing_metadata())["x-request-id"] == "mine"
            assert metric(server.http, "transom_requests_total", route=INFER, status="200") == 2
            server.process.terminate()
            lines = list(map(json.loads, server.process.stderr))
    assert server.process.returncode == 0
    logged = [line for line in lines if line["message"] == "request"]
    expected = {"method": "GRPC", "path": INFER, "client": "127.0.0.1", "trace_id": TRACE_ID}
    assert len(logged) == 2
    assert all(expected.items() <= line.items() for line in logged)
    calls = [span for span in collector.spans if span.name == INFER[1:]]
    assert [attributes(span)["rpc.response.status_code"] for span in calls] == ["OK"] * 2


@pytest.mark.parametrize("in_time", [True, False])
def test_the_drain_finishes_accepted_calls_and_cuts_off_late_ones(in_time):
    flag = f"--drain-seconds={PATIENCE if in_time else 0.2}"
    with serving_process(flag, grpc=True) as server, channel_to(server) as channel:
        call, messages = start_call(channel)
        wait_for_calls(server, 1)
        server.process.terminate()
        if in_time:
            wait_until(lambda: server.http.get("/readyz").status_code == 503, "the drain")
            with channel_to(server) as other, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                inferring(other)(ADD)
            messages.put(ADD.SerializeToString())
            messages.put(None)
            assert call.result().endswith(b"\x03")
        else:
            with refused("UNAVAILABLE", "draining", "shut down before"):
                call.result()
            messages.put(None)
        assert server.process.wait(PATIENCE) == 0


def test_tls_is_that_of_http(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    run(
        *(tool("openssl"), "req", "-x509", "-newkey=ec", "-pkeyopt=ec_paramgen_curve:P-256"),
        *("-nodes", "-subj=/CN=test", "-addext=subjectAltName=IP:127.0.0.1"),
        *("-keyout", key, "-out", certificate),
    )
    flags = f"--ssl-certfile={certificate}", f"--ssl-keyfile={key}"
    trusting = grpc.ssl_channel_credentials(certificate.read_bytes())
    large = np.arange(3_000_000, dtype=np.int32)
    with serving_process(*flags, grpc=True) as server:
        with grpc.secure_channel(server.grpc_address, trusting, OPTIONS) as channel:
            reply = inferring(channel)(request_of("add", {"a": large, "b": large}))
        assert np.array_equal(arrays_of(reply)[0], 2 * large)
        with channel_to(server) as plain, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            inferring(plain)(ADD)


def test_without_the_extra_the_server_says_what_to_install():
    program = (
        "import sys; sys.modules['grpc'] = None\n"
        "from transom_service.cli import main; sys.exit(main())"
    )
    done = run(sys.executable, "-c", program, "serve", "--port=0", "--grpc-port=0", check=False)
    assert done.returncode == 1
    assert "transom[grpc]" in done.stderr
