"""The blocking client's own transport, against a scripted server on loopback."""

import contextlib
import socket
import threading
import time

import httpx
import pytest

from transom_client import Client
from transom_client.transport import PlainTransport

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
PATIENCE_SECONDS = 30


class Scripted:
    """Gives each connection its list of replies, one for each request's head, and then hangs up."""

    def __init__(self, scripts):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE_SECONDS)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.heads, self.hung_up = [], threading.Semaphore(0)
        self.thread = threading.Thread(target=self.serve, args=(scripts,))
        self.thread.start()

    def serve(self, scripts):
        for replies in scripts:
            with self.listener.accept()[0] as peer, peer.makefile("rb") as lines:
                peer.settimeout(PATIENCE_SECONDS)
                for reply in replies:
                    self.heads.append([*iter(lambda: lines.readline().strip(), b"")])
                    peer.sendall(reply)
            self.hung_up.release()


@contextlib.contextmanager
def talking(*scripts, idle_seconds=30, **options):
    server = Scripted(scripts)
    transport = PlainTransport(4, idle_seconds)
    with server.listener:
        with httpx.Client(base_url=server.url, transport=transport, **options) as http:
            yield http, server
        server.thread.join()


def test_a_connection_serves_one_request_after_another():
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n"
    with talking([OK, chunked, OK]) as (http, server):
        assert [http.get("/a b?c=é").text for _ in range(3)] == ["hi"] * 3
    assert server.heads[0][0] == b"GET /a%20b?c=%C3%A9 HTTP/1.1"


@pytest.mark.parametrize("status", [b"100 Continue", b"102 Processing", b"103 Early Hints"])
def test_interim_replies_are_skipped(status):
    interim = b"HTTP/1.1 %s\r\n\r\n" % status
    with talking([2 * interim + OK, OK.replace(b"hi", b"ho")]) as (http, _):
        assert [http.get("/").text for _ in range(2)] == ["hi", "ho"]


def test_a_connection_that_the_server_has_closed_is_not_used():
    with talking([OK], [OK]) as (http, server):
        http.get("/")
        assert server.hung_up.acquire(timeout=PATIENCE_SECONDS)
        assert http.get("/").text == "hi"


@pytest.mark.parametrize("reason", ["expired", "unread"])
def test_a_connection_is_dropped_rather_than_reused(reason):
    with talking([OK, b""], [OK], idle_seconds=0 if reason == "expired" else 30) as (http, _):
        with http.stream("GET", "/") as reply:
            if reason == "expired":
                reply.read()
        time.sleep(0.001)
        assert http.get("/").text == "hi"


@pytest.mark.parametrize("reply", [b"", OK[:-1], b"SSH-2.0\r\n"])
def test_a_broken_reply_is_an_error_worth_retrying(reply):
    with talking([reply]) as (http, _), pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
        http.get("/")


def test_silence_times_out():
    with talking([b"", b""], timeout=0.05) as (http, _), pytest.raises(httpx.ReadTimeout):
        http.get("/")


def test_a_refusal_is_read_although_the_body_could_not_be_sent():
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    with talking([refusal]) as (http, _):
        assert http.post("/", content=bytes(64 << 20)).status_code == 413


def test_a_header_cannot_break_out_of_its_line():
    with talking([b""]) as (http, server), pytest.raises(httpx.LocalProtocolError) as caught:
        http.get("/", headers={"authorization": "secret\r\nx: y"})
    assert "secret" not in str(caught.value)
    assert server.heads == [[]]


def test_a_proxy_in_the_environment_is_obeyed(monkeypatch):
    proxy = Scripted([[OK]])
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    with proxy.listener, Client(proxy.url) as client, pytest.raises(Exception, match="'hi'"):
        client.devices()
    assert proxy.heads[0][0] == f"GET {proxy.url}/v1/devices HTTP/1.1".encode()
