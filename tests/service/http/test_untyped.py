"""Lists and numbers without a type: in calls and graphs, in Python and over HTTP."""

import numpy as np
import pytest

import transom
import transom_client
from support.wire import npy, output
from transom import Spec, Tensor
from transom.errors import InvalidTensorError, OutOfRangeError, UnsupportedTypesError
from transom.graph import parse_graph

F32, U8 = np.float32([0.1, 0.2]), np.uint8([1, 200])
EYE = np.eye(2, dtype=np.float32)
Q = Tensor([28, 108, 128, 148, 228], "qasymm8", 0.05, 128)


def in_a_graph(kernel, *inputs, **arguments):
    """Arrays and tensors are the graph's inputs, and lists and numbers its constants."""
    build, feeds = transom.GraphBuilder(), {}

    def declare(value):
        if not isinstance(value, np.ndarray | Tensor):
            return value
        feeds[name := f"x{len(feeds)}"] = value
        return build.input(name, Tensor(value).spec)

    is_list = kernel == "concatenate"
    operands = [list(map(declare, inputs[0]))] if is_list else list(map(declare, inputs))
    graph = build.finish({"y": build.apply(kernel, *operands, **arguments)})
    assert parse_graph(graph.to_dict()).id == graph.id
    return graph.run(feeds)["y"]


@pytest.fixture(scope="module", params=["python", "graph", "http"])
def run(request, server):
    with transom_client.Client(server.url) as client:
        yield {"python": transom.run, "graph": in_a_graph, "http": client.run}[request.param]


@pytest.mark.parametrize(
    ("kernel", "inputs", "arguments", "dtype", "want"),
    [
        ("subtract", [F32, [120.0, 125.0]], {}, "f32", F32 - np.float32([120, 125])),
        ("subtract", [F32, (120, 125)], {}, "f32", F32 - np.float32([120, 125])),
        ("compare", [F32, [0.1, 0.2]], {"op": "eq"}, "u8", [255, 255]),
        ("concatenate", [[F32, [1.0, 2.0]]], {}, "f32", [*F32, 1, 2]),
        ("concatenate", [[F32, np.zeros(1), [0.1]]], {}, "f64", [*F32.tolist(), 0, 0.1]),
        ("concatenate", [[[1], [2], [1.0]]], {}, "f64", [1, 2, 1]),
        ("concatenate", [[U8, []]], {}, "u8", U8),
        ("add", [U8, [1, 2]], {}, "u8", [2, 202]),
        ("add", [U8, [300, 2]], {"out": "s16"}, "s16", [301, 202]),
        ("add", [np.int32([1]), [2**40]], {}, "s64", [2**40 + 1]),
        ("add", [np.float32([0]), [1e300, 1e-60]], {}, "f64", [1e300, 1e-60]),
        ("add", [[1, 2], [0.5, 1]], {}, "f64", [1.5, 3]),
        ("add", [[1.0], [2]], {}, "f64", [3]),
        ("add", [[2**62], [1]], {}, "s64", [2**62 + 1]),
        ("add", [2**63 - 1, 1], {"policy": "saturate"}, "s64", 2**63 - 1),
        ("add", [2**63 - 1, 1], {"out": "s64"}, "s64", 2**63 - 1),
        ("multiply", [[1, 2], 0.5], {}, "f64", [0.5, 1]),
        ("softmax", [[7, 7]], {}, "f32", [0.5, 0.5]),
        ("gemm", [EYE, EYE, [0, 3]], {}, "f32", [[1, 3], [0, 4]]),
        ("gemm", [[[1, 2]], [[3], [4]]], {}, "f32", [[11]]),
        ("gemm", [[[1, 2]], [[1e-60], [4]]], {}, "f32", [[8]]),
        ("gemmlowp", [[[-1, 2]], [[3], [4]]], {}, "s32", [[5]]),
        ("gemmlowp", [U8[None], [[-3], [1]]], {}, "s32", [[197]]),
        ("gemmlowp", [Tensor([[5]], "qasymm8", 0.5, 1), [[3]]], {}, "s32", [[12]]),
        ("pool2d", [[[1, 2]]], {"op": "average"}, "f32", [[1.5]]),
        ("gather", [F32, [1, 0]], {}, "f32", F32[::-1]),
        ("gather", [np.zeros(301, np.uint8), [300]], {}, "u8", [0]),
        ("gather", [[1.0, 2.0], np.int32([1])], {}, "f64", [2]),
        ("where", [[0, 1], F32, [5, 6]], {}, "f32", [5, F32[1]]),
        ("where", [U8, [-1, 2], 0], {}, "s64", [-1, 2]),
        ("bitwise", [U8, [3, 15]], {"op": "and"}, "u8", [1, 8]),
    ],
)
def test_a_list_takes_a_type_that_holds_it(run, kernel, inputs, arguments, dtype, want):
    result = run(kernel, *inputs, **arguments)
    assert (result.dtype, result.tolist()) == (dtype, np.asarray(want).tolist())


