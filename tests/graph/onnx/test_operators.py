"""Operators with open sizes, and in the corners that the onnx package's node tests leave out."""

import math

import numpy as np
import onnx
import onnx.reference
import pytest

import transom
from support.graphs import GRAPH_TARGETS, run_graph
from support.onnx_models import kernels_of, model_of, node, run_onnxruntime
from transom.graph import import_onnx

f32, u8 = np.float32, np.uint8
RANDOM = np.random.default_rng(0)
COMPOSED = "Acos Acosh Asin Asinh Atan Atanh Cosh Expm1 Log1p Sinh Tan Tanh"
ROW = f32([[[[1, 2, 3, 4]]]])


def normal(*shape):
    return RANDOM.standard_normal(shape, f32)


def result(nodes, x, constants=None, shape=None, target="cpu"):
    model = model_of(nodes, {"x": shape or x}, constants).SerializeToString()
    return run_graph(target, import_onnx(model), {"x": x})["y"]


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_small_models_with_known_results(target):
    hard_swish = [node("Add", "x three", "a"), node("Clip", "a zero six", "b")]
    hard_swish += [node("Div", "b six", "c"), node("Mul", "x c")]
    numbers = {"zero": f32(0), "three": f32(3), "six": f32(6)}
    got = result(hard_swish, f32([-3, 1, 3]), numbers, target=target)
    assert got.tolist() == [0, f32(2 / 3), 3]
    same = [node("Conv", "x w", auto_pad="SAME_UPPER", strides=[2, 2])]
    got = result(same, ROW, {"w": np.ones((1, 1, 1, 3), f32)}, [1, 1, "h", "w"], target)
    assert got.ravel().tolist() == [6, 7]
    dynamic = [node("DynamicQuantizeLinear", "x", "q s z"), node("MatMulInteger", "q w z")]
    assert result(dynamic, f32([[0, 255]]), {"w": u8([[1], [2]])}, target=target).item() == 510
    dilated = [node("MaxPool", "x", kernel_shape=[1, 2], dilations=[1, 2])]
    assert result(dilated, ROW, target=target).ravel().tolist() == [3, 4]
    padded = [node("MaxPool", "x", kernel_shape=[2], pads=[1, 0])]
    assert result(padded, np.int8([[[-5, -3]]]), target=target).tolist() == [[[-5, -3]]]


def resize(scales, **attributes):
    resized = onnx.helper.make_node("Resize", ["x", "", "scales"], ["y"], **attributes)
    return [resized], [None, 4, *[None] * len(scales)], {"scales": f32([1, 1, *scales])}


def layer(kind, gates, *outputs, **attributes):
    weights = {
        "w": normal(2, gates * 3, 4),
        "r": normal(2, gates * 3, 3),
        "b": normal(2, gates * 6),
    }
    attributes |= {"direction": "bidirectional", "hidden_size": 3}
    return [node(kind, "x w r b", " ".join(outputs), **attributes)], [None, None, 4], weights


