"""What comes back: formats, headers, verdicts and descriptions."""

import base64
import contextlib
import json
import re

import jsonschema
import msgspec
import numpy as np
import pytest

from support.monitoring import ADD_BODY, read_reply
from support.server import serving
from support.stored import store
from support.wire import ADD, assert_same, npy, npz, output, packed, problem
from transom.ops.registry import KERNELS

A = np.arange(6, dtype=np.uint8).reshape(2, 3)
TOP_K = "/v1/kernels/top_k/run?k=1"


@pytest.mark.parametrize(
    ("body", "accept", "expected"),
    [
        (packed(a=A, b=A), "*/*", "msgpack"),
        (json.dumps({"inputs": {"a": 1, "b": 2}}), "", "json"),
        (npz(A, A), "application/*", "x-npy"),
        (npz(A, A), "application/json, text/plain, */*", "json"),
        (npz(A, A), "text/html, */*; q=.2", "x-npy"),
        (npz(A, A), "application/json;q=0.5, application/x-msgpack", "msgpack"),
        (packed(a=A, b=A), "application/x-npz", "x-npz"),
        (packed(a=A, b=A), "application/msgpack;q=0, */*", "json"),
    ],
    ids=range(8),
)
def test_accept_chooses_the_format(server, body, accept, expected):
    reply = server.http.post(ADD, content=body, headers={"accept": accept})
    assert reply.headers["content-type"] == f"application/{expected}"


@pytest.mark.parametrize("accept", ["msgpack", "json", "x-npy", "x-npz"])
@pytest.mark.parametrize("shape", [(3, 70_001), (401, 3, 200)])
def test_large_replies_are_whole(server, accept, shape):
    a = np.random.default_rng(0).standard_normal(shape, np.float32)
    a[1, 2] = np.inf
    headers = {"accept": f"application/{accept}"}
    assert_same(output(server.http.post(ADD, content=packed(a=a, b=a), headers=headers)), a + a)


@pytest.mark.parametrize("shape", [(3001,), (400, 1, 1, 1, 1, 1, 1, 1)])
def test_json_gives_base64_past_what_a_request_could_list(shape):
    a = np.arange(shape[0], dtype=np.int16).reshape(shape)
    with serving(max_list_bytes=4096) as server:
        reply = server.http.post(ADD, content=npz(a, a), headers={"accept": "application/json"})
    assert base64.b64decode(reply.json()["outputs"]["out"]["data"]) == (a + a).tobytes()


def test_several_outputs_come_as_npz(server):
    body = npy(A.astype(np.float32))
    reply = server.http.post(TOP_K, content=body)
    assert reply.headers["content-type"] == "application/x-npz"
    assert output(reply, "values").tolist() == [[2], [5]]
    assert output(reply, "indices").tolist() == [[2], [2]]
    assert list(json.loads(reply.headers["transom-output"])) == ["values", "indices"]
    refused = server.http.post(TOP_K, content=body, headers={"accept": "application/x-npy"})
    problem(refused, "not_acceptable", "application/x-npz")


def test_info_says_what_ran(server):
    reply = server.http.post(f"{ADD}?windows=2&backend=cpu", content=packed(a=A, b=A))
    info = msgspec.msgpack.decode(reply.content)["info"]
    assert info.pop("implementation").startswith("add_u8")
    assert min(info.pop("queue_ms"), info.pop("compute_ms")) >= 0
    assert info == {
        "backend": "cpu",
        "devices": ["cpu:0"],
        "windows": 2,
        "batch_size": 1,
        "notes": [],
    }
    assert re.search(r"queue;dur=[\d.]+, compute;dur=[\d.]+", reply.headers["server-timing"])


def test_the_info_header_stays_small_however_many_notes_there_are(server):
    reply = server.http.post(
        "/v1/kernels/concatenate/run?axis=0", content=npz(*np.ones((500, 1), bool))
    )
    assert json.loads(reply.headers["transom-info"])["notes"][32:] == ["and 468 more"]


def test_a_request_id_is_kept_only_if_it_is_harmless(server):
    def reply_id(given):
        return server.http.get("/healthz", headers={"x-request-id": given}).headers["x-request-id"]

    assert reply_id("job-7") == "job-7"
    made = {reply_id(given) for given in ("", '"<b> c', "x" * 200)}
    assert len(made) == 3
    assert all(re.fullmatch("[0-9a-f]{32}", each) for each in made)


