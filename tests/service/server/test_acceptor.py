"""Accepting connections: in bulk, up to a limit, over TLS and behind a proxy."""

import asyncio
import contextlib
import errno
import gzip
import io
import json
import resource
import socket
import ssl
import subprocess

import httpx
import numpy as np
import pytest
import uvicorn
from PIL import Image

from support.certificates import self_signed
from support.monitoring import ADD_BODY, head, read_reply
from support.server import PATIENCE, serving, serving_process, wait_until
from support.stored import ADD as SMALL
from support.stored import refusal_of
from support.wire import ADD, assert_same, npz, output, packed
from transom.errors import InvalidParamsError
from transom_service.inference.turns import Turns
from transom_service.server import acceptor, serve
from transom_service.server.acceptor import Acceptor
from transom_service.server.connection import Connection
from transom_service.settings import Settings


async def answer_nothing(scope, receive, send):
    pass


def test_a_backlog_is_accepted_in_few_turns_of_the_loop():
    async def count_turns(listener, wanted):
        before, turns = set(Connection.all_open), 0
        Acceptor(listener, uvicorn.Config(answer_nothing, log_config=None), Settings(), Turns())
        while len(accepted := Connection.all_open - before) < wanted:
            turns += 1
            await asyncio.sleep(0)
        for connection in accepted:
            connection.drop()
        return turns

    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=128))
        for _ in range(120):
            stack.enter_context(socket.create_connection(listener.getsockname()))
        assert asyncio.run(count_turns(listener, 120)) < 15


@pytest.mark.parametrize(
    "start", [b"", b"GET /healthz HTTP/1.1\r\n\r\n", b"GET /he", head(1000)], ids=len
)
def test_quiet_connections_past_the_descriptors_lock_nobody_out(few_descriptors, start):
    server, one = few_descriptors, np.ones(3, np.uint8)

    def served():
        with httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False) as http:
            assert [http.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 200]
            reply = http.post(ADD, content=npz(one, one))
            assert reply.status_code == 200 or refusal_of(reply) == (503, "overloaded")
            return reply.status_code == 200

    with contextlib.ExitStack() as stack:
        for _ in range(140):
            stack.enter_context(server.connect()).sendall(start)
        wait_until(served)


@pytest.fixture(scope="module")
def few_descriptors():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    patient = "--header-timeout-seconds=600", "--body-timeout-seconds=600"
    with serving_process(*patient, preexec_fn=limit, stderr=subprocess.DEVNULL) as server:
        yield server


def test_past_the_limit_of_busy_connections_only_probes_are_answered(monkeypatch):
    monkeypatch.setattr(acceptor, "_QUIET_SECONDS", 10**6)
    monkeypatch.setattr(Connection, "all_open", set())

    def talk(address):
        with contextlib.ExitStack() as stack:
            opened = (
                stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(3)
            )
            busy = next(opened)
            wait_until(lambda: Connection.all_open)
            probe, refused = opened
            probe.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert read_reply(probe)[0] == 200
            refused.sendall(head() + ADD_BODY)
            status, problem, fields = read_reply(refused)
            assert (status, fields["retry-after"]) == (503, "1")
            assert "limit of 1 busy" in problem["detail"]
            busy.sendall(head() + ADD_BODY)
            assert read_reply(busy)[0] == 200
            assert [each.recv(1) for each in (busy, probe, refused)] == [b""] * 3

    async def serve_one(app, listener):
        config = uvicorn.Config(app, log_config=None)
        Acceptor(listener, config, Settings(max_connections=1), Turns())
        await asyncio.to_thread(talk, listener.getsockname())

    with serving() as server, socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(serve_one(server.app, listener))


def test_running_out_of_descriptors_is_a_503(server, monkeypatch):
    def render():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(server.service.metrics, "render", render)
    assert refusal_of(server.http.get("/metrics")) == (503, "overloaded")


