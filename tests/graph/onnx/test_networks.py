"""Whole networks, in the forms that exporters and the quantizer write, against ONNX Runtime."""

import functools

import numpy as np
import pytest

from bench import networks
from bench.networks import INPUT, NETWORKS, OUTPUT
from support.graphs import GRAPH_TARGETS, run_graph
from support.onnx_models import kernels_of, quantized_layers, run_onnxruntime
from support.samples import EFFORT
from transom import Spec
from transom.graph import import_onnx

SIDE, WIDTH = 48, 0.25
FEEDS = {INPUT: networks.images(3, SIDE, seed=1)}
FORMS = {
    "QDQ s8 per channel": ("dynamo", {"activations": "QInt8"}),
    "QDQ u8 per tensor": ("torchscript", {"weights": "QUInt8", "per_channel": False}),
    "QDQ symmetric": ("torchscript", {"activations": "QInt8", "ActivationSymmetric": True}),
    "QOperator u8 per channel": ("torchscript", {"form": "QOperator"}),
    "QOperator s8 per tensor": (
        "dynamo",
        {"form": "QOperator", "activations": "QInt8", "per_channel": False},
    ),
}
# The MobileNets are slow to quantize, so they share the forms unless more effort is asked for.
_LEFT_OUT = {"MobileNetV2": list(FORMS)[1::2], "MobileNetV3-small": list(FORMS)[::2]}
INT8_NETWORKS = [name for name in NETWORKS if name not in ("ResNet-50", "EfficientNet-B0")]
INT8_CASES = [
    (form, name)
    for form in FORMS
    for name in INT8_NETWORKS
    if EFFORT > 1 or form not in _LEFT_OUT.get(name, ())
]


@functools.cache
def float_model(name, style):
    return networks.float_model(name, SIDE, style, WIDTH)


@functools.cache
def int8_model(name, form):
    style, options = FORMS[form]
    return networks.quantized(float_model(name, style), networks.images(8, SIDE), **options)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("style", ["dynamo", "torchscript", "unfolded"])
def test_float_networks_agree(name, style):
    graph = import_onnx(float_model(name, style))
    [want] = run_onnxruntime(float_model(name, style), FEEDS)
    assert graph.inputs == {INPUT: Spec("f32", (None, 3, SIDE, SIDE))}
    assert graph.outputs == {OUTPUT: Spec("f32", (None, want.shape[1]))}
    assert kernels_of(graph).count("transpose") <= 2  # in, and out of the 1x1 plane
    for target in GRAPH_TARGETS:
        got = run_graph(target, graph, FEEDS)[OUTPUT]
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * want.std(), err_msg=target)


@pytest.mark.parametrize(("form", "name"), INT8_CASES)
def test_int8_networks_agree_within_their_own_rounding(name, form):
    model = int8_model(name, form)
    graph = import_onnx(model)
    [want] = run_onnxruntime(model, FEEDS)
    [unquantized] = run_onnxruntime(float_model(name, FORMS[form][0]), FEEDS)
    results = [run_graph(target, graph, FEEDS)[OUTPUT] for target in GRAPH_TARGETS]
    for got in results:
        # Two runs that round independently would lie sqrt(2) times this far apart.
        assert np.abs(got - want).mean() < 1.2 * np.abs(want - unquantized).mean()
        assert np.abs(got - want).mean() < 0.06 * want.std()
    layers = [each for each in graph.to_dict()["nodes"] if "conv2d" in each["kernel"]]
    assert all("scale" in each["outputs"]["out"] for each in layers)
    assert "gemm" not in kernels_of(graph)
    assert all(np.array_equal(got, results[0]) for got in results)


@pytest.mark.parametrize("name", INT8_NETWORKS)
def test_each_layer_alone_is_within_one_step_and_seldom_off(name):
    steps = []
    for layer, inputs, want in quantized_layers(int8_model(name, "QDQ s8 per channel"), FEEDS):
        [got] = import_onnx(layer).run(inputs).values()
        steps.append((got.numpy().astype(int) - want).ravel())
        assert np.abs(steps[-1]).max() <= 1
    assert len(steps) > 20
    assert np.mean(np.concatenate(steps) != 0) < 0.0005


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_a_row_does_not_depend_on_its_batch(target):
    graph = import_onnx(int8_model("ResNet-18", "QDQ s8 per channel"))
    together = run_graph(target, graph, FEEDS)[OUTPUT]
    assert np.array_equal(run_graph(target, graph, FEEDS, windows=3)[OUTPUT], together)
    assert np.array_equal(
        run_graph(target, graph, {INPUT: FEEDS[INPUT][1:2]})[OUTPUT], together[1:2]
    )
    assert graph.run(FEEDS, backend="reference", windows=3)[OUTPUT].info.windows == 3


def test_a_value_times_its_own_sigmoid_is_one_activation():
    nodes = import_onnx(float_model("EfficientNet-B0", "dynamo")).to_dict()["nodes"]
    functions = [each["params"]["function"] for each in nodes if each["kernel"] == "activation"]
    assert (functions.count("silu"), functions.count("sigmoid")) == (49, 16)
