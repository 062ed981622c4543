"""The protocol over gRPC, through Triton's own client and messages."""

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import model_config_pb2, service_pb2
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import transom
from support.graphs import classifier_graph, frames
from support.grpc_calls import OPTIONS, arrays_of, channel_to, inferring, refused, request_of
from support.monitoring import host_scheduler, metric
from support.server import serving
from support.wire import assert_same
from transom import Spec, Tensor
from transom.formats import msgpack
from transom.ops.registry import KERNELS
from transom_service.grpc.schema import MESSAGES

A = np.arange(15, dtype=np.uint8).reshape(3, 5) * 17
ADD = request_of("add", {"a": A, "b": A}).SerializeToString()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    file = tmp_path_factory.mktemp("graph") / "classifier.msgpack"
    file.write_bytes(msgpack.encode(classifier_graph().to_dict()))
    with serving(host_scheduler(), graph=[f"classifier={file}"], grpc_port=0) as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.grpc_address, channel_args=OPTIONS) as connected:
        yield connected


@pytest.fixture
def infer(server):
    with channel_to(server) as channel:
        yield inferring(channel)


def inputs(**arrays):
    return [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in arrays.items()
    ]


def test_every_field_has_the_number_and_type_of_tritons():
    def compare(ours, theirs):
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (other.number, other.type), field.full_name
            if field.message_type:
                compare(field.message_type, other.message_type)
            for value in field.enum_type.values if field.enum_type else ():
                assert value.number == model_config_pb2.DataType.Value(value.name)

    shared = MESSAGES.keys() & service_pb2.DESCRIPTOR.message_types_by_name.keys()
    assert len(shared) == 12
    for name in shared:
        compare(MESSAGES[name].DESCRIPTOR, getattr(service_pb2, name).DESCRIPTOR)


