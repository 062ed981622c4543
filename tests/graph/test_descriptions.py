"""Reading, checking, writing and identifying graphs."""

import copy
import hashlib
import json
import re

import numpy as np
import pytest

import transom
from support.graphs import classifier_graph, frames
from support.programs import ROOT
from transom import GraphBuilder, Spec, Tensor
from transom.core.ids import tensor_id
from transom.graph import backend_support, parse_graph, references
from transom.runtime.scheduler import default_scheduler


def node(kernel, out, params=None, **inputs):
    return {"kernel": kernel, "inputs": inputs, "params": params, "outputs": {"out": {"name": out}}}


def described(*nodes, shape=(None, 2), **constants):
    inputs = {"x": {"dtype": "f32", "shape": list(shape)}}
    return {"inputs": inputs, "constants": constants, "nodes": list(nodes), "outputs": ["y"]}


ONE = Tensor([1.0], "f32")
SHIFTED_RELU = described(
    node("add", "sum", a="x", b="one"),
    node("activation", "y", {"function": "relu"}, x="sum"),
    one=ONE,
)


def refusal(description, **options):
    with pytest.raises(transom.Error) as caught:
        parse_graph(description, **options)
    return caught.value


def test_the_id_is_the_documented_one():
    docs = (ROOT / "docs" / "graphs.md").read_text()
    description, form = (re.search(f"```{k}\n(.*?)\n```", docs, re.S)[1] for k in ("json", "text"))
    expected = hashlib.sha256(form.encode()).hexdigest()
    assert parse_graph(json.loads(description)).id == parse_graph(SHIFTED_RELU).id == expected
    assert expected in docs


def test_spelling_order_and_unused_parts_leave_the_id_alone():
    relu = {"Kernel": "Activation", "Inputs": {"X": "t"}, "Params": {"function": "RELU"}}
    other = described(
        {**relu, "name": "last", "outputs": {"out": {"name": "y", "dtype": "float32"}}},
        node("add", "unused", a="x", b="x"),
        node("add", "t", {"policy": "saturate"}, b="k", a="x"),
        k={"dtype": "f32", "data": [1]},
        spare=Tensor([5.0]),
    )
    assert parse_graph(other).id == parse_graph(SHIFTED_RELU).id
    other["constants"]["k"] = Tensor([2.0])
    assert parse_graph(other).id != parse_graph(SHIFTED_RELU).id


def test_a_description_parses_back_through_json():
    build = GraphBuilder()
    image = build.input("image", Spec("u8", (None, None, None, 3)))
    results = build.include(classifier_graph(), {"image": image})
    padded = build.pad(results["scores"], widths=[[0, 0], [1, 2]], value=-np.inf)
    graph = build.finish({"image": image, "v0": padded, "twin": padded, **results})
    stored = {tensor_id(each): each for each in graph.constants}
    text = json.dumps(graph.to_dict(lambda each: {"ref": tensor_id(each)}), allow_nan=False)
    assert set(references(json.loads(text)).tensors) == set(stored)
    again = parse_graph(json.loads(text), lambda ref: stored[ref["ref"]])
    assert (again.id, again.inputs, again.outputs) == (graph.id, graph.inputs, graph.outputs)
    first, second = (each.run({"image": frames(2)}) for each in (graph, again))
    assert all(np.array_equal(first[name], second[name]) for name in graph.outputs)


def test_a_nested_graph_is_inlined():
    inner = parse_graph(SHIFTED_RELU)
    outer = described(
        {"graph": inner.id, "inputs": {"x": "x"}, "outputs": {"y": "t"}},
        {"graph": inner.id, "inputs": {"x": "t"}, "outputs": {"y": {"name": "y"}}},
    )
    assert references(outer).graphs == [inner.id]
    graph = parse_graph(outer, find_graph={inner.id: inner}.get)
    assert graph.run({"x": [[-5.0, 1.0]]})["y"].tolist() == [[1, 3]]
    assert refusal(outer).code == "unknown_graph"
    assert "more than 3 nodes" in refusal(outer, find_graph=lambda _: inner, max_nodes=3).detail
    outer["inputs"]["x"]["dtype"] = "u8"
    assert "input 'x': it is u8" in refusal(outer, find_graph=lambda _: inner).detail


def test_every_faulty_node_is_listed_and_its_followers_are_not():
    error = refusal(
        described(
            node("ad", "a", a="x", b="x"),
            node("add", "b", a="a", b="x"),
            node("add", "c", a="x", b="three"),
            node("softmax", "d", {"axes": 1}, x="a"),
            node("add", "e", a="x", b="thre"),
            node("dequantize", "y", x="x"),
            three=Tensor([1.0, 2.0, 3.0]),
        )
    )
    assert error.code == "invalid_graph"
    assert [(each["node"], each["code"]) for each in error.extensions["nodes"]] == [
        (0, "unknown_kernel"),
        (2, "incompatible_shapes"),
        (3, "unknown_field"),
        (4, "invalid_graph"),
        (5, "unsupported_types"),
    ]
    assert "node 2 'c' (add): shapes" in error.detail
    assert error.extensions["nodes"][3]["hint"] == "did you mean 'three'?"


