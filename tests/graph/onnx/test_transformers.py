"""Transformers' layers: each fusion happens, and changes a result by no more than rounding."""

from collections import Counter

import numpy as np
import onnx
import pytest

import transom
from support import transformers
from support.graphs import GRAPH_TARGETS, run_graph
from support.onnx_models import kernels_of, model_of, node, run_onnxruntime
from support.transformers import DEPTH, HEADS, LOWEST, WIDTH, Writer, sentences, step
from transom.graph import import_onnx

IDS = np.arange(14).reshape(2, 7) * 3
MODELS = {
    "encoder": (transformers.encoder, sentences(9, 4, 0)),
    "fused encoder": (transformers.fused_encoder, sentences(9, 4)),
    "decoder in pieces": (lambda: transformers.decoder(in_pieces=True), step(IDS)),
    "decoder": (lambda: transformers.decoder(in_pieces=False), step(IDS)),
}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def checked(model, feeds, tolerance=2e-5):
    """The count of each kernel, once the results are found to be ONNX Runtime's."""
    graph = import_onnx(model)
    for got, want in zip(graph.run(feeds).values(), run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_allclose(got.numpy(), want, tolerance, tolerance, strict=True)
    return Counter(kernels_of(graph))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_onnx_runtime_and_needs_no_pieces(name):
    make, feeds = MODELS[name]
    kernels = checked(make(), feeds)
    assert kernels["attention"] == (2 if "encoder" in name else 1)
    assert kernels["normalize"] >= kernels["attention"] == kernels["activation"]
    assert not kernels.keys() & {"unary", "power", "divide", "broadcast"}


@pytest.mark.parametrize("target", GRAPH_TARGETS)
@pytest.mark.parametrize("name", ["encoder", "decoder in pieces"])
def test_every_backend_gives_the_same_bytes(name, target):
    make, feeds = MODELS[name]
    graph = import_onnx(make())
    for key, want in run_graph("reference", graph, feeds).items():
        assert run_graph(target, graph, feeds)[key].tobytes() == want.tobytes()


def test_biases_join_their_products_and_layers_share_the_mask():
    kernels = Counter(kernels_of(import_onnx(transformers.encoder(opset=18))))
    assert (kernels["gemm"], kernels["normalize"], kernels["softmax"]) == (12, 4, 1)
    assert kernels["add"] == 6  # the positions, four residuals and the mask


def test_half_precision_is_fused_too():
    assert checked(transformers.encoder(np.float16), sentences(9, 4), 3e-2)["attention"] == 2


@pytest.mark.parametrize("make", [transformers.encoder, transformers.fused_encoder])
def test_a_sentence_has_the_same_bytes_alone_padded_and_in_any_batch(make):
    graph = import_onnx(make())
    found = {
        next(iter(graph.run(feeds).values())).numpy()[row, :5].tobytes()
        for row, feeds in [(0, sentences(5)), (0, sentences(5, padded=40)), (1, sentences(9, 5, 2))]
    }
    assert len(found) == 1


@pytest.mark.parametrize("in_pieces", [True, False])
def test_a_cached_token_has_the_bytes_of_one_pass(in_pieces):
    graph, cache = import_onnx(transformers.decoder(in_pieces)), ()
    whole = next(iter(graph.run(step(IDS)).values())).numpy()
    for cut in (slice(4), slice(4, 5), slice(5, 7)):
        logits, *cache = (out.numpy() for out in graph.run(step(IDS[:, cut], *cache)).values())
        assert logits.tobytes() == whole[:, cut].tobytes()


QKV = {"q": normal(2, HEADS, 3, DEPTH), "k": normal(2, HEADS, 5, DEPTH)}
QKV["v"] = QKV["k"][::-1].copy()
KEPT = np.tri(3, 5, -1, dtype=bool)  # the first query sees no key


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("excluded", [-np.inf, LOWEST, -50])
def test_a_fully_masked_row_is_what_the_pieces_make_it(guarded, excluded):
    """NaN, zeros behind IsNaN and Where, and for a finite mask the mean of the values."""
    w, feeds = Writer(), QKV | {"mask": np.where(KEPT, 0, excluded).astype(np.float32)}
    assert checked(w.finish(feeds, [w.attention(*feeds, guarded)]), feeds)["attention"] == 1


@pytest.mark.parametrize(("filling", "fused"), [(LOWEST, 1), (-np.inf, 1), (-3.0, 0)])
@pytest.mark.parametrize("side", [1, -1])
def test_scores_replaced_by_where_are_fused_only_if_adding_would_do(filling, fused, side):
    w, feeds = Writer(), QKV | {"kept": KEPT}
    scores = w.MatMul("q", w.Transpose("k", perm=[0, 1, 3, 2]))
    out = w.MatMul(w.Softmax(w.Where("kept", *(scores, filling)[::side])), "v")
    assert checked(w.finish(feeds, [out]), feeds)["attention"] == fused


@pytest.mark.parametrize(("silent", "fused"), [(~KEPT.any(1, keepdims=True), 1), (~KEPT, 0)])
def test_weights_replaced_by_zeros_are_fused_only_by_whole_rows(silent, fused):
    w, feeds = Writer(), QKV | {"mask": np.where(KEPT, 0, -np.inf).astype("f"), "silent": silent}
    scores = w.Cast(w.MatMul("q", w.Transpose("k", perm=[0, 1, 3, 2])), to=1)
    weights = w.Cast(w.Softmax(w.Cast(w.Add(scores, "mask"), to=1)), to=1)
    out = w.MatMul(w.Where("silent", 0.0, weights), "v")
    assert checked(w.finish(feeds, [out]), feeds)["attention"] == fused


def test_heads_folded_into_the_batch_are_fused():
    w, feeds = Writer(), QKV | {"mask": normal(2, 1, 3, 5)}
    q, k, v = (w.Reshape(name, [2 * HEADS, -1, DEPTH]) for name in "qkv")
    scores = w.Reshape(w.MatMul(q, w.Transpose(k, perm=[0, 2, 1])), [2, HEADS, 3, 5])
    weights = w.Softmax(w.Reshape(w.Add(scores, "mask"), [-1, 3, 5]))
    assert checked(w.finish(feeds, [w.MatMul(weights, v)]), feeds)["attention"] == 1


def weights_shown(w):
    weights = w.Softmax(w.MatMul("q", w.Transpose("k", perm=[0, 1, 3, 2])))
    return [w.MatMul(weights, "v"), weights]


def softmax_in_another_type(w):
    scores = w.Cast(w.MatMul("q", w.Transpose("k", perm=[0, 1, 3, 2])), to=11)
    return [w.MatMul(w.Cast(w.Softmax(scores), to=1), "v")]


def softmax_over_queries(w):
    return [w.MatMul(w.Softmax(w.MatMul("q", w.Transpose("k", perm=[0, 1, 3, 2])), axis=2), "v")]


def mask_adding_an_axis(w):
    return [w.attention("q", "k", "v", normal(3, 1, 1, 3, 5), guarded=True)]


def mean_of_another_axis(w):
    centred = w.Sub("q", w.ReduceMean("q", axes=[1]))
    return [w.Div(centred, w.Sqrt(w.Add(w.mean(w.Mul(centred, centred)), 1e-5)))]


def weights_adding_an_axis(w):
    return [w.Mul(w.Div("q", w.Sqrt(w.Add(w.mean(w.Mul("q", "q")), 1e-5))), normal(2, 1, 1, 1, 1))]


def nearly_gelu(w):
    return [w.Mul(w.Mul("q", w.Add(w.Erf(w.Div("q", 1.41)), 1.0)), 0.5)]


def bias_by_row(w):
    return [w.Add(w.MatMul("q", w.weights(DEPTH, 3)), w.weights(3, 1))]


@pytest.mark.parametrize(
    "write",
    [
        weights_shown,
        softmax_in_another_type,
        softmax_over_queries,
        mask_adding_an_axis,
        mean_of_another_axis,
        weights_adding_an_axis,
        nearly_gelu,
        bias_by_row,
    ],
)
def test_a_lookalike_keeps_its_meaning(write):
    w = Writer()
    assert not checked(w.finish(QKV, write(w)), QKV).keys() & {"attention", "activation"}


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("symmetric", [True, False])
def test_weights_in_blocks(bits, symmetric):
    w, feeds = Writer(), {"x": normal(2, 3, 40)}
    stored = w.random.integers(256, size=(6, 3, 2 * bits), dtype=np.uint8)
    zeros = [] if symmetric else [w.random.integers(256, size=6 * (bits // 4 + 1), dtype=np.uint8)]
    sizes = {"K": 40, "N": 6, "bits": bits, "block_size": 16}
    out = w.microsoft("MatMulNBits", "x", stored, w.weights(18) / 99, *zeros, **sizes)
    assert checked(w.finish(feeds, [w.Add(out, w.weights(6))]), feeds) == {"gemm_blockwise": 1}


def test_the_other_operators_of_onnx_runtime():
    w, cache = Writer(), normal(2, 2, HEADS, 4, DEPTH)
    feeds = {"x": normal(2, 3, WIDTH), "kept": np.int32([[1] * 7, [0, 0] + [1] * 5])}
    projection = w.weights(WIDTH, 3 * WIDTH), w.weights(3 * WIDTH)
    scoring = {"num_heads": HEADS, "unidirectional": 1}
    outputs = [
        *w.microsoft("Attention", "x", *projection, "kept", cache, outputs=2, **scoring),
        *w.microsoft(
            "MultiHeadAttention", *"xxx", projection[1], "kept", "", *cache, outputs=3, **scoring
        ),
        w.microsoft("SkipSimplifiedLayerNormalization", "x", "x", *w.weights(2, WIDTH)),
        w.SimplifiedLayerNormalization("x", w.weights(WIDTH)),
        w.microsoft("QuickGelu", "x"),
        w.microsoft("Gelu", "x"),
        w.microsoft("FusedMatMul", "x", "x", transA=1, transBatchA=1, transBatchB=1),
    ]
    assert checked(w.finish(feeds, outputs), feeds)["attention"] == 2


@pytest.mark.parametrize(("length", "past", "last"), [(5, 0, [4, 4]), (1, 6, [6, 3])])
@pytest.mark.parametrize("window", [-1, 3])
def test_grouped_queries_with_a_cache_for_each_entry(length, past, last, window):
    w, angles = Writer(), np.outer(np.arange(9), 0.7 ** np.arange(8))
    feeds = {"x": normal(2, length, 8 * 16), "past": normal(2, 2, past, 16), "last": np.int32(last)}
    tables = np.cos(angles), np.sin(angles)
    x = w.microsoft("RotaryEmbedding", "x", [2], *tables, interleaved=1)
    inputs = x, "", "", "past", "past", "last", np.int32(past + length), *tables
    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": window}
    out, *_ = w.microsoft("GroupQueryAttention", *inputs, outputs=3, **settings)
    assert checked(w.finish(feeds, [out]), feeds)["attention"] == 1


@pytest.mark.parametrize("form", ["statistics", "by channel", "by column"])
def test_a_convolution_takes_on_what_scales_its_channels(form):
    w, feeds = Writer(), {"x": normal(2, 3, 4, 4)}
    y = w.Conv("x", w.weights(4, 3, 1, 1), w.weights(4))
    if form == "statistics":
        y = w.BatchNormalization(y, *w.weights(3, 4), w.weights(4) ** 2)
    else:
        factor, shift = w.weights(2, 1, 4, 1, 1) if form == "by channel" else w.weights(2, 4)
        y = w.Add(w.Mul(y, factor), shift)
    kernels = checked(w.finish(feeds, [w.Relu(y)]), feeds)
    assert (kernels.keys() == {"conv2d", "transpose"}) == (form != "by column")


@pytest.mark.parametrize("perm", [(0, 3, 1, 2), (2, 3, 0, 1), (3, 2, 1, 0), (0, 2, 1, 3)])
def test_a_reshape_of_a_transposed_value_has_its_elements(perm):
    w, feeds = Writer(), {"x": normal(2, 4, 6, 2)}
    x, (a, b, c, d) = w.Transpose("x", perm=perm), feeds["x"].transpose(perm).shape
    shapes = [a, b, -1], [-1, c, d], [a * b, 1, c * d, 1], [1, a, 2, b // 2, c, d], [8, -1], [-1]
    lower = w.ReduceMax(x, axes=[0], keepdims=0)
    outputs = [*(w.Reshape(x, shape) for shape in shapes), w.Sub(x, lower)]
    checked(w.finish(feeds, outputs, {"x": [0]}), feeds, tolerance=0)


def test_patches_become_tokens_without_a_copy():
    w, feeds = Writer(), {"x": normal(2, 3, 4, 6)}
    patches = w.Reshape(w.Conv("x", w.weights(8, 3, 2, 2), strides=[2, 2]), [0, 0, -1])
    model = w.finish(feeds, [w.Transpose(patches, perm=[0, 2, 1])], {"x": (0, 2, 3)})
    assert checked(model, feeds)["transpose"] == 1  # of the picture


def ran(model, feeds):
    """The kernels that the cpu launches, once the results are found to be ONNX Runtime's."""
    checked(model, feeds)
    [out] = import_onnx(model).run(feeds, backend="cpu", profile=True).values()
    return Counter(row.node.rpartition("(")[2][:-1] for row in out.info.profile)


def test_a_product_takes_on_the_biases_of_onnx_runtimes_operators():
    w, feeds = Writer(), {"x": normal(2, 3, WIDTH)}
    y = w.microsoft("BiasGelu", w.MatMul("x", w.weights(WIDTH, WIDTH)), w.weights(WIDTH))
    z = w.MatMul(y, w.weights(WIDTH, WIDTH))
    out = w.microsoft("SkipLayerNormalization", z, y, *w.weights(3, WIDTH))
    assert ran(w.finish(feeds, [out]), feeds) == {"gemm": 2, "activation": 1, "normalize": 1}


@pytest.mark.parametrize(("taps", "pad", "sums"), [(3, 1, 0), (9, 0, 1)])
def test_a_convolution_along_one_axis_takes_on_a_sum_that_does_not_broadcast(taps, pad, sums):
    w, feeds = Writer(), {"x": normal(2, 4, 9)}
    y = w.Conv("x", w.weights(4, 4, 1))
    out = w.Tanh(w.Add(w.Conv(y, w.weights(4, 4, taps), pads=[pad, pad]), y))
    assert ran(w.finish(feeds, [out], {"x": (0, 2)}), feeds)["add"] == sums


@pytest.mark.parametrize(("order", "copies"), [("012", 0), ("021", 1), ("01", 1), ("0112", 1)])
def test_slices_that_are_joined_again_in_order_are_not_copied(order, copies):
    w, feeds = Writer(), {"x": normal(2, 48)}
    parts = w.Split(w.Tanh("x"), axis=1, outputs=3)
    out = w.Concat(*(parts[int(each)] for each in order), w.Sigmoid(parts[2]), axis=1)
    assert ran(w.finish(feeds, [out], {"x": [0]}), feeds)["concatenate"] == copies


def test_a_slice_may_start_at_a_size_of_either_sign():
    w = Writer()
    start = w.Sub(w.Shape("x"), [4])
    model = w.finish({"x": [9]}, [w.Neg(w.Slice("x", start, [2**62]))], {"x": [0]})
    for length in (1, 3, 4, 9):
        checked(model, {"x": normal(length)}, tolerance=0)


def test_nodes_may_come_in_any_order():
    model, feeds = onnx.load_from_string(transformers.encoder()), sentences(4)
    [want] = import_onnx(model.SerializeToString()).run(feeds).values()
    model.graph.node.reverse()
    [got] = import_onnx(model.SerializeToString()).run(feeds).values()
    assert got.numpy().tobytes() == want.numpy().tobytes()


def test_a_cycle_is_refused():
    model = model_of([node("Add", "x z", "y"), node("Relu", "y", "z")], {"x": [2]})
    with pytest.raises(transom.errors.UnsupportedModelError, match="makes 'z'"):
        import_onnx(model.SerializeToString())