def test_health_and_metadata(server, client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("add", "1")
    assert not client.is_model_ready("absent")
    assert client.get_server_metadata().version == transom.__version__
    [image] = client.get_model_metadata("classifier").inputs
    assert (image.name, image.datatype, image.shape) == ("image", "UINT8", [-1, -1, -1, 3])
    scores = client.get_model_config("classifier").config.output[0]
    assert (scores.data_type, scores.dims) == (model_config_pb2.TYPE_FP32, [-1, 9])
    index = client.get_model_repository_index(as_json=True)["models"]
    assert index == server.http.post("/v2/repository/index").json()
    for name, kernel in KERNELS.items():
        assert len(client.get_model_config(name).config.input) == len(kernel.inputs)
    with channel_to(server) as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"  # SERVING


def test_a_quantized_kernel(server, client):
    weights = Tensor(A.T.view(np.int8), "qsymm8_per_channel", [0.5, 0.25, 0.1], axis=1)
    bias, out = np.int32([1, -2000, 3]), Spec("qasymm8", scale=64, zero_point=100)
    expected = transom.gemmlowp(Tensor(A, "qasymm8", 0.5, 3), weights, bias, out=out)
    result = client.infer(
        "gemmlowp",
        inputs(a=A, b=weights.numpy(), bias=bias),
        request_id="mine",
        priority=1,
        timeout=60_000_000,
        parameters={"a.scale": 0.5, "a.zero_point": 3, "b.scale": "0.5,0.25,0.1", "b.axis": 1}
        | {"out.dtype": "qasymm8", "out.scale": 64, "out.zero_point": 100, "profile": False},
    )
    assert result.as_numpy("out").tolist() == expected.tolist()
    parameters, reply = result.get_output("out").parameters, result.get_response()
    assert (parameters["scale"].double_param, parameters["zero_point"].int64_param) == (64, 100)
    assert (reply.id, reply.parameters["backend"].string_param) == ("mine", "cpu")
    assert metric(server.http, "transom_compute_seconds_count", kernel="gemmlowp") == 1


def test_a_graph_gives_the_outputs_that_are_asked_for(client):
    expected = classifier_graph().run({"image": frames(2)})
    wanted = [triton.InferRequestedOutput(name) for name in ("indices", "scores")]
    result = client.infer("classifier", inputs(image=frames(2)), outputs=wanted)
    assert [each.name for each in result.get_response().outputs] == ["indices", "scores"]
    for name in ("indices", "scores"):
        assert_same(result.as_numpy(name), expected[name].numpy())


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("size", [0, 3, 3_000_001])
def test_any_size_plain_or_compressed(client, size, compression):
    a = (np.arange(size) % 251).astype(np.float16)
    result = client.infer("add", inputs(a=a, b=a), compression_algorithm=compression)
    assert_same(result.as_numpy("out"), a + a)


@pytest.mark.parametrize(
    ("dtype", "field"),
    [
        *((dtype, "uint_contents") for dtype in (np.uint8, np.uint16, np.uint32)),
        *((dtype, "int_contents") for dtype in (np.int8, np.int16, np.int32)),
        (np.int64, "int64_contents"),
        (np.float32, "fp32_contents"),
        (np.float64, "fp64_contents"),
    ],
)
def test_typed_contents_both_ways(infer, dtype, field):
    limits = (np.iinfo if np.issubdtype(dtype, np.integer) else np.finfo)(dtype)
    x = np.resize(np.array([limits.min, limits.max, 1], dtype), (2, 35_000))
    request = request_of("transpose", {"x": x})
    request.ClearField("raw_input_contents")
    getattr(request.inputs[0].contents, field).extend(x.ravel().tolist())
    request.inputs[0].parameters["content_type"].string_param = "np"
    assert_same(arrays_of(infer(request))[0], x.T)
    request.parameters["binary_data_output"].bool_param = False
    assert getattr(infer(request).outputs[0].contents, field) == x.T.ravel().tolist()


def test_f16_has_no_typed_contents_so_it_comes_raw(infer):
    x = np.float16([1.5])
    reply = infer(request_of("add", {"a": x, "b": x}, {"binary_data_output": False}))
    assert_same(arrays_of(reply)[0], x + x)


def test_our_errors_reach_the_caller(client):
    with pytest.raises(transom.Error) as ours:
        transom.add(A.astype(np.float32), A)
    with pytest.raises(InferenceServerException) as theirs:
        client.infer("add", inputs(a=A.astype(np.float32), b=A))
    assert theirs.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert theirs.value.message() == str(ours.value)
    with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*did you mean 'classifier'"):
        client.get_model_metadata("clasifier")
    with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*version '2'"):
        client.get_model_metadata("add", "2")
    with pytest.raises(InferenceServerException, match=r"UNIMPLEMENTED.*use ModelInfer"):
        client.load_model("add")
    with pytest.raises(InferenceServerException, match=r"DEADLINE_EXCEEDED.*deadline"):
        client.infer("add", inputs(a=A, b=A), timeout=1, parameters={"backend": "reference"})


def typed(datatype, **contents):
    entry = {"name": "x", "datatype": datatype, "shape": [1], "contents": contents}
    return service_pb2.ModelInferRequest(model_name="transpose", inputs=[entry]).SerializeToString()


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        (typed("UINT8", uint_contents=[256]), "invalid_tensor", "256"),
        (typed("UINT8", uint_contents=[1, 2]), "invalid_tensor", "2 values"),
        (typed("UINT8"), "invalid_tensor", "0 values"),
        (typed("UINT8", int_contents=[1]), "invalid_tensor", "use uint_contents"),
        (typed("FP16", fp32_contents=[1]), "invalid_tensor", "use raw_input_contents"),
        (typed("BYTES", bytes_contents=[b"a"]), "invalid_tensor", "not supported"),
        (typed("INT8", int_contents=[1]) + b"\x3a\x01a", "malformed_body", "and with contents"),
        (ADD + b"\x3a\x00", "malformed_body", "2 inputs come with 3"),
        (ADD[:-1], "malformed_body", "not valid protobuf"),
        (ADD + b"\x0a\x01\xff", "malformed_body", "not valid protobuf"),
        (b"\xff" * 20, "malformed_body", "not valid protobuf"),
        (b"\x1f\x8b nonsense", "malformed_body", "cannot be decompressed"),
    ],
    ids=range(12),
)
def test_a_bad_request_is_told_the_cause(infer, message, code, words):
    with refused("INVALID_ARGUMENT", code, words):
        infer(message)


def test_what_is_too_many_or_too_long(infer):
    with refused("RESOURCE_EXHAUSTED", "body_too_large", "16,384 fields"):
        infer(b"\x2a\x00" * 20_000)
    with refused("NOT_FOUND", "unknown_kernel", "no kernel or graph"):
        infer(request_of("\N{SNOWMAN}" * 100_000, {}))


def test_a_call_has_one_message(server):
    with channel_to(server) as channel:
        infer = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
        with refused("INVALID_ARGUMENT", "malformed_body", "more than one"):
            infer(iter([ADD, ADD]))
        with refused("INVALID_ARGUMENT", "malformed_body", "ended before"):
            infer(iter([]))
