"""Names in the store: binding, moving and deleting them, on one server and on several."""

import collections
import contextlib
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.monitoring import host_scheduler, metric
from support.s3 import BUCKET
from support.server import PATIENCE, serving, serving_process, wait_until
from support.stored import adder, post_graph, refusal_of, run_stored_graph, store, values_of
from transom_service.http.routes import ENDPOINTS
from transom_service.inference import names as following
from transom_service.inference.service import Service
from transom_service.store import bindings
from transom_service.telemetry import metrics


def plus(*values):
    return adder({"dtype": "u8", "data": list(values)})


def bind(http, name, graph):
    reply = http.put(f"/v1/graphs/{name}", json={"id": graph})
    assert reply.status_code == 200, reply.text
    return reply.json()


def ran(http, name):
    """What a name adds, and the id that the reply gives."""
    reply = run_stored_graph(http, name, [0])
    return values_of(reply)[0], json.loads(reply.headers["transom-info"])["graph"]


def states(http):
    return {row.pop("name"): row for row in http.get("/v1/names").json()["names"]}


def ready(graph):
    return {"id": graph, "state": "ready", "serving": graph}


def damage(path):
    path.write_bytes(path.read_bytes()[:-1] + b"?")


@pytest.fixture(params=["directory", "s3"])
def location(request, tmp_path):
    if request.param == "s3":
        return f"{request.getfixturevalue('s3_endpoint')}/{BUCKET}/{uuid.uuid4()}"
    return str(tmp_path)


@contextlib.contextmanager
def replicas(location):
    with (
        serving(host_scheduler(), store=str(location)) as one,
        serving(host_scheduler(), store=str(location)) as other,
    ):
        yield one, other


def test_a_name_is_bound_moved_back_and_deleted_on_every_replica(location):
    with replicas(location) as (one, other):
        posted = one.http.post("/v1/graphs?name=net", json=plus(1)).json()
        old, new = posted["id"], post_graph(one.http, plus(2))
        assert (posted["name"], "previous" in posted) == ("net", False)
        assert ran(other.http, "net") == ran(one.http, "net") == (1, old)
        for graph, value, previous in ((new, 2, old), (old, 1, new)):
            assert bind(one.http, "net", graph.upper())["previous"] == previous
            assert ran(one.http, "net") == (value, graph)
            wait_until(lambda graph=graph: ran(other.http, "net")[1] == graph)
        listed = other.http.get("/v1/graphs").json()["graphs"]
        assert {each["id"]: each["names"] for each in listed} == {old: ["net"], new: []}
        assert other.http.get("/v1/graphs/net").json() == other.http.get(f"/v1/graphs/{old}").json()

        refused = other.http.delete(f"/v1/graphs/{old}")
        assert (refusal_of(refused), refused.json()["names"]) == ((409, "in_use"), ["net"])
        assert other.http.delete("/v1/graphs/net").status_code == 204
        assert refusal_of(other.http.delete("/v1/graphs/net")) == (404, "unknown_graph")
        assert refusal_of(run_stored_graph(other.http, "net", [0])) == (404, "unknown_graph")
        wait_until(lambda: run_stored_graph(one.http, "net", [0]).status_code == 404)
        assert ran(one.http, old) == (1, old)
        assert one.http.delete(f"/v1/graphs/{old}").status_code == 204


def test_three_replicas_under_load_answer_with_one_model_or_the_other(tmp_path):
    seen, stop = collections.Counter(), threading.Event()

    def load(url):
        with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
            while not stop.is_set():
                seen[url, *ran(http, "net")] += 1

    def start(flags):
        return stack.enter_context(serving_process(f"--store={tmp_path}", *flags))

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(6) as threads:
        servers = list(threads.map(start, [(), (), ("--workers=2",)]))
        old = servers[0].http.post("/v1/graphs?name=net", json=plus(1)).json()["id"]
        new = post_graph(servers[0].http, plus(2))
        loads = [threads.submit(load, server.url) for server in servers * 2]
        try:
            for mover, graph, value in zip(servers, (old, new, old), (1, 2, 1), strict=True):
                bind(mover.http, "net", graph)
                goals = {(s.url, value, graph): seen[s.url, value, graph] + 30 for s in servers}
                wait_until(
                    lambda goals=goals: (
                        any(each.done() for each in loads)
                        or all(seen[key] >= goal for key, goal in goals.items())
                    )
                )
        finally:
            stop.set()
        for each in loads:
            each.result()
    assert seen.keys() == {(s.url, *model) for s in servers for model in ((1, old), (2, new))}