def test_a_cycle_is_named():
    error = refusal(
        described(
            node("add", "a", a="x", b="b"),
            node("add", "b", a="a", b="x"),
            node("softmax", "y", x="b"),
        )
    )
    assert [each["node"] for each in error.extensions["nodes"]] == [0, 1]
    assert "its own result" in error.detail


@pytest.mark.parametrize(
    ("shape", "kernel", "params", "other", "expected"),
    [
        ((None, 4), "gemm", {}, (4, 5), (None, 5)),
        ((None, None), "gemm", {}, (384, 5), (None, 5)),
        ((None, None, None), "gemm", {}, (7, 384, 5), (7, None, 5)),
        ((None, 10), "reshape", {"shape": [6, 35]}, None, (6, 35)),
        ((None, 10), "reshape", {"shape": [-1, 5]}, None, (None, 5)),
        ((None, None), "resize", {"size": [3, 4]}, None, (3, 4)),
        ((None, 3), "slice", {"stop": [100]}, None, (None, 3)),
        ((None, 3), "slice", {"start": [50_000]}, None, (None, 3)),
        ((None, None), "pool2d", {"op": "max", "size": 20001}, None, (None, None)),
    ],
)
def test_open_dimensions_are_followed(shape, kernel, params, other, expected):
    build = GraphBuilder()
    inputs = [build.input("x", Spec("f32", shape))] + ([np.ones(other, "f4")] if other else [])
    assert build.apply(kernel, *inputs, **params).spec.shape == expected


def test_an_open_batch_hides_no_other_mismatch():
    build = GraphBuilder()
    x = build.input("x", Spec("f32", (None, 8, 8, 3)))
    with pytest.raises(transom.Error, match=r"node 0 'stem' \(conv2d\): weights .* for null"):
        build.conv2d(x, np.ones((4, 3, 3, 5), np.float32), name="stem")


def test_a_value_of_another_builder_is_refused():
    with pytest.raises(transom.Error, match="another graph"):
        GraphBuilder().softmax(GraphBuilder().input("x", Spec("f32", (2,))))


def test_a_constant_is_copied():
    build, values = GraphBuilder(), np.ones(2, np.float32)
    graph = build.finish({"y": build.add(build.input("x", Spec("f32", (2,))), values)})
    values[:] = 9
    assert graph.run({"x": [1.0, 2.0]})["y"].tolist() == [2, 3]


def test_a_stored_tensor_is_kept_once_however_often_it_is_named():
    stored, refs = (
        transom.constant(np.ones(1, np.float32)),
        {"a": {"ref": "0" * 64}, "b": {"ref": "0" * 64}},
    )
    graph = parse_graph(described(node("add", "y", a="a", b="b"), **refs), lambda _: stored)
    assert graph.constants == [stored]


def test_limits_hold():
    chain = [node("softmax", f"v{i}", x=f"v{i - 1}" if i else "x") for i in range(10_001)]
    assert "10,001 nodes" in refusal(described(*chain)).detail
    huge = [node("resize", f"v{i}", {"size": 200_000}, x="x") for i in range(1000)]
    assert "tables take more than" in refusal(described(*huge, shape=(2, 2))).detail


def test_a_long_chain_needs_no_recursion():
    chain = [
        node("reshape", f"v{i}", {"shape": [-1, 1 + i % 2]}, x=f"v{i + 1}") for i in range(1500)
    ]
    graph = parse_graph(
        described(node("add", "y", a="v0", b="v0"), *chain, node("add", "v1500", a="x", b="x"))
    )
    assert graph.run({"x": [[1.0, 2.0]]})["y"].tolist() == [[4], [8]]
    assert parse_graph(graph.to_dict()).id == graph.id


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*path, key))


@pytest.mark.parametrize(
    "junk", [None, 7, -1.5, True, "", "x", b"x", [], [[]], {}, {1: 2}, {"a": {}}]
)
def test_junk_anywhere_is_read_or_refused(junk):
    valid = parse_graph(SHIFTED_RELU).to_dict(lambda each: {"dtype": "f32", "data": each.tolist()})
    refused = 0
    for path in paths(valid):
        root = parent = [copy.deepcopy(valid)]
        *inner, last = (0, *path)
        for key in inner:
            parent = parent[key]
        parent[last] = junk
        try:
            references(root[0])
            parse_graph(root[0])
        except transom.Error as error:
            refused += 1
            assert 400 <= error.status < 500  # noqa: PT017 - some junk is valid
            json.dumps(error.to_problem())
    assert refused > 15


def test_backends_say_which_nodes_they_refuse():
    support = backend_support(parse_graph(SHIFTED_RELU), default_scheduler())
    assert support["reference"] == {"supported": True}
    assert not support["gles"]["supported"]
    if default_scheduler().pool.devices("gles"):
        assert [reason.partition(":")[0] for reason in support["gles"]["nodes"]] == [
            "node 1 'y' (activation)"
        ]
