"""Shapes that a model works out from its inputs' sizes or values."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import transom
from support.graphs import GRAPH_TARGETS, run_graph
from support.onnx_models import kernels_of, model_of, node, run_onnxruntime
from transom import Spec
from transom.graph import parse_graph
from transom.graph.onnx_files import import_onnx


def graph_of(*arguments, **options):
    return import_onnx(model_of(*arguments, **options).SerializeToString())


def test_a_reshape_may_keep_several_open_sizes():
    nodes = [
        node("Shape", "x", "s"),
        node("Gather", "s zero", "n"),
        node("Mul", "n two", "twice"),
        node("Concat", "twice rest", "new", axis=0),
        node("Reshape", "x new"),
        node("Cast", "twice", "z", to=1),
    ]
    constants = {"zero": [0], "two": [2], "rest": [-1, 2]}
    graph = graph_of(nodes, {"x": ["n", "m", 4]}, constants, outputs=["y", "z"])
    assert graph.outputs["y"].shape == (None, None, 2)
    made = graph.run({"x": np.ones((3, 5, 4), np.float32)})
    assert (made["y"].shape, made["z"].tolist()) == ((6, 5, 2), [6])


def test_sizes_survive_a_description():
    nodes = [
        node("Shape", "x", "s"),
        node("Slice", "s zero one", "n"),
        node("Concat", "n rest", "new", axis=0),
        node("Reshape", "x new", "rows"),
        node("Size", "rows", "count"),
        node("Range", "start count step", "z"),
        node("Expand", "rows one", "y"),
    ]
    constants = {"zero": [0], "one": [1], "rest": [-1], "start": 1, "step": 5}
    graph = graph_of(nodes, {"x": ["n", 2, 2]}, constants, outputs=["y", "z"])
    copy = parse_graph(graph.to_dict())
    assert (copy.id, copy.outputs["y"].shape) == (graph.id, (None, 4))
    made = copy.run({"x": np.ones((3, 2, 2), np.float32)})
    assert (made["y"].shape, made["z"].tolist()) == ((3, 4), [1, 6, 11])


def test_shape_arithmetic_needs_no_node():
    nodes = [node("Shape", "x", "s", end=1), node("Concat", "s rest", "new", axis=0)]
    graph = graph_of([*nodes, node("Reshape", "x new")], {"x": ["n", 2, 2]}, {"rest": [-1]})
    assert kernels_of(graph) == ["reshape"]
    assert graph.run({"x": np.ones((0, 2, 2), np.float32)})["y"].shape == (0, 4)


@pytest.mark.parametrize("step", [-3, -1, 1, 2])
def test_slice_bounds_are_clipped_as_onnx_says(step):
    ends = [-(2**63), -9, -2, 0, 1, 4, 2**63 - 1]
    pairs = list(itertools.product(ends, ends[:-1] if step < 0 else ends))  # ORT has a quirk there
    nodes = [node("Slice", f"x at{a} at{b} at0 step", f"y{a}:{b}") for a, b in pairs]
    nodes += [node("Shape", each.output[0], f"s{each.output[0]}") for each in nodes]
    constants = {f"at{end}": [end] for end in ends} | {"step": [step]}
    names = [each.output[0] for each in nodes]
    model = model_of(nodes, {"x": ["n"]}, constants, names).SerializeToString()
    graph = import_onnx(model)
    for length in (1, 5):
        feeds = {"x": np.arange(length, dtype=np.float32)}
        ours = graph.run(feeds, backend="reference")
        for name, want in zip(names, run_onnxruntime(model, feeds), strict=True):
            assert ours[name].tolist() == want.tolist(), name


@pytest.mark.parametrize(("pads", "want"), [([-1, 1], [2, 3, 0]), ([-4, 2], [0]), ([2, -4], [0])])
def test_a_negative_pad_cuts(pads, want):
    graph = graph_of([node("Pad", "x pads")], {"x": ["n"]}, {"pads": pads})
    assert graph.run({"x": np.float32([1, 2, 3])})["y"].tolist() == want


@pytest.mark.parametrize("name", ["resnet50", "inception_v2", "vgg19"])
def test_onnxs_light_models_are_imported(name):
    graph = transom.load_onnx(
        Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx"
    )
    assert [spec.shape for spec in graph.outputs.values()] == [(1, 1000)]


def reshape_by_input():
    nodes = [node("Relu", "x", "a"), node("Reshape", "a new", "b"), node("Softmax", "b")]
    return graph_of(nodes, {"x": ["n", 4], "new": np.zeros(3, np.int64)}, outputs=["y", "a"])


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_a_shape_may_be_an_input(target):
    graph, x = reshape_by_input(), np.zeros((3, 4), np.float32)
    for new, shape in [([2, 3, 2], (2, 3, 2)), ([0, 1, -1], (3, 1, 4)), ([2, 3, 2], (2, 3, 2))]:
        made = run_graph(target, graph, {"x": x, "new": np.array(new)})
        np.testing.assert_array_equal(made["y"], np.full(shape, 1 / shape[-1]))


def test_validate_gives_null_for_sizes_that_depend_on_values():
    verdict = reshape_by_input().validate({"x": Spec("f32", (3, 4)), "new": Spec("s64", (3,))})
    assert [spec.shape for spec in verdict.outputs.values()] == [(None, None, None), (3, 4)]


def test_unfit_values_are_refused_and_the_node_is_named():
    with pytest.raises(transom.Error, match=r"node 1 .*cannot become \[5, 1, 1\]") as caught:
        reshape_by_input().run({"x": np.ones((3, 4), np.float32), "new": [5, 1, 1]})
    assert caught.value.status < 500
    with pytest.raises(transom.Error, match="no description"):
        reshape_by_input().to_dict()


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_a_length_may_depend_on_values(target):
    nodes = [node("NonZero", "x", "at"), node("Gather", "x at", "kept"), node("Shape", "kept", "s")]
    graph = graph_of([*nodes, node("Expand", "one s")], {"x": ["n"]}, {"one": 1.0}, ["y", "kept"])
    for x, kept in [([0, 2, 0, 3], [2, 3]), ([0, 0], []), ([7] * 2000, [7] * 2000)]:
        made = run_graph(target, graph, {"x": np.array(x, np.float32)})
        assert (made["kept"].tolist(), made["y"].tolist()) == ([kept], [[1] * len(kept)])


def choice(constants):
    def branch(*nodes):
        return model_of(nodes, {}, outputs=nodes[-1].output).graph

    then = branch(node("Add", "a w", "t"), node("Concat", "t t", "u", axis=0))
    nodes = [
        node("Relu", "x", "a"),
        node("If", "c", then_branch=then, else_branch=branch(node("Identity", "x", "t"))),
    ]
    inputs = {"x": [2]} | ({} if constants else {"c": np.array(True)})
    return graph_of(nodes, inputs, {"w": np.float32(10), **constants})


@pytest.mark.parametrize(("condition", "want"), [(True, [10, 12, 10, 12]), (False, [-1, 2])])
def test_if_takes_one_branch(condition, want):
    x = np.array([-1, 2], np.float32)
    assert choice({}).run({"x": x, "c": np.array(condition)})["y"].tolist() == want
    folded = choice({"c": condition})
    assert folded.run({"x": x})["y"].tolist() == want
    assert folded.outputs["y"].shape == (len(want),)


def test_an_initializer_that_is_an_input_can_be_overridden():
    values = {"v": np.float32([1, 1]), "w": np.float32([2, 2]), "new": np.array([2, 1])}
    nodes = [node("Sum", "x v w", "a"), node("Reshape", "a new")]
    graph = graph_of(nodes, {"x": [2], **values}, values)
    assert list(graph.inputs) == ["x"]
    assert graph.run({"x": [0.0, 1.0]})["y"].tolist() == [[3], [4]]
    assert graph.run({"x": [0.0, 1.0], "w": [5.0, 6.0]})["y"].tolist() == [[6], [8]]
    assert graph.run({"x": [0.0, 1.0], "new": [1, 2]})["y"].tolist() == [[3, 4]]


def test_large_filled_weights_are_made_by_each_run():
    fill = numpy_helper.from_array(np.float32([0.5]))
    nodes = [node("ConstantOfShape", "s", "w", value=fill), node("MatMul", "x w")]
    huge = graph_of(nodes, {"x": [1, 2**20]}, {"s": [2**20, 2**20]})
    assert sum(each.nbytes for each in huge.constants) == 4
    graph = graph_of(nodes, {"x": [1, 2048]}, {"s": [2048, 1024]})
    assert graph.run({"x": np.ones((1, 2048), np.float32)})["y"].tolist() == [[1024] * 1024]