def test_a_ready_server_imports_nothing(tmp_path):
    log, pixels = tmp_path / "log", np.zeros((9, 9, 3), np.uint8)
    bodies = [npz(pixels, save=np.savez_compressed), packed(a=pixels)]
    bodies += [json.dumps({"inputs": {"a": [1]}}).encode(code) for code in ("utf-16", "utf-32-be")]
    for kind in ("PNG", "JPEG", "WEBP", "TIFF", "BMP"):
        Image.fromarray(pixels).save(file := io.BytesIO(), kind)
        bodies.append(file.getvalue())
    environment = {"PYTHONPROFILEIMPORTTIME": "1"}
    with log.open("w") as stderr, serving_process(env=environment, stderr=stderr) as server:
        before, http = len(log.read_text()), server.http
        for body in bodies:
            assert http.post(f"{ADD}?b=1", content=body).status_code == 200
        for accept in ("image/png", "image/jpeg", "image/webp", "application/x-npz", "*/*"):
            headers = {"accept": accept, "content-encoding": "gzip"}
            assert http.post(
                f"{ADD}?b=1", content=gzip.compress(bodies[1]), headers=headers
            ).is_success
        for path in ("/metrics", "/openapi.json", "/v1/graphs", "/v2/models/add", "/nothing"):
            assert http.get(path).status_code in (200, 404)
        assert http.post("/v1/tensors", content=bodies[0]).is_success
        assert http.post("/v1/graphs", content=b"\x08 not a model").is_client_error
        assert [
            line for line in log.read_text()[before:].splitlines() if "import time" in line
        ] == []


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return str(self_signed(tmp_path_factory.mktemp("tls")))


@pytest.mark.parametrize("workers", [1, 2])
def test_tls_carries_large_bodies_and_early_refusals(certificate, workers):
    a, trusting = (
        np.arange(1 << 20, dtype=np.float32),
        ssl.create_default_context(cafile=certificate),
    )
    flags = f"--ssl-certfile={certificate}", f"--workers={workers}", "--max-body-bytes=9MiB"
    with (
        serving_process(*flags, stderr=subprocess.DEVNULL) as server,
        httpx.Client(
            base_url=server.url, verify=trusting, timeout=PATIENCE, trust_env=False
        ) as http,
    ):
        for body in (packed(a=a, b=a), [packed(a=a, b=a)]):
            assert_same(output(http.post(ADD, content=body)), a + a)
        refused = http.post(ADD, content=bytes(20 << 20), headers={"connection": "close"})
        assert refusal_of(refused) == (413, "body_too_large")
        with pytest.raises(httpx.TransportError):
            http.get(server.url.replace("https", "http"))
        assert http.post(ADD, json=SMALL).status_code == 200


def test_tls_can_require_a_certificate_of_clients(certificate):
    flags = f"--ssl-certfile={certificate}", f"--ssl-ca-certs={certificate}", "--ssl-cert-reqs=2"
    anonymous, known = (ssl.create_default_context(cafile=certificate) for _ in range(2))
    known.load_cert_chain(certificate)
    with serving_process(*flags, verify=known, stderr=subprocess.DEVNULL) as server:
        assert server.http.post(ADD, json=SMALL).status_code == 200
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{server.url}/healthz", verify=anonymous, trust_env=False)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ssl_keyfile": __file__}, "needs a certificate"),
        ({"ssl_certfile": __file__}, "cannot be set up"),
        ({"ssl_certfile": __file__, "ssl_ca_certs": __file__}, "takes both"),
    ],
)
def test_half_a_tls_setup_is_refused(settings, cause):
    with pytest.raises(InvalidParamsError, match=cause):
        serve._tls_options(Settings(**settings))


def test_keep_alive_is_a_setting_and_only_a_listed_proxy_names_the_client(tmp_path):
    assert Settings().keep_alive_seconds > 600, "Google's load balancer keeps connections so long"
    flags = "--keep-alive-seconds=1", "--forwarded-allow-ips=127.0.0.2/31"
    with (tmp_path / "log").open("w") as stderr, serving_process(*flags, stderr=stderr) as server:
        address = "127.0.0.1", httpx.URL(server.url).port
        for source in ("127.0.0.1", "127.0.0.2"):
            with socket.create_connection(address, PATIENCE, (source, 0)) as connection:
                connection.sendall(head(extra="X-Forwarded-For: 192.0.2.7\r\n") + ADD_BODY)
                assert read_reply(connection)[0] == 200
                assert connection.recv(1) == b""
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [line["client"] for line in lines if "client" in line] == ["127.0.0.1", "192.0.2.7"]
