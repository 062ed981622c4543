"""Saving a graph, and loading it again."""

import numpy as np
import pytest

import transom
from support.graphs import classifier_graph, frames
from support.onnx_models import model_of, node, tiny_encoder
from transom import errors
from transom.graph import import_onnx, parse_graph


def assert_same_graph(loaded, graph, inputs):
    assert (loaded.id, loaded.inputs, loaded.outputs) == (graph.id, graph.inputs, graph.outputs)
    got, expected = loaded.run(inputs), graph.run(inputs)
    assert [x.numpy().tobytes() for x in got.values()] == [
        x.numpy().tobytes() for x in expected.values()
    ]


@pytest.mark.parametrize("name", ["net.msgpack", "net.JSON", "net"])
def test_a_saved_graph_keeps_its_id_and_its_bytes(tmp_path, name):
    build = transom.GraphBuilder()
    x = build.input("x", transom.Spec("f32", (None, 3)))
    odd = build.add(x, np.float32([np.nan, -0.0, -np.inf]))
    outputs = {"odd": odd, "rows": build.arange(stop=x.shape[0]), "x": x}
    outputs["none"] = build.constant(np.zeros((0, 2), np.float16))
    for graph, inputs in (
        (classifier_graph(), {"image": frames(2)}),
        (build.finish(outputs), {"x": np.ones((2, 3), np.float32)}),
    ):
        graph.save(tmp_path / name)
        assert_same_graph(transom.load_graph(tmp_path / name), graph, inputs)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert ((tmp_path / name).read_bytes()[:1] == b"{") == (name == "net.JSON")


def test_an_onnx_model_loads_and_saves_too(tmp_path):
    (tmp_path / "model").write_bytes(tiny_encoder().SerializeToString())
    graph = transom.load_graph(tmp_path / "model")
    graph.save(str(tmp_path / "saved"))
    inputs = {
        name: np.ones([size or 2 for size in spec.shape], spec.dtype.dtype)
        for name, spec in graph.inputs.items()
    }
    assert_same_graph(transom.load_graph(tmp_path / "saved"), graph, inputs)


@pytest.mark.parametrize("name", ["net.msgpack", "net.json"])
def test_a_saved_model_takes_and_gives_bool(tmp_path, name):
    flags = np.array([True, False])
    graph = import_onnx(model_of([node("Not", "x")], {"x": flags}).SerializeToString())
    graph.save(tmp_path / name)
    loaded = transom.load_graph(tmp_path / name)
    assert_same_graph(loaded, graph, {"x": flags})
    np.testing.assert_array_equal(loaded.run({"x": flags})["y"].numpy(), ~flags, strict=True)
    with pytest.raises(errors.UnsupportedTypesError, match="takes bool"):
        loaded.run({"x": np.int32([1, 0])})
    assert parse_graph(graph.to_dict() | {"booleans": []}).id != graph.id


@pytest.mark.parametrize("name", ["x", "elsewhere"])
def test_only_a_port_of_bytes_can_be_bool(name):
    described = {"inputs": {"x": {"dtype": "f32", "shape": [1]}}, "outputs": ["x"]}
    with pytest.raises(errors.InvalidGraphError, match="no input or output of type u8"):
        parse_graph(described | {"booleans": [name]})


def test_optional_inputs_are_dropped_only_on_request(tmp_path):
    default = {"w": np.float32([2])}
    model = model_of([node("Add", "x w")], {"x": [1], **default}, default)
    graph = import_onnx(model.SerializeToString())
    with pytest.raises(errors.InvalidGraphError, match=r"optional inputs \['w'\]"):
        graph.save(tmp_path / "net")
    graph.save(tmp_path / "net", freeze=True)
    assert transom.load_graph(tmp_path / "net").run({"x": [1.0]})["y"].tolist() == [3]


def test_a_refusal_leaves_the_file_as_it_was(tmp_path):
    path = tmp_path / "net.onnx"
    path.write_bytes(model := model_of([node("NonZero", "x")], {"x": [4]}).SerializeToString())
    deferred = transom.load_graph(path)
    with pytest.raises(errors.InvalidGraphError, match="planned as the graph runs"):
        deferred.save(tmp_path / "net.msgpack")
    with pytest.raises(errors.InvalidParamsError, match="not saved as ONNX"):
        classifier_graph().save(path)
    assert ([*tmp_path.iterdir()], path.read_bytes()) == ([path], model)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    classifier_graph().save(path := tmp_path / "net.msgpack")
    for content in (path.read_bytes()[:-1], b""):
        path.write_bytes(content)
        with pytest.raises(errors.MalformedBodyError):
            transom.load_graph(path)