def test_specs_suffice_to_validate(server):
    path = "/v1/kernels/add/validate?out.dtype=s16"
    specs = {"a": {"dtype": "u8", "shape": [2, 3]}, "b": {"dtype": "u8", "shape": [3]}}
    verdict = server.http.post(path, content=packed(**specs)).json()
    assert verdict["outputs"] == {"out": {"dtype": "s16", "shape": [2, 3]}}
    assert verdict["backends"]["cpu"] == {"supported": True}
    assert verdict["cost"] == {"ops": 6, "bytes": 21}
    in_query = f"{path}&a.dtype=u8&a.shape=2,3&b.dtype=u8&b.shape=3"
    as_msgpack = server.http.post(in_query, headers={"accept": "application/msgpack"})
    assert msgspec.msgpack.decode(as_msgpack.content) == verdict


def test_kernels_and_devices_are_described(server):
    listed = server.http.get("/v1/kernels").json()["kernels"]
    assert [kernel["name"] for kernel in listed] == list(KERNELS)
    assert server.http.get("/v1/kernels/ADD").json()["example"] == KERNELS["add"].example
    assert server.http.get("/v1/devices").json()["devices"][0]["id"] == "cpu:0"


def test_the_api_description_has_each_kernels_own_schema(server):
    api = server.http.get("/openapi.json").json()

    def check(value, described):
        schema = described["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator({**schema, "components": api["components"]}).validate(value)

    for name, kernel in KERNELS.items():
        for path in (f"/v1/kernels/{name}/run", f"/v1/kernels/{name}/validate"):
            operation = api["paths"][path]["post"]
            check(json.loads(json.dumps(kernel.example)), operation["requestBody"])
            check(server.http.post(path, json=kernel.example).json(), operation["responses"]["200"])
    for path in ("/v1/kernels", "/v1/kernels/{name}", "/v1/devices", "/healthz"):
        reply = server.http.get(path.format(name="add"))
        check(reply.json(), api["paths"][path]["get"]["responses"]["200"])
    wrong = {**KERNELS["add"].example, "params": {"policy": "warp"}}
    with pytest.raises(jsonschema.ValidationError):
        check(wrong, api["paths"][ADD]["post"]["requestBody"])
    assert "/openapi.json" in server.http.get("/docs").text


def test_repeated_accept_headers_are_one_list(server):
    headers = [("accept", "application/x-npz"), ("accept", "application/json;q=0.5")]
    for order in (headers, headers[::-1]):
        reply = server.http.post(ADD, content=packed(a=A, b=A), headers=order)
        assert reply.headers["content-type"] == "application/x-npz"


def test_a_reply_that_accept_chose_says_so(server):
    for reply in (
        server.http.post(ADD, content=npz(A, A)),
        server.http.post(ADD, content=npz(A, A), headers={"accept": "text/csv"}),
        server.http.get(f"/v1/tensors/{store(server.http, A)}"),
        server.http.get("/v1/kernels/add"),
    ):
        assert reply.headers["vary"] == "Accept"
    assert "vary" not in server.http.get("/v2").headers


def chunked_request(trailers):
    start = f"POST {ADD} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    return b"%s%x\r\n%s\r\n0\r\n%s" % (start.encode(), len(ADD_BODY), ADD_BODY, trailers)


def test_trailers_are_not_headers(server, keyed):
    with server.connect() as connection:
        for _ in range(2):
            connection.sendall(chunked_request(b"Accept: text/csv\r\nX-Request-ID: late\r\n\r\n"))
            status, _, headers = read_reply(connection)
            assert (status, len(headers["x-request-id"])) == (200, 32)
    with keyed.connect() as connection:
        connection.sendall(chunked_request(b"Authorization: Bearer first\r\n\r\n"))
        assert read_reply(connection)[0] == 401


def test_trailers_are_as_limited_as_headers(server):
    with server.connect() as connection, contextlib.suppress(ConnectionError):
        connection.sendall(chunked_request(b"Note: " + b"x" * (4 << 20) + b"\r\n\r\n"))
        assert read_reply(connection)[0] == 400