def test_a_replica_runs_the_old_graph_until_the_new_is_warm(tmp_path):
    with replicas(tmp_path) as (one, other):
        old, new, third = (post_graph(one.http, plus(value)) for value in (1, 2, 3))
        bind(other.http, "net", old)
        may_go_on, rehearse = threading.Event(), other.service.names._rehearse
        other.service.names._rehearse = lambda graph: (
            graph.id == new and may_go_on.wait(PATIENCE),
            rehearse(graph),
        )
        bind(one.http, "net", new)
        assert one.http.delete(f"/v1/graphs/{old}").status_code == 204
        assert states(other.http) == {"net": {"id": new, "state": "loading", "serving": old}}
        assert ran(other.http, "net") == (1, old)
        assert refusal_of(run_stored_graph(other.http, old, [0])) == (404, "unknown_graph")
        bind(one.http, "quick", third)  # a slow graph holds up no other name
        wait_until(lambda: states(other.http)["quick"] == ready(third))
        may_go_on.set()
        wait_until(lambda: ran(other.http, "net") == (2, new))


def test_a_graph_that_fails_to_load_moves_nothing_until_it_is_repaired(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "RETRY_SECONDS", 0.01)
    with replicas(tmp_path) as (one, other):
        old, new = post_graph(other.http, plus(1)), post_graph(one.http, plus(2))
        bind(other.http, "net", old)
        damage(tmp_path / "v1/graphs" / new)
        refused = other.http.put("/v1/graphs/net", json={"id": new})
        assert refusal_of(refused) == (500, "damaged_entry")
        assert states(other.http) == {"net": ready(old)}
        bind(one.http, "net", new)  # which has it loaded
        wait_until(lambda: states(other.http)["net"]["state"] == "failed")
        assert states(other.http)["net"]["error"]["code"] == "damaged_entry"
        assert ran(other.http, "net") == (1, old)
        post_graph(one.http, plus(2))
        wait_until(lambda: ran(other.http, "net") == (2, new))


def test_a_restarted_server_is_ready_once_its_sound_names_are_warm(tmp_path, monkeypatch):
    with serving(host_scheduler(), store=str(tmp_path)) as server:
        ids = {
            name: server.http.post(f"/v1/graphs?name={name}", json=plus(value)).json()["id"]
            for value, name in enumerate(["sound", "damaged", "lost", "garbled"])
        }
    damage(tmp_path / "v1/graphs" / ids["damaged"])
    (tmp_path / "v1/graphs" / ids["lost"]).unlink()
    (tmp_path / "v1/names/garbled").write_bytes(b"\xff")
    (tmp_path / "v1/names/.stray").touch()
    began, may_go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(Service, "_rehearse", lambda *_: (began.set(), may_go_on.wait(PATIENCE)))
    with serving(host_scheduler(), store=str(tmp_path), warm_up=True) as server:
        http = server.http
        assert began.wait(PATIENCE)
        wait_until(lambda: [row["state"] for row in states(http).values()].count("failed") == 3)
        for probe in ("/readyz", "/v2/health/ready", "/v2/models/add/ready"):
            assert http.get(probe).status_code == 503
        assert metric(http, "transom_rejections_total") == 0
        may_go_on.set()
        wait_until(lambda: http.get("/readyz").status_code == 200)
        assert states(http)["sound"] == ready(ids["sound"])
        for name, status in (("damaged", 500), ("lost", 404), ("garbled", 500)):
            assert refusal_of(run_stored_graph(http, name, [0]))[0] == status
            bind(http, name, ids["sound"])
            assert ran(http, name) == (0, ids["sound"])


