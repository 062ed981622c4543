"""Small requests for the tests of stored tensors, graphs and operations."""

import io

import numpy as np

from support.wire import npy

ADD = {"inputs": {name: {"dtype": "u8", "data": [1, 200]} for name in "ab"}}
"""Gives [2, 255]."""


def store(http, values):
    reply = http.post("/v1/tensors", content=npy(np.asarray(values, np.uint8)))
    assert reply.status_code == 200, reply.text
    return reply.json()["id"]


def adder(constant, result="y"):
    """The description of a graph that adds `constant` to any u8 vector `x`."""
    node = {"kernel": "add", "inputs": {"a": "x", "b": "w"}, "outputs": {"out": {"name": result}}}
    inputs = {"x": {"dtype": "u8", "shape": [None]}}
    return {"inputs": inputs, "constants": {"w": constant}, "nodes": [node], "outputs": [result]}


def post_graph(http, description):
    reply = http.post("/v1/graphs", json=description)
    assert reply.status_code == 200, reply.text
    return reply.json()["id"]


def run_stored_graph(http, graph, x):
    return http.post(f"/v1/graphs/{graph}/run", content=npy(np.asarray(x, np.uint8)))


def add_stored(http, tensor, a):
    return http.post(f"/v1/kernels/add/run?b.ref={tensor}", content=npy(np.asarray(a, np.uint8)))


def values_of(reply):
    assert reply.status_code == 200, reply.text
    return np.load(io.BytesIO(reply.content)).tolist()


def refusal_of(reply):
    assert reply.headers["content-type"] == "application/problem+json", reply.text
    return reply.status_code, reply.json()["code"]
