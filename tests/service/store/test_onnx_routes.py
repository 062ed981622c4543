"""ONNX models, uploaded and named by --graph."""

import hashlib

import numpy as np
import onnx
import pytest

from support.monitoring import host_scheduler
from support.onnx_models import model_of, node
from support.server import serving, wait_until
from support.stored import post_graph, refusal_of, values_of
from support.wire import npy
from transom.core.cache import DERIVED

AS_ONNX = {"content-type": "application/onnx"}
WEIGHTS = np.arange(512, dtype=np.float32).reshape(2, 256)
X = np.float32([[1, -1], [0, 2]])
EXPECTED = np.maximum(X @ WEIGHTS, 0).tolist()


def dense_layer():
    nodes = [node("MatMul", "input.1 w", "product"), node("Relu", "product")]
    return model_of(nodes, {"input.1": ["batch", 2]}, {"w": WEIGHTS})


@pytest.fixture
def split_model(tmp_path):
    """A model whose weights are in a file beside it, as PyTorch saves them."""
    path = tmp_path / "model.onnx"
    onnx.save(dense_layer(), path, save_as_external_data=True, location="weights.data")
    assert path.stat().st_size < WEIGHTS.nbytes
    return path


def test_a_model_is_stored_under_its_files_sha256_and_joins_other_graphs(tmp_path):
    file = dense_layer().SerializeToString()
    model = hashlib.sha256(file).hexdigest()
    with serving(store=str(tmp_path)) as server:
        for headers in (AS_ONNX, {"content-type": "application/x-www-form-urlencoded"}):
            assert server.http.post("/v1/graphs", content=file, headers=headers).json() == {
                "id": model,
                "inputs": {"input.1": {"dtype": "f32", "shape": [None, 2]}},
                "outputs": {"y": {"dtype": "f32", "shape": [None, 256]}},
            }
    nodes = [
        {"graph": model, "inputs": {"input.1": "x"}, "outputs": {"y": {"name": "y"}}},
        {"kernel": "reduce", "inputs": {"x": "y"}, "params": {"op": "max", "axis": 1}},
    ]
    nodes[1]["outputs"] = {"out": {"name": "best"}}
    inputs = {"x": {"dtype": "f32", "shape": [None, 2]}}
    with serving(store=str(tmp_path)) as server:
        http = server.http
        assert values_of(http.post(f"/v1/graphs/{model}/run", content=npy(X))) == EXPECTED
        joined = post_graph(http, {"inputs": inputs, "nodes": nodes, "outputs": ["best"]})
        best = values_of(http.post(f"/v1/graphs/{joined}/run", content=npy(X)))
        assert np.ravel(best).tolist() == [0, 1022]
        assert refusal_of(http.delete(f"/v1/graphs/{model}")) == (409, "in_use")


def test_an_upload_gets_no_file_read_for_it(server, split_model, monkeypatch):
    monkeypatch.chdir(split_model.parent)
    model = onnx.load(split_model, load_external_data=False)
    for location in ("weights.data", str(split_model.with_name("weights.data"))):
        model.graph.initializer[0].external_data[0].value = location
        reply = server.http.post("/v1/graphs", content=model.SerializeToString(), headers=AS_ONNX)
        assert refusal_of(reply) == (422, "unsupported_model")
        assert reply.json()["hint"]
    assert server.http.get("/v1/graphs").json() == {"graphs": []}


def test_a_named_model_takes_the_weights_beside_it_and_is_rehearsed(split_model):
    with serving(host_scheduler(), graph=[f"net={split_model}"], warm_up=True) as server:
        split_model.with_name("weights.data").unlink()
        wait_until(lambda: server.http.get("/readyz").status_code == 200)
        derived = set(DERIVED.entries)
        assert values_of(server.http.post("/v1/graphs/net/run", content=npy(X[:1]))) == EXPECTED[:1]
        assert set(DERIVED.entries) <= derived, "the first run had weights left to pack"


def test_what_cannot_be_imported_is_listed_at_once(server):
    file = model_of(
        [node("StringSplit", "x", "e"), node("StringNormalizer", "e")], {"x": [2]}
    ).SerializeToString()
    reply = server.http.post("/v1/graphs", content=file, headers=AS_ONNX)
    assert refusal_of(reply) == (422, "unsupported_model")
    assert len(reply.json()["nodes"]) == 2
    verdict = server.http.post("/v1/graphs/validate", content=file, headers=AS_ONNX).json()
    assert verdict == {"valid": False, "error": reply.json()}
    truncated = server.http.post("/v1/graphs", content=file[:-9], headers=AS_ONNX)
    assert refusal_of(truncated) == (400, "malformed_body")


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        (onnx.TensorProto.INT8, (413, "body_too_large")),
        (onnx.TensorProto.INT64, (422, "unsupported_model")),
    ],
)
def test_packed_integers_count_as_what_they_become(code, refusal):
    model = model_of([node("Relu", "x")], {"x": [1]})
    weights = model.graph.initializer.add(name="w", data_type=code, dims=[1_500_000])
    getattr(weights, onnx.helper.tensor_dtype_to_field(code)).extend([5] * weights.dims[0])
    with serving(memory_budget="16MiB") as server:
        reply = server.http.post("/v1/graphs", content=model.SerializeToString())
        assert refusal_of(reply) == refusal
