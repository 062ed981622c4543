"""/v1/graphs, and graphs named by --graph."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pydantic
import pytest

from support.graphs import classifier_graph, frames
from support.server import PATIENCE, serving, wait_until
from support.stored import adder, post_graph, refusal_of, run_stored_graph, store, values_of
from transom.formats import msgpack
from transom_service.settings import Settings
from transom_service.store import library

TEN = {"dtype": "u8", "data": [10]}


def wrapper(graph, inner="y", result="z"):
    node = {"graph": graph, "inputs": {"x": "x"}, "outputs": {inner: {"name": result}}}
    return {"inputs": adder(TEN)["inputs"], "nodes": [node], "outputs": [result]}


def test_a_graph_is_posted_listed_run_and_deleted(server):
    http, vector = server.http, {"dtype": "u8", "shape": [None]}
    posted = http.post("/v1/graphs", json=adder(TEN)).json()
    graph = posted["id"]
    assert posted == {"id": graph, "inputs": {"x": vector}, "outputs": {"y": vector}}
    described = {**posted, "names": [], "uses": []}
    assert http.get(f"/v1/graphs/{graph}").json() == described
    assert http.get("/v1/graphs").json() == {"graphs": [described]}
    assert values_of(run_stored_graph(http, graph, [1, 250])) == [11, 255]
    by_ref = http.post(f"/v1/graphs/{graph}/run?x.ref={store(http, [5])}")
    assert by_ref.json()["outputs"]["y"]["data"] == [15]
    verdict = http.post(f"/v1/graphs/{graph}/validate", json={"inputs": {"x": TEN}}).json()
    assert verdict["outputs"] == {"y": {"dtype": "u8", "shape": [1]}}
    assert http.delete(f"/v1/graphs/{graph}").status_code == 204
    assert http.get("/v1/graphs").json() == {"graphs": []}
    for method, path in (("GET", ""), ("DELETE", ""), ("POST", "/run")):
        reply = http.request(method, f"/v1/graphs/{graph}{path}")
        assert refusal_of(reply) == (404, "unknown_graph")


def test_another_replica_gives_the_librarys_bytes(tmp_path):
    graph, images = classifier_graph(), frames(2)
    with serving(store=str(tmp_path)) as one, serving(store=str(tmp_path)) as other:
        posted = one.http.post("/v1/graphs", content=msgpack.encode(graph.to_dict()))
        assert posted.json()["id"] == graph.id
        reply = other.http.post(
            f"/v1/graphs/{graph.id}/run",
            json={"inputs": {"image": {"dtype": "u8", "data": images.tolist()}}},
            headers={"accept": "application/msgpack"},
        )
    outputs = msgspec.msgpack.decode(reply.content)["outputs"]
    expected = graph.run({"image": images})
    assert {name: tensor["data"] for name, tensor in outputs.items()} == {
        name: tensor.numpy().tobytes() for name, tensor in expected.items()
    }


def test_requests_that_wait_for_one_graph_to_load_leave_the_store_to_others(tmp_path, monkeypatch):
    with serving(store=str(tmp_path)) as first:
        graph = post_graph(first.http, adder(TEN))
    count, may_end, read_model = library._THREADS + 2, threading.Event(), library.read_model
    monkeypatch.setattr(library, "read_model", lambda *a: may_end.wait(PATIENCE) and read_model(*a))
    with serving(store=str(tmp_path)) as server, ThreadPoolExecutor(count) as callers:
        waiting = [callers.submit(run_stored_graph, server.http, graph, [1]) for _ in range(count)]
        wait_until(lambda: len(server.service.in_flight) == count)
        store(server.http, [5])
        assert not any(each.done() for each in waiting)
        may_end.set()
        assert [values_of(each.result()) for each in waiting] == [[11]] * count


def test_what_a_graph_uses_cannot_be_deleted_before_it(server):
    http = server.http
    weights = store(http, [10])
    inner = post_graph(http, adder(TEN))
    assert post_graph(http, adder({"ref": weights})) == inner
    outer = post_graph(http, wrapper(inner))
    assert values_of(run_stored_graph(http, outer, [1])) == [11]
    assert http.get(f"/v1/graphs/{outer}").json()["uses"] == [weights, inner]
    paths = [f"/v1/graphs/{outer}", f"/v1/graphs/{inner}", f"/v1/tensors/{weights}"]
    for position, path in enumerate(paths):
        for later in paths[position + 1 :]:
            assert refusal_of(http.delete(later)) == (409, "in_use")
        assert http.delete(path).status_code == 204


def test_wrapping_a_graph_back_into_itself_makes_no_cycle(tmp_path):
    with serving(store=str(tmp_path)) as server:
        inner = post_graph(server.http, adder(TEN))
        outer = post_graph(server.http, wrapper(inner))
        assert post_graph(server.http, wrapper(inner, "y", "y")) == inner
        assert post_graph(server.http, wrapper(outer, "z", "y")) == inner
    with serving(store=str(tmp_path)) as server:
        for graph in (outer, inner):
            assert values_of(run_stored_graph(server.http, graph, [1])) == [11]
            assert server.http.delete(f"/v1/graphs/{graph}").status_code == 204


def test_validate_says_what_posting_says_and_stores_nothing(server):
    faulty = adder({"dtype": "f32", "data": [1]})
    faulty["nodes"].append({"kernel": "ad", "inputs": {}, "outputs": {"out": {"name": "z"}}})
    for description, expected in [
        (faulty, (422, "invalid_graph")),
        (adder({"ref": "0" * 64}), (404, "unknown_ref")),
        (adder({"ref": "../../ledger"}), (404, "unknown_ref")),
        (adder({"dtype": "u8", "shape": [1]}), (422, "invalid_tensor")),
        (wrapper("0" * 64), (404, "unknown_graph")),
        (wrapper("../tensors"), (404, "unknown_graph")),
        ([1], (422, "invalid_graph")),
    ]:
        reply = server.http.post("/v1/graphs", json=description)
        assert refusal_of(reply) == expected
        verdict = server.http.post("/v1/graphs/validate", json=description)
        assert verdict.json() == {"valid": False, "error": reply.json()}
    verdict = server.http.post("/v1/graphs/validate", json=faulty).json()
    assert [node["node"] for node in verdict["error"]["nodes"]] == [0, 1]
    verdict = server.http.post("/v1/graphs/validate", json=adder(TEN)).json()
    assert (verdict["valid"], verdict["backends"]["reference"]) == (True, {"supported": True})
    assert server.http.get("/v1/graphs").json() == {"graphs": []}
    for body in (b"", b'{"nodes": ['):
        for path in ("/v1/graphs", "/v1/graphs/validate"):
            assert refusal_of(server.http.post(path, content=body)) == (400, "malformed_body")


def test_the_node_limit_counts_inlined_nodes():
    with serving(max_graph_nodes=1) as server:
        twice = wrapper(post_graph(server.http, adder(TEN)))
        twice["nodes"].append({**twice["nodes"][0], "outputs": {"y": {"name": "again"}}})
        assert refusal_of(server.http.post("/v1/graphs", json=twice)) == (422, "invalid_graph")


def test_a_named_graph_runs_by_name_and_id_and_stays(tmp_path):
    with serving(store=str(tmp_path / "store")) as server:
        weights = store(server.http, [10])
    (tmp_path / "graph.json").write_text(json.dumps(adder({"ref": weights})))
    with serving(store=str(tmp_path / "store"), graph=[f"plus={tmp_path}/graph.json"]) as server:
        http = server.http
        [listed] = http.get("/v1/graphs").json()["graphs"]
        assert listed == http.get("/v1/graphs/plus").json()
        assert (listed["names"], listed["uses"]) == (["plus"], [weights])
        for graph in ("plus", listed["id"], post_graph(http, wrapper(listed["id"]))):
            assert values_of(run_stored_graph(http, graph, [1])) == [11]
        for path in ("graphs/plus", f"graphs/{listed['id']}", f"tensors/{weights}"):
            assert refusal_of(http.delete(f"/v1/{path}")) == (409, "in_use")
        assert run_stored_graph(http, "plsu", [1]).json()["hint"] == "did you mean 'plus'?"
        assert 'transom_compute_seconds_count{kernel="plus"} 1.0' in http.get("/metrics").text


@pytest.mark.parametrize(
    "flags", ["Add=f", "validate=f", "a" * 64 + "=f", "a/b=f", "..=f", "=f", "net", "n=f,n=g"]
)
def test_names_that_cannot_be_a_graphs(flags):
    with pytest.raises(pydantic.ValidationError):
        Settings(graph=flags)
