"""Bearer keys, and the refusal to listen openly without them."""

import re
import socket

import pydantic
import pytest

from support.monitoring import head, read_reply
from support.stored import ADD, refusal_of
from transom.errors import InvalidParamsError
from transom_service.http.routes import ENDPOINTS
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
    return lambda **settings: serve._listen(Settings(**settings))


@pytest.mark.parametrize("host", ["0.0.0.0", "0", "", "::", "[::]", "192.0.2.1"])
def test_listening_beyond_loopback_needs_keys_or_consent(listen, host):
    with pytest.raises(InvalidParamsError, match="TRANSOM_API_KEYS, or pass --allow-anonymous"):
        listen(host=host)
    assert listen(host=host, api_keys="key") == listen(host=host, allow_anonymous=True)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost", "::1"])
def test_loopback_needs_neither(listen, host):
    assert listen(host=host) in ("127.0.0.1", "127.0.0.2", "::1")
