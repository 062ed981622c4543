"""Object storage that is slow, or that takes requests and never answers."""

import contextlib
import socket
import socketserver
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.monitoring import host_scheduler
from support.s3 import BUCKET
from support.server import PATIENCE, serving, wait_until
from support.stored import add_stored, adder, post_graph, run_stored_graph, store, values_of
from support.wire import npy
from transom.errors import StoreUnavailableError
from transom_service.store import library, s3


class Link(socketserver.ThreadingTCPServer):
    """A relay on loopback. `hold` may delay each piece that goes to the storage."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{BUCKET}/{uuid.uuid4()}"
        self.hold, self.flowing = lambda piece: None, threading.Event()
        self.flowing.set()
        self._storage = "127.0.0.1", httpx.URL(endpoint).port

    def finish_request(self, near, _):
        with socket.create_connection(self._storage) as far:
            threading.Thread(target=self._copy, args=(near, far, True), daemon=True).start()
            self._copy(far, near, False)

    def _copy(self, source, target, is_outward):
        with contextlib.suppress(OSError):
            while piece := source.recv(64 << 10):
                if is_outward:
                    self.hold(piece)
                    self.flowing.wait()
                target.sendall(piece)
            target.shutdown(socket.SHUT_WR)


@pytest.fixture
def link(s3_endpoint):
    with Link(s3_endpoint) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.flowing.set()
        relay.shutdown()


@pytest.mark.parametrize("in_parts", [False, True])
def test_an_upload_may_take_longer_than_a_silence_may(link, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr(s3, "_LARGEST_SINGLE_PART", 0)
    data = bytes(range(256)) * 4096
    for silence in (0.5, 3, 20):  # on a slow machine, the storage itself needs a longer one
        monkeypatch.setattr(s3, "SILENCE_SECONDS", silence)
        link.hold = lambda piece: time.sleep(2 * s3.SILENCE_SECONDS * len(piece) / len(data))
        with contextlib.suppress(StoreUnavailableError):
            s3.S3Bucket(link.url).write("slow", [data])
            break
    else:
        pytest.fail("an upload that was progressing failed")
    monkeypatch.setattr(s3, "SILENCE_SECONDS", PATIENCE)
    assert s3.S3Bucket(link.url).read("slow") == data


def test_an_upload_ends_when_the_storage_falls_silent(link, monkeypatch):
    monkeypatch.setattr(s3, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(s3, "_SLOWEST_BYTES_PER_SECOND", 1)
    link.flowing.clear()
    with pytest.raises(StoreUnavailableError):
        s3.S3Bucket(link.url).write("stuck", [bytes(1 << 20)])


def test_an_upload_that_alone_gets_no_answer_ends_too(link, monkeypatch):
    monkeypatch.setattr(s3, "SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(s3, "_SLOWEST_BYTES_PER_SECOND", 1 << 20)
    over = threading.Event()
    link.hold = lambda piece: piece.startswith(b"PUT") and over.wait()
    with pytest.raises(StoreUnavailableError):
        s3.S3Bucket(link.url).write("stuck", [bytes(1 << 20)])
    over.set()


def test_what_is_loaded_runs_while_the_storage_hangs(link, monkeypatch):
    monkeypatch.setattr(s3, "SILENCE_SECONDS", 10 * PATIENCE)  # so a request that waits fails
    monkeypatch.setattr(s3, "TRUST_SECONDS", 0)
    with (
        serving(host_scheduler(), store=link.url) as server,
        ThreadPoolExecutor(library._THREADS) as callers,
    ):
        http = server.http
        weights, doomed = store(http, [10]), store(http, [20])
        graph = post_graph(http, adder({"ref": weights}))
        http.put("/v1/graphs/net", json={"id": graph}).raise_for_status()
        assert values_of(add_stored(http, doomed, [1])) == [21]
        s3.S3Bucket(link.url).delete(f"v1/tensors/{doomed}")
        held = []
        link.flowing.clear()
        link.hold = lambda piece: held.append(piece) if piece.startswith(b"PUT") else None
        try:
            for value in range(library._THREADS):
                callers.submit(http.post, "/v1/tensors", content=npy([value]))
            wait_until(lambda: len(held) == library._THREADS, "every store thread to hang")
            for _ in range(3):
                assert values_of(add_stored(http, doomed, [1])) == [21]
                assert values_of(add_stored(http, weights, [1])) == [11]
                for target in (graph, "net"):
                    assert values_of(run_stored_graph(http, target, [1])) == [11]
            assert http.get("/v1/graphs/net").json()["id"] == graph
            assert http.get("/readyz").status_code == 200
        finally:
            link.flowing.set()
        wait_until(lambda: add_stored(http, doomed, [1]).status_code == 404)
