"""Files as exporters leave them, and files that are damaged, unsupported or hostile."""

import json
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest

import transom
from bench import networks
from support.onnx_models import model_of, node
from support.samples import EFFORT, SEED
from transom.errors import MalformedBodyError, UnsupportedModelError
from transom.graph import import_onnx, read_onnx

WEIGHTS = np.arange(600, dtype=np.float32).reshape(2, 300)


def product():
    return model_of([node("MatMul", "x w")], {"x": ["n", 2]}, {"w": WEIGHTS})


def refusal(model, **options):
    with pytest.raises(UnsupportedModelError) as caught:
        import_onnx(model if isinstance(model, bytes) else model.SerializeToString(), **options)
    return caught.value


@pytest.fixture
def split_model(tmp_path):
    path = tmp_path / "model" / "net.onnx"
    path.parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="net.onnx.data")
    return path


def test_weights_beside_the_model_are_read(split_model):
    graph = transom.load_onnx(split_model)
    assert np.array_equal(graph.run({"x": np.eye(2, dtype=np.float32)})["y"], WEIGHTS)
    assert graph.id == import_onnx(product().SerializeToString()).id


def test_an_upload_never_opens_a_file(split_model, monkeypatch):
    monkeypatch.chdir(split_model.parent)
    error = refusal(split_model.read_bytes())
    assert "net.onnx.data" in error.detail
    assert "-F model=@" in error.hint


def test_a_constant_node_cannot_name_a_file_either(split_model, monkeypatch):
    monkeypatch.chdir(split_model.parent)
    [tensor] = onnx.load(split_model, load_external_data=False).graph.initializer
    assert "another file" in refusal(model_of([node("Constant", "", value=tensor)], {})).detail


@pytest.mark.parametrize("location", ["missing.data", "../outside.data", "{outside}"])
def test_weights_must_lie_in_the_models_folder(split_model, location):
    outside = split_model.parents[1] / "outside.data"
    outside.write_bytes(WEIGHTS.tobytes())
    model = onnx.load(split_model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(outside=outside)
    split_model.write_bytes(model.SerializeToString())
    with pytest.raises(UnsupportedModelError, match="same folder"):
        transom.load_onnx(split_model)


def test_a_complete_file_keeps_its_bytes_and_so_its_id(tmp_path):
    data = model_of([node("Relu", "location")], {"location": [2]}).SerializeToString()
    (tmp_path / "net.onnx").write_bytes(data)
    assert read_onnx(tmp_path / "net.onnx") == (data, {})


def test_everything_unsupported_is_listed_at_once():
    nodes = [
        node("ImageDecoder", "x", "a", name="first"),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2], dilation=2, name="pool"),
        node("ImageDecoder", "c", "d"),
        node("Fancy", "d", "e", domain="com.example"),
        node("Gather", "x x", "y", name="lookup"),
    ]
    error = refusal(model_of(nodes, {"x": [1, 1, 4, 4]}, outputs=["e", "y"]))
    assert [(each["operator"], each["node"]) for each in error.extensions["nodes"]] == [
        ("ImageDecoder", "first"),
        ("MaxPool", "pool"),
        ("ImageDecoder", 3),
        ("com.example.Fancy", 4),
        ("Gather", "lookup"),
    ]
    assert error.detail.startswith(
        "cannot import ImageDecoder (2), MaxPool (1), com.example.Fancy (1)"
    )


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("Relu", "y", "a"), node("Relu", "a")], "no earlier node"),
        ([node("Relu", "x"), node("Relu", "x")], "defined twice"),
        ([node("Relu", "x", "a")], "output 'y'"),
        ([node("Conv", "x")], "lacks one"),
        ([node("Softmax", "x", axis="last")], "axis='last'"),
        ([node("QuantizeLinear", "x zero")], "not a positive"),
        ([node("Einsum", "x", equation="ij->i")], "its inputs' ranks"),
    ],
)
def test_a_faulty_model_says_why(nodes, words):
    constants = {"zero": np.float32(0), "one": np.float32(1)}
    assert words in refusal(model_of(nodes, {"x": ["n", 2, "h"]}, constants)).detail


