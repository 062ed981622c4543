"""An imported model computes ONNX's arithmetic, to the bit where that is defined.

Scales are powers of two, so that floats are exact and many results are ties, and zero points are
odd, so that it matters whether they are added before or after rounding.
"""

import numpy as np
import pytest
from onnx import load_from_string
from onnx.reference import ReferenceEvaluator

from support.graphs import GRAPH_TARGETS, run_graph
from support.onnx_models import kernels_of, model_of, node, run_onnxruntime
from transom.graph import import_onnx

f32 = np.float32
RANDOM = np.random.default_rng(0)
MICROSOFT = {"domain": "com.microsoft"}


def small(*shape, dtype=np.int8):
    return RANDOM.integers(-2, 3, shape).astype(dtype)


def results(nodes, feeds, constants, **options):
    """The graph, its one result on all backends, and the model."""
    model = model_of(nodes, feeds, constants, **options).SerializeToString()
    graph = import_onnx(model)
    first, *others = (run_graph(target, graph, feeds)["y"] for target in GRAPH_TARGETS)
    for other in others:
        np.testing.assert_array_equal(other, first, strict=True)
    return graph, first, model


def assert_agrees(nodes, feeds, constants, **options):
    graph, got, model = results(nodes, feeds, constants, **options)
    np.testing.assert_array_equal(got, run_onnxruntime(model, feeds)[0], strict=True)
    return graph, got, model


