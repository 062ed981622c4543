"""Single layers and small patterns, where a mistake cannot hide in a network's rounding."""

import numpy as np
import pytest

from bench.networks import quantized
from support.onnx_models import kernels_of, model_of, node, run_onnxruntime
from transom.graph import import_onnx

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 6, 9, 8), np.float32) + 0.5


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32) / 3


def both(model, x=X):
    graph = import_onnx(model)
    [got] = graph.run({"x": x}, backend="reference").values()
    [want] = run_onnxruntime(model, {"x": x})
    assert got.shape == want.shape
    return graph, got.numpy(), want


def serialized(nodes, constants=None, shape=("n", 6, 9, 8), **options):
    return model_of(nodes, {"x": shape}, constants, **options).SerializeToString()


ROWS = node("Flatten", "x", "rows")
DOUBLED = node("Add", "x x", "twice")  # the quantizer takes a pool only after a quantized node
LAYERS = {
    "conv2d": (
        [node("Conv", "x w b", strides=[2, 1], pads=[0, 1, 2, 3], dilations=[1, 2])],
        {"w": normal(5, 6, 3, 2), "b": normal(5)},
    ),
    "conv2d in groups": ([node("Conv", "x w", group=2)], {"w": normal(4, 3, 2, 2)}),
    "depthwise_conv2d": (
        [node("Conv", "x w b", "t", group=6, pads=[1] * 4), node("Clip", "t low high")],
        {"w": normal(12, 1, 3, 3), "b": normal(12), "low": np.float32(0), "high": np.float32(1)},
    ),
    "gemmlowp": ([ROWS, node("Gemm", "rows w b", transB=1)], {"w": normal(7, 432), "b": normal(7)}),
    "gemmlowp of MatMul": ([node("MatMul", "x w")], {"w": normal(8, 5)}),
    "add": ([node("Add", "x c")], {"c": normal(6, 1, 8)}),
    "multiply": ([node("Mul", "x x")], {}),
    "concatenate": ([node("Concat", "x x", axis=2)], {}),
    "pool2d": ([DOUBLED, node("AveragePool", "twice", kernel_shape=[3, 3], pads=[1] * 4)], {}),
    "pool2d of the plane": ([DOUBLED, node("GlobalAveragePool", "twice")], {}),
    "activation": ([node("Sigmoid", "x")], {}),
    "activation that leaks": ([node("LeakyRelu", "x", alpha=0.2)], {}),
    "softmax": ([node("Softmax", "x", axis=1)], {}),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    "options",
    [
        {"activations": "QInt8"},
        {"weights": "QUInt8", "per_channel": False},
        {"weights": "QUInt8", "AddQDQPairToWeight": True},
        {"form": "QOperator"},
    ],
    ids=["QDQ s8", "QDQ u8", "QDQ with float weights", "QOperator"],
)
def test_a_quantized_layer_is_an_integer_kernel_within_one_step(layer, options):
    graph, got, want = both(quantized(serialized(*LAYERS[layer]), X, **options))
    nodes = graph.to_dict()["nodes"]
    [made] = [each["outputs"]["out"] for each in nodes if each["kernel"] == layer.split()[0]]
    steps = np.abs(got - want) / made["scale"]
    assert steps.max() < 1.01
    assert steps.mean() < 0.15


SHAPE_OF_X = [node("Shape", "x", "s"), node("Gather", "s zero", "n")]
PATTERNS = {
    "NHWC in and out": (
        [
            node("Transpose", "x", "a", perm=[0, 3, 1, 2]),
            node("Conv", "a w", "b"),
            node("Transpose", "b", perm=[0, 2, 3, 1]),
        ],
        {"w": normal(3, 8, 1, 1)},
    ),
    "a residual across layouts": (
        [node("Conv", "x w", "a"), node("Add", "x a", "b"), node("Mul", "b row")],
        {"w": normal(6, 6, 1, 1), "row": normal(8)},
    ),
    "a clamped value that is also read unclamped": (
        [node("Conv", "x w", "a"), node("Relu", "a", "b"), node("Sub", "a b")],
        {"w": normal(2, 6, 1, 1)},
    ),
    "a channel shuffle": (
        [
            node("MaxPool", "x", "a", kernel_shape=[1, 1]),
            node("Reshape", "a split", "b"),
            node("Transpose", "b", "c", perm=[0, 2, 1, 3, 4]),
            node("Shape", "x", "s"),
            node("Reshape", "c s"),
        ],
        {"split": [0, 2, -1, 9, 8]},
    ),
    "a view by the batch size": (
        [*SHAPE_OF_X, node("Concat", "n rest", "new", axis=0), node("Reshape", "x new")],
        {"zero": [0], "rest": [3, -1]},
    ),
    "a mean of other axes": (
        [node("GlobalMaxPool", "x", "a"), node("ReduceMean", "a axes", keepdims=0)],
        {"axes": [0, 3]},
    ),
    "a mean of an NHWC plane": ([node("ReduceMean", "x axes", keepdims=0)], {"axes": [1, 2]}),
    "another scale for the same integers": (
        [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q t w")],
        {"s": np.float32(1 / 32), "z": np.int8(-3), "t": np.float32(0.7), "w": np.int8(90)},
    ),
    "a float mean of quantized values": (
        [
            node("QuantizeLinear", "x s z", "q"),
            node("DequantizeLinear", "q s z", "a"),
            node("GlobalAveragePool", "a"),
        ],
        {"s": np.float32(1 / 32), "z": np.uint8(90)},
    ),
    "signed meets unsigned": (
        [
            node("QuantizeLinear", "x s z", "q"),
            node("DequantizeLinear", "q s z", "a"),
            node("Add", "a a", "b"),
            node("QuantizeLinear", "b s w", "r"),
            node("DequantizeLinear", "r s w"),
        ],
        {"s": np.float32(1 / 32), "z": np.int8(-3), "w": np.uint8(90)},
    ),
    "weights with a zero point per channel": (
        [
            node("QuantizeLinear", "x s", "q"),
            node("DequantizeLinear", "q s", "a"),
            node("DequantizeLinear", "w scales zeros", "b", axis=1),
            node("MatMul", "a b"),
        ],
        {
            "s": np.float32(1 / 32),
            "w": RANDOM.integers(0, 256, (8, 2), np.uint8),
            "scales": np.float32([0.01, 0.02]),
            "zeros": np.uint8([3, 250]),
        },
    ),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_agree(pattern):
    _, got, want = both(serialized(*PATTERNS[pattern]))
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_an_nhwc_model_is_never_transposed():
    assert kernels_of(import_onnx(serialized(*PATTERNS["NHWC in and out"]))) == ["conv2d"]


def test_an_old_softmax_takes_all_later_axes_together():
    _, got, want = both(serialized([node("Softmax", "x")], opset=11))
    np.testing.assert_allclose(got, want, rtol=1e-5)


def test_height_and_width_may_be_open():
    nodes = [node("Conv", "x w", "a"), node("GlobalAveragePool", "a", "b"), node("Flatten", "b")]
    model = serialized(nodes, {"w": normal(4, 6, 3, 3)}, shape=("n", 6, "h", "w"))
    for x in (X, X[:1, :, :3, :5]):
        graph, got, want = both(model, x)
        np.testing.assert_allclose(got, want, atol=1e-5)
    assert graph.outputs["y"].shape == (None, 4)