def test_a_model_in_float64_is_not_rounded_to_float32():
    model = model_of([node("Conv", "x x")], {"x": np.ones((1, 1, 2, 2))})
    assert "float64" in refusal(model).detail


@pytest.mark.parametrize(
    "data", [b"", b"{}", b"\x93NUMPY\x01", product().SerializeToString()[:999]]
)
def test_other_bytes_are_not_a_model(data):
    with pytest.raises(MalformedBodyError, match="not an ONNX file"):
        import_onnx(data)


def test_a_tensor_that_claims_more_than_it_holds():
    model = product()
    model.graph.initializer[0].dims[:] = [2**31, 2**31]
    with pytest.raises(MalformedBodyError, match="'w' is damaged"):
        import_onnx(model.SerializeToString())


def test_a_small_file_cannot_grow_huge_constants():
    column, row = np.zeros((65536, 1), np.int8), np.zeros((1, 65536), np.int8)
    outer = model_of([node("Add", "a b")], {}, {"a": column, "b": row})
    assert sum(each.nbytes for each in import_onnx(outer.SerializeToString()).constants) == 2**17
    nodes = [node("Concat", f"v{i} v{i}", f"v{i + 1}", axis=0) for i in range(60)]
    doubling = model_of(nodes, {}, {"v0": row}, outputs=["v60"])
    fills = [node("ConstantOfShape", "s", f"v{i}") for i in range(500)]
    filled = import_onnx(model_of(fills, {}, {"s": [2**18]}, ["v499"]).SerializeToString())
    assert sum(each.nbytes for each in filled.constants) == 4  # by then, runs make them
    faulty = [node("BatchNormalization", "x a a a b", f"v{i}") for i in range(2000)]
    rereading = model_of(faulty, {"x": [1, 2]}, {"a": column, "b": np.float32([1])})
    for model in (doubling, rereading):
        assert "times the model's size" in refusal(model).detail


def test_limits_on_nodes_and_fields():
    chain = [node("Tanh", f"v{i}", f"v{i + 1}") for i in range(20)]
    model = model_of(chain, {"v0": [2]}, outputs=["v20"])
    assert "more than 10 nodes" in refusal(model, max_nodes=10).detail
    assert "more than 16 nodes" in refusal(model, max_nodes=2).detail
    model.graph.node[0].input.extend([""] * 1000)
    assert "more than 1,000 fields" in refusal(model, max_nodes=10).detail


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_damaged_files_are_imported_or_refused(form):
    net = networks.Writer("unfolded", 1)
    x = net.conv(networks.Features(networks.INPUT, 2), 2, 3, activation="Clip", depthwise=True)
    y = net.linear(net.flatten(net.mean(net.max_pool(net.add(x, x)))), 2)
    model = model_of(net.nodes, {networks.INPUT: ["n", 2, 5, 5]}, outputs=[y.name])
    model.graph.initializer.extend(net.weights)
    feeds = {networks.INPUT: networks.images(1, 5)[:, :2]}
    data = networks.quantized(model.SerializeToString(), feeds[networks.INPUT], form=form)
    import_onnx(data).run(feeds)
    generator, outcomes = random.Random(SEED), set()
    for _ in range(round(80 * EFFORT)):
        damaged = bytearray(data)
        for _ in range(generator.choice((1, 1, 2))):
            value = generator.choice((0, 1, 2, 3, 7, 127, 255, generator.randrange(256)))
            damaged[generator.randrange(len(data))] = value
        try:
            outcomes.add(import_onnx(bytes(damaged)).validate(feeds, backend="reference").valid)
        except (MalformedBodyError, UnsupportedModelError) as error:
            outcomes.add(json.loads(json.dumps(error.to_problem()))["code"])
    assert outcomes >= {True, "malformed_body", "unsupported_model"}


def test_onnx_is_imported_only_when_needed():
    script = "import sys, transom; transom.load_onnx; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