def test_a_name_that_never_loads_delays_readiness_only_so_long(tmp_path, monkeypatch):
    with serving(host_scheduler(), store=str(tmp_path)) as server:
        server.http.post("/v1/graphs?name=net", json=plus(1))
    may_go_on = threading.Event()
    monkeypatch.setattr(Service, "_rehearse", lambda *_: may_go_on.wait(2 * PATIENCE))
    monkeypatch.setattr("transom_service.inference.service._NAMES_SECONDS", 0.1)
    with serving(host_scheduler(), store=str(tmp_path), warm_up=True) as server:
        wait_until(lambda: server.http.get("/readyz").status_code == 200)
        assert states(server.http)["net"]["state"] == "loading"
        may_go_on.set()


def test_a_name_that_is_copied_in_is_followed(server, monkeypatch):
    old, new = post_graph(server.http, plus(1)), post_graph(server.http, plus(2))
    bind(server.http, "net", old)
    monkeypatch.setattr(bindings, "RELIST_SECONDS", 0)
    (server.service._directory.store / "v1/names/net").write_text(new)
    wait_until(lambda: run_stored_graph(server.http, "net", [0]).content[-1] == 2)


def test_a_flags_name_is_fixed_and_hides_a_stored_one(tmp_path):
    (tmp_path / "graph.json").write_text(json.dumps(plus(5)))
    shared = {"store": str(tmp_path / "store")}
    with (
        serving(host_scheduler(), **shared) as plain,
        serving(host_scheduler(), graph=[f"net={tmp_path}/graph.json"], **shared) as flagged,
    ):
        http, fixed = flagged.http, flagged.http.get("/v1/graphs/net").json()["id"]
        stored = plain.http.post("/v1/graphs?name=net", json=plus(1)).json()["id"]
        assert states(http) == {"net": ready(fixed)}
        assert (ran(http, "net"), ran(plain.http, "net")) == ((5, fixed), (1, stored))
        for reply in (
            http.put("/v1/graphs/net", json={"id": stored}),
            http.post("/v1/graphs?name=net", json=plus(7)),
            http.delete("/v1/graphs/net"),
        ):
            assert refusal_of(reply) == (409, "in_use")
        # Other replicas could not load it.
        assert refusal_of(http.put("/v1/graphs/alias", json={"id": fixed}))[1] == "unknown_graph"


def test_a_refused_name_or_body_leaves_nothing(server):
    http = server.http
    for name in ("", "Add", "validate", "a" * 64, "z" * 65, "a/b", "..", "a\n", "é"):
        reply = http.post("/v1/graphs", params={"name": name}, json=plus(1))
        assert refusal_of(reply) == (422, "invalid_params"), name
    assert refusal_of(http.post("/v1/graphs?name=a&name=b", json=plus(1)))[1] == "invalid_params"
    assert refusal_of(http.post("/v1/graphs?name=a", json={"nodes": 1}))[1] == "invalid_graph"
    for body, code in (
        (b"", "invalid_params"),
        (b"{}", "invalid_params"),
        (b'{"id": 1}', "invalid_params"),
        (b'{"id": "net"}', "invalid_params"),
        (b'{"graph": "x"}', "unknown_field"),
        (b'{"id": ', "malformed_body"),
        (b'{"id": "%s"}' % (b"0" * 64), "unknown_graph"),
    ):
        assert refusal_of(http.put("/v1/graphs/net", content=body))[1] == code, body
    assert (http.get("/v1/graphs").json(), states(http)) == ({"graphs": []}, {})


