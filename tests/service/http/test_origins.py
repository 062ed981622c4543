"""Which web pages, and under which names, may use a server."""

import re
import socket

import pydantic
import pytest

from support.monitoring import head, host_scheduler, read_reply
from support.server import serving
from support.stored import ADD, refusal_of
from transom_service.http.origins import Origins
from transom_service.http.routes import ENDPOINTS
from transom_service.settings import Settings

RUN = "/v1/kernels/add/run"
APP = "https://app.example"
FORBIDDEN = (403, "forbidden")


def admits(address="127.0.0.1", settings=None, **headers):
    sent = {name.replace("_", "-").encode(): value.encode() for name, value in headers.items()}
    return Origins(Settings(**settings or {})).refusal(sent, address) is None


@pytest.mark.parametrize("headers", [{"origin": APP}, {"origin": "null"}, {"host": "app.example"}])
def test_every_route_and_method_refuses_what_is_foreign(server, headers):
    routes = [(each.method, re.sub("{.*?}", "add", each.path)) for each in ENDPOINTS]
    for method, path in [*routes, ("GET", "/openapi.json"), ("OPTIONS", RUN), ("PUT", "/none")]:
        reply = server.http.request(method, path, headers=headers)
        assert reply.status_code == 403, path
        assert reply.headers["x-request-id"]
        assert "access-control-allow-origin" not in reply.headers
        if path.startswith("/v2"):
            assert next(iter(headers.values())) in reply.json()["error"]
        else:
            assert reply.headers["content-type"] == "application/problem+json"
            assert refusal_of(reply) == FORBIDDEN


def test_the_refusal_comes_before_a_large_body(server):
    with server.connect() as connection:
        connection.sendall(head(4 << 20, "/v1/tensors", f"Origin: {APP}\r\n") + bytes(1 << 20))
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 403"
        assert read_reply(connection)[1]["code"] == "forbidden"


def test_a_key_opens_any_host_but_no_foreign_origin(keyed):
    headers = {"authorization": "Bearer first", "host": "api.example"}
    assert keyed.http.post(RUN, json=ADD, headers=headers).status_code == 200
    assert (
        refusal_of(keyed.http.post(RUN, json=ADD, headers=headers | {"origin": APP})) == FORBIDDEN
    )


@pytest.mark.parametrize(
    "host", ["", "localhost", "LocalHost:9", "127.0.0.1:8000", "127.9.9.9", "[::1]", "[::1]:8000"]
)
def test_loopback_has_these_names(host):
    assert admits(host=host)


@pytest.mark.parametrize(
    "host",
    [
        *("localhost.example", "127.0.0.1.example", "0.0.0.0:8000", "192.0.2.1", "[::2]", "::1"),
        *("app.example@localhost", "localhost:1:2", "localhost,app.example", "*", ":", "é"),
    ],
)
def test_and_no_others(host):
    assert not admits(host=host)
    assert not admits(host=host, address="", settings={"allow_anonymous": True})


def test_an_open_server_checks_hosts_once_some_are_listed():
    listening = {"host": "0.0.0.0", "allow_anonymous": True}
    assert admits(host="any.example", settings=listening)
    listed = {**listening, "allowed_hosts": "API.example,*.inside.example,[2001:db8::1]"}
    for host in ("api.example:443", "a.b.inside.example", "[2001:db8::1]:80", "localhost"):
        assert admits(host=host, settings=listed), host
    for host in ("any.example", "inside.example", "notinside.example", "192.0.2.8"):
        assert not admits(host=host, settings=listed), host
    for pod in ("192.0.2.8", "::ffff:192.0.2.8"):
        assert admits(pod, listed, host="192.0.2.8:8000"), "a probe calls a pod by its address"


@pytest.mark.parametrize(
    ("origin", "host", "fetch_site", "expected"),
    [
        ("http://localhost:8000", "localhost:8000", None, True),
        ("http://[::1]:8000", "[::1]:8000", None, True),
        ("https://localhost", "localhost:443", None, True),
        ("https://front.example", "127.0.0.1:8001", "same-origin", True),
        ("http://localhost:3000", "localhost:8000", None, False),
        ("http://localhost:3000", "localhost:8000", "same-site", False),
        ("http://localhost", "localhost", "cross-site", False),
        ("null", "localhost", "same-origin", False),
        ("", "localhost", None, False),
    ],
)
def test_only_the_servers_own_pages_are_same_origin(origin, host, fetch_site, expected):
    said = {"sec_fetch_site": fetch_site} if fetch_site else {}
    assert admits(origin=origin, host=host, **said) == expected


def test_a_listed_origin_can_read_replies_and_refusals():
    settings = {"api_keys": "key", "cors_origins": "HTTPS://App.example:443/"}
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-any"}
    with serving(host_scheduler(), **settings) as server:
        replies = [
            server.http.options(RUN, headers={"origin": APP, **asking}),
            server.http.post(RUN, json=ADD, headers={"origin": APP, "authorization": "Bearer key"}),
            server.http.post(RUN, json=ADD, headers={"origin": APP}),
        ]
        other = server.http.options(RUN, headers={"origin": f"{APP}.example", **asking})
    assert [reply.status_code for reply in replies] == [200, 200, 401]
    assert {reply.headers["access-control-allow-origin"] for reply in replies} == {APP}
    assert refusal_of(other) == FORBIDDEN


def test_a_star_opens_either_list():
    assert admits(
        host="any.example", origin=APP, settings={"allowed_hosts": "*", "cors_origins": "*"}
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("allowed_hosts", each) for each in ("a.example:80", "http://a.example", "a.*")),
        *(("cors_origins", each) for each in ("null", "a.example", f"{APP}/path", "https://*.a")),
    ],
)
def test_an_entry_that_could_never_match_is_refused(name, value):
    with pytest.raises(pydantic.ValidationError, match="write "):
        Settings(**{name: value})
