"""Models whose sizes depend on values, under a server's limits; bool outputs; profiles."""

import numpy as np
import onnx
import pytest

from support.onnx_models import model_of, node
from support.server import serving
from support.stored import refusal_of
from transom_client import Client

SIZES = {"x": [1], "shape": np.zeros(2, np.int64)}
EXPANDING = model_of([node("Expand", "x shape", "wide"), node("Cast", "wide", to=9)], SIZES)


def ask(server, shape, action="run", query=""):
    graph = server.http.post("/v1/graphs", content=EXPANDING.SerializeToString()).json()["id"]
    inputs = {"x": [2.5], "shape": shape}
    return server.http.post(f"/v1/graphs/{graph}/{action}{query}", json={"inputs": inputs})


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ({"max_output_bytes": 1 << 20}, "output_too_large"),
        ({"memory_budget": 64 << 20}, "output_too_large"),
        ({"max_ops": 10**6}, "work_too_large"),
    ],
)
def test_limits_apply_once_sizes_are_known(setting, code):
    with serving(**setting) as server:
        assert ask(server, [8000, 8000], "validate").json()["outputs"]["y"]["shape"] == [None] * 2
        assert refusal_of(ask(server, [8000, 8000]))[1] == code
        for _ in range(3):
            reply = ask(server, [1, 2]).json()
            assert reply["outputs"]["y"] == {"dtype": "bool", "shape": [1, 2], "data": [[True] * 2]}


def test_a_profile_comes_only_when_asked_for(server):
    assert "profile" not in ask(server, [2, 2]).json()["info"]
    rows = ask(server, [2, 2], query="?profile=true").json()["info"]["profile"]
    assert rows[0]["implementation"] == "planning"
    assert rows[-1]["shape"] == [2, 2]


def test_the_client_gets_bool_and_a_profile(server, tmp_path):
    onnx.save(EXPANDING, tmp_path / "net.onnx")
    with Client(server.url) as client:
        graph = client.graph(tmp_path / "net.onnx")
        y = graph.run({"x": np.float32([0]), "shape": np.array([3, 1])}, profile=True)["y"]
    assert (np.asarray(y).dtype, y.tolist()) == (bool, [[False]] * 3)
    assert y.info.profile[-1].shape == [3, 1]
