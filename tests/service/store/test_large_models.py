"""The ways in which large models reach a server, tried with small ones."""

import hashlib
import io
import logging
import sys

import numpy as np
import pytest

from support.large_models import rows_and_result, write_chain
from support.monitoring import host_scheduler
from support.s3 import BUCKET
from support.server import serving
from support.stored import refusal_of, values_of
from support.wire import npy
from transom.core import mapped, progress
from transom_client import Client
from transom_service.cli import main
from transom_service.store import s3

LAYERS, WIDTH = 3, 256
ROWS, RESULT = rows_and_result(2, LAYERS, WIDTH)


@pytest.fixture(autouse=True)
def _everything_is_large(monkeypatch):
    monkeypatch.setattr(mapped, "IN_MEMORY_BYTES", 0)


@pytest.fixture
def split(tmp_path):
    return write_chain(tmp_path / "net.onnx", LAYERS, WIDTH, external=True)


def form_of(path):
    data = path.with_name("net.onnx.data")
    return [(data.name, data.read_bytes()), ("model", path.read_bytes())]


def runs(server, graph):
    reply = server.http.post(f"/v1/graphs/{graph}/run", content=npy(ROWS))
    return values_of(reply) == RESULT.tolist()


def test_a_form_the_client_and_a_flag_give_the_documented_id(split, tmp_path):
    (_, data), (_, model) = form = form_of(split)
    index = f'transom onnx 1\n[["",{len(model)}],["net.onnx.data",{len(data)}]]\n'
    expected = hashlib.sha256(index.encode() + model + data).hexdigest()
    store = str(tmp_path / "store")
    with serving(host_scheduler(), store=store) as server, Client(server.url) as client:
        assert server.http.post("/v1/graphs/validate", files=form).json()["valid"]
        assert server.http.post("/v1/graphs", files=form).json()["id"] == expected
        assert runs(server, expected)
        remote = client.graph(split)
        assert remote.id == expected
        assert server.http.delete(f"/v1/graphs/{expected}").status_code == 204
        assert np.array_equal(remote.run({"v0": ROWS})[f"v{LAYERS}"], RESULT)
    with serving(host_scheduler(), store=store) as server:
        assert runs(server, expected)
        loaded = server.service.library._cache.get(("graph", expected)).value
        assert all(mapped.pages_of(each.numpy()) for each in loaded.graph.constants)
    with serving(host_scheduler(), graph=[f"net={split}"]) as server:
        assert server.http.get("/v1/graphs/net").json()["id"] == expected
        assert runs(server, "net")


def test_object_storage_takes_a_model_in_parts(tmp_path, s3_endpoint, monkeypatch):
    monkeypatch.setattr(s3, "_LARGEST_SINGLE_PART", 0)
    path = write_chain(tmp_path / "net.onnx", 3, 1024, external=True)
    rows, result = rows_and_result(1, 3, 1024)
    graph = path
    for _ in range(2):  # the second server loads it from the store
        with (
            serving(host_scheduler(), store=f"{s3_endpoint}/{BUCKET}/large") as server,
            Client(server.url) as client,
        ):
            remote = client.graph(graph)
            assert np.array_equal(remote.run({"v0": rows})["v3"], result)
            graph = remote.id


def test_a_faulty_form_says_what_to_send(server, split, monkeypatch):
    monkeypatch.chdir(split.parent)
    data, model = form_of(split)
    for form, refusal, words in [
        ([model], (422, "unsupported_model"), "another file, 'net.onnx.data'"),
        ([model, ("weights", data[1])], (422, "unknown_field"), "part 'weights'"),
        ([data], (400, "malformed_body"), "no part called model"),
        ([model, data, data], (400, "malformed_body"), "two parts"),
        ([model, (data[0], data[1][:-1])], (400, "malformed_body"), "which has 786,431"),
    ]:
        reply = server.http.post("/v1/graphs", files=form)
        assert refusal_of(reply) == refusal
        assert words in reply.json()["detail"]


@pytest.mark.parametrize("external", [False, True])
def test_a_form_binds_its_name_and_stores_nothing_but_the_model(server, tmp_path, external):
    path = write_chain(tmp_path / "net.onnx", LAYERS, WIDTH, external=external)
    form = form_of(path) if external else [("model", path.read_bytes())]
    for route, fields, files, code in [
        ("", {"nmae": "net"}, [], "unknown_field"),
        ("", {}, [("notes", b"text")], "unknown_field"),
        ("", {}, [("name", b"net")], "unknown_field"),
        ("", {"name": "add"}, [], "invalid_params"),
        ("?name=other", {"name": "net"}, [], "invalid_params"),
        ("/validate", {"name": "net"}, [], "unknown_field"),
    ]:
        reply = server.http.post(f"/v1/graphs{route}", data=fields, files=form + files)
        assert refusal_of(reply) == (422, code)
    assert server.http.get("/v1/graphs").json()["graphs"] == []
    named = server.http.post("/v1/graphs", data={"name": "net"}, files=form).json()
    assert named["id"] == server.http.post("/v1/graphs", files=form).json()["id"]
    assert runs(server, "net")


@pytest.mark.parametrize("content_type", ["", "application/onnx"])
def test_a_model_that_is_put_under_a_name_is_told_where_to_go(server, split, content_type):
    headers = {"content-type": content_type}
    reply = server.http.put("/v1/graphs/net", content=split.read_bytes(), headers=headers)
    assert "/v1/graphs?name=NAME" in reply.json()["hint"]


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"max_body_bytes": 100_000, "max_model_bytes": "1MiB"}, 200),
        ({"max_body_bytes": 100_000}, 413),
        ({"max_model_bytes": 100_000}, 413),
        ({"memory_budget": "2MiB"}, 200),
        ({"memory_budget": 700_000}, 413),
    ],
)
def test_a_model_has_its_own_limit(tmp_path, settings, status, chunked):
    file = write_chain(tmp_path / "net.onnx", LAYERS, WIDTH, external=False).read_bytes()
    with serving(host_scheduler(), **settings) as server:
        reply = server.http.post("/v1/graphs", content=iter([file]) if chunked else file)
        assert reply.status_code == status
        assert status != 200 or runs(server, hashlib.sha256(file).hexdigest())


def test_a_description_keeps_the_limit_of_a_body():
    with serving(host_scheduler(), max_body_bytes=1000, max_model_bytes="1MiB") as server:
        reply = server.http.post("/v1/graphs", content=b"{" + b" " * 1000 + b"}")
        assert refusal_of(reply) == (413, "body_too_large")


def test_a_model_that_the_cache_cannot_hold_is_logged(split, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transom"), "handlers", [caplog.handler])
    with serving(host_scheduler(), cache_bytes="1MiB") as server:
        assert runs(server, server.http.post("/v1/graphs", files=form_of(split)).json()["id"])
    assert "raise --cache-bytes" in caplog.text


@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_upload_command_shows_progress_on_a_terminal(
    server, split, monkeypatch, capsys, is_terminal
):
    screen = io.StringIO()
    monkeypatch.setattr(screen, "isatty", lambda: is_terminal)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "LEAST_REPORTED_BYTES", 100_000)
    assert main(["upload", str(split), "--url", server.url]) == 0
    assert runs(server, capsys.readouterr().out.strip())
    for words in ("reading net.onnx.data", "768.0/768.0 KiB", "sending"):
        assert (words in screen.getvalue()) == is_terminal
