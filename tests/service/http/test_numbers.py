"""Bare numbers, f64 and repeated keys, by every way in."""

import json

import msgspec
import numpy as np
import pytest

import transom
from support.wire import ADD, assert_same, fields, npy, npz, output, packed, problem
from transom_client import Client

IMAGE = np.uint8([1, 200])
FINE = np.array([1e300, 1 + 2**-40])


@pytest.mark.parametrize(
    "arguments",
    [
        {"content": packed(a=IMAGE, b=25)},
        {"json": {"inputs": {"a": {"dtype": "u8", "data": [1, 200]}, "b": 25.0}}},
        {"files": {"a": npy(IMAGE)}, "data": {"b": "25"}},
        {"content": npy(IMAGE), "params": {"b": "25"}},
        {"content": npz(IMAGE), "params": {"a": "2.5e1"}},
    ],
)
def test_a_bare_number_takes_the_other_operand_s_type(server, arguments):
    assert_same(output(server.http.post(ADD, **arguments)), IMAGE + 25)


def test_each_request_s_own_number_counts(server):
    for number in (3, 4, 3):
        assert_same(
            output(server.http.post(ADD, content=packed(a=IMAGE, b=number))), IMAGE + number
        )
    reply = server.http.post(f"{ADD}?b=300", content=npy(IMAGE))
    problem(reply, "unsupported_types", "300 does not fit u8", "cast a to s64")


def test_a_number_in_the_query_string_keeps_every_digit(server):
    assert output(server.http.post(f"{ADD}?a={2**62 + 1}&b=1")).tolist() == 2**62 + 2


@pytest.mark.parametrize("accept", ["msgpack", "json", "x-npy", "x-npz"])
def test_f64_stays_f64(server, accept):
    listed = json.dumps({"inputs": {"a": FINE.tolist(), "b": FINE.tolist()}})
    for body in (packed(a=FINE, b=FINE), npz(FINE, FINE), listed):
        reply = server.http.post(ADD, content=body, headers={"accept": f"application/{accept}"})
        assert_same(output(reply), FINE * 2)


def test_open_inference_keeps_fp64(server):
    a = {"name": "a", "datatype": "FP64", "shape": [2], "data": FINE.tolist()}
    reply = server.http.post("/v2/models/add/infer", json={"inputs": [a], "parameters": {"b": 1}})
    [out] = reply.json()["outputs"]
    assert (out["datatype"], out["data"]) == ("FP64", (FINE + 1).tolist())


def test_a_named_dtype_makes_no_value_infinite(server):
    body = {"inputs": {"a": {"dtype": "f16", "data": [70000.0]}, "b": 1}}
    problem(server.http.post(ADD, json=body), "invalid_tensor", "70000.0", "f16")
    reply = server.http.post(f"{ADD}?a.dtype=f32&b=1", content=npy(FINE))
    problem(reply, "invalid_tensor", "1e+300", "f32")


def test_the_client_sends_numbers_bare_and_stores_f64(server):
    build = transom.GraphBuilder()
    x, step = build.input("x", transom.Spec("u8", [2])), build.input("step", transom.Spec("u8", []))
    graph = build.finish({"y": build.add(build.add(x, step), 1)})
    with Client(server.url) as client:
        assert_same(client.run("add", IMAGE, 25).numpy(), IMAGE + 25)
        assert client.run("add", np.float32([0]), 10**30)[0] == np.float32(1e30)
        assert not client.run("compare", 1, 2, op="gt")
        assert_same(client.run("add", client.constant(FINE), 1).numpy(), FINE + 1)
        assert_same(client.graph(graph).run({"x": IMAGE, "step": 2})["y"].numpy(), IMAGE + 3)


def repeating(members, key, value):
    """The msgpack map with one more pair."""
    pairs = [*members.items(), (key, value)]
    encoded = b"".join(msgspec.msgpack.encode(part) for pair in pairs for part in pair)
    return msgspec.Raw(bytes([0x80 + len(pairs)]) + encoded)


@pytest.mark.parametrize("size", [1, 100, 100_000])
def test_a_msgpack_key_given_twice_is_refused_at_every_level(server, size):
    array = np.zeros(size, np.uint8)
    a = fields(array)
    from_numpy = {b"nd": True, b"type": "|u1", b"shape": [size], b"data": array.tobytes()}
    bodies = {
        "inputs": repeating({"inputs": {"a": a, "b": 1}}, "inputs", {"a": 1, "b": 1}),
        "b": {"inputs": repeating({"a": a, "b": 1}, "b", 1)},
        "dtype": {"inputs": {"a": repeating(a, "dtype", "s8"), "b": 1}},
        "policy": {
            "inputs": {"a": a, "b": 1},
            "params": repeating({"policy": None}, "policy", "wrap"),
        },
        "type": {"inputs": {"a": repeating(from_numpy, b"type", "|i1"), "b": 1}},
        "data": {"inputs": {"a": {**from_numpy, "data": [1]}, "b": 1}},
        "shape": {"inputs": {"a": [a, repeating(a, "shape", [size])], "b": 1}},
    }
    for key, body in bodies.items():
        reply = server.http.post(ADD, content=msgspec.msgpack.encode(body))
        problem(reply, "invalid_params", f"'{key}' is given twice")