@pytest.mark.parametrize(
    ("kernel", "inputs", "error", "words"),
    [
        ("add", [U8, [1, 300]], UnsupportedTypesError, "b: 300 does not fit u8"),
        ("add", [U8, [1, 0.5]], UnsupportedTypesError, "0.5 does not fit u8 .cast a to f32"),
        ("add", [[2**53 + 1], [0.5]], UnsupportedTypesError, "does not fit f64"),
        ("add", [[2**63 + 1, 1], 0], InvalidTensorError, "does not fit s64"),
        ("add", [[2**63 + 1, -1], 0], InvalidTensorError, "does not fit s64"),
        ("add", [2**63 - 1, 1], OutOfRangeError, "does not fit s64"),
        ("subtract", [[0, -(2**63)], 1], OutOfRangeError, "does not fit s64"),
        ("multiply", [10**10, 10**10], OutOfRangeError, "does not fit s64"),
        ("gemmlowp", [[[300]], [[1]]], UnsupportedTypesError, "300 does not fit .* u8 or s8"),
        ("gather", [F32, [0.5]], UnsupportedTypesError, "indices: 0.5 does not fit s64"),
        ("add", [Q, [0.01, 0, 0, 0, 0]], UnsupportedTypesError, "dequantize a"),
    ],
)
def test_no_value_is_changed_to_fit(run, kernel, inputs, error, words):
    with pytest.raises(error, match=words):
        run(kernel, *inputs)


def test_the_hint_for_a_named_output_names_only_the_tensor():
    hint = transom.validate("multiply", U8, 0.5, out="f32").error.hint
    assert hint.startswith("cast a to f32;")


@pytest.mark.parametrize(
    ("kernel", "number", "scale"),
    [
        ("multiply", 0.1, 0.005),
        ("multiply", -3, 0.15),
        ("multiply", 1, 0.05),
        ("multiply", 0, 0.05),
        ("add", 0, 0.05),
        ("add", 1, 0.05),
        ("subtract", [0.5] * 5, 0.05),
        ("maximum", 0, 0.05),
    ],
)
def test_a_quantized_output_holds_just_what_the_number_can_give(run, kernel, number, scale):
    reals = transom.dequantize(Q).numpy()
    for order in (slice(None), slice(None, None, -1)):
        result = run(kernel, *[Q, number][order])
        assert result.scale == pytest.approx(scale)
        want = getattr(np, kernel)(*[reals, number][order])
        assert transom.dequantize(result).numpy() == pytest.approx(want, abs=1e-5)


def test_a_named_quantized_output_takes_the_tensor_s_scale(run):
    result = run("subtract", 0.33, Q, out="qasymm8")
    assert (result.scale, result.zero_point) == (Q.scale, Q.zero_point)


@pytest.mark.parametrize(
    ("declared", "given", "stored"),
    [
        (Spec("f32", (1, 2)), [[1, -2]], [[1, -2]]),
        (Spec("f32", (2,)), [0.5, 1e-60], [0.5, 0]),
        (Spec("u8", (2,)), [1.0, 255], [1, 255]),
        (Spec("qasymm8", (2,), 0.5, 3), [0.1, 25], [3, 53]),
        (Spec("u8", (2,)), [1, 256], None),
        (Spec("f32", (1,)), [2**24 + 1], None),
        (Spec("qasymm8", (1,), 0.5, 3), [200], None),
    ],
)
def test_a_list_takes_a_graph_s_declared_type(server, declared, given, stored):
    build = transom.GraphBuilder()
    graph = build.finish({"y": build.input("x", declared)})
    server.http.post("/v1/graphs", json=graph.to_dict())
    reply = server.http.post(f"/v1/graphs/{graph.id}/run", json={"inputs": {"x": given}}).json()
    if stored is None:
        assert reply["detail"] == graph.validate({"x": given}).error.detail
        assert "does not fit" in reply["detail"]
    else:
        assert reply["outputs"]["y"]["data"] == graph.run({"x": given})["y"].tolist() == stored


@pytest.mark.parametrize(("given", "declared"), [(F32, "f64"), (np.int32([1, -2]), "s64")])
def test_a_graph_s_declared_64_bits_take_32(given, declared):
    inner, outer = transom.GraphBuilder(), transom.GraphBuilder()
    graph = inner.finish({"y": inner.input("x", Spec(declared, (2,)))})
    nested = outer.finish(outer.include(graph, {"x": outer.input("x", Tensor(given).spec)}))
    for result in (each.run({"x": given})["y"] for each in (graph, nested)):
        assert (result.dtype, result.tolist()) == (declared, given.tolist())


def test_a_described_list_keeps_its_name_and_is_kept_once_per_type():
    reads = [{"a": "x", "b": "mean"}, {"a": "y0", "b": "mean"}]
    nodes = [
        {"kernel": "subtract", "inputs": each, "outputs": {"out": f"y{i}"}}
        for i, each in enumerate(reads)
    ]
    described = {"inputs": {"x": Spec("f32", (2,))}, "constants": {"mean": [1, 2]}}
    graph = parse_graph(described | {"nodes": nodes, "outputs": ["y1"]})
    assert {k: v.dtype for k, v in graph.to_dict()["constants"].items()} == {"mean": "f32"}


def test_a_stored_list_has_a_type(server):
    stored = server.http.post("/v1/tensors", json=[0.5, 1]).json()["id"]
    reply = server.http.post(f"/v1/kernels/add/run?b.ref={stored}", content=npy(F32))
    assert output(reply).dtype == np.float64


def test_over_http_a_hint_gives_the_query_that_casts_a_file(server):
    path, body = "/v1/kernels/softmax", npy(np.uint8([7, 7]))
    hint = server.http.post(f"{path}/run", content=body).json()["hint"]
    assert server.http.post(f"{path}/validate", content=body).json()["error"]["hint"] == hint
    reply = server.http.post(f"{path}/run?{hint.partition('?')[2]}", content=body)
    assert output(reply).tolist() == [0.5, 0.5]
