"""What a caller feeds a text model, in process and through a server."""

import io

import httpx
import numpy as np
import onnx
import pytest

import transom
from support.onnx_models import model_of, node, tiny_encoder
from transom_client import Client

IDS = np.array([[5, 7, 0]])


@pytest.fixture(params=["in process", "remote"])
def load(request, server, tmp_path):
    def loaded(model):
        onnx.save(model, path := tmp_path / "model.onnx")
        return client.graph(path) if request.param == "remote" else transom.load_onnx(path)

    with Client(server.url) as client:
        yield loaded


def test_a_nodes_hint_names_no_param(load):
    with pytest.raises(transom.Error, match="index 9000") as raised:
        load(tiny_encoder()).run({"input_ids": [[9000]], "attention_mask": [[1]]})
    assert raised.value.hint.startswith("use -8000 to 7999; x is one of the model's tables")
    assert "=" not in raised.value.hint


def test_a_bool_mask_takes_the_declared_type_and_u8_does_not(load):
    graph, feed = load(tiny_encoder()), {"input_ids": IDS, "attention_mask": IDS > 5}
    for _ in range(2):
        states = graph.run(feed)["last_hidden_state"]
        assert states.tolist() == [[0, 7, 0]]
        assert states.info.notes == ["attention_mask: bool converted to s64"]
    assert graph.validate(feed).outputs["last_hidden_state"].shape == (1, 3)
    assert "it is u8" in graph.validate({**feed, "attention_mask": np.uint8(IDS)}).error.detail


def test_bool_ports_are_called_bool(load):
    graph = load(model_of([node("Not", "x")], {"x": IDS > 0}))
    y = graph.run({"x": IDS > 0})["y"]
    assert y.dtype == np.bool_
    assert not y.info.notes
    assert graph.run({"x": y})["y"].tolist() == [[True, True, False]]
    assert transom.add(y, y).tolist() == [[0, 0, 2]]
    assert transom.Tensor(y).dtype == transom.constant(y).dtype == "u8"
    for wrong in (IDS, [[0.5, 1, 1]]):
        assert graph.validate({"x": wrong}).error.detail.endswith("the graph takes bool")
    assert load(model_of([node("Neg", "x")], {"x": [1, 3]})).run({"x": y})["y"].tolist() == [
        [0, 0, -1]
    ]


@pytest.mark.parametrize(
    ("ids", "ending"),
    [([[1, 2], [3]], "its rows differ in length"), ([[1.5]], "fit s64: the graph takes s64")],
)
def test_bad_lists_are_refused_in_plain_words(load, ids, ending):
    verdict = load(tiny_encoder()).validate({"input_ids": ids, "attention_mask": [[1]]})
    assert verdict.error.detail.endswith(ending)


def test_a_spec_takes_the_declared_type(server):
    graphs = f"{server.url}/v1/graphs"
    stored = httpx.post(graphs, content=tiny_encoder().SerializeToString()).json()["id"]
    query = "input_ids.shape=1,600&attention_mask.shape=1,600&attention_mask.dtype=bool"
    verdict = httpx.post(f"{graphs}/{stored}/validate?{query}").json()
    assert verdict["outputs"]["last_hidden_state"]["shape"] == [1, 600]


def test_a_bool_result_is_written_in_each_format(server):
    graphs, model = f"{server.url}/v1/graphs", model_of([node("Not", "x")], {"x": IDS > 0})
    stored = httpx.post(graphs, content=model.SerializeToString()).json()["id"]

    def ask(accept):
        body = {"inputs": {"x": [[True, True, False]]}}
        return httpx.post(f"{graphs}/{stored}/run", json=body, headers={"accept": accept})

    results = [
        np.array(ask("application/json").json()["outputs"]["y"]["data"]),
        np.load(io.BytesIO(ask("application/x-npy").content)).ravel(),
        np.load(io.BytesIO(ask("application/x-npz").content))["y"].ravel(),
    ]
    for result in results:
        assert (result.dtype, result.ravel().tolist()) == (np.bool_, [False, False, True])
    assert ask("image/png").content.startswith(b"\x89PNG")
