"""Bearer keys, and the refusal to listen openly without them."""

import re
import socket

import numpy as np
import pydantic
import pytest

from support.monitoring import head, host_scheduler, read_reply
from support.server import serving
from support.stored import ADD, adder, post_graph, refusal_of, store
from transom.errors import InvalidParamsError
from transom_service.http.routes import ENDPOINTS
from transom_service.inference.callers import Callers
from transom_service.server import serve
from transom_service.settings import Settings

OPEN = ["/", "/docs", "/openapi.json", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"]
OPEN += ["/docs/swagger-ui-bundle.js", "/docs/swagger-ui.css"]


def test_only_the_stated_routes_are_open(keyed):
    assert [keyed.http.get(path).status_code for path in OPEN] == [200] * len(OPEN)
    routes = [(each.method, re.sub("{.*?}", "add", each.path)) for each in ENDPOINTS]
    routes += [("GET", path) for path in ("/nothing", "/healthz/%2e%2e/metrics", "/v2/health/x")]
    for method, path in routes:
        if path not in OPEN:
            reply = keyed.http.request(method, path)
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
            assert ("error" if path.startswith("/v2") else "code") in reply.json()
            assert reply.headers["x-request-id"]


@pytest.mark.parametrize("header", ["Bearer first", "bearer second", "BEARER  first"])
def test_any_of_the_keys_opens(keyed, header):
    reply = keyed.http.post("/v1/kernels/add/run", json=ADD, headers={"authorization": header})
    assert reply.json()["outputs"]["out"]["data"] == [2, 255]


@pytest.mark.parametrize(
    "header",
    [b"Bearer", b"first", b"Basic first", b"Bearer firs", b"Bearer first,second", b"Bearer \xff"],
)
def test_nothing_else_does(keyed, header):
    reply = keyed.http.get("/v1/devices", headers={"authorization": header})
    assert refusal_of(reply) == (401, "unauthorized")
    assert "first" not in reply.text


@pytest.mark.parametrize("extra", ["", "Expect: 100-continue\r\n"])
def test_the_refusal_comes_before_the_body(keyed, extra):
    with keyed.connect() as connection:
        connection.sendall(head(400 << 20, extra=extra))
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 401"
        assert read_reply(connection)[1]["code"] == "unauthorized"


def test_keys_are_never_shown_and_never_silently_absent():
    assert "hunter2" not in repr(Settings(api_keys="hunter2"))
    with pytest.raises(pydantic.ValidationError, match="holds no key"):
        Settings(api_keys=" , ")


@pytest.fixture
def listen(monkeypatch):
    """The address that the server would bind; nothing is bound."""
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address[0])
    return lambda **settings: serve._listen(Settings(**settings), 0)


@pytest.mark.parametrize("host", ["0.0.0.0", "0", "", "::", "[::]", "192.0.2.1"])
def test_listening_beyond_loopback_needs_keys_or_consent(listen, host):
    with pytest.raises(InvalidParamsError, match="TRANSOM_API_KEYS, or pass --allow-anonymous"):
        listen(host=host)
    assert listen(host=host, api_keys="key") == listen(host=host, allow_anonymous=True)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost", "::1"])
def test_loopback_needs_neither(listen, host):
    assert listen(host=host) in ("127.0.0.1", "127.0.0.2", "::1")


def caller_of(authorization=b"", address="192.0.2.1", **settings):
    return Callers(Settings(**settings)).identify(authorization, address)


def test_keys_have_names_and_plain_ones_are_taken_whole():
    keys = {"api_keys": "web=x,YQ==", "named_keys": "ci=old, ci=bmV3==, web:run=a:b=c"}
    given = [b"web=x", b"YQ==", b"old", b"bmV3==", b"a:b=c"]
    callers = [caller_of(b"Bearer " + key, **keys) for key in given]
    assert [each.name for each in callers] == ["key-1", "key-2", "ci", "ci", "web"]
    assert [each.runs_only for each in callers] == [False] * 4 + [True]


@pytest.mark.parametrize("entry", ["hunter2", "hunter2==", "a:read=hunter2", "a=hunter2,b=hunter2"])
def test_a_wrong_named_key_is_refused_without_being_shown(entry):
    with pytest.raises(pydantic.ValidationError) as refusal:
        Settings(named_keys=entry)
    assert "hunter2" not in refusal.value.errors()[0]["msg"]


def test_without_keys_a_caller_is_a_host():
    same = ["192.0.2.1", "::ffff:192.0.2.1"], ["2001:db8::1", "2001:db8::2:1"], ["2001:db8:1::1"]
    names = [{caller_of(address=address).name for address in each} for each in same]
    assert [len(each) for each in names] == [1, 1, 1]
    assert len(set.union(*names)) == 3


def test_a_key_that_only_runs_changes_nothing_and_reads_no_tensor():
    with serving(host_scheduler(), named_keys="web:run=secret") as server:
        server.http.headers["authorization"] = "Bearer secret"
        refused = {
            (each.method, each.path)
            for each in ENDPOINTS
            if server.http.request(each.method, re.sub("{.*?}", "add", each.path)).status_code
            == 403
        }
        assert server.http.post("/v1/kernels/add/run", json=ADD).status_code == 200
    assert refused == {
        *((each.method, each.path) for each in ENDPOINTS if each.path.startswith("/v1/tensors")),
        ("POST", "/v1/graphs"),
        ("POST", "/v1/graphs/validate"),
        ("PUT", "/v1/graphs/{id}"),
        ("DELETE", "/v1/graphs/{id}"),
    }


def test_a_key_that_only_runs_learns_no_id_by_which_to_read_a_graphs_weights():
    with serving(host_scheduler(), named_keys="ci=first,web:run=second") as server:
        server.http.headers["authorization"] = "Bearer first"
        weights = store(server.http, np.arange(9, dtype=np.uint8))
        graph = post_graph(server.http, adder({"ref": weights}))
        server.http.put("/v1/graphs/model", json={"id": graph}).raise_for_status()
        assert weights in server.http.get("/v1/graphs").text
        server.http.headers["authorization"] = "Bearer second"
        paths = {each.path for each in ENDPOINTS if each.method == "GET"}
        for path in {re.sub("{.*?}", name, path) for path in paths for name in (graph, "model")}:
            assert weights not in server.http.get(path).text, path