WEIGHTS = node("DequantizeLinear", "w half", "v")
BIAS = {"b": f32([0.125, -0.375, 0.0625, 7.03125] * 8)}
GROUPS = {
    "Conv": ([WEIGHTS, node("Conv", "p v", "r", pads=[1] * 4)], {"w": small(5, 32, 3, 3)}),
    "Conv with a fine bias": (
        [WEIGHTS, node("Conv", "p v b", "r")],
        {"w": small(32, 32, 1, 1), **BIAS},
    ),
    "depthwise Conv and Clip": (
        [WEIGHTS, node("Conv", "p v b", "c", group=32), node("Clip", "c low high", "r")],
        {"w": small(32, 1, 3, 3), "low": f32(-2.5), "high": f32(20.5), **BIAS},
    ),
    "MatMul": ([WEIGHTS, node("MatMul", "p v", "r")], {"w": small(8, 19)}),
    "MatMul of a constant": ([WEIGHTS, node("MatMul", "v p", "r")], {"w": small(3, 6)}),
    "Gemm": (
        [WEIGHTS, node("Flatten", "p", "m", axis=3), node("Gemm", "m v b", "r", transB=1)],
        {"w": small(32, 8), **BIAS},
    ),
    "Add": ([node("Add", "p q", "r")], {}),
    "Sub": ([node("Sub", "p q", "r")], {}),
    "Mul": ([node("Mul", "p q", "r")], {}),
    "Concat": ([node("Concat", "p q", "r", axis=1)], {}),
    "Identity": ([node("Identity", "p", "r")], {}),
    "Relu": ([node("Relu", "p", "r")], {}),
    "LeakyRelu": ([node("LeakyRelu", "p", "r", alpha=0.25)], {}),
    "HardSigmoid": ([node("HardSigmoid", "p", "r", alpha=0.25)], {}),
    "Sigmoid": ([node("Sigmoid", "p", "r")], {}),
    "MaxPool": ([node("MaxPool", "p", "r", kernel_shape=[2, 2])], {}),
    "AveragePool": ([node("AveragePool", "p", "r", kernel_shape=[2, 3], pads=[1] * 4)], {}),
    "AveragePool of the padding too": (
        [node("AveragePool", "p", "r", kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=1)],
        {},
    ),
    "GlobalAveragePool": ([node("GlobalAveragePool", "p", "r")], {}),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("group", GROUPS)
def test_a_quantized_group_gives_onnxs_bytes(group, dtype):
    nodes, constants = GROUPS[group]
    nodes = [
        node("DequantizeLinear", "x half x_zero", "p"),
        node("DequantizeLinear", "z quarter z_zero", "q"),
        *nodes,
        node("QuantizeLinear", "r one y_zero"),
    ]
    zeros = {"x_zero": dtype(51), "z_zero": dtype(48), "y_zero": dtype(77)}
    constants = {"half": f32(0.5), "quarter": f32(0.25), "one": f32(1), **zeros, **constants}
    feeds = {name: RANDOM.integers(40, 64, (4, 32, 6, 8)).astype(dtype) for name in "xz"}
    graph, got, model = assert_agrees(nodes, feeds, constants)
    [defined] = ReferenceEvaluator(load_from_string(model)).run(None, feeds)
    np.testing.assert_array_equal(got, defined)
    assert graph.validate(feeds).promise == "exact"


@pytest.mark.parametrize("zero_point", [0, 3, 255])
def test_softmax_ties_go_to_even(zero_point):
    nodes = [
        node("DequantizeLinear", "x scale", "p"),
        node("Softmax", "p", "r"),
        node("QuantizeLinear", "r scale zero"),
    ]
    constants = {"scale": f32(0.5), "zero": np.uint8(zero_point)}
    _, got, _ = assert_agrees(nodes, {"x": np.full((1, 4), 9, np.uint8)}, constants)
    assert set(got.flat) == {zero_point}


def test_quantize_linear_divides():
    scale = f32(0.0123)
    feeds = {"x": (np.arange(-128, 128, dtype=f32) + 0.5) * scale}
    assert_agrees([node("QuantizeLinear", "x s z")], feeds, {"s": scale, "z": np.int8(1)})


def test_qlinear_matmul_rounds_once():
    constants = {"b": np.uint8([[1]]), "one": f32(1), "four": f32(4), "zero": np.uint8(0)}
    nodes = [node("QLinearMatMul", "a one zero b one zero four zero")]
    _, got, _ = assert_agrees(nodes, {"a": np.uint8([[1], [5], [9]])}, constants)
    assert got.ravel().tolist() == [0, 1, 2]


def test_qlinear_conv_has_onnx_runtimes_bytes_at_any_scales():
    constants = {
        "w": RANDOM.integers(0, 256, (40, 16, 3, 3), np.uint8),
        "scales": RANDOM.uniform(0.001, 0.003, 40).astype(f32),
        "bias": RANDOM.integers(-9999, 9999, 40, np.int32),
        "s": f32(0.07),
        "t": f32(0.23),
        "zero": np.uint8(121),
        "middle": np.uint8(128),
    }
    nodes = [node("QLinearConv", "x s zero w scales middle t zero bias")]
    assert_agrees(nodes, {"x": RANDOM.integers(0, 256, (2, 16, 30, 30), np.uint8)}, constants)


def test_a_bias_keeps_its_fraction():
    nodes = [
        node("DequantizeLinear", "x one", "p"),
        node("DequantizeLinear", "w one", "v"),
        node("Gemm", "p v bias"),
    ]
    constants = {"one": f32(1), "w": small(3, 2), "bias": f32([0.4, -0.45])}
    graph, got, _ = assert_agrees(nodes, {"x": np.zeros((1, 3), np.int8)}, constants)
    assert got.tolist() == [constants["bias"].tolist()]
    assert "gemm" not in kernels_of(graph)


@pytest.mark.parametrize("axis", [{}, {"axis": 1}, {"axis": 2}])
@pytest.mark.parametrize(("own", "models"), [(11, 17), (13, 11)])
def test_qlinear_softmax_follows_its_own_opset(own, models, axis):
    nodes = [node("QLinearSoftmax", "x s zero t zero", opset=own, **axis, **MICROSOFT)]
    constants = {"s": f32(0.02), "t": f32(1 / 256), "zero": np.uint8(0)}
    feeds = {"x": RANDOM.integers(0, 256, (2, 3, 4, 2), np.uint8)}
    assert_agrees(nodes, feeds, constants, opset=models)


@pytest.mark.parametrize(
    ("shape", "scales"), [((3, 3), (3,)), ((3, 3), (3, 1)), ((3, 3, 3), (3, 1, 1))]
)
def test_the_scales_of_a_constant_a_run_along_its_rows_or_as_their_shape_says(shape, scales):
    a, factors = np.abs(small(*shape)).view(np.uint8), f32([1, 2, 4])
    constants = {"a": a, "s": factors.reshape(scales), "z": np.zeros(scales, np.uint8)}
    constants |= {"one": f32(1), "zero": np.uint8(0)}
    b = RANDOM.integers(0, 9, (3, 2), np.uint8)
    nodes = [node("QLinearMatMul", "a s z b one zero one zero")]
    _, got, _ = results(nodes, {"b": b}, constants)
    np.testing.assert_array_equal(got, (a.T * factors).T @ b)


def test_gemm_with_beta_0_ignores_c():
    constants = {"w": small(2, 2, dtype=f32), "c": f32([np.inf, np.nan])}
    nodes = [node("Gemm", "x w c", beta=0.0)]
    _, got, _ = assert_agrees(nodes, {"x": f32([[1, 2]])}, constants)
    assert np.isfinite(got).all()


def test_doubles_keep_their_precision():
    feeds, low = {"x": np.array([[0, 1 + 2**-40]])}, np.float64(0.1)
    _, got, _ = assert_agrees([node("Clip", "x low")], feeds, {"low": low})
    assert got.tolist() == [[0.1, 1 + 2**-40]]
    statistics = {"one": np.ones(2), "tenth": np.full(2, 0.1)}
    nodes = [node("BatchNormalization", "x one tenth tenth one", epsilon=0.0)]
    assert results(nodes, feeds, statistics)[1].tolist() == feeds["x"].tolist()
    assert results([node("MatMul", "x one")], feeds, statistics)[1].tolist() == [1 + 2**-40]
