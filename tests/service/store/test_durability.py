"""A named store through kills, full disks, damage and outages, on real servers."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from support.s3 import BUCKET, s3_server
from support.server import serving, serving_process, wait_until
from support.stored import (
    add_stored,
    adder,
    post_graph,
    refusal_of,
    run_stored_graph,
    store,
    values_of,
)
from support.wire import npy
from transom.core.ids import file_id
from transom_client import Client


def files_in(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_kill_9_in_mid_write_loses_nothing_acknowledged_and_leaves_nothing_partial(tmp_path):
    acknowledged = []

    def upload_until_killed(http):
        with pytest.raises(httpx.TransportError):  # noqa: PT012
            for value in itertools.count():
                acknowledged.append(store(http, np.full((4 << 20) + value, 7, np.uint8)))

    def stop_in_mid_write(pid):
        if not (acknowledged and os.listdir(tmp_path / "partial")):
            return False
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        if not (caught := any(path.stat().st_size for path in files_in(tmp_path / "partial"))):
            os.kill(pid, signal.SIGCONT)
        return caught

    with serving_process(f"--store={tmp_path}") as server, ThreadPoolExecutor() as uploader:
        graph = post_graph(server.http, adder({"ref": store(server.http, [10])}))
        uploading = uploader.submit(upload_until_killed, server.http)
        try:
            wait_until(lambda: stop_in_mid_write(server.process.pid), "a write in progress")
        finally:
            server.process.kill()
        uploading.result()
    with serving(store=str(tmp_path)) as server:
        assert values_of(run_stored_graph(server.http, graph, [1])) == [11]
        for stored in acknowledged:
            reply = server.http.get(
                f"/v1/tensors/{stored}", headers={"accept": "application/x-npy"}
            )
            assert reply.status_code == 200
    assert not files_in(tmp_path / "partial")
    for path in files_in(tmp_path / "v1" / "tensors"):
        assert file_id(path.read_bytes()) == path.name


def test_a_write_that_runs_out_of_room_is_a_507_and_leaves_nothing(tmp_path):
    with serving_process(f"--store={tmp_path}") as server:
        large = store(server.http, np.ones(3 << 20))
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        reply = server.http.post("/v1/tensors", content=npy(np.zeros(3 << 20, np.uint8)))
        assert refusal_of(reply) == (507, "store_full")
        assert store(server.http, np.ones(3 << 20)) == large
        small = store(server.http, [1])
    assert {path.name for path in files_in(tmp_path)} == {large, small}


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (errno.ENOSPC, (507, "store_full")),
        (errno.EDQUOT, (507, "store_full")),
        (errno.EIO, (503, "store_unavailable")),
    ],
)
def test_a_failed_sync_is_not_acknowledged(tmp_path, monkeypatch, cause, expected):
    def fail(descriptor):
        raise OSError(cause, os.strerror(cause))

    with serving(store=str(tmp_path)) as server:
        kept = store(server.http, [1])
        monkeypatch.setattr(os, "fsync", fail)
        reply = server.http.post("/v1/tensors", content=npy([2]))
    assert refusal_of(reply) == expected
    assert os.strerror(cause) in reply.json()["detail"]
    assert [path.name for path in files_in(tmp_path)] == [kept]


def test_damage_is_a_clear_error_for_that_entry_until_it_is_uploaded_again(tmp_path):
    with serving(store=str(tmp_path)) as server:
        weights, sound = store(server.http, [10]), store(server.http, [20])
        graph = post_graph(server.http, adder({"ref": weights}))
    for path in files_in(tmp_path):
        if path.name != sound:
            path.write_bytes(path.read_bytes()[:-1] + b"?")
    with serving(store=str(tmp_path)) as server:
        http = server.http
        for damaged, reply in (
            (weights, http.get(f"/v1/tensors/{weights}")),
            (weights, add_stored(http, weights, [1])),
            (graph, run_stored_graph(http, graph, [1])),
        ):
            assert refusal_of(reply) == (500, "damaged_entry")
            assert damaged in reply.json()["detail"]
        assert values_of(add_stored(http, sound, [1])) == [21]
        post_graph(http, adder({"ref": store(http, [10])}))
    with serving(store=str(tmp_path)) as server:
        assert values_of(run_stored_graph(server.http, graph, [1])) == [11]


@pytest.mark.parametrize("kind", ["directory", "s3"])
def test_replicas_share_uploads_and_deletes(kind, tmp_path, request):
    location = str(tmp_path)
    if kind == "s3":
        location = f"{request.getfixturevalue('s3_endpoint')}/{BUCKET}/{uuid.uuid4()}"
    with serving(store=location) as one, serving(store=location) as other:
        weights = store(one.http, [10])
        graph = post_graph(one.http, adder({"ref": weights}))
        assert values_of(run_stored_graph(other.http, graph, [1])) == [11]
        assert refusal_of(other.http.delete(f"/v1/tensors/{weights}")) == (409, "in_use")
        for path in (f"graphs/{graph}", f"tensors/{weights}"):
            assert one.http.delete(f"/v1/{path}").status_code == 204
            assert other.http.get(f"/v1/{path}").status_code == 404

        def both_are_gone():
            replies = run_stored_graph(other.http, graph, [1]), add_stored(other.http, weights, [1])
            return [reply.status_code for reply in replies] == [404, 404]

        assert kind == "s3" or both_are_gone()
        wait_until(both_are_gone)


def test_the_client_refills_a_store_that_was_wiped(tmp_path):
    with serving(store=str(tmp_path / "store")) as server, Client(server.url) as client:
        weights = client.constant(np.uint8([10]))
        for _ in range(2):
            assert client.run("add", a=np.uint8([1]), b=weights).tolist() == [11]
            shutil.rmtree(tmp_path / "store")


def test_an_outage_spares_what_is_loaded(s3_credentials, monkeypatch):
    monkeypatch.setattr("transom_service.store.s3.TRUST_SECONDS", 0)
    with contextlib.ExitStack() as storage:
        endpoint = storage.enter_context(s3_server())
        with serving(store=f"{endpoint}/{BUCKET}") as server:
            loaded, cold = store(server.http, [10]), store(server.http, [20])
            assert values_of(add_stored(server.http, loaded, [1])) == [11]
            storage.close()
            assert values_of(add_stored(server.http, loaded, [1])) == [11]
            reply = add_stored(server.http, cold, [1])
            assert refusal_of(reply) == (503, "store_unavailable")
            assert "retry-after" in reply.headers
            assert server.http.get("/readyz").status_code == 200
