"""The Open Inference Protocol, through Triton's own client."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import transom
from support.graphs import classifier_graph, frames
from support.server import PATIENCE, serving
from support.stored import adder, post_graph, store
from transom import Spec, Tensor
from transom.formats import msgpack
from transom.ops.registry import KERNELS
from transom_service.inference.open_inference import _as_query

BOTH_FORMS = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
A = np.arange(15, dtype=np.uint8).reshape(3, 5) * 17


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    file = tmp_path_factory.mktemp("graph") / "classifier.msgpack"
    file.write_bytes(msgpack.encode(classifier_graph().to_dict()))
    with serving(graph=[f"classifier={file}"]) as running:
        yield running


def connect(server):
    return triton.InferenceServerClient(
        server.url.removeprefix("http://"), network_timeout=PATIENCE
    )


@pytest.fixture
def client(server):
    with connect(server) as connected:
        yield connected


def inputs(arrays, binary=True):
    return [
        triton.InferInput(
            name, list(array.shape), np_to_triton_dtype(array.dtype)
        ).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert not client.is_model_ready("absent")
    assert not client.is_model_ready("add", "2")
    for name, kernel in KERNELS.items():
        assert client.is_model_ready(name, "1")
        assert len(client.get_model_metadata(name)["inputs"]) == len(kernel.inputs)
    metadata = client.get_model_metadata("classifier")
    assert metadata["inputs"] == [{"name": "image", "datatype": "UINT8", "shape": [-1, -1, -1, 3]}]
    assert metadata["outputs"][0] == {"name": "scores", "datatype": "FP32", "shape": [-1, 9]}
    assert client.get_model_config("classifier")["input"][0]["data_type"] == "TYPE_UINT8"


def test_readiness_has_the_specifications_field_and_the_one_that_clients_read(server):
    assert server.http.get("/v2/health/ready").json() == {"live": True, "ready": True}


def test_data_may_be_flat_or_nested_and_a_replys_parameters_are_scalars(server):
    a = {"name": "a", "datatype": "INT32", "shape": [2, 2], "data": [[1, 2], [3, 4]]}
    b = {"name": "b", "datatype": "INT32", "shape": [], "data": [10]}
    reply = server.http.post("/v2/models/add/infer", json={"inputs": [a, b]}).json()
    [out] = reply["outputs"]
    assert (out["shape"], out["data"]) == ([2, 2], [11, 12, 13, 14])
    for value in (*reply["parameters"].values(), *out["parameters"].values()):
        assert isinstance(value, str | int | float)


@BOTH_FORMS
def test_a_quantized_kernel(client, binary):
    weights = Tensor(A.T.view(np.int8), "qsymm8_per_channel", [0.5, 0.25, 0.1], axis=1)
    bias, out = np.int32([1, -2000, 3]), Spec("qasymm8", scale=64, zero_point=100)
    expected = transom.gemmlowp(Tensor(A, "qasymm8", 0.5, 3), weights, bias, out=out)
    result = client.infer(
        "gemmlowp",
        inputs({"a": A, "b": weights.numpy(), "bias": bias}, binary),  # bias is unaligned
        outputs=[triton.InferRequestedOutput("out", binary)],
        request_id="mine",
        parameters={"a.dtype": "qasymm8", "a.scale": 0.5, "a.zero_point": 3}
        | {"b.scale": "0.5,0.25,0.1", "b.axis": 1}
        | {"out.dtype": "qasymm8", "out.scale": 64, "out.zero_point": 100},
    )
    assert result.as_numpy("out").tolist() == expected.tolist()
    assert ("data" in result.get_output("out")) != binary
    assert out.to_dict().items() <= result.get_output("out")["parameters"].items()
    assert result.get_response()["id"] == "mine"


@BOTH_FORMS
def test_a_graph_by_name_and_by_id(client, binary):
    graph = classifier_graph()
    expected = graph.run({"image": frames(2)})
    wanted = [
        triton.InferRequestedOutput("indices", not binary),
        triton.InferRequestedOutput("scores", binary),
    ]
    for model, outputs in (("classifier", wanted), (graph.id, None)):
        result = client.infer(model, inputs({"image": frames(2)}, binary), outputs=outputs)
        assert len(result.get_response()["outputs"]) == len(outputs or expected)
        for name in ("indices", "scores"):
            assert result.as_numpy(name).tobytes() == expected[name].numpy().tobytes()


def test_variadic_mixed_stored_and_compressed_inputs(server, client):
    given = inputs({"tensors.2": A}) + inputs({"tensors.0": A + 1}, binary=False)
    parameters = {"axis": 1, "tensors.1.ref": store(server.http, A + 2)}
    for compression in (None, "gzip", "deflate"):
        result = client.infer(
            "concatenate", given, parameters=parameters, request_compression_algorithm=compression
        )
        assert np.array_equal(result.as_numpy("out"), np.hstack([A + 1, A + 2, A]))
    graph = post_graph(server.http, adder({"dtype": "u8", "data": [1]}))
    assert client.infer(graph, inputs({"x": A[0, :0]})).as_numpy("y").shape == (0,)


@BOTH_FORMS
def test_numpys_defaults_and_non_finite_values(client, binary):
    x = np.array([np.nan, np.inf, -np.inf, 0.1])
    outputs = [triton.InferRequestedOutput("out", binary)]
    result = client.infer("add", inputs({"a": x, "b": np.array(0.0)}, binary), outputs=outputs)
    np.testing.assert_array_equal(result.as_numpy("out"), x, strict=True)


def test_mlservers_content_type_and_null_for_nan(server):
    decoded = {"parameters": {"content_type": "np", "headers": None}}
    a = {"name": "a", "datatype": "FP32", "shape": [2, 1], "data": [[None], [1]], **decoded}
    b = {"name": "b", "datatype": "FP32", "shape": [2], "data": [2, None]}
    body = {"inputs": [a, b], "outputs": [{"name": "out", **decoded}], **decoded}
    reply = server.http.post("/v2/models/add/infer", json=body).json()
    assert reply["outputs"][0]["data"] == ["NaN", "NaN", 3, "NaN"]
    a |= {"shape": [100_000, 1], "data": [[None], [1]] * 50_000}
    reply = server.http.post("/v2/models/add/infer", json=body).json()
    assert reply["outputs"][0]["data"] == ["NaN", "NaN", 3, "NaN"] * 50_000


def test_the_repository_index_has_names_and_kernels(server, client):
    graph = post_graph(server.http, adder({"dtype": "u8", "data": [2]}))
    server.http.put("/v1/graphs/stored", json={"id": graph}).raise_for_status()
    index = client.get_model_repository_index()
    assert index == [
        {"name": name, "version": "1", "state": "READY"}
        for name in ("classifier", "stored", *KERNELS)
    ]
    assert server.http.post("/v2/repository/index", json={"ready": True}).json() == index
    assert server.http.post("/v2/repository/index", json=[]).status_code == 400


def test_priority_and_timeout_become_options(client):
    mapped = [dict(_as_query({"priority": level, "timeout": 1500 * level})) for level in range(4)]
    assert mapped == [
        {},
        {"priority": "high", "timeout_ms": 1.5},
        {"priority": "normal", "timeout_ms": 3},
        {"priority": "low", "timeout_ms": 4.5},
    ]
    both = inputs({"a": A, "b": A})
    assert client.infer("add", both, priority=1, timeout=60_000_000).as_numpy("out") is not None
    with pytest.raises(InferenceServerException, match=r"504.*deadline"):
        client.infer("add", both, timeout=1, parameters={"windows": 15, "backend": "reference"})


def test_our_error_texts_reach_the_caller(client, keyed):
    with pytest.raises(transom.Error) as ours:
        transom.add(A.astype(np.float32), A)
    with pytest.raises(InferenceServerException) as theirs:
        client.infer("add", inputs({"a": A.astype(np.float32), "b": A}))
    assert (theirs.value.status(), theirs.value.message()) == ("422", str(ours.value))
    with pytest.raises(InferenceServerException, match="did you mean 'classifier'"):
        client.get_model_metadata("clasifier")
    with pytest.raises(InferenceServerException, match="no route has the path"):
        client.load_model("add")
    with pytest.raises(InferenceServerException, match="top_k"):
        client.infer("add", [], outputs=[triton.InferRequestedOutput("out", class_count=2)])
    with connect(keyed) as stranger:
        assert stranger.is_server_ready()
        with pytest.raises(InferenceServerException, match="needs a key"):
            stranger.get_server_metadata()
        assert stranger.is_model_ready("add", headers={"Authorization": "Bearer first"})


@pytest.mark.parametrize(
    ("change", "raw", "length", "expected"),
    [
        ({"parameters": {"binary_data_size": 3}}, b"ab", None, "2 bytes remain"),
        ({"parameters": {"binary_data_size": -1}}, b"ab", None, "2 bytes remain"),
        ({"parameters": {"binary_data_size": 1}}, b"a", None, "shape [2]"),
        ({"parameters": {"binary_data_size": 2}}, b"abc", None, "1 bytes follow"),
        ({"parameters": {"binary_data_size": 2}, "data": [1, 2]}, b"ab", None, "either data or"),
        ({}, b"", None, "either data or"),
        ({"data": [1, None]}, b"", None, "holds null"),
        ({"data": [1, 256]}, b"", None, "256"),
        ({"data": [1, 2], "datatype": "BYTES"}, b"", None, "not supported"),
        ({"data": [], "shape": [2**32, 2**32]}, b"", None, "2^56"),
        ({"data": [1, 2], "shape": [True]}, b"", None, "inputs[0].shape[0]"),
        ({"data": [1, 2], "name": "\ud800"}, b"", None, "unknown input"),
        ({"data": [1, 2], "\ud800": 1}, b"", None, "no inference request"),
        ({"data": [1, 2], "parameters": {"shared_memory_region": "r"}}, b"", None, "unknown"),
        ({"data": [1, 2]}, b"", "-1", "Header-Content-Length"),
        ({"data": [1, 2]}, b"", "9" * 5000, "Header-Content-Length"),
        ({"data": [1, 2]}, b"", "5", "not valid JSON"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_requests_get_a_4xx_that_names_the_cause(server, change, raw, length, expected):
    text = json.dumps({"inputs": [{"name": "x", "datatype": "UINT8", "shape": [2], **change}]})
    headers = {"inference-header-content-length": length or str(len(text))}
    reply = server.http.post(
        "/v2/models/reduce/infer", content=text.encode() + raw, headers=headers
    )
    assert reply.status_code in (400, 422)
    assert expected in reply.json()["error"]