def test_named_graphs_stay_loaded_within_the_caches_bound(tmp_path):
    def large(value):
        return plus(*[value] * 40_000)

    with serving(host_scheduler(), store=str(tmp_path), cache_bytes=150_000) as server:
        http = server.http
        first = http.post("/v1/graphs?name=first", json=large(1)).json()["id"]
        assert http.post("/v1/graphs?name=second", json=large(2)).status_code == 200
        refused = http.post("/v1/graphs?name=third", json=large(3))
        assert refusal_of(refused) == (507, "store_full")
        assert len(http.get("/v1/graphs").json()["graphs"]) == 2
        bind(http, "alias", first)
        assert http.post("/v1/graphs?name=second", json=large(3)).status_code == 200
        damage(tmp_path / "v1/graphs" / first)  # so that loading it again would show
        for value in (4, 5, 6):
            assert ran(http, post_graph(http, large(value)))[0] == value
        assert ran(http, "first") == ran(http, first) == (1, first)


def test_names_and_their_labels_are_bounded(monkeypatch):
    monkeypatch.setattr(following, "MAX_NAMES", 3)
    monkeypatch.setattr(metrics, "MAX_NAME_LABELS", 2)
    with serving(host_scheduler()) as server:
        http, graph = server.http, post_graph(server.http, plus(1))
        for name in "abca":
            bind(http, name, graph)
            ran(http, name)
        ran(http, graph)
        assert refusal_of(http.put("/v1/graphs/d", json={"id": graph})) == (507, "store_full")

        def counts():
            name = "transom_compute_seconds_count"
            return [metric(http, name, kernel=label) for label in ("a", "b", "c", "graph")]

        wait_until(lambda: counts() == [2, 1, 0, 2])


def test_a_name_is_a_model_of_the_open_inference_protocol(tmp_path):
    request = {"inputs": [{"name": "x", "datatype": "UINT8", "shape": [1], "data": [1]}]}
    with replicas(tmp_path) as (one, other):
        graph = one.http.post("/v1/graphs?name=net", json=plus(2)).json()["id"]
        reply = other.http.post("/v2/models/net/infer", json=request).json()
        assert (reply["outputs"][0]["data"], reply["parameters"]["graph"]) == ([3], graph)
        assert other.http.get("/v2/models/net").json()["name"] == "net"
        assert one.http.get("/v2/models/net/ready").status_code == 200
        assert "'net'" in one.http.get("/v2/models/nett").json()["error"]


def test_listings_come_in_pages(location):
    with serving(host_scheduler(), store=location) as server:
        http = server.http
        tensors = sorted(store(http, [[value] * 3] * 2) for value in range(4))
        graphs = sorted(post_graph(http, plus(value)) for value in range(4))
        for name in "dcba":
            bind(http, name, graphs[0])
        for kind, key, expected in (
            ("tensors", "id", tensors),
            ("graphs", "id", graphs),
            ("names", "name", list("abcd")),
        ):
            first = http.get(f"/v1/{kind}?limit=2").json()
            last = http.get(f"/v1/{kind}?limit=2&after={first['next']}").json()
            assert [row[key] for row in first[kind] + last[kind]] == expected
            assert "next" not in last
            assert http.get(f"/v1/{kind}").json() == {kind: first[kind] + last[kind]}
            for query in ("limit=0", "limit=1001", "limit=x", "limit=", "after=../a"):
                assert refusal_of(http.get(f"/v1/{kind}?{query}")) == (422, "invalid_params")
        server.service.library.entries.bucket.write(f"v1/tensors/{tensors[1]}", [b"noise"])
        assert http.get("/v1/tensors?limit=2").json()["tensors"] == [
            {"id": tensors[0], "dtype": "u8", "shape": [2, 3], "bytes": 6},
            {"id": tensors[1], "damaged": True},
        ]


def test_every_route_refuses_an_unknown_query_key(server):
    graph = post_graph(server.http, plus(1))
    for endpoint in ENDPOINTS:
        path = endpoint.path.format_map(collections.defaultdict(lambda: "add", id=graph))
        reply = server.http.request(endpoint.method, f"{path}?nmae=1", json={})
        assert "nmae" in reply.text, path
        assert reply.status_code == 422 or reply.json()["valid"] is False, path
    assert server.http.post("/v1/graphs?nmae=a").json()["hint"] == "did you mean 'name'?"