def dynamic(product, zero_point, **attributes):
    nodes = [
        node("DynamicQuantizeLinear", "x", "q s z"),
        node(product, "q w z wz", "sums", **attributes),
        node("Cast", "sums", "floats", to=onnx.TensorProto.FLOAT),
        node("Mul", "s ws", "step"),
        node("Mul", "floats step", "scaled"),
        node("Add", "scaled b"),
    ]
    is_conv = product == "ConvInteger"
    w = RANDOM.integers(0, 256, (6, 4 // attributes.get("group", 1), 3, 3) if is_conv else (4, 6))
    vector = (6, 1, 1) if is_conv else (6,)
    constants = {"w": u8(w), "wz": u8(zero_point), "ws": normal(*vector) / 99, "b": normal(*vector)}
    return nodes, IMAGE if is_conv else [None, None, 4], constants


LINE, IMAGE, VOLUME = ([None, 4, *[None] * rank] for rank in (1, 2, 3))
BY_CHANNEL = {"s": normal(4), "b": normal(4)}
TAPS = {"kernel_shape": [3, 2], "strides": [2, 3]}
OPEN = {
    "Conv 1-D": (
        [node("Conv", "x w b", dilations=[2], pads=[2, 1])],
        LINE,
        {"w": normal(4, 4, 3), "b": normal(4)},
    ),
    "Conv 1-D by channel": ([node("Conv", "x w", group=4)], LINE, {"w": normal(4, 1, 3)}),
    "Conv 3-D": (
        [node("Conv", "x w", auto_pad="SAME_LOWER", strides=[1, 2, 3])],
        VOLUME,
        {"w": normal(2, 4, 2, 3, 4)},
    ),
    "ConvTranspose 1-D": (
        [node("ConvTranspose", "x w b", strides=[4], pads=[2, 2], group=2)],
        LINE,
        {"w": normal(4, 2, 8), "b": normal(4)},
    ),
    "ConvTranspose 2-D": (
        [node("ConvTranspose", "x w", auto_pad="SAME_UPPER", strides=[2, 2])],
        IMAGE,
        {"w": normal(4, 3, 3, 4)},
    ),
    "ConvTranspose 3-D": (
        [
            node(
                "ConvTranspose",
                "x w",
                strides=[2, 1, 3],
                pads=[1, 0, 2, 0, 1, 1],
                output_padding=[1, 0, 2],
            )
        ],
        VOLUME,
        {"w": normal(4, 2, 2, 3, 3)},
    ),
    "AveragePool": ([node("AveragePool", "x", auto_pad="SAME_UPPER", **TAPS)], IMAGE, {}),
    "AveragePool, dilated": (
        [node("AveragePool", "x", dilations=[2, 1], pads=[1] * 4, ceil_mode=1, **TAPS)],
        IMAGE,
        {},
    ),
    "MaxPool 1-D": ([node("MaxPool", "x", kernel_shape=[3], strides=[2], ceil_mode=1)], LINE, {}),
    "MaxPool's indices": (
        [node("MaxPool", "x", "v y", dilations=[2, 1], pads=[1] * 4, **TAPS)],
        IMAGE,
        {},
    ),
    "Resize, nearest": resize([2, 3]),
    "Resize, nearest by kernel": resize(
        [2, 2], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "Resize, linear by kernel": resize(
        [2, 2], mode="linear", coordinate_transformation_mode="pytorch_half_pixel"
    ),
    "Resize, linear": resize([0.7], mode="linear"),
    "Resize, cubic": resize([1.5, 0.75], mode="cubic"),
    "Resize, antialiased": resize([0.5, 0.25], mode="linear", antialias=1),
    "InstanceNormalization": ([node("InstanceNormalization", "x s b")], IMAGE, BY_CHANNEL),
    "LRN": ([node("LRN", "x", size=3, alpha=0.5)], IMAGE, {}),
    "LSTM": layer("LSTM", 4, "y"),
    "LSTM's cells": layer("LSTM", 4, "out", "h", "y"),
    "GRU": layer("GRU", 3, "y"),
    "RNN": layer("RNN", 1, "out", "y", activations=["Relu", "Tanh"]),
    "ArgMin": (
        [node("Floor", "x", "a"), node("ArgMin", "a", axis=2, select_last_index=1)],
        LINE,
        {},
    ),
    "Trilu": ([node("Trilu", "x k", upper=0)], IMAGE, {"k": -1}),
    "Einsum": ([node("Einsum", "x x", equation="bc...i,bdji->bj...d")], IMAGE, {}),
    "SpaceToDepth": (
        [
            node("Concat", "x x", "a", axis=2),
            node("Concat", "a a", "b", axis=3),
            node("SpaceToDepth", "b", blocksize=2),
        ],
        IMAGE,
        {},
    ),
    "MatMulInteger": dynamic("MatMulInteger", 7),
    "MatMulInteger by column": dynamic("MatMulInteger", [0, 255, 3, 128, 9, 77]),
    "ConvInteger": dynamic("ConvInteger", 130, pads=[1, 0, 2, 1], strides=[2, 1]),
    "ConvInteger in groups": dynamic("ConvInteger", 0, auto_pad="SAME_UPPER", group=2),
}


@pytest.mark.parametrize("name", OPEN)
def test_open_sizes_agree_with_onnx_runtime_and_need_no_cut(name):
    nodes, shape, constants = OPEN[name]
    model = model_of(nodes, {"x": shape}, constants).SerializeToString()
    graph = import_onnx(model)
    assert "deferred" not in kernels_of(graph)
    for sizes in ([2, 5, 8, 10, 7], [1, 3, 11, 9, 6]):
        x = {"x": normal(*(fixed or size for fixed, size in zip(shape, sizes, strict=False)))}
        got, [want] = run_graph("cpu", graph, x)["y"], run_onnxruntime(model, x)
        np.testing.assert_allclose(got, want, 1e-4, 2e-5, strict=True)
    np.testing.assert_array_equal(run_graph("reference", graph, x)["y"], got, strict=True)


@pytest.mark.parametrize("name", ["MatMulInteger", "ConvInteger"])
def test_a_dynamically_quantized_layer_scales_its_sums_in_the_product(name):
    nodes, shape, constants = OPEN[name]
    x = {"x": normal(*(fixed or 5 for fixed in shape))}
    graph = import_onnx(model_of(nodes, x, constants).SerializeToString())
    for target in GRAPH_TARGETS:
        np.testing.assert_array_equal(*(run_graph(each, graph, x)["y"] for each in ("cpu", target)))
    ran = [each[1] for each in graph.run(x, backend="cpu", profile=True)["y"].info.profile]
    assert not [kernel for kernel in ran if kernel.startswith(("add", "cast_s32"))]


@pytest.mark.parametrize("dtype", [np.float16, f32, np.float64])
@pytest.mark.parametrize("name", COMPOSED.split())
def test_composed_functions_are_within_a_few_units_in_the_last_place(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, 1, np.inf, np.nan, 1 - info.eps, 1 + info.eps, *RANDOM.uniform(0, 12, 300)]
    sizes += [*RANDOM.uniform(0, 1, 300), *np.geomspace(float(info.tiny) * 8, 1e4, 99)]
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    with np.errstate(all="ignore"):
        function = getattr(np, name.lower().replace("a", "arc", name[0] == "A"))
        want = function(x.astype(np.longdouble)).astype(dtype)
    got = result([node(name, "x")], x)
    np.testing.assert_allclose(got, want, 8 * float(info.eps), 0, strict=True)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize("dtype", [np.float16, f32])
def test_a_float_remainder_is_exact_for_any_quotient(dtype):
    a, b = np.frombuffer(RANDOM.bytes(8000), dtype).reshape(2, -1)
    for fmod, function in enumerate((np.mod, np.fmod)):
        with np.errstate(all="ignore"):
            want = function(a, b)
        np.testing.assert_array_equal(result([node("Mod", "x b", fmod=fmod)], a, {"b": b}), want)


def test_integer_powers_are_exact():
    bases, exponents = np.int64([3, -3, -1, -1, 0, 2, 7]), np.int64([39, 5, 101, -4, 0, -1, 0])
    got = result([node("Pow", "x e")], bases, {"e": exponents})
    assert got.tolist() == [3**39, -243, -1, 1, 1, 0, 1]
    got = result([node("Pow", "x e")], np.int32([4, 10, 81]), {"e": f32([0.5, 9, 0.25])})
    assert got.tolist() == [2, 10**9, 3]


@pytest.mark.parametrize("names", ["x w xz wz", "x xz"], ids=["all fed", "constant weights"])
def test_integer_convolutions_take_any_zero_points_and_signedness(names):
    x, w = u8(RANDOM.integers(0, 256, (2, 4, 6))), np.int8(RANDOM.integers(-128, 128, (3, 4, 2)))
    given = {"x": x, "w": w, "xz": np.array(200, u8), "wz": np.int8([-128, 0, 127])}
    feeds = {name: given[name] for name in names.split()}
    constants = {name: value for name, value in given.items() if name not in feeds}
    model = model_of([node("ConvInteger", "x w xz wz", pads=[1, 0])], feeds, constants)
    graph = import_onnx(model.SerializeToString())
    reals = np.pad(x - np.int32(200), [(0, 0), (0, 0), (1, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(reals, 2, 2)
    want = np.einsum("nclk,ock->nol", patches, w - np.int32(given["wz"])[:, None, None])
    np.testing.assert_array_equal(run_graph("cpu", graph, feeds)["y"], want, strict=True)


def split_mix(state):
    for places, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> places) * factor % 2**64
    return state ^ state >> 31


@pytest.mark.parametrize("target", GRAPH_TARGETS)
def test_random_numbers_follow_from_the_seed_and_the_position(target):
    assert split_mix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # the generator's first, from 0
    draws = [split_mix((0x3FC00000 + i * 0x9E3779B97F4A7C15) % 2**64) for i in range(1, 7)]
    got = result([node("RandomUniformLike", "x", seed=1.5)], normal(2, 3), None, ["n", 3], target)
    assert got.ravel().tolist() == [(bits >> 40) / 2**24 for bits in draws]


def test_random_numbers_have_their_distribution_and_each_node_its_own():
    x = np.full(100_000, 0.2, f32)
    nodes = [node("RandomNormalLike", "x", name, mean=1.0, scale=2.0) for name in "ab"]
    model = model_of([*nodes, node("Bernoulli", "x", "c")], {"x": ["n"]}, outputs="abc")
    a, b, c = run_graph("cpu", import_onnx(model.SerializeToString()), {"x": x}).values()
    for z in (-2, -1, 0, 1, 2):
        assert (a < 1 + 2 * z).mean() == pytest.approx(math.erfc(-z / 2**0.5) / 2, abs=0.005)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.01
    assert c.mean() == pytest.approx(0.2, abs=0.005)


def test_activations_in_float64_follow_their_function_bodies():
    x = np.array([-1 - 2**-40, 1 + 2**-40])
    assert result([node("LeakyRelu", "x", alpha=0.5)], x).tolist() == [x[0] / 2, x[1]]
    np.testing.assert_allclose(result([node("Softplus", "x")], x), np.logaddexp(x, 0), 1e-15)


def test_a_loop_that_would_not_end_is_refused():
    value = onnx.helper.make_empty_tensor_value_info
    ports = [list(map(value, names)) for names in (["i", "go", "a"], ["go", "b"])]
    body = onnx.helper.make_graph([node("Neg", "a", "b")], "body", *ports)
    constants = {"n": 2**62, "yes": True, "one": f32(1)}
    model = model_of([node("Loop", "n yes one", body=body)], {}, constants)
    with pytest.raises(transom.errors.UnsupportedModelError, match="times the model's size"):
        import_onnx(model.SerializeToString())


@pytest.mark.parametrize("dtype", [u8, np.int8])
def test_signed_weights_of_an_integer_convolution_stay_one_kernel(dtype):
    x, w = RANDOM.integers(0, 256, (1, 4, 5, 5)).astype(dtype), np.int8(normal(3, 4, 1, 1) * 30)
    graph = import_onnx(
        model_of([node("ConvInteger", "x w")], {"x": x}, {"w": w}).SerializeToString()
    )
    want = np.einsum("nchw,oc->nohw", np.int32(x), np.int32(w[..., 0, 0]))
    np.testing.assert_array_equal(run_graph("cpu", graph, {"x": x})["y"], want, strict=True)
    assert kernels_of(graph).count("conv2d") == 1


@pytest.mark.parametrize(
    ("scales", "attributes", "by_kernel"),
    [
        ([0.5, 0.25], {"mode": "linear", "antialias": 1}, True),
        ([0.25, 1.5], {"mode": "cubic", "antialias": 1}, True),
        ([1.5, 2], {"mode": "cubic"}, True),
        ([0.5, 2], {"mode": "cubic"}, False),
        ([2, 2], {"mode": "cubic", "cubic_coeff_a": -0.75}, False),
        ([0.5, 0.25], {"mode": "linear", "antialias": 1, "exclude_outside": 0}, False),
    ],
)
def test_resize_takes_the_kernels_filters_where_they_agree(scales, attributes, by_kernel):
    nodes, _, constants = resize(
        scales, **{"exclude_outside": 1, "cubic_coeff_a": -0.5} | attributes
    )
    x = normal(1, 3, 24, 20)
    model = model_of(nodes, {"x": x}, constants)
    graph = import_onnx(model.SerializeToString())
    assert ("resize" in kernels_of(graph)) == by_kernel
    [want] = onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(graph.run({"x": x})["y"], want, atol=1e-5)
