"""What a client can hold of a real server outside a request, and for how long."""

import contextlib
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support.monitoring import ADD_BODY, head, metric, read_reply
from support.server import serving_process, wait_until
from support.stored import store

TIMEOUTS = ("--header-timeout-seconds=0.4", "--body-timeout-seconds=1")


@pytest.fixture(scope="module")
def impatient():
    with serving_process(*TIMEOUTS, stderr=subprocess.DEVNULL) as server:
        yield server


@pytest.fixture(scope="module")
def patient():
    with serving_process("--max-body-bytes=1MiB", stderr=subprocess.DEVNULL) as server:
        yield server


def test_stalled_connections_end_and_idle_ones_stay(impatient):
    with contextlib.ExitStack() as stack:
        idle, silent, blank, headers, body = (
            stack.enter_context(impatient.connect()) for _ in range(5)
        )
        for connection in (idle, blank):
            connection.sendall(head() + ADD_BODY)
            assert read_reply(connection)[0] == 200
        blank.sendall(b"\r\n")
        headers.sendall(head()[:-4])
        body.sendall(head() + ADD_BODY[:5])
        for connection in (headers, body):
            status, problem, fields = read_reply(connection)
            assert (status, problem["code"]) == (408, "body_timeout")
            assert fields["x-request-id"]
        assert [each.recv(1) for each in (silent, blank, headers, body)] == [b""] * 4
        idle.sendall(head() + ADD_BODY)
        assert read_reply(idle)[0] == 200


def test_trickling_headers_buys_no_time(impatient):
    with impatient.connect() as connection, pytest.raises(ConnectionError):  # noqa: PT012
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Slow: ")
        for _ in range(2000):
            connection.sendall(b"a")
            time.sleep(0.02)


def test_a_reader_that_stops_is_dropped(impatient):
    stored = store(impatient.http, np.zeros(24 << 20))
    request = f"GET /v1/tensors/{stored} HTTP/1.1\r\nAccept: application/x-npy\r\n\r\n"
    with impatient.connect() as connection:
        connection.sendall(request.encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        ports = (connection.getpeername()[1], connection.getsockname()[1])
        established = "0100007F:{:04X} 0100007F:{:04X} 01".format(*ports)
        wait_until(lambda: established not in Path("/proc/net/tcp").read_text(), "the drop")
    assert metric(impatient.http, "transom_request_memory_bytes") == 0


@pytest.mark.parametrize(
    "start",
    [
        b"GET / HTTP/1.1\r\nX-Long: " + b"a" * (1 << 20),
        b"GET /?" + b"a" * 70_000 + b" HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01 a TLS hello",
        b"CONNECT test:1 HTTP/1.1\r\n\r\n",
        b"POST /v1/tensors HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nnot hex\r\n",
    ],
    ids=["headers", "url", "tls", "connect", "chunk"],
)
def test_what_is_not_http_gets_a_problem(patient, start):
    with patient.connect() as connection:
        connection.sendall(start)
        status, problem, _ = read_reply(connection)
    assert (status, problem["code"]) == (400, "malformed_body")


def test_a_client_that_sends_everything_before_it_reads_gets_its_refusal(patient):
    with patient.connect() as connection:
        connection.sendall(head(30 << 20, extra="Connection: close\r\n") + bytes(30 << 20))
        assert read_reply(connection)[1]["code"] == "body_too_large"
        assert connection.recv(1) == b""


def test_an_offer_of_http_2_loses_no_body(patient):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    with patient.connect() as connection:
        for _ in range(2):
            connection.sendall(head(extra=offer) + ADD_BODY)
            assert read_reply(connection)[1]["outputs"]["out"]["data"] == [2, 255]


def test_a_short_reply_leaves_in_one_packet_and_pipelined_ones_keep_their_order(patient):
    with patient.connect() as connection:
        connection.sendall(head() + ADD_BODY)
        assert connection.recv(1 << 16).endswith(b"}}")
        asks = [f"{method} /healthz HTTP/1.1\r\n" for method in ("GET", "HEAD", "GET")]
        connection.sendall("\r\n".join([*asks[:2], f"{asks[2]}Connection: close\r\n", ""]).encode())
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK\r\n")[1:]
    assert [bool(reply.partition(b"\r\n\r\n")[2]) for reply in replies] == [True, False, True]
    assert [b"connection: close" in reply for reply in replies] == [False, False, True]
